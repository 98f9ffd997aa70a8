"""Changing the mesh during a run, so that it follows the density."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import State
from rhoflow.fem.accuracy.adaptation import ROUND_OFF, Forecast, halved, on_ladder
from rhoflow.fem.accuracy.estimates import VARIANCE_FLOOR
from rhoflow.fem.accuracy.indicator import Indicator
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.space.plan import SpectralPlan

_MARGIN = 2.5  # by which a new mesh is to be within the allowance, so that it lasts
_LOCAL_MARGIN = 1.3  # less, since halving also refines ahead of a front
_TRIES = 6  # at one step, after which refining evidently does not help
# Work is counted in evaluations of the flux.
_BETWEEN_LOOKS, _NEW_MESH, _IMPLICIT_STEP = 20, 150, 60
_LONG_STEP = 0.05  # of the next saved time
_WORTH_COARSENING = 0.6  # the new cost over the old
# The most ages that are believed: in judging a mesh, and in making one that is to last.
_MOST_AGES, _AGES_AHEAD = 300.0, 4.0
_LEAST_AGE = 8.0  # in the times that diffusion takes from one node to the next
_STALE = 3.0  # the growth in stiffness that shows small elements which a front has left behind
_KEPT = (
    "peak", "_allowed", "_looked_at", "_changed_at", "_unlooked", "_unweighed", "_tries",
    "_mildest", "_due",
)  # fmt: skip


@dataclass(frozen=True)
class Allowance:
    """What a run's meshes are held to."""

    shortfall: float  # the share of the mass that they may fail to resolve
    coarsest: SpectralPlan
    is_local: bool  # whether single elements are halved, or the cuts are moved
    pace: float  # as for `Forecast`
    most_nodes: float


class Follower(Observer):
    """A step that leaves more than the allowance unresolved is taken again on a finer mesh. The
    mesh is coarsened once the work spent on it would have paid for a new one.

    `first` and `last` are the run's first and latest mesh, each with the largest shortfalls that
    its intervals have had. `peak` is the largest total.
    """

    def __init__(self, run: Evolution, allowance: Allowance) -> None:
        self._allowance, self._allowed = allowance, allowance.shortfall
        self.peak = self._looked_at = self._changed_at = 0.0
        self._unlooked = self._unweighed = self._tries = self._mildest = self._due = 0.0
        self._first: tuple[SpectralPlan, Array] | None = None
        self._most_ages = np.inf if run.job.start.has_cloud else _MOST_AGES  # no mesh holds one
        self._enter(run)

    def _enter(self, run: Evolution) -> None:
        self._plan, self._indicator = (
            cast(SpectralPlan, run.space.plan),
            Indicator(run.space.single),
        )
        self._largest, self._counted = np.zeros((3, len(self._plan.cuts) - 1)), _work(run)

    @property
    def last(self) -> tuple[SpectralPlan, Array]:
        return self._plan, self._largest

    @property
    def first(self) -> tuple[SpectralPlan, Array]:
        return self._first or self.last

    def after_step(self, run: Evolution) -> None:
        done, self._counted = _work(run) - self._counted, _work(run)
        self._unlooked, self._unweighed = self._unlooked + done, self._unweighed + done
        until = run.job.times[len(run.rows)]
        is_long = run.t - self._looked_at > _LONG_STEP * until or run.t == until
        if not (is_long or self._tries or run.t_before == 0 or self._unlooked >= _BETWEEN_LOOKS):
            return
        (shortfalls, ages), self._unlooked = self._look(run), 0
        ahead = (until - run.t) / ages
        now = self._indicator.by_interval(_felt(shortfalls, ahead, self._most_ages))
        total = on_ladder(now[0].sum() + ROUND_OFF)
        soon = _felt(shortfalls, ahead / 2, _AGES_AHEAD if run.t_before else self._most_ages)
        self._mildest = min(self._mildest or np.inf, stiffness := run.integrator.stiffness)
        # A flow that leaps from rest to a saved time must keep the mesh that it needed there.
        may_coarsen = until != self._due
        is_stale = stiffness > _STALE * self._mildest and may_coarsen and run.t < until
        if total > self._allowed:
            plan = self._finer(run, soon, total, may_coarsen)
            self._due = until if run.t == until else self._due
        elif self._allowance.is_local and is_stale:
            plan = self._meeting(run, soon, True)
        else:
            plan = self._coarser(run, shortfalls) if may_coarsen else None
        if plan:
            if run.t_before and not self._first:
                self._first = replace(self._plan), self._largest
            self._unweighed, self._mildest, self._changed_at = 0, 0, run.t_before
            run.take_again_on(plan)
            self._enter(run)
            return
        self._largest = np.where(now[0] > self._largest[0], now, self._largest)
        self.peak, self._looked_at, self._tries = max(self.peak, total), run.t, 0

    def _look(self, run: Evolution) -> tuple[Array, Array]:
        """The shortfalls over the mass, and the ages of the detail that they are in."""
        indicator, found, diffusivities = self._indicator, [], []
        for own in run.species():
            density, energy = own.state.density, own.energy
            least = VARIANCE_FLOOR * own.rows[0][own.names.index("variance")]
            weights = indicator.leverages(density, least) / own.state.energy.mass
            found.append(
                weights[:, None] * indicator.shortfalls(density, energy.mobilities(density))
            )
            diffusivities.append(indicator.means(energy.diffusivities(density), density))
        delays = indicator.spacings**2 / (np.min(diffusivities, axis=0)[:, None] + 1e-100)
        return np.sum(found, axis=0), run.t + _LEAST_AGE * delays

    def _coarser(self, run: Evolution, shortfalls: Array) -> SpectralPlan | None:
        """It must be fit for a saved time too, or a flow at rest would go back and forth."""
        has_paid = self._unweighed > 2 * _NEW_MESH
        if not has_paid or run.t - self._changed_at > 2 * (run.job.times[-1] - run.t):
            return None
        plan, self._unweighed = self._meeting(run, shortfalls, True), 0
        return plan if _cost(plan) < _WORTH_COARSENING * _cost(self._plan) else None

    def _finer(
        self, run: Evolution, shortfalls: Array, total: float, may_coarsen: bool
    ) -> SpectralPlan | None:
        self._tries += 1
        plan = self._meeting(run, shortfalls, may_coarsen and self._tries == 1)
        if self._tries > _TRIES or plan.nodes > self._allowance.most_nodes:
            self._allowed = _MARGIN * total
            return None
        return plan

    def _meeting(self, run: Evolution, shortfalls: Array, may_coarsen: bool) -> SpectralPlan:
        allowance, plan = self._allowance, self._plan
        goal = self._allowed / (_LOCAL_MARGIN if allowance.is_local else _MARGIN)
        may_coarsen &= not run.job.flow.grows  # births may make much of the faintest tail
        if allowance.is_local:
            indicator, left = self._indicator, run.job.times[len(run.rows)] - run.t
            ways = np.array([indicator.velocities(*own.state[:2]) * left for own in run.species()])
            fastest = np.take_along_axis(ways, np.abs(ways).argmax(axis=0)[None], axis=0)[0]
            rows = indicator.by_leaf(np.vstack([shortfalls.sum(axis=2), fastest.T]))
            return halved(plan, rows[:3], rows[3:].T, goal, may_coarsen)
        forecast = Forecast(plan, self._indicator.by_interval(shortfalls), allowance.pace)
        return forecast.meeting(goal, (allowance.coarsest if may_coarsen else plan).cuts)

    def memory(self) -> State:
        kept = {"following": np.array([getattr(self, name) for name in _KEPT])}
        if self._first:
            kept |= self._first[0].arrays("first.") | {"first.largest": self._first[1]}
        return kept | {"largest": self._largest}

    def restore(self, memory: State) -> None:
        if "following" in memory:
            vars(self).update(zip(_KEPT, memory["following"].tolist(), strict=True))
            self._largest = memory["largest"]
        if "first.largest" in memory:
            self._first = self._plan.with_arrays("first.", memory), memory["first.largest"]


def _felt(shortfalls: Array, ahead: Array, most: float) -> Array:
    """What is left of them at the next saved time, which is so many of their ages `ahead`.

    Diffusion forgets detail that is small beside the distance that it has still to cover. But
    detail that has lasted may be kept up by the flow, so its age counts against that.
    """
    ahead = np.minimum(ahead, most)
    return shortfalls / (1 + 2 * np.sqrt(ahead) * (1 + ahead / 5))


def _work(run: Evolution) -> int:
    return run.scheme.evaluations + _IMPLICIT_STEP * run.integrator.implicit_steps


def _cost(plan: SpectralPlan) -> float:
    """Thin elements take more steps, or more stages."""
    owners, lows, highs = plan.forest.boxes
    return (
        plan.nodes
        / ((highs - lows) * plan.blocks.lengths[plan.blocks.families[owners]]).min() ** 0.5
    )
