"""Meshes of high-order elements: intervals, quadrilaterals or hexahedra with Gauss–Lobatto nodes.

Such a mesh is also an ordinary one, whose `cells` are the small cells between neighbouring nodes.
"""

from abc import abstractmethod
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh, kuhn_paths, windows
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.mesh.simplices import determinants, simplex_volumes

_NUMBERS_AT_ONCE = 2_000_000


class SpectralMesh(CellMesh):
    """Nodal values stand for a polynomial of `degree` along each axis of each element."""

    elements: Indices  # (elements, (degree + 1)^d) nodes, with the last axis running fastest
    element_weights: Array  # the quadrature weight of each of those nodes in its element

    @abstractmethod
    def find(self, points: Array, reach: float = np.inf) -> tuple[Indices, Array, Array]:
        """For each point, its element, its place in the unit cube, and how far outside it lies.

        A point outside the mesh takes a place on the wall. Its distance is in element widths.
        One that is further away than the length `reach` may get any place, at an infinite distance.
        """

    def polynomials(self, density: Array) -> Array:
        """(elements, nodes) values of the density that these nodal values stand for: their
        interpolant, lifted in those elements where it would be negative between the nodes,
        and lowered where it would pass the ceiling."""
        lift = partial(lobatto.without_dips, self.degree, self.dim, weights=self.element_weights)
        values = lift(density[self.elements])
        if self.ceiling < np.inf:
            rooms = self.ceiling - values
            values += rooms - lift(rooms)
        return values

    def evaluate(self, polynomials: Array, elements: Indices, places: Array) -> Array:
        parts = 1 + len(elements) * polynomials.shape[1] // _NUMBERS_AT_ONCE
        chunks = zip(np.array_split(elements, parts), np.array_split(places, parts), strict=True)
        return np.concatenate(
            [lobatto.at_places(self.degree, polynomials[at], where) for at, where in chunks]
        )

    def interpolate(self, values: Array, points: Array) -> Array:
        return self.evaluate(values[self.elements], *self.find(points)[:2])

    def place(self, elements: Indices, places: Array) -> Array:
        """The points at these places in the elements' unit cubes."""
        axes = (axis[self.elements] for axis in self.points.T)
        return np.column_stack([self.evaluate(axis, elements, places) for axis in axes])

    @cached_property
    def wall_error(self) -> float:
        """How far a true wall may lie from the elements: the size of their shapes' last modes."""
        same, last = np.eye(self.degree + 1), lobatto.to_modes(self.degree)[-1:]
        modes = [
            lobatto.along([last if k == j else same for k in range(self.dim)], axis[self.elements])
            for axis in (() if isinstance(self, GridMesh) else self.points.T)
            for j in range(self.dim)
        ]
        return float(np.abs(modes).max(initial=1e-9 * self.cell_size))

    def stencil(self, points: Array) -> tuple[Indices, Array]:
        elements, places, _ = self.find(points)
        return self.elements[elements], lobatto.cube_basis(self.degree, places)

    def gradients(self, values: Array) -> Array:
        """(nodes, d), of the interpolant. Where elements meet, it is their weighted mean."""
        sums = np.zeros((self.node_count, self.dim))
        chunks = 1 + 9 * self.elements.size // _NUMBERS_AT_ONCE
        for run in np.array_split(np.arange(len(self.elements)), chunks):
            nodes = self.elements[run]
            slopes = lobatto.slopes(self.degree, self.dim, values[nodes])[..., None]
            found = np.linalg.solve(jacobians(self.degree, self.points[nodes]).mT, slopes)[..., 0]
            np.add.at(sums, nodes, self.element_weights[run, :, None] * found)
        return sums / self.nodal_volumes[:, None]


class SpectralGrid(SpectralMesh, GridMesh):
    """A box with elements between `edges`, along each axis."""

    def __init__(self, edges: list[Array], degree: int, periods: Periods = NO_PERIODS) -> None:
        places, self.edges, self.degree = lobatto.lobatto_rule(degree)[0], edges, degree
        starts = [(at[:-1, None] + np.diff(at)[:, None] * places[:-1]).ravel() for at in edges]
        axes = [np.append(axis, at[-1]) for axis, at in zip(starts, edges, strict=True)]
        super().__init__(axes, periods)
        self.cell_size = max(float(np.diff(at).max()) for at in edges)

    @cached_property
    def axis_weights(self) -> list[Array]:
        weights = lobatto.lobatto_rule(self.degree)[1]
        rows = [windows(np.arange(count), self.degree).ravel() for count in self.shape]
        parts = [np.outer(np.diff(at), weights).ravel() for at in self.edges]
        return list(map(np.bincount, rows, parts))

    @cached_property
    def element_weights(self) -> Array:  # type: ignore[override]
        volumes = reduce(np.multiply.outer, map(np.diff, self.edges))
        return np.outer(volumes, lobatto.tensor(lobatto.lobatto_rule(self.degree)[1], self.dim))

    def find(self, points: Array, reach: float = np.inf) -> tuple[Indices, Array, Array]:
        elements, places = np.zeros(len(points), int), np.empty(points.shape)
        points = self.periods.wrap(points)
        for k, edges in enumerate(self.edges):
            at = np.searchsorted(edges[1:-1], points[:, k])
            places[:, k] = (points[:, k] - edges[at]) / (edges[at + 1] - edges[at])
            elements = elements * (len(edges) - 1) + at
        return elements, places.clip(0, 1), np.abs(places - places.clip(0, 1)).max(axis=1)


class CurvedElements(SpectralMesh, SimplexMesh):
    """Elements whose shapes are polynomials of their own degree, through their nodes.

    They need not meet face to face: several small ones may lie along one face of a large one.
    """

    def __init__(
        self, points: Array, elements: Indices, degree: int, periods: Periods = NO_PERIODS
    ) -> None:
        self.points, self.elements, self.degree, self.periods = points, elements, degree, periods
        self.node_count, self.dim = points.shape

    @cached_property
    def cells(self) -> Indices:  # type: ignore[override]
        return self.elements[:, small_simplices(self.degree, self.dim)].reshape(-1, self.dim + 1)

    @cached_property
    def volumes(self) -> Array:  # type: ignore[override]
        return np.concatenate([simplex_volumes(self.points[run]) for run in self._cell_runs()])

    @cached_property
    def cell_size(self) -> float:  # type: ignore[override]
        cubes = self.elements.reshape(-1, *[self.degree + 1] * self.dim)
        corners = self.points[cubes[:, *[slice(None, None, self.degree)] * self.dim]]
        sides = [np.linalg.norm(np.diff(corners, axis=1 + k), axis=-1) for k in range(self.dim)]
        return float(max(side.max() for side in sides))

    @cached_property
    def stretches(self) -> Array:
        """(elements, nodes): the determinant of the map from the unit cube."""
        runs = np.array_split(self.elements, 1 + 9 * self.elements.size // _NUMBERS_AT_ONCE)
        return np.vstack([determinants(jacobians(self.degree, self.points[run])) for run in runs])

    @cached_property
    def element_weights(self) -> Array:  # type: ignore[override]
        weights = lobatto.tensor(lobatto.lobatto_rule(self.degree)[1], self.dim)
        return np.abs(self.stretches) * weights

    @property
    def element_volumes(self) -> Array:
        return self.element_weights.sum(axis=1)

    @cached_property
    def nodal_volumes(self) -> Array:
        return np.bincount(self.elements.ravel(), self.element_weights.ravel())

    @cached_property
    def _search(self) -> Any:
        from rhoflow.mesh.element_search import ElementSearch  # numba is slow to import

        return ElementSearch(self.points, self.elements, self.degree)

    def find(self, points: Array, reach: float = np.inf) -> tuple[Indices, Array, Array]:
        return self._search.find(self.periods.wrap(points), reach)


def jacobians(degree: int, nodes: Array) -> Array:
    """Of (elements, nodes, d) positions: [..., i, j] is ∂x_i along the cube's axis j."""
    dim, offsets = nodes.shape[2], nodes - nodes[:, :1]
    return np.stack([lobatto.slopes(degree, dim, offsets[..., k]) for k in range(dim)], axis=2)


def small_simplices(degree: int, dim: int) -> Indices:
    """Kuhn's simplices of every small cell of an element, as numbers of the element's nodes."""
    strides = (degree + 1) ** np.arange(dim)[::-1]
    firsts = strides @ np.indices((degree,) * dim).reshape(dim, -1)
    return (firsts[:, None, None] + kuhn_paths(dim) @ strides).reshape(-1, dim + 1)
