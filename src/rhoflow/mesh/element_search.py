"""Finding the curved element that holds a point, and the point's place in it.

Only the elements' shapes are used, and not how they are joined, so they need not meet face to
face. The loops are written for 3D: a missing axis has one node, and every point is at 0 along it.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_helper
from rhoflow.mesh import lobatto
from rhoflow.mesh.box_tree import BoxTree

_ROUND_OFF = 1e-9  # of an element's width
_NEWTON_STEPS = 20
_NUMBERS_AT_ONCE = 2_000_000
_PLACE, _MISS, _VALUES, _SLOPES, _JACOBIAN, _ROWS = 0, 1, 2, 5, 8, 11  # of a kernel's scratch


class _Shapes(NamedTuple):
    points: Array  # (nodes, 3)
    elements: Indices
    counts: Indices  # of an element's nodes along each axis
    rule: Array  # the places of those nodes, and the leading coefficients of their polynomials
    # For each element, three rows of a matrix that takes offsets from its first node roughly to
    # places, and two rows between which that matrix puts the whole element.
    frames: Array
    boxes: Array  # (boxes, 2, 3) corners. Box k holds boxes 2k + 1 and 2k + 2
    leaves: Indices  # the elements in the last boxes


class ElementSearch:
    def __init__(self, points: Array, elements: Indices, degree: int) -> None:
        count, self._dim = len(elements), points.shape[1]
        runs = np.array_split(elements, 1 + 3 * elements.size // _NUMBERS_AT_ONCE)
        parts = zip(*(_bounds(degree, points[run]) for run in runs), strict=True)
        corners, frames = map(np.concatenate, parts)
        tree = BoxTree(corners.reshape(-1, self._dim), np.arange(2 * count).reshape(-1, 2))
        boxes = np.concatenate([np.stack(level, axis=1) for level in tree.levels])
        self._round_off = 1e-14 * float(np.abs(points).max())
        places = lobatto.lobatto_rule(degree)[0]
        leading = 1 / (places[:, None] - places + np.eye(degree + 1)).prod(axis=1)
        self._shapes = _Shapes(
            _in_3d(points), np.array(elements, np.int64, order="C"),
            np.where(np.arange(3) < self._dim, degree + 1, 1), np.array([places, leading]),
            frames, _in_3d(boxes), tree.leaves.astype(np.int64),
        )  # fmt: skip

    def find(self, points: Array, reach: float) -> tuple[Indices, Array, Array]:
        """As `SpectralMesh.find`."""
        points = _in_3d(points)
        elements, places = self._search(points, 0.0)
        outside, (lost,) = np.zeros(len(points)), np.nonzero(elements < 0)
        elements[lost], places[lost] = self._search(points[lost], reach + self._round_off)
        outside[lost] = np.abs(places[lost] - places[lost].clip(0, 1)).max(axis=1)
        outside[elements < 0] = np.inf
        return elements.clip(0), places[:, : self._dim].clip(0, 1), outside

    def _search(self, points: Array, reach: float) -> tuple[Indices, Array]:
        elements, places = np.full(len(points), -1), np.zeros_like(points)
        stack, scratch = np.empty(64, np.int64), np.zeros((_ROWS, max(3, self._shapes.counts[0])))
        _search(self._shapes, points, reach, stack, scratch, elements, places)
        return elements, places


def _in_3d(points: Array) -> Array:
    padded = np.zeros((*points.shape[:-1], 3))
    padded[..., : points.shape[-1]] = points
    return padded


def _bounds(degree: int, nodes: Array) -> tuple[Array, Array]:
    """The corners of each element's box, and its frame. It lies within its control points' hull."""
    count, _, dim = nodes.shape
    offsets = (nodes - nodes[:, :1]).swapaxes(1, 2).reshape(count * dim, -1)
    controls = lobatto.along([lobatto.to_bernstein(degree, 1)] * dim, offsets)
    controls = controls.reshape(count, dim, -1)
    steps = np.indices((degree + 1,) * dim).reshape(dim, -1).T
    sides = controls @ (1.0 * (steps == degree) - (steps == 0)) / (degree + 1) ** (dim - 1)
    inverses, frames = np.linalg.inv(sides), np.zeros((count, 5, 3))
    frames[:, :dim, :dim], frames[:, 3:, :dim] = inverses, _ranges(inverses @ controls)
    return nodes[:, :1] + _ranges(controls), frames


def _ranges(values: Array) -> Array:
    """(n, 2, d) bounds of (n, d, many) values, with room for round-off."""
    values = np.ascontiguousarray(np.moveaxis(values, 2, 0))  # short last axes reduce slowly
    low, high = values.min(axis=0), values.max(axis=0)
    return np.stack([low - _ROUND_OFF * (high - low), high + _ROUND_OFF * (high - low)], axis=1)


@kernel
def _search(
    shapes: _Shapes, points: Array, reach: float, stack: Indices, scratch: Array,
    elements: Indices, places: Array,
) -> None:  # fmt: skip
    """Each point's nearest element within `reach`, or its holder if that is 0."""
    inner, place, miss = len(shapes.boxes) - len(shapes.leaves), scratch[_PLACE], scratch[_MISS]
    for n in range(len(points)):
        point, least = points[n], reach**2
        stack[0], size, tried = 0, 1, -1
        while size:
            size -= 1
            box = stack[size]
            if box < inner:
                near, far = 2 * box + 1, 2 * box + 2
                to_near, to_far = _gap(shapes.boxes, near, point), _gap(shapes.boxes, far, point)
                if to_far < to_near:
                    near, far, to_near, to_far = far, near, to_far, to_near
                stack[size] = far
                size += to_far <= least
                stack[size] = near
                size += to_near <= least
                continue
            element = shapes.leaves[box - inner]
            if element == tried or _gap(shapes.boxes, box, point) > least:
                continue
            tried = element
            if not _start(shapes, element, point, place) and not reach:
                continue
            is_inside = _invert(shapes, element, point, scratch) <= _ROUND_OFF
            square = miss[0] ** 2 + miss[1] ** 2 + miss[2] ** 2
            if is_inside or (reach and square < least):
                elements[n], least = element, square
                for k in range(3):
                    places[n, k] = place[k]
                if is_inside:
                    break


@kernel_helper
def _gap(boxes: Array, box: int, point: Array) -> float:
    """The square of the distance."""
    total = 0.0
    for k in range(3):
        total += max(boxes[box, 0, k] - point[k], point[k] - boxes[box, 1, k], 0.0) ** 2
    return total


@kernel_helper
def _start(shapes: _Shapes, element: int, point: Array, place: Array) -> bool:
    """Guesses the place, and says whether the element's frame holds the point."""
    frame, origin = shapes.frames[element], shapes.points[shapes.elements[element, 0]]
    holds = True
    for k in range(3):
        along = 0.0
        for j in range(3):
            along += frame[k, j] * (point[j] - origin[j])
        holds &= frame[3, k] <= along <= frame[4, k]
        place[k] = along + (0.5 - (frame[3, k] + frame[4, k]) / 2) * (shapes.counts[k] > 1)
    return holds


@kernel_helper
def _invert(shapes: _Shapes, element: int, point: Array, scratch: Array) -> float:
    """Newton's method, which never leaves the unit cube except for its result. Returns how far
    outside that is."""
    place, miss, jacobian = scratch[_PLACE], scratch[_MISS], scratch[_JACOBIAN:]
    excess = math.inf
    for _ in range(_NEWTON_STEPS):
        for k in range(3):
            place[k] = min(max(place[k], 0.0), 1.0)
        _linearise(shapes, element, point, scratch)
        volume = _volume(jacobian[0], jacobian[1], jacobian[2])
        if not abs(volume) > 0:
            return math.inf
        change = excess = 0.0
        for k in range(3):
            new = place[k] + _volume(miss, jacobian[(k + 1) % 3], jacobian[(k + 2) % 3]) / volume
            inside = min(max(new, 0.0), 1.0)
            change, excess = max(change, abs(inside - place[k])), max(excess, abs(new - inside))
            place[k] = new
        if change < 1e-7:  # its square is round-off
            return excess
    return max(excess, change)


@kernel_helper
def _volume(a: Array, b: Array, c: Array) -> float:
    return (
        a[0] * (b[1] * c[2] - b[2] * c[1])
        + a[1] * (b[2] * c[0] - b[0] * c[2])
        + a[2] * (b[0] * c[1] - b[1] * c[0])
    )


@kernel_helper
def _linearise(shapes: _Shapes, element: int, point: Array, scratch: Array) -> None:
    """The miss at the place, and the Jacobian, with a row for each of the cube's axes."""
    values, slopes, jacobian = scratch[_VALUES:], scratch[_SLOPES:], scratch[_JACOBIAN:]
    counts, rule, nodes = shapes.counts, shapes.rule, shapes.elements[element]
    for k in range(3):
        for a in range(counts[k]):
            value, slope = rule[1, a] if counts[k] > 1 else 1.0, 0.0
            for b in range(counts[k]):
                if b != a:
                    factor = scratch[_PLACE, k] - rule[0, b]
                    value, slope = value * factor, slope * factor + value
            values[k, a], slopes[k, a] = value, slope
    for j in range(3):
        origin, node = shapes.points[nodes[0], j], 0
        total = first = second = third = 0.0
        for a in range(counts[0] if counts[j] > 1 else 0):
            plane = across = up = 0.0
            for b in range(counts[1]):
                line = rise = 0.0
                for c in range(counts[2]):
                    offset = shapes.points[nodes[node], j] - origin
                    line, rise = line + values[2, c] * offset, rise + slopes[2, c] * offset
                    node += 1
                plane, across = plane + values[1, b] * line, across + slopes[1, b] * line
                up += values[1, b] * rise
            total, first = total + values[0, a] * plane, first + slopes[0, a] * plane
            second, third = second + values[0, a] * across, third + values[0, a] * up
        scratch[_MISS, j] = point[j] - origin - total
        jacobian[0, j], jacobian[1, j], jacobian[2, j] = first, second, third
        jacobian[j, j] += counts[j] == 1
