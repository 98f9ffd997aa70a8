"""Mass piled on a wall or a ridge moves as a density on that wall or ridge.

The volume's edge weights move such a pile at the wrong speed on an unstructured mesh, however fine.
So the share of a node's mass that is far above the density next to it, and is pressed against the
wall, leaves only along the wall's own edges, with the wall's own weights.
"""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled
from rhoflow.fem.flux.edge_flux import capped_flux, central_flux, central_mobility
from rhoflow.fem.space.edge_blocks import in_blocks
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.walls import WallGeometry

_PILE_RATIO = 2.0  # a smooth density never counts as a pile
_RELEASE_ANGLE = 0.05  # a pile is let go gradually as the force turns this far off the wall


class Sliding:
    def __init__(self, space: Space, walls: WallGeometry) -> None:
        self._space = space
        depths = np.zeros(space.size, np.int64)  # 1 on a wall, 2 on a ridge
        for stratum in walls.strata:
            depths += np.isin(space.wall_labels, stratum.nodes)
        (self.edges,) = np.nonzero(depths[space.tails] | depths[space.heads])
        # From here on, nodes are numbered among the ends of these edges alone.
        self._nodes, ends = np.unique(
            [space.tails[self.edges], space.heads[self.edges]], return_inverse=True
        )
        self._tails, self._heads = ends.astype(np.uint32)
        self._depths, labels = depths[self._nodes], space.wall_labels[self._nodes]
        (self._wall_ghosts,) = np.nonzero((self._nodes >= space.owned) & (self._depths > 0))
        ghosts = space.global_nodes[self._nodes[self._wall_ghosts]]
        self._exchange = Exchange(space.comm, space.owned, ghosts)
        self._all_shares, by_label = np.zeros((space.size, 2)), np.argsort(labels)

        def local(wanted: Indices) -> tuple[Indices, np.ndarray]:
            return _find(labels[by_label], by_label, wanted)

        self._thickness = np.zeros((len(labels), 2))
        exit_nodes, exits = [], []
        for k, stratum in enumerate(walls.strata):
            nodes, is_here = local(stratum.nodes)
            self._thickness[nodes, k] = stratum.thickness[is_here]
            nodes, is_here = local(stratum.exit_nodes)
            exit_nodes.append(np.column_stack([nodes, np.full(len(nodes), k)]))
            exits.append(stratum.exits[is_here])
        self._exit_nodes, self._exits = np.concatenate(exit_nodes), np.concatenate(exits)

        ends = np.sort([labels[self._tails], labels[self._heads]], axis=0)
        # High-order elements each have their own copy of an edge, and the copies share its weight.
        keys, edges, copies = np.unique(
            ends[0] * walls.node_count + ends[1], return_inverse=True, return_counts=True
        )
        weights = np.zeros((len(keys), 2))
        for k, stratum in enumerate(walls.strata):
            wanted = stratum.edges[0] * walls.node_count + stratum.edges[1]
            found, is_here = _find(keys, np.arange(len(keys)), wanted)
            weights[found, k] = stratum.weights[is_here]
        self._weights = (weights / copies[:, None])[edges]
        self.uphill_edges = self.edges[self._weights[:, 0] < 0]
        self._gradient = NodalGradient(
            in_blocks(self._tails, self._heads), space.points[self._nodes]
        )

    def apply(
        self, density: Array, potential: Array, tau: float, carried: Array, fluxes: Array
    ) -> None:
        """`carried` is each edge's share of the two-point flux, or empty if all have the whole."""
        density, potential = density.take(self._nodes), potential.take(self._nodes)
        shares = _piled_shares(self._tails, self._heads, self._depths, density)
        gradients = self._gradient(potential)
        _release(self._exit_nodes, self._exits, self._thickness[:, 0], gradients, tau, shares)
        if self._space.has_ghosts:
            self._all_shares[self._nodes] = shares
            shares[self._wall_ghosts] = self._exchange.pull(self._all_shares[: self._space.owned])
        _slide(
            self.edges, self._tails, self._heads, self._weights, self._thickness,
            shares, density, potential, tau, carried, fluxes,
        )  # fmt: skip


def _find(ordered: Indices, places: Indices, wanted: Indices) -> tuple[Indices, np.ndarray]:
    """The places of those `wanted` that are among `ordered`, and which those are."""
    is_here = np.isin(wanted, ordered)
    return places[np.searchsorted(ordered, wanted[is_here])], is_here


@compiled
def _piled_shares(tails: Indices, heads: Indices, depths: Indices, density: Array) -> Array:
    """For walls and ridges, the share of a node's density above that of neighbours off them."""
    nearby = np.zeros((len(density), 2))
    for edge in range(len(tails)):
        for node, other in ((tails[edge], heads[edge]), (heads[edge], tails[edge])):
            for k in range(depths[other], depths[node]):
                nearby[node, k] = max(nearby[node, k], density[other])
    for node in range(len(density)):
        for k in range(depths[node]):
            nearby[node, k] = max(1 - _PILE_RATIO * nearby[node, k] / max(density[node], 1e-300), 0)
    return nearby


@compiled
def _release(
    exit_nodes: Indices, exits: Array, thickness: Array, gradients: Array, tau: float, shares: Array
) -> None:
    """Let go of piles that the force, or the noise, takes off their wall or ridge."""
    held = shares.copy()
    for exit in range(len(exits)):
        node, k = exit_nodes[exit]
        rise = size = 0.0
        for axis in range(exits.shape[1]):
            rise += gradients[axis, node] * exits[exit, axis]
            size += gradients[axis, node] ** 2
        slack, noise = _RELEASE_ANGLE * np.sqrt(size), 0.5 * tau / thickness[node]
        pressed = min(max((rise + slack - noise) / (slack + noise + 1e-300), 0.0), 1.0)
        shares[node, k] = min(shares[node, k], pressed * held[node, k])


@compiled
def _slide(
    edges: Indices,
    tails: Indices,
    heads: Indices,
    weights: Array,
    thickness: Array,
    shares: Array,
    density: Array,
    potential: Array,
    tau: float,
    carried: Array,
    fluxes: Array,
) -> None:
    for at, edge in enumerate(edges):
        if not (part := carried[edge] if len(carried) else 1.0):
            continue
        tail, head = tails[at], heads[at]
        donor = tail if fluxes[edge] > 0 else head
        fluxes[edge] *= (1 - shares[donor, 0]) * (1 - shares[donor, 1])
        drop = potential[tail] - potential[head]
        for k in range(2):
            if weights[at, k] == 0:
                continue
            flux = central_flux(density[tail], density[head], drop, tau)
            up, down = (tail, head) if flux > 0 else (head, tail)
            up_pile, down_pile = _pile(up, k, thickness, shares), _pile(down, k, thickness, shares)
            if weights[at, k] < 0:
                flux = capped_flux(density[tail], density[head], drop, tau)
                ratio = min(up_pile, down_pile)
            else:
                ratio = central_mobility(up_pile * density[up], down_pile * density[down])
                ratio /= max(central_mobility(density[up], density[down]), 1e-300)
            fluxes[edge] += part * weights[at, k] * ratio * flux


@compiled
def _pile(node: int, k: int, thickness: Array, shares: Array) -> float:
    """The density on the wall (k = 0) or the ridge (k = 1), per unit of nodal density."""
    share = shares[node, 1] if k else shares[node, 0] * (1 - shares[node, 1])
    return share * thickness[node, k]
