"""The flow near one density: how its fluxes change when that density does."""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.flux.edge_flux import capped_flux, central_flux
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.edge_blocks import BLOCK, Graph, block_span, count_blocks, gather, scatter

# For m < 2 the pressure is infinitely steep at 0, so its slope is taken at no less than this
# share of the density at the edge's other end.
_FLOOR = 1e-3
_TRACE = 1e-6  # of the peak density


class Linearisation:
    """Collective: `scale` times the Jacobian J of the central flux, at the density on which the
    scheme was last evaluated.

    `entries` are those of M − scale · J for the two-point flux and the local terms alone: in the
    tails' rows, in the heads' rows, and on the diagonal.
    """

    def __init__(self, scheme: Scheme, density: Array, potential: Array, scale: float) -> None:
        space, energy, high = scheme.space, scheme.energy, scheme.high
        self._scheme, self._density, self._scale = scheme, density, scale
        pressure = [energy.pressure_slopes(share * density + 1e-100) for share in (1, _FLOOR)]
        trace, count = _TRACE * space.max(density.max(initial=0)), len(space.tails)
        self.entries = np.empty(2 * count + space.size)
        by_head, against_tail, diagonal = np.split(self.entries, [count, 2 * count])
        diagonal[:], self._slopes = space.volumes, [against_tail, by_head, np.empty(count)]
        _flux_slopes(
            space.graph, space.weights, density, potential, *pressure, energy.tau, scale, trace,
            *self._slopes, diagonal,
        )  # fmt: skip
        if high:
            self._slopes = [high.rough * slopes for slopes in self._slopes]
            self._smooth, self._chemical = (
                high.smooth.copy(),
                high.chemical(density, potential).copy(),
            )
            self._local = pressure[0] + energy.tau / (density + 1e-250)

    @staticmethod
    def is_all_in_entries(scheme: Scheme) -> bool:
        return not (scheme.high or scheme.energy.nonlocal_terms)

    def flux_change(self, change: Array) -> Array:
        energy, high, graph = self._scheme.energy, self._scheme.high, self._scheme.space.graph
        flux, potential = np.empty(len(self._slopes[0])), np.empty(0)
        if energy.nonlocal_terms:
            potential = energy.nonlocal_change(self._density, change)
        _apply_slopes(graph, *self._slopes, change, potential, flux)
        if high:
            chemical = self._local * change + (potential if energy.nonlocal_terms else 0)
            high.add_bilinear(change, self._chemical, self._smooth, flux, self._scale)
            high.add_bilinear(self._density, chemical, self._smooth, flux, self._scale)
        return flux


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
            flux = _signed_flux(weight, tail, head, drop, tau)
            slope = (_signed_flux(weight, tail, head, drop + tilt, tau) - flux) / tilt
            if weight > 0 and abs(drop) + tau < 1e-2 * (to_tails[k] * tail + to_heads[k] * head):
                # At a front in balance the mobility jumps with the drop's sign. Steps are stable
                # only if they expect the larger one.
                slope = max(slope, 0.5 * weight * (tail + head))
            to_tails[k] = slope * (to_tails[k] if tail >= _FLOOR * head else head_floors[k])
            to_tails[k] += (_signed_flux(weight, tail + nudge, head, drop, tau) - flux) / nudge
            to_heads[k] = slope * (to_heads[k] if head >= _FLOOR * tail else tail_floors[k])
            to_heads[k] -= (_signed_flux(weight, tail, head + nudge, drop, tau) - flux) / nudge
            if weight > 0 and max(tail, head) < trace:
                # Central differences of pure drift defeat multigrid. A W-method may upwind them.
                diffusion = max(-min(to_tails[k], to_heads[k]), 0.0)
                to_tails[k], to_heads[k] = to_tails[k] + diffusion, to_heads[k] + diffusion
            against_tail[first + k], by_head[first + k] = -to_tails[k], -to_heads[k]
            by_drop[first + k] = slope
        scatter(graph, block, to_tails, to_heads, diagonal)


@compiled
def _apply_slopes(
    graph: Graph,
    against_tail: Array,
    by_head: Array,
    by_drop: Array,
    density: Array,
    potential: Array,
    fluxes: Array,
) -> None:
    tails, heads = np.empty(BLOCK), np.empty(BLOCK)
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        gather(graph, block, density, tails, heads)
        for k in range(count):
            fluxes[first + k] = by_head[first + k] * heads[k] - against_tail[first + k] * tails[k]
        if len(potential):
            gather(graph, block, potential, tails, heads)
            for k in range(count):
                fluxes[first + k] += by_drop[first + k] * (tails[k] - heads[k])


@compiled
def _signed_flux(weight: float, tail: float, head: float, drop: float, tau: float) -> float:
    if weight < 0:
        return weight * capped_flux(tail, head, drop, tau)
    return weight * central_flux(tail, head, drop, tau)
