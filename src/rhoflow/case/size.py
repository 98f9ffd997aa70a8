"""How large a job is, found without solving it."""

from itertools import product
from typing import Any

import numpy as np

from rhoflow.case.job import PreparedCase
from rhoflow.case.systems import SystemCase
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import together
from rhoflow.errors import InputError
from rhoflow.fem.characteristics.ladder import mesh_allowance, point_plan
from rhoflow.fem.energy.poles import are_poles
from rhoflow.fem.moving.ladder import moving_plan
from rhoflow.fem.run.evolution import Job
from rhoflow.fem.solve import DEFAULT_TOLERANCE, first_mesh, nodes_may_move, solves_once
from rhoflow.fem.steady.meshing import resting_flow
from rhoflow.fem.stepping.petsc_options import checked_options
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import System
from rhoflow.particles.ensemble.clock import Clock

_PROBES = {1: 4096, 2: 256, 3: 48}  # points across the domain
_MOST_NODES_PROBED = 1_000_000


def describe_size(job: PreparedCase | SystemCase) -> list[str]:
    """Collective. It also tries the data on the first mesh, and refuses what a run would."""
    if "time" not in job.case:
        resting_flow(job.problem)
        return _describe_pde(job, 1)
    times = job.case["time"]["save"]
    lines = [f"Times: {len(times):,} saved, up to t = {times[-1]:g}."]
    if job.has_pde:
        lines += _describe_pde(job, 1 + len(times))
    if sgd := job.case.get("sgd"):
        noun = "neurons" if "neurons" in sgd else "particles"
        count = sgd[noun] * len(_flows(job))
        stored = 8 * job.problem.domain.dim * count * sgd["replicas"] * (1 + len(times))
        steps = Clock(sgd["step"], 0, times[-1]).nearest_steps(np.array(times))[-1]
        lines.append(
            f"Particles: {sgd['replicas']:,} replica(s) of {count:,} {noun}, "
            f"{steps:,} steps each; {_bytes(stored)} of positions."
        )
    return lines


def _flows(job: PreparedCase | SystemCase) -> list[GradientFlow]:
    problem = job.problem
    return list(problem.species.values()) if isinstance(problem, System) else [problem.flow]


def _describe_pde(job: PreparedCase | SystemCase, times: int) -> list[str]:
    case, flow, flows = job.case, job.problem.flow, _flows(job)
    mass: Any = job.mass
    with together(job.comm):
        domain, start = flow.domain, job.problem.start(job.start, mass)
    h, solver = case["domain"].get("h"), case["solver"]
    tolerance, degree = solver.get("tolerance"), solver.get("degree")
    is_single = solves_once(h, degree, tolerance or solver.get("density_tolerance"))
    if "time" in case and nodes_may_move(
        h, degree, solver.get("petsc_options"), solver.get("method")
    ):
        tolerance, save = tolerance or DEFAULT_TOLERANCE, np.array(case["time"]["save"], float)
        run = Job(flow, start, save, Journal(), job.comm)
        first = moving_plan(run, tolerance) or point_plan(run, tolerance)
        if first and not mesh_allowance(run, tolerance):
            return [
                f"PDE: {domain.dim}D, on moving nodes from about {first.nodes:,} up, until the "
                f"tolerance {tolerance:g} is met."
            ]
    plan = first_mesh(flow, start, h, degree, is_single, job.comm)[0]
    checked_options(solver.get("petsc_options"), job.comm, domain.dim)
    with together(job.comm):
        samples = [domain.quadrature(_PROBES[domain.dim])[0]]
        if plan.nodes <= _MOST_NODES_PROBED:
            samples.append(plan.build().points)
        for each, own in zip(flows, start.parts or [start], strict=True):
            for points, potential in product(samples, each.potentials):
                potential(points[~are_poles(potential, domain, points)])
            if not sum(own.density(points).sum() for points in samples):
                raise InputError("initial density has zero mass: it vanishes all over the domain")
    nodes = max(plan.nodes, domain.count_nodes(h) if h else 0)
    meshes = f"one mesh of about {nodes:,.0f} nodes"
    if not is_single:
        meshes = (
            f"meshes from about {plan.nodes:,.0f} nodes up, until the tolerance "
            f"{tolerance or DEFAULT_TOLERANCE:g} is met"
        )
    numbers = 2 * times + 4 + 2**domain.dim
    if plan.degree > 1:  # ParaView's linear cells, and its Lagrange cells, which share no nodes
        numbers += times + (times + 4) * (1 + 1 / plan.degree) ** domain.dim
    memory, disk = len(flows) * nodes * plan.bytes_per_node, len(flows) * nodes * 8 * numbers
    return [
        f"PDE: {domain.dim}D, on {meshes}.",
        f"Space: {'about' if is_single else 'at least'} {_bytes(memory)} of memory beyond the "
        f"libraries' own, and {_bytes(disk)} of disk.",
    ]


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
