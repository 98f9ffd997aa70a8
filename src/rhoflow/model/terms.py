"""The built-in terms of a free energy."""

import copy
import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field, as_field, is_table_path
from rhoflow.fields.formulas import Formula
from rhoflow.fields.separation import separated
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.kernels import Bump, interaction_kernel
from rhoflow.model.pointwise import VACUUM
from rhoflow.model.timed import Coefficient, Timed, mentions_time


class BuiltIn(Term):
    is_checked = is_convex = True

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("rhoflow."):  # shortcuts would pass over its methods
            raise InputError(f"{cls.__name__} must derive from Term, not from a built-in term")

    def _with(self, **changes: Any) -> Self:
        """Unchecked: only the whole energy's entropy and pressure must not be negative."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


class Weighted(BuiltIn):
    """A term with a coefficient, which may be a formula in t."""

    _weight = ""  # the coefficient's attribute

    def _coefficient(self) -> Coefficient:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self._coefficient()

    @property
    def terms(self) -> tuple[Term, ...]:
        if mentions_time(getattr(self, self._weight)):
            return (Timed(self.times(1.0), self._coefficient()),)
        return (self,)

    def times(self, coefficient: float | str) -> Term:
        return self._with(**{self._weight: coefficient})

    def scaled(self, factor: float) -> Term:
        return self.times(factor * getattr(self, self._weight))


@dataclass(frozen=True)
class Entropy(Weighted):
    """τ ∫ρ log ρ, which diffuses the density.

    Parameters
    ----------
    tau
        The temperature τ, at least 0: a number, or a formula in t.

    Examples
    --------
    >>> 2 * rf.Entropy(0.5) - rf.Entropy(0.25)
    Entropy(tau=1.0) + Entropy(tau=-0.25)
    """

    tau: Any = 1.0
    _weight = "tau"

    def _coefficient(self) -> Coefficient:
        return Coefficient("entropy", self.tau, at_least=0)

    def value(self, density: Array, nodes: Nodes) -> float:
        return nodes.integrate(density * self.derivative(density, nodes))

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        """Less the constant τ, which moves nothing."""
        return self.tau * np.log(np.maximum(density, 1e-300))

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self.tau * change / np.maximum(density, 1e-200)

    def affine_derivative(self) -> tuple[float, float] | None:
        return None if self.tau else (0.0, 0.0)

    def act_on(self, particles: Particles) -> None:
        """It is their noise, and no force."""

    def stored(self) -> dict[str, Any]:
        return {"entropy": self.tau}


@dataclass(frozen=True)
class PorousMedium(Weighted):
    """c / (m − 1) ∫ρ^m, a pressure that spreads the density at a finite speed if m > 1.

    Parameters
    ----------
    exponent
        m, above 0 and not 1. Below 1 this is fast diffusion, which is faster where there is less.
    coefficient
        c, at least 0: a number, or a formula in t.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.PorousMedium(3))
    >>> round(rf.free_energy(flow, 2), 6)
    4.0
    """

    exponent: float = 2.0
    coefficient: Any = 1.0
    _weight = "coefficient"

    def _coefficient(self) -> Coefficient:
        if number("porous_medium exponent", self.exponent, above=0) == 1:
            raise InputError("porous_medium exponent must not be 1; that limit is Entropy")
        return Coefficient("porous_medium coefficient", self.coefficient, at_least=0)

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        return bool(self.coefficient)

    def in_domain(self, domain: Domain) -> Term:
        is_fast = self.exponent < 1 and self.is_local
        return self._with(is_convex=self.coefficient >= 0, is_singular=is_fast)

    def value(self, density: Array, nodes: Nodes) -> float:
        return self.value_given(density, self.derivative(density, nodes), nodes)

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return nodes.integrate(density * derivative) / self.exponent

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        m = self.exponent
        least = VACUUM if m < 1 else 1e-200 ** (1 / (m - 1))  # a power that underflows is slow
        return self.coefficient * m / (m - 1) * np.maximum(density, least) ** (m - 1)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        m = self.exponent
        return self.coefficient * m * np.maximum(density, VACUUM) ** (m - 2) * change

    def affine_derivative(self) -> tuple[float, float] | None:
        return (0.0, 2 * self.coefficient) if self.exponent == 2 or not self.coefficient else None

    def act_on(self, particles: Particles) -> None:
        if self.coefficient:
            raise InputError(
                "langevin cannot take a porous-medium term, which needs the density at each "
                "particle; replace it by a narrow repulsive Interaction, or use nonlinear_dynamics"
            )

    def stored(self) -> dict[str, Any]:
        return {"porous_medium": {"exponent": self.exponent, "coefficient": self.coefficient}}


@dataclass(frozen=True, repr=False)
class Given(BuiltIn):
    """A term that is a function given by the user, times a number."""

    _scale: float = field(default=1.0, init=False)

    def scaled(self, factor: float) -> Term:
        return self._with(_scale=factor * self._scale)

    def _described(self, source: Any) -> str:
        return f"{self._scale!r} * " * (self._scale != 1) + f"{type(self).__name__}({source!r})"

    def _stored(self, key: str, source: Any) -> dict[str, Any]:
        if self._scale == 1:
            return {key: os.fspath(source) if isinstance(source, os.PathLike) else source}
        is_formula = isinstance(source, str) and not is_table_path(source)
        return {key: f"{self._scale!r}*({source})"} if is_formula else {"term": self}


@dataclass(frozen=True, repr=False)
class Potential(Given):
    """∫Vρ, which moves the density down the slope of V.

    Parameters
    ----------
    potential
        V, as a formula, a callable, a table or an image. A formula may contain the time t.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Potential("3*x"))
    >>> round(rf.free_energy(flow, 1), 6)
    1.5
    """

    potential: Any

    def __repr__(self) -> str:
        return self._described(self.potential)

    def in_domain(self, domain: Domain) -> Term:
        if mentions_time(self.potential) and not is_table_path(self.potential):
            return _Moving(Formula(self.potential, "potential"), domain, self._scale)
        given, scale = as_field(self.potential, domain, "potential"), self._scale
        fields = (given if scale == 1 else given.scaled(scale),)
        return self._with(potentials=fields, fields=fields)

    def on(self, nodes: Nodes) -> Term:
        return _Linear(nodes.sample(self.potentials[0]))

    def act_on(self, particles: Particles) -> None:
        particles.add_potential(self.potentials[0])

    def stored(self) -> dict[str, Any]:
        return self._stored("potential", self.potential)


@dataclass(frozen=True, repr=False)
class Interaction(Given):
    """½ ∬U(x, x′) ρ(x) ρ(x′), by which parts of the density attract or repel each other.

    Parameters
    ----------
    kernel
        U, as a formula in r = |x − x′|, a formula in x, y, z and xp, yp, zp, a function W(r), or a
        function U(x, xp) of two (d, n) arrays. It may be singular at r = 0 if it is integrable.
        A formula may have coefficients in the time t.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Interaction("r**2/2"))
    >>> round(12 * rf.free_energy(flow, 1), 3)
    1.0
    """

    kernel: Any

    def __repr__(self) -> str:
        return self._described(self.kernel)

    @property
    def terms(self) -> tuple[Term, ...]:
        if not mentions_time(self.kernel):
            return (self,)
        return tuple(
            Timed(Interaction(rest), Coefficient("interaction", factor))
            if mentions_time(factor)
            else Interaction(rest)
            for factor, rest in separated(Formula(self.kernel, "interaction"))
        )

    def times(self, coefficient: str) -> Term:
        return Interaction(f"({coefficient})*({self.kernel})")

    def in_domain(self, domain: Domain) -> Term:
        kernel = interaction_kernel(self.kernel, domain, self._scale)
        return self._with(kernels=(kernel,), is_convolved=kernel.is_radial)

    def on(self, nodes: Nodes) -> Term:
        return nodes.interaction(self.kernels[0])

    def act_on(self, particles: Particles) -> None:
        particles.add_kernel(self.kernels[0])

    def stored(self) -> dict[str, Any]:
        return self._stored("interaction", self.kernel)


class Misfit(BuiltIn):
    """Half a network's risk: ∫ (f − K∗ρ)² / 2|Ω| over `domain`. Without a bump, K∗ρ is ρ."""

    def __init__(
        self,
        domain: Domain,
        target: Field,
        bump: Bump | None,
        target_square: float,  # ∫f²
        target_is_smooth: bool,
        bumps_stay_inside: bool,
    ) -> None:
        self.domain, self.target, self.bump = domain, target, bump
        self.target_square, self.target_is_smooth = target_square, target_is_smooth
        self.bumps_stay_inside, self.risk_size = bumps_stay_inside, target_square / domain.measure
        self.is_local, self.is_convolved = not bump, bool(bump)
        self.fields, self.width = ((), bump.width) if bump else ((target,), np.inf)

    def scaled(self, factor: float) -> Term:
        raise InputError("a network's energy cannot be scaled; scale its times instead")

    def value(self, density: Array, nodes: Nodes) -> float:
        """Without a bump."""
        return _Gap(nodes.sample(self.target), 1 / self.domain.measure).value(density, nodes)

    def on(self, nodes: Nodes) -> Term:
        if self.bump:
            return nodes.smoothed(self)
        # With unit mass on this mesh too, the target is exactly a steady state.
        target = nodes.sample(self.target)
        return _Gap(target / nodes.integrate(target), 1 / self.domain.measure)

    def act_on(self, particles: Particles) -> None:
        raise InputError("langevin needs a GradientFlow; a network's particles come from sgd")


class _Moving(Term):
    """A potential that is a formula in t."""

    depends_on_time = True

    def __init__(
        self, formula: Formula, domain: Domain, scale: float, nodes: Nodes | None = None
    ) -> None:
        self._formula, self._domain, self._scale, self._nodes = formula, domain, scale, nodes
        self.fields = (self._field(0.0),)

    def _field(self, t: Any) -> Field:
        given = as_field(self._formula.given(t=t + np.float64(0)), self._domain, "potential")
        name = f"potential at t = {t:.6g}" if np.ndim(t) == 0 else "potential"
        return replace(
            given.scaled(self._scale),
            name=name,
            evaluate=lambda at: self._scale * given.evaluate(at),
        )

    def on(self, nodes: Nodes) -> Term:
        return _Moving(self._formula, self._domain, self._scale, nodes)

    def at(self, t: float) -> Term:
        if self._nodes:
            return _Linear(self._nodes.sample(self._field(t)))
        return Potential(self._formula.text)._with(potentials=(self._field(t),))

    def signals(self, times: Array) -> Array:
        points = self._domain.sample(np.random.default_rng(0), 48)
        values = self._field(times[:, None]).evaluate(points)
        return np.broadcast_to(values, (len(times), len(points))).T

    def act_on(self, particles: Particles) -> None:
        particles.add_moving(self._field)


class _Linear(Term):
    def __init__(self, values: Array) -> None:
        self._values = values

    def value(self, density: Array, nodes: Nodes) -> float:
        return nodes.integrate(self._values * density)

    def affine_derivative(self) -> tuple[Array, float]:
        return self._values, 0.0


class _Gap(Term):
    is_local = True

    def __init__(self, target: Array, weight: float) -> None:
        self._target, self._weight = target, weight

    def value(self, density: Array, nodes: Nodes) -> float:
        return self._weight / 2 * nodes.integrate(np.square(density - self._target))

    def affine_derivative(self) -> tuple[Array, float]:
        return -self._weight * self._target, self._weight
