"""A free energy on a mesh: its value, and its derivative with respect to the nodal masses."""

from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.core.parallel import together
from rhoflow.fem.convolution import Coupling, RadialConvolution
from rhoflow.fem.low_rank import LowRank
from rhoflow.fem.smoothing import SmoothedMisfit
from rhoflow.fem.space import Space
from rhoflow.model.energies import Misfit, PorousMedium
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import RadialKernel


class Level(NamedTuple):
    """The free energy at one density."""

    total: float
    entropy: float  # τ∫ρ log ρ
    size: float  # the sum of the terms' sizes, which sets the round-off in the total
    mass: float


def is_convolved(flow: GradientFlow) -> bool:
    has_bump = any(misfit.bump for misfit in flow.terms(Misfit))
    return has_bump or any(isinstance(kernel, RadialKernel) for kernel in flow.kernels)


class DiscreteEnergy:
    """Collective. `potential` is always Ψ: the derivative of every term but the entropy."""

    def __init__(self, flow: GradientFlow, space: Space) -> None:
        self.space, self.tau = space, flow.tau
        self._volumes = space.volumes[: space.owned]
        self.pressures = [term for term in flow.terms(PorousMedium) if term.coefficient]
        self._constant = 0.0
        with together(space.comm):
            self._external = np.zeros(space.size)
            for field in flow.potentials:
                self._external += field(space.points)
        self.couplings: list[Coupling] = [
            RadialConvolution(space, kernel)
            if isinstance(kernel, RadialKernel)
            else LowRank(space, kernel)
            for kernel in flow.kernels
        ]
        for misfit in flow.terms(Misfit):
            self._add_misfit(misfit)

    def _add_misfit(self, misfit: Misfit) -> None:
        space = self.space
        if misfit.bump:
            smoothed = SmoothedMisfit(space, misfit, misfit.bump)
            self.couplings.append(smoothed)
            self._external += smoothed.potential
            self._constant += smoothed.constant
            return
        with together(space.comm):
            target = misfit.target(space.points)
        # With unit mass on this mesh too, the target is exactly a steady state.
        target /= space.sum(self._volumes @ target[: space.owned])
        weight = 1 / misfit.domain.measure
        self.pressures.append(PorousMedium(2, weight / 2))
        self._external -= weight * target
        self._constant += weight / 2 * space.sum(self._volumes @ target[: space.owned] ** 2)

    def interaction(self, density: Array) -> Array:
        masses = self._volumes * density[: self.space.owned]
        total = self.couplings[0](masses)
        for coupling in self.couplings[1:]:
            total += coupling(masses)
        return total

    def potential(self, density: Array) -> Array:
        total = self._external
        if self.couplings:
            total = self.interaction(density)
            total += self._external
        for term in self.pressures:
            total = _add_multiple(total, *_pressure_factors(term, density))
        return total

    def level(self, density: Array, potential: Array) -> Level:
        owned = self.space.owned
        density, potential = density[:owned], potential[:owned]
        masses = self._volumes * density
        # Each term is homogeneous in ρ, so it is its part of ∫ρΨ over its degree.
        parts: list[Any] = [masses @ self._external[:owned]]
        parts += [masses @ _pressure(term, density) for term in self.pressures]
        parts.append(masses @ potential - sum(parts) if self.couplings else 0.0)
        entropy = self._volumes @ self.entropy_integrand(density) if self.tau else 0.0
        sums = self.space.sum(np.array([*parts, entropy, masses @ np.abs(potential), masses.sum()]))
        *parts, entropy, spread, mass = sums.tolist()
        degrees = [1, *(term.exponent for term in self.pressures), 2]
        terms = [part / degree for part, degree in zip(parts, degrees, strict=True)]
        terms += [entropy, self._constant]
        return Level(sum(terms), entropy, sum(map(abs, terms)) + spread + self.tau * mass, mass)

    def entropy_integrand(self, density: Array) -> Array:
        return self.tau * density * np.log(density + 1e-300)

    def pressure_integrand(self, density: Array) -> Array:
        integrands = [density * _pressure(term, density) / term.exponent for term in self.pressures]
        return sum(integrands, np.zeros_like(density))

    def diffusivities(self, density: Array) -> Array:
        """τ + ρ ∂Ψ/∂ρ."""
        total = np.full(len(density), self.tau)
        for term in self.pressures:
            total += (term.exponent - 1) * _pressure(term, density)
        return total

    def pressure_slopes(self, density: Array) -> Array:
        """∂Ψ/∂ρ of the local terms, at positive densities."""
        slopes = [
            (term.exponent - 1) * _pressure(term, density) / density for term in self.pressures
        ]
        return sum(slopes, np.zeros_like(density))


def _pressure(term: PorousMedium, density: Array) -> Array:
    return np.multiply(*_pressure_factors(term, density))


def _pressure_factors(term: PorousMedium, density: Array) -> tuple[float, Array]:
    m = term.exponent
    return term.coefficient * m / (m - 1), density if m == 2 else density.clip(0) ** (m - 1)


@compiled
def _add_multiple(values: Array, factor: float, others: Array) -> Array:
    return values + factor * others
