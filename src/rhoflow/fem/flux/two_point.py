"""The flux of linear elements, which needs only the two ends of each edge."""

import math
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux import edge_flux
from rhoflow.fem.flux.edge_flux import signed_flux
from rhoflow.fem.flux.sliding import Sliding
from rhoflow.fem.space.edge_blocks import (
    BLOCK,
    Graph,
    add_flows,
    block_span,
    count_blocks,
    gather,
    scatter,
)
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space

# For m < 2 the pressure is infinitely steep at 0, so its slope is taken at no less than this
# share of the density at the edge's other end.
_FLOOR = 1e-3
_TRACE = 1e-6  # of the peak density
_NO_LEANING = (np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0), bool))


class TwoPointFlux:
    """Collective. Each edge carries its share of the flux, or all of it if `shares` is empty."""

    def __init__(self, space: Space, energy: DiscreteEnergy, shares: Array) -> None:
        self._space, self._energy, self._shares = space, energy, shares
        # Diffusion damps the wiggles of a central mobility; where it may not, lean upwind.
        leans = not energy.has_pressure and (space.degree == 1 or not energy.tau)
        self._gradient = NodalGradient(space.graph, space.points) if leans else None
        self._shared_axes: list[int] = []  # those along which an edge leads to another rank
        if self._gradient:
            crossings = np.count_nonzero(self._gradient.vectors[:, space.edge_shares < 1], axis=1)
            self._shared_axes = np.flatnonzero(space.sum(crossings)).tolist()
        self._exponent = energy.front_exponent()
        self._sliding = space.walls and Sliding(space, space.walls)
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
            space.graph, space.weights, self._shares, density, potential, self._energy.tau,
            *leaning, *outputs,
        )  # fmt: skip

    def __call__(self, density: Array, potential: Array, may_lean: bool = True) -> Array:
        space, out = self._space, np.empty(len(self._space.tails))
        self._uncorrected(density, potential, may_lean, out, out[:0], 0.0)
        if self._has_uphill:
            edge_flux.cap_negative_edges(
                self._negative, space.tails, space.heads, space.weights, self._shares,
                density, potential, self._energy.tau, out,
            )  # fmt: skip
        if self._exponent < 2:
            edge_flux.soften_fronts(space.tails, space.heads, density, self._exponent, out)
        if self._sliding:
            self._sliding.apply(density, potential, self._energy.tau, self._shares, out)
        if self._has_uphill:
            self._keep_dissipative(density, potential, out)
        return out

    def drift(self, density: Array, potential: Array, trace: float) -> tuple[Array, Array, float]:
        """The potential that drives drift, what it may use up at each node, and M / ρ at most."""
        return potential, density, 1.0

    def find_slopes(self, density: Array, potential: Array, scale: float, *out: Array) -> None:
        """As `_flux_slopes` does."""
        space, energy = self._space, self._energy
        pressure = [energy.pressure_slopes(share * density + 1e-100) for share in (1, _FLOOR)]
        trace = _TRACE * space.max(density.max(initial=0))
        _flux_slopes(
            space.graph,
            space.weights,
            density,
            potential,
            *pressure,
            energy.tau,
            scale,
            trace,
            *out,
        )

    def _keep_dissipative(self, density: Array, potential: Array, fluxes: Array) -> None:
        """Negative weights may give back some of the energy that the others dissipate, not all."""
        space, chemical = self._space, self._energy.chemical(density, potential)
        downhill, uphill = space.sum(
            edge_flux.dissipation(space.tails, space.heads, space.edge_shares, chemical, fluxes)
        )
        if uphill > 0.99 * downhill:
            edges = self._uphill
            drops = chemical[space.tails[edges]] - chemical[space.heads[edges]]
            fluxes[edges[fluxes[edges] * drops < 0]] *= 0.99 * downhill / uphill


@compiled
def _flux_slopes(
    graph: Graph,
    weights: Array,
    density: Array,
    potential: Array,
    pressure_slopes: Array,
    floor_slopes: Array,
    tau: float,
    scale: float,
    trace: float,
    against_tail: Array,
    by_head: Array,
    by_drop: Array,
    diagonal: Array,
) -> None:
    """`scale` times each central flux's derivatives: by its tail's density, negated; by its
    head's; and by its drop. What they take from each node is added to the `diagonal`."""
    tails, heads, to_tails, to_heads = np.empty((4, BLOCK))
    tail_potentials, head_potentials, tail_floors, head_floors = np.empty((4, BLOCK))
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        gather(graph, block, density, tails, heads)
        gather(graph, block, potential, tail_potentials, head_potentials)
        gather(graph, block, pressure_slopes, to_tails, to_heads)
        gather(graph, block, floor_slopes, tail_floors, head_floors)
        for k in range(count):
            tail, head, weight = tails[k], heads[k], scale * weights[first + k]
            drop = tail_potentials[k] - head_potentials[k]
            if max(tail, head) < 1e-200:
                tail = head = 1e-200
            nudge = 1e-7 * max(tail, head)
            tilt = math.copysign(1e-7 * (abs(drop) + tau) + 1e-50, drop)
            flux = signed_flux(weight, tail, head, drop, tau)
            slope = (signed_flux(weight, tail, head, drop + tilt, tau) - flux) / tilt
            if weight > 0 and abs(drop) + tau < 1e-2 * (to_tails[k] * tail + to_heads[k] * head):
                # At a front in balance the mobility jumps with the drop's sign. Steps are stable
                # only if they expect the larger one.
                slope = max(slope, 0.5 * weight * (tail + head))
            to_tails[k] = slope * (to_tails[k] if tail >= _FLOOR * head else head_floors[k])
            to_tails[k] += (signed_flux(weight, tail + nudge, head, drop, tau) - flux) / nudge
            to_heads[k] = slope * (to_heads[k] if head >= _FLOOR * tail else tail_floors[k])
            to_heads[k] -= (signed_flux(weight, tail, head + nudge, drop, tau) - flux) / nudge
            if weight > 0 and max(tail, head) < trace:
                # Central differences of pure drift defeat multigrid. A W-method may upwind them.
                diffusion = max(-min(to_tails[k], to_heads[k]), 0.0)
                to_tails[k], to_heads[k] = to_tails[k] + diffusion, to_heads[k] + diffusion
            against_tail[first + k], by_head[first + k] = -to_tails[k], -to_heads[k]
            by_drop[first + k] = slope
        scatter(graph, block, to_tails, to_heads, diagonal)
