"""Which meshes to solve on."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rhoflow.fem.plan import MeshPlan
from rhoflow.model.energies import Misfit
from rhoflow.model.flow import GradientFlow, Start

_COARSEST = {1: 30, 2: 150, 3: 700}  # nodes
_PROBES = {1: 4096, 2: 64, 3: 24}  # points across the domain
_MAX_PROBED_NODES = {1: 2_000, 2: 20_000, 3: 40_000}


def finer_plans(plan: MeshPlan) -> Iterator[MeshPlan]:
    """This plan, then those with more subdivisions out of 1, 2, 3, 4, 6, 8, 12, 16..."""
    rungs = (odd * 2**power for power in itertools.count() for odd in (2, 3))
    yield plan
    yield from (replace(plan, subdivisions=count) for count in rungs if count > plan.subdivisions)


def resolving_bump(plan: MeshPlan, flow: GradientFlow) -> MeshPlan:
    """Nodal masses are a poor quadrature for a bump less than four cells across."""
    widths = [misfit.bump.width for misfit in flow.terms(Misfit) if misfit.bump]
    if not widths:
        return plan
    size = plan.h or plan.domain.mesh().cell_size
    return next(p for p in finer_plans(plan) if size / p.subdivisions <= min(widths) * 0.5001)


def coarsest_useful(flow: GradientFlow, start: Start) -> MeshPlan:
    """The first generated mesh that shows the shape of the data.

    Coarser ones could all miss a narrow peak, and so agree with each other on a wrong answer.
    """
    domain = flow.domain
    fields = [start.density, *flow.potentials]
    fields += [misfit.target for misfit in flow.terms(Misfit) if not misfit.bump]
    points, weights = domain.quadrature(_PROBES[domain.dim])
    exact = [field(points) for field in fields]
    spreads = [weights @ (values - weights @ values / weights.sum()) ** 2 for values in exact]

    def shows_data(plan: MeshPlan) -> bool:
        mesh = plan.build()
        nodes, shares, _ = mesh.locate(points)
        for field, values, spread in zip(fields, exact, spreads, strict=True):
            misses = np.einsum("pk,pk->p", field(mesh.points)[nodes], shares) - values
            if weights @ misses**2 > 0.15 * spread + 1e-20 * (weights @ values**2):
                return False
        return bool(exact[0].any())

    return next(
        plan
        for plan in finer_plans(resolving_bump(MeshPlan(domain), flow))
        if plan.nodes >= _COARSEST[domain.dim]
        and (plan.nodes > _MAX_PROBED_NODES[domain.dim] or shows_data(plan))
    )
