"""Cubic B-splines between points and a block of a regular grid.

Points are given in the block's own coordinates, in which its nodes are whole numbers from 0.
"""

import math

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled


class ScatteredSplines:
    def __init__(self, points: Array, shape: tuple[int, ...]) -> None:
        firsts, weights = _stencils(points)
        strides = np.array([math.prod(shape[k + 1 :]) for k in range(len(shape))], np.uint64)
        self._shape, self._stencils = shape, (firsts @ strides, strides, weights)

    def spread(self, masses: Array) -> Array:
        return self.add(masses, np.zeros(self._shape))

    def add(self, masses: Array, block: Array) -> Array:
        _spread(*self._stencils, masses, block.reshape(-1))
        return block

    def gather(self, block: Array) -> Array:
        """The transpose of `spread`: the spline with these coefficients, at every point."""
        return _gather(*self._stencils, block.ravel())


class LatticeSplines:
    """The same for points that fill a lattice in order. It works along one axis at a time."""

    def __init__(self, points: Array, shape: tuple[int, ...]) -> None:
        self._shape, self._axes = shape, [_stencils(np.unique(axis)[:, None]) for axis in points.T]

    def spread(self, masses: Array) -> Array:
        for (firsts, weights), length in zip(self._axes, self._shape, strict=True):
            masses = _spread_rows(firsts, weights, masses.reshape(len(firsts), -1), length)
        return masses.reshape(self._shape)

    def gather(self, block: Array) -> Array:
        for (firsts, weights), length in zip(self._axes[::-1], self._shape[::-1], strict=True):
            block = _gather_rows(firsts, weights, block.reshape(-1, length).T.copy())
        return block.ravel()


def values_and_slopes(block: Array, points: Array) -> tuple[Array, Array]:
    """Of the spline with these coefficients."""
    strides = np.array([math.prod(block.shape[k + 1 :]) for k in range(block.ndim)], np.uint64)
    (firsts, weights), flat, t = _stencils(points), block.ravel(), points % 1
    firsts, slopes = firsts @ strides, np.empty(points.shape)
    for axis, at in enumerate(t.T):
        own, rest = weights.copy(), 1 - at
        rates = -rest * rest, at * (3 * at - 4), rest * (1 + 3 * at), at * at
        own[:, axis] = np.transpose(rates) / 2
        slopes[:, axis] = _gather(firsts, strides, own, flat)
    return _gather(firsts, strides, weights, flat), slopes


def _stencils(points: Array) -> tuple[Indices, Array]:
    """Along each axis, the first of a point's four nodes, and their weights."""
    cells = np.floor(points)
    return (cells - 1).astype(np.uint64), _spline_weights(np.ascontiguousarray(points - cells))


@compiled
def _spread_rows(firsts: Indices, weights: Array, rows: Array, length: int) -> Array:
    """Transposed, so that the next axis comes first."""
    sums = np.zeros((length, rows.shape[1]))
    for row in range(len(rows)):
        for a in range(4):
            at, weight = firsts[row, 0] + np.uint64(a), weights[row, 0, a]
            for column in range(rows.shape[1]):
                sums[at, column] += weight * rows[row, column]
    transposed = np.empty(sums.shape[::-1])
    for column in range(len(transposed)):
        for row in range(length):
            transposed[column, row] = sums[row, column]
    return transposed


@compiled
def _gather_rows(firsts: Indices, weights: Array, rows: Array) -> Array:
    values = np.empty((len(firsts), rows.shape[1]))
    for row in range(len(values)):
        at, (a, b, c, d) = firsts[row, 0], _last_axis(weights, row)
        for column in range(rows.shape[1]):
            near = a * rows[at, column] + b * rows[at + _ONE, column]
            far = c * rows[at + _TWO, column] + d * rows[at + _THREE, column]
            values[row, column] = near + far
    return values


_ONE, _TWO, _THREE = np.uint64(1), np.uint64(2), np.uint64(3)  # unsigned indices skip a branch


@compiled
def _spline_weights(offsets: Array) -> Array:
    weights = np.empty((*offsets.shape, 4))
    for point in range(len(offsets)):
        for axis, t in enumerate(offsets[point]):
            weights[point, axis, 0] = (1 - t) ** 3 / 6
            weights[point, axis, 1] = (4 + t * t * (3 * t - 6)) / 6
            weights[point, axis, 2] = (1 + 3 * t * (1 + t - t * t)) / 6
            weights[point, axis, 3] = t**3 / 6
    return weights


@compiled
def _add_row(grid: Array, at: int, scale: float, row: tuple[float, ...]) -> None:
    grid[at] += scale * row[0]
    grid[at + _ONE] += scale * row[1]
    grid[at + _TWO] += scale * row[2]
    grid[at + _THREE] += scale * row[3]


@compiled
def _dot_row(grid: Array, at: int, row: tuple[float, ...]) -> float:
    near = grid[at] * row[0] + grid[at + _ONE] * row[1]
    return near + (grid[at + _TWO] * row[2] + grid[at + _THREE] * row[3])


@compiled
def _last_axis(weights: Array, point: int) -> tuple[float, ...]:
    k = weights.shape[1] - 1
    return weights[point, k, 0], weights[point, k, 1], weights[point, k, 2], weights[point, k, 3]


@compiled
def _spread(firsts: Indices, strides: Indices, weights: Array, masses: Array, grid: Array) -> None:
    for point, mass in enumerate(masses):
        at, row = firsts[point], _last_axis(weights, point)
        if len(strides) == 1:
            _add_row(grid, at, mass, row)
            continue
        for a in range(4):
            plane, scale = at + np.uint64(a) * strides[0], mass * weights[point, 0, a]
            if len(strides) == 2:
                _add_row(grid, plane, scale, row)
                continue
            for b in range(4):
                _add_row(grid, plane + np.uint64(b) * strides[1], scale * weights[point, 1, b], row)


@compiled
def _gather(firsts: Indices, strides: Indices, weights: Array, grid: Array) -> Array:
    values = np.empty(len(firsts))
    for point, at in enumerate(firsts):
        row, total = _last_axis(weights, point), 0.0
        if len(strides) == 1:
            total = _dot_row(grid, at, row)
        elif len(strides) == 2:
            for a in range(4):
                total += weights[point, 0, a] * _dot_row(grid, at + np.uint64(a) * strides[0], row)
        else:
            for a in range(4):
                for b in range(4):
                    line = at + np.uint64(a) * strides[0] + np.uint64(b) * strides[1]
                    total += weights[point, 0, a] * weights[point, 1, b] * _dot_row(grid, line, row)
        values[point] = total
    return values
