"""Laguerre cells in 2D and 3D, and exact integrals of a piecewise-linear density over them.

Site i's cell is where |x − y_i|² − ψ_i is least. Pieces are an (n, d + 1, d + 1) array: the
coordinates of each simplex's vertices, then the density there.
"""

from dataclasses import dataclass

import numpy as np

from rhoflow.model.checks import Array, Indices
from rhoflow.transport.compiled import inlined, kernel
from rhoflow.transport.measures import Atoms
from rhoflow.transport.polytopes import FACE, Axes, clip, integrate, set_box, set_simplex
from rhoflow.transport.tree import LEAF, MAX_DEPTH, build_tree, least_in_node

_OUT_OF_ROOM, _EMPTY_CELL = -1, -2


@dataclass
class Integrals:
    moments: Array  # (sites, 2 + d): ∫ρ, ∫|x − y|²ρ and ∫(x − y)ρ over the cell of each site y
    faces: Array  # ∫ρ over the face towards each of `Cells.neighbours`

    @property
    def masses(self) -> Array:
        return self.moments[:, 0]

    @property
    def costs(self) -> Array:
        return self.moments[:, 1]

    @property
    def offsets(self) -> Array:
        """From each site to its cell's barycentre."""
        return self.moments[:, 2:] / self.masses.clip(1e-300)[:, None]


@dataclass
class Cells:
    sites: Array
    potentials: Array
    starts: Indices  # site i's neighbours are neighbours[starts[i]:starts[i + 1]]
    neighbours: Indices
    uniform: Integrals  # of density 1 on the box

    def integrate(self, pieces: Array) -> Integrals:
        return self._sweep(pieces, room=0)[0]

    def fragments(self, pieces: Array) -> tuple[Indices, Atoms]:
        """For each intersection of a piece with a cell, the cell, and its mass as one atom."""
        count = self._sweep(pieces, room=0)[1]
        owners, moments = self._sweep(pieces, room=count)[2:]
        owners, moments = owners[moments[:, 0] > 0], moments[moments[:, 0] > 0]
        return owners, Atoms(self.sites[owners] + moments[:, 2:] / moments[:, :1], moments[:, 0])

    def _sweep(self, pieces: Array, room: int) -> tuple[Integrals, int, Indices, Array]:
        count, dim = self.sites.shape
        integrals = Integrals(np.zeros((count, 2 + dim)), np.zeros(len(self.neighbours)))
        owners, fragments = np.zeros(room, int), np.zeros((room, 2 + dim))
        found = _integrate_pieces(
            pieces, self.sites, self.potentials, self.starts, self.neighbours,
            integrals.moments, integrals.faces, owners, fragments,
            *_workspace(count, dim), np.empty(count, int), tuple(range(dim)),
        )  # fmt: skip
        return integrals, found, owners, fragments


def find_cells(sites: Array, potentials: Array, box: Array, hint: Cells | None) -> Cells | None:
    """The cells within a (2, d) box, or None if one is empty. `hint` has similar neighbours."""
    count, dim = sites.shape
    tree, starts = build_tree(sites, potentials), np.zeros(count + 1, int)
    hints = (hint.starts, hint.neighbours) if hint else (starts.copy(), starts[:0])
    room, used = 7 * (dim - 1) ** 2 * count, _OUT_OF_ROOM
    while used == _OUT_OF_ROOM:
        neighbours, moments, faces = np.empty(room, int), np.zeros((count, 2 + dim)), np.zeros(room)
        used = _build_cells(
            sites, potentials, tree, box, *hints, starts, neighbours, moments, faces,
            *_workspace(count, dim), np.empty(count, int), np.empty(MAX_DEPTH, int),
            tuple(range(dim)),
        )  # fmt: skip
        room *= 2
    if used == _EMPTY_CELL:
        return None
    return Cells(sites, potentials, starts, neighbours[:used], Integrals(moments, faces[:used]))


def _workspace(count: int, dim: int) -> tuple[Array, Indices, Indices]:
    """Room for a polytope with a face for every site, in mid-clip, and a mark for each site."""
    room = 8 * (count + 8)
    return np.empty((room, dim + 2)), np.empty((room, 2, dim), int), np.full(count, -1)


@inlined
def _cuts(
    corners: Array, count: int, sites: Array, potentials: Array, i: int, j: int, axes: Axes
) -> bool:
    """Whether site j beats site i at any vertex, and by how much. The origin is at site i."""
    dim = len(axes)
    offset, most = potentials[j] - potentials[i], 0.0
    x, y = sites[j, 0] - sites[i, 0], sites[j, 1] - sites[i, 1]
    z = sites[j, 2] - sites[i, 2] if dim == 3 else 0.0
    offset = 0.5 * (offset - x * x - y * y - z * z)
    for v in range(count):
        excess = offset + x * corners[v, 0] + y * corners[v, 1]
        if dim == 3:
            excess += z * corners[v, 2]
        corners[v, dim + 1] = excess
        most = max(most, excess)
    return most > 0


@inlined
def _move_origin(corners: Array, count: int, sites: Array, i: int, axes: Axes) -> None:
    for v in range(count):
        for k in range(len(axes)):
            corners[v, k] -= sites[i, k]


@inlined
def _may_cut(
    corners: Array,
    count: int,
    sites: Array,
    potentials: Array,
    i: int,
    tree: Array,
    node: int,
    axes: Axes,
) -> bool:
    for v in range(count):
        own = 1e-13 - potentials[i]  # with a margin for round-off
        for k in range(len(axes)):
            own += corners[v, k] ** 2
            corners[count, k] = corners[v, k] + sites[i, k]
        if least_in_node(tree, node, corners, count, len(axes)) < own:
            return True
    return False


@kernel
def _build_cells(
    sites: Array,
    potentials: Array,
    tree: Array,
    box: Array,
    hint_starts: Indices,
    hints: Indices,
    starts: Indices,
    neighbours: Indices,
    moments: Array,
    faces: Array,
    corners: Array,
    graph: Indices,
    tried: Indices,
    slots: Indices,
    stack: Indices,
    axes: Axes,
) -> int:
    leaves, used = len(tree) // 2, 0
    for i in range(len(sites)):
        count = set_box(corners, graph, box, axes)
        _move_origin(corners, count, sites, i, axes)
        tried[i] = i
        # The site's own leaf is on top of the stack, over the siblings of its ancestors.
        leaf, top = leaves + i // LEAF, 0
        while leaf >> top > 1:
            top += 1
        for level in range(top):
            stack[top - 1 - level] = (leaf >> level) ^ 1
        stack[top] = leaf
        top += 1
        first, last, hinted = hint_starts[i], hint_starts[i + 1], True
        while True:
            for entry in range(first, last):
                j = hints[entry] if hinted else entry
                if tried[j] != i and _cuts(corners, count, sites, potentials, i, j, axes):
                    count = clip(corners, graph, count, j, axes)
                tried[j], slots[j] = i, -1
            if count == 0:
                return _EMPTY_CELL
            if top == 0:
                break
            top -= 1
            node, first, last, hinted = stack[top], 0, 0, False
            if not _may_cut(corners, count, sites, potentials, i, tree, node, axes):
                continue
            if node >= leaves:
                first = (node - leaves) * LEAF
                last = min(first + LEAF, len(sites))
            else:
                left = least_in_node(tree, 2 * node, corners, count, len(axes))
                right = least_in_node(tree, 2 * node + 1, corners, count, len(axes))
                stack[top], stack[top + 1] = 2 * node + (left < right), 2 * node + (left >= right)
                top += 2
        for v in range(count):
            for k in range(len(axes)):
                j = graph[v, FACE, k]
                if j >= 0:
                    if slots[j] < 0:
                        if used == len(neighbours):
                            return _OUT_OF_ROOM
                        slots[j], neighbours[used] = used, j
                        used += 1
                    graph[v, FACE, k] = slots[j]
        starts[i + 1] = used
        integrate(corners, graph, count, moments[i], faces, axes)
    return used


@kernel
def _integrate_pieces(
    pieces: Array,
    sites: Array,
    potentials: Array,
    starts: Indices,
    neighbours: Indices,
    moments: Array,
    faces: Array,
    owners: Indices,
    fragments: Array,
    corners: Array,
    graph: Indices,
    queued: Indices,
    queue: Indices,
    axes: Axes,
) -> int:
    dim, home, found = len(axes), np.int64(0), 0
    for piece in range(len(pieces)):
        for _ in range(len(sites)):  # walk to the cell that holds the centroid
            for k in range(dim):
                total = 0.0
                for v in range(dim + 1):
                    total += pieces[piece, v, k]
                corners[0, k] = total * (1 / (dim + 1)) - sites[home, k]
            before = home
            for entry in range(starts[home], starts[home + 1]):
                if _cuts(corners, np.int64(1), sites, potentials, home, neighbours[entry], axes):
                    home = neighbours[entry]
                    break
            if home == before:
                break
        queue[0], queued[home], waiting = home, piece, 1
        while waiting:  # then spread across the faces that cut the piece
            waiting -= 1
            i = queue[waiting]
            count = set_simplex(corners, graph, pieces, piece, axes)
            _move_origin(corners, count, sites, i, axes)
            for entry in range(starts[i], starts[i + 1]):
                if _cuts(corners, count, sites, potentials, i, neighbours[entry], axes):
                    count = clip(corners, graph, count, entry, axes)
            for v in range(count):
                for k in range(dim):
                    entry = graph[v, FACE, k]
                    if entry >= 0 and queued[neighbours[entry]] != piece:
                        queue[waiting], queued[neighbours[entry]] = neighbours[entry], piece
                        waiting += 1
            totals = moments[i]
            if len(owners):
                owners[found], totals = i, fragments[found]
            integrate(corners, graph, count, totals, faces, axes)
            found += 1
    return found
