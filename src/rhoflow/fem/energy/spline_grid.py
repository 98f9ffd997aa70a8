"""A regular grid that point masses are spread onto, and gathered from, with cubic B-splines."""

import copy
import math
from collections.abc import Iterable

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.limits import require_memory
from rhoflow.core.parallel import together
from rhoflow.domains.domain import Domain
from rhoflow.fem.energy.slab_fft import SlabFFT, fast_length
from rhoflow.fem.energy.splines import LatticeSplines, ScatteredSplines

_BYTES_PER_POINT = 48


class SplineGrid:
    """Covers a domain and `margin` beyond, with a period longer by `padding`. Collective.

    Along a periodic axis it has the domain's own period, and `spacing` shrinks to divide that. The
    domain's lower corner is a grid point. A 1D grid is held as a single row.
    """

    def __init__(
        self, comm: MPI.Intracomm, domain: Domain, spacing: Array, margin: float, padding: Array
    ) -> None:
        bounds, joined = domain.bounds, domain.periodic
        around = np.array(
            [fast_length(math.ceil(n * (1 - 1e-9))) for n in domain.extents / spacing]
        )
        spacing = np.where(joined, domain.extents / around, spacing)
        self.comm, self.spacing, self.dim = comm, spacing, len(spacing)
        extra = np.ceil(margin * ~joined / spacing - 1e-9) + 2
        counts = np.ceil(np.diff(bounds)[:, 0] / spacing - 1e-9) + 1 + 2 * extra
        lengths = np.where(joined, around, counts + np.ceil(padding / spacing))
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

    def places(self, points: Array) -> Array:
        """In coordinates in which the grid's points are whole numbers from 0."""
        return (points - self.origin) / self.spacing

    def cropped(self, points: Array) -> "SplineGrid":
        """Collective: the part that any rank's `points` touch. Its spectrum is laid out alike."""
        places, part = self.places(points), copy.copy(self)
        # A little spare, since the points' places round differently from a new origin.
        ends = np.array([-places.min(axis=0, initial=np.inf), places.max(axis=0, initial=0)]) + 1e-6
        self.comm.Allreduce(MPI.IN_PLACE, ends, MPI.MAX)
        first = (np.floor(-ends[0]) - 1).clip(0)
        counts = (np.minimum(np.floor(ends[1]) + 3, self.fft.shape[-self.dim :]) - first).astype(
            int
        )
        part.origin = self.origin + first * self.spacing
        part.fft = SlabFFT(self.comm, (*self.fft.shape[: -self.dim], *counts), self.fft.period)
        return part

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

    def __init__(self, grid: SplineGrid, points: Array, is_lattice: bool = False) -> None:
        self._grid, self._comm, self._slab_shape = grid, grid.comm, grid.slab_shape
        low, high = np.zeros(len(grid.fft.shape), int), np.array(grid.fft.shape)
        places = grid.places(points)
        assert ((places >= 1) & (places < high[-grid.dim :] - 2)).all(), "a point is off the grid"
        if self._comm.size > 1 and len(points):
            low[-grid.dim :], high[-grid.dim :] = places.min(axis=0) - 1, places.max(axis=0)
            high[-grid.dim :] += 3
        elif self._comm.size > 1:
            high = low
        self._low, self._shape = low[-grid.dim :], tuple(high - low)
        kind = LatticeSplines if is_lattice and grid.dim > 1 and len(points) else ScatteredSplines
        self._splines = kind(places - self._low, self._shape[-grid.dim :])

        bounds, rows = grid.fft.row_bounds, grid.fft.rows
        self._window_counts = np.diff(bounds.clip(low[0], high[0])) * math.prod(self._shape[1:])
        self._overlaps = []  # of this rank's slab with each rank's window
        for start, stop in self._comm.allgather((low, high)):
            top, bottom = np.clip([start[0], stop[0]], rows.start, rows.stop) - rows.start
            self._overlaps.append((slice(top, bottom), *map(slice, start[1:], stop[1:])))
        self._slab_counts = [math.prod(s.stop - s.start for s in box) for box in self._overlaps]

    def spread(self, masses: Array) -> Array:
        """The slab, with the masses at every rank's points on it."""
        return self._to_slab(self._splines.spread(masses).reshape(self._shape))

    def spread_others(self, batches: Iterable[tuple[Array, Array]]) -> Array:
        """The same for batches of other points and their masses, in the window's box."""
        window, grid = np.zeros(self._shape), self._grid
        with together(self._comm):
            for points, masses in batches:
                splines = ScatteredSplines(
                    grid.places(points) - self._low, window.shape[-grid.dim :]
                )
                splines.add(masses, window)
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
        return self._splines.gather(window)
