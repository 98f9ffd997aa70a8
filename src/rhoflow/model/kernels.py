"""The network's bump, and the kernels of interaction energies."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule
from rhoflow.domains.ball import sphere_area
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.callables import require_pointwise, required_arguments
from rhoflow.fields.field import Field, coordinate_names
from rhoflow.fields.formulas import Formula

DEFAULT_BUMP = "1 - r**2 - 2*r**3 + 2*r**4"


def _check_one_by_one(field: Field, probes: Array) -> None:
    require_pointwise(field.name, field(probes), np.concatenate([*map(field, probes[:, None])]))


def _profile(source: Any, name: str, reach: float = 1) -> Callable[[Array], Array]:
    """A checked function of r up to `reach`, for arrays of any shape."""
    if isinstance(source, str):
        formula = Formula(source, name)
        formula.require_variables(["r"])
        field = Field(name, lambda r: formula(r=r[:, 0]))
    elif callable(source):
        field = Field(name, lambda r: source(r[:, 0]))
        _check_one_by_one(field, reach * np.array([[1e-3], [0.137], [0.613]]))
    else:
        raise InputError(f"{name} must be a formula in r or a function, not {source!r}")
    return lambda r: field(np.reshape(r, (-1, 1))).reshape(np.shape(r))


class Bump:
    """K^δ: a radial profile on [0, 1], stretched to radius δ and scaled to unit integral."""

    def __init__(self, profile: Any, dim: int, delta: float) -> None:
        self.profile, self.dim, self.delta = _profile(profile, "kernel"), dim, delta
        self.is_default = profile == DEFAULT_BUMP
        radii, weights = interval_rule(0, 1, 512)
        values = self.profile(radii)
        shells = sphere_area(dim) * weights * radii ** (dim - 1) * values
        if shells.sum() <= 0:
            raise InputError("kernel must have a positive integral over the unit ball")
        if abs(self.profile(np.array(1 - 1e-12))) > 1e-5 * np.abs(values).max():
            raise InputError("kernel must fall to 0 at r = 1, or SGD has no gradient to follow")
        self.height = 1 / (shells.sum() * delta**dim)  # K^δ(x) = height κ(|x| / δ)
        self._radii, self._shells = radii, shells / shells.sum()

    def __call__(self, distances: Array) -> Array:
        inside = distances < self.delta
        values = np.zeros(np.shape(distances))
        values[inside] = self.height * self.profile(distances[inside] / self.delta)
        return values

    @cached_property
    def width(self) -> float:
        """δ for the default profile, and in proportion to its root-mean-square radius otherwise."""
        default = self if self.is_default else Bump(DEFAULT_BUMP, self.dim, self.delta)
        own, usual = (np.abs(bump._shells) @ bump._radii**2 for bump in (self, default))
        return self.delta * min(1, float(np.sqrt(own / usual)))

    def symbol(self, wavenumbers: Array) -> Array:
        """The Fourier transform of K^δ, in up to 3 dimensions."""
        if self.dim == 2:  # the import is slow
            from scipy.special import j0 as wave
        else:
            wave = np.cos if self.dim == 1 else lambda phase: np.sinc(phase / np.pi)
        step = 1 / 8
        position = wavenumbers * (self.delta / step)
        knots = step * np.arange(-2, position.max() + 4)
        radii, weights = interval_rule(0, 1, 32 + int(knots[-1]) + 256 * (not self.is_default), 16)
        shells = weights * radii ** (self.dim - 1) * self.profile(radii)
        table = wave(np.outer(knots, radii)) @ (shells / shells.sum())
        # The transform is band-limited, so six-point interpolation is good to 1e-9.
        first = position.astype(int)
        offset, stencil = position - first, range(-2, 4)
        values = np.zeros_like(position)
        for k in stencil:
            term = table[first + k + 2]
            for other in stencil:
                if other != k:
                    term *= (offset - other) / (k - other)
            values += term
        return values


class RadialKernel:
    """W(|x − x′|), checked to be integrable on the domain."""

    is_radial = True

    def __init__(self, source: Any, domain: Domain, scale: float = 1) -> None:
        self._scale, self.periods = scale, domain.periods
        self.reach = domain.diameter
        self._profile = _profile(source, "interaction", self.reach)
        core = self(self.reach * np.array([1e-6, 1e-8, 1e-10]))
        steps = np.diff(core)
        noise = 1e-9 * np.abs(self(self.reach * np.geomspace(1e-4, 1, 50))).max()
        self.is_unbounded = bool(abs(steps[1]) > max(0.9 * abs(steps[0]), noise))
        self.can_blow_up = self.is_unbounded and bool(steps[1] < 0)
        if self.is_unbounded and abs(steps[1]) >= 100 ** (domain.dim - 1e-3) * abs(steps[0]):
            raise InputError(
                f"interaction is not integrable in {domain.dim}D: near r = 0 it must grow more "
                f"slowly than r**-{domain.dim}"
            )
        self._refuse_poles()

    def __call__(self, distances: Array) -> Array:
        return self._scale * self._profile(np.maximum(distances, 1e-14 * self.reach))

    @cached_property
    def crease(self) -> float:
        """The largest jump in its slope half a period away, where the nearest image changes."""
        if not self.periods:
            return 0.0
        nearest = min(high - low for _, low, high in self.periods.spans) / 2
        step = 1e-6 * self.reach
        near, middle, far = (
            self(np.linspace(nearest, self.reach, 200) - k * step) for k in range(3)
        )
        jump = float(np.abs(3 * near - 4 * middle + far).max() / step)
        size = np.ptp(self(np.linspace(1e-2, 1, 200) * self.reach))
        return jump if jump * self.reach > 1e-6 * size else 0.0

    def scaled(self, factor: float) -> "RadialKernel":
        kernel = copy.copy(self)
        kernel._scale *= factor
        kernel.can_blow_up = self.is_unbounded and factor * (self.can_blow_up - 0.5) > 0
        return kernel

    def _refuse_poles(self) -> None:
        radii = self.reach * np.linspace(1e-3, 1, 1000)
        heights = []
        for _ in range(3):  # zoom in on the largest value
            values = np.abs(self(radii))
            peak = int(values.argmax())
            heights.append(values[peak])
            radii = np.linspace(radii[max(peak - 1, 0)], radii[min(peak + 1, 999)], 1000)
        if heights[2] > 100 * heights[0]:
            raise InputError(
                f"interaction is not integrable near r = {radii[500]:.4g}; "
                "it may be singular only at r = 0"
            )


class PairKernel:
    """A general U(x, x′), checked to be symmetric."""

    is_radial = False

    def __init__(self, source: Any, domain: Domain, scale: float = 1) -> None:
        dim, shortest, self._scale = domain.dim, domain.periods.shortest, scale
        if isinstance(source, str):
            formula, axes = Formula(source, "interaction"), coordinate_names(dim)
            axes |= {name + "p": axis + dim for name, axis in axes.items()}
            formula.require_variables([*axes, "r"])
            self._field = Field(
                "interaction",
                lambda pairs: formula(
                    r=np.linalg.norm(shortest(pairs[:, :dim] - pairs[:, dim:]), axis=1),
                    **{name: pairs[:, axis] for name, axis in axes.items()},
                ),
            )
        else:
            self._field = Field("interaction", lambda pairs: source(*np.split(pairs.T, 2)))
        points = domain.sample(np.random.default_rng(0), 100)
        _check_one_by_one(self._field, np.hstack([points[[0, 0, 1]], points[:3]]))
        matrix = self.matrix(points, points)
        if np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
            raise InputError("interaction is not symmetric: U(x, x') must equal U(x', x)")

    def matrix(self, rows: Array, columns: Array) -> Array:
        pairs = np.hstack([rows.repeat(len(columns), axis=0), np.tile(columns, (len(rows), 1))])
        return self._scale * self._field(pairs).reshape(len(rows), len(columns))


Kernel = RadialKernel | PairKernel


def interaction_kernel(source: Any, domain: Domain, scale: float = 1) -> Kernel:
    """A formula in r alone, or a function of one argument, is radial."""
    if isinstance(source, str):
        is_radial = Formula(source, "interaction").variables <= {"r"}
    else:
        is_radial = not callable(source) or required_arguments(source) < 2
    return (RadialKernel if is_radial else PairKernel)(source, domain, scale)
