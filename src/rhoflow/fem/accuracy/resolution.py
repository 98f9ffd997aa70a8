"""Which meshes to solve on."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.limits import require_memory
from rhoflow.core.quadrature import lattice
from rhoflow.domains.size import BYTES_PER_NODE
from rhoflow.fem.space.plan import MeshPlan, SpectralPlan
from rhoflow.model.flow import GradientFlow, Start

_COARSEST = {1: 30, 2: 150, 3: 700}  # nodes
_FEWEST_ELEMENTS = {1: 6, 2: 3, 3: 2}  # of high order, along the longest side
_PROBES = {1: 4096, 2: 128, 3: 40}  # points across the domain


def finer_plans(plan: MeshPlan) -> Iterator[MeshPlan]:
    """This plan, then those with more subdivisions out of 1, 2, 3, 4, 6, 8, 12, 16..."""
    rungs = (odd * 2**power for power in itertools.count() for odd in (2, 3))
    yield plan
    yield from (replace(plan, subdivisions=count) for count in rungs if count > plan.subdivisions)


def coarsest_spacing(flow: GradientFlow, start: Start | None, spacings: Iterable[float]) -> float:
    """The first of ever smaller distances between nodes that resolves the terms, and hides no
    peak or barrier of the data inside a cell. Without a `start`, the data are not looked at.

    Coarser meshes could all miss such a feature, and so agree with each other on a wrong answer.
    """
    # Nodal masses are a poor quadrature for a bump less than four cells across.
    widest = 0.5001 * min((term.width for term in flow.terms), default=np.inf)
    resolving = (spacing for spacing in spacings if spacing <= widest)
    if not start:
        return next(resolving)
    domain, count = flow.domain, _PROBES[flow.domain.dim]
    points = lattice([np.linspace(low, high, 2 * count + 1)[1::2] for low, high in domain.bounds])
    inside: Any = slice(None)
    if domain.has_own_mesh or not domain.is_convex:
        inside = domain.contains(points)
    elif not domain.is_box:
        points = domain.nearest(points)

    fields = [start.density, *(field for term in flow.terms for field in term.fields)]
    samples = np.full((len(fields), len(points)), np.nan)
    samples[:, inside] = [field(points[inside]) for field in fields]
    density, *others = samples.reshape(-1, *(count,) * domain.dim)
    least_heights = [
        max(0.01 * (np.nanmax(other) - np.nanmin(other)), 1e-12 * np.nanmax(abs(other)))
        for other in others
    ]

    def hides_a_feature(spacing: float) -> bool:
        for axis, extent in enumerate(domain.extents):
            width = min(round(spacing * count / extent), count // 4)
            if width < 2:
                continue
            if not np.nansum(_thin_part(density, axis, width)) < 1e-3 * np.nansum(density):
                return True
            for other, least in zip(others, least_heights, strict=True):
                if (_thin_part(other, axis, width) > least).any():
                    return True
        return False

    return next(spacing for spacing in resolving if not hides_a_feature(spacing))


def first_linear_plan(flow: GradientFlow, start: Start | None, h: float | None) -> MeshPlan:
    domain, plan = flow.domain, MeshPlan(flow.domain, h)
    size = h or domain.mesh().cell_size
    least = _COARSEST[domain.dim] if start and not domain.has_own_mesh else 0
    spacings = (size / each.subdivisions for each in finer_plans(plan) if each.nodes >= least)
    return replace(plan, subdivisions=round(size / coarsest_spacing(flow, start, spacings)))


def first_spectral_plan(
    flow: GradientFlow, start: Start | None, h: float | None, degree: int, share: float
) -> SpectralPlan:
    domain, blocks = flow.domain, flow.domain.cubes()
    size = blocks.lengths.max() / 2 ** max(getattr(domain, "refine", 0) - 1, 0)
    size = h or (
        size if domain.has_own_mesh else domain.extents.max() / _FEWEST_ELEMENTS[domain.dim]
    )
    spacings = (size / degree / 2 ** (step / 3) for step in itertools.count())
    size = degree * coarsest_spacing(flow, start, spacings)
    least = 2 ** max(getattr(domain, "refine", 0) - 1, 0)
    counts = np.ceil(blocks.lengths / size * (1 - 1e-9)).clip(least)
    nodes = (degree * counts[blocks.families]).prod(axis=1).sum()
    require_memory(
        share * nodes * BYTES_PER_NODE[domain.dim], f"a mesh of {nodes:.3g} nodes", "use a larger h"
    )
    return SpectralPlan(domain, blocks, blocks.even_cuts(counts.astype(int)), degree)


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
