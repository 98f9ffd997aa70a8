"""The free energy as a function of the positions of points with fixed masses."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy.resolution import thinnest_trap
from rhoflow.fem.characteristics.couplings import Bumps, Factorised
from rhoflow.fem.characteristics.pairs import Pairs, Radial
from rhoflow.fem.characteristics.potentials import Potentials, survey_along_chords
from rhoflow.fem.characteristics.proximal import Landscape
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving.tables import Unsuitable
from rhoflow.fields.field import Field
from rhoflow.model.energies import Term
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import Kernel, RadialKernel
from rhoflow.model.mean_loss import MeanLoss
from rhoflow.model.terms import Misfit

Coefficient = Callable[[float], float]

_SEEN_BY_POINTS = 0.05  # of the domain: about twice the spacing of the third run's points


class Laws:
    """A flow's terms, which tell it how they act on `Particles`. It raises `Unsuitable` if points
    cannot follow the flow."""

    def __init__(self, flow: GradientFlow) -> None:
        self.domain = domain = flow.domain
        has_seams = domain.periods and not domain.is_box
        if domain.dim == 1 or flow.diffuses or flow.options or has_seams:
            raise Unsuitable
        self.flow = flow
        self._fields: list[Callable[[float], Field]] = []
        self._steady: list[RadialKernel] = []
        self.kernels: list[tuple[Radial, Coefficient]] = []
        self.general: list[tuple[Factorised | Bumps, Coefficient]] = []
        for term in flow.terms:
            if term.cores:
                raise Unsuitable
            if not isinstance(term, MeanLoss | Misfit):
                term.act_on(self)
        if steady := self._steady:
            total = Radial(lambda r: sum((kernel(r) for kernel in steady), 0 * r), domain)
            self.kernels.insert(0, (total, _constant))
        self.is_coupled = any(term.risk_size for term in flow.terms)
        self.is_coupled |= bool(self.kernels or self.general)

    def add_potential(self, field: Field) -> None:
        self._fields.append(lambda t: field)

    def add_moving(self, potential: Callable[[float], Field]) -> None:
        self._fields.append(potential)

    def add_kernel(self, kernel: Kernel) -> None:
        if isinstance(kernel, RadialKernel):
            self._steady.append(kernel)
        else:
            self.general.append((Factorised(kernel, self.domain), _constant))

    def add_timed(self, term: Term, coefficient: Coefficient) -> None:
        if not term.kernels:
            raise Unsuitable
        if not isinstance(kernel := term.kernels[0], RadialKernel):
            self.general.append((Factorised(kernel, self.domain), coefficient))
            return
        radial = Radial(kernel, self.domain)
        if radial.sticks or radial.has_core:  # what has stuck together might have to part
            raise Unsuitable
        self.kernels.append((radial, coefficient))

    def add_force(self, force: Callable[[Array, float], Array]) -> None:
        raise Unsuitable

    def fields(self, t: float) -> list[Field]:
        return [field(t) for field in self._fields]

    def look_ahead(self, times: Array) -> None:
        """Find the `size` of the potential, and its thinnest `barrier`, until the last time."""
        self.size, self.barrier = 0.0, np.inf
        for t in np.linspace(0, times[-1], 4 if self.flow.depends_on_time else 1):
            if fields := self.fields(t):
                size, barrier, common = survey_along_chords(partial(_sum, fields), self.domain)
                unseen = min(common / 8, _SEEN_BY_POINTS * self.domain.extents.max())
                if any(thinnest_trap(self.flow, field) < unseen for field in fields):
                    raise Unsuitable  # every run's points might miss the stream that it catches
                self.size, self.barrier = max(self.size, size), min(self.barrier, barrier)


def _constant(t: float) -> float:
    return 1.0


def _sum(fields: list[Field], points: Array) -> Array:
    return sum((field(points) for field in fields), np.zeros(len(points)))


class Pull(NamedTuple):
    """δF/δρ near the points, with the density held fixed."""

    slopes: Array  # of its smooth part, at the points
    landscape: Landscape | None  # the rest, which may have kinks or narrow valleys


class PointEnergy:
    """A higher `level` has finer tables, so that comparing two runs shows their error too."""

    def __init__(self, laws: Laws, flow: GradientFlow, level: int) -> None:
        """`flow` is the laws' own, but may have a finer rule for a network's inputs."""
        self._loss = next((term for term in flow.terms if isinstance(term, MeanLoss)), None)
        self._smooth: list[tuple[Factorised | Bumps, Coefficient]] = [
            (Bumps(term, flow.domain, level), _constant)
            for term in flow.terms
            if isinstance(term, Misfit)
        ]
        self._smooth += laws.general
        self.laws, self.evaluations = laws, 0
        self.pairs = [Pairs(kernel, min(4 + level, 9)) for kernel, _ in laws.kernels]
        self._potentials = lru_cache(3)(lambda t: Potentials(laws.fields(t), laws.domain))
        self._has_potential = bool(laws.fields(0.0))

    def _external(self, t: float) -> Landscape:
        return self._potentials(t if self.laws.flow.depends_on_time else 0.0)

    def _weighted(self, t: float) -> list[tuple[Pairs, float]]:
        factors = (coefficient(t) for _, coefficient in self.laws.kernels)
        return list(zip(self.pairs, factors, strict=True))

    def _outputs(self, loss: MeanLoss, points: Array, masses: Array) -> Array:
        points = self.laws.domain.periods.wrap(points)
        return loss.unit.outputs(points, masses, loss.examples.points)

    def _residuals(self, loss: MeanLoss, points: Array, masses: Array) -> Array:
        slopes = loss.loss.slope(self._outputs(loss, points, masses), loss.examples.labels)
        return loss.examples.weights * slopes

    def level(self, points: Array, masses: Array, core: float, t: float) -> Level:
        """A network's loss is its first part."""
        parts, size = [], sum(term.risk_size for term in self.laws.flow.terms)
        if loss := self._loss:
            losses = loss.loss(self._outputs(loss, points, masses), loss.examples.labels)
            parts = [float(loss.examples.weights @ losses)]
        for coupling, coefficient in self._smooth:
            parts.append(coefficient(t) * coupling(points, masses, points[:1])[0])
            size += abs(parts[-1]) + abs(coefficient(t)) * coupling.size * masses.sum() ** 2
        for pairs, factor in self._weighted(t):
            value, sizes, _ = pairs(points, masses, core)
            parts, size = [*parts, factor * value], size + abs(factor) * sizes
        if self._has_potential:
            values, slopes = self._external(t)(points)
            parts.append(float(masses @ values))
            size += masses @ (np.abs(values) + np.abs(slopes * points).sum(1) + self.laws.size)
        return Level(parts or [0.0], float(size), float(masses.sum()))

    def pull(self, points: Array, masses: Array, core: float, t: float) -> Pull:
        self.evaluations += 1
        slopes, external = np.zeros(points.shape), self._has_potential and self._external(t)
        for pairs, factor in self._weighted(t):
            slopes += factor * pairs(points, masses, core)[2]
        for coupling, coefficient in self._smooth:
            slopes += coefficient(t) * coupling(points, masses, points)[2]
        if not (loss := self._loss):
            return Pull(slopes, external or None)
        residuals, wrap = self._residuals(loss, points, masses), self.laws.domain.periods.wrap

        def network(at: Array) -> tuple[Array, Array]:
            return loss.unit.sums_and_gradients(wrap(at), loss.examples.points, residuals)

        def both(at: Array) -> tuple[Array, Array]:
            own, other = network(at), external(at) if external else (0, 0)
            return own[0] + other[0], own[1] + other[1]

        if loss.unit.is_smooth:
            return Pull(slopes + network(points)[1], external or None)
        return Pull(slopes, both)

    def potential(self, at: Array, points: Array, masses: Array, core: float, t: float) -> Array:
        """δF/δρ at other places."""
        total = self._external(t)(at)[0]
        for coupling, coefficient in self._smooth:
            total += coefficient(t) * coupling(points, masses, at)[1]
        for pairs, factor in self._weighted(t):
            total += factor * pairs.potential(at, points, masses, core)
        if loss := self._loss:
            total += loss.unit.sums(at, loss.examples.points, self._residuals(loss, points, masses))
        return total
