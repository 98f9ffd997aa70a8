"""Linearly implicit steps with PETSc: Shampine and Reichelt's L-stable W-method of order 2."""

import math
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.flux.scheme import Scheme, State
from rhoflow.fem.stepping.linear_solver import LinearSolver

_GAMMA = 1 / (2 + math.sqrt(2))
_INSTANT = 1e-4  # of a step


class RosenbrockStepper:
    """Solves with M − γΔt J. Its two-point part is assembled, and the rest applied as it is.

    Neither a guess nor the multigrid is kept between steps, since a checkpoint would lack them.
    """

    order = 2

    def __init__(self, scheme: Scheme, options: dict[str, Any]) -> None:
        self._scheme, self._space = scheme, scheme.space
        self._trend: Array | float
        product = None if scheme.is_all_in_entries else self._multiply
        self.solver = LinearSolver(self._space, options, product)

    def transfers(self, start: State, step: float, stiffness: float) -> Array:
        """The mass that crosses each edge in one step."""
        scheme, self._trend = self._scheme, 0.0
        if scheme.depends_on_time:
            scheme.set_time(start.t + _INSTANT * step)
            soon = scheme.central(start.density, scheme.energy.potential(start.density))
            scheme.set_time(start.t)
        self._start = scheme.central(start.density, start.potential)
        if scheme.depends_on_time:  # γΔt ∂F/∂t: the Jacobian's column for t
            self._trend = _GAMMA / _INSTANT * (soon - self._start)
        self._jacobian = scheme.linearised(start.density, start.potential, _GAMMA * step)
        self.solver.update(self._jacobian.entries, step * stiffness)
        first_rate, self._first = self._solve(self._start + self._trend, None)
        middle = start.density + step / 2 * first_rate
        scheme.set_time(start.t + step / 2)
        self._middle = scheme.central(middle, scheme.energy.potential(middle))
        flux = self._start + self._trend + self._middle - self._first
        rate, self._second = self._solve(flux, first_rate)
        self._rate = 2 * rate - first_rate  # a guess at the step's end
        return step * self._second

    def defect(self, transfers: Array, start: State, end: State, step: float) -> Array:
        """The local error of `transfers`."""
        bend = (6 + math.sqrt(2)) * (self._second - self._middle) + 2 * (self._first - self._start)
        flux = self._scheme.central(end.density, end.potential) - bend + self._trend
        third = self._solve(flux, self._rate)[1]
        # Weighted so that its error stays below the explicit steps', which has the other sign.
        return 4 * (transfers - step / 6 * (self._first + 4 * self._second + third))

    def _inflows(self, flux: Array) -> Array:
        self._scheme.add_known(flux, inflows := np.zeros(self._space.size), flux, 0.0)
        return inflows[: self._space.owned]

    def _multiply(self, change: Array) -> Array:
        space = self._space
        inflows = self._inflows(self._jacobian.flux_change(space.extend(change)))
        return space.volumes[: space.owned] * change - inflows

    def _solve(self, flux: Array, guess: Array | None) -> tuple[Array, Array]:
        """The rate k with (M − γΔt J) k = inflows(flux), and the flux whose inflows are M k."""
        guess = None if guess is None else guess[: self._space.owned]
        rate = self.solver.solve(self._inflows(flux), guess)
        return rate, flux + self._jacobian.flux_change(rate)
