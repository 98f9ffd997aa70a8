"""Which meshes to solve on."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import lattice
from rhoflow.fem.plan import MeshPlan
from rhoflow.model.energies import Misfit
from rhoflow.model.flow import GradientFlow, Start

_COARSEST = {1: 30, 2: 150, 3: 700}  # nodes
_PROBES = {1: 4096, 2: 128, 3: 40}  # points across the domain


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


def coarsest_useful(plan: MeshPlan, flow: GradientFlow, start: Start) -> MeshPlan:
    """The first of the finer plans on which no peak or barrier in the data fits inside a cell.

    Coarser meshes could all miss such a feature, and so agree with each other on a wrong answer.
    """
    domain, count = flow.domain, _PROBES[flow.domain.dim]
    points = lattice([np.linspace(low, high, 2 * count + 1)[1::2] for low, high in domain.bounds])
    inside = domain.contains(points)
    if domain.is_convex and not domain.has_own_mesh:
        points, inside = domain.nearest(points), np.ones_like(inside)

    fields = [start.density, *flow.potentials]
    fields += [misfit.target for misfit in flow.terms(Misfit) if not misfit.bump]
    samples = np.full((len(fields), len(points)), np.nan)
    samples[:, inside] = [field(points[inside]) for field in fields]
    density, *others = samples.reshape(-1, *(count,) * domain.dim)
    least_heights = [0.01 * (np.nanmax(other) - np.nanmin(other)) for other in others]
    size = plan.h or domain.mesh().cell_size

    def hides_a_feature(plan: MeshPlan) -> bool:
        for axis, extent in enumerate(domain.extents):
            width = min(round(size / plan.subdivisions * count / extent), count // 4)
            if width < 2:
                continue
            if not np.nansum(_thin_part(density, axis, width)) < 1e-3 * np.nansum(density):
                return True
            for other, least in zip(others, least_heights, strict=True):
                if (
                    _thin_part(other, axis, width) > max(least, 1e-12 * np.nanmax(abs(other)))
                ).any():
                    return True
        return False

    least_nodes = 0 if domain.has_own_mesh else _COARSEST[domain.dim]
    return next(p for p in finer_plans(plan) if p.nodes >= least_nodes and not hides_a_feature(p))


def _thin_part(values: Array, axis: int, width: int) -> Array:
    """The height of peaks and pits that are narrower than `width` samples along an axis.

    Twice the width cuts twice as much off a kink, four times as much off a smooth peak, and
    nothing off a jump. It cuts no more off a peak that is gone already.
    """
    values = np.moveaxis(values, axis, 0)
    heights = np.zeros_like(values)
    for signed in (values, -values):
        cut, wider_cut = (signed - _opening(signed, count) for count in (width + 1, 2 * width + 1))
        heights = np.fmax(heights, cut * (cut > 0.8 * wider_cut))
    return heights


def _opening(values: Array, width: int) -> Array:
    """The highest that a level bar of `width` samples reaches from below."""
    values = np.concatenate(
        [values[:1].repeat(width - 1, 0), values, values[-1:].repeat(width - 1, 0)]
    )
    for extreme in (np.fmin, np.fmax):
        covered = 1
        while shift := min(covered, width - covered):
            values, covered = extreme(values[shift:], values[:-shift]), covered + shift
    return values
