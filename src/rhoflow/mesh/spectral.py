"""Meshes of high-order elements: intervals, quadrilaterals or hexahedra with Gauss–Lobatto nodes.

Such a mesh is also an ordinary one, whose `cells` are the small cells between neighbouring nodes.
"""

import itertools
from abc import abstractmethod
from functools import cached_property, reduce

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh, kuhn_paths, windows
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.mesh.simplices import determinants, simplex_volumes

_NUMBERS_AT_ONCE = 2_000_000
_NEWTON_STEPS = 8


class SpectralMesh(CellMesh):
    """Nodal values stand for a polynomial of `degree` along each axis of each element."""

    elements: Indices  # (elements, (degree + 1)^d) nodes, with the last axis running fastest
    element_weights: Array  # the quadrature weight of each of those nodes in its element

    @abstractmethod
    def find(self, points: Array) -> tuple[Indices, Array, Array]:
        """For each point, its element, its place in the unit cube, and how far outside it lies.

        A point outside the mesh takes a place on the wall. Its distance is in element widths.
        """

    def polynomials(self, density: Array) -> Array:
        """(elements, nodes) values of the density that these nodal values stand for: their
        interpolant, lifted in those elements where it would be negative between the nodes."""
        values = density[self.elements]
        return lobatto.without_dips(self.degree, self.dim, values, self.element_weights)

    def evaluate(self, polynomials: Array, elements: Indices, places: Array) -> Array:
        parts = 1 + len(elements) * polynomials.shape[1] // _NUMBERS_AT_ONCE
        chunks = zip(np.array_split(elements, parts), np.array_split(places, parts), strict=True)
        return np.concatenate(
            [lobatto.at_places(self.degree, polynomials[at], where) for at, where in chunks]
        )

    def interpolate(self, values: Array, points: Array) -> Array:
        return self.evaluate(values[self.elements], *self.find(points)[:2])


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

    def find(self, points: Array) -> tuple[Indices, Array, Array]:
        elements, places = np.zeros(len(points), int), np.empty(points.shape)
        points = self.periods.wrap(points)
        for k, edges in enumerate(self.edges):
            at = np.searchsorted(edges[1:-1], points[:, k])
            places[:, k] = (points[:, k] - edges[at]) / (edges[at + 1] - edges[at])
            elements = elements * (len(edges) - 1) + at
        return elements, places.clip(0, 1), np.abs(places - places.clip(0, 1)).max(axis=1)


class CurvedElements(SpectralMesh, SimplexMesh):
    """Elements whose shapes are polynomials of their own degree, through their nodes."""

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

    def find(self, points: Array) -> tuple[Indices, Array, Array]:
        """The small simplex that holds a point starts Newton's method for its place."""
        simplices, local = small_simplices(self.degree, self.dim), self._local_places
        cells, feet = self.locator.find(points := self.periods.wrap(points))
        elements, within = np.divmod(cells, len(simplices))
        shares = self.locator.barycentric(feet, cells)
        places = np.einsum("nk,nkd->nd", shares, local[simplices[within]])
        for part in np.array_split(np.arange(len(points)), 1 + len(points) // 2000):
            places[part] = self._invert(elements[part], points[part], places[part])
        return elements, places.clip(0, 1), np.abs(places - places.clip(0, 1)).max(axis=1)

    @cached_property
    def _local_places(self) -> Array:
        axis = lobatto.lobatto_rule(self.degree)[0]
        return np.array(list(itertools.product(axis, repeat=self.dim)))

    def _invert(self, elements: Indices, points: Array, places: Array) -> Array:
        degree, dim = self.degree, self.dim
        distinct, which = np.unique(elements, return_inverse=True)
        nodes = self.points[self.elements[distinct]]
        slopes = jacobians(degree, nodes).reshape(*nodes.shape[:2], dim * dim)
        table = np.concatenate([nodes, slopes], axis=2)[which]
        for _ in range(_NEWTON_STEPS):
            inside, shares = places.clip(0, 1), np.ones((len(places), 1, 1))
            for axis in inside.T:
                shares = shares.reshape(len(axis), -1, 1) * lobatto.basis(degree, axis)[:, None]
            at = (shares.reshape(len(places), 1, -1) @ table)[:, 0]
            misses = (points - at[:, :dim])[..., None]
            places = inside + np.linalg.solve(at[:, dim:].reshape(-1, dim, dim), misses)[..., 0]
            if np.abs(places.clip(0, 1) - inside).max() < 1e-7:  # its square is round-off
                break
        return places


def jacobians(degree: int, nodes: Array) -> Array:
    """Of (elements, nodes, d) positions: [..., i, j] is ∂x_i along the cube's axis j."""
    dim, offsets = nodes.shape[2], nodes - nodes[:, :1]
    return np.stack([lobatto.slopes(degree, dim, offsets[..., k]) for k in range(dim)], axis=2)


def small_simplices(degree: int, dim: int) -> Indices:
    """Kuhn's simplices of every small cell of an element, as numbers of the element's nodes."""
    strides = (degree + 1) ** np.arange(dim)[::-1]
    firsts = strides @ np.indices((degree,) * dim).reshape(dim, -1)
    return (firsts[:, None, None] + kuhn_paths(dim) @ strides).reshape(-1, dim + 1)
