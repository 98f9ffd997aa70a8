"""Meshes refined locally: each element of the cuts is the root of a tree of halvings.

A cell of a tree is a row of integers: its block, its level, and along each axis its number among
the cells of that level. Leaves that touch differ by at most one level.
"""

import itertools
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh import lobatto
from rhoflow.mesh.blocks import Blocks, BoxBlock
from rhoflow.mesh.spectral import CurvedElements

DEEPEST = {1: 20, 2: 14, 3: 8}  # levels; the numbers of finer nodes could overflow
_SLIVER = 1e-9  # of a cell's width: an overlap that is only round-off


class Boxes(NamedTuple):
    """Parts of blocks, between (n, d) places among the cuts."""

    owners: Indices
    lows: Array
    highs: Array

    def take(self, rows: Any) -> "Boxes":
        return Boxes(*(part[rows] for part in self))


class Overlaps(NamedTuple):
    """Pairs of a box and a leaf, in the order of the boxes. What the two share spans
    (pairs, d, 2) places in the unit cube of each."""

    boxes: Indices
    leaves: Indices
    in_boxes: Array
    in_leaves: Array


class ForestMesh(CurvedElements):
    """Its last nodes *hang* on the face of a larger element. Their values are the sparse `hanging`
    matrix times those of the nodes before them."""

    hanging: Any


@dataclass(frozen=True)
class Forest:
    blocks: Blocks
    cuts: Array
    leaves: Indices

    @classmethod
    def of_roots(cls, blocks: Blocks, cuts: Array) -> "Forest":
        """Its leaves are the elements of `blocks.mesh`, in their order."""
        owners, intervals = blocks.intervals(cuts)
        numbers = intervals - blocks.firsts(cuts)[blocks.families[owners]]
        return cls(blocks, cuts, np.column_stack([owners, 0 * owners, numbers]))

    @property
    def levels(self) -> Indices:
        return self.leaves[:, 1]

    @cached_property
    def boxes(self) -> Boxes:
        return self._boxes(self.leaves)

    @cached_property
    def _firsts(self) -> Indices:
        return self.blocks.firsts(self.cuts)

    def intervals(self, cells: Indices) -> Indices:
        """(cells, d): those of the cuts that hold them."""
        return self._firsts[self.blocks.families[cells[:, 0]]] + (cells[:, 2:] >> cells[:, 1:2])

    def _boxes(self, cells: Indices) -> Boxes:
        intervals, parts = self.intervals(cells), 1 << cells[:, 1:2]
        starts, widths = self.cuts[intervals], np.diff(self.cuts)[intervals] / parts
        lows = starts + widths * (cells[:, 2:] % parts)
        return Boxes(cells[:, 0], lows, lows + widths)

    def _names(self, owners: Indices, places: Any, scale: int) -> Indices:
        """A number for each point, which is at whole `places` if a root is `scale` wide."""
        return self.blocks.name_points(owners, places, scale * np.diff(self._firsts))

    def refined(self, levels: Indices, shifts: Array) -> "Forest":
        """The coarsest forest that has these levels where the present leaves are, and along the way
        that (leaves, d) `shifts`, in their own widths, would take them within their blocks."""
        dim, corners = self.blocks.dim, _corners(self.blocks.dim)
        levels, lasts = levels.clip(0, DEEPEST[dim]), np.diff(self._firsts)[self.blocks.families]
        marks, found = np.empty((0, 1 + dim), int), list[tuple[Indices, Indices]]()
        for level in reversed(range(levels.max())):
            (rows,) = np.nonzero(levels == level + 1)
            cells = self.leaves[rows]
            while (is_larger := cells[:, 1] < level).any():
                rows = np.r_[rows[~is_larger], rows[is_larger].repeat(2**dim)]
                cells = np.vstack([cells[~is_larger], _children(cells[is_larger])])
            ways = shifts[rows] * 2.0 ** (level - self.levels[rows, None])
            stops = np.linspace(0, 1, 1 + int(np.ceil(2 * np.abs(ways).max(initial=0))))
            places = (cells[:, 2:] + 0.5) * 2.0 ** (level - cells[:, 1:2])
            places = np.floor(places + np.multiply.outer(stops, ways)).astype(int)
            places = places.clip(0, (lasts[cells[:, 0]] << level) - 1).reshape(-1, dim)
            owners = np.tile(cells[:, 0], len(stops))
            centres = np.unique(self._names(owners, 2 * places.T + 1, 2 << level))
            names, firsts = np.unique(
                self._names(marks[:, 0], marks[:, 1:].T, 1 << level), return_index=True
            )
            found.insert(0, (centres, names))
            # So that neighbours differ by one level, a halved cell marks the nearest vertex of the
            # level above, and all cells around a marked vertex are halved.
            marks = _each_with(marks[firsts], corners, 1)
            marks = np.vstack([marks, np.column_stack([owners, places + 1])])
            marks[:, 1:] >>= 1
        cells, leaves = Forest.of_roots(self.blocks, self.cuts).leaves, []
        for level, (centres, names) in enumerate(found):
            places = cells[:, 2:].T[..., None] + corners.T[:, None]
            is_halved = np.isin(self._names(cells[:, :1], places, 1 << level), names).any(axis=1)
            is_halved |= np.isin(
                self._names(cells[:, 0], 2 * cells[:, 2:].T + 1, 2 << level), centres
            )
            leaves.append(cells[~is_halved])
            cells = _children(cells[is_halved])
        return Forest(self.blocks, self.cuts, np.vstack([*leaves, cells]))

    def overlaps(self, boxes: Boxes) -> Overlaps:
        """The boxes may come from any cuts of the same blocks."""
        slack = _SLIVER * (boxes.highs - boxes.lows)
        rows: Indices = np.arange(len(boxes.owners))
        firsts = self.cuts.searchsorted(boxes.lows + slack, "right") - 1
        counts = self.cuts.searchsorted(boxes.highs - slack) - firsts
        cells: Indices = firsts - self._firsts[self.blocks.families[boxes.owners]]
        for axis in range(self.blocks.dim):
            repeats = counts[rows, axis]
            rows, cells = rows.repeat(repeats), cells.repeat(repeats, axis=0)
            cells[:, axis] += np.arange(len(rows)) - (repeats.cumsum() - repeats).repeat(repeats)
        cells = np.column_stack([boxes.owners[rows], 0 * rows, cells])
        order = (names := self._centres(self.leaves)).argsort()
        pairs = [np.empty((2, 0), int)]
        while len(cells):
            at, is_leaf = _find(names[order], self._centres(cells))
            pairs.append(np.array([rows[is_leaf], order[at[is_leaf]]]))
            rows, cells = rows[~is_leaf].repeat(2**self.blocks.dim), _children(cells[~is_leaf])
            _, lows, highs = self._boxes(cells)
            shared = np.minimum(highs, boxes.highs[rows]) - np.maximum(lows, boxes.lows[rows])
            meets = (shared > _SLIVER * np.minimum(highs - lows, slack[rows] / _SLIVER)).all(axis=1)
            rows, cells = rows[meets], cells[meets]
        rows, leaves = (both := np.hstack(pairs))[:, both[0].argsort(kind="stable")]
        one, other = boxes.take(rows), self.boxes.take(leaves)
        ends = np.stack([np.maximum(one.lows, other.lows), np.minimum(one.highs, other.highs)], 2)
        spans = (
            (ends - at.lows[..., None]) / (at.highs - at.lows)[..., None] for at in (one, other)
        )
        return Overlaps(rows, leaves, *spans)

    @cached_property
    def _fine(self) -> int:
        """The level at which the centres of all cells are vertices."""
        return int(self.levels.max()) + 1

    def _centres(self, cells: Indices) -> Indices:
        places = (2 * cells[:, 2:] + 1) << (self._fine - 1 - cells[:, 1:2])
        return self._names(cells[:, 0], places.T, 1 << self._fine)

    def _node_names(self, cells: Indices, degree: int) -> Indices:
        """(cells, nodes). Along an axis, a cell's inner nodes are counted from its centre, which
        no cell of another level shares."""
        dim, local = self.blocks.dim, np.arange(degree + 1)
        halves = (2 * cells[:, 2:, None] + (local > 0) + (local == degree)).swapaxes(0, 1)
        places = degree * (halves << (self._fine - 1 - cells[:, 1:2])) + local % degree
        shapes = 1 + degree * np.eye(dim, dtype=int)
        places = [at.reshape(-1, *shape) for at, shape in zip(places, shapes, strict=True)]
        names = self._names(cells[:, 0].reshape(-1, *[1] * dim), places, degree << self._fine)
        return names.reshape(len(cells), (degree + 1) ** dim)

    def mesh(self, degree: int) -> ForestMesh:
        from scipy import sparse

        dim, size = self.blocks.dim, (degree + 1) ** self.blocks.dim
        names, slots, elements = np.unique(
            self._node_names(self.leaves, degree), return_index=True, return_inverse=True
        )
        leaves, local = np.divmod(slots, size)
        # A node hangs if the face or edge of its leaf's parent that holds it has nodes itself.
        shares, probes = _in_parent(degree, dim)
        kinds = (self.leaves[:, 2:] & 1) @ 2 ** np.arange(dim)[::-1]
        kinds = size * kinds[leaves] + local
        parents = np.column_stack([self.leaves[:, :2] - [0, 1], self.leaves[:, 2:] >> 1])
        parents[self.levels == 0] = self.leaves[self.levels == 0]
        _, firsts, which = np.unique(self._centres(parents), return_index=True, return_inverse=True)
        around, exists = _find(names, self._node_names(parents[firsts], degree))
        hangs = (self.levels[leaves] > 0) & (probes[kinds] >= 0)
        hangs &= exists[which[leaves], probes[kinds]]

        order, count = hangs.argsort(kind="stable"), int((~hangs).sum())
        numbers = np.empty_like(order)
        numbers[order] = np.arange(len(order))
        rows = shares[kinds[hangs]]
        columns = numbers[around[which[leaves[hangs]].repeat(np.diff(rows.indptr)), rows.indices]]
        hanging = sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], count))

        owners, lows, highs = self.boxes.take(leaves[~hangs])
        nodes = lobatto.lobatto_rule(degree)[0][np.indices((degree + 1,) * dim).reshape(dim, -1).T]
        places = lows - self.blocks.families[owners] + (highs - lows) * nodes[local[~hangs]]
        points = self.blocks.place(owners, places)
        mesh = ForestMesh(
            np.vstack([points, hanging @ points]), numbers[elements].reshape(-1, size), degree
        )
        mesh.hanging = hanging
        if isinstance(self.blocks, BoxBlock):  # these are far quicker to find than in general
            sides = (self.boxes.highs - self.boxes.lows) * self.blocks.lengths
            mesh.stretches, mesh.cell_size = sides.prod(axis=1, keepdims=True), float(sides.max())
        return mesh


@cache
def _corners(dim: int) -> Indices:
    return np.array(list(itertools.product((0, 1), repeat=dim)))


def _each_with(rows: Indices, offsets: Indices, first: int) -> Indices:
    """Each row once for each offset, which is added to its columns from the `first` on."""
    return (rows[:, None] + np.pad(offsets, [(0, 0), (first, 0)])).reshape(-1, rows.shape[1])


def _children(cells: Indices) -> Indices:
    firsts = np.column_stack([cells[:, 0], cells[:, 1] + 1, 2 * cells[:, 2:]])
    return _each_with(firsts, _corners(cells.shape[1] - 2), 2)


def _find(ordered: Indices, wanted: Indices) -> tuple[Indices, np.ndarray]:
    """Where each wanted number is, and whether it is there at all."""
    at = ordered.searchsorted(wanted).clip(max=len(ordered) - 1)
    return at, ordered[at] == wanted


@cache
def _in_parent(degree: int, dim: int) -> tuple[Any, Indices]:
    """For each node of each child: the parent's basis functions there, and a node of the parent
    inside the same face or edge, or −1 at the parent's own corners and inside it."""
    from scipy import sparse

    local = np.indices((degree + 1,) * dim).reshape(dim, -1).T
    halves = _corners(dim)[:, None]
    places = (halves + lobatto.lobatto_rule(degree)[0][local]) / 2
    shares = lobatto.cube_basis(degree, places.reshape(-1, dim))
    is_at_end = local == degree * halves
    probes = np.where(is_at_end, local, 1) @ (degree + 1) ** np.arange(dim)[::-1]
    probes[is_at_end.all(axis=2) | ~is_at_end.any(axis=2)] = -1
    return sparse.csr_array(shares * (np.abs(shares) > 1e-12)), probes.ravel()
