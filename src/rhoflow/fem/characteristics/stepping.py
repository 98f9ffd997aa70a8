"""Time steps for weighted points: Alexander's L-stable method of order 2, as on a line.

Each stage minimises the energy plus the squared distance to an anchor. With the density held fixed,
that is a small problem for each point alone. Anderson's iteration then makes the density agree.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.characteristics.energy import PointEnergy, Pull
from rhoflow.fem.characteristics.proximal import proximal
from rhoflow.fem.characteristics.walls import Walls
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving.points import GAMMA, PointState, PointStepper, Rejected
from rhoflow.fem.stepping.integrator import ROUND_OFF

_MOST_ITERATIONS, _REMEMBERED = 40, 8
_FORESIGHT = 1.5  # steps, within which two points that are about to stick together are joined
_CORE_DRIFT = 1.15  # how far the points' spacing may leave that which their cores were made for


class Swarm(NamedTuple):
    """Points that have met for good are one *body*."""

    x: Array  # of the bodies, like the next two
    velocities: Array
    cells: Indices
    bodies: Indices  # of each point
    turns: Array  # the whole periods by which each point lies from its body
    core: float = 0.0
    damping: float = 0.0  # about the stiffness of the coupling, if that matters

    @property
    def points(self) -> Array:
        return self.x[self.bodies] + self.turns

    def packed(self) -> Array:
        own = [part[self.bodies] for part in self[:3]]
        return np.r_[np.column_stack([*own, self.bodies, self.turns]).ravel(), self[5:]]

    @classmethod
    def unpacked(cls, numbers: Array, dim: int) -> "Swarm":
        rows = numbers[:-2].reshape(-1, 3 * dim + 2)
        x, velocities, indices, turns = np.split(rows, [dim, 2 * dim, 2 * dim + 2], axis=1)
        cells, bodies = indices.T.astype(np.int64)
        firsts = np.unique(bodies, return_index=True)[1]
        return cls(x[firsts], velocities[firsts], cells[firsts], bodies, turns, *numbers[-2:])


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("nd,nd->n", vectors, vectors))


class Stepper(PointStepper):
    """Its whole state is `t`, `step` and the swarm, so that it resumes exactly."""

    _aim = 0.6  # points that meet walls and kinks make the error erratic

    def __init__(
        self,
        energy: PointEnergy,
        walls: Walls,
        masses: Array,
        tolerance: float,
        least_spread: float,
        swarm: Swarm,
        t: float,
        step: float | None,
    ) -> None:
        self._energy, self._walls, self._masses, self._laws = energy, walls, masses, energy.laws
        self._tolerance, self._least_spread = tolerance, least_spread
        self._periods, self._mass = self._laws.domain.periods, masses.sum()
        self._rounding = 1e-15 * np.abs(self._laws.domain.bounds).max()
        self.t, self.rejections, self._swarm = t, 0, swarm
        if not step:
            pull = energy.pull(swarm.x, masses, swarm.core, t)
            slopes = pull.slopes + (pull.landscape(swarm.x)[1] if pull.landscape else 0)
            step = math.sqrt(tolerance) * self._spread() / (self._mean(slopes, masses) + 1e-100)
            self._swarm = swarm = swarm._replace(velocities=-slopes)
        self.step, self.state = step, PointState(swarm.packed(), self._level(swarm, t))

    def _weights(self, swarm: Swarm) -> Array:
        return np.bincount(swarm.bodies, self._masses)

    def _level(self, swarm: Swarm, t: float) -> Level:
        return self._energy.level(swarm.x, self._weights(swarm), swarm.core, t)

    def _mean(self, vectors: Array, masses: Array) -> float:
        return float(masses @ _lengths(vectors)) / self._mass

    def _spread(self) -> float:
        shares = self._weights(self._swarm) / self._mass
        offsets = self._periods.offsets(self._swarm.x, shares)
        return math.sqrt(shares @ _lengths(offsets) ** 2) + self._least_spread

    def _blur(self, time: float) -> float:
        """A shorter move in this time changes the energy by round-off, so it looks like rest."""
        return math.sqrt(time * ROUND_OFF * self.state.energy.size / self._mass)

    def _attempt(self, step: float, end: float) -> float:
        # Less transport than a usual step's is controlled absolutely, so steps grow towards rest.
        span, idle = GAMMA * step, 0.3 * math.sqrt(self._tolerance) * self._spread()
        old, joining = self._joined(self._swarm, _FORESIGHT * step)
        masses, drift = self._weights(old), span * old.velocities
        middle, doubt = self._stage(old, old.x, old.x + drift, span, self.t + span, idle)
        first = (middle.x - old.x) / GAMMA
        # The trend of a point that has just been stopped would throw it back, maybe over a ridge.
        trend = (1 - GAMMA) * (first - step * old.velocities)
        trend[(4 * _lengths(trend) > _lengths(first)) | bool(middle.damping)] = 0
        anchor = old.x + (1 - GAMMA) * first
        new, more = self._stage(middle, anchor, old.x + first + trend, span, end, idle, old.x)
        second, moves = (new.x - anchor) / GAMMA, _lengths(new.x - old.x)
        moved = float(masses @ moves) / self._mass
        # If the velocities change by a share s, the error is about s² / 10 of the transport.
        # One step may make twice the error that is aimed at.
        change = (self._mean(second - first, masses) + joining) / (moved + idle)
        error = math.sqrt((change**2 / 20 + (doubt + more) / (moved + idle)) / self._tolerance)
        blur = self._blur(step)
        error = max(error * (moved + joining > blur), 2 * moves.max() / self._laws.barrier)
        if error <= 1:
            is_noise = moved < blur + 10 * self._tolerance * idle
            self._accept(new._replace(velocities=second / step), end, bool(is_noise))
            # Where the acceleration changes sign, `change` vanishes but the error does not.
            idling = (idle + blur) / (moved + idle + blur)
            self._growth = 1 + 8 * math.sqrt(self._tolerance) + 3 * idling**2
        return error

    def _accept(self, new: Swarm, end: float, is_noise: bool) -> None:
        """The swarm stays if all that has moved it, and uphill, is the stages' own error."""
        before, level, work = self.state.energy.total, self._level(new, end), 0.0
        if self._laws.flow.depends_on_time:
            earlier, later = self._level(new, self.t), self._level(self._swarm, end)
            work = max(later.total - before, level.total - earlier.total)
        if not level.total - before - work <= ROUND_OFF * level.size:
            if not is_noise:
                raise Rejected("the free energy rose")
            damping = 4 * max(new.damping, 1 / (end - self.t))
            new = self._swarm._replace(velocities=0 * self._swarm.x, damping=damping)
            level = self._level(new, end)
        elif new.core:
            core = self._energy.pairs[0].core_for(new.x, self._masses)
            if not 1 / _CORE_DRIFT < core / new.core < _CORE_DRIFT:
                refitted = self._level(new._replace(core=core), end)
                if refitted.total <= before + work:
                    new, level = new._replace(core=core), refitted
        self._swarm = new._replace(damping=0.7 * new.damping)
        self.state = PointState(self._swarm.packed(), level, work)

    def _joined(self, swarm: Swarm, time: float) -> tuple[Swarm, float]:
        """With the bodies that meet within this time at their centre of mass; and the mean
        distance that this moves the mass."""
        start, pairs = swarm.points, self._energy.pairs
        while pairs and not swarm.core:
            masses, count = self._weights(swarm), len(swarm.x)
            partners = pairs[0].partners(swarm.x, swarm.velocities, masses, time)
            links = coo_array((np.ones(count), (np.arange(count), partners)), (count, count))
            left, joined = csgraph.connected_components(links, directed=False)
            if left == count:
                break
            firsts = np.unique(joined, return_index=True)[1]
            offsets = swarm.x - swarm.x[firsts][joined]
            shares = masses / np.bincount(joined, masses)[joined]
            mean, near = (
                coo_array((shares, (joined, np.arange(count)))),
                self._periods.shortest(offsets),
            )
            cells, turns = swarm.cells[firsts], swarm.turns + (offsets - near)[swarm.bodies]
            x = self._walls.reach(swarm.x[firsts] + mean @ near, cells)
            swarm = Swarm(
                x, mean @ swarm.velocities, cells, joined[swarm.bodies], turns, *swarm[5:]
            )
        return swarm, self._mean(swarm.points - start, self._masses)

    def _stage(
        self,
        swarm: Swarm,
        anchor: Array,
        guess: Array,
        span: float,
        t: float,
        idle: float,
        origin: Array | None = None,
    ) -> tuple[Swarm, float]:
        """The swarm at the minimum, and the mean error of the points that did not reach it.

        Damping holds each iterate back by as much as the coupling would make it overshoot.
        """
        masses, cells = self._weights(swarm), swarm.cells.copy()
        origin, damping = swarm.x if origin is None else origin, swarm.damping
        damping *= damping * span > 0.5
        x, history = self._walls.reach(guess, cells), list[tuple[Array, Array]]()
        scales = np.sqrt(masses + masses.mean())[:, None]  # light points must settle too
        for _ in range(_MOST_ITERATIONS):
            part = 1 / (1 + damping * span)
            allowed = part * self._tolerance * (self._mean(x - origin, masses) + idle)
            pull = self._energy.pull(x, masses, swarm.core, t)
            target = x + part * (anchor - x - span * pull.slopes)
            image, cells, doubts = self._least(pull, target, part * span, x, cells, allowed / 8)
            floor = part * self._blur(span) / 10 + self._rounding
            is_settled = self._mean(image - x, masses) <= 3 * allowed + floor
            if is_settled or not self._laws.is_coupled:
                doubt = masses @ np.minimum(doubts / part, self._laws.domain.diameter) / self._mass
                return swarm._replace(x=image, cells=cells, damping=damping), float(doubt)
            history = [*history[-_REMEMBERED:], ((scales * x).ravel(), (scales * image).ravel())]
            inputs, outputs = np.diff(np.array(history), axis=0).swapaxes(0, 1)
            if len(inputs) and (slope := outputs[-1] @ inputs[-1] / (inputs[-1] @ inputs[-1])) < -1:
                damping, history = damping - slope / (part * span), []
                x = x + (image - x) / (1 - slope)
            else:
                mixture = np.linalg.lstsq(
                    (outputs - inputs).T, (scales * (image - x)).ravel(), 1e-8
                )
                x = image - (mixture[0] @ outputs).reshape(x.shape) / scales
            x = self._walls.reach(x, cells)
        raise Rejected("the points' forces did not settle")

    def _least(
        self, pull: Pull, target: Array, span: float, guess: Array, cells: Indices, accuracy: float
    ) -> tuple[Array, Indices, Array]:
        if not pull.landscape:
            cells = cells.copy()
            return self._walls.reach(target, cells), cells, np.zeros(len(cells))
        noise = ROUND_OFF / 20 * self.state.energy.size / self._mass
        return proximal(pull.landscape, self._walls, target, span, guess, cells, accuracy, noise)

    def dissipation(self) -> float:
        """From a very short step, which respects walls and kinks."""
        swarm, span = self._swarm, 1e-3 * min(self.step, self.t or np.inf)
        masses = self._weights(swarm)
        pull = self._energy.pull(swarm.x, masses, swarm.core, self.t)
        target, drift = swarm.x - span * pull.slopes, span * swarm.velocities
        accuracy = 1e-4 * self._mean(drift, masses) + self._rounding
        ahead = self._least(pull, target, span, swarm.x + drift, swarm.cells, accuracy)[0]
        return float(masses @ _lengths((ahead - swarm.x) / span) ** 2)
