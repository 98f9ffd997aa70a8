"""A radial kernel summed over all pairs of points, which no grid can then pin."""

import math
from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, compiled_sums, inlined
from rhoflow.core.quadrature import interval_rule
from rhoflow.domains.domain import Domain
from rhoflow.fem.characteristics.potentials import require_no_jump
from rhoflow.fem.moving.energy import order_at_zero
from rhoflow.fem.moving.tables import Unsuitable

_CLOSEST = 1e-11  # of the domain's diameter: points this close are one
_IN_CORE = {2: 16, 3: 40}  # neighbours, so that a core is about two spacings wide
_PROBED = 256


class Radial:
    """A kernel, by what it does at r = 0.

    One that `sticks` attracts so sharply that points meet in a finite time. One that `has_core`
    repels as sharply, so a sum over points is a poor integral of it.
    """

    def __init__(self, profile: Callable[[Array], Array], domain: Domain) -> None:
        self.profile, self.reach, self.dim = profile, domain.diameter, domain.dim
        self.periods = domain.periods
        order = order_at_zero(profile, self.reach)
        attracts = np.diff(profile(self.reach * np.array([1e-7, 1e-5])))[0] > 0
        self.sticks, self.has_core = order < 1.95 and attracts, order < 1.95 and not attracts
        self.is_unbounded = order < 0.05
        if self.sticks and self.is_unbounded:
            raise Unsuitable  # the energy can fall without bound

        def along(shares: Array) -> Array:
            return profile(self.reach * (1e-3 + 0.999 * shares))

        values = along((np.arange(4096.0)[None] + 0.5) / 4096)
        require_no_jump(along, values, float(np.ptp(values)))


class Pairs:
    """The kernel is a cubic spline in r², with 2^`bits` pieces to each doubling. Within a core it
    is a quartic in r² with the same integral, so that the sum errs at fourth order. That joins on
    smoothly, or else the points would gather in clumps as wide as a core.

    Half a period away it has a crease, which is rounded, more narrowly for more `bits`.
    """

    def __init__(self, kernel: Radial, bits: int) -> None:
        self.kernel, self._dropped = kernel, 52 - bits
        self._lengths = np.outer(kernel.periods.lengths(kernel.dim), [1, 8 / 4**bits])
        radii = kernel.reach * np.geomspace(_CLOSEST, 1e-3, 33)
        values = kernel.profile(radii)
        is_clear = np.abs(np.diff(values)) >= 1e-8 * np.abs(values[1:])  # of round-off
        self._least = radii[np.r_[is_clear, True].argmax()]
        first, last = (np.array([self._least, kernel.reach]) ** 2).view(np.int64) >> self._dropped
        squares = (np.arange(first, last + 1) << self._dropped).view(float)
        self._spline = CubicSpline(squares, kernel.profile(np.sqrt(squares)))
        self._table = np.ascontiguousarray(np.vstack([self._spline.c, squares[:-1]]).T)
        self._cores: dict[float, Array] = {}

    def core_for(self, points: Array, masses: Array) -> float:
        """The radius within which the usual point has enough neighbours."""
        if not self.kernel.has_core:
            return 0.0
        levels = (np.arange(_PROBED) + 0.5) / _PROBED * masses.sum()
        probes = self.kernel.periods.wrap(points[masses.cumsum().searchsorted(levels)])
        tree = KDTree(self.kernel.periods.images(points)[0])
        return float(np.mean(tree.query(probes, [1 + _IN_CORE[self.kernel.dim]])[0]))

    def _core(self, radius: float) -> Array:
        """Its r², and the coefficients of powers of the excess over that."""
        if radius not in self._cores:
            square = max(radius, self._least) ** 2
            terms = np.array([self._spline(square, k) / math.factorial(k) for k in range(5)])
            if radius <= self._least:
                terms[2:] = 0
            else:
                logs, weights = interval_rule(-24, 0, 96)
                weights = weights * np.exp(self.kernel.dim * logs)
                powers = np.vander(square * np.expm1(2 * logs), 5, increasing=True)
                rest = self.kernel.profile(radius * np.exp(logs)) - powers @ terms
                terms[4] = weights @ rest / (weights @ powers[:, 4])
            self._cores = {radius: np.r_[square, terms]}
        return self._cores[radius]

    def __call__(self, points: Array, masses: Array, core: float) -> tuple[float, float, Array]:
        """The energy, the sum of its terms' sizes, and the gradient of δF/δρ at the points."""
        law, by_axis = (self._table, self._dropped, self._core(core)), points.T.copy()
        value, size, slopes = sum_pairs(*law, self._lengths, by_axis, masses)
        return value, size, slopes.T

    def potential(self, at: Array, points: Array, masses: Array, core: float) -> Array:
        law = self._table, self._dropped, self._core(core)
        return sum_sources(*law, self._lengths, points.T.copy(), masses, np.ascontiguousarray(at))

    def partners(self, points: Array, velocities: Array, masses: Array, time: float) -> Indices:
        """For each point, the nearest that it meets within this time and stays with, or itself."""
        closest, law = _CLOSEST * self.kernel.reach, (self._table, self._dropped, self._core(0.0))
        moving = points, velocities, masses, time * self.kernel.sticks
        return _partners(*law, self._lengths, *moving, closest)


@inlined
def _gap(difference: float, period: float) -> float:
    return difference - period * np.rint(difference * (1 / period)) if period else difference


@inlined
def _rounded(difference: float, period: float, width: float) -> tuple[float, float]:
    """An axis's part of r², and half its derivative."""
    gap = _gap(difference, period)
    if not period:
        return gap * gap, gap
    beyond, bend = max(abs(gap) + width - period / 2, 0.0), period / (2 * width)
    return gap * gap - bend * beyond**2, gap - np.copysign(bend * beyond, gap)


@inlined
def _read(table: Array, dropped: int, core: Array, square: float) -> tuple[float, float]:
    """The kernel, and its derivative by r²."""
    if square < core[0]:
        u = square - core[0]
        value = core[1] + u * (core[2] + u * (core[3] + u * (core[4] + u * core[5])))
        return value, core[2] + u * (2 * core[3] + u * (3 * core[4] + 4 * u * core[5]))
    first = np.float64(table[0, 4]).view(np.int64) >> dropped
    row = np.uint64(
        np.minimum((np.float64(square).view(np.int64) >> dropped) - first, len(table) - 1)
    )
    u, a, b, c = square - table[row, 4], table[row, 0], table[row, 1], table[row, 2]
    return table[row, 3] + u * (c + u * (b + u * a)), c + u * (2 * b + 3 * u * a)


@inlined
def _squares(periods: Array, by_axis: Array, point: Array, count: int, out: Array) -> None:
    out[:count] = 0.0
    for axis in range(len(periods)):
        own, period, width = point[axis], periods[axis, 0], periods[axis, 1]
        for j in range(count):
            out[j] += _rounded(own - by_axis[axis, j], period, width)[0]


@compiled_sums
def sum_pairs(
    table: Array, dropped: int, core: Array, periods: Array, by_axis: Array, masses: Array
) -> tuple[float, float, Array]:
    slopes, work, total, size = np.zeros_like(by_axis), np.empty(len(masses)), 0.0, 0.0
    for i, mass in enumerate(masses):
        _squares(periods, by_axis, by_axis[:, i], i, work)
        energy = mass * _read(table, dropped, core, 0.0)[0] / 2
        sizes = abs(energy)
        for j in range(i):
            value, work[j] = _read(table, dropped, core, work[j])
            energy, sizes = energy + masses[j] * value, sizes + masses[j] * abs(value)
        total, size = total + mass * energy, size + mass * sizes
        for axis in range(len(periods)):
            own, period, width, running = by_axis[axis, i], periods[axis, 0], periods[axis, 1], 0.0
            for j in range(i):
                slope = 2 * work[j] * _rounded(own - by_axis[axis, j], period, width)[1]
                running += masses[j] * slope
                slopes[axis, j] -= mass * slope
            slopes[axis, i] += running
    return total, size, slopes


@compiled_sums
def sum_sources(
    table: Array, dropped: int, core: Array, periods: Array, by_axis: Array, masses: Array,
    at: Array,
) -> Array:  # fmt: skip
    sums, work = np.zeros(len(at)), np.empty(len(masses))
    for i in range(len(at)):
        _squares(periods, by_axis, at[i], len(masses), work)
        for j, mass in enumerate(masses):
            sums[i] += mass * _read(table, dropped, core, work[j])[0]
    return sums


@compiled
def _partners(
    table: Array, dropped: int, core: Array, periods: Array, points: Array, velocities: Array,
    masses: Array, time: float, closest: float,
) -> Indices:  # fmt: skip
    """A pair must be closing fast enough, and be able to by its own attraction alone."""
    partners, work, by_axis = np.arange(len(points)), np.empty(len(points)), points.T.copy()
    nearest = np.full(len(points), np.inf)
    for i in range(len(points)):
        _squares(periods, by_axis, points[i], i, work)
        for j in range(i):
            if work[j] > closest**2:
                rate = 2 * (masses[i] + masses[j]) * _read(table, dropped, core, work[j])[1]
                if time * rate < 1:
                    continue
                closing = 0.0
                for axis, period in enumerate(periods[:, 0]):
                    gap = _gap(points[i, axis] - points[j, axis], period)
                    closing -= gap * (velocities[i, axis] - velocities[j, axis])
                if time * closing < work[j]:
                    continue
            if work[j] < nearest[i]:
                partners[i], nearest[i] = j, work[j]
            if work[j] < nearest[j]:
                partners[j], nearest[j] = i, work[j]
    return partners
