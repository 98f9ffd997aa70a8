"""The flux of linear elements, which needs only the two ends of each edge."""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux import edge_flux
from rhoflow.fem.flux.sliding import Sliding
from rhoflow.fem.space.edge_blocks import add_flows
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space

_NO_LEANING = (np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0), bool))


class TwoPointFlux:
    """Collective. Each edge carries its share of the flux, or all of it if `shares` is empty."""

    def __init__(self, space: Space, energy: DiscreteEnergy, shares: Array) -> None:
        self._space, self._tau, self._shares = space, energy.tau, shares
        # Diffusion damps the wiggles of a central mobility; where it may not, lean upwind.
        leans = not energy.has_pressure and (space.degree == 1 or not energy.tau)
        self._gradient = NodalGradient(space.graph, space.points) if leans else None
        self._shared_axes: list[int] = []  # those along which an edge leads to another rank
        if self._gradient:
            crossings = np.count_nonzero(self._gradient.vectors[:, space.edge_shares < 1], axis=1)
            self._shared_axes = np.flatnonzero(space.sum(crossings)).tolist()
        self._exponent = energy.front_exponent()
        self._sliding = space.walls and Sliding(space, space.walls, self._tau)
        sections = space.weights * space.edge_lengths**2 / space.volumes[space.tails]
        self._uphill = self._negative = np.flatnonzero(sections < -1e-9)
        if self._sliding:
            self._uphill = np.union1d(self._negative, self._sliding.uphill_edges)
        self._has_uphill = bool(space.sum(len(self._uphill)))
        self.communicates = bool(self._has_uphill or self._sliding or self._shared_axes)

    def add_flows(
        self, density: Array, potential: Array, inflows: Array, transfers: Array, duration: float
    ) -> None:
        """Where the fluxes need no correction they are never stored, since memory is the limit."""
        if self._has_uphill or self._exponent < 2 or self._sliding:
            add_flows(self._space.graph, self(density, potential), inflows, transfers, duration)
        else:
            self._uncorrected(density, potential, True, transfers, inflows, duration)

    def _uncorrected(self, density: Array, potential: Array, may_lean: bool, *outputs: Any) -> None:
        space, leaning = self._space, _NO_LEANING
        if self._gradient and may_lean:
            leaning = (self._gradient(density), self._gradient.vectors, self._gradient.spans_axis)
            for axis in self._shared_axes:
                space.update_ghosts(leaning[0][axis])
        edge_flux.edge_fluxes(
            space.graph, space.weights, self._shares, density, potential, self._tau,
            *leaning, *outputs,
        )  # fmt: skip

    def __call__(self, density: Array, potential: Array, may_lean: bool = True) -> Array:
        space, out = self._space, np.empty(len(self._space.tails))
        self._uncorrected(density, potential, may_lean, out, out[:0], 0.0)
        if self._has_uphill:
            edge_flux.cap_negative_edges(
                self._negative, space.tails, space.heads, space.weights, self._shares,
                density, potential, self._tau, out,
            )  # fmt: skip
        if self._exponent < 2:
            edge_flux.soften_fronts(space.tails, space.heads, density, self._exponent, out)
        if self._sliding:
            self._sliding.apply(density, potential, self._shares, out)
        if self._has_uphill:
            self._keep_dissipative(density, potential, out)
        return out

    def _keep_dissipative(self, density: Array, potential: Array, fluxes: Array) -> None:
        """Negative weights may give back some of the energy that the others dissipate, not all."""
        space, tau = self._space, self._tau
        chemical = potential + tau * np.log(np.maximum(density, 1e-300)) if tau else potential
        downhill, uphill = space.sum(
            edge_flux.dissipation(space.tails, space.heads, space.edge_shares, chemical, fluxes)
        )
        if uphill > 0.99 * downhill:
            edges = self._uphill
            drops = chemical[space.tails[edges]] - chemical[space.heads[edges]]
            fluxes[edges[fluxes[edges] * drops < 0]] *= 0.99 * downhill / uphill
