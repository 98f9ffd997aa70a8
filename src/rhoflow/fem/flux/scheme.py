"""The semi-discrete flow: from a density to the flux on every edge."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.flux.edge_flux import fastest_rates
from rhoflow.fem.flux.high_order import HighOrderFlux
from rhoflow.fem.flux.two_point import TwoPointFlux
from rhoflow.fem.space.graph import Space

_TRACE = 1e-9  # of the mean density: too little to limit the time step
_NONE = np.empty(0)


class State(NamedTuple):
    density: Array
    potential: Array
    flux: Array
    energy: Level
    stiffening: Array  # what roughness does to each node's stiffness; empty for linear elements


class Scheme:
    """Collective. Densities come with their ghosts up to date.

    The flux is of high order where the elements are, and the density is smooth. The two-point
    flux on the same nodes takes the rest.
    """

    def __init__(self, space: Space, energy: DiscreteEnergy) -> None:
        self.space, self.energy, self.evaluations = space, energy, 0
        self.high = HighOrderFlux(space, energy.tau) if space.patches else None
        self._low = TwoPointFlux(space, energy, self.high.rough if self.high else _NONE)
        self._measure = space.plan.domain.measure

    def state(self, density: Array) -> State:
        potential, level = self.energy.potential_and_level(density)
        stiffening = np.ones(len(density)) if self.high else _NONE
        return State(
            density, potential, self(density, potential, True, stiffening), level, stiffening
        )

    def central(self, density: Array, potential: Array) -> Array:
        """With the central mobility always, whose Jacobian couples only neighbours."""
        return self(density, potential, may_lean=False)

    def __call__(
        self, density: Array, potential: Array, may_lean: bool = True, stiffening: Array = _NONE
    ) -> Array:
        self.evaluations += 1
        if not self.high:
            return self._low(density, potential, may_lean)
        flux = np.zeros(len(self.space.tails))
        if self._anywhere(self.high.add(density, potential, flux, 1.0, _NONE, stiffening)):
            flux += self._low(density, potential, may_lean)
        return flux

    def add_flows(self, density: Array, inflows: Array, transfers: Array, duration: float) -> None:
        """Add the fluxes to the nodes' `inflows`, and what they carry in a time to `transfers`."""
        self.evaluations += 1
        potential, high = self.energy.potential(density), self.high
        if not high or self._anywhere(high.add(density, potential, transfers, duration, inflows)):
            self._low.add_flows(density, potential, inflows, transfers, duration)

    def _anywhere(self, is_rough: bool) -> bool:
        return bool(self.space.max(is_rough)) if self._low.communicates else is_rough

    @cached_property
    def _stiff_volumes(self) -> Array:
        """With which the two-point flux would be as stiff as the whole."""
        volumes = self.space.volumes / (
            self.high.stiffness_factors().clip(1e-3) if self.high else 1
        )
        return volumes[: self.space.owned]

    def rates(self, state: State) -> tuple[float, float]:
        """A bound on the Jacobian's spectral radius, and drift's speed in cells."""
        space, density, mass = self.space, state.density, state.energy.mass
        local, drift = fastest_rates(
            space.graph, space.weights, self.energy.diffusivities(density), state.potential,
            state.flux, density, self._stiff_volumes, state.stiffening,
            _TRACE * mass / self._measure,
        )  # fmt: skip
        return space.max(local) + self.energy.nonlocal_stiffness(density, mass), space.max(drift)
