"""The semi-discrete flow: from a density to the flux on every edge."""

from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem import edge_flux
from rhoflow.fem.edge_blocks import add_flows
from rhoflow.fem.energy import DiscreteEnergy, Level
from rhoflow.fem.gradients import NodalGradient
from rhoflow.fem.sliding import Sliding
from rhoflow.fem.space import Space

_TRACE = 1e-9  # of the mean density: too little to limit the time step


class State(NamedTuple):
    density: Array
    potential: Array
    flux: Array
    energy: Level


class Fluxes:
    """Collective. Densities come with their ghosts up to date."""

    def __init__(self, space: Space, energy: DiscreteEnergy) -> None:
        self.space, self.energy, self.tau = space, energy, energy.tau
        self.evaluations, self._measure = 0, space.plan.domain.measure
        # Pressure damps the wiggles of a central mobility; without it, lean upwind.
        self._gradient = None if energy.pressures else NodalGradient(space.graph, space.points)
        self._shared_axes: list[int] = []  # those along which an edge leads to another rank
        if self._gradient:
            crossings = np.count_nonzero(self._gradient.vectors[:, space.edge_shares < 1], axis=1)
            self._shared_axes = np.flatnonzero(space.sum(crossings)).tolist()
        self._exponent = float(min([2, *(term.exponent for term in energy.pressures)]))
        self._no_leaning = (np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0), bool))
        self._sliding = space.walls and Sliding(space, space.walls, self.tau)
        lengths = space.edge_lengths
        sections = space.weights * lengths**2 / space.volumes[space.tails]
        self._uphill = self._negative = np.flatnonzero(sections < -1e-9)
        if self._sliding:
            self._uphill = np.union1d(self._negative, self._sliding.uphill_edges)
        self._has_uphill = bool(space.sum(len(self._uphill)))
        self.edge_lengths = lengths * space.edge_shares

    def state(self, density: Array) -> State:
        potential = self.energy.potential(density)
        return State(
            density, potential, self(density, potential), self.energy.level(density, potential)
        )

    def central(self, density: Array, potential: Array) -> Array:
        """With the central mobility always, whose Jacobian couples only neighbours."""
        return self(density, potential, may_lean=False)

    def add_flows(self, density: Array, inflows: Array, transfers: Array, duration: float) -> None:
        """Where the fluxes need no correction they are never stored, since memory is the limit."""
        potential = self.energy.potential(density)
        if self._has_uphill or self._exponent < 2 or self._sliding:
            add_flows(self.space.graph, self(density, potential), inflows, transfers, duration)
        else:
            self._uncorrected(density, potential, True, transfers, inflows, duration)

    def _uncorrected(self, density: Array, potential: Array, may_lean: bool, *outputs: Any) -> None:
        space, leaning = self.space, self._no_leaning
        self.evaluations += 1
        if self._gradient and may_lean:
            leaning = (self._gradient(density), self._gradient.vectors, self._gradient.spans_axis)
            for axis in self._shared_axes:
                space.update_ghosts(leaning[0][axis])
        edge_flux.edge_fluxes(
            space.graph, space.weights, density, potential, self.tau, *leaning, *outputs
        )

    def __call__(self, density: Array, potential: Array, may_lean: bool = True) -> Array:
        space, out = self.space, np.empty(len(self.space.tails))
        self._uncorrected(density, potential, may_lean, out, out[:0], 0.0)
        arguments = (space.weights, density, potential, self.tau)
        if self._has_uphill:
            edge_flux.cap_negative_edges(self._negative, space.tails, space.heads, *arguments, out)
        if self._exponent < 2:
            edge_flux.soften_fronts(space.tails, space.heads, density, self._exponent, out)
        if self._sliding:
            self._sliding.apply(density, potential, out)
        if self._has_uphill:
            self._keep_dissipative(density, potential, out)
        return out

    def _keep_dissipative(self, density: Array, potential: Array, fluxes: Array) -> None:
        """Negative weights may give back some of the energy that the others dissipate, not all."""
        space = self.space
        chemical = potential + self.tau * np.log(density.clip(1e-300)) if self.tau else potential
        downhill, uphill = space.sum(
            edge_flux.dissipation(space.tails, space.heads, space.edge_shares, chemical, fluxes)
        )
        if uphill > 0.99 * downhill:
            edges = self._uphill
            drops = chemical[space.tails[edges]] - chemical[space.heads[edges]]
            fluxes[edges[fluxes[edges] * drops < 0]] *= 0.99 * downhill / uphill

    def rates(self, state: State) -> tuple[float, float]:
        """A bound on the Jacobian's spectral radius, and drift's speed in cells."""
        density, potential, flux, mass = *state[:3], state.energy.mass
        space, energy = self.space, self.energy
        local, drift = edge_flux.fastest_rates(
            space.graph, space.weights, energy.diffusivities(density), potential, flux,
            density, space.volumes[: space.owned], _TRACE * mass / self._measure,
        )  # fmt: skip
        coupled = sum(coupling.stiffness(mass) for coupling in energy.couplings)
        return space.max(local) + coupled, space.max(drift)
