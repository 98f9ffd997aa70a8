"""A real FFT of a zero-padded grid that is cut into slabs along its first axis."""

import math

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.parallel import block_bounds


def fast_length(least: int) -> int:
    """The next length with no prime factor above 5."""
    odd_parts = [3**a * 5**b for a in range(6) for b in range(4)]
    return min(odd * 2 ** max(math.ceil(math.log2(least / odd)), 0) for odd in odd_parts)


class SlabFFT:
    """Data fill the first `shape` points of a periodic grid of `period` points. Collective.

    Longer data wrap round. Both have two or three axes. The spectrum is cut along its second axis.
    """

    def __init__(
        self, comm: MPI.Intracomm, shape: tuple[int, ...], period: tuple[int, ...]
    ) -> None:
        self._comm, self.shape, self.period = comm, shape, period
        self._modes = (*period[:-1], period[-1] // 2 + 1)
        self.row_bounds = block_bounds(shape[0], comm.size)
        self._column_bounds = block_bounds(self._modes[1], comm.size)
        self.rows = slice(*self.row_bounds[comm.rank : comm.rank + 2])
        self._columns = slice(*self._column_bounds[comm.rank : comm.rank + 2])
        depth = math.prod(self._modes[2:])
        heights, widths = np.diff(self.row_bounds), np.diff(self._column_bounds)
        self._slab_counts = heights[comm.rank] * widths * depth
        self._column_counts = heights * widths[comm.rank] * depth

    def angles(self) -> list[Array]:
        """Each axis's wavenumbers times its spacing, to broadcast over the local spectrum."""
        cycles = [*map(np.fft.fftfreq, self.period[:-1]), np.fft.rfftfreq(self.period[-1])]
        cycles[1] = cycles[1][self._columns]
        return [2 * np.pi * axis for axis in np.ix_(*cycles)]

    def forward(self, slab: Array) -> np.ndarray:
        spectrum = np.fft.rfft(self._folded(slab, -1), self.period[-1])
        if slab.ndim == 3:
            spectrum = np.fft.fft(self._folded(spectrum, 1), self.period[1], axis=1)
        if self._comm.size > 1:
            parts = np.split(spectrum, self._column_bounds[1:-1], axis=1)
            sent = np.concatenate([part.ravel() for part in parts])
            shape = (self.shape[0], parts[self._comm.rank].shape[1], *self._modes[2:])
            spectrum = np.empty(shape, complex)
            self._comm.Alltoallv((sent, self._slab_counts), (spectrum, self._column_counts))
        spectrum = self._folded(spectrum, 0)
        return np.fft.fft(spectrum, self.period[0], axis=0) if self.period[0] > 1 else spectrum

    def backward(self, spectrum: np.ndarray) -> Array:
        spectrum = self._unfolded(
            np.fft.ifft(spectrum, axis=0) if len(spectrum) > 1 else spectrum, 0
        )
        if self._comm.size > 1:
            received = np.empty(self._slab_counts.sum(), complex)
            sent = np.ascontiguousarray(spectrum)
            self._comm.Alltoallv((sent, self._column_counts), (received, self._slab_counts))
            parts = np.split(received, self._slab_counts.cumsum()[:-1])
            height, widths = self.rows.stop - self.rows.start, np.diff(self._column_bounds)
            shapes = [(height, width, *self._modes[2:]) for width in widths]
            spectrum = np.concatenate(list(map(np.reshape, parts, shapes)), axis=1)
        if spectrum.ndim == 3:
            spectrum = self._unfolded(np.fft.ifft(spectrum, axis=1), 1)
        return self._unfolded(np.fft.irfft(spectrum, self.period[-1]), -1)

    def _folded(self, values: np.ndarray, axis: int) -> np.ndarray:
        period = self.period[axis]
        if self.shape[axis] <= period:
            return values
        rows = values.swapaxes(0, axis)
        sums = rows[:period].copy(order="K")
        for start in range(period, len(rows), period):
            sums[: len(rows) - start] += rows[start : start + period]
        return sums.swapaxes(0, axis)

    def _unfolded(self, values: np.ndarray, axis: int) -> np.ndarray:
        count = self.shape[axis]
        if count <= self.period[axis]:
            return values.swapaxes(0, axis)[:count].swapaxes(0, axis)
        return values.take(np.arange(count) % self.period[axis], axis)
