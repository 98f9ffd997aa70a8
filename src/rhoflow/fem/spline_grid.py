"""A regular grid that point masses are spread onto, and gathered from, with cubic B-splines."""

import math
from collections.abc import Iterable

import numpy as np
from mpi4py import MPI

from rhoflow.fem.compiling import compiled
from rhoflow.fem.slab_fft import SlabFFT, fast_length
from rhoflow.model.checks import Array, Indices
from rhoflow.model.limits import require_memory
from rhoflow.parallel import together

_BYTES_PER_POINT = 48


class SplineGrid:
    """Covers `bounds` and `margin` beyond, with a period longer by `padding`. Collective.

    The lower corner of `bounds` is a grid point. A 1D grid is held as a single row.
    """

    def __init__(
        self, comm: MPI.Intracomm, bounds: Array, spacing: Array, margin: float, padding: Array
    ) -> None:
        self.comm, self.spacing, self.dim = comm, spacing, len(spacing)
        extra = np.ceil(margin / spacing - 1e-9) + 2
        counts = np.ceil(np.diff(bounds)[:, 0] / spacing - 1e-9) + 1 + 2 * extra
        lengths = counts + np.ceil(padding / spacing)
        require_memory(
            _BYTES_PER_POINT * lengths.prod() / comm.size,
            "the convolution's grid",
            "use a wider kernel or a smaller domain",
        )
        self.origin = bounds[:, 0] - extra * spacing
        row = (1,) * (self.dim == 1)
        period = tuple(fast_length(int(length)) for length in lengths)
        self.fft = SlabFFT(comm, (*row, *map(int, counts)), row + period)
        self.cell_volume = float(spacing.prod())

    def angles(self) -> list[Array]:
        return self.fft.angles()[-self.dim :]

    def slab_axes(self, fft: SlabFFT) -> list[Array]:
        """The indices along each axis of this rank's slab."""
        axes = [np.arange(float(count)) for count in fft.shape]
        axes[0] = axes[0][fft.rows]
        return axes[1:] if self.dim == 1 and len(axes[0]) else axes[: self.dim]

    @property
    def slab_shape(self) -> tuple[int, ...]:
        return (self.fft.rows.stop - self.fft.rows.start, *self.fft.shape[1:])


class Window:
    """The part of a grid that a rank's `points` touch, and its traffic with the slabs."""

    def __init__(self, grid: SplineGrid, points: Array) -> None:
        self._grid, self._comm, self._slab_shape = grid, grid.comm, grid.slab_shape
        low, high = np.zeros(len(grid.fft.shape), int), np.array(grid.fft.shape)
        firsts = self._locate(points)[0]
        assert ((firsts >= 0) & (firsts + 4 <= high[-grid.dim :])).all(), "a point is off the grid"
        if self._comm.size > 1 and len(points):
            low[-grid.dim :], high[-grid.dim :] = firsts.min(axis=0), firsts.max(axis=0) + 4
        elif self._comm.size > 1:
            high = low
        self._low, self._shape = low[-grid.dim :], tuple(high - low)
        strides = [math.prod(self._shape[k + 1 :]) for k in range(len(low))]
        self._strides = np.array(strides[-grid.dim :], np.uint64)
        self._stencils = self._stencils_of(points)

        bounds, rows = grid.fft.row_bounds, grid.fft.rows
        self._window_counts = np.diff(bounds.clip(low[0], high[0])) * math.prod(self._shape[1:])
        self._overlaps = []  # of this rank's slab with each rank's window
        for start, stop in self._comm.allgather((low, high)):
            top, bottom = np.clip([start[0], stop[0]], rows.start, rows.stop) - rows.start
            self._overlaps.append((slice(top, bottom), *map(slice, start[1:], stop[1:])))
        self._slab_counts = [math.prod(s.stop - s.start for s in box) for box in self._overlaps]

    def _locate(self, points: Array) -> tuple[Indices, Array]:
        cells, offsets = np.divmod((points - self._grid.origin) / self._grid.spacing, 1)
        return cells.astype(np.int64) - 1, offsets

    def _stencils_of(self, points: Array) -> tuple[Indices, Indices, Array]:
        firsts, offsets = self._locate(points)
        places = (firsts - self._low).astype(np.uint64) @ self._strides
        return places, self._strides, _spline_weights(np.ascontiguousarray(offsets))

    def spread(self, masses: Array) -> Array:
        """The slab, with the masses of the first `len(masses)` points of every rank on it."""
        window = np.zeros(self._shape)
        _spread(*self._stencils, masses, window.reshape(-1))
        return self._to_slab(window)

    def spread_others(self, batches: Iterable[tuple[Array, Array]]) -> Array:
        """The same for batches of other points and their masses, in the window's box."""
        window = np.zeros(self._shape)
        with together(self._comm):
            for points, masses in batches:
                _spread(*self._stencils_of(points), masses, window.reshape(-1))
        return self._to_slab(window)

    def _to_slab(self, window: Array) -> Array:
        if self._comm.size == 1:
            return window
        received, slab = np.empty(sum(self._slab_counts)), np.zeros(self._slab_shape)
        self._comm.Alltoallv((window, self._window_counts), (received, self._slab_counts))
        start = 0
        for box, count in zip(self._overlaps, self._slab_counts, strict=True):
            slab[box] += received[start : start + count].reshape(slab[box].shape)
            start += count
        return slab

    def gather(self, slab: Array) -> Array:
        """The transpose of `spread`: the spline with these coefficients, at every point."""
        if self._comm.size == 1:
            window = slab.ravel()
        else:
            sent = np.concatenate([slab[box].ravel() for box in self._overlaps])
            window = np.empty(math.prod(self._shape))
            self._comm.Alltoallv((sent, self._slab_counts), (window, self._window_counts))
        return _gather(*self._stencils, window)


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
