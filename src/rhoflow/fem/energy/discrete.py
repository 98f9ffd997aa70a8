"""A free energy on a mesh: its value, and its derivatives with respect to the nodal masses."""

import math
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled, compiled_sums
from rhoflow.core.parallel import together
from rhoflow.errors import InputError
from rhoflow.fem.energy.convexity import Convexity
from rhoflow.fem.energy.convolution import RadialConvolution
from rhoflow.fem.energy.low_rank import LowRank
from rhoflow.fem.energy.poisson import PoissonCoupling
from rhoflow.fem.energy.poles import nodal_values
from rhoflow.fem.energy.series import SeriesMisfit, suits_series
from rhoflow.fem.energy.smoothing import SmoothedMisfit
from rhoflow.fem.space.edge_blocks import net_inflows
from rhoflow.fem.space.graph import Space
from rhoflow.fields.field import Field
from rhoflow.model.energies import Term
from rhoflow.model.flow import GradientFlow, temperature
from rhoflow.model.kernels import Kernel, RadialKernel
from rhoflow.model.pointwise import inside

_POWER_ITERATIONS = 8


class Level(NamedTuple):
    """The free energy at one density."""

    parts: list[float]  # one for each term
    size: float  # the sum of the terms' sizes, which sets the round-off in the total
    mass: float

    @property
    def total(self) -> float:
        return sum(self.parts)


class MeshNodes:
    """The `Nodes` that terms see."""

    def __init__(self, space: Space) -> None:
        self._space, self.points, self.integrate = space, space.sites, space.integrate
        self.total, self.together = space.sum, partial(together, space.comm)
        self.complete = space.update_ghosts

    @cached_property
    def weights(self) -> Array:
        return self._space.volumes * (np.arange(len(self.points)) < self._space.owned)

    def sample(self, field: Field) -> Array:
        return nodal_values(field, self._space)

    def interaction(self, kernel: Kernel) -> Term:
        if isinstance(kernel, RadialKernel):
            return RadialConvolution(self._space, kernel)
        return LowRank(self._space, kernel)

    def poisson(self, strength: float, screening: float) -> Term:
        return PoissonCoupling(self._space, strength, screening)

    def smoothed(self, misfit: Any) -> Term:
        kind = SeriesMisfit if suits_series(self._space, misfit) else SmoothedMisfit
        return kind(self._space, misfit, misfit.bump)


class DiscreteEnergy:
    """Collective. `potential` is always Ψ: the derivative of every term but the entropy."""

    def __init__(self, flow: GradientFlow, space: Space) -> None:
        self.space, self.flow, self.has_pressure = space, flow, flow.has_pressure
        self.mobility, self.ceiling = flow.mobility, flow.ceiling
        self._nodes, self.is_plain = MeshNodes(space), flow.is_plain
        self._placed = [term.on(self._nodes) for term in flow.terms]
        self._ones, self.t, self.convexity = np.ones(space.size), math.nan, None
        if any(term.is_local and not term.is_convex for term in flow.terms):
            self.convexity = Convexity(space, self.diffusivities)
        self.set_time(0.0)

    def set_time(self, t: float) -> None:
        """Everything that follows is for this time."""
        if t == self.t:
            return
        self._terms = [term.at(t) for term in self._placed]
        self.t, self.tau = t, temperature(self._terms, t)
        self.birth_death = self.flow.birth_death(t)
        self._offsets, self._slope = np.zeros(self.space.size), 0.0
        self._varying: list[Term] = []
        for term in self._terms:
            if affine := term.affine_derivative():
                self._offsets, self._slope = self._offsets + affine[0], self._slope + affine[1]
            elif not term.tau:
                self._varying.append(term)
        self.local_terms = [term for term in self._varying if term.is_local]
        self.nonlocal_terms = [term for term in self._varying if not term.is_local]

    def potential(self, density: Array) -> Array:
        return self._summed(
            density, [term.derivative(density, self._nodes) for term in self._varying]
        )

    def local_potential(self, density: Array) -> Array:
        """The part of Ψ that depends, at each node, on the density there alone."""
        return self._summed(
            density, [term.derivative(density, self._nodes) for term in self.local_terms]
        )

    def pressure(self, density: Array) -> Array:
        """`local_potential` without the part that is the same for any density."""
        parts = (term.derivative(density, self._nodes) for term in self.local_terms)
        return sum(parts, self._slope * density)

    def chemical(self, density: Array, potential: Array) -> Array:
        """μ."""
        return potential + self.tau * np.log(np.maximum(density, 1e-300)) if self.tau else potential

    def mobilities(self, density: Array) -> Array:
        return self.mobility(density) if self.mobility else density

    def nonlocal_potential(self, density: Array) -> Array:
        parts = (term.derivative(density, self._nodes) for term in self.nonlocal_terms)
        return sum(parts, np.zeros(len(density)))

    def _summed(self, density: Array, derivatives: list[Array]) -> Array:
        total = _add_multiple(self._offsets, self._slope, density) if self._slope else self._offsets
        for derivative in derivatives:
            total = total + derivative
        return total

    def potential_and_level(self, density: Array) -> tuple[Array, Level]:
        nodes = self._nodes
        known = {id(term): term.derivative(density, nodes) for term in self._varying}
        potential = self._summed(density, list(known.values()))
        parts = [
            term.value_given(density, known[id(term)], nodes)
            if id(term) in known
            else term.value(density, nodes)
            for term in self._terms
        ]
        owned = self.space.volumes[: self.space.owned]
        mass, spread = self.space.sum(_mass_and_spread(owned, density, potential)).tolist()
        return potential, Level(parts, sum(map(abs, parts)) + spread + self.tau * mass, mass)

    def nonlocal_change(self, density: Array, change: Array) -> Array:
        """What a change in the density does to Ψ through the terms that are not local."""
        parts = [term.hessian(density, change, self._nodes) for term in self.nonlocal_terms]
        return sum(parts[1:], parts[0])

    def pressure_slopes(self, density: Array) -> Array:
        """∂Ψ/∂ρ of the local terms."""
        slopes = [term.hessian(density, self._ones, self._nodes) for term in self.local_terms]
        return sum(slopes, np.full(len(density), self._slope))

    def chemical_slopes(self, density: Array) -> Array:
        """∂μ/∂ρ of the local terms and the entropy, which stays finite in a vacuum."""
        return self.pressure_slopes(density + 1e-100) + self.tau / (density + 1e-250)

    def diffusivities(self, density: Array) -> Array:
        """M ∂μ/∂ρ, which for M = ρ is τ + ρ ∂Ψ/∂ρ."""
        if self.mobility:
            density = inside(density, self.ceiling)
            return self.mobility(density) * (self.tau / density + self.pressure_slopes(density))
        return self.tau + density * (
            self.pressure_slopes(density) if self.local_terms else self._slope
        )

    def diffusivity_range(self, density: Array) -> tuple[float, float]:
        if not self.has_pressure:
            return self.tau, self.tau
        values, space = self.diffusivities(density), self.space
        return -space.max(-values.min(initial=np.inf)), space.max(values.max(initial=0))

    def diffusivity_at(self, density: float) -> float:
        """The largest over the nodes, if all had this density."""
        with np.errstate(over="ignore"):
            return self.space.max(self.diffusivities(density * self._ones).max(initial=0))

    def front_exponent(self) -> float:
        """The m, up to 2, for which the pressure goes as ρ^(m − 1) near a vacuum."""
        if not self.local_terms:
            return 2.0
        slopes = (self.pressure_slopes(share * self._ones) for share in (1e-60, 2e-60))
        low, high = (self.space.max(slope.max(initial=0)) for slope in slopes)
        return min(round(2 + math.log2(high / low), 6), 2.0) if min(low, high) > 1e-200 else 2.0

    def nonlocal_stiffness(self, density: Array, mass: float) -> float:
        """The fastest rate that the nonlocal terms give the flow near this density."""
        return sum(self.term_stiffness(term, density, mass) for term in self.nonlocal_terms)

    def term_stiffness(self, term: Term, density: Array, mass: float) -> float:
        known = term.stiffness(mass)
        return self._measure_stiffness(term, density) if known is None else known

    def _measure_stiffness(self, term: Term, density: Array) -> float:
        """By the power method, with room for what that and the two-point flux leave out."""
        space, size = self.space, 0.0
        weights = space.weights * np.maximum(density[space.tails], density[space.heads])
        change = np.sin(space.labels.astype(float) ** 2) * density
        for _ in range(_POWER_ITERATIONS):
            change = change / (math.sqrt(space.integrate(change**2)) + 1e-150)
            potential = term.hessian(density, change, self._nodes)
            flux = weights * (potential[space.tails] - potential[space.heads])
            change = net_inflows(space.graph, flux, space.size) / space.volumes
            space.update_ghosts(change)
            size = math.sqrt(space.integrate(change**2))
        return 3 * size

    def check(self, density: Array) -> None:
        """Refuse a term whose derivative is not that of its value, and a backward diffusion."""
        space, nodes = self.space, self._nodes
        if self.convexity:
            self.convexity.require_between(density)
        for term in self._varying:
            if term.is_checked:
                continue
            derivative = term.checked_derivative(density, nodes)
            if space.max(float(not np.isfinite(derivative).all())):
                raise InputError(f"the derivative of {term!r} must be a finite number at each node")
            change = 1e-5 * density * np.sin(space.labels.astype(float) ** 2 + 1) ** 2
            change -= density * space.integrate(change) / space.integrate(density)
            ahead, behind = (term.value(density + sign * change, nodes) for sign in (1, -1))
            if not isinstance(ahead, Real):
                raise InputError(f"the value of {term!r} must be one number: use nodes.integrate")
            allowed = 1e-5 * space.integrate(np.abs(derivative * change)) + 1e-13 * abs(ahead)
            if not abs((ahead - behind) / 2 - space.integrate(derivative * change)) <= allowed:
                raise InputError(f"the derivative of {term!r} does not match its value")


@compiled
def _add_multiple(values: Array, factor: float, others: Array) -> Array:
    out = np.empty(len(values))
    for node in range(len(values)):
        out[node] = values[node] + factor * others[node]
    return out


@compiled_sums
def _mass_and_spread(volumes: Array, density: Array, potential: Array) -> Array:
    mass = spread = 0.0
    for node in range(len(volumes)):
        mass += volumes[node] * density[node]
        spread += volumes[node] * density[node] * abs(potential[node])
    return np.array([mass, spread])
