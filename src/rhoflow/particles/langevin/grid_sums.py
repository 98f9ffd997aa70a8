"""Sums of a smooth radial kernel over all pairs, at a cost of about N.

The kernel is interpolated on a grid in both of its arguments. So the particles are spread onto the
grid, the grid is convolved by FFT, and the result is read back at the particles.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import fft

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled_sums, inlined
from rhoflow.errors import InputError
from rhoflow.mesh.periods import NO_PERIODS, Periods

_ORDER = 6  # nodes along each axis in a particle's stencil
_NODES = np.arange(_ORDER) - (_ORDER // 2 - 1.0)
_WEIGHTS = np.linalg.inv(np.vander(_NODES, increasing=True)).T.copy()  # by node and power
_FORCE_ERROR = 1e-4  # in one pair's force, of the largest force at any shorter distance
_MOST_CELLS = 2**25
_FEWEST_ACROSS = 8


class GridSums:
    """`spacing` is None if no grid resolves the kernel: if it has a kink, say, or is singular."""

    def __init__(
        self,
        profile: Callable[[Array], Array],
        reach: float,
        dim: int,
        periods: Periods = NO_PERIODS,
    ) -> None:
        """With `periods`, the profile must be smooth where the nearest image changes."""
        self._periods = periods
        self._profile, self._reach, self._dim = profile, reach, dim
        spacings = reach / 16 * 2 ** -np.arange(0, {1: 12, 2: 8, 3: 6}.get(dim, 0), 0.25)
        self.spacing = next(filter(self._resolves, spacings.tolist()), None)
        self._range = self._range_of_force(self.spacing) if self.spacing else math.inf
        self._spectrum = lru_cache(2)(self._transform)

    def _kernel(self, distances: Array) -> Array:
        try:
            return self._profile(distances)
        except InputError:  # a stencil reaches past the domain, where it need not be defined
            return np.full(distances.shape, np.nan)

    def _resolves(self, spacing: float) -> bool:
        """By the force on a line from one particle, which lies midway between nodes."""
        count = math.ceil(self._reach / spacing)
        nodes = np.arange(-_ORDER, count + 2 * _ORDER)
        powers = np.arange(_ORDER)
        spread = self._kernel(spacing * np.abs(nodes[:, None] - _NODES)) @ _WEIGHTS @ 0.5**powers
        stencils = spread[(np.arange(count)[:, None] + _NODES + _ORDER).astype(int)]
        offsets = np.array([0.05, 0.3, 0.8])
        found = stencils @ _WEIGHTS @ (powers * offsets[:, None] ** (powers - 1.0)).T / spacing
        gaps, nudge = spacing * (np.arange(count)[:, None] + offsets - 0.5), 1e-3 * spacing
        exact = (self._kernel(abs(gaps + nudge)) - self._kernel(abs(gaps - nudge))) / (2 * nudge)
        sizes = np.maximum.accumulate(np.abs(exact).max(axis=1))
        allowed = _FORCE_ERROR * np.maximum(sizes, sizes[_ORDER])
        if not (np.abs(found - exact).max(axis=1) <= allowed).all():
            return False
        # A feature that fits between the nodes shows only at distances below the spacing.
        squares = np.geomspace(1e-12, 1, 40)
        values = self._kernel(spacing * np.sqrt(squares))
        misfit = np.polynomial.Polynomial.fit(squares, values, 4)(squares) - values
        return bool(np.abs(misfit).max() <= allowed[0] * spacing + 1e-13 * abs(values[0]))

    def _range_of_force(self, spacing: float) -> float:
        """Beyond it the kernel is constant, to far within the error allowed."""
        distances = np.arange(0, self._reach + _ORDER * spacing, spacing / 2)
        values = self._kernel(distances)
        negligible = _FORCE_ERROR / 100 * np.abs(np.diff(values)).max()
        is_flat = np.abs(values - values[-1]) <= negligible
        return distances[~is_flat].max(initial=0) + spacing / 2

    def _padded(self, spacing: float, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Even lengths, at which no force reaches a particle round the ends of the grid."""
        beyond = math.ceil(self._range / spacing)
        return tuple(
            2 * (n if period else min(n, fft.next_fast_len(-(-(n + beyond) // 2), True)))
            for n, period in zip(shape, self._periods.lengths(self._dim), strict=True)
        )

    def _layout(self, extents: Array) -> tuple[float, tuple[int, ...]]:
        """The spacing and the nodes along each axis, in few enough kinds to be worth caching."""
        assert self.spacing
        wanted = max(extents.max() / _FEWEST_ACROSS, 1e-3 * self.spacing)
        spacing = self.spacing / 2 ** max(math.ceil(math.log2(self.spacing / wanted)), 0)
        counts = (extents / spacing).astype(int) + _ORDER + 1
        return spacing, tuple(fft.next_fast_len(int(n + -n % 4), True) for n in counts)

    def nanoseconds(self, count: int, extents: Array) -> float:
        """A guess at the cost for particles in a box with these sides."""
        if self.spacing is None:
            return math.inf
        cells = math.prod(self._padded(*self._layout(extents)))
        if cells > _MOST_CELLS:
            return math.inf
        return 5e4 + 10 * cells + count * (20 + _ORDER**self._dim)

    def _transform(self, spacing: float, padded: tuple[int, ...]) -> Array:
        shape = [n // 2 for n in padded]
        gaps = self._periods.shortest(spacing * np.indices((max(shape) + 1, self._dim))[0])
        axes = np.ix_(*(along[: n + 1] for along, n in zip(gaps.T, shape, strict=True)))
        distances = np.sqrt(sum(axis**2 for axis in axes))
        used = self._reach + 2 * _ORDER * spacing  # no two stencils are further apart
        half = fft.dctn(self._profile(np.minimum(distances, used)), 1)  # it is even on each axis
        mirrored = [np.r_[: n + 1, n - 1 : 0 : -1] for n in shape[:-1]]
        return half[np.ix_(*mirrored, np.arange(shape[-1] + 1))]

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        """Σ_j W(|x_i − x_j|), with j = i, and its gradient, at each particle."""
        coordinates = np.array(positions.T, order="C")
        low = coordinates.min(axis=1)
        spacing, shape = self._layout(coordinates.max(axis=1) - low)
        places = (coordinates - low[:, None]) / spacing
        padded = self._padded(spacing, shape)
        grid = np.zeros((1,) * (3 - self._dim) + shape)
        _spread(places, grid)
        # One axis at a time, so that none transforms the padding of another.
        field = fft.rfft(grid.reshape(shape), padded[-1])
        for axis in reversed(range(self._dim - 1)):
            field = fft.fft(field, padded[axis], axis)
        field *= self._spectrum(spacing, padded)
        for axis in range(self._dim - 1):
            field = fft.ifft(field, axis=axis, overwrite_x=True)
            field = field[(slice(None),) * axis + (slice(shape[axis]),)]
        field = np.ascontiguousarray(fft.irfft(field)[..., : shape[-1]])
        sums = np.empty((len(positions), 4))
        _read(places, field.reshape(grid.shape), sums)
        return sums[:, 3], sums[:, 3 - self._dim : 3] / spacing


@inlined
def _stencil(places: Array, i: int, corner: Array, weights: Array, slopes: Array) -> None:
    """The particles' axes are the last of the grid's three."""
    for axis in range(len(places)):
        own = axis + 3 - len(places)
        corner[own] = int(places[axis, i])
        offset = places[axis, i] - corner[own]
        for node in range(_ORDER):
            value = slope = 0.0
            for power in range(_ORDER - 1, -1, -1):
                slope = slope * offset + value
                value = value * offset + _WEIGHTS[node, power]
            weights[own, node], slopes[own, node] = value, slope


@compiled_sums
def _spread(places: Array, grid: Array) -> None:
    corner, weights, slopes = np.zeros(3, np.int64), np.ones((3, _ORDER)), np.zeros((3, _ORDER))
    for i in range(places.shape[1]):
        _stencil(places, i, corner, weights, slopes)
        first = np.uint64(corner[2])
        for a in range(min(_ORDER, grid.shape[0])):
            for b in range(min(_ORDER, grid.shape[1])):
                u, v = np.uint64(corner[0] + a), np.uint64(corner[1] + b)
                share = weights[0, a] * weights[1, b]
                for c in range(_ORDER):
                    grid[u, v, first + np.uint64(c)] += share * weights[2, c]


@compiled_sums
def _read(places: Array, grid: Array, sums: Array) -> None:
    corner, weights, slopes = np.zeros(3, np.int64), np.ones((3, _ORDER)), np.zeros((3, _ORDER))
    for i in range(places.shape[1]):
        _stencil(places, i, corner, weights, slopes)
        first, value, outer, middle, inner = np.uint64(corner[2]), 0.0, 0.0, 0.0, 0.0
        for a in range(min(_ORDER, grid.shape[0])):
            for b in range(min(_ORDER, grid.shape[1])):
                u, v = np.uint64(corner[0] + a), np.uint64(corner[1] + b)
                level = rise = 0.0
                for c in range(_ORDER):
                    level += weights[2, c] * grid[u, v, first + np.uint64(c)]
                    rise += slopes[2, c] * grid[u, v, first + np.uint64(c)]
                value += weights[0, a] * weights[1, b] * level
                outer += slopes[0, a] * weights[1, b] * level
                middle += weights[0, a] * slopes[1, b] * level
                inner += weights[0, a] * weights[1, b] * rise
        sums[i, 0], sums[i, 1], sums[i, 2], sums[i, 3] = outer, middle, inner, value
