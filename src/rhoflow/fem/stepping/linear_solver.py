"""PETSc's Krylov solver and multigrid, for matrices with an entry on each edge of the mesh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from petsc4py import PETSc

from rhoflow.core.checks import Array
from rhoflow.fem.space.graph import Space
from rhoflow.fem.stepping.petsc_options import ConfiguredSolver

_STIFF, _FURTHEST = 1e4, 1e-4  # the step over the fastest time scale; a share of the tolerance


class LinearSolveFailed(Exception):
    """The step is tried again at a smaller size."""


class LinearSolver:
    """Collective. Given a `product`, it solves with that, and the matrix only preconditions."""

    def __init__(
        self, space: Space, options: dict[str, Any], product: Callable[[Array], Array] | None
    ) -> None:
        self._space, self.solves, self.iterations = space, 0, 0
        sizes, nodes = ((space.owned, None),) * 2, space.global_nodes.astype(PETSc.IntType)
        # PETSc skips negative rows: those of other ranks, which have the edge too.
        rows = np.where(np.arange(space.size) < space.owned, nodes, -1)
        self._matrix = self._operator = PETSc.Mat().createAIJ(sizes, comm=space.comm)
        self._matrix.setPreallocationCOO(
            np.concatenate([rows[space.tails], rows[space.heads], rows]),
            np.concatenate([nodes[space.heads], nodes[space.tails], nodes]),
        )
        if product:
            self._operator = PETSc.Mat().createPython(sizes, _Product(product), comm=space.comm)
            self._operator.setUp()
        self._right, self._unknown = self._matrix.createVecs()
        self._configured = ConfiguredSolver(space.comm, space.dim, options, space.degree)
        self._solver = self._configured.krylov
        self._solver.setFromOptions()
        self._relative, self._absolute = self._solver.getTolerances()[:2]
        self._aim = self._relative

    def update(self, entries: Array, stiffness: float = 0.0) -> None:
        """`entries` are those in the tails' rows, those in the heads', and the diagonal.

        In a very stiff system the slow motion is a tiny part of the right side, as when mass leaks
        over a barrier. So the solver then aims beyond its tolerance.
        """
        self._aim = self._relative * max(_STIFF / max(stiffness, _STIFF), _FURTHEST)
        self._matrix.setValuesCOO(entries)
        self._solver.setOperators(self._operator, self._matrix)

    def solve(self, right: Array, guess: Array | None) -> Array:
        """Solves for the correction to the guess, to the accuracy that the whole would have."""
        self._right.array[:], self._unknown.array[:] = right, 0 if guess is None else guess
        size = self._right.norm()
        if guess is not None:
            self._operator.mult(self._unknown, self._right)
            self._right.array[:] = right - self._right.array_r
            if not self._right.norm() < size:  # as in a step that is far too long
                return self.solve(right, None)
        self._solver.setTolerances(rtol=self._aim, atol=max(self._absolute, self._aim * size))
        self._solver.solve(self._right, self._unknown)
        self.solves += 1
        self.iterations += self._solver.getIterationNumber()
        reason = self._solver.getConvergedReason()
        if reason < 0 and not self._solver.getResidualNorm() <= self._relative * size:
            names = {code: name for name, code in vars(PETSc.KSP.ConvergedReason).items()}
            raise LinearSolveFailed(f"the linear solver failed with {names.get(reason, reason)}")
        return self._space.extend(self._unknown.array_r + (0 if guess is None else guess))

    def close(self) -> None:
        self._configured.close()
        for held in (self._operator, self._matrix, self._right, self._unknown):
            held.destroy()


class _Product:
    def __init__(self, product: Callable[[Array], Array]) -> None:
        self._product = product

    def mult(self, _: Any, change: Any, result: Any) -> None:
        result.array[:] = self._product(change.array_r)
