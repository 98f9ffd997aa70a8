"""Which meshes to solve on."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.limits import require_memory
from rhoflow.domains.size import BYTES_PER_NODE
from rhoflow.errors import InputError
from rhoflow.fem.accuracy.features import Features, Spans
from rhoflow.fem.space.plan import MeshPlan
from rhoflow.fields.field import Field
from rhoflow.fields.unseen import PROBES
from rhoflow.mesh.blocks import Blocks
from rhoflow.model.flow import GradientFlow, Start

_COARSEST = {1: 30, 2: 150, 3: 700}  # nodes
_FEWEST_ELEMENTS = {1: 6, 2: 3, 3: 2}  # of high order, along the longest side
_MOST_NODES = 2_000_000  # that thin features of a potential or a target may ask for


def finer_plans(plan: MeshPlan) -> Iterator[MeshPlan]:
    """This plan, then those with more subdivisions out of 1, 2, 3, 4, 6, 8, 12, 16..."""
    rungs = (odd * 2**power for power in itertools.count() for odd in (2, 3))
    yield plan
    yield from (replace(plan, subdivisions=count) for count in rungs if count > plan.subdivisions)


def first_linear_plan(flow: GradientFlow, start: Start | None, h: float | None) -> MeshPlan:
    """Without a `start`, the data are not looked at. Linear elements cannot be graded, so they
    follow a peak of the start only so far, and average what is thinner."""
    domain, plan = flow.domain, MeshPlan(flow.domain, h)
    size, widest = h or domain.mesh().cell_size, _widest_spacing(flow)
    if start:
        blocks = domain.cubes()
        for field, spans, is_start in _needs(flow, start, _features(flow, blocks), thin_only=True):
            spacing = _thinnest(blocks, spans) / 4
            if is_start:
                spacing = max(spacing, 1.5 * domain.extents.max() / PROBES[domain.dim])
            elif spacing < size:
                _require_few(domain.count_nodes(h, math.ceil(size / spacing)), field, h)
            widest = min(widest, spacing)
    least = _COARSEST[domain.dim] if start and not domain.has_own_mesh else 0
    plans = (each for each in finer_plans(plan) if each.nodes >= least)
    return next(each for each in plans if size / each.subdivisions <= widest)


def first_cuts(
    flow: GradientFlow,
    start: Start | None,
    h: float | None,
    degree: int,
    share: float,
    first_time: float,
) -> tuple[Array, Array]:
    """Even elements, halved again and again where the data need it, if there is a `start`. The
    second cuts are those that the energy alone needs, and so at any time."""
    blocks = flow.domain.cubes()
    size = h or _first_size(flow, blocks)
    while size > degree * _widest_spacing(flow):
        size /= 2 ** (1 / 3)
    cuts = lasting = _even_cuts(flow, blocks, size, degree, share)
    if start:
        features, wanted = Features(blocks, cuts), np.empty((2, 0))
        for field, spans, is_start in _needs(
            flow, start, features, thin_only=False, blur=_blur(flow, first_time)
        ):
            wanted = np.hstack([wanted, spans])
            cuts = features.cuts_for(Spans(*wanted))
            if not is_start:
                _require_few(blocks.count_nodes(lasting := cuts, degree), field, h)
    return cuts, lasting


def thinnest_trap(flow: GradientFlow, field: Field) -> float:
    """About the widest element that resolves every peak and pit of a potential."""
    blocks = flow.domain.cubes()
    return _thinnest(blocks, _features(flow, blocks).of_term(field, 0, may_trap=True))


def _features(flow: GradientFlow, blocks: Blocks) -> Features:
    return Features(blocks, _even_cuts(flow, blocks, _first_size(flow, blocks)))


def _thinnest(blocks: Blocks, spans: Spans) -> float:
    return float((spans.widths * blocks.lengths[spans.middles.astype(int)]).min(initial=np.inf))


def _widest_spacing(flow: GradientFlow) -> float:
    """Nodal masses are a poor quadrature for a bump less than four cells across."""
    return 0.5001 * min((term.width for term in flow.terms), default=np.inf)


def _blur(flow: GradientFlow, t: float) -> float:
    """The width of an element on which the start's detail has long diffused away by this time.
    An attraction may hold a peak together, so it allows none."""
    if 0 < t < np.inf and all(term.is_pointwise for term in flow.terms):
        return math.sqrt(flow.tau * t) / 4
    return 0.0


def _first_size(flow: GradientFlow, blocks: Blocks) -> float:
    if flow.domain.has_own_mesh:
        return float(blocks.lengths.max()) / _fewest_parts(flow)
    return float(flow.domain.extents.max()) / _FEWEST_ELEMENTS[flow.domain.dim]


def _fewest_parts(flow: GradientFlow) -> int:
    return int(2 ** max(getattr(flow.domain, "refine", 0) - 1, 0))


def _even_cuts(
    flow: GradientFlow, blocks: Blocks, size: float, degree: int = 1, share: float = 0
) -> Array:
    counts = np.ceil(blocks.lengths / size * (1 - 1e-9)).clip(_fewest_parts(flow))
    nodes = (degree * counts[blocks.families]).prod(axis=1).sum()
    require_memory(
        share * nodes * BYTES_PER_NODE[blocks.dim], f"a mesh of {nodes:.3g} nodes", "use a larger h"
    )
    return blocks.even_cuts(counts.astype(int))


def _needs(
    flow: GradientFlow, start: Start, features: Features, thin_only: bool, blur: float = 0.0
) -> list[tuple[Field, Spans, bool]]:
    """The data that need a finer mesh, where they need it, and whether they are a start."""
    fields = [field for term in flow.terms for field in term.fields]
    traps = [] if flow.diffuses else flow.potentials
    needs = [(field, features.of_term(field, flow.tau, field in traps), False) for field in fields]
    blur = 0.0 if start.parts else blur  # each species diffuses at its own rate
    for own in start.parts or [start]:
        if not own.cloud:
            needs.append((own.density, features.of_start(own.density, thin_only, blur), True))
    return [need for need in needs if len(need[1].middles)]


def _require_few(nodes: float, field: Field, h: float | None) -> None:
    if nodes > _MOST_NODES and not h:
        raise InputError(
            f"the {field.name} has peaks or pits so thin that the first mesh would need "
            f"{nodes:.2g} nodes. Smooth it, or give h without a tolerance to solve on one mesh"
        )
