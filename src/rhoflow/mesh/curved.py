"""Simplices that may be curved: each is the polynomial image of a straight one."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import SIMPLICES, simplex_rule
from rhoflow.mesh.cell_shapes import lagrange_element
from rhoflow.mesh.meshes import SimplexMesh
from rhoflow.mesh.simplices import determinants, signed_volumes
from rhoflow.mesh.subdivision import reference_subdivision, subdivide

_CHUNK_NUMBERS = 2_000_000


def chunks(count: int, numbers_each: int) -> Iterator[slice]:
    """Slices of `count` items, small enough to bound the memory of working on one."""
    size = max(1, _CHUNK_NUMBERS // numbers_each)
    return (slice(start, start + size) for start in range(0, count, size))


@cache
def lagrange_nodes(dim: int, degree: int) -> Array:
    """Equally spaced barycentric points, in Basix's order."""
    steps = np.rint(degree * lagrange_element(SIMPLICES[dim], degree).points).astype(int)
    return np.column_stack([degree - steps.sum(axis=1), steps]) / degree


def lagrange_basis(degree: int, barycentric: Array) -> Array:
    """The weight of each of `lagrange_nodes` at each of (n, d + 1) points."""
    return _tabulate(degree, barycentric, 0)[0]


def _tabulate(degree: int, barycentric: Array, derivatives: int) -> Array:
    element = lagrange_element(SIMPLICES[barycentric.shape[1] - 1], degree)
    return element.tabulate(derivatives, np.ascontiguousarray(barycentric[:, 1:]))[..., 0]


class CurvedMesh:
    """`controls` holds each cell's `lagrange_nodes` of `degree`. Straight cells need none."""

    def __init__(
        self, points: Array, cells: Indices, degree: int = 1, controls: Array | None = None
    ) -> None:
        self.points, self.cells, self.degree, self.dim = points, cells, degree, points.shape[1]
        self.flat_volumes = signed_volumes(points[cells])
        nodes = lagrange_nodes(self.dim, degree)
        bulges = np.zeros((0, len(nodes), self.dim))
        if controls is not None:
            bulges = controls - nodes @ points[cells]
        round_off = 1e-13 * np.abs(points).max()
        (self.bent,) = np.nonzero((np.abs(bulges) > round_off).any(axis=(1, 2)))
        self.bulges = bulges[self.bent]
        self._slots = np.full(len(cells), -1)  # where each cell stands in `bent`
        self._slots[self.bent] = np.arange(len(self.bent))
        # A Jacobian is a polynomial too, kept by its values at the nodes of its own degree.
        self._stretch_degree = max(1, self.dim * (degree - 1))
        self.stretches = self._measure_stretches()
        self.volumes = self._child_volumes(1)

    def _measure_stretches(self) -> Array:
        """The Jacobians of the bent cells over those of the straight cells on their corners."""
        nodes = lagrange_nodes(self.dim, self._stretch_degree)
        axes = np.eye(self.dim + 1)[1:] - np.eye(self.dim + 1)[0]
        slopes = (
            _tabulate(self.degree, nodes, 1)[1:].swapaxes(0, 1).reshape(len(nodes) * self.dim, -1)
        )
        jacobians = np.empty((len(self.bent), len(nodes)))
        for part in chunks(len(self.bent), len(nodes) * self.dim**2):
            sides = axes @ self.points[self.cells[self.bent[part]]]
            bends = (slopes @ self.bulges[part]).reshape(len(sides), -1, self.dim, self.dim)
            jacobians[part] = determinants(sides[:, None] + bends)
        return jacobians / (math.factorial(self.dim) * self.flat_volumes[self.bent, None])

    def _child_volumes(self, parts: int) -> Array:
        volumes = np.outer(np.abs(self.flat_volumes), np.full(parts**self.dim, 1 / parts**self.dim))
        if len(self.bent):
            nodes, children = reference_subdivision(self.dim, parts)
            corners = nodes[children] / parts
            rule = simplex_rule(self.dim, self._stretch_degree // 2 + 1)
            means = np.zeros((len(children), self.stretches.shape[1]))
            for place, weight in zip(*rule, strict=True):
                means += weight * lagrange_basis(self._stretch_degree, place @ corners)
            volumes[self.bent] *= self.stretches @ means.T
        return volumes.ravel()

    def scaled(self, center: Array, factor: float) -> "CurvedMesh":
        points = center + factor * (self.points - center)
        if not len(self.bent):
            return CurvedMesh(points, self.cells)
        controls = lagrange_nodes(self.dim, self.degree) @ points[self.cells]
        controls[self.bent] += factor * self.bulges
        return CurvedMesh(points, self.cells, self.degree, controls)

    def place(self, cells: Indices, barycentric: Array) -> Array:
        """The position of one point in each of `cells`."""
        points = np.empty((len(cells), self.dim))
        for part in chunks(len(cells), self.bulges.shape[1] * self.dim):
            weights, slots = barycentric[part], self._slots[cells[part]]
            points[part] = np.einsum("nk,nkd->nd", weights, self.points[self.cells[cells[part]]])
            basis = lagrange_basis(self.degree, weights[slots >= 0])
            bulges = self.bulges[slots[slots >= 0]]
            points[part][slots >= 0] += np.einsum("nk,nkd->nd", basis, bulges)
        return points

    def subdivided(self, parts: int) -> SimplexMesh:
        if parts == 1:
            return SimplexMesh(self.points, self.cells, self.volumes)
        cells, parents, barycentric = subdivide(self.cells, parts)
        return SimplexMesh(self.place(parents, barycentric), cells, self._child_volumes(parts))

    def straight_child_signs(self, parts: int) -> Array:
        """The orientations that the children of the bent cells would have without the bends."""
        nodes, children = reference_subdivision(self.dim, parts)
        reference = signed_volumes(nodes[children][..., 1:].astype(float))
        return np.sign(np.outer(self.flat_volumes[self.bent], reference)).ravel()

    def bounds(self) -> Array:
        """The box around the nodes, and around closely spaced points on the bent faces."""
        parts = 16 if len(self.bent) < 20_000 else self.degree
        places = reference_subdivision(self.dim, parts)[0] / parts
        places = places[(places == 0).any(axis=1)]
        basis = lagrange_basis(self.degree, places)
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        for part in chunks(len(self.bent), len(places)):
            points = places @ self.points[self.cells[self.bent[part]]] + basis @ self.bulges[part]
            low = np.minimum(low, points.min(axis=(0, 1)))
            high = np.maximum(high, points.max(axis=(0, 1)))
        return np.column_stack([low, high])

    def rule(self, cells: Indices, count: int) -> tuple[Array, Array]:
        """Gauss points, about `count` along each edge of `cells`, weighted to their volumes."""
        parts = -(-count // 8)
        nodes, children = reference_subdivision(self.dim, parts)
        places, shares = simplex_rule(self.dim, -(-count // parts))
        places = (places @ nodes[children] / parts).reshape(-1, self.dim + 1)
        points = places @ self.points[self.cells[cells]]
        weights = np.tile(shares, (len(cells), len(children)))
        is_bent = self._slots[cells] >= 0
        if len(slots := self._slots[cells[is_bent]]):
            points[is_bent] += lagrange_basis(self.degree, places) @ self.bulges[slots]
            stretches = self.stretches[slots] @ lagrange_basis(self._stretch_degree, places).T
            weights[is_bent] *= stretches.clip(1e-12)
        weights *= (self.volumes[cells] / weights.sum(axis=1))[:, None]
        return points.reshape(-1, self.dim), weights.ravel()

    def centroid(self) -> Array:
        straight = self.volumes * (self._slots < 0)
        moment = np.bincount(self.cells.ravel(), straight.repeat(self.dim + 1)) @ self.points
        moment /= self.dim + 1
        count = (self.degree + self._stretch_degree) // 2 + 1
        for part in chunks(len(self.bent), count**self.dim):
            points, weights = self.rule(self.bent[part], count)
            moment += weights @ points
        return moment / self.volumes.sum()

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        """Uniform points: those in bent cells are thinned by the Jacobian."""
        ceilings = 1.25 * self.stretches.max(axis=1)
        chances = np.abs(self.flat_volumes)
        chances[self.bent] *= ceilings
        chances /= chances.sum()
        batches, missing = [np.empty((0, self.dim))], count
        while missing:
            size = min(missing, _CHUNK_NUMBERS // self.stretches.shape[1])
            cells = generator.choice(len(chances), size, p=chances)
            barycentric = generator.dirichlet(np.ones(self.dim + 1), size)
            keep = self._slots[cells] < 0
            slots = self._slots[cells[~keep]]
            basis = lagrange_basis(self._stretch_degree, barycentric[~keep])
            stretches = (basis * self.stretches[slots]).sum(axis=1)
            keep[~keep] = generator.random(len(slots)) * ceilings[slots] < stretches
            batches.append(self.place(cells[keep], barycentric[keep]))
            missing -= len(batches[-1])
        return np.concatenate(batches)
