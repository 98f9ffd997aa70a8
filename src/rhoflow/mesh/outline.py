"""The walls of a mesh: what lies within them, and whether they are convex."""

import itertools
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.curved import CurvedMesh
from rhoflow.mesh.hull import Hull
from rhoflow.mesh.location import SimplexLocator
from rhoflow.mesh.simplices import barycentric_gradients
from rhoflow.mesh.subdivision import reference_subdivision

_CELLS = 40_000  # curved cells are cut into about this many straight ones
_MAX_PARTS = 16


class Outline:
    """Straight facets with their corners on the walls, which stray from them by under `slack`."""

    def __init__(self, geometry: CurvedMesh) -> None:
        self._geometry, dim = geometry, geometry.dim
        parts = int((_CELLS / len(geometry.cells)) ** (1 / dim)) if len(geometry.bent) else 1
        self._parts = min(max(parts, 1), _MAX_PARTS)
        self._mesh = geometry.subdivided(self._parts)
        self._facets, self._owners = self._mesh.boundary
        cells = self._mesh.cells[self._owners]
        # The vertices of each facet's cell, with the one opposite the facet first.
        self._order = (cells[:, :, None] == self._facets[:, None]).any(axis=2).argsort(axis=1)
        self._vertices = self._mesh.points[np.take_along_axis(cells, self._order, axis=1)]
        outwards = -barycentric_gradients(self._vertices)[:, 0]
        self._normals = outwards / np.linalg.norm(outwards, axis=1, keepdims=True)
        self._sag = self._measure_sag()
        self.slack = 1.5 * self._sag + 1e-12 * np.abs(geometry.points).max()

    def _measure_sag(self) -> float:
        """How far the walls are from the facets, at the middles of their edges."""
        dim = self._geometry.dim
        nodes, children = reference_subdivision(dim, self._parts)
        parents, child = np.divmod(self._owners, len(children))
        corners = nodes[np.take_along_axis(children[child], self._order, axis=1)] / self._parts
        sag = 0.0
        for edge in map(list, itertools.combinations(range(1, dim + 1), 2)):
            middles = self._geometry.place(parents, corners[:, edge].mean(axis=1))
            gaps = middles - self._vertices[:, edge].mean(axis=1)
            sag = max(sag, np.abs((gaps * self._normals).sum(axis=1)).max())
        return sag

    @cached_property
    def hull(self) -> Hull:
        return Hull(self._mesh.points[np.unique(self._facets)])

    @cached_property
    def is_convex(self) -> bool:
        """Whether the mesh stands for a convex set.

        Triangles with their corners on a cylinder meet in shallow valleys, so it is not enough to
        compare volumes. The nodes must lie on the hull, and the facets just under it and facing it.
        """
        facets, hull = self._vertices[:, 1:], self.hull
        size = np.ptp(self._mesh.points, axis=0).max()
        widths = np.ptp(facets, axis=1).max(axis=1) * self._parts
        nodes = self._mesh.points[np.unique(self._facets)]
        # Six digits in a file leave a straight wall this rough; curved cells meet in small kinks.
        roughness = 2e-6 * size + self._sag * self._parts**2 * (0.1, 0.1, 1)[self._mesh.dim - 1]
        beyond = facets.mean(axis=1) + (0.15 * widths + roughness)[:, None] * self._normals
        return bool(
            hull.volume <= 1.03 * self._mesh.volumes.sum()
            and hull.depth(nodes).max() <= roughness
            and hull.depth(beyond).max() < 0
        )

    @cached_property
    def _locator(self) -> SimplexLocator:
        return SimplexLocator(self._mesh.points, self._mesh.cells)

    def contains(self, points: Array) -> np.ndarray:
        is_inside = self.hull.contains(points, self.slack)
        if not self.is_convex:
            feet = self._locator.find(points[is_inside])[1]
            is_inside[is_inside] = np.linalg.norm(points[is_inside] - feet, axis=1) <= self.slack
        return is_inside
