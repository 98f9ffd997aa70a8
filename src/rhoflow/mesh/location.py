"""Finding the simplex that holds a point."""

from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.box_tree import BoxTree
from rhoflow.mesh.simplices import barycentric_gradients, boundary_facets

_CHUNK = 200_000


class SimplexLocator:
    def __init__(self, points: Array, cells: Indices) -> None:
        self.points, self.cells = points, cells
        vertices = points[cells]
        self._origins = vertices[:, 0].copy()
        sides = vertices[:, 1:] - vertices[:, :1]
        self.gradients = barycentric_gradients(vertices)
        # Round-off grows with a cell's aspect ratio, and must open no cracks between cells.
        aspects = (np.abs(sides) @ np.abs(self.gradients[:, 1:].swapaxes(1, 2))).max(axis=(1, 2))
        self._tolerances = 1e-12 + 1e-14 * aspects
        self._tree = BoxTree(points, cells)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_walls": self._walls}  # as for a `BoxTree`

    @cached_property
    def _walls(self) -> tuple[BoxTree, Indices]:
        facets, cells = boundary_facets(self.cells)
        return BoxTree(self.points, facets), cells

    def find(self, points: Array) -> tuple[Indices, Array]:
        """The closest cell to each point, and the closest point of that cell."""
        found, feet = np.empty(len(points), int), np.array(points, float)
        for start in range(0, len(points), _CHUNK):
            found[start : start + _CHUNK] = self._holders(points[start : start + _CHUNK])
        if (is_outside := found < 0).any():
            tree, cells = self._walls
            facets, feet[is_outside] = tree.closest(points[is_outside])
            found[is_outside] = cells[facets]
        return found, feet

    def _holders(self, points: Array) -> Indices:
        """The cell that holds each point, or −1."""
        found = np.full(len(points), -1)
        reaches = np.zeros(len(points))  # negative once a point is found

        def attempt(asked: Indices, cells: Indices) -> None:
            holds = self.barycentric(points[asked], cells).min(axis=1) >= -self._tolerances[cells]
            found[asked[holds]], reaches[asked[holds]] = cells[holds], -1

        for rank in (1, 2):  # on an even mesh, these guesses find most points
            (pending,) = np.nonzero(found < 0)
            attempt(pending, self._tree.guess(points[pending], rank))
        if (found < 0).any():
            for asked, cells in self._tree.candidates(points, reaches):
                attempt(asked, cells)
        return found

    def locate(self, points: Array) -> tuple[Indices, Array, Array]:
        """As `CellMesh.locate`. A point outside takes the weights of the mesh's closest point."""
        found, feet = self.find(points)
        weights = self.barycentric(feet, found).clip(0)
        outside = self.widths_outside(points, found, feet)
        return self.cells[found], weights / weights.sum(axis=1, keepdims=True), outside

    def widths_outside(self, points: Array, found: Indices, feet: Array) -> Array:
        """How far each point is from the cell that `find` gave, over that cell's width."""
        outside = np.linalg.norm(points - feet, axis=1)
        vertices = self.points[self.cells[found[outside > 0]]]
        outside[outside > 0] /= np.ptp(vertices, axis=1).max(axis=1)
        return outside

    def barycentric(self, points: Array, cells: Indices) -> Array:
        offsets = points - self._origins.take(cells, axis=0)
        weights = np.einsum("nd,nkd->nk", offsets, self.gradients.take(cells, axis=0))
        weights[:, 0] += 1
        return weights
