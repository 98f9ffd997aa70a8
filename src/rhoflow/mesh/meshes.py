"""Meshes as plain arrays: simplices, or a tensor grid of boxes."""

import itertools
import math
from abc import ABC, abstractmethod
from functools import cached_property, reduce
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import lattice
from rhoflow.errors import InputError
from rhoflow.mesh.periods import NO_PERIODS, ON_SEAM, Periods
from rhoflow.mesh.simplices import CELLS_IN_CACHE, boundary_facets, simplex_volumes


class CellMesh(ABC):
    """Nodes and cells. Nodal values stand for their continuous (multi)linear interpolant."""

    points: Array  # (nodes, d)
    cells: Indices  # (cells, vertices)
    volumes: Array  # each cell's true measure, which for a curved cell is not its corners' hull's
    dim: int
    node_count: int
    cell_size: float  # the width of the widest elements
    degree = 1  # of the elements, which for degree 1 are the cells
    elements: Indices  # (elements, nodes)
    ceiling = np.inf  # that no density on it may pass between the nodes
    periods = NO_PERIODS  # the mesh has nodes at both ends of a periodic axis, with equal values

    @cached_property
    def nodal_volumes(self) -> Array:
        """The integral of each node's basis function."""
        corners = self.cells.shape[1]
        sums = sum(np.bincount(corner, self.volumes, self.node_count) for corner in self.cells.T)
        return np.asarray(sums) / corners

    @property
    @abstractmethod
    def simplices(self) -> Indices:
        """A conforming split into simplices, those of each cell in a run."""

    def simplex_values(self, values: Array) -> Array:
        """Vertex values on `simplices` of a density that gives each cell its true mass.

        They are the nodal values, but for a factor in curved cells and where the density on a box
        is not linear.
        """
        corners = values[self.simplices]
        flat = simplex_volumes(self.points[self.simplices]) * corners.mean(axis=1)
        flat = flat.reshape(len(self.cells), -1).sum(axis=1)
        true = self.volumes * values[self.cells].mean(axis=1)
        factors = np.divide(true, flat, out=np.ones_like(true), where=flat > 0)
        return corners * np.repeat(factors, len(corners) // len(factors))[:, None]

    @abstractmethod
    def locate(self, points: Array) -> tuple[Indices, Array, Array]:
        """For each point, the nodes of its cell, their weights, and how far outside it lies.

        A point outside the mesh takes a nearby boundary cell. Its distance is in cell widths.
        """

    @abstractmethod
    def originals(self, nodes: Indices) -> Indices:
        """The same nodes, but each at the upper end of a periodic axis as that at the lower."""

    def joined(self, values: Array) -> Array:
        """With the copies of each node at their mean, which keeps the integral."""
        if not self.periods:
            return values
        originals, volumes = self.originals(np.arange(self.node_count)), self.nodal_volumes
        masses, shared = (
            np.bincount(originals, each)[originals] for each in (volumes * values, volumes)
        )
        return masses / shared

    def stencil(self, points: Array) -> tuple[Indices, Array]:
        """For each point, the nodes of its element and their basis functions there."""
        return self.locate(points)[:2]

    def interpolate(self, values: Array, points: Array) -> Array:
        nodes, weights = self.stencil(points)
        return (values[nodes] * weights).sum(axis=1)


def kuhn_paths(dim: int) -> Indices:
    """The d! simplices of the unit cube, as (d!, d + 1, d) paths from corner 0 to corner 1."""
    steps = np.eye(dim, dtype=int)[list(map(list, itertools.permutations(range(dim))))]
    return np.concatenate([np.zeros((len(steps), 1, dim), int), steps.cumsum(axis=1)], axis=1)


def windows(nodes: Indices, degree: int) -> Indices:
    """A lattice of nodes, cut into elements that share their faces."""
    view = np.lib.stride_tricks.sliding_window_view(nodes, (degree + 1,) * nodes.ndim)
    return view[(slice(None, None, degree),) * nodes.ndim].reshape(-1, (degree + 1) ** nodes.ndim)


class GridMesh(CellMesh):
    """A box cut along each axis. Nodes are numbered with the last axis running fastest.

    A cell's corners are in DOLFINx's order, the first axis fastest. The arrays are built on first
    use, so a rank can hold a huge grid and take only its own block.
    """

    def __init__(self, axes: list[Array], periods: Periods = NO_PERIODS) -> None:
        self.axes, self.periods = axes, periods
        self.shape = tuple(len(axis) for axis in axes)
        self.dim, self.node_count = len(axes), math.prod(self.shape)
        self.cell_size = max(float(np.diff(axis).max()) for axis in axes)
        self.strides = np.array([math.prod(self.shape[k + 1 :]) for k in range(self.dim)])
        self.corners = (np.arange(2**self.dim)[:, None] >> np.arange(self.dim)) & 1

    def node_points(self, nodes: Indices) -> Array:
        indices = np.unravel_index(nodes, self.shape)
        return np.column_stack([axis[at] for axis, at in zip(self.axes, indices, strict=True)])

    def originals(self, nodes: Indices) -> Indices:
        for axis, _, _ in self.periods.spans:
            last, stride = self.shape[axis] - 1, self.strides[axis]
            nodes = nodes - last * stride * (nodes // stride % (last + 1) == last)
        return nodes

    @cached_property
    def points(self) -> Array:  # type: ignore[override]
        return lattice(self.axes)

    @cached_property
    def cells(self) -> Indices:  # type: ignore[override]
        ranges = [np.arange(count - 1) for count in self.shape]
        firsts = reduce(np.add.outer, map(np.multiply, ranges, self.strides))
        return firsts.reshape(-1, 1) + self.corners @ self.strides

    @cached_property
    def volumes(self) -> Array:  # type: ignore[override]
        return reduce(np.multiply.outer, map(np.diff, self.axes)).ravel()

    @cached_property
    def elements(self) -> Indices:  # type: ignore[override]
        """The nodes of each, with the last axis running fastest."""
        return windows(np.arange(self.node_count).reshape(self.shape), self.degree)

    @cached_property
    def axis_weights(self) -> list[Array]:
        """Each node's volume is the product of one of these from each axis."""
        return [np.convolve(np.diff(axis), [0.5, 0.5]) for axis in self.axes]

    @cached_property
    def nodal_volumes(self) -> Array:
        return reduce(np.multiply.outer, self.axis_weights).ravel()

    @cached_property
    def simplices(self) -> Indices:
        offsets = kuhn_paths(self.dim) @ self.strides
        return (self.cells[:, :1, None] + offsets).reshape(-1, self.dim + 1)

    def locate(self, points: Array) -> tuple[Indices, Array, Array]:
        firsts, points = np.zeros(len(points), int), self.periods.wrap(points)
        weights, outside = np.ones((len(points), 2**self.dim)), np.zeros(len(points))
        for k, axis in enumerate(self.axes):
            cell = np.searchsorted(axis[1:-1], points[:, k])
            position = (points[:, k] - axis[cell]) / (axis[cell + 1] - axis[cell])
            inside = position.clip(0, 1)
            outside = np.maximum(outside, np.abs(position - inside))
            weights *= np.where(self.corners[:, k], inside[:, None], 1 - inside[:, None])
            firsts += cell * self.strides[k]
        return firsts[:, None] + self.corners @ self.strides, weights, outside


class SimplexMesh(CellMesh):
    """Intervals, triangles or tetrahedra."""

    def __init__(
        self,
        points: Array,
        cells: Indices,
        volumes: Array | None = None,
        periods: Periods = NO_PERIODS,
    ) -> None:
        self.points, self.cells, self.periods = points, cells, periods
        self.node_count, self.dim = points.shape
        if volumes is None:
            volumes = np.concatenate([simplex_volumes(points[part]) for part in self._cell_runs()])
        self.volumes = volumes

    def _cell_runs(self) -> list[Indices]:
        return np.array_split(self.cells, 1 + len(self.cells) // CELLS_IN_CACHE)

    @cached_property
    def cell_size(self) -> float:  # type: ignore[override]
        tails, heads = np.triu_indices(self.dim + 1, 1)
        widest = 0.0
        for cells in self._cell_runs():
            vertices = self.points.take(cells.T, axis=0)
            sides = vertices[heads] - vertices[tails]
            lengths = np.sqrt(np.einsum("end,end->en", sides, sides))
            widest = max(widest, float(lengths.mean(axis=0).max()))
        return widest

    @property
    def simplices(self) -> Indices:
        return self.cells

    @cached_property
    def boundary(self) -> tuple[Indices, Indices]:
        """The nodes of each boundary facet, and the cell that it belongs to."""
        return boundary_facets(self.cells)

    def is_seam(self, facets: Indices) -> np.ndarray:
        found = np.zeros(len(facets), bool)
        for axis, low, high in self.periods.spans:
            for end in low, high:
                found |= (abs(self.points[facets, axis] - end) < ON_SEAM * (high - low)).all(axis=1)
        return found

    def originals(self, nodes: Indices) -> Indices:
        return self._originals[nodes]

    @cached_property
    def _originals(self) -> Indices:
        from scipy.spatial import KDTree

        originals = np.arange(self.node_count)
        for axis, low, high in self.periods.spans:
            period, step = high - low, np.arange(self.node_count)
            lows, highs = (
                np.flatnonzero(abs(self.points[:, axis] - end) < ON_SEAM * period)
                for end in (low, high)
            )
            moved = self.points[highs] - period * np.eye(self.dim)[axis]
            gaps, found = KDTree(self.points[lows]).query(moved)
            is_matched = gaps <= ON_SEAM * period  # high-order elements need not meet face to face
            if self.degree == 1 and not (len(lows) == len(highs) and is_matched.all()):
                raise InputError(
                    f"the mesh is periodic along {'xyz'[axis]}, but its two sides do not match"
                )
            step[highs[is_matched]] = lows[found[is_matched]]
            originals = step[originals]
        return originals

    @cached_property
    def elements(self) -> Indices:  # type: ignore[override]
        return self.cells

    @property
    def element_volumes(self) -> Array:
        return self.volumes

    @cached_property
    def locator(self) -> Any:
        from rhoflow.mesh.location import SimplexLocator  # SciPy's trees are slow to import

        return SimplexLocator(self.points, self.cells)

    def locate(self, points: Array) -> tuple[Indices, Array, Array]:
        return self.locator.locate(self.periods.wrap(points))
