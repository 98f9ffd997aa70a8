"""Searching among simplices by their bounding boxes, for many points at once."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices

_MAX_PAIRS = 50_000


class BoxTree:
    """Over simplices of any dimension up to that of their `points`."""

    def __init__(self, points: Array, simplices: Indices) -> None:
        self.points, self.simplices = points, simplices
        self._centers = KDTree(points[simplices].mean(axis=1))

    def __getstate__(self) -> dict[str, object]:
        """Complete, so that the ranks that share a tree do not each finish it."""
        return vars(self) | {"levels": self.levels, "leaves": self.leaves}

    @cached_property
    def levels(self) -> list[tuple[Array, Array]]:
        """The low and high corners of the boxes. Box k holds boxes 2k and 2k + 1 a level down."""
        vertices = self.points[self.simplices[self.leaves]]
        levels = [(vertices.min(axis=1), vertices.max(axis=1))]
        while len(levels[0][0]) > 1:
            low, high = levels[0]
            levels.insert(0, (np.minimum(low[::2], low[1::2]), np.maximum(high[::2], high[1::2])))
        return levels

    @cached_property
    def leaves(self) -> Indices:
        """The simplices, some twice to make a power of two, halved again and again by position."""
        count = len(self.simplices)
        depth = (count - 1).bit_length()
        leaves = self._centers.indices[np.arange(2**depth) * count >> depth]
        coordinates = self._centers.data.T.copy()
        for level in range(depth):
            groups = leaves.reshape(2**level, -1)
            centers = coordinates.take(groups, axis=1)
            widest = centers[np.ptp(centers, axis=2).argmax(axis=0), np.arange(len(groups))]
            order = widest.argpartition(groups.shape[1] // 2, axis=1)
            leaves = np.take_along_axis(groups, order, axis=1).ravel()
        return leaves

    def guess(self, points: Array, rank: int = 1) -> Indices:
        """For each point, the simplex with about the `rank`-th nearest centre."""
        return self._centers.query(points, [min(rank, len(self.simplices))], eps=0.1)[1][:, 0]

    def candidates(
        self, points: Array, reaches: Array, spans: Array | None = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """In batches, each pair of a point and a simplex whose box is within the point's reach.

        The caller may shorten `reaches` between batches. `spans` widens each point to a box, by
        that much either way along each axis.
        """
        stack = [(0, np.arange(len(points)), np.zeros(len(points), int))]
        while stack:
            level, asked, boxes = stack.pop()
            if len(asked) > _MAX_PAIRS:
                halves = zip(np.array_split(asked, 2), np.array_split(boxes, 2), strict=True)
                stack += [(level, *half) for half in halves]
                continue
            (low, high), at = self.levels[level], points.take(asked, axis=0)
            gaps = np.maximum(low.take(boxes, axis=0) - at, at - high.take(boxes, axis=0))
            gaps = (gaps if spans is None else gaps - spans.take(asked, axis=0)).clip(0)
            is_near = np.einsum("nd,nd->n", gaps, gaps) <= reaches[asked] * np.abs(reaches[asked])
            asked, boxes = asked[is_near], boxes[is_near]
            if level == len(self.levels) - 1:
                yield asked, self.leaves[boxes]
            elif len(asked):
                stack.append((level + 1, asked.repeat(2), (2 * boxes[:, None] + [0, 1]).ravel()))

    def closest(self, points: Array) -> tuple[Indices, Array]:
        """For each point, the closest simplex and the closest point on it."""
        found, feet = self.guess(points), np.empty_like(points)
        for start in range(0, len(points), _MAX_PAIRS):
            part = slice(start, start + _MAX_PAIRS)
            feet[part] = _feet(points[part], self.points[self.simplices[found[part]]])
        distances = np.linalg.norm(points - feet, axis=1)
        for asked, simplices in self.candidates(points, distances):
            trials = _feet(points[asked], self.points[self.simplices[simplices]])
            lengths = np.linalg.norm(points[asked] - trials, axis=1)
            np.minimum.at(distances, asked, lengths)
            is_best = lengths == distances[asked]
            found[asked[is_best]], feet[asked[is_best]] = simplices[is_best], trials[is_best]
        return found, feet


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("nd,nd->n", a, b)[:, None]


def _feet(points: Array, vertices: Array) -> Array:
    """The closest point to each point on its own point, segment or triangle."""
    feet = vertices[:, 0]
    for start, end in itertools.combinations(vertices.swapaxes(0, 1), 2):
        side = end - start
        trial = start + side * (_dot(points - start, side) / _dot(side, side)).clip(0, 1)
        feet = np.where(_dot(trial - feet, 2 * points - trial - feet) > 0, trial, feet)
    if vertices.shape[1] < 3:
        return feet
    a, b, c = vertices.swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    is_above = np.logical_and.reduce(
        [_dot(np.cross(q - p, points - p), normals) > 0 for p, q in ((a, b), (b, c), (c, a))]
    )
    squares = _dot(normals, normals)
    is_above &= squares > 1e-24 * _dot(b - a, b - a) ** 2  # a needle has no plane
    heights = _dot(points - a, normals) / np.where(is_above, squares, 1)
    return np.where(is_above, points - heights * normals, feet)
