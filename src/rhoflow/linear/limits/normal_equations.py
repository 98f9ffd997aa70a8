"""The linear systems of Newton's method on the dual."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from rhoflow.linear.numerics.arrays import Array, Matrix, gram

_ITERATIONS = 12  # about half the cost of a new factorisation
_FEWEST_ROWS_TO_ITERATE = 150


class NormalEquations:
    """Solves B diag(mobility) Bᵀ x = residual for a sequence of mobilities.

    Forming the matrix dominates the cost, so the last factorisation serves as a preconditioner
    for as long as conjugate gradients converge quickly.
    """

    def __init__(self, B: Matrix, row_norms: Array) -> None:
        self._B, self._norms = B, row_norms
        self._factor: tuple[Array, bool] | None = None
        self._misses = 0

    def solve(self, mobility: Array, residual: Array) -> Array:
        mobility = np.minimum(mobility, 1e200)
        if self._factor and len(residual) >= _FEWEST_ROWS_TO_ITERATE and self._misses < 4:
            solution, unconverged = self._iterate(mobility, residual)
            if not unconverged:
                return solution
            self._misses += 1
        matrix = gram(self._B, mobility)
        # The matrix is singular to rounding error when few weights are mobile.
        diagonal = np.diagonal(matrix) / self._norms**2
        shift = 1e-15 * len(residual) * (diagonal + 1e-15 * (diagonal.max() or 1.0))
        matrix[np.diag_indices_from(matrix)] += shift * self._norms**2
        self._factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        return self._precondition(residual)

    def _precondition(self, residual: Array) -> Array:
        return cho_solve(self._factor, residual, check_finite=False)

    def _iterate(self, mobility: Array, residual: Array) -> tuple[Array, int]:
        B, norms, shape = self._B, self._norms, (len(residual), len(residual))
        matrix = LinearOperator(
            shape, lambda x: B @ (mobility * (x / norms @ B)) / norms, dtype=float
        )
        inverse = LinearOperator(
            shape, lambda r: norms * self._precondition(norms * r), dtype=float
        )
        scaled, unconverged = cg(
            matrix, residual / norms, rtol=1e-3, maxiter=_ITERATIONS, M=inverse
        )
        return scaled / norms, unconverged
