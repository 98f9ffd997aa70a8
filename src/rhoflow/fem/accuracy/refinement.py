"""Solving on one mesh, or on finer and finer ones until the errors meet the tolerance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.limits import machine_memory
from rhoflow.fem.accuracy import estimates
from rhoflow.fem.accuracy.balance import Balance, lies_in_wells, with_floors
from rhoflow.fem.accuracy.estimates import Estimate, Scales
from rhoflow.fem.accuracy.grid_error import GridError
from rhoflow.fem.accuracy.ladders import ROUND_OFF_TOLERANCE, Ladder, Rung
from rhoflow.fem.accuracy.stability import Stability, Way
from rhoflow.fem.failures import BlowUp, IncompleteSolve, ToleranceNotMet
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.blow_up import CollapseWatch
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.run.observers import Callback, Checkpoints, Progress, Saving, Tally
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.stepping.integrator import StepControl

MAX_NODES = {1: 20_000, 2: 500_000, 3: 2_000_000}
_NOT_GOVERNED = (
    "With neither entropy nor pressure the density may be a point or a sheet, so density_error is "
    "a length: the estimated error in the sliced Wasserstein-1 distance. It is not governed."
)
_FIRST_ENERGY = (
    "The start has a peak narrower than the kernel's grid, so the free energy at t = 0 is not "
    "within the tolerance. Its error bar says so, and later times do not feel it."
)
_HELD = (
    "this mesh holds mass in place, in a valley or a cluster narrower than a cell, that the forces "
    "would have moved by {:.1f} cells"
)
_INHERITED = (
    "The error columns include those of the run that this one started from. The tolerance and "
    "`reached` cover only the error that this run added."
)


@dataclass(frozen=True)
class Goal:
    tolerance: float
    density_tolerance: float
    max_nodes: int | None
    criterion: Callable[[DistributedSolution], float] | None = None  # as for `solve`


def machine_share(comm: MPI.Intracomm) -> float:
    """Collective: the largest part of the ranks that any one machine runs."""
    if comm.size == 1:
        return 1.0
    names = comm.allgather(MPI.Get_processor_name())
    return max(map(names.count, set(names))) / comm.size


def node_limit(first: Plan, max_nodes: int | None, comm: MPI.Intracomm) -> float:
    """Collective: the largest mesh to try."""
    dim, memory = first.domain.dim, -comm.allreduce(-machine_memory(), MPI.MAX)
    limit = max_nodes or max(MAX_NODES[dim], 5**dim * first.nodes)
    return min(limit, memory / machine_share(comm) / first.bytes_per_node)


class Refinement:
    """Collective."""

    def __init__(self, problem: Any, job: Job, control: StepControl, notes: list[str]) -> None:
        self._problem, self._job, self._control, self._notes = problem, job, control, notes
        self._meshes: list[dict[str, Any]] = []
        self._best: DistributedSolution | None = None

    def once(self, rung: Rung) -> DistributedSolution:
        run, collapse, record = self._run(rung, lambda _: Observer())
        solution = self._solution(run, [record], estimates.unknown(record), None)
        if run.ending == "blow-up":
            raise _blow_up(solution, collapse, is_settled=False)
        lags = record["lags"]
        lags = np.concatenate([*lags.values()] if isinstance(lags, dict) else [lags])
        cell = run.space.cell_size / run.space.degree
        cells = np.abs(lags[:, :-3]).max() / cell
        held, job = _HELD.format(cells), self._job
        if job.flow.diffuses:
            if cells > 3:  # its lag is only a rough guide
                solution.notes.append(f"{held.capitalize()}: refine the mesh, or add entropy.")
        elif cells > 1 and (job.start.parts or not lies_in_wells(run, 2 * cell)):
            failure = IncompleteSolve(f"{held}: leave out h and degree, or add entropy")
            failure.solution = solution
            raise failure
        return solution

    def to_tolerance(self, ladder: Ladder, goal: Goal) -> DistributedSolution:
        job, flow, rung = self._job, self._job.flow, ladder.first
        self._notes = [*self._notes, *[_NOT_GOVERNED] * (not flow.diffuses)]
        limit = ladder.limit = node_limit(rung.plan, goal.max_nodes or ladder.most_nodes, job.comm)
        runs: list[Evolution] = []  # the latest two
        collapses: list[float] = []  # their times, on the latest meshes in a row that had one
        excesses: list[float] = []  # each mesh's estimate over the tolerance
        stability = Stability(job, min(goal.tolerance, goal.density_tolerance))
        while True:
            ladder.begin(rung)
            run, collapse, record = self._run(rung, ladder.watch)
            watcher, coarser = run.observers[0], runs[-1] if runs else None
            gaps = self._gaps(ladder, coarser, run)
            record |= ladder.record(rung, watcher) | {"density_gaps": gaps}
            self._meshes = [*self._meshes, record]
            risk = sum(term.risk_size for term in flow.terms)
            scales = Scales(risk, run.state.energy.size, flow.domain.periods)
            estimate = partial(ladder.estimate, watcher=watcher, scales=scales)
            found = self._estimate(estimate)
            solution = self._best = self._solution(run, self._meshes, found, coarser)
            if run.ending == "stopped":
                return solution
            ladder.reach(rung)
            if len(runs) == 2:
                runs.pop(0).discard_densities()
            runs.append(run)

            collapses = [*collapses, collapse] if run.ending == "blow-up" else []
            excess = (
                None
                if collapses
                else found.excess(goal.tolerance, goal.density_tolerance, flow.diffuses)
            )
            change = found.change(goal.tolerance, goal.density_tolerance, flow.diffuses)
            is_met = is_in_doubt = False
            stability.see(run, record.get("missing_modes", rung.step_tolerance))
            if excess is not None and (
                is_in_doubt := stability.is_in_doubt(
                    excess <= 1, partial(self._nudged, ladder, rung, run)
                )
            ):
                excess = change = max(excess, stability.gaps[-1] / goal.tolerance, 2)
            if excess is not None:
                excesses.append(excess)
                if is_met := excess <= 1 and ladder.may_end_at(rung):
                    wanted = goal.criterion(solution) if goal.criterion else 0.0
                    if not wanted > 1:
                        return solution
                    change = wanted / (found.error_per_gap or 1)
            nodes, rung = record["nodes"], ladder.after(rung, watcher, self._meshes, change)
            is_last = rung.nodes > limit
            is_last |= not collapses and (solution.reached or 1) < ROUND_OFF_TOLERANCE
            if is_met and is_last:
                return solution
            if is_in_doubt and (is_last or stability.is_hopeless):
                found = self._estimate(partial(estimates.until, stability.onset, estimate))
                raise _unstable(self._solution(run, self._meshes, found, coarser), stability, goal)
            if collapses:
                slack = min(0.05 * collapse, job.times[-1] - run.t)
                is_settled = len(collapses) >= 3 and bool(np.ptp(collapses[-3:]) < slack)
                if is_settled or is_last:
                    raise _blow_up(solution, collapse, is_settled)
            elif is_last or (
                rung.nodes > limit / 10 and _is_hopeless(excesses, nodes, rung, limit)
            ):
                raise _out_of_reach(solution, found, goal, limit)

    def _nudged(self, ladder: Ladder, rung: Rung, run: Evolution, nudge: float) -> float:
        """How far the densities of this run would move, relatively, if its start were nudged."""
        journal = self._job.journal.part(f"{rung.key}-{'up' if nudge > 0 else 'down'}")
        job = replace(self._job, journal=journal, callback=None, nudge=nudge)
        other = type(self)(self._problem, job, self._control, [])
        other._best = self._best  # which a failure should hold, and not the nudged run
        twin = other._run(rung, ladder.watch)[0]
        gaps = self._gaps(ladder, run, twin)
        twin.discard_densities()
        unit = 1 if job.flow.diffuses else run.spread
        return float(np.nanmax([*gaps.values()] if isinstance(gaps, dict) else gaps) / unit)

    @cached_property
    def starts_at_points(self) -> bool:
        return self._job.start.has_cloud

    def _estimate(self, estimate: Callable[[list[dict[str, Any]]], Estimate]) -> Estimate:
        """No mesh holds a cloud, whose entropy is infinite, so its errors at t = 0 are unknown."""
        if not self.starts_at_points or len(self._meshes[-1]["diagnostics"]["t"]) < 2:
            return with_floors(estimate(self._meshes), self._meshes)

        def without_start(mesh: dict[str, Any]) -> dict[str, Any]:
            columns = mesh["diagnostics"]
            later = {name: row[1:2] + row[1:] for name, row in columns.items()}
            return mesh | {"diagnostics": later | {"t": columns["t"]}}

        found = with_floors(estimate([*map(without_start, self._meshes)]), self._meshes)
        for name, column in estimates.unknown(self._meshes[-1]).diagnostics.items():
            found.diagnostics[name][0] = column[0]
        return found

    def _gaps(self, ladder: Ladder, coarser: Evolution | None, run: Evolution) -> Any:
        if not coarser:
            return []
        shared = np.intersect1d(coarser.columns()["t"], run.columns()["t"])
        return ladder.gaps(coarser, run, len(shared))

    def _watched(
        self, rung: Rung, control: StepControl, watch: Callable[[Evolution], Observer]
    ) -> tuple[Evolution, Observer, Any, Any]:
        """A new run, and what watches it for the ladder, for a collapse, and for pinned mass."""
        run = rung.kind(self._job, rung.plan, control, rung.key)
        return run, watch(run), CollapseWatch(run), Balance(run, rung.step_tolerance)

    def _lags(self, balance: Any) -> Any:
        return np.array(balance.lags).tolist()

    def _run(
        self, rung: Rung, watch: Callable[[Evolution], Observer]
    ) -> tuple[Evolution, float, dict[str, Any]]:
        """The run, the time of any collapse, and its entry in `Solution.meshes`."""
        job, control = self._job, replace(self._control, tolerance=rung.step_tolerance)
        (run, watcher, collapse, balance), tally = self._watched(rung, control, watch), Tally()

        def best() -> DistributedSolution:
            if self._best:
                return self._best
            record = _record(run, tally, rung)
            return self._solution(run, [record], estimates.unknown(record), None)

        callbacks = [Callback(job.callback)] if job.callback else []
        checkpoints = Checkpoints(tally, lambda: job.journal.publish(best()))
        grid, way = GridError(), Way()
        watchers = [watcher, tally, way, grid, balance, *callbacks, collapse]
        run.run([*watchers, Saving(), Progress(run), checkpoints])
        if run.ending == "failed":
            failure = IncompleteSolve(run.failure)
            failure.solution = best()
            raise failure
        seen = {"lags": self._lags(balance), "grid_error": grid.size, "travelled": way.lengths[-1]}
        seen["first_energy_error"] = grid.at_start
        return run, collapse.time, _record(run, tally, rung) | seen

    def _solution(
        self,
        run: Evolution,
        meshes: list[dict[str, Any]],
        found: Estimate,
        coarser: Evolution | None,
    ) -> DistributedSolution:
        """A start that is another run's result brings its own errors along."""
        inherited = self._job.start.errors | {"mass_error": run.mass_error}
        diagnostics: dict[str, Array] = {
            name: row + inherited.get(name, 0) for name, row in found.diagnostics.items()
        }
        reached, notes = found.reached(self._job.flow.diffuses), list(self._notes)
        lacking, errors = meshes[-1].get("first_energy_error", 0), diagnostics["free_energy_error"]
        if lacking > errors[0]:
            errors[0] = lacking
            if lacking > self._job.tolerance * np.abs(diagnostics["free_energy"]).max():
                notes.append(_FIRST_ENERGY)
        if found.relative and self._job.start.errors:
            notes.append(_INHERITED)
        meshes[-1]["error_per_gap"] = found.error_per_gap
        meshes[-1]["inherited_w2_error"] = self._job.start.w2_error
        return DistributedSolution(
            self._problem, diagnostics, meshes, found.extrapolated, reached, notes,
            run, coarser,
        )  # fmt: skip


def _record(run: Evolution, tally: Tally, rung: Rung) -> dict[str, Any]:
    """Work before a resume counts in `steps` alone."""
    return {
        "step_error": rung.step_tolerance,
        **tally.record(),
        **run.work(),
        "nodes_move": run.nodes_move,
        "subdivisions": rung.plan.subdivisions,
        "step_tolerance": rung.step_tolerance,
        "diagnostics": {name: values.tolist() for name, values in run.columns().items()},
    }


def _is_hopeless(excesses: list[float], nodes: float, next_rung: Rung, limit: float) -> bool:
    """Whether three refinements gained nothing, or even the best order would fall far short."""
    if not excesses or excesses[-1] <= 1:
        return False
    # Estimates do not fall steadily, so a stall counts only once meshes have become costly.
    is_costly = nodes > limit / 5 and len(excesses) > 3
    has_stalled = is_costly and min(excesses[-3:]) > max(2, 0.95 * min(excesses[:-3]))
    plan = next_rung.plan
    return has_stalled or nodes * excesses[-1] ** (plan.domain.dim / (plan.degree + 3)) > 10 * limit


def _blow_up(solution: DistributedSolution, time: float, is_settled: bool) -> BlowUp:
    doubt = "" if is_settled else ", or gathers in a spot that this mesh cannot resolve"
    failure = BlowUp(f"the density blows up near t = {time:.3g}{doubt}")
    failure.solution, failure.time = solution, time
    return failure


def _unstable(solution: Any, stability: Stability, goal: Goal) -> ToleranceNotMet:
    """Nothing is known of the errors after the runs part."""
    for part in solution.values() if isinstance(solution, Mapping) else [solution]:
        part.reached = solution.reached = None
        for name, column in part.diagnostics.items():
            if name.endswith("_error") and name != "mass_error":
                column[part.times > stability.onset] = np.nan
    failure = ToleranceNotMet(
        f"tolerance {goal.tolerance:g} is out of reach for the density after t = "
        f"{stability.onset:.2g}, because the flow is unstable: a change of {stability.nudge:.0e} "
        f"in the start grows to {stability.effect:.2g}, and the solver's own errors grow alike. "
        "Save earlier times only, or give the start a larger asymmetry to decide its course"
    )
    failure.solution = solution
    return failure


def _out_of_reach(
    solution: DistributedSolution, found: Estimate, goal: Goal, limit: float
) -> ToleranceNotMet:
    reached, name, tolerance, advice = "no estimate", "tolerance", goal.tolerance, "it"
    cause = ""
    if found.relative:
        column, t, error = found.worst(
            goal.tolerance, goal.density_tolerance, solution.problem.flow.diffuses
        )
        reached = f"{error:.1e} in {column} at t = {t:g}"
        if column in found.held:
            cause = ", because the mesh holds mass in place that the forces would move"
        if column == "density":
            tolerance, advice = goal.density_tolerance, "density_tolerance"
            name = name if tolerance == goal.tolerance else advice
    bound, remedy = f"within {limit:,.0f} nodes", ", or raise max_nodes"
    if (solution.reached or 1) < ROUND_OFF_TOLERANCE:
        bound, remedy = "of double precision", ""
    failure = ToleranceNotMet(
        f"{name} {tolerance:g} is out of reach {bound}: reached {reached} on "
        f"{solution.run.node_count:,}{cause}. Loosen {advice}{remedy}"
    )
    failure.solution = solution
    return failure
