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
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.kernels import Bump, interaction_kernel


class _BuiltIn(Term):
    is_checked = True

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:  # the solver's shortcuts would pass over its methods
            raise InputError(f"{cls.__name__} must derive from Term, not from a built-in term")

    def _with(self, **changes: Any) -> Self:
        """Unchecked: only the whole energy's entropy and pressure must not be negative."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


@dataclass(frozen=True)
class Entropy(_BuiltIn):
    """τ ∫ρ log ρ, which diffuses the density.

    Parameters
    ----------
    tau
        The temperature τ, at least 0.

    Examples
    --------
    >>> 2 * rf.Entropy(0.5) - rf.Entropy(0.25)
    Entropy(tau=1.0) + Entropy(tau=-0.25)
    """

    tau: float = 1.0

    def __post_init__(self) -> None:
        number("entropy", self.tau, at_least=0)

    def scaled(self, factor: float) -> Term:
        return self._with(tau=factor * self.tau)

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
class PorousMedium(_BuiltIn):
    """c / (m − 1) ∫ρ^m, a pressure that spreads the density at a finite speed.

    Parameters
    ----------
    exponent
        m, above 1.
    coefficient
        c, at least 0.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.PorousMedium(3))
    >>> round(rf.free_energy(flow, 2), 6)
    4.0
    """

    exponent: float = 2.0
    coefficient: float = 1.0

    def __post_init__(self) -> None:
        number("porous_medium exponent", self.exponent, above=1)
        number("porous_medium coefficient", self.coefficient, at_least=0)

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        return bool(self.coefficient)

    def scaled(self, factor: float) -> Term:
        return self._with(coefficient=factor * self.coefficient)

    def value(self, density: Array, nodes: Nodes) -> float:
        return self.value_given(density, self.derivative(density, nodes), nodes)

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return nodes.integrate(density * derivative) / self.exponent

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        m = self.exponent
        return self.coefficient * m / (m - 1) * np.maximum(density, 0) ** (m - 1)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        m = self.exponent
        return self.coefficient * m * np.maximum(density, 1e-200) ** (m - 2) * change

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
class _Given(_BuiltIn):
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
class Potential(_Given):
    """∫Vρ, which moves the density down the slope of V.

    Parameters
    ----------
    potential
        V, as a formula, a callable, a table or an image.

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
        given, scale = as_field(self.potential, domain, "potential"), self._scale
        fields = (given if scale == 1 else replace(given, evaluate=lambda at: scale * given(at)),)
        return self._with(potentials=fields, fields=fields)

    def on(self, nodes: Nodes) -> Term:
        return _Linear(nodes.sample(self.potentials[0]))

    def act_on(self, particles: Particles) -> None:
        particles.add_potential(self.potentials[0])

    def stored(self) -> dict[str, Any]:
        return self._stored("potential", self.potential)


@dataclass(frozen=True, repr=False)
class Interaction(_Given):
    """½ ∬U(x, x′) ρ(x) ρ(x′), by which parts of the density attract or repel each other.

    Parameters
    ----------
    kernel
        U, as a formula in r = |x − x′|, a formula in x, y, z and xp, yp, zp, a function W(r), or a
        function U(x, xp) of two (d, n) arrays. It may be singular at r = 0 if it is integrable.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Interaction("r**2/2"))
    >>> round(12 * rf.free_energy(flow, 1), 3)
    1.0
    """

    kernel: Any

    def __repr__(self) -> str:
        return self._described(self.kernel)

    def in_domain(self, domain: Domain) -> Term:
        kernel = interaction_kernel(self.kernel, domain, self._scale)
        return self._with(kernels=(kernel,), is_convolved=kernel.is_radial)

    def on(self, nodes: Nodes) -> Term:
        return nodes.interaction(self.kernels[0])

    def act_on(self, particles: Particles) -> None:
        particles.add_kernel(self.kernels[0])

    def stored(self) -> dict[str, Any]:
        return self._stored("interaction", self.kernel)


class Misfit(_BuiltIn):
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
