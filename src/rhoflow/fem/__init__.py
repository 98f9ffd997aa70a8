"""The finite-element solver, on DOLFINx and PETSc."""
