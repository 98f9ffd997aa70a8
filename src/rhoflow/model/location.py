"""Finding the simplex that holds a point."""

import numpy as np
from scipy.spatial import KDTree

from rhoflow.model.checks import Array, Indices


class SimplexLocator:
    def __init__(self, points: Array, cells: Indices) -> None:
        self.cells = cells
        vertices = points[cells]
        self.origins = vertices[:, 0]
        self.inverses = np.linalg.inv(vertices[:, 1:] - vertices[:, :1])
        self.tree = KDTree(vertices.mean(axis=1))

    def locate(self, points: Array) -> tuple[Indices, Array, Array]:
        found, outside = np.zeros(len(points), int), np.full(len(points), np.inf)
        for count in (2, 16, 256):
            (pending,) = np.nonzero(outside > 1e-10)
            for chunk in np.array_split(pending, 1 + len(pending) * count // 500_000):
                ranks = np.arange(min(count, len(self.cells))) + 1
                candidates = self.tree.query(points[chunk], ranks)[1]
                misses = -self._barycentric(points[chunk, None], candidates).min(axis=-1)
                found[chunk] = candidates[np.arange(len(chunk)), misses.argmin(axis=1)]
                outside[chunk] = misses.min(axis=1).clip(0)
        weights = self._barycentric(points, found).clip(0)
        return self.cells[found], weights / weights.sum(axis=1, keepdims=True), outside

    def _barycentric(self, points: Array, cells: Indices) -> Array:
        rest = np.einsum("...i,...ij->...j", points - self.origins[cells], self.inverses[cells])
        return np.concatenate([1 - rest.sum(axis=-1, keepdims=True), rest], axis=-1)
