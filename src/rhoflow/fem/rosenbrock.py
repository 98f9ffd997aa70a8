"""Linearly implicit steps with PETSc: Shampine and Reichelt's L-stable W-method of order 2."""

import math
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.edge_blocks import (
    BLOCK,
    Graph,
    block_span,
    count_blocks,
    gather,
    net_inflows,
    scatter,
)
from rhoflow.fem.edge_flux import capped_flux, central_flux
from rhoflow.fem.fluxes import Fluxes, State
from rhoflow.fem.linear_solver import LinearSolver

_GAMMA = 1 / (2 + math.sqrt(2))
# For m < 2 the pressure is infinitely steep at 0, so its slope is taken at no less than this
# share of the density at the edge's other end.
_FLOOR = 1e-3
_TRACE = 1e-6  # of the peak density


class RosenbrockStepper:
    """Solves with M − γΔt J. Its local part is assembled, and the convolution applied as it is.

    Neither a guess nor the multigrid is kept between steps, since a checkpoint would lack them.
    """

    order = 2

    def __init__(self, fluxes: Fluxes, options: dict[str, Any]) -> None:
        self._fluxes, self._space = fluxes, fluxes.space
        product = self._multiply if fluxes.energy.couplings else None
        self.solver = LinearSolver(self._space, options, product)
        count = len(self._space.tails)
        self._entries, self._by_drop = np.empty(2 * count + self._space.size), np.empty(count)

    def transfers(self, start: State, step: float, stiffness: float) -> Array:
        """The mass that crosses each edge in one step."""
        fluxes = self._fluxes
        self._linearise(start.density, start.potential, _GAMMA * step)
        self._start = fluxes.central(start.density, start.potential)
        first_rate, self._first = self._solve(self._start, None)
        middle = start.density + step / 2 * first_rate
        self._middle = fluxes.central(middle, fluxes.energy.potential(middle))
        rate, self._second = self._solve(self._start + self._middle - self._first, first_rate)
        self._rate = 2 * rate - first_rate  # a guess at the step's end
        return step * self._second

    def defect(self, transfers: Array, start: State, end: State, step: float) -> Array:
        """The local error of `transfers`."""
        bend = (6 + math.sqrt(2)) * (self._second - self._middle) + 2 * (self._first - self._start)
        flux = self._fluxes.central(end.density, end.potential) - bend
        third = self._solve(flux, self._rate)[1]
        # Weighted so that its error stays below the explicit steps', which has the other sign.
        return 4 * (transfers - step / 6 * (self._first + 4 * self._second + third))

    def _linearise(self, density: Array, potential: Array, scale: float) -> None:
        space, energy, count = self._space, self._fluxes.energy, len(self._by_drop)
        self._by_head, self._against_tail, diagonal = np.split(self._entries, [count, 2 * count])
        slopes = [energy.pressure_slopes(share * density + 1e-100) for share in (1, _FLOOR)]
        trace = _TRACE * space.max(density.max(initial=0))
        diagonal[:] = space.volumes
        _flux_slopes(
            space.graph, space.weights, density, potential, *slopes,
            energy.tau, scale, trace,
            self._against_tail, self._by_head, self._by_drop, diagonal,
        )  # fmt: skip
        self.solver.update(self._entries)

    def _flux_change(self, change: Array) -> Array:
        """γΔt times the change in the flux that a change in the density makes."""
        energy, flux = self._fluxes.energy, np.empty(len(self._by_drop))
        potential = energy.interaction(change) if energy.couplings else np.empty(0)
        slopes = (self._against_tail, self._by_head, self._by_drop)
        _apply_slopes(self._space.graph, *slopes, change, potential, flux)
        return flux

    def _inflows(self, flux: Array) -> Array:
        return net_inflows(self._space.graph, flux, self._space.size)[: self._space.owned]

    def _multiply(self, change: Array) -> Array:
        space = self._space
        inflows = self._inflows(self._flux_change(space.extend(change)))
        return space.volumes[: space.owned] * change - inflows

    def _solve(self, flux: Array, guess: Array | None) -> tuple[Array, Array]:
        """The rate k with (M − γΔt J) k = inflows(flux), and the flux whose inflows are M k."""
        guess = None if guess is None else guess[: self._space.owned]
        rate = self.solver.solve(self._inflows(flux), guess)
        return rate, flux + self._flux_change(rate)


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
