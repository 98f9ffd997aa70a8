"""Moving particles inside a domain whose walls mirror them or, without noise, let them slide."""

import math
from abc import ABC, abstractmethod

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel
from rhoflow.domains.domain import Domain
from rhoflow.mesh.location import SimplexLocator
from rhoflow.mesh.simplices import neighbours_of, simplex_volumes

_MAX_BOUNCES = 100
_MAX_CROSSINGS = 1_000_000
_CURVED_CELLS = 20_000  # curved cells are cut into about this many straight ones
_ROUND_OFF = 1e-13


class Reflection(ABC):
    @abstractmethod
    def enter(self, positions: Array) -> Array:
        """Take charge of these particles, and return them moved inside."""

    @abstractmethod
    def move(self, positions: Array, displacements: Array) -> Array:
        """`positions` are what `enter` or `move` last returned."""

    @abstractmethod
    def havens(self) -> tuple[Array, Array]:
        """Centres and radii of balls inside the domain, each wholly in sight of its particle."""


def reflection_in(domain: Domain, *, mirrors: bool) -> Reflection:
    return (_Billiard if domain.has_own_mesh else _ConvexReflection)(domain, mirrors)


class _ConvexReflection(Reflection):
    def __init__(self, domain: Domain, mirrors: bool) -> None:
        self._domain, self._bounces = domain, _MAX_BOUNCES * mirrors
        radius = domain.depth(domain.centroid[None]).clip(max=domain.extents.min() / 2)
        self._havens = domain.centroid[None], radius
        self._round_off = _ROUND_OFF * np.abs(domain.bounds).max()

    def enter(self, positions: Array) -> Array:
        return self._domain.nearest(positions)

    def move(self, positions: Array, displacements: Array) -> Array:
        loose = self._domain.periods.wrap(positions + displacements)
        moved, indices = self._domain.nearest(loose), np.arange(len(loose))
        feet = moved
        for _ in range(self._bounces):
            outside = np.unique(np.flatnonzero(abs(loose - feet) > self._round_off) // len(feet.T))
            if not len(outside):
                break
            indices, loose = indices[outside], 2 * feet[outside] - loose[outside]
            moved[indices] = feet = self._domain.nearest(loose)
        return moved

    def havens(self) -> tuple[Array, Array]:
        return self._havens


class _Billiard(Reflection):
    """Follows each displacement from cell to cell, so no particle jumps a hole or a slit."""

    def __init__(self, domain: Domain, mirrors: bool) -> None:
        mesh = domain.mesh()
        if not np.allclose(mesh.volumes, simplex_volumes(mesh.points[mesh.cells]), 1e-7, 0):
            parts = math.ceil((_CURVED_CELLS / len(mesh.cells)) ** (1 / mesh.dim))
            mesh = domain.mesh(subdivisions=parts)
        vertices = mesh.points[mesh.cells]
        self._locator = SimplexLocator(mesh.points, mesh.cells)
        self._neighbours = neighbours_of(mesh.originals(mesh.cells) if mesh.periods else mesh.cells)
        self._periods = mesh.periods
        self._centres = vertices.mean(axis=1)
        self._slopes = self._locator.gradients
        self._radii = 1 / ((mesh.dim + 1) * np.linalg.norm(self._slopes, axis=2).max(axis=1))
        self._rebound = 2.0 if mirrors else 1.0

    def enter(self, positions: Array) -> Array:
        self._cells, feet = self._locator.find(self._periods.wrap(positions))
        return feet

    def move(self, positions: Array, displacements: Array) -> Array:
        moved, rest = np.array(positions, order="C"), np.array(displacements, order="C")
        mesh = self._centres, self._slopes, self._neighbours, self._periods.lengths(moved.shape[1])
        _trace(*mesh, self._rebound, self._cells, moved, rest)
        return moved

    def havens(self) -> tuple[Array, Array]:
        return self._centres.take(self._cells, axis=0), self._radii[self._cells]


@kernel
def _trace(
    centres: Array,
    slopes: Array,  # of each cell's barycentric coordinates
    neighbours: Indices,
    periods: Array,  # 0 along an axis with walls
    rebound: float,
    cells: Indices,
    positions: Array,
    rest: Array,
) -> None:
    dim = positions.shape[1]
    for i in range(len(positions)):
        cell, bounces = cells[i], 0
        for _ in range(_MAX_CROSSINGS):
            share, facet, approach = 1.0, -1, 0.0
            for k in range(dim + 1):
                height, change = 1 / (dim + 1), 0.0
                for axis in range(dim):
                    height += slopes[cell, k, axis] * (positions[i, axis] - centres[cell, axis])
                    change += slopes[cell, k, axis] * rest[i, axis]
                if change < -_ROUND_OFF and max(height, 0.0) < -change * share:
                    share, facet, approach = max(height, 0.0) / -change, k, change
            for axis in range(dim):
                positions[i, axis] += share * rest[i, axis]
                rest[i, axis] *= 1 - share
            if facet < 0 or bounces == _MAX_BOUNCES:
                break
            if neighbours[cell, facet] >= 0:
                cell = neighbours[cell, facet]
                for axis, period in enumerate(periods):
                    if period:
                        turns = np.rint((centres[cell, axis] - positions[i, axis]) / period)
                        positions[i, axis] += period * turns
                continue
            square, bounces = 0.0, bounces + 1
            for axis in range(dim):
                square += slopes[cell, facet, axis] ** 2
            for axis in range(dim):
                rest[i, axis] -= (
                    rebound * (1 - share) * approach / square * slopes[cell, facet, axis]
                )
        cells[i] = cell
