"""PETSc's GMRES and SLEPc's Krylov–Schur method, for operators that are only known as functions.

Vectors are each rank's own entries, and everything is collective.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from slepc4py import SLEPc

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError

Operator = Callable[[Array], Array]

_MOST_ITERATIONS, _RESTART = 1000, 200
_MOST_RESTARTS = 2000


class _Action:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def mult(self, _: Any, given: Any, result: Any) -> None:
        result.array[:] = self._operator(given.array_r)


@contextmanager
def destroying() -> Iterator[Callable[[Any], Any]]:
    """PETSc's objects must go at the same moment on every rank, which collection would not see to.
    Gives a function that notes an object and returns it."""
    with ExitStack() as stack:

        def held(thing: Any) -> Any:
            stack.callback(thing.destroy)
            return thing

        yield held


def _matrix(comm: MPI.Intracomm, size: int, operator: Operator) -> Any:
    return PETSc.Mat().createPython(((size, None),) * 2, _Action(operator), comm=comm).setUp()


def gmres(comm: MPI.Intracomm, operator: Operator, right: Array, tolerance: float) -> Array:
    """The best solution found, with no preconditioner: every operator here is the identity plus a
    compact one, so the count of iterations does not grow with the mesh."""
    with destroying() as held:
        matrix, solver = held(_matrix(comm, len(right), operator)), held(PETSc.KSP().create(comm))
        given, found = map(held, matrix.createVecs())
        given.array[:] = right
        solver.setOperators(matrix)
        solver.setType("gmres")
        solver.getPC().setType("none")
        solver.setGMRESRestart(_RESTART)
        solver.setTolerances(rtol=tolerance, atol=1e-300, max_it=_MOST_ITERATIONS)
        solver.solve(given, found)
        return found.array_r.copy()


def rightmost(
    comm: MPI.Intracomm,
    operator: Operator,
    guess: Array,
    count: int,
    tolerance: float,
    known: Array | None = None,
) -> tuple[Array, Array]:
    """The `count` largest eigenvalues of an operator whose spectrum is real, and orthonormal rows
    that span their eigenvectors. The invariant subspace of the rows `known` is left out."""

    def deflated(vector: Array) -> Array:
        if known is None:
            return operator(vector)
        image = operator(vector - comm.allreduce(known @ vector) @ known)
        return image - comm.allreduce(known @ image) @ known

    with destroying() as held:
        matrix, solver = held(_matrix(comm, len(guess), deflated)), held(SLEPc.EPS().create(comm))
        start = held(matrix.createVecRight())
        start.array[:] = guess
        solver.setOperators(matrix)
        solver.setProblemType(SLEPc.EPS.ProblemType.NHEP)
        solver.setWhichEigenpairs(SLEPc.EPS.Which.LARGEST_REAL)
        solver.setDimensions(count, min(2 * count + 6, matrix.getSize()[0]))
        solver.setTolerances(tolerance, _MOST_RESTARTS)
        solver.setInitialSpace(start)
        solver.solve()
        if solver.getConverged() < count:
            raise SolverError("the eigenvalues of the linearised flow did not converge")
        values = np.array([solver.getEigenvalue(k).real for k in range(count)])
        basis = [held(vector).array_r.copy() for vector in solver.getInvariantSubspace()]
        return values, np.array(basis[:count])


def scattered(labels: Indices, seed: int) -> Array:
    """Values with no pattern, which do not depend on how the nodes are dealt to the ranks."""
    return np.sin(1e4 * np.sin(labels + 0.7 * seed + 0.3) + seed)
