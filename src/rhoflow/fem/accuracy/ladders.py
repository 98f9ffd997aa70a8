"""Which mesh comes next, and what the meshes so far say about the error of the latest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy import comparison, estimates
from rhoflow.fem.accuracy.adaptation import Forecast, Indicator, on_ladder
from rhoflow.fem.accuracy.estimates import Estimate, Scales
from rhoflow.fem.accuracy.resolution import finer_plans
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.space.plan import MeshPlan, Plan, SpectralPlan

ROUND_OFF_TOLERANCE = 1e-9  # about the least that many steps leave
_LOOSEST_STEPS, _TRIAL_STEPS = 0.016, 0.002
_BINDING_STEPS = 0.006  # with a looser tolerance, saved times set the steps and hide their error
# An estimate is a share of the last refinement's change. So the cheapest way to a tolerance is a
# run that misses it by about this factor, and then one that is this much better.
_NEAR_MISS, _LAST_GAIN = 3.0, 5.0
# Step tolerances over the tolerance: of the first run, of the last, and the least of use.
_FIRST_STEPS, _LAST_STEPS, _SHORTEST_STEPS = 2.0, 0.5, 0.02
_NEARLY_FREE = 500  # nodes that cost less than a run's own overhead
_FRONT_DEGREE, _FRONT_PACE = 4, 0.8
_LARGEST_GAIN = 200.0


@dataclass(frozen=True)
class Rung:
    plan: Plan
    step_tolerance: float
    key: str  # of its checkpoints
    kind: type[Evolution] = Evolution


class Ladder(ABC):
    """Collective. Time steps and the convolution's grid are refined with the mesh, so that one
    comparison of meshes measures all three errors."""

    first: Rung
    most_nodes: int | None = None  # if not the usual limit
    limit = np.inf  # the one in force

    @abstractmethod
    def watch(self, run: Evolution) -> Observer:
        """What must see a run, for `estimate` and `after` to know enough about it."""

    @abstractmethod
    def record(self, rung: Rung, watcher: Any) -> dict[str, Any]:
        """What `Solution.meshes` says of a run, besides what it says of any."""

    @abstractmethod
    def estimate(self, meshes: list[dict[str, Any]], watcher: Any, scales: Scales) -> Estimate: ...

    @abstractmethod
    def after(
        self, rung: Rung, watcher: Any, meshes: list[dict[str, Any]], change: float | None
    ) -> Rung:
        """`change` is the largest that the latest refinement made, over its tolerance."""

    @abstractmethod
    def may_end_at(self, rung: Rung) -> bool:
        """A resumed run comes at least as far as it had, and any run to the `h` asked for."""

    def gaps(self, coarser: Evolution, run: Evolution, count: int) -> list[float]:
        """The distance between two runs' densities over their mass, at the first `count` times.

        It is kept in the journal, since the coarser densities are not.
        """
        job, key = run.job, f"{run.key}-gaps"
        gaps = (job.recall(key) or {"gaps": np.empty(0)})["gaps"].tolist()
        measure = comparison.l1_gap if job.flow.diffuses else comparison.sliced_gap
        gap = measure(coarser.space.plan, run.space.plan) if job.comm.rank == 0 else None
        for index in range(len(gaps), count):
            try:
                pair: list[Any] = [job.comm.gather(each.block(index)) for each in (coarser, run)]
            except KeyError:  # the checkpoints of format 1 kept neither
                gaps.append(np.nan)
                continue
            gaps.append(gap(*map(np.concatenate, pair)) / run.rows[0][1] if gap else 0.0)
        job.remember(key, {"gaps": np.array(gaps)})
        return list(job.comm.bcast(gaps))

    def begin(self, rung: Rung) -> None:  # noqa: B027
        """Called before a run on it."""

    def reach(self, rung: Rung) -> None:  # noqa: B027
        """Called when a run on it has ended."""


class LinearLadder(Ladder):
    """Linear elements, each mesh about √2 times finer than the last, with Richardson's limits."""

    def __init__(
        self, job: Job, plan: MeshPlan, least: int, tolerance: float, steps: float | None
    ) -> None:
        self._job, self._least = job, least
        across = max(plan.nodes ** (1 / plan.domain.dim) - 1, 1)
        steps = steps or min(max(4 / across**2, 3 * tolerance), _LOOSEST_STEPS)
        self._floor = min(tolerance / 25, steps)
        if saved := job.recall("pde-plan"):
            self._least = int(saved["least"])
        self.first = Rung(plan, steps, f"pde-{plan.subdivisions}")
        self._coarsest = plan.subdivisions

    def watch(self, run: Evolution) -> Observer:
        return Observer()

    def record(self, rung: Rung, watcher: Any) -> dict[str, Any]:
        return {}

    def estimate(self, meshes: list[dict[str, Any]], watcher: Any, scales: Scales) -> Estimate:
        # Shorter steps would buy nothing, but comparing meshes no longer shows their error.
        hidden = 3 * self._floor if self._steps(meshes[-1]["subdivisions"]) < self._floor else 1e-12
        return estimates.by_extrapolation(meshes, scales, hidden)

    def _steps(self, subdivisions: int) -> float:
        return self.first.step_tolerance * (self._coarsest / subdivisions) ** 2

    def after(
        self, rung: Rung, watcher: Any, meshes: list[dict[str, Any]], change: float | None
    ) -> Rung:
        assert isinstance(rung.plan, MeshPlan)
        plan = next(each for each in finer_plans(rung.plan) if each is not rung.plan)
        return Rung(
            plan, max(self._steps(plan.subdivisions), self._floor), f"pde-{plan.subdivisions}"
        )

    def may_end_at(self, rung: Rung) -> bool:
        return rung.plan.subdivisions >= self._least

    def reach(self, rung: Rung) -> None:
        if isinstance(rung.plan, MeshPlan) and self.may_end_at(rung):
            self._job.remember("pde-plan", {"least": rung.plan.subdivisions})


class SpectralLadder(Ladder):
    """High-order elements, each mesh cut where the one before fell short."""

    def __init__(
        self, job: Job, plan: SpectralPlan, degrees: range, tolerance: float, steps: float | None
    ) -> None:
        tolerance = max(tolerance, ROUND_OFF_TOLERANCE)
        self._job, self._degrees, self._tolerance = job, degrees, tolerance
        self._count, self._pace, self._ideal_gain = 1, 1.0, 0.0
        # Cells that the user chose may well be fine enough. Any other first mesh is only a trial.
        trial = min(max(_TRIAL_STEPS, 6 * tolerance), 1e3 * tolerance)
        least = 0 if plan.domain.has_own_mesh or plan.keeps_widths else trial
        if saved := job.recall("spectral-1-plan"):  # it depends on a time that may have changed
            plan = replace(plan, cuts=saved["cuts"])
        self.first = Rung(
            plan, steps or min(max(_FIRST_STEPS * tolerance, least), _BINDING_STEPS), "spectral-1"
        )

    def watch(self, run: Evolution) -> Observer:
        assert isinstance(run.space.plan, SpectralPlan)
        return Indicator(run.space, run.space.plan)

    def record(self, rung: Rung, watcher: Indicator) -> dict[str, Any]:
        assert isinstance(rung.plan, SpectralPlan)
        return {"missing_modes": Forecast(rung.plan, watcher.tails).missing_modes}

    def estimate(self, meshes: list[dict[str, Any]], watcher: Any, scales: Scales) -> Estimate:
        return estimates.by_contraction(meshes, scales)

    def after(
        self, rung: Rung, watcher: Indicator, meshes: list[dict[str, Any]], change: float | None
    ) -> Rung:
        """A resumed run follows the meshes that it took before, whatever later times would ask."""
        plan = rung.plan
        assert isinstance(plan, SpectralPlan)
        key = f"spectral-{self._count + 1}"
        self._count += 1
        if saved := self._job.recall(f"{key}-plan"):
            plan = replace(plan, cuts=saved["cuts"], degree=int(saved["degree"]))
            self._pace, self._ideal_gain = saved["pace"].tolist()
            return Rung(plan, float(saved["steps"]), key)
        gain, wanted = self._aim(meshes, rung.step_tolerance, change)
        degrees, pace = self._degrees, self._pace
        if self._has_front(meshes[-1]):
            degrees, pace = (
                degrees[: max(_FRONT_DEGREE + 1 - degrees[0], 1)],
                min(pace, _FRONT_PACE),
            )
        is_stiff = 2 * meshes[-1]["exponential_steps"] < meshes[-1]["steps"]
        forecast = Forecast(plan, watcher.tails, pace)
        # A forecast from a mesh far below the limit is too rough to give up on.
        for power in (1, 0.75, 0.5, 0.25) if plan.nodes < self.limit / 16 else (1,):
            plan, self._ideal_gain = forecast.finer(gain**power, degrees, is_stiff)
            if plan.nodes < self.limit:
                break
        return Rung(plan, wanted, key)

    def _aim(
        self, meshes: list[dict[str, Any]], steps: float, change: float | None
    ) -> tuple[float, float]:
        """The gain to ask of the next mesh, and its step tolerance."""
        modes = [mesh["missing_modes"] for mesh in meshes[-2:]]
        miss = modes[-1] / self._tolerance  # the latest run's own error, over the tolerance
        if len(modes) > 1:
            achieved = max(modes[0] / modes[1], 1.01)
            if self._ideal_gain > 1.01:
                self._pace = on_ladder(np.clip(np.log(achieved) / np.log(self._ideal_gain), 0.3, 1))
            if change is not None:
                before = meshes[-2]["step_tolerance"]
                in_space = change / achieved
                if change * self._tolerance < 2 * before:  # which the time steps may explain
                    in_space = max(min(in_space, 2 * miss), change * steps / before)
                miss = on_ladder(in_space + 1e-9)
        last_steps = _LAST_STEPS * self._tolerance
        if miss < _NEAR_MISS:
            gain = max(1 + 2.5 * estimates.SAFETY * miss, 2)  # a further run would cost far more
            wanted = min(last_steps, steps / min(gain, _LAST_GAIN))
        else:
            gain = float(np.clip(2 * miss / _NEAR_MISS, _LAST_GAIN, _LARGEST_GAIN))
            wanted = min(_NEAR_MISS * last_steps * max(miss / gain / _NEAR_MISS, 1), steps / 2.5)
        gain *= min(1 + _NEARLY_FREE / meshes[-1]["nodes"], 4)
        return float(gain), float(max(wanted, min(steps, _SHORTEST_STEPS * self._tolerance)))

    def _has_front(self, mesh: dict[str, Any]) -> bool:
        """Without entropy, the density has a kink wherever it meets a vacuum."""
        flow, columns = self._job.flow, mesh["diagnostics"]
        least = min(columns["min_density"][1:], default=0)
        return flow.has_fronts and least < 0.01 * columns["mass"][0] / flow.domain.measure

    def may_end_at(self, rung: Rung) -> bool:
        return not self._job.recall(f"spectral-{self._count + 1}-plan")

    def begin(self, rung: Rung) -> None:
        plan = rung.plan
        assert isinstance(plan, SpectralPlan)
        entry: dict[str, Array | float] = {"cuts": plan.cuts, "degree": plan.degree}
        self._job.remember(
            f"{rung.key}-plan",
            entry
            | {"steps": rung.step_tolerance, "pace": np.array([self._pace, self._ideal_gain])},
        )
