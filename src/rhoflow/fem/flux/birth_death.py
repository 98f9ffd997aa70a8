"""Birth and death: the part −αρ(μ − μ̄) of the flow.

To a stepper it is one more flux for each node, from a common pool whose net outflow is 0. These
follow the edges' fluxes in the same array.
"""

from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.flux.linearisation import Linearisation
from rhoflow.fem.flux.scheme import TRACE, Scheme, State
from rhoflow.fem.stepping.positivity import Mover


class GrowingScheme(Scheme):
    def _excess(self, density: Array, potential: Array) -> Array:
        """μ − μ̄."""
        chemical, space = self.energy.chemical(density, potential), self.space
        # The mass of a step that went wild may be 0. Its NaN then has the step rejected.
        return chemical - np.divide(space.integrate(density * chemical), space.integrate(density))

    def _growth(self, density: Array, potential: Array) -> Array:
        rates = self.energy.birth_death * self._excess(density, potential)
        return -self.space.volumes * density * rates

    def __call__(self, density: Array, potential: Array, *options: Any, **named: Any) -> Array:
        along_edges = super().__call__(density, potential, *options, **named)
        return np.concatenate([along_edges, self._growth(density, potential)])

    def _add_flows(
        self, density: Array, potential: Array, inflows: Array, transfers: Array, duration: float
    ) -> None:
        edges, growth = len(self.space.tails), self._growth(density, potential)
        super()._add_flows(density, potential, inflows, transfers[:edges], duration)
        inflows += growth
        transfers[edges:] += duration * growth

    def add_known(self, flux: Array, inflows: Array, transfers: Array, duration: float) -> None:
        edges = len(self.space.tails)
        super().add_known(flux, inflows, transfers, duration)
        inflows += flux[edges:]
        if duration:
            transfers[edges:] += duration * flux[edges:]

    @cached_property
    def lengths(self) -> Array:
        """Mass that dies is born again anywhere, so each counts as a quarter of the domain."""
        space = self.space
        to_pool = space.plan.domain.extents.max() / 4 * (np.arange(space.size) < space.owned)
        return np.concatenate([space.edge_lengths * space.edge_shares, to_pool])

    def _decay_rates(self, density: Array, potential: Array) -> Array:
        energy = self.energy
        own = energy.tau + density * energy.pressure_slopes(density)
        return energy.birth_death * (self._excess(density, potential) + own)

    def rates(self, state: State) -> tuple[float, float]:
        stiffness, drift = super().rates(state)
        is_held = state.density > TRACE * state.energy.mass / self.space.plan.domain.measure
        decays = self._decay_rates(state.density, state.potential)[is_held]
        return stiffness + self.space.max(np.abs(decays).max(initial=0)), drift

    def dissipation(self, state: State) -> float:
        spread = self.space.integrate(state.density * self._excess(*state[:2]) ** 2)
        return super().dissipation(state) + self.energy.birth_death * spread

    def mover(self) -> Mover:
        return _GrowingMover(self, super().mover())

    @property
    def is_all_in_entries(self) -> bool:
        return False

    def linearised(self, density: Array, potential: Array, scale: float) -> Linearisation:
        return _GrowingLinearisation(self, density, potential, scale)


class _GrowingLinearisation(Linearisation):
    def __init__(self, scheme: GrowingScheme, density: Array, potential: Array, scale: float):
        super().__init__(scheme.energy, scheme.high, scheme.low, density, potential, scale)
        # Growth is left explicit, since it would make a long step's matrix singular.
        self._decays = scale * scheme._decay_rates(density, potential).clip(0)
        self.entries[2 * len(scheme.space.tails) :] += scheme.space.volumes * self._decays

    def flux_change(self, change: Array, push: Array | None = None) -> Array:
        energy, density, space = self._energy, self._density, self._energy.space
        deaths = self._decays * change
        if (push := self._whole_push(change, push)) is not None:
            deaths += self._scale * energy.birth_death * density * push
        deaths -= density * space.integrate(deaths) / space.integrate(density)
        return np.concatenate([self._along_edges(change, push), -space.volumes * deaths])


class _GrowingMover(Mover):
    """No node loses more than it holds and receives. What is spared, the births give up."""

    def __init__(self, scheme: Scheme, along_edges: Mover) -> None:
        super().__init__(scheme.space)
        self._along_edges, self._ceiling = along_edges, scheme.energy.ceiling

    def move(self, density: Array, transfers: Array) -> Array:
        space, edges = self._space, len(self._space.tails)
        grown = density + transfers[edges:] / space.volumes
        allowed = grown.clip(0, self._ceiling)
        moved = self._along_edges.move(allowed, transfers[:edges]) + (grown - allowed)
        moved = moved.clip(0, self._ceiling)
        moved[moved < 1e-250] = 0  # which keeps slow subnormal numbers away
        shares = moved * (1 - moved / self._ceiling)
        surplus = space.integrate(moved) - space.integrate(density)
        return moved - shares * (surplus / (space.integrate(shares) or 1))
