"""The semi-discrete flow: from a density to the flux on every edge."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.flux.edge_flux import dissipation, drift_and_transport, fastest_rates
from rhoflow.fem.flux.fitted import FittedFlux
from rhoflow.fem.flux.high_order import HighOrderFlux
from rhoflow.fem.flux.linearisation import Linearisation
from rhoflow.fem.flux.two_point import TwoPointFlux
from rhoflow.fem.space.edge_blocks import add_flows, net_inflows
from rhoflow.fem.space.graph import Space
from rhoflow.fem.stepping.ceiling import CeilingMover
from rhoflow.fem.stepping.positivity import Mover

TRACE = 1e-9  # of the mean density: too little to limit the time step
_HIGH_ORDER_TRACE = 1e-5  # beside which nodes are so much closer
_FRINGE = 1e-3  # of the peak density: beyond a front, so little is on its way out
_VACUUM = 1e-30  # and so little that no sum would notice it
_POWER_ITERATIONS = 24
_UNFILLED = 1e-5  # of the mass: what Gibbs's state may have beyond the density at rest
_NONE = np.empty(0)


class State(NamedTuple):
    density: Array
    potential: Array
    flux: Array
    energy: Level
    stiffening: Array  # what roughness does to each node's stiffness; empty for linear elements
    t: float = 0.0  # kept only if the energy depends on it
    work: float = 0.0  # what the passing of time added to the energy, in the step that led here
    species: tuple["State", ...] = ()  # of a system


class Scheme:
    """Collective. Densities come with their ghosts up to date.

    The flux is of high order where the elements are, and the density is smooth. The two-point
    flux on the same nodes takes the rest.
    """

    def __init__(self, space: Space, energy: DiscreteEnergy) -> None:
        self.space, self.energy, self.evaluations = space, energy, 0
        self.high = HighOrderFlux(space, energy) if space.patches else None
        self.depends_on_time = energy.flow.depends_on_time
        self.contracts, self.has_fronts = energy.flow.contracts, energy.flow.has_fronts
        self.diffuses = energy.flow.diffuses
        kind = FittedFlux if energy.flow.is_singular else TwoPointFlux
        self.low = kind(space, energy, self.high.rough if self.high else _NONE)
        self._measure = space.plan.domain.measure

    def state(self, density: Array) -> State:
        potential, level = self.energy.potential_and_level(density)
        if self.high and not (self.energy.flow.is_singular or self.energy.flow.grows):
            self.high.vacuum = _VACUUM * level.mass / self._measure
        stiffening = np.ones(len(density)) if self.high else _NONE
        flux = self(density, potential, True, stiffening)
        return State(density, potential, flux, level, stiffening, self.energy.t)

    def set_time(self, t: float) -> None:
        if self.depends_on_time:
            self.energy.set_time(t)

    def state_after(self, before: State, density: Array, t: float) -> State:
        if not self.depends_on_time:
            return self.state(density)
        self.set_time(t)
        work = self.energy.potential_and_level(before.density)[1].total - before.energy.total
        return self.state(density)._replace(work=work)

    def central(self, density: Array, potential: Array) -> Array:
        """With the central mobility always, whose Jacobian couples only neighbours."""
        return self(density, potential, may_lean=False)

    def __call__(
        self, density: Array, potential: Array, may_lean: bool = True, stiffening: Array = _NONE
    ) -> Array:
        self.evaluations += 1
        if not self.high:
            return self.low(density, potential, may_lean)
        flux = np.zeros(len(self.space.tails))
        if self._anywhere(self.high.add(density, potential, flux, 1.0, _NONE, stiffening)):
            flux += self.low(density, potential, may_lean)
        return flux

    def add_flows(self, density: Array, inflows: Array, transfers: Array, duration: float) -> None:
        """Add the fluxes to the nodes' `inflows`, and what they carry in a time to `transfers`."""
        self._add_flows(density, self.energy.potential(density), inflows, transfers, duration)

    def _add_flows(
        self, density: Array, potential: Array, inflows: Array, transfers: Array, duration: float
    ) -> None:
        self.evaluations += 1
        high = self.high
        if not high or self._anywhere(high.add(density, potential, transfers, duration, inflows)):
            self.low.add_flows(density, potential, inflows, transfers, duration)

    def add_known(self, flux: Array, inflows: Array, transfers: Array, duration: float) -> None:
        """As `add_flows`, for fluxes that are known."""
        add_flows(self.space.graph, flux, inflows, transfers, duration)

    @cached_property
    def lengths(self) -> Array:
        """How far each flux carries mass, shared among the ranks that have it."""
        return self.space.edge_lengths * self.space.edge_shares

    def mover(self) -> Mover:
        ceiling = self.energy.ceiling
        return CeilingMover(self.space, ceiling) if ceiling < np.inf else Mover(self.space)

    @property
    def is_all_in_entries(self) -> bool:
        """Whether the matrix of `linearised` is the whole Jacobian."""
        return not (self.high or self.energy.nonlocal_terms)

    def linearised(self, density: Array, potential: Array, scale: float) -> Linearisation:
        return Linearisation(self.energy, self.high, self.low, density, potential, scale)

    def dissipation(self, state: State) -> float:
        """The rate at which the flow lowers the free energy."""
        space, chemical = self.space, self.energy.chemical(state.density, state.potential)
        parts = dissipation(space.tails, space.heads, space.edge_shares, chemical, state.flux)
        return max(-float(np.diff(space.sum(parts))[0]), 0.0)

    def _anywhere(self, is_rough: bool) -> bool:
        return bool(self.space.max(is_rough)) if self.low.communicates else is_rough

    @cached_property
    def _stiff_volumes(self) -> Array:
        """With which the two-point flux would be as stiff as the whole."""
        space = self.space
        if not self.high:
            return space.volumes[: space.owned]
        volumes = (space.volumes / self.high.stiffness_factors().clip(1e-3))[: space.owned]
        # Those factors fall short for an element between moderately larger ones.
        ones, still = np.ones(space.size), np.zeros(len(space.tails))
        bound, _ = fastest_rates(
            space.graph, space.weights, ones, ones, still, ones, volumes, _NONE, 0.0
        )
        return volumes * min(1.0, space.max(bound) / (1.05 * self._laplacian_radius))

    @cached_property
    def _laplacian_radius(self) -> float:
        """By the power method, which comes from below."""
        space, high, size = self.space, self.high, 0.0
        assert high
        values, ones = np.sin(space.labels.astype(float) ** 2), np.ones(space.size)
        for _ in range(_POWER_ITERATIONS):
            flux = np.zeros(len(space.tails))
            high.add_bilinear(ones, values, np.ones_like(high.smooth), flux, 1 / (size or 1))
            values = space.extend(
                (net_inflows(space.graph, flux, space.size) / space.volumes)[: space.owned]
            )
            size = np.sqrt(space.integrate(values**2))
        return float(size)

    def yields(self, density: Array) -> Array:
        """∂ρ/∂μ by the local terms alone, and 0 where there is next to no mass."""
        least = _FRINGE if self.has_fronts else TRACE
        is_held = density > least * self.space.max(density.max(initial=0))
        return is_held / (self.energy.chemical_slopes(density) + 1e-100)

    def nonlocal_potential(self, density: Array) -> Array:
        return self.energy.nonlocal_potential(density)

    def is_at_rest(self, state: State, leeway: float) -> bool:
        """Whether μ is the same wherever there is mass, and no mass flows, to within this share
        of the forces."""
        space, density, mass = self.space, state.density, state.energy.mass
        chemical = state.potential + self.energy.tau * np.log(density + 1e-300)

        def spread(values: Array) -> float:
            return space.integrate(
                density * np.abs(values - space.integrate(density * values) / mass)
            )

        size = spread(state.potential) + space.integrate(
            density * self.energy.diffusivities(density)
        )
        # The flux shows what μ cannot: mass that is about to spread into a vacuum.
        flowing = space.sum(np.abs(state.flux) @ (self.lengths * space.edge_lengths))
        unbalanced = max(spread(chemical), flowing / 10)
        if tau := self.energy.tau:  # an empty well will fill, however high its rim
            level = space.integrate(density * chemical) / mass
            due = np.exp(np.minimum((level - state.potential) / tau, 300))
            if space.integrate((due - density).clip(0)) > _UNFILLED * mass:
                return False
        else:  # no mass crosses a vacuum, so each pool may have its own level
            speed = space.sum(np.abs(state.flux) @ self.lengths)
            unbalanced = min(unbalanced, speed * space.plan.domain.extents.max())
        return unbalanced <= leeway * size + 1e-15 * state.energy.size

    def rates(self, state: State) -> tuple[float, float]:
        """A bound on the Jacobian's spectral radius, and drift's speed in cells."""
        space, density, mass = self.space, state.density, state.energy.mass
        trace = (_HIGH_ORDER_TRACE if self.high else TRACE) * mass / self._measure
        potential, holdings, speed = self.low.drift(density, state.potential, trace)
        diffusivities = self.energy.diffusivities(density)
        local, drift = fastest_rates(
            space.graph, space.weights, diffusivities, potential,
            state.flux, holdings, self._stiff_volumes, state.stiffening, trace,
        )  # fmt: skip
        drift = space.max(drift)
        # On skewed elements the two-point bound is several times too high for a smooth density.
        is_loose = self.high and not space.grid and not space.max(bool(self.high.rough.any()))
        if self.high and (drift or is_loose):
            edges = space.tails, space.heads, space.edge_lengths, space.edge_lengths
            crossings = space.max(drift_and_transport(*edges, potential, state.flux, 1e-150)[0])
            drift = min(
                drift, crossings
            )  # the flux may empty a thin node faster than anything moves
            if is_loose:
                largest = space.max(
                    (diffusivities * state.stiffening)[: space.owned].max(initial=0)
                )
                radius = 1.2 * self._laplacian_radius  # with room for what was left out
                local = min(local, largest * radius + 2 * space.dim * crossings)
        return space.max(local) + speed * self.energy.nonlocal_stiffness(density, mass), drift
