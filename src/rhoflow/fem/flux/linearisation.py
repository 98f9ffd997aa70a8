"""The flow near one density: how its fluxes change when that density does."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.high_order import HighOrderFlux
from rhoflow.fem.flux.two_point import TwoPointFlux
from rhoflow.fem.space.edge_blocks import BLOCK, Graph, block_span, count_blocks, gather


class Linearisation:
    """Collective: `scale` times the Jacobian J of the central flux, at the density on which the
    scheme was last evaluated.

    `entries` are those of M − scale · J for the two-point flux and the local terms alone: in the
    tails' rows, in the heads' rows, and on the diagonal.
    """

    def __init__(
        self, energy: DiscreteEnergy, high: HighOrderFlux | None, low: TwoPointFlux,
        density: Array, potential: Array, scale: float,
    ) -> None:  # fmt: skip
        space, count = energy.space, len(energy.space.tails)
        self._energy, self._high, self._density, self._scale = energy, high, density, scale
        self.entries = np.empty(2 * count + space.size)
        by_head, against_tail, diagonal = np.split(self.entries, [count, 2 * count])
        diagonal[:], self._slopes = space.volumes, [against_tail, by_head, np.empty(count)]
        low.find_slopes(density, potential, scale, *self._slopes, diagonal)
        if high:
            self._slopes = list(high.unsmooth() * np.array(self._slopes))
            self._smooth, self._chemical = (
                high.smooth.copy(),
                high.chemical(density, potential).copy(),
            )
            self._local = energy.chemical_slopes(density)
            self._mobilities = energy.mobilities(density)
            self._mobility_slopes = energy.mobility.slopes(density) if energy.mobility else 1.0

    def flux_change(self, change: Array, push: Array | None = None) -> Array:
        """`push` is a change in Ψ that has another cause."""
        return self._along_edges(change, self._whole_push(change, push))

    def _whole_push(self, change: Array, push: Array | None) -> Array | None:
        if not self._energy.nonlocal_terms:
            return push
        return self._energy.nonlocal_change(self._density, change) + (0 if push is None else push)

    def _along_edges(self, change: Array, push: Array | None) -> Array:
        high, graph = self._high, self._energy.space.graph
        flux, potential = np.empty(len(self._slopes[0])), np.empty(0) if push is None else push
        _apply_slopes(graph, *self._slopes, change, potential, flux)
        if high:
            chemical = self._local * change + (0 if push is None else push)
            mobilities = self._mobility_slopes * change
            high.add_bilinear(mobilities, self._chemical, self._smooth, flux, self._scale)
            high.add_bilinear(self._mobilities, chemical, self._smooth, flux, self._scale)
        return flux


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
