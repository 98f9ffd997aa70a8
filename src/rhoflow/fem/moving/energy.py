"""The free energy as a function of the positions of ordered nodes with fixed masses.

A gap lies between two neighbours, or between a wall and the outermost node. It holds half the mass
of each node beside it, and that mass over its width is the density that sets its pressure.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import zeta

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving.smooth import Form, Splines, add_form, gather, spread
from rhoflow.fem.moving.tables import Unsuitable, add_pairs, look_up, tabulate
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import Kernel, RadialKernel
from rhoflow.model.terms import Entropy, Interaction, Misfit, PorousMedium, Potential

_MOST_SPLINES = 2500
_NO_TABLE = np.empty((0, 5))
_NO_SPLINES = np.empty(0, np.int64), np.empty((0, 3, 6))


class Laws:
    """A flow's terms, sorted by how moving nodes treat them. It raises `Unsuitable` if there is
    one that they do not know."""

    def __init__(self, flow: GradientFlow) -> None:
        domain = flow.domain
        is_interval = domain.dim == 1 and domain.is_convex and not domain.has_own_mesh
        if not (is_interval and flow.is_plain) or flow.tau or domain.periods:
            raise Unsuitable
        self.low, self.high = map(float, domain.bounds[0])
        self.misfit: Misfit | None = None
        powers = []
        for term in flow.terms:
            if isinstance(term, PorousMedium) and term.exponent > 1 and term.coefficient >= 0:
                powers += [(term.exponent, term.coefficient)] if term.coefficient > 0 else []
            elif isinstance(term, Misfit) and term.bump:
                self.misfit = term
            elif not isinstance(term, Entropy | Potential | Interaction):
                raise Unsuitable
        self.powers = np.array(powers, float).reshape(-1, 2)
        self.potential = _NO_TABLE
        if flow.potentials:
            self.potential = tabulate(
                lambda x: sum((field(x[:, None]) for field in flow.potentials), 0 * x),
                self.low,
                self.high,
            )
        self.smooth: dict[Kernel, float] = {}  # but for a kink at r = 0, of this slope
        self._cells, self.pairs, self.core = 0, _NO_TABLE, 0.0
        for kernel in flow.kernels:
            self._try_splines(kernel)
        rough = [k for k in flow.kernels if k not in self.smooth and isinstance(k, RadialKernel)]
        if rough:
            self._tabulate_pairs(rough)
        if self.spline_cells(0) > _MOST_SPLINES / 2:
            raise Unsuitable

    def _try_splines(self, kernel: Kernel) -> None:
        """Splines pull a cluster towards their knots by as much as their error. A sum over pairs
        does not, so where that is possible, splines must be right almost to round-off."""
        counts, accuracy, kink = (32, 128, 1024), 1e-7, 0.0
        if isinstance(kernel, RadialKernel):
            counts, accuracy, order = (32, 200, 512), 1e-11, order_at_zero(kernel, kernel.reach)
            if order == 1:
                kink = Chebyshev.interpolate(kernel, 12, (0, kernel.reach / 100)).deriv()(0)
            elif order < 1.5:
                return
        for count in counts:
            if Splines(self.low, self.high, count).error(kernel, kink) < accuracy:
                self.smooth[kernel], self._cells = kink, max(self._cells, count)
                return
        if not kernel.is_radial:
            raise Unsuitable

    def _tabulate_pairs(self, kernels: list[RadialKernel]) -> None:
        def total(r: Array) -> Array:
            return sum((kernel(r) for kernel in kernels), 0 * r)

        self.pairs = table = tabulate(total, 0, self.high - self.low)
        order = min(order_at_zero(kernel, kernel.reach) for kernel in kernels)
        if order > 1.05:  # a cluster of no width then exerts no force on itself
            table[0, 2], table[0, 3] = 0, table[1, 2] / table[1, 0]
            table[0, 1] = table[1, 1] - table[1, 2] * table[1, 0] / 2
        if order < 0.05 and table[0, 2] > 0 and self.powers[:, 0].max(initial=0) <= 1.05 - order:
            raise Unsuitable  # the energy can fall without bound
        if order < 0.95 and (table[0, 2] < 0 or len(self.powers)):
            # A lattice of spacing h sums r^order exactly if each node meets itself at `core` h.
            self.core = (-2 * zeta(-order)) ** (1 / order) if order else 1 / (2 * math.pi)

    def spline_cells(self, nodes: int) -> int:
        """They change with the nodes, so that comparing two runs shows their error too."""
        cells = self._cells and self._cells + nodes.bit_length()
        if self.misfit:
            across = min(max(math.sqrt(nodes) / 2.5, 4), 64)
            cells = max(cells, math.ceil(across * (self.high - self.low) / self.misfit.width), 8)
        return min(cells, _MOST_SPLINES + nodes.bit_length())


def order_at_zero(kernel: Callable[[Array], Array], reach: float) -> float:
    """The a for which W(r) − W(0) goes as r^a, up to 2. It is 0 for a logarithm."""
    values = kernel(reach * np.array([1e-5, 1e-6, 1e-7]))
    outer, inner = np.abs(np.diff(values))
    if inner <= 1e-14 * abs(values[2]) or not outer:
        return 2.0
    return min(round(math.log10(outer / inner), 3), 2.0)


class Forces(NamedTuple):
    """The energy's Hessian is `diagonal`, plus a spring across each gap, plus the rest."""

    x: Array
    level: Level
    gradient: Array
    diagonal: Array
    springs: Array
    pressures: Array  # in the gaps
    firsts: Indices  # with `weights`, the splines at the nodes
    weights: Array


class NodeEnergy:
    """`couplings` is the rest of the pairs' Hessian, above its diagonal, at the latest `at`."""

    def __init__(self, laws: Laws, masses: Array) -> None:
        self.laws, self.masses, self.mass = laws, masses, float(masses.sum())
        self._halves, self.evaluations = np.convolve(masses, [0.5, 0.5]), 0
        self.couplings = np.zeros((len(masses) * bool(len(laws.pairs)),) * 2)
        self.form = self._misfit = Form(0.0, np.empty(0), np.empty((0, 0)))
        self._splines, self._kink = None, sum(laws.smooth.values())
        # Between ordered nodes, the force of W = r is a constant.
        self._pulls = self._kink * masses * (2 * masses.cumsum() - masses - self.mass)
        if cells := laws.spline_cells(len(masses)):
            self._splines = splines = Splines(laws.low, laws.high, cells)
            forms = [splines.interaction(*each) for each in laws.smooth.items()]
            if laws.misfit and laws.misfit.bump:
                self._misfit = splines.misfit(laws.misfit, laws.misfit.bump)
                forms.append(self._misfit)
            self.form = Form._make(map(sum, zip(*forms, strict=True)))

    def at(self, x: Array) -> Forces:
        laws, masses, out = self.laws, self.masses, np.zeros((4, len(x) + 1))
        self.evaluations += 1
        total, size = _add_local(
            x, masses, self._halves, laws.low, laws.high, laws.powers, laws.potential, laws.pairs,
            laws.core, out,
        )  # fmt: skip
        firsts, weights = self._splines.at(x) if self._splines else _NO_SPLINES
        if self._splines:
            value, sizes = add_form(firsts, weights, masses, *self.form[1:], out)
            total, size = total + value + self.form.constant, size + sizes + self.form.constant
        if self._kink:
            out[0, :-1] += self._pulls
            total, size = total + self._pulls @ x, size + np.abs(self._pulls) @ np.abs(x)
        if len(laws.pairs):
            value, sizes = add_pairs(laws.pairs, x, masses, out, self.couplings)
            total, size = total + value, size + sizes
        level = Level([float(total)], size, self.mass)
        return Forces(x, level, out[0, :-1], out[1, :-1], out[2], out[3], firsts, weights)

    def risk(self, x: Array) -> float:
        assert self._splines
        constant, linear, matrix = self._misfit
        loads = spread(*self._splines.at(x), 0, self.masses, len(linear))
        return max(float(2 * (constant + linear @ loads) + loads @ matrix @ loads), 0)

    def potential(self, x: Array, points: Array, density: Array) -> Array:
        """δF/δρ at `points`, where the nodes at `x` make this `density`."""
        laws, total = self.laws, np.zeros(len(points))
        for m, c in laws.powers:
            total += c * m / (m - 1) * density ** (m - 1)
        if len(laws.potential):
            total += look_up(laws.potential, points)[0]
        if splines := self._splines:
            loads = spread(*splines.at(x), 0, self.masses, splines.size)
            total += gather(*splines.at(points), 0, self.form.matrix @ loads + self.form.linear)
        if self._kink:
            passed = np.searchsorted(x, points)
            mass, moment = (np.r_[0, each.cumsum()] for each in (self.masses, self.masses * x))
            total += self._kink * (
                points * (2 * mass[passed] - mass[-1]) - 2 * moment[passed] + moment[-1]
            )
        if len(laws.pairs):
            for place, mass, near in zip(x, self.masses, laws.core * np.gradient(x), strict=True):
                total += mass * look_up(laws.pairs, np.maximum(np.abs(points - place), near))[0]
        return total


@compiled
def _add_local(
    x: Array, masses: Array, halves: Array, low: float, high: float, powers: Array,
    potential: Array, pairs: Array, core: float, out: Array,
) -> tuple[float, float]:  # fmt: skip
    """The pressure, the potential, and each node's interaction with itself."""
    count, total, size = len(x), 0.0, 0.0
    gaps = np.empty(count + 1)
    gaps[0], gaps[1:-1], gaps[-1] = x[0] - low, x[1:] - x[:-1], high - x[-1]
    for m, c in powers:
        for i in range(count + 1):
            pressure = c * (halves[i] / gaps[i]) ** m if gaps[i] > 0 else np.inf
            total += pressure * gaps[i] / (m - 1)
            size += pressure * gaps[i] * m / (m - 1)
            out[3, i] += pressure
            out[2, i] += m * pressure / gaps[i]
    pushes = out[3].copy()
    if len(pairs):
        own = look_up(pairs, core * gaps)
        for i in range(1, count):
            weight = (
                masses[i - 1] ** 2 * (1 + (i == 1)) + masses[i] ** 2 * (1 + (i == count - 1))
            ) / 4
            total, size = total + weight * own[0, i], size + weight * abs(own[0, i])
            pushes[i] -= weight * core * own[1, i]
            out[2, i] += weight * core**2 * own[2, i]
    out[0, :-1] += pushes[1:] - pushes[:-1]
    if len(potential):
        external = look_up(potential, x)
        for i in range(count):
            total += masses[i] * external[0, i]
            size += masses[i] * (abs(external[0, i]) + abs(x[i] * external[1, i]))
            out[0, i] += masses[i] * external[1, i]
            out[1, i] += masses[i] * external[2, i]
    return total, size
