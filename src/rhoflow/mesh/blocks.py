"""A domain as a few curved cubes, the blocks, and their cutting into high-order elements.

Block axes that run along a shared face must be cut alike, and form a family. One increasing array,
the `cuts`, describes a whole mesh: family f is cut where that array falls between f and f + 1.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.lobatto import lobatto_rule
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.mesh.simplices import row_keys
from rhoflow.mesh.spectral import CurvedElements, SpectralGrid, SpectralMesh


@dataclass(frozen=True)
class Blocks:
    """Blocks order the axes of a shared face alike, and all axes of a family point one way."""

    corners: Indices  # (blocks, 2^d) vertices, with the last axis running fastest
    families: Indices  # (blocks, d)
    lengths: Array  # of the longest axis in each family
    place: Callable[[Indices, Array], Array]  # from blocks and (n, d) places in the unit cube
    periods: Periods = NO_PERIODS

    @property
    def dim(self) -> int:
        return self.families.shape[1]

    def joined(self, periods: Periods, originals: Indices) -> "Blocks":
        """With each family cut like its original, so that nodes match across the seams."""
        numbers = np.unique(originals, return_inverse=True)[1]
        lengths = np.zeros(numbers.max() + 1)
        np.maximum.at(lengths, numbers, self.lengths)
        return replace(self, families=numbers[self.families], lengths=lengths, periods=periods)

    def even_cuts(self, counts: Indices) -> Array:
        """Each family in so many equal parts."""
        families = np.arange(len(counts)).repeat(counts)
        steps = np.arange(len(families)) - (counts.cumsum() - counts)[families]
        return np.append(families + steps / counts[families], len(counts))

    def firsts(self, cuts: Array) -> Indices:
        """Where each family starts in `cuts`, and where the last one ends."""
        return np.searchsorted(cuts, np.arange(len(self.lengths) + 1))

    def count_nodes(self, cuts: Array, degree: int) -> float:
        """Exact for one block. With more, it counts half of the nodes on each block's faces."""
        counts = degree * np.diff(self.firsts(cuts))[self.families].astype(float)
        return float((counts + (1 if len(counts) == 1 else 0.1)).prod(axis=1).sum())

    def intervals(self, cuts: Array) -> tuple[Indices, Indices]:
        """For each element, its block, and along each axis its interval of `cuts`."""
        firsts = self.firsts(cuts)
        counts = np.diff(firsts)[self.families]
        sizes = counts.prod(axis=1)
        blocks = np.arange(len(sizes)).repeat(sizes)
        rest = np.arange(len(blocks)) - (sizes.cumsum() - sizes)[blocks]
        intervals: list[Indices] = []
        for axis in reversed(range(self.dim)):
            rest, within = np.divmod(rest, counts[blocks, axis])
            intervals.insert(0, firsts[self.families[blocks, axis]] + within)
        return blocks, np.column_stack(intervals)

    def mesh(self, cuts: Array, degree: int) -> SpectralMesh:
        blocks, intervals = self.intervals(cuts)
        local = np.indices((degree + 1,) * self.dim).reshape(self.dim, -1).T
        firsts = self.firsts(cuts)
        starts = degree * (intervals - firsts[self.families[blocks]])
        elements = self.name_points(
            blocks[:, None], starts.T[..., None] + local.T[:, None], degree * np.diff(firsts)
        )
        examples = np.empty(elements.max() + 1, np.int64)
        examples[elements.ravel()] = np.arange(elements.size)
        element, node = np.divmod(examples, len(local))
        lows = cuts[intervals[element]] - self.families[blocks[element]]
        places = lows + np.diff(cuts)[intervals[element]] * lobatto_rule(degree)[0][local[node]]
        return CurvedElements(self.place(blocks[element], places), elements, degree, self.periods)

    def name_points(self, blocks: Indices, places: Any, ends: Indices) -> Indices:
        """Numbers for points at whole `places` along each axis, which run from 0 to the `ends` of
        the families. Blocks give the points that they share the same number.

        A point lies inside one vertex, edge, face or block, whose points are numbered in a run.
        """
        kinds, examples, parts = self._parts
        lasts = ends[self.families]
        sizes = np.where(kinds == 1, lasts[:, None] - 1, 1).prod(axis=2).ravel()[examples]
        kind, within = blocks, 0 * blocks
        for axis, at in enumerate(places):
            last = lasts[blocks, axis]
            kind = 3 * kind + (at > 0) + (at == last)
            within = np.where((at > 0) & (at < last), within * (last - 1) + at - 1, within)
        return (sizes.cumsum() - sizes)[parts[kind]] + within

    @cached_property
    def _parts(self) -> tuple[Indices, Indices, Indices]:
        """The kinds of part in a block; one example of each part; and the parts of each block."""
        kinds = np.array(list(itertools.product(range(3), repeat=self.dim)))  # low, inside or high
        bits = 2 ** np.arange(self.dim)[::-1]
        ends = self.corners[:, np.column_stack([(kinds == 2) @ bits, (kinds > 0) @ bits])]
        _, examples, parts = np.unique(
            row_keys(ends.reshape(-1, 2)), return_index=True, return_inverse=True
        )
        return kinds, examples, parts


class BoxBlock(Blocks):
    def __init__(self, bounds: Array, periods: Periods = NO_PERIODS) -> None:
        low, lengths, dim = bounds[:, 0], np.diff(bounds)[:, 0], len(bounds)
        super().__init__(
            np.arange(2**dim)[None], np.arange(dim)[None], lengths,
            lambda _, at: low + lengths * at, periods,
        )  # fmt: skip
        self._bounds = bounds

    def mesh(self, cuts: Array, degree: int) -> SpectralMesh:
        spans = enumerate(itertools.pairwise(self.firsts(cuts)))
        edges = [np.interp(cuts[a : b + 1], [k, k + 1], self._bounds[k]) for k, (a, b) in spans]
        return SpectralGrid(edges, degree, self.periods)


def ball_blocks(dim: int, diameter: float, stretch: Callable[[Array], Array]) -> Blocks:
    """A cube at the centre, and a block from each of its faces to the wall. `stretch` maps the
    unit ball onto the domain."""
    core, cube = 0.65 / np.sqrt(dim), np.arange(2**dim).reshape((2,) * dim)
    faces = [cube.take(side, axis).ravel() for axis in range(dim) for side in (0, 1)]
    corners = [cube.ravel(), *(np.column_stack([face, face + 2**dim]).ravel() for face in faces)]
    others = [np.delete(np.arange(dim + 1), axis) for axis in range(dim) for _ in (0, 1)]
    families = np.array([np.arange(dim), *others])

    def place(blocks: Indices, places: Array) -> Array:
        rows, on_cube = np.arange(len(blocks)), np.empty((len(blocks), dim + 1))
        axes, sides = np.divmod(blocks - 1, 2)
        on_cube[rows, axes] = sides  # in the cube's own block, this is the height: it has none
        on_cube[blocks == 0, dim] = 0
        on_cube[rows[:, None], families[blocks]] = places
        inner, heights = 2 * on_cube[:, :dim] - 1, on_cube[:, dim:]
        rays = np.tan(np.pi / 4 * inner)
        outer = rays / np.linalg.norm(rays, axis=1, keepdims=True).clip(1e-300)
        return stretch((1 - heights) * core * inner + heights * outer)

    lengths = diameter / 2 * np.array([*[np.pi / 2] * dim, 1 - core])
    return Blocks(np.array(corners), families, lengths, place)


def simplex_blocks(
    points: Array, cells: Indices, place_in_cell: Callable[[Indices, Array], Array]
) -> Blocks:
    """A block at each corner of each simplex, reaching to its centre. The axes that point
    towards one vertex are a family, so a mesh can be refined around single vertices.

    `place_in_cell` takes simplices and barycentric places.
    """
    dim = cells.shape[1] - 1
    others = np.array([np.delete(np.arange(dim + 1), k) for k in range(dim + 1)])
    towards = np.take_along_axis(others[None], cells[:, others].argsort(axis=2), axis=2)
    towards = towards.reshape(-1, dim)
    parents, homes = np.divmod(np.arange(len(towards)), dim + 1)
    families, origins = cells[parents[:, None], towards], cells[parents, homes]
    is_far = np.array(list(itertools.product((False, True), repeat=dim)))
    members = np.where(is_far, families[:, None] + 1, 0)  # the face that a corner is the centre of
    members = np.concatenate([members, 0 * members[..., :1] + origins[:, None, None] + 1], axis=2)
    corners = np.unique(row_keys(np.sort(members).reshape(-1, dim + 1)), return_inverse=True)[1]
    lengths = np.zeros(len(points))
    np.maximum.at(
        lengths, families, np.linalg.norm(points[families] - points[origins, None], axis=2)
    )
    shares = np.column_stack([np.ones(2**dim), is_far]) / (1 + is_far.sum(axis=1, keepdims=True))

    def place(blocks: Indices, places: Array) -> Array:
        weights = np.where(is_far, places[:, None], 1 - places[:, None]).prod(axis=2)
        barycentric = np.empty((len(blocks), dim + 1))
        order = np.column_stack([homes[blocks], towards[blocks]])
        np.put_along_axis(barycentric, order, weights @ shares, axis=1)
        return place_in_cell(parents[blocks], barycentric)

    return Blocks(corners.reshape(-1, 2**dim), families, lengths / 2, place)
