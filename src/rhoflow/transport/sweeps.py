"""The compiled loops of laguerre.py: over sites to build cells, and over pieces to integrate."""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_no_nan, kernel_no_nan_inlined
from rhoflow.transport.polytopes import FACE, Axes, clip, integrate, set_box, set_simplex
from rhoflow.transport.tree import LEAF, least_in_node

_GRAZING = 1e-13  # a cut no deeper than this is round-off where many cells meet


@kernel_no_nan_inlined
def _cuts(
    corners: Array, count: int, sites: Array, potentials: Array, i: int, j: int, axes: Axes
) -> bool:
    """Whether site j beats site i at any vertex, and by how much. The origin is at site i."""
    dim, most = len(axes), 0.0
    own, other = np.uint64(i), np.uint64(j)  # spares the test for a negative index
    x, y = sites[other, 0] - sites[own, 0], sites[other, 1] - sites[own, 1]
    z = sites[other, 2] - sites[own, 2] if dim == 3 else 0.0
    offset = 0.5 * (potentials[other] - potentials[own] - x * x - y * y - z * z)
    for v in range(count):
        excess = offset + x * corners[v, 0] + y * corners[v, 1]
        if dim == 3:
            excess += z * corners[v, 2]
        corners[v, dim + 1] = excess
        most = max(most, excess)
    return most > _GRAZING * (abs(x) + abs(y) + abs(z))


@kernel_no_nan_inlined
def _move_origin(corners: Array, count: int, sites: Array, i: int, axes: Axes) -> None:
    for v in range(count):
        for k in range(len(axes)):
            corners[v, k] -= sites[i, k]


@kernel_no_nan_inlined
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
        own = 1e-13 + 1e-14 * abs(potentials[i]) - potentials[i]  # with a margin for round-off
        for k in range(len(axes)):
            own += corners[v, k] ** 2
            corners[count, k] = corners[v, k] + sites[i, k]
        if least_in_node(tree, node, corners, count, len(axes)) < own:
            return True
    return False


@kernel_no_nan
def build_cells(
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
    vertices: Array,
    lowest: Array,
    corners: Array,
    graph: Indices,
    tried: Indices,
    slots: Indices,
    stack: Indices,
    axes: Axes,
) -> int:
    """Returns the number of vertices, or −1 if the arrays are too short."""
    leaves, used, found = len(tree) // 2, 0, 0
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
            if top == 0 or count == 0:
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
            if max(used + len(axes), found) >= len(neighbours):
                return -1
            lowest[found], is_first = -potentials[i], True
            for k in range(len(axes)):
                vertices[found, k] = corners[v, k] + sites[i, k]
                lowest[found] += corners[v, k] ** 2
                j = graph[v, FACE, k]
                if j >= 0:
                    is_first &= i < j
                    if slots[j] < 0:
                        slots[j], neighbours[used] = used, j
                        used += 1
                    graph[v, FACE, k] = slots[j]
            found += is_first
        starts[i + 1] = used
        integrate(corners, graph, count, moments[i], faces, axes)
    return found


@kernel_no_nan_inlined
def _walk(
    pieces: Array,
    piece: int,
    sites: Array,
    potentials: Array,
    starts: Indices,
    neighbours: Indices,
    i: int,
    axes: Axes,
) -> int:
    """The cell that holds a piece's centroid, by descent from cell i."""
    for _ in range(len(sites)):
        best, most = i, 0.0
        for entry in range(starts[i], starts[i + 1]):
            j = neighbours[entry]
            gain = potentials[j] - potentials[i]
            for k in range(len(axes)):
                centre = 0.0
                for v in range(len(axes) + 1):
                    centre += pieces[k, v, piece] * (1 / (len(axes) + 1))
                gain += (sites[j, k] - sites[i, k]) * (2 * centre - sites[i, k] - sites[j, k])
            if gain > most and starts[j] < starts[j + 1]:
                best, most = j, gain
        if best == i:
            break
        i = best
    return i


@kernel_no_nan
def integrate_pieces(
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
    while home < len(sites) - 1 and starts[home + 1] == 0:
        home += 1
    for piece in range(pieces.shape[2]):
        # Start from a cell that the last piece met, and spread across the faces that cut this one.
        queue[0], queued[home], waiting, is_lost = home, piece, 1, True
        while waiting:
            waiting -= 1
            i = queue[waiting]
            if starts[i] == starts[i + 1] and i != home:  # an empty cell, met by round-off
                continue
            count = set_simplex(corners, graph, pieces, piece, axes)
            _move_origin(corners, count, sites, i, axes)
            for entry in range(starts[i], starts[i + 1]):
                if _cuts(corners, count, sites, potentials, i, neighbours[entry], axes):
                    count = clip(corners, graph, count, entry, axes)
                    if count == 0:
                        break
            if count == 0:
                if is_lost:
                    queued[home] = -1
                    home = _walk(pieces, piece, sites, potentials, starts, neighbours, home, axes)
                    queue[0], queued[home], waiting, is_lost = home, piece, 1, False
                continue
            is_lost = False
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
