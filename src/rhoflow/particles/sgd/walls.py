"""Keeping blocks of neurons inside a convex domain, also through many steps of noise at once."""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import kernel_helper, kernel_inlined, kernel_merged
from rhoflow.core.lanes import (
    Lanes,
    any_below,
    floor,
    if_below,
    least,
    load,
    most,
    root,
    spread,
    store,
)
from rhoflow.domains.ball import Ball
from rhoflow.domains.box import Box
from rhoflow.domains.dilation import Dilation
from rhoflow.domains.domain import Domain
from rhoflow.particles.sgd.faces import FaceLists, confine_within, make_face_lists, narrow, survey
from rhoflow.particles.sgd.noise import Noise, normal, uniform
from rhoflow.particles.sgd.polytope import Polytope, make_polytope

# Noise is taken never to stray further than this many standard deviations: odds of 2e-9.
SIGMAS = 6.0


class Walls(NamedTuple):
    """The points within `radius` of a core: the polytope if it has faces, or else the box."""

    low: Array
    high: Array
    polytope: Polytope
    faces: FaceLists
    radius: float
    is_box: bool


def make_walls(domain: Domain, blocks: int, *, is_open: bool = False) -> Walls:
    """`is_open` gives no walls at all."""
    core, radius = (domain.core, domain.radius) if isinstance(domain, Dilation) else (domain, 0.0)
    bounds, faces = core.bounds, (np.empty((0, domain.dim)), np.empty(0))
    if is_open:
        bounds, radius = np.tile([-np.inf, np.inf], (domain.dim, 1)), 0.0
    elif domain.dim == 1:
        bounds, radius = domain.bounds, 0.0
    elif isinstance(core, Ball):
        bounds, radius = core.centroid[:, None].repeat(2, axis=1), core.radius
    elif not isinstance(core, Box):
        faces = core.halfspaces  # type: ignore[attr-defined]
    bounds = np.where(domain.periodic[:, None], [-np.inf, np.inf], bounds)
    polytope = make_polytope(*faces, size=np.abs(domain.bounds).max())
    low, high = bounds.T.copy()
    lists = make_face_lists(len(faces[1]), blocks)
    return Walls(low, high, polytope, lists, float(radius), not radius and not len(faces[1]))


@kernel_inlined
def clip(walls: Walls, axis: int, coordinates: Lanes) -> Lanes:
    return least(walls.high[axis], most(walls.low[axis], coordinates))


@kernel_inlined
def _depths(walls: Walls, rows: Array, block: int) -> Lanes:
    """The distance to the boundary, where the core is a box."""
    dim, inside = len(walls.low), spread(np.inf)
    squares = spread(0.0)
    for axis in range(dim):
        w = load(rows, block * dim + axis)
        inside = least(least(w - walls.low[axis], walls.high[axis] - w), inside)
        beyond = w - clip(walls, axis, w)
        squares += beyond * beyond
    return walls.radius + most(inside, 0.0) - root(squares)


@kernel_merged
def may_meet_wall(walls: Walls, rows: Array, block: int, reach: float) -> bool:
    """Whether a move of up to `reach` may. Before it moves further, the block must be forgotten."""
    if len(walls.faces.every):
        return survey(walls.polytope, walls.faces, rows, block, reach)
    return any_below(_depths(walls, rows, block), reach)


@kernel_merged
def confine(walls: Walls, rows: Array, block: int) -> None:
    """Move each neuron of the block to the nearest point of the domain."""
    if len(walls.faces.every):
        near = narrow(walls.polytope, walls.faces, rows, block, 0.0)
        confine_within(walls.polytope, walls.faces, near, walls.radius, rows, block)
    else:
        _confine_to_rounded_box(walls, rows, block)


@kernel_inlined
def _confine_to_rounded_box(walls: Walls, rows: Array, block: int) -> None:
    dim, squares = len(walls.low), spread(0.0)
    for axis in range(dim):
        w = load(rows, block * dim + axis)
        beyond = w - clip(walls, axis, w)
        squares += beyond * beyond
    kept = walls.radius / root(squares)
    for axis in range(dim):
        w = load(rows, block * dim + axis)
        core = clip(walls, axis, w)
        store(rows, block * dim + axis, if_below(kept, 1.0, core + (w - core) * kept, w))


@kernel_inlined
def kick(rows: Array, dim: int, block: int, noise: Noise, deviation: float) -> None:
    for row in range(block * dim, (block + 1) * dim):
        store(rows, row, load(rows, row) + deviation * normal(noise))


@kernel_inlined
def _walk_beside_wall(gaps: Lanes, noise: Noise, sigma: float, steps: int) -> Lanes:
    """The change in `gaps` over `steps` rounds of gap ← max(gap + σ g, 0), in O(log steps) draws.

    It depends only on the free walk's end and minimum. Break the steps into sticks of uniformly
    random lengths and give each a Gaussian rise: the sum of the rises and the sum of the negative
    ones have exactly that joint law (they are the faces of the walk's convex minorant).
    """
    left, end, lowest = spread(steps), spread(0.0), spread(0.0)
    while any_below(0.0, left):
        length = least(floor(uniform(noise) * left) + 1.0, left)
        rise = sigma * root(length) * normal(noise)
        left, end, lowest = left - length, end + rise, lowest + least(rise, 0.0)
    return end - least(gaps + lowest, 0.0)


@kernel_helper
def diffuse(walls: Walls, rows: Array, block: int, noise: Noise, sigma: float, steps: int) -> None:
    """`steps` rounds of w ← P(w + σ g), in law.

    In a box, `steps` must be 1 or too few to carry a neuron from the middle to a wall.
    """
    dim, deviation = len(walls.low), sigma * math.sqrt(steps)
    if walls.is_box:
        for axis in range(dim):
            w = load(rows, block * dim + axis)
            below, above = w - walls.low[axis], walls.high[axis] - w
            gaps = least(below, above)
            if steps > 1 and any_below(gaps, SIGMAS * deviation):
                inwards = if_below(below, above, 1.0, -1.0)
                w += inwards * _walk_beside_wall(gaps, noise, sigma, steps)
            else:
                w += deviation * normal(noise)
            store(rows, block * dim + axis, clip(walls, axis, w))
    elif len(walls.faces.every):
        _diffuse_in_polytope(walls, rows, block, noise, sigma, steps)
    elif steps > 1 and not any_below(_depths(walls, rows, block), SIGMAS * deviation):
        kick(rows, dim, block, noise, deviation)
    else:
        for _ in range(steps):
            kick(rows, dim, block, noise, sigma)
            _confine_to_rounded_box(walls, rows, block)


@kernel_merged
def _diffuse_in_polytope(
    walls: Walls, rows: Array, block: int, noise: Noise, sigma: float, steps: int
) -> None:
    polytope, faces, deviation = walls.polytope, walls.faces, sigma * math.sqrt(steps)
    reach = SIGMAS * deviation
    near = narrow(polytope, faces, rows, block, reach)
    if not near or confine_within(polytope, faces, near, walls.radius, rows, block) > reach:
        kick(rows, len(walls.low), block, noise, deviation)
        return
    for _ in range(steps):
        kick(rows, len(walls.low), block, noise, sigma)
        confine_within(polytope, faces, near, walls.radius, rows, block)
