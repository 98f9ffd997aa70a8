"""The force of a loss like |r|^q with q < 2, whose slope is infinite where the residual r is 0.

Residuals then slide along zero, and the loss vanishes in finite time. An ODE solver would chatter
about r = 0, so the force is made linear within a width that is below the tolerance.
"""

import numpy as np

from rhoflow.linear.numerics.arrays import EPSILON, Array, largest, signed_power
from rhoflow.linear.problem import Problem

_VANISHED = 1e-10


class SharpForce:
    """The force on the outputs, rounded off where |r| is within `width` times its row's length."""

    def __init__(self, problem: Problem, exponents: Array, tolerance: float) -> None:
        self._problem, self._exponents = problem, exponents
        self._share = min(100 * tolerance, 1e-3)
        size = largest(problem.target / problem.row_norms) or largest(problem.start)
        self._scale = problem.output_scale(size)
        self.width = self._narrowest = _VANISHED * size or 1.0

    def __call__(self, outputs: Array) -> Array:
        problem, exponents = self._problem, self._exponents
        residual = outputs - problem.target
        # force / r^κ is continuous, but near r = 0 rounding would hide it.
        away = problem.target + np.copysign(np.maximum(abs(residual), 1e-7 * self._scale), residual)
        gain = problem.force(away) / signed_power(away - problem.target, exponents)
        widened = np.hypot(residual, self.width * problem.row_norms)
        return gain * residual * widened ** (exponents - 1)

    def suitable_width(self, weights: Array, allowed: float, rounding: float) -> float:
        """It shrinks with the residuals, which locates the time at which they vanish."""
        left = largest(self._residual(weights) / self._problem.row_norms)
        self._narrowest = 1000 * (EPSILON * largest(weights) + rounding)
        return max(min(allowed, self._share * left), self._narrowest)

    def has_vanished(self, weights: Array) -> bool:
        nearly_zero = np.maximum(_VANISHED * self._scale, self._narrowest * self._problem.row_norms)
        return bool((np.abs(self._residual(weights)) <= nearly_zero).all())

    def time_left(self, weights: Array) -> float:
        """Exact while the loss falls like a power of the time left, as it does near the end."""
        problem = self._problem
        force = self(problem.A @ weights)
        dissipation = problem.reparametrisation.mobility(weights) @ (problem.A.T @ force) ** 2
        left = force @ self._residual(weights) / dissipation / (1 - self._exponents.min())
        return float(np.nan_to_num(left))

    def _residual(self, weights: Array) -> Array:
        """Zero for a row that a one-sided loss has let go."""
        problem = self._problem
        outputs = problem.A @ weights
        terms = problem.loss.function(problem.link.function(outputs), problem.y)
        return np.where((terms == 0) & (problem.force(outputs) == 0), 0, outputs - problem.target)
