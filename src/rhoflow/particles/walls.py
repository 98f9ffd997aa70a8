"""Keeping blocks of neurons inside a convex domain, also through many steps of noise at once."""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.model.ball import Ball
from rhoflow.model.box import Box
from rhoflow.model.checks import Array
from rhoflow.model.dilation import Dilation
from rhoflow.model.domain import Domain
from rhoflow.particles.lanes import (
    WIDTH,
    Lanes,
    any_below,
    floor,
    if_below,
    inlined,
    internal,
    least,
    load,
    most,
    root,
    spread,
    store,
)
from rhoflow.particles.noise import Noise, normal, uniform
from rhoflow.particles.polytope import Polytope, make_polytope, project_point

# Noise is taken never to stray further than this many standard deviations: odds of 2e-9.
SIGMAS = 6.0


class Walls(NamedTuple):
    """The points within `radius` of a core: the polytope if it has faces, or else the box."""

    low: Array
    high: Array
    polytope: Polytope
    radius: float
    is_box: bool


def make_walls(domain: Domain, *, is_open: bool = False) -> Walls:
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
    polytope = make_polytope(*faces, size=np.abs(domain.bounds).max())
    low, high = bounds.T.copy()
    return Walls(low, high, polytope, float(radius), not radius and not len(faces[1]))


@inlined
def clip(walls: Walls, axis: int, coordinates: Lanes) -> Lanes:
    return least(walls.high[axis], most(walls.low[axis], coordinates))


@inlined
def depths(walls: Walls, rows: Array, block: int) -> Lanes:
    """A lower bound on the distance to the boundary; negative for any neuron that is outside."""
    dim, polytope = len(walls.low), walls.polytope
    inside = spread(np.inf)
    if len(polytope.offsets):
        for face in range(len(polytope.offsets)):
            gaps = spread(polytope.offsets[face])
            for axis in range(dim):
                gaps -= polytope.normals[face, axis] * load(rows, block * dim + axis)
            inside = least(gaps, inside)
        return if_below(inside, 0.0, inside, inside + walls.radius)
    squares = spread(0.0)
    for axis in range(dim):
        w = load(rows, block * dim + axis)
        inside = least(least(w - walls.low[axis], walls.high[axis] - w), inside)
        beyond = w - clip(walls, axis, w)
        squares += beyond * beyond
    return walls.radius + most(inside, 0.0) - root(squares)


@internal
def _confine_to_polytope(walls: Walls, rows: Array, block: int) -> None:
    dim, point = len(walls.low), walls.polytope.point
    margins = depths(walls, rows, block)
    for lane in range(WIDTH):
        if not any_below(margins * load(_UNIT_LANES, lane), 0.0):
            continue
        for axis in range(dim):
            point[axis] = rows[block * dim + axis, lane]
        project_point(walls.polytope)
        square = 0.0
        for axis in range(dim):
            square += (rows[block * dim + axis, lane] - point[axis]) ** 2
        if square > walls.radius**2:
            for axis in range(dim):
                beyond = rows[block * dim + axis, lane] - point[axis]
                kept = beyond * walls.radius / math.sqrt(square)
                rows[block * dim + axis, lane] = point[axis] + kept


_UNIT_LANES = np.eye(WIDTH)


@inlined
def confine(walls: Walls, rows: Array, block: int) -> None:
    """Move each neuron of the block to the nearest point of the domain."""
    if len(walls.polytope.offsets):
        _confine_to_polytope(walls, rows, block)
        return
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


@inlined
def kick(rows: Array, dim: int, block: int, noise: Noise, deviation: float) -> None:
    for row in range(block * dim, (block + 1) * dim):
        store(rows, row, load(rows, row) + deviation * normal(noise))


@inlined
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


@inlined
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
    elif steps > 1 and not any_below(depths(walls, rows, block), SIGMAS * deviation):
        kick(rows, dim, block, noise, deviation)
    else:
        for _ in range(steps):
            kick(rows, dim, block, noise, sigma)
            confine(walls, rows, block)
