"""The outputs A w̃ with the least Σ|A w̃ − y|^q, when no weights fit y exactly."""

import numpy as np

from rhoflow.errors import SolverError
from rhoflow.linear.numerics.arrays import Array, largest
from rhoflow.linear.numerics.roots import line_search


def best_fit(basis: Array, y: Array, q: float, coefficients: Array) -> Array:
    """The coefficients that minimise Σ|basis @ coefficients − y|^q, from a guess.

    A loss like |r|^1.1 is nearly a kink, so it is rounded off within a width that shrinks.
    """
    floor = 1e-12 * largest(y)
    for width in np.geomspace(largest(basis @ coefficients - y), floor, 12):
        for _ in range(200):
            change = _newton_step(basis, basis @ coefficients - y, q, width)
            coefficients = coefficients + change
            if largest(basis @ change) <= max(1e-3 * width, floor):
                break
        else:
            raise SolverError("y cannot be fitted, and the least loss was not found")
    return coefficients


def _newton_step(basis: Array, residual: Array, q: float, width: float) -> Array:
    def secant(residual: Array) -> Array:
        return np.maximum(np.abs(residual), width) ** (q - 2)

    def slope(step: float) -> Array:
        moved = residual + step * ray
        return ray @ (secant(moved) * moved)

    hessian = basis.T * (secant(residual) * np.where(np.abs(residual) > width, q - 1, 1)) @ basis
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-14
    direction = -np.linalg.solve(hessian, basis.T @ (secant(residual) * residual))
    ray = basis @ direction
    return direction * line_search(slope, slope(0))
