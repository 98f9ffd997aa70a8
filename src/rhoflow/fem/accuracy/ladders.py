"""Which mesh comes next, and what the meshes so far say about the error of the latest."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy import comparison, estimates
from rhoflow.fem.accuracy.adaptation import (
    FRONT_ORDER,
    ORDER_PER_DEGREE,
    ROUND_OFF,
    Forecast,
    grown,
    on_ladder,
)
from rhoflow.fem.accuracy.estimates import Estimate, Scales
from rhoflow.fem.accuracy.following import Allowance, Follower
from rhoflow.fem.accuracy.resolution import finer_plans
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.space.plan import MeshPlan, Plan, SpectralPlan

ROUND_OFF_TOLERANCE = 1e-9  # about the least that many steps leave
_LOOSEST_STEPS, _TRIAL_STEPS = 0.016, 0.002
_BINDING_STEPS = 0.006  # with a looser tolerance, saved times set the steps and hide their error
# An estimate is a share of the last refinement's change. So the cheapest way to a tolerance is a
# run that misses it by about this factor, and then one that is this much better.
_NEAR_MISS, _LAST_GAIN, _LEAST_GAIN = 3.0, 5.0, 2.0
# Step tolerances over the tolerance: of the first run, of the last, and the least of use.
_FIRST_STEPS, _LAST_STEPS, _SHORTEST_STEPS = 2.0, 0.5, 0.02
_CHEAP = 3000
_FRONT_DEGREE, _FRONT_PACE = 4, 0.8
_LARGEST_GAIN = 200.0
_FIRST_SHORTFALL, _LARGEST_SHORTFALL = 0.3, 0.03  # times the root of the tolerance; and at most
_LASTING = 8.0
_NEEDLESS = 1e-4  # a shortfall, over the tolerance
_SLACK = 2.0  # for the forecast, before a mesh that has served a whole run is changed
# Halving single elements has more overhead than cuts. It pays from this many nodes on, if the
# density has a front or a kink, at which errors fall no faster than at this order.
_HALVING_PAYS, _KINKED_ORDER = 5000, 3.0


@dataclass(frozen=True)
class Rung:
    plan: Plan
    step_tolerance: float
    key: str  # of its checkpoints
    kind: type[Evolution] = Evolution
    foreseen: float = 0.0  # the most nodes that the run will need, if its mesh is to grow

    @property
    def nodes(self) -> float:
        return max(self.plan.nodes, self.foreseen)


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
        plans, gap = None, None
        for index in range(len(gaps), count):
            now = coarser.plan_at(index), run.plan_at(index)
            if job.comm.rank == 0 and (names := [plan.fingerprint for plan in now]) != plans:
                plans, gap = names, measure(*map(copy.copy, now))  # which alone keep their meshes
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


def _order_of(meshes: list[dict[str, Any]], dim: int) -> float:
    """At which the shortfall fell from one run to the next. It is high if that is not known."""
    growth = np.log(meshes[-1]["nodes"] / meshes[0]["nodes"]) / dim
    gain = np.log(meshes[0]["missing_modes"] / meshes[-1]["missing_modes"])
    return max(float(gain / growth), FRONT_ORDER) if growth > 0.05 and gain > 0 else 100.0


class SpectralLadder(Ladder):
    """High-order elements that follow the density, each run with a smaller `Allowance`. Its first
    mesh is cut where that of the run before fell short."""

    def __init__(
        self, job: Job, plan: SpectralPlan, coarsest: Array, degrees: range, tolerance: float,
        steps: float | None,
    ) -> None:  # fmt: skip
        tolerance = max(tolerance, ROUND_OFF_TOLERANCE)
        self._job, self._degrees, self._tolerance = job, degrees, tolerance
        self._count = 1
        shortfall = min(_FIRST_SHORTFALL * tolerance**0.5, _LARGEST_SHORTFALL)
        self._allowance = Allowance(shortfall, replace(plan, cuts=coarsest), False, 1.0, np.inf)
        # Cells that the user chose may well be fine enough. Any other first mesh is only a trial.
        trial = min(max(_TRIAL_STEPS, 6 * tolerance), 1e3 * tolerance)
        least = 0 if plan.domain.has_own_mesh or plan.keeps_widths else trial
        if saved := job.recall("spectral-1-plan"):  # it depends on a time that may have changed
            plan = replace(plan, cuts=saved["cuts"])
        self.first = Rung(
            plan, steps or min(max(_FIRST_STEPS * tolerance, least), _BINDING_STEPS), "spectral-1"
        )

    def watch(self, run: Evolution) -> Observer:
        room = 1 if self._count > 1 else 2**run.space.dim  # for a run to compare the first with
        return Follower(run, replace(self._allowance, most_nodes=self.limit / room))

    def record(self, rung: Rung, watcher: Follower) -> dict[str, Any]:
        at_front = watcher.peak * self._allowance.is_local
        return {"missing_modes": watcher.peak or ROUND_OFF, "front_error": at_front}

    def estimate(self, meshes: list[dict[str, Any]], watcher: Any, scales: Scales) -> Estimate:
        return estimates.by_contraction(meshes, scales)

    def after(
        self, rung: Rung, watcher: Follower, meshes: list[dict[str, Any]], change: float | None
    ) -> Rung:
        """A resumed run follows the meshes that it took before, whatever later times would ask."""
        assert isinstance(rung.plan, SpectralPlan)
        self._count += 1
        key, old = f"spectral-{self._count}", self._allowance
        if saved := self._job.recall(f"{key}-plan"):
            plan = replace(rung.plan, cuts=saved["cuts"], degree=int(saved["degree"]))
            pace = float(saved["pace"][0])
            coarsest = replace(plan, cuts=saved.get("coarsest", plan.cuts))
            shortfall, is_local = saved.get("allowance", (1, 0))
            self._allowance = Allowance(float(shortfall), coarsest, bool(is_local), pace, np.inf)
            return Rung(plan, float(saved["steps"]), key)
        gain, wanted = self._aim(meshes, rung.step_tolerance, change)
        # A forecast from one mesh, or from far below the limit, is too rough to give up on.
        is_rough = len(meshes) == 1 or meshes[-1]["nodes"] < self.limit / 16
        for power in (1, 0.75, 0.5, 0.25, 0) if is_rough else (1,):
            plan, allowance, nodes = self._finer(watcher, meshes, gain**power, old)
            if nodes < self.limit:
                break
        self._allowance = allowance
        return Rung(plan, wanted, key, foreseen=nodes)

    def _finer(
        self, watcher: Follower, meshes: list[dict[str, Any]], gain: float, old: Allowance
    ) -> tuple[SpectralPlan, Allowance, float]:
        """The next run's first mesh, its allowance, and about the most nodes that it will need."""
        degrees, domain, mesh = self._degrees, self._job.flow.domain, meshes[-1]
        # A run that happened to need no detail is no measure for one that may.
        least = min(old.shortfall / gain, _NEEDLESS * self._tolerance)
        goal, has_front = max(watcher.peak / gain, least, 100 * ROUND_OFF), self._has_front(mesh)
        if old.is_local:
            plan = grown(old.coarsest, old.coarsest.degree)
            nodes = mesh["nodes"] * gain ** ((domain.dim - 1) / FRONT_ORDER)
            return plan, replace(old, shortfall=goal, coarsest=plan), nodes
        if has_front:
            degrees = degrees[: max(_FRONT_DEGREE + 1 - degrees[0], 1)]
        if domain.has_own_mesh and mesh["degree"] < min(degrees[-1], _FRONT_DEGREE):
            degrees = range(mesh["degree"] + 1, degrees.stop)  # cheaper than cutting every cell
        order = _order_of(meshes[-2:], domain.dim)
        pace = min(
            on_ladder(order / (ORDER_PER_DEGREE * mesh["degree"])), _FRONT_PACE if has_front else 1
        )

        def cut(which: tuple[SpectralPlan, Array], among: range) -> SpectralPlan:
            forecast, is_stiff = (
                Forecast(*which, pace),
                2 * mesh["exponential_steps"] < mesh["steps"],
            )
            own = forecast.missing_modes / goal if mesh["mesh_changes"] else gain
            return forecast.finer(own, among, is_stiff)

        plan = cut(watcher.last, degrees)
        may_halve = self._job.flow.has_pressure and domain.dim > 1 and not domain.periods
        if may_halve and (has_front or order < _KINKED_ORDER) and plan.nodes > _HALVING_PAYS:
            # A polynomial that must not dip below 0 fits a front the worse, the higher its degree.
            plan = grown(old.coarsest, plan.degree if len(self._degrees) == 1 else 3 - has_front)
            return plan, Allowance(goal, plan, True, pace, np.inf), mesh["nodes"]
        nodes = mesh["nodes"] * plan.nodes / watcher.last[0].nodes
        # If the mesh only grew, and not by far, its last form is cheaper than growing it again.
        if (
            not mesh["mesh_changes"]
            or 1.2 < watcher.last[0].nodes / watcher.first[0].nodes < _LASTING
        ):
            goal *= _SLACK
        else:
            plan = cut(watcher.first, range(plan.degree, plan.degree + 1))
        return plan, Allowance(goal, grown(old.coarsest, plan.degree), False, pace, np.inf), nodes

    def _aim(
        self, meshes: list[dict[str, Any]], steps: float, change: float | None
    ) -> tuple[float, float]:
        """The gain to ask of the next mesh, and its step tolerance."""
        modes = [mesh["missing_modes"] for mesh in meshes[-2:]]
        miss = modes[-1] / self._tolerance  # the latest run's own error, over the tolerance
        if len(modes) > 1:
            achieved = max(modes[0] / modes[1], 1.01)
            if change is not None:
                before = meshes[-2]["step_tolerance"]
                in_space = change / achieved
                if change * self._tolerance < 2 * before:  # which the time steps may explain
                    in_space = max(min(in_space, 2 * miss), change * steps / before)
                miss = on_ladder(in_space + 1e-9)
        mesh, tolerance = meshes[-1], self._tolerance
        # A further run would cost far more than a margin, which is cheap on a small, smooth mesh.
        has_front = self._has_front(mesh)
        margin = 1.3 + (not has_front) * min(_CHEAP / mesh["nodes"], 2.5)
        if miss < (_NEAR_MISS if change else _NEAR_MISS / 2):
            gain = max(1 + 1.2 * margin * estimates.SAFETY * miss, 3 if has_front else 4)
            wanted = min(_LAST_STEPS * tolerance, steps / min(gain, estimates.FASTEST))
        else:
            gain = float(np.clip(margin * miss / _NEAR_MISS, _LEAST_GAIN * margin, _LARGEST_GAIN))
            wanted = min(
                _LAST_GAIN * _LAST_STEPS * tolerance * max(miss / gain / 2, 1), steps / 2.5
            )
        if change:  # the grid follows the mesh, but its error may fall at second order only
            grid = min(mesh["grid_error"] / tolerance, change)
            gain = max(gain, min(on_ladder(2 * grid + 1e-9) ** 2.5, _LARGEST_GAIN))
        return float(gain), float(max(wanted, min(steps, _SHORTEST_STEPS * tolerance)))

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
        allowance = self._allowance
        entry = {
            "cuts": plan.cuts,
            "degree": plan.degree,
            "steps": rung.step_tolerance,
            "pace": np.array([allowance.pace]),
            "coarsest": allowance.coarsest.cuts,
            "allowance": np.array([allowance.shortfall, allowance.is_local]),
        }
        self._job.remember(f"{rung.key}-plan", entry)
