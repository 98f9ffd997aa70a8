"""The Bregman projection onto B w̃ = c, by damped Newton steps on its dual."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from rhoflow.errors import InputError, SolverError
from rhoflow.linear.limits.normal_equations import NormalEquations
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, Matrix, largest, row_norms
from rhoflow.linear.numerics.roots import step_for_rise

KKT_TOLERANCE = 1e-10
_AIM = 1e-13
_MOST_LEGS = 150


class DualPoint(NamedTuple):
    """Weights together with h(weights), which determines them more precisely."""

    dual: Array
    weights: Array


class Projection:
    """Minimises D_F(w̃, start) subject to B w̃ = c, for B with independent rows.

    Every iterate has h(w̃) − h(start) in the row space of B, so only B w̃ = c is left to reach.
    """

    def __init__(self, B: Matrix, c: Array, reparametrisation: Reparametrisation, start: Array):
        self._B, self._c, self._map, self._start = B, c, reparametrisation, start
        self._norms = row_norms(B)
        self._equations = NormalEquations(B, self._norms)
        self._scale = largest(c / self._norms) or largest(start) or 1.0

    @np.errstate(all="ignore")
    def solve(self) -> Array:
        start = DualPoint(self._map.h(self._start), self._start.copy())
        for candidate in self._attempts(start):
            point = self._polish(candidate)
            error = self._error(point.weights)
            if error <= KKT_TOLERANCE / 10:
                break
        if error > KKT_TOLERANCE:
            if self._is_infeasible():
                raise self._infeasible()
            raise SolverError(
                f"the limit was only found to a KKT residual of {error:.1e}: "
                "try a larger start, or scale y to be of order one"
            )
        # Where the potential is infinite on the boundary, a solution there is no solution.
        if np.isinf(self._map.H(self._snapped_to_bounds(point.weights))).any():
            raise self._infeasible()
        return point.weights

    def _attempts(self, start: DualPoint) -> Iterator[DualPoint]:
        """Ever slower and surer ways to the solution."""
        aim = _AIM * self._scale
        yield self._newton(start, self._c, aim, steps=30)
        # Damping suits a solution on the boundary, where the multipliers grow without bound.
        yield self._newton(start, self._c, aim, steps=60, damping=1e-3)
        near = self._follow_path(start)
        yield near
        yield self._newton(near, self._c, aim, steps=500, damping=1e-3)

    def _distance(self, weights: Array, goal: Array) -> float:
        return largest((goal - self._B @ weights) / self._norms)

    def _error(self, weights: Array) -> float:
        return self._distance(weights, self._c) / max(self._scale, np.sqrt(np.mean(weights**2)))

    def _newton(
        self, point: DualPoint, goal: Array, aim: float, steps: int, damping: float = 0.0
    ) -> DualPoint:
        """The nearest to B w̃ = goal of up to `steps` iterates."""
        best, least = point, np.inf
        for _ in range(steps):
            residual = goal - self._B @ point.weights
            distance = largest(residual / self._norms)
            at_rounding = least / 2 < distance < KKT_TOLERANCE / 100 * self._scale
            if distance < least:
                best, least = point, distance
            if distance <= aim or at_rounding:
                break
            mobility = self._map.mobility(point.weights)
            mobility = mobility + damping * min(distance / self._scale, 1) * mobility.mean()
            multipliers = self._equations.solve(mobility, residual)
            ray = self._B.T @ multipliers
            if self._separates(ray, multipliers @ self._c):
                raise self._infeasible()
            step = step_for_rise(self._map.h_inverse, *point, ray, multipliers @ residual)
            if not 0 < step < np.inf:
                break
            dual = point.dual + step * ray
            point = DualPoint(dual, self._map.h_inverse(dual))
        return best

    def _follow_path(self, point: DualPoint) -> DualPoint:
        """Move the right-hand side from B·start to c in legs short enough for Newton's method.

        A tiny start or a large y makes the problem nearly a linear program; this is its central
        path.
        """
        fraction = 0.9
        for _ in range(_MOST_LEGS):
            if self._error(point.weights) < 10 * _AIM:
                break
            reached = self._B @ point.weights
            goal = reached + fraction * (self._c - reached)
            aim = 1e-3 * self._distance(point.weights, goal)
            trial = self._newton(point, goal, aim, steps=15)
            if self._distance(trial.weights, goal) <= aim:
                point, fraction = trial, min(5 * fraction, 0.9)
            elif self._error(point.weights) < 1e-4 and fraction < 0.01:
                break
            else:
                fraction /= 10
        return point

    def _polish(self, point: DualPoint) -> DualPoint:
        """Take the last steps in the weights, which rounding in the dual may not resolve."""
        for _ in range(3):
            if self._error(point.weights) <= _AIM:
                break
            mobility = self._map.mobility(point.weights)
            ray = self._B.T @ self._equations.solve(mobility, self._c - self._B @ point.weights)
            dual, weights = point.dual + ray, point.weights + mobility * ray
            stationary = largest(self._map.h(weights) - dual) <= KKT_TOLERANCE / 10 * largest(dual)
            if not (stationary and self._error(weights) < self._error(point.weights)):
                break
            point = DualPoint(dual, weights)
        return point

    def _separates(self, ray: Array, level: Array) -> bool:
        """Whether ⟨ray, w̃⟩ = level, which every solution obeys, is out of the weights' reach."""
        lower, upper = self._map.bounds
        reach = np.where(ray > 0, ray * upper, np.where(ray < 0, ray * lower, 0)).sum()
        return bool(level > reach)

    def _is_infeasible(self) -> bool:
        bounds = np.column_stack(np.broadcast_arrays(*self._map.bounds, self._start)[:2])
        bounds = np.where(np.abs(bounds) < 1e15 * self._scale, bounds, np.inf * np.sign(bounds))
        if np.isinf(bounds).all():
            return False
        program = optimize.linprog(
            np.zeros_like(self._start),
            A_eq=sparse.diags_array(1 / self._norms) @ self._B,
            b_eq=self._c / self._norms / self._scale,
            bounds=bounds / self._scale,
            options={"primal_feasibility_tolerance": KKT_TOLERANCE},
        )
        return program.status == 2

    def _snapped_to_bounds(self, weights: Array) -> Array:
        for bound in self._map.bounds:
            weights = np.where(np.abs(weights / bound - 1) < KKT_TOLERANCE, bound, weights)
        return weights

    def _infeasible(self) -> InputError:
        return InputError(
            f"the problem is infeasible: no best fit of y has its weights inside the range of "
            f"{self._map}. Rescale y, or choose a reparametrisation with a wider range"
        )
