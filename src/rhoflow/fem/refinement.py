"""Solving on one mesh, or on finer and finer ones until the diagnostics meet the tolerance."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.limits import machine_memory
from rhoflow.domains.size import BYTES_PER_NODE
from rhoflow.fem.estimates import estimate
from rhoflow.fem.evolution import Evolution, Job
from rhoflow.fem.failures import BlowUp, IncompleteSolve, ToleranceNotMet
from rhoflow.fem.grading import layer_widths
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.resolution import finer_plans
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.stepping import StepControl
from rhoflow.model.energies import Misfit

MAX_NODES = {1: 20_000, 2: 300_000, 3: 1_000_000}
_RELEASED_PILE = (
    "A point mass leaves a wall. If it later splits, the flow is unstable: the estimates are then "
    "for a pile of tiny width, and one of no width can differ by more. Entropy settles this."
)


def machine_share(comm: MPI.Intracomm) -> float:
    """Collective: the largest part of the ranks that any one machine runs."""
    if comm.size == 1:
        return 1.0
    names = comm.allgather(MPI.Get_processor_name())
    return max(map(names.count, set(names))) / comm.size


class Refinement:
    """Collective. The time steps and the convolution's grid are refined with the mesh, so that
    one comparison of meshes measures all three errors."""

    def __init__(self, problem: Any, job: Job, control: StepControl, notes: list[str]) -> None:
        self._problem, self._job, self._control, self._notes = problem, job, control, notes
        self._meshes: list[dict[str, Any]] = []
        self._hidden_error = 1e-12
        self._best: DistributedSolution | None = None

    def once(self, plan: MeshPlan) -> DistributedSolution:
        evolution = self._run(plan, self._control, "pde")
        solution = self._solution(evolution)
        if evolution.ending == "blow-up":
            raise _blow_up(solution, evolution.collapse_time, is_settled=False)
        if (share := evolution.stranded_share()) > 0.1:
            failure = IncompleteSolve(
                f"{share:.0%} of the mass lies in a kinked valley of the potential, along which "
                "this mesh cannot slide it at the right speed. Add entropy or round off the kink "
                "until the valley is a few cells wide, or use particles"
            )
            failure.solution = solution
            raise failure
        if np.max(evolution.trapped, axis=0)[0] > 3 * evolution.space.cell_size:
            solution.notes.append(
                "Mass is held on single nodes, in a valley or a cluster narrower than a cell, and "
                "moves too slowly: refine the mesh, or add entropy."
            )
        return solution

    def to_tolerance(
        self, first: MeshPlan, tolerance: float, least: int, max_nodes: int | None
    ) -> DistributedSolution:
        """`least` is the fewest subdivisions that the final mesh may have."""
        job, dim = self._job, first.domain.dim
        saved = job.comm.bcast(job.journal.load("pde-plan") if job.comm.rank == 0 else None)
        if saved:
            first, least = replace(first, layers=saved["layers"]), int(saved["least"])
        else:
            first = replace(first, layers=layer_widths(job, first, self._control, tolerance))
        if not job.flow.tau and np.isfinite(np.asarray(first.layers)).any():
            self._notes = [*self._notes, _RELEASED_PILE]
        memory = job.comm.allreduce(machine_memory(), MPI.MIN) / machine_share(job.comm)
        limit = max_nodes or max(MAX_NODES[dim], 5**dim * first.nodes)
        limit = min(limit, memory / BYTES_PER_NODE[dim])
        previous: Evolution | None = None
        collapses: list[float] = []  # their times, on the latest meshes in a row that had one
        excesses: list[float] = []  # each mesh's estimate over the tolerance
        for plan, finer in pairwise(finer_plans(first)):
            control = self._refined_control(first.subdivisions / plan.subdivisions, tolerance)
            evolution = self._run(plan, control, f"pde-{plan.subdivisions}")
            solution = self._best = self._solution(evolution)
            self._meshes = solution.meshes
            if evolution.ending == "stopped":
                return solution
            if plan.subdivisions >= least:  # a resumed run comes at least this far again
                if job.comm.rank == 0:
                    job.journal.save(
                        "pde-plan", {"layers": plan.layers, "least": plan.subdivisions}
                    )
                job.comm.Barrier()
            if previous:
                previous.discard_densities()
            previous = evolution

            collapses = (
                [*collapses, evolution.collapse_time] if evolution.ending == "blow-up" else []
            )
            if collapses:
                slack = min(0.05 * evolution.collapse_time, job.times[-1] - evolution.t)
                is_settled = len(collapses) >= 3 and bool(np.ptp(collapses[-3:]) < slack)
                if is_settled or finer.nodes > limit:
                    raise _blow_up(solution, evolution.collapse_time, is_settled)
                continue
            if solution.reached is not None:
                excesses.append(solution.reached / tolerance)
                if excesses[-1] <= 1 and plan.subdivisions >= least:
                    return solution
            if finer.nodes > limit or (
                finer.nodes > limit / 10 and _is_hopeless(excesses, plan, limit)
            ):
                break
        raise _out_of_reach(solution, tolerance, limit)

    def _refined_control(self, scale: float, tolerance: float) -> StepControl:
        """For a mesh whose cells are `scale` times the first mesh's."""
        steps = self._control.tolerance * scale**2
        if steps < (floor := min(tolerance / 25, self._control.tolerance)):
            # Shorter steps would buy nothing, but comparing meshes no longer shows their error.
            steps, self._hidden_error = floor, 3 * floor
        return replace(self._control, tolerance=steps)

    def _run(self, plan: MeshPlan, control: StepControl, key: str) -> Evolution:
        evolution = Evolution(self._job, plan, control, key)
        evolution.run(lambda: self._job.journal.publish(self._best or self._solution(evolution)))
        if evolution.ending == "failed":
            failure = IncompleteSolve(evolution.failure)
            failure.solution = self._best or self._solution(evolution)
            raise failure
        return evolution

    def _solution(self, evolution: Evolution) -> DistributedSolution:
        meshes = [*self._meshes, evolution.summary()]
        misfits = self._job.flow.terms(Misfit)
        risk_scale = sum(misfit.target_square / misfit.domain.measure for misfit in misfits)
        trapped = np.array(evolution.trapped)
        found = estimate(meshes, risk_scale, evolution.energy_size, self._hidden_error, trapped)
        return DistributedSolution(
            self._problem, found.diagnostics, meshes, found.extrapolated, found.reached,
            list(self._notes), evolution,
        )  # fmt: skip


def _is_hopeless(excesses: list[float], plan: MeshPlan, limit: float) -> bool:
    """Whether three refinements gained nothing, or even fourth order would fall far short."""
    if not excesses or excesses[-1] <= 1:
        return False
    # Estimates do not fall steadily, so a stall counts only once meshes have become costly.
    is_costly = plan.nodes > limit / 5 and len(excesses) > 3
    has_stalled = is_costly and min(excesses[-3:]) > max(2, 0.95 * min(excesses[:-3]))
    return has_stalled or plan.nodes * excesses[-1] ** (plan.domain.dim / 4) > 10 * limit


def _blow_up(solution: DistributedSolution, time: float, is_settled: bool) -> BlowUp:
    doubt = "" if is_settled else ", or gathers in a spot that this mesh cannot resolve"
    failure = BlowUp(f"the density blows up near t = {time:.3g}{doubt}")
    failure.solution, failure.time = solution, time
    return failure


def _out_of_reach(solution: DistributedSolution, tolerance: float, limit: float) -> ToleranceNotMet:
    reached = "no estimate" if solution.reached is None else f"{solution.reached:.1e}"
    failure = ToleranceNotMet(
        f"tolerance {tolerance:g} is out of reach within {limit:,.0f} nodes: reached {reached} on "
        f"{solution.space.node_count:,}. Loosen it, or raise max_nodes"
    )
    failure.solution = solution
    return failure
