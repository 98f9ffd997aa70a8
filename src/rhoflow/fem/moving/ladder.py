"""Twice as many moving nodes each time, placed where the run before needed them."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from rhoflow.core.journal import State
from rhoflow.core.parallel import together
from rhoflow.domains.box import Box
from rhoflow.fem.accuracy import estimates
from rhoflow.fem.accuracy.estimates import Estimate, Scales
from rhoflow.fem.accuracy.ladders import Ladder, Rung
from rhoflow.fem.accuracy.resolution import first_linear_plan
from rhoflow.fem.moving import labels, profiles
from rhoflow.fem.moving.energy import Laws
from rhoflow.fem.moving.run import MovingPlan, MovingRun
from rhoflow.fem.moving.tables import Unsuitable
from rhoflow.fem.run.evolution import Evolution, Job, Observer

_STEPS_PER_NODE_ERROR = 4.0  # the step tolerance over nodes⁻², which makes the two errors alike
_FEWEST_RUNS = 3  # so that a contraction has been seen
_STEPS_BETWEEN_LOOKS = 8


class Needs(Observer):
    """`wants` is the largest that `labels.needs` has been for each cell."""

    def __init__(self, plan: MovingPlan) -> None:
        self._laws, self._variance = plan.laws, plan.source.variance
        self.wants, self._steps = np.zeros(plan.nodes), 0

    def after_step(self, run: Evolution) -> None:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_LOOKS == 0:
            self._look(run, self._variance)

    def after_saving(self, run: Evolution) -> None:
        """The tolerance is relative to the variance at saved times alone."""
        self._look(run, estimates.VARIANCE_FLOOR * self._variance)

    def _look(self, run: Evolution, least_variance: float) -> None:
        assert isinstance(run, MovingRun)
        now = labels.needs(run.x, run.masses, least_variance, self._laws)
        self.wants = np.maximum(self.wants, now)

    def memory(self) -> State:
        return {"wants": self.wants, "looks": self._steps}

    def restore(self, memory: State) -> None:
        self.wants, self._steps = memory["wants"], int(memory["looks"])


def moving_plan(job: Job, tolerance: float) -> MovingPlan | None:
    """Collective: the first nodes, if they can follow this flow."""
    flow = job.flow
    if job.start.cloud:
        return None
    try:
        with together(job.comm):
            laws = Laws(flow)
            source = labels.Source(job.start, laws.low, laws.high)
    except Unsuitable:
        return None
    count = np.clip(1 / math.sqrt(tolerance), 24, 128)
    if flow.has_pressure and flow.potentials:  # no well may hide between two nodes of every run
        even = flow.start(1)
        count = max(count, first_linear_plan(flow, even, None).nodes)
    levels = job.comm.bcast(source.first_levels(int(count), laws))
    return MovingPlan(Box([(laws.low, laws.high)]), laws, source, levels)


class MovingLadder(Ladder):
    def __init__(self, job: Job, plan: MovingPlan, tolerance: float, steps: float | None) -> None:
        self._job, self._plan, self._tolerance, self._count = job, plan, tolerance, 0
        self.most_nodes = 5000 if len(plan.laws.pairs) else 100_000
        self.first = self._next(plan.levels, steps or _STEPS_PER_NODE_ERROR / plan.nodes**2)

    def _next(self, levels: np.ndarray, steps: float) -> Rung:
        """A resumed run takes the nodes that it took before, whatever later times would ask."""
        self._count += 1
        key = f"moving-{self._count}"
        saved = self._job.recall(f"{key}-plan") or self._job.comm.bcast({"levels": levels})
        plan = replace(self._plan, levels=saved["levels"])
        return Rung(cast(Any, plan), float(saved.get("steps", steps)), key, MovingRun)

    def begin(self, rung: Rung) -> None:
        self._plan = cast(MovingPlan, rung.plan)
        entry = {"levels": self._plan.levels, "steps": rung.step_tolerance}
        self._job.remember(f"{rung.key}-plan", entry)

    def watch(self, run: Evolution) -> Observer:
        return Needs(self._plan)

    def record(self, rung: Rung, watcher: Any) -> dict[str, Any]:
        return {"missing_modes": rung.plan.nodes**-2.0}

    def gaps(self, coarser: Evolution, run: Evolution, count: int) -> list[float]:
        assert isinstance(coarser, MovingRun)
        assert isinstance(run, MovingRun)
        in_length, mass = not self._job.flow.has_pressure, self._plan.source.mass
        pairs = ((coarser.profile(index), run.profile(index)) for index in range(count))
        return self._job.comm.bcast([profiles.distance(*pair, in_length) / mass for pair in pairs])

    def estimate(self, meshes: list[dict[str, Any]], watcher: Any, scales: Scales) -> Estimate:
        return estimates.by_contraction(meshes, scales)

    def after(
        self, rung: Rung, watcher: Needs, meshes: list[dict[str, Any]], excess: float | None
    ) -> Rung:
        levels = labels.recut(self._plan.levels, watcher.wants, 2 * self._plan.nodes)
        return self._next(levels, rung.step_tolerance / 4)

    def may_end_at(self, rung: Rung) -> bool:
        """All runs alike could lump a little mass that lies far out with the rest. The start's
        variance shows that."""
        source = self._plan.source
        x, masses = source.nodes(self._plan.levels)
        missing = 1 - np.cov(x, aweights=masses, ddof=0) / source.variance
        is_enough = self._count >= _FEWEST_RUNS and missing < self._tolerance
        is_last = not self._job.recall(f"moving-{self._count + 1}-plan")
        return self._job.comm.bcast(bool(is_enough)) and is_last
