"""The two-point flux for any mobility and any internal energy, however steep.

With ρ_max the ceiling, let q = 1 − ρ/ρ_max be the room at a node, and write M = r ρ q. Along an
edge the internal energy acts as θ log(ρ/q) would, for the θ that gives it the same rise. For that,
the flux is Scharfetter–Gummel's between ρ_tail q_head and ρ_head q_tail. So it has the sign of the
drop in μ, and takes nothing from an empty node nor gives to a full one.
"""

import math

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, inlined
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.edge_flux import signed_flux, upwind_mobility
from rhoflow.fem.flux.two_point import TwoPointFlux
from rhoflow.fem.space.edge_blocks import add_flows
from rhoflow.fem.space.graph import Space
from rhoflow.model.pointwise import inside

_DENSITY, _ROOM, _LOGARITHM, _INTERNAL, _EXTERNAL, _DIFFUSIVITY = range(6)


class FittedFlux(TwoPointFlux):
    def __init__(self, space: Space, energy: DiscreteEnergy, shares: Array) -> None:
        super().__init__(space, energy, shares)
        self._ceiling = energy.ceiling
        if energy.flow.temperature:
            self._gradient = None

    def _speeds(self, density: Array) -> Array:
        """r."""
        density = np.minimum(inside(density, np.inf), self._ceiling * (1 - 1e-7))
        return self._energy.mobilities(density) / (density * (1 - density / self._ceiling))

    def _nodal(self, density: Array, potential: Array) -> Array:
        energy, held = self._energy, inside(density, self._ceiling)
        pressure, logarithms = energy.pressure(held), np.log(held)
        return np.array([
            density.clip(0, self._ceiling),
            (1 - density / self._ceiling).clip(0, 1),
            logarithms - np.log(1 - held / self._ceiling),
            pressure + energy.tau * logarithms,
            potential - pressure,
            energy.tau + held * energy.pressure_slopes(held),
        ])  # fmt: skip

    def _weights(self, density: Array) -> Array:
        space = self._space
        return space.weights * self._speeds((density[space.tails] + density[space.heads]) / 2)

    def add_flows(
        self, density: Array, potential: Array, inflows: Array, transfers: Array, duration: float
    ) -> None:
        add_flows(self._space.graph, self(density, potential), inflows, transfers, duration)

    def __call__(self, density: Array, potential: Array, may_lean: bool = True) -> Array:
        space, rises = self._space, np.empty((2, 0))
        if self._gradient and may_lean:
            gradients, vectors = self._gradient(density), self._gradient.vectors
            for axis in self._shared_axes:
                space.update_ghosts(gradients[axis])
            ends = space.tails, space.heads
            rises = np.array([(gradients[:, end] * vectors).sum(axis=0) for end in ends])
        weights = self._weights(density) * (self._shares if len(self._shares) else 1)
        nodal = self._nodal(density, potential)
        fluxes = _fluxes(space.tails, space.heads, weights, nodal, rises, 1 / self._ceiling)
        if self._has_uphill:
            self._keep_dissipative(density, potential, fluxes)
        return fluxes

    def drift(self, density: Array, potential: Array, trace: float) -> tuple[Array, Array, float]:
        speed = self._space.max(self._speeds(np.maximum(density, trace)).max(initial=0))
        external = potential - self._energy.pressure(inside(density, self._ceiling))
        return speed * external, np.minimum(density, self._ceiling - density), speed

    def find_slopes(self, density: Array, potential: Array, scale: float, *out: Array) -> None:
        space, weights = self._space, scale * self._weights(density)
        nodal = self._nodal(density, potential)
        _slopes(space.tails, space.heads, weights, nodal, 1 / self._ceiling, *out)


@inlined
def _fit(nodal: Array, tail: int, head: int) -> tuple[float, float, float]:
    """The drop that is left to drift, θ, and a factor on the flux."""
    span = nodal[_LOGARITHM, tail] - nodal[_LOGARITHM, head]
    rise = nodal[_INTERNAL, tail] - nodal[_INTERNAL, head]
    drop = nodal[_EXTERNAL, tail] - nodal[_EXTERNAL, head]
    if abs(span) < 1e-7 or not rise * span > 0:
        return drop + rise, 0.0, 1.0
    # Beside a vacuum, fast diffusion's θ is as good as infinite, but the true flux is not.
    limit = 2 * nodal[_DIFFUSIVITY, tail if span > 0 else head]
    return drop, rise / span, min(limit * span / rise, 1.0) if abs(span) > 0.5 else 1.0


@compiled
def _fluxes(
    tails: Indices, heads: Indices, weights: Array, nodal: Array, rises: Array, crowding: float
) -> Array:
    """Given each end's gradient along the edge, as `rises`, the ends are moved to the middle."""
    fluxes = np.zeros(len(tails))
    for edge in range(len(tails)):
        if weights[edge] == 0:
            continue
        tail, head = tails[edge], heads[edge]
        drop, theta, factor = _fit(nodal, tail, head)
        a, b = nodal[_DENSITY, tail], nodal[_DENSITY, head]
        room_a, room_b = nodal[_ROOM, tail], nodal[_ROOM, head]
        if rises.shape[1] and weights[edge] > 0:
            from_tail, from_head = rises[0, edge], -rises[1, edge]
            if drop > 0:
                room = upwind_mobility(room_b, room_a, -crowding * from_head)
                fluxes[edge] = weights[edge] * drop * room * upwind_mobility(a, b, from_tail)
            else:
                room = upwind_mobility(room_a, room_b, -crowding * from_tail)
                fluxes[edge] = weights[edge] * drop * room * upwind_mobility(b, a, from_head)
        else:
            fluxes[edge] = factor * signed_flux(weights[edge], a * room_b, b * room_a, drop, theta)
    return fluxes


@compiled
def _slopes(
    tails: Indices, heads: Indices, weights: Array, nodal: Array, crowding: float,
    against_tail: Array, by_head: Array, by_drop: Array, diagonal: Array,
) -> None:  # fmt: skip
    """With r and θ held fixed, and θ no less than at the denser end."""
    for edge in range(len(tails)):
        tail, head = tails[edge], heads[edge]
        a, b = nodal[_DENSITY, tail], nodal[_DENSITY, head]
        room_a, room_b = nodal[_ROOM, tail], nodal[_ROOM, head]
        drop, denser = nodal[_EXTERNAL, tail] - nodal[_EXTERNAL, head], tail if a > b else head
        _, theta, factor = _fit(nodal, tail, head)
        own = nodal[_DIFFUSIVITY, denser] * max(nodal[_ROOM, denser], 1e-14)
        other = nodal[_DIFFUSIVITY, head if a > b else tail] * max(room_a, room_b)
        theta = max(min(theta, max(own, other)), own / factor, 0.0)
        weight, up, down = factor * weights[edge], a * room_b, b * room_a
        if max(up, down) < 1e-200:
            up = down = 1e-200
        nudge, tilt = 1e-7 * max(up, down), math.copysign(1e-7 * (abs(drop) + theta) + 1e-50, drop)
        flux = signed_flux(weight, up, down, drop, theta)
        by_up = (signed_flux(weight, up + nudge, down, drop, theta) - flux) / nudge
        by_down = (signed_flux(weight, up, down + nudge, drop, theta) - flux) / nudge
        by_drop[edge] = (signed_flux(weight, up, down, drop + tilt, theta) - flux) / tilt
        against_tail[edge] = crowding * b * by_down - room_b * by_up
        by_head[edge] = room_a * by_down - crowding * a * by_up
        diagonal[tail] -= against_tail[edge]
        diagonal[head] -= by_head[edge]
