"""Solving on one mesh, or on finer and finer ones until the diagnostics meet the tolerance."""

from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.fem.estimates import estimate
from rhoflow.fem.evolution import Evolution, Job
from rhoflow.fem.failures import BlowUp, IncompleteSolve, ToleranceNotMet
from rhoflow.fem.grading import layer_widths
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.resolution import finer_plans
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.stepping import StepControl
from rhoflow.model.energies import Misfit
from rhoflow.model.limits import BYTES_PER_NODE, machine_memory

MAX_NODES = {1: 20_000, 2: 300_000, 3: 1_000_000}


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
            raise _blow_up(
                solution, evolution.t, ", or gathers in a spot that this mesh cannot resolve"
            )
        return solution

    def to_tolerance(
        self, first: MeshPlan, tolerance: float, least: int, max_nodes: int | None
    ) -> DistributedSolution:
        """`least` is the fewest subdivisions that the final mesh may have."""
        job, domain = self._job, first.domain
        saved = job.comm.bcast(job.journal.load("pde-plan") if job.comm.rank == 0 else None)
        if saved:
            layers, least = saved["layers"], int(saved["least"])
        else:
            layers = layer_widths(job, first, self._control, tolerance)
        plans = finer_plans(replace(first, layers=layers))
        memory = job.comm.allreduce(machine_memory(), MPI.MIN) / machine_share(job.comm)
        previous: Evolution | None = None
        blow_ups: list[float] = []
        plan = next(plans)
        while True:
            steps = self._control.tolerance * (first.subdivisions / plan.subdivisions) ** 2
            if steps < (floor := min(tolerance / 25, self._control.tolerance)):
                # Shorter steps would buy nothing, but comparing meshes no longer shows their error.
                steps, self._hidden_error = floor, 3 * floor
            control = replace(self._control, tolerance=steps)
            evolution = self._run(plan, control, f"pde-{plan.subdivisions}")
            if evolution.ending == "stopped":
                return self._solution(evolution)
            solution = self._best = self._solution(evolution)
            self._meshes = solution.meshes
            if plan.subdivisions >= least:  # a resumed run comes at least this far again
                if job.comm.rank == 0:
                    job.journal.save("pde-plan", {"layers": layers, "least": plan.subdivisions})
                job.comm.Barrier()
            if previous:
                previous.discard_densities()
            previous, blow_ups = (
                evolution,
                [*blow_ups, evolution.t] * (evolution.ending == "blow-up"),
            )
            is_accurate = solution.reached is not None and solution.reached <= tolerance
            if is_accurate and not blow_ups and plan.subdivisions >= least:
                return solution

            plan = next(plans)
            limit = max_nodes or max(MAX_NODES[domain.dim], 5**domain.dim * first.nodes)
            limit = min(limit, memory / BYTES_PER_NODE[domain.dim])
            drift = np.ptp(blow_ups[-3:]) if len(blow_ups) >= 3 else np.inf
            if blow_ups and (
                plan.nodes > limit or drift < min(0.05 * evolution.t, job.times[-1] - evolution.t)
            ):
                raise _blow_up(solution, evolution.t, "")
            # Past a tenth of the limit, go on only if even fourth order could get there.
            needed = solution.space.node_count * ((solution.reached or 0) / tolerance) ** (
                domain.dim / 4
            )
            if plan.nodes > limit or (
                plan.nodes > limit / 10 and needed > 10 * limit and not blow_ups
            ):
                reached = "no estimate" if solution.reached is None else f"{solution.reached:.1e}"
                failure = ToleranceNotMet(
                    f"tolerance {tolerance:g} is out of reach within {limit:,.0f} nodes: reached "
                    f"{reached} on {solution.space.node_count:,}. Loosen it, or raise max_nodes"
                )
                failure.solution = solution
                raise failure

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
        found = estimate(meshes, risk_scale, evolution.energy_size, self._hidden_error)
        return DistributedSolution(
            self._problem, found.diagnostics, meshes, found.extrapolated, found.reached,
            list(self._notes), evolution,
        )  # fmt: skip


def _blow_up(solution: DistributedSolution, time: float, doubt: str) -> BlowUp:
    failure = BlowUp(f"the density blows up near t = {time:.3g}{doubt}")
    failure.solution, failure.time = solution, time
    return failure
