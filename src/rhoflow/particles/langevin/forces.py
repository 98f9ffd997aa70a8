"""Gradients of potentials and of interactions, at particles."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled_sums, inlined
from rhoflow.model.kernels import Kernel, RadialKernel

_PAIRS_AT_ONCE = 100_000
# Floats that share their exponent and first 8 bits share a piece of the table of r² ↦ W′(r) / r.
_DROPPED_BITS = 44
_CLOSEST = 1e-9  # of the domain's diameter


def pair_sums(kernel: Kernel, points: Array, sources: Array) -> Array:
    """Σ_j U(x, source j) at each point x."""
    parts = np.array_split(
        points, min(1 + len(points) * len(sources) // _PAIRS_AT_ONCE, len(points))
    )
    return np.concatenate([_pair_values(kernel, part, sources).sum(axis=1) for part in parts])


class RadialForces:
    """Σ_j ∇W(|x_i − x_j|) over all pairs, with |W′(r) / r| capped at `stiffest`."""

    def __init__(self, kernels: list[RadialKernel], stiffest: float) -> None:
        self._periods = kernels[0].periods
        ends = (kernels[0].reach * np.array([_CLOSEST, 1])) ** 2
        first, last = ends.view(np.int64) >> _DROPPED_BITS
        self._squares = (np.arange(first, last + 1) << _DROPPED_BITS).view(float)
        radii = np.sqrt(self._squares)
        slopes = np.gradient(sum(kernel(radii) for kernel in kernels), radii, edge_order=2)
        factors = (slopes / radii).clip(-stiffest, stiffest)
        rates = np.append(np.diff(factors) / np.diff(self._squares), 0)
        self._lines = np.column_stack([factors - rates * self._squares, rates])

    def __call__(self, positions: Array) -> Array:
        coordinates = np.array(positions.T, order="C")
        sums, work = np.zeros_like(coordinates), np.empty(len(positions))
        ends, periods = (self._squares[0], self._squares[-1]), self._periods.lengths(len(sums))
        _sum_over_pairs(self._lines, *ends, periods, coordinates, sums, work)
        return sums.T

    def from_sources(self, positions: Array, sources: Array) -> Array:
        """The sum over these sources only."""
        coordinates = np.array(positions.T, order="C")
        sums, work = np.zeros_like(coordinates), np.empty(len(positions))
        ends, periods = (self._squares[0], self._squares[-1]), self._periods.lengths(len(sums))
        sources = np.array(sources, order="C")
        _sum_over_sources(self._lines, *ends, periods, coordinates, sources, sums, work)
        return sums.T


def _pair_values(kernel: Kernel, rows: Array, columns: Array) -> Array:
    """Two particles at one place add nothing to a singular kernel."""
    if not isinstance(kernel, RadialKernel):
        return kernel.matrix(rows, columns)
    if kernel.periods:
        distances = np.linalg.norm(kernel.periods.shortest(rows[:, None] - columns), axis=2)
    else:
        from scipy.spatial.distance import cdist  # slow to import

        distances = cdist(rows, columns)
    return kernel(distances) * ((distances > 0) | (not kernel.is_unbounded))


def pair_energy(kernel: Kernel, positions: Array) -> float:
    """Σ U(x_i, x_j) over i < j."""
    total, rows = 0.0, 1 + _PAIRS_AT_ONCE // len(positions)
    for first in range(0, len(positions), rows):
        part, rest = positions[first : first + rows], positions[first:]
        values = _pair_values(kernel, part, rest)
        total += values.sum() - np.tril(values[:, : len(part)]).sum()
    return total


@inlined
def _shortest(gap: float, period: float) -> float:
    """To the nearest image, if `period` is not 0."""
    return gap - period * np.rint(gap * (1 / period)) if period else gap


@inlined
def _look_up(lines: Array, lowest: float, highest: float, work: Array, count: int) -> None:
    """Turn squared distances into W′(r) / r."""
    first = np.float64(lowest).view(np.int64) >> _DROPPED_BITS
    for j in range(count):
        square = min(max(work[j], lowest), highest)
        piece = np.uint64((np.float64(square).view(np.int64) >> _DROPPED_BITS) - first)
        work[j] = lines[piece, 0] + lines[piece, 1] * square


@compiled_sums
def _sum_over_sources(
    lines: Array,
    lowest: float,
    highest: float,
    periods: Array,
    coordinates: Array,
    sources: Array,
    sums: Array,
    work: Array,
) -> None:
    count = coordinates.shape[1]
    for source in sources:
        work[:] = 0.0
        for axis, period in enumerate(periods):
            for i in range(count):
                work[i] += _shortest(coordinates[axis, i] - source[axis], period) ** 2
        _look_up(lines, lowest, highest, work, count)
        for axis, period in enumerate(periods):
            for i in range(count):
                sums[axis, i] += work[i] * _shortest(coordinates[axis, i] - source[axis], period)


@compiled_sums
def _sum_over_pairs(
    lines: Array,
    lowest: float,
    highest: float,
    periods: Array,
    coordinates: Array,
    sums: Array,
    work: Array,
) -> None:
    dim, count = coordinates.shape
    for i in range(count):
        for j in range(i):
            work[j] = 0.0
        for axis in range(dim):
            own, period = coordinates[axis, i], periods[axis]
            for j in range(i):
                work[j] += _shortest(own - coordinates[axis, j], period) ** 2
        _look_up(lines, lowest, highest, work, i)
        for axis in range(dim):
            own, period, running = coordinates[axis, i], periods[axis], 0.0
            for j in range(i):
                force = work[j] * _shortest(own - coordinates[axis, j], period)
                running += force
                sums[axis, j] -= force
            sums[axis, i] += running
