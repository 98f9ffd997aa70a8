"""The finite-element solver, on DOLFINx and PETSc."""

from rhoflow.core.signals import start_petsc

start_petsc()
