"""The outputs A w̃ with the least loss, when no weights fit y exactly."""

import numpy as np

from rhoflow.errors import SolverError
from rhoflow.linear.arrays import Array, largest
from rhoflow.linear.problem import Problem
from rhoflow.linear.roots import line_search


def best_fit(problem: Problem, basis: Array, coefficients: Array) -> Array:
    """The coefficients that minimise a convex loss of `basis @ coefficients`, from a guess.

    A loss like |r|^1.1 is nearly a kink, so it is rounded off within a width that shrinks.
    """
    spread = largest(basis @ coefficients - problem.target)
    floor = 1e-12 * largest(problem.target)
    for width in np.geomspace(spread, floor, 12) if problem.is_separable else [floor]:
        for _ in range(200):
            change = _newton_step(problem, basis, basis @ coefficients, width)
            coefficients = coefficients + change
            if largest(basis @ change) <= max(1e-3 * width, floor):
                break
        else:
            raise SolverError("y cannot be fitted, and the least loss was not found")
    return coefficients


def _newton_step(problem: Problem, basis: Array, outputs: Array, width: float) -> Array:
    def widened(outputs: Array) -> Array:
        residual = outputs - problem.target
        return np.copysign(np.maximum(np.abs(residual), width), residual)

    def force(outputs: Array) -> Array:
        residual = widened(outputs)
        return problem.force(problem.target + residual) * (outputs - problem.target) / residual

    residual = widened(outputs)
    if problem.is_separable:
        secant = problem.force(problem.target + residual) / residual
        tangent = problem.stiffness(outputs, 1e-2 * np.abs(residual))
        hessian = basis.T * np.where(np.abs(residual) > width, tangent, secant) @ basis
    else:
        steps = np.full_like(outputs, 1e-4 * largest(residual))
        hessian = basis.T @ problem.stiffness(outputs, steps) @ basis
    gradient = basis.T @ force(outputs)
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-14
    direction = -np.linalg.solve(hessian, gradient)
    ray = basis @ direction
    return direction * line_search(lambda s: ray @ force(outputs + s * ray), gradient @ direction)
