"""The solver's entry points."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import number, saved_times, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.domains.size import require_mesh_fits
from rhoflow.errors import InputError
from rhoflow.fem.energy import DiscreteEnergy
from rhoflow.fem.evolution import Job, Step
from rhoflow.fem.initial import InitialDensity
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.refinement import Refinement, machine_share
from rhoflow.fem.resolution import coarsest_useful, resolving_bump
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.space import Space
from rhoflow.fem.stepping import StepControl
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.network import BumpNetwork
from rhoflow.model.solution import METHODS

DEFAULT_TOLERANCE = 1e-3


def solve(
    problem: BumpNetwork | GradientFlow,
    start: Any,
    save: Any,
    *,
    tolerance: float | None = None,
    h: float | None = None,
    mass: float | None = None,
    max_nodes: int | None = None,
    callback: Callable[[Step], Any] | None = None,
    method: str = "auto",
    step_tolerance: float | None = None,
    petsc_options: dict[str, Any] | None = None,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> DistributedSolution:
    """Follow the flow from the density `start`, and keep it at the times in `save`. Collective.

    Meshes are refined until the diagnostics meet the relative `tolerance`, 1e-3 by default. Given
    `h` or a mesh file but no tolerance, it solves once on that mesh. `callback` sees every accepted
    step, and ends the run at that time by returning True.

    Raises `BlowUp` or `ToleranceNotMet`, each with the results so far as its `solution`.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {callback!r}")
    tolerance, h, step_tolerance = (
        None if value is None else number(name, value, above=0)
        for name, value in (("tolerance", tolerance), ("h", h), ("step_tolerance", step_tolerance))
    )
    if max_nodes is not None:
        max_nodes = whole_number("max_nodes", max_nodes, at_least=1)
    flow = _flow_of(problem)
    job = Job(
        flow, problem.start(start, mass), saved_times(save), journal or Journal(), comm, callback
    )
    is_single = solves_once(flow, h, tolerance)
    plan, least = first_mesh(flow, job.start, h, is_single, comm)
    across = max(plan.nodes ** (1 / flow.domain.dim) - 1, 1)

    notes = []
    if isinstance(problem, BumpNetwork):
        notes.append(
            f"The target was divided by its integral, {problem.target_scale:.6g}, and the initial "
            "density scaled to mass 1."
        )
    if is_single:
        if plan.subdivisions > 1:
            notes.append(
                f"The mesh was too coarse for delta: each edge was cut in {plan.subdivisions}."
            )
        notes.append("The space error was not estimated: give a tolerance to have it checked.")
        steps = step_tolerance or float(
            np.clip(1 / across**2, 1e-8 if across > 2000 else 1e-6, 1e-4)
        )
        control = StepControl(steps, method, petsc_options or {})
        return Refinement(problem, job, control, notes).once(plan)

    tolerance = tolerance or DEFAULT_TOLERANCE
    steps = step_tolerance or min(max(4 / across**2, 3 * tolerance), 0.016)
    control = StepControl(steps, method, petsc_options or {})
    solution = Refinement(problem, job, control, notes).to_tolerance(
        plan, tolerance, least, max_nodes
    )
    if solution.was_stopped:  # the callback chose an earlier end
        job = replace(job, times=solution.times, callback=None, journal=Journal())
        solution = Refinement(problem, job, control, notes).to_tolerance(
            plan, tolerance, least, max_nodes
        )
    return solution


def solves_once(flow: GradientFlow, h: float | None, tolerance: float | None) -> bool:
    return tolerance is None and (h is not None or flow.domain.has_own_mesh)


def first_mesh(
    flow: GradientFlow, start: Start, h: float | None, is_single: bool, comm: MPI.Intracomm
) -> tuple[MeshPlan, int]:
    """Collective: the first mesh to solve on, and the fewest subdivisions of the last."""
    domain, share = flow.domain, machine_share(comm)
    least, chosen = 1, None
    with together(comm):
        require_mesh_fits(domain, h, share=share)
        if h and not is_single and not domain.has_own_mesh:
            h, least = 4 * h, 4  # coarser meshes than that asked for are the cheap way to its error
        if comm.rank == 0:  # probing a mesh file takes memory of its size
            plan = resolving_bump(MeshPlan(domain, h), flow)
            chosen = (plan if is_single else coarsest_useful(plan, flow, start)).subdivisions
            require_mesh_fits(domain, h, chosen, share)
    return MeshPlan(domain, h, comm.bcast(chosen)), least


def free_energy(
    problem: BumpNetwork | GradientFlow,
    density: Any,
    *,
    h: float | None = None,
    comm: MPI.Intracomm = WORLD,
) -> float:
    """F at a density on the flow's own domain, on a mesh of size `h`. Collective.

    By default the mesh is as fine as the density's own, if it has one.
    """
    flow = _flow_of(problem)
    domain = flow.domain
    if h is not None:
        h = number("h", h, above=0)
    elif not domain.has_own_mesh:
        h = getattr(density, "mesh", None) and density.mesh.cell_size
        h = h or domain.default_cell_size
    start = flow.start(density, 1 if isinstance(problem, BumpNetwork) else None)
    space = Space(first_mesh(flow, start, h, True, comm)[0], comm)
    return InitialDensity(start, space).level(DiscreteEnergy(flow, space)).total


def _flow_of(problem: Any) -> GradientFlow:
    if not isinstance(problem, BumpNetwork | GradientFlow):
        raise InputError(f"the problem must be a BumpNetwork or a GradientFlow, not {problem!r}")
    return problem.flow
