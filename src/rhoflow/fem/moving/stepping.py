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
from rhoflow.fem.moving.points import GAMMA, PointState, PointStepper, Rejected
from rhoflow.fem.moving.tables import look_up, stop_at_kinks
from rhoflow.fem.stepping.integrator import ROUND_OFF

_MOST_ITERATIONS = 25


class Stepper(PointStepper):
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
        self.state, self._is_stale = PointState(x, self.forces.level), False
        transport = np.abs(self.forces.gradient).sum() + 1e-100
        self.step = step or tolerance * energy.mass * self._spread() / transport

    def _spread(self) -> float:
        x, shares = self.forces.x, self._masses / self._energy.mass
        return math.sqrt(shares @ (x - shares @ x) ** 2) + self._least_spread

    def _attempt(self, step: float, end: float) -> float:
        """If the velocities change by a share s between the stages, the step's error is about
        s² / 10 of the distance that it carries the mass."""
        if self._is_stale and self._energy.couplings.size:
            self.forces = self._energy.at(self.forces.x)
        self._is_stale = True  # the couplings are those of the latest trial
        energy, masses, old, span = self._energy, self._masses, self.forces, GAMMA * step
        # Less transport than a usual step's is controlled absolutely, so steps grow towards rest.
        idle = 0.3 * math.sqrt(self._tolerance) * energy.mass * self._spread()
        first = (self._minimise(old, old.x, span, idle) - old.x) / GAMMA
        anchor = old.x + (1 - GAMMA) * first
        guess = energy.at(self._moved(old, first, masses / span))
        new = energy.at(self._minimise(guess, anchor, span, idle))
        if not new.level.total - old.level.total <= ROUND_OFF * new.level.size:
            raise Rejected("the free energy rose")
        transport = masses @ np.abs(new.x - old.x) + idle
        change = masses @ np.abs((new.x - anchor) / GAMMA - first) / transport
        squared = change**2 / 10
        if len(table := energy.laws.potential):  # a node may have leapt over a thin barrier
            rises = np.abs(look_up(table, new.x) - look_up(table, old.x))
            unseen = (rises[3] - rises[1] - 1e-14 * table[-1, 4]).clip(0)
            squared += masses @ np.minimum(step * unseen, np.abs(new.x - old.x)) / transport / 10
        if (error := math.sqrt(squared / self._tolerance)) <= 1:
            self.forces, self.state, self._is_stale = new, PointState(new.x, new.level), False
        return error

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
                raise Rejected("the flow is unstable")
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
        raise Rejected("Newton's method did not converge")
