"""Diagonally implicit Runge–Kutta methods, and the linear systems of their stages."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, null_space

from rhoflow.linear.arrays import Array, gram
from rhoflow.linear.problem import Problem


@dataclass(frozen=True)
class Method:
    """A stiffly accurate method. Stage 0 is the step's start, used only to estimate errors."""

    tableau: Array
    error_weights: Array


def _sdirk4() -> Method:
    """Hairer and Wanner's L-stable method of order 4."""
    tableau = np.array(
        [
            [0, 0, 0, 0, 0, 0],
            [0, 1 / 4, 0, 0, 0, 0],
            [0, 1 / 2, 1 / 4, 0, 0, 0],
            [0, 17 / 50, -1 / 25, 1 / 4, 0, 0],
            [0, 371 / 1360, -137 / 2720, 15 / 544, 1 / 4, 0],
            [0, 25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4],
        ]
    )
    nodes = tableau.sum(axis=1)
    # Both combinations of the stages that vanish to third order. The usual one alone is blind to
    # a residual that reaches zero in the first quarter of a step.
    return Method(tableau, null_space(np.array([nodes**0, nodes, nodes**2, tableau @ nodes])).T)


SDIRK4 = _sdirk4()
BACKWARD_EULER = Method(np.array([[0.0, 0.0], [0.0, 1.0]]), np.array([[-0.5, 0.5]]))


class NewtonMatrix:
    """A diag(mobility) Aᵀ + diag(give), factorised on A's shorter side."""

    def __init__(self, problem: Problem, mobility: Array) -> None:
        self._A, self._mobility, self._is_tall = problem.A, mobility, problem.is_tall
        if self._is_tall:
            self.diagonal = problem.row_norms**2 * mobility.mean()
        else:
            self._coupling = gram(self._A, mobility)
            self.diagonal = np.diagonal(self._coupling)

    def of_weights(self, force: Array) -> Array:
        return self._mobility * (self._A.T @ force)

    def factorise(self, give: Array) -> bool:
        self._give = give + 1e-13 * self.diagonal
        if self._is_tall:
            root = np.sqrt(self._mobility)
            matrix = gram(self._A.T, 1 / self._give) * np.outer(root, root) + np.eye(len(root))
        else:
            matrix = self._coupling + np.diag(self._give)
        self._factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        return not failed

    def solve(self, defect: Array) -> Array:
        if not self._is_tall:
            return lapack.dpotrs(self._factor, defect)[0]
        root = np.sqrt(self._mobility)  # Woodbury's identity
        shift = root * lapack.dpotrs(self._factor, root * (self._A.T @ (defect / self._give)))[0]
        return (defect - self._A @ shift) / self._give
