"""Time steps for moving nodes: Alexander's L-stable method of order 2.

Each of its two stages minimises the energy plus the squared distance W₂ to an anchor, over ordered
nodes between the walls. So piles, collisions and stiffness need no treatment of their own.
"""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import SolverError
from rhoflow.fem.moving.energy import Forces, NodeEnergy
from rhoflow.fem.moving.newton import direction, narrowest, ordered
from rhoflow.fem.moving.tables import look_up, stop_at_kinks
from rhoflow.fem.stepping.integrator import ROUND_OFF

_GAMMA = 1 - math.sqrt(0.5)
_MOST_ITERATIONS, _MOST_REJECTIONS = 25, 200


class _Rejected(Exception):
    pass


class Stepper:
    """Its whole state is `t`, `step` and the positions, so that it resumes exactly."""

    def __init__(
        self,
        energy: NodeEnergy,
        tolerance: float,
        least_spread: float,
        x: Array,
        t: float,
        step: float | None,
    ) -> None:
        self._least_spread = least_spread
        self._energy, self._tolerance, self._masses = energy, tolerance, energy.masses
        self._exponent = float(energy.laws.powers[:, 0].max(initial=0))
        self._walls = energy.laws.low, energy.laws.high
        self.t, self.forces, self.rejections = t, energy.at(x), 0
        if not math.isfinite(self.forces.level.size):
            raise SolverError(f"the free energy overflows at t = {t:.6g}")
        transport = np.abs(self.forces.gradient).sum() + 1e-100
        self.step = step or tolerance * energy.mass * self._spread() / transport

    def _spread(self) -> float:
        x, shares = self.forces.x, self._masses / self._energy.mass
        return math.sqrt(shares @ (x - shares @ x) ** 2) + self._least_spread

    def advance(self, until: float) -> None:
        """Take one accepted step, the first of equal ones that would land on `until`."""
        growth = 4.0
        for _ in range(_MOST_REJECTIONS):
            parts = math.ceil((until - self.t) / self.step * (1 - 1e-9))
            step, factor = (until - self.t) / parts, 0.3
            if parts > 1 and self.t + step == self.t:
                reason = "the step fell below round-off"
                break
            try:
                with np.errstate(all="ignore"):
                    forces, error = self._attempt(step)
                factor, reason = 0.85 / (error + 1e-9), "the error stayed above the tolerance"
                if error <= 1:
                    self.t, self.forces = until if parts == 1 else self.t + step, forces
                    self.step = min(min(factor, factor**0.5) * step, max(growth * step, self.step))
                    return
            except _Rejected as rejection:
                reason = str(rejection)
            self.step, growth = max(factor, 0.1) * step, 1.0
            self.rejections += 1
            if self._energy.couplings.size:
                self.forces = self._energy.at(self.forces.x)
        raise SolverError(f"the solver stopped at t = {self.t:.6g}: {reason}, at Δt = {step:.2g}")

    def _attempt(self, step: float) -> tuple[Forces, float]:
        """The new state, and the step over the longest that would be accurate enough.

        If the velocities change by a share s between the stages, the step's error is about s² / 10
        of the distance that it carries the mass.
        """
        energy, masses, old, span = self._energy, self._masses, self.forces, _GAMMA * step
        # Less transport than a usual step's is controlled absolutely, so steps grow towards rest.
        idle = 0.3 * math.sqrt(self._tolerance) * energy.mass * self._spread()
        first = (self._minimise(old, old.x, span, idle) - old.x) / _GAMMA
        anchor = old.x + (1 - _GAMMA) * first
        guess = energy.at(self._moved(old, first, masses / span))
        new = energy.at(self._minimise(guess, anchor, span, idle))
        if not new.level.total - old.level.total <= ROUND_OFF * new.level.size:
            raise _Rejected("the free energy rose")
        transport = masses @ np.abs(new.x - old.x) + idle
        change = masses @ np.abs((new.x - anchor) / _GAMMA - first) / transport
        squared = change**2 / 10
        if len(table := energy.laws.potential):  # a node may have leapt over a thin barrier
            rises = np.abs(look_up(table, new.x) - look_up(table, old.x))
            unseen = (rises[3] - rises[1] - 1e-14 * table[-1, 4]).clip(0)
            squared += masses @ np.minimum(step * unseen, np.abs(new.x - old.x)) / transport / 10
        return new, math.sqrt(squared / self._tolerance)

    def dissipation(self) -> float:
        """From a very short step, which respects walls and piles, and damps stiff round-off."""
        span = 1e-3 * self.step
        move, _ = self._direction(self.forces, self.forces.gradient, span)
        return float(self._masses @ (move / span) ** 2)

    def _direction(self, forces: Forces, residual: Array, span: float) -> tuple[Array, bool]:
        energy, rounding = self._energy, 1e-14 * max(map(abs, self._walls)) / span
        tie = rounding + 1e-12 * np.abs(forces.gradient).sum() / energy.mass
        return direction(
            forces.x, residual, self._masses, span, forces.diagonal, forces.springs, forces.firsts,
            forces.weights, energy.form.matrix, energy.couplings, *self._walls, tie,
            0.3 * math.sqrt(self._tolerance),
        )  # fmt: skip

    def _moved(self, forces: Forces, move: Array, inertia: Array) -> Array:
        least = narrowest(
            forces.x, move, forces.pressures, forces.springs, inertia, self._exponent,
            bool(self._energy.laws.core), *self._walls,
        )  # fmt: skip
        return ordered(forces.x + move, self._masses, least, *self._walls)

    def _minimise(self, forces: Forces, anchor: Array, span: float, idle: float) -> Array:
        """By Newton's method. A step so long that this is not convex would pass over an
        instability, and is rejected."""
        energy, masses, inertia = self._energy, self._masses, self._masses / span
        floor, table = idle**2 / energy.mass / span, energy.laws.potential
        for _ in range(_MOST_ITERATIONS):
            pull = inertia * (forces.x - anchor)
            residual, cost = forces.gradient + pull, pull @ (forces.x - anchor)
            move, is_convex = self._direction(forces, residual, span)
            if not is_convex:
                raise _Rejected("the flow is unstable")
            gain = -residual @ move
            if len(table):
                holding = forces.diagonal + forces.springs[:-1] + forces.springs[1:]
                stop_at_kinks(table, forces.x, move, 1 / span + holding.clip(0) / masses)
            noise = ROUND_OFF * forces.level.size
            if gain <= self._tolerance * (cost + 1e-4 * floor) + 1e-3 * noise:
                return self._moved(forces, move, inertia)
            for _ in range(6):
                trial = energy.at(self._moved(forces, move, inertia))
                rise = trial.level.total - forces.level.total
                if rise + (inertia @ (trial.x - anchor) ** 2 - cost) / 2 <= noise:
                    break
                move *= 0.3
            else:
                break
            forces = trial
        raise _Rejected("Newton's method did not converge")
