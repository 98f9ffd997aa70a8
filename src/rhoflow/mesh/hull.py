"""Convex hulls of points."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.box_tree import BoxTree


class Hull:
    """The x with `normals @ x <= offsets`. Coplanar facets share one row."""

    def __init__(self, points: Array) -> None:
        self._center = (points.min(axis=0) + points.max(axis=0)) / 2
        self._radius = float(np.abs(points - self._center).max())
        if points.shape[1] == 1:
            planes, self.volume = np.array([[-1.0, -1.0], [1.0, -1.0]]), 2 * self._radius
            facets = np.array([[points.argmin()], [points.argmax()]])
        else:
            hull = ConvexHull((points - self._center) / self._radius, qhull_options="Q12")
            planes, facets = hull.equations, hull.simplices
            self.volume = hull.volume * self._radius ** points.shape[1]
        self._facets = BoxTree(points, facets)
        planes = planes[np.unique(planes.round(10), axis=0, return_index=True)[1]]
        self.normals, self._heights = np.ascontiguousarray(planes[:, :-1]), -planes[:, -1]
        self.offsets = self._radius * self._heights + self.normals @ self._center
        # |(x, 0) − (n, √(2b))|² = 2(b − n·x) + |x|² + 1, so the nearest site has the nearest wall.
        lifts = np.sqrt(2 * (self._heights - self._heights.min()))
        self._sites = KDTree(np.column_stack([self.normals, lifts]))
        # An ellipsoid that just fits inside.
        self._inner_center, self._inner_axes = (
            points[np.unique(facets)].mean(axis=0),
            np.ptp(points, axis=0),
        )
        reaches = np.linalg.norm(self.normals * self._inner_axes, axis=1)
        self._inner_axes *= ((self.offsets - self.normals @ self._inner_center) / reaches).min()

    def _may_be_outside(self, points: Array) -> Indices:
        """Far from the walls the search for the nearest is slow, since many are about as near."""
        offsets = (points - self._inner_center) / self._inner_axes
        return np.flatnonzero(np.einsum("pd,pd->p", offsets, offsets) >= 1)

    def _nearest_walls(self, points: Array) -> tuple[Array, Array]:
        """The least of `offsets - normals @ x`, and the normal that gives it."""
        local = (points - self._center) / self._radius
        walls = self._sites.query(np.pad(local, ((0, 0), (0, 1))))[1]
        normals = self.normals[walls]
        return self._radius * (self._heights[walls] - (normals * local).sum(axis=1)), normals

    def depth(self, points: Array) -> Array:
        return self._nearest_walls(points)[0]

    def contains(self, points: Array, slack: float) -> np.ndarray:
        is_inside, doubtful = np.ones(len(points), bool), self._may_be_outside(points)
        is_inside[doubtful] = self.depth(points[doubtful]) >= -slack
        return is_inside

    def nearest(self, points: Array) -> Array:
        """By trees, since a hull may have many facets. SGD's compiled projection scans a few."""
        feet, doubtful = np.array(points, float), self._may_be_outside(points)
        depths, normals = self._nearest_walls(points[doubtful])
        feet[doubtful] += depths.clip(max=0)[:, None] * normals
        outside = doubtful[depths < 0]
        past_an_edge = outside[self.depth(feet[outside]) < -1e-14 * self._radius]
        feet[past_an_edge] = self._facets.closest(points[past_an_edge])[1]
        return feet
