"""Neurons sorted into strips, and along each strip, in blocks of eight.

Up to two axes are cut into strips and a third into fine bins, so the neurons near a point lie in a
few runs of blocks. Row `block * dim + axis` of `rows` holds one coordinate of a block's neurons.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.core.lanes import (
    WIDTH,
    Lanes,
    any_below,
    empty_rows,
    load,
    magnitude,
    root,
    spread,
    store,
)

_BATCH = 8
_NEURONS_PER_CUBE = 16  # as wide as a strip; thinner strips waste more at their ends than they save


class Cut(NamedTuple):
    """One axis in equal parts. The first and the last also take whatever lies beyond them."""

    axis: int
    low: float
    width: float
    inverse_width: float
    parts: int


class Cells(NamedTuple):
    dim: int
    outer: Cut
    inner: Cut
    bins: Cut
    rows: Array
    slots: Indices  # each neuron's place: block * WIDTH + lane
    starts: Indices  # each bin's first slot, and after a strip's bins, that strip's end
    found: Indices  # the blocks that `find` returned


def make_cells(bounds: Array, neurons: int, reach: float) -> Cells:
    """Room for neurons that mostly lie within `bounds`, to be searched within about `reach`."""
    extents = np.maximum(bounds[:, 1] - bounds[:, 0], reach)
    along, *across = np.argsort(-extents, kind="stable")[:3]
    used = extents[[along, *across]]
    width = max((used.prod() * _NEURONS_PER_CUBE / neurons) ** (1 / len(used)), reach / 4)

    def cut(axis: int, parts: int) -> Cut:
        size = float(extents[axis] / parts)
        return Cut(int(axis), float(bounds[axis, 0]), size, 1 / size, parts)

    strips = [cut(axis, max(1, min(round(extents[axis] / width), neurons))) for axis in across]
    inner, outer = [*strips, cut(along, 1), cut(along, 1)][:2]
    strip_count = outer.parts * inner.parts
    bins = cut(along, 1 + neurons // strip_count)
    blocks = neurons // WIDTH + strip_count + 1
    return Cells(
        len(bounds),
        outer,
        inner,
        bins,
        rows=empty_rows(blocks * len(bounds)),
        slots=np.empty(neurons, np.int64),
        starts=np.zeros(strip_count * (bins.parts + 1), np.int64),
        found=np.empty(blocks + _BATCH, np.int64),
    )


def most_blocks(cells: Cells) -> int:
    return len(cells.rows) // cells.dim


@kernel_inlined
def _part(cut: Cut, coordinate: float) -> int:
    position = (coordinate - cut.low) * cut.inverse_width
    position = position if position > 0 else 0.0  # NaN too
    return int(position if position < cut.parts - 1 else cut.parts - 1.0)


@kernel_inlined
def _gap(cut: Cut, part: int, coordinate: float) -> float:
    """A lower bound on the distance along the axis to anything in the part."""
    offset = min(max(coordinate - cut.low, 0.0), cut.parts * cut.width) - (part + 0.5) * cut.width
    return max(abs(offset) - cut.width / 2, 0.0)


@kernel_inlined
def count_blocks(cells: Cells) -> int:
    return (cells.starts[len(cells.starts) - 1] + WIDTH - 1) // WIDTH


@kernel
def sort(cells: Cells, positions: Array) -> None:
    outer, inner, bins, starts, slots = (
        cells.outer,
        cells.inner,
        cells.bins,
        cells.starts,
        cells.slots,
    )
    for key in range(len(starts)):
        starts[key] = 0
    for i in range(len(positions)):
        strip = _part(outer, positions[i, outer.axis]) * inner.parts
        strip += _part(inner, positions[i, inner.axis])
        slots[i] = strip * (bins.parts + 1) + _part(bins, positions[i, bins.axis])
        starts[slots[i]] += 1
    end = 0
    for strip in range(outer.parts * inner.parts):
        for key in range(strip * (bins.parts + 1), (strip + 1) * (bins.parts + 1)):
            end += starts[key]
            starts[key] = end
        for axis in range(cells.dim):
            store(cells.rows, end // WIDTH * cells.dim + axis, spread(np.nan))
        end += -end % WIDTH
    for i in range(len(positions)):
        starts[slots[i]] -= 1
        slots[i] = slot = starts[slots[i]]
        for axis in range(cells.dim):
            cells.rows[slot // WIDTH * cells.dim + axis, slot % WIDTH] = positions[i, axis]


@kernel_inlined
def unsort(cells: Cells, positions: Array) -> None:
    for i in range(len(positions)):
        slot = cells.slots[i]
        for axis in range(cells.dim):
            positions[i, axis] = cells.rows[slot // WIDTH * cells.dim + axis, slot % WIDTH]


# The functions below take `dim` so that a caller can make it a constant, which unrolls their loops.


@kernel_inlined
def squared_distances(cells: Cells, dim: int, block: int, points: Array, point: int) -> Lanes:
    offsets = points[point, 0] - load(cells.rows, block * dim)
    squares = offsets * offsets
    for axis in range(1, dim):
        offsets = points[point, axis] - load(cells.rows, block * dim + axis)
        squares += offsets * offsets
    return squares


@kernel_inlined
def distances(cells: Cells, dim: int, block: int, points: Array, point: int) -> Lanes:
    if dim == 1:
        return magnitude(points[point, 0] - load(cells.rows, block))
    return root(squared_distances(cells, dim, block, points, point))


@kernel_inlined
def _list_run(cells: Cells, strip: int, coordinate: float, reach: float, count: int) -> int:
    key = strip * (cells.bins.parts + 1)
    first = cells.starts[np.uint64(key + _part(cells.bins, coordinate - reach))] // WIDTH
    end = cells.starts[np.uint64(key + _part(cells.bins, coordinate + reach) + 1)]
    length, listed = (end + WIDTH - 1) // WIDTH - first, 0
    while True:  # in whole batches, since a loop of varying length would be mispredicted
        for k in range(_BATCH):
            cells.found[np.uint64(count + listed + k)] = first + listed + k
        listed += _BATCH
        if listed >= length:
            return count + length


@kernel_inlined
def find(cells: Cells, dim: int, points: Array, point: int, radius: float, margin: float) -> int:
    """List blocks, among them all with a neuron within `radius` of the point; return how many.

    No neuron may have moved further than `margin` since the last sort.
    """
    outer, inner, reach, count = cells.outer, cells.inner, radius + margin, 0
    if dim == 1:
        return _list_run(cells, 0, points[point, 0], reach, 0)
    u, v, w = points[point, outer.axis], points[point, inner.axis], points[point, cells.bins.axis]
    first, last = (_part(outer, u - reach), _part(outer, u + reach)) if dim > 2 else (0, 0)
    for a in range(first, last + 1):
        room = reach * reach - (_gap(outer, a, u) ** 2 if dim > 2 else 0.0)
        for b in range(_part(inner, v - reach), _part(inner, v + reach) + 1):
            chord = math.sqrt(max(room - _gap(inner, b, v) ** 2, 0.0))
            count = _list_run(cells, a * inner.parts + b, w, chord, count)
    if dim == 2:
        return count
    kept = 0  # in more dimensions most of these blocks are out of reach
    for k in range(count):
        cells.found[kept] = block = cells.found[k]
        kept += any_below(squared_distances(cells, dim, block, points, point), radius * radius)
    return kept
