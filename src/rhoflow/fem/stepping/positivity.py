"""Moving mass along edges so that no node sends more than it holds and receives.

This is the only place where the density changes, so mass is conserved whatever the time stepper
did. Nothing is clipped: a node that would be overdrawn has all its outflows scaled down.
"""

from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, compiled_exactly
from rhoflow.fem.space.edge_blocks import (
    BLOCK,
    Graph,
    block_span,
    count_blocks,
    gather,
    net_inflows,
)
from rhoflow.fem.space.graph import Space

_MAX_VISITS = 50  # after this, a node in a cycle of debts sends only what it holds
_NEGLIGIBLE = 1e-200  # smaller masses stay put, which keeps slow subnormal numbers away


class Mover:
    def __init__(self, space: Space) -> None:
        self._space = space

    @cached_property
    def _adjacency(self) -> tuple[tuple[Indices, ...], Indices]:
        """Each node's edges, and the owned nodes beside other ranks'. Many runs never need them."""
        space = self._space
        ends = np.concatenate([space.tails, space.heads])
        others = np.concatenate([space.heads, space.tails])
        order = np.argsort(ends, kind="stable")
        starts = np.bincount(ends + 1, minlength=space.size + 1).cumsum(dtype=np.uint32)
        edges = (order % max(len(space.tails), 1)).astype(np.uint32)
        signs = np.where(order < len(space.tails), 1, -1).astype(np.int8)
        border = np.unique(ends[(ends < space.owned) & (others >= space.owned)]).astype(int)
        return (starts, edges, signs, others[order]), border

    def move(self, density: Array, transfers: Array) -> Array:
        """Collective: the new density. `transfers` is changed to what was really moved."""
        space = self._space
        moved = net_inflows(space.graph, transfers, space.size)
        moved /= space.volumes
        moved += density
        doubtful: Indices = np.flatnonzero(moved[: space.owned] < 0)
        if space.sum(len(doubtful)):
            scales, visits = np.ones(space.size), np.zeros(space.owned, np.int64)
            graph, border = self._adjacency
            arrays = (density, space.volumes, transfers, scales, visits, moved)
            while space.sum(_settle(*graph, doubtful, *arrays)) and space.has_ghosts:
                space.update_ghosts(scales)
                doubtful = border
            _scale_transfers(space.graph, scales, transfers)
        space.update_ghosts(moved)
        return moved


@compiled_exactly
def _settle(
    starts: Indices,
    edges: Indices,
    signs: Indices,
    neighbours: Indices,
    doubtful: Indices,
    density: Array,
    volumes: Array,
    transfers: Array,
    scales: Array,
    visits: Indices,
    moved: Array,
) -> int:
    """Lower `scales` until none of the `doubtful` nodes, or of the owned ones downstream, is
    overdrawn. Returns how many times it lowered one."""
    owned = len(visits)
    queue, is_queued = np.empty(owned, np.int64), np.zeros(owned, np.bool_)
    for place, node in enumerate(doubtful):
        queue[place], is_queued[node] = node, True
    front, waiting, changes = 0, len(doubtful), 0
    while waiting:
        node = queue[front]
        front, waiting = (front + 1 if front + 1 < owned else 0), waiting - 1
        is_queued[node] = False
        held = density[node] * volumes[node]
        received = sent = 0.0
        for at in range(starts[node], starts[node + 1]):
            outflow = signs[at] * transfers[edges[at]]
            sent += max(outflow, 0.0)
            received += max(-outflow, 0.0) * scales[neighbours[at]]
        if scales[node] * sent > held + received:
            visits[node] += 1
            changes += 1
            available = held + received if visits[node] < _MAX_VISITS else held
            scales[node] = available / sent * (1 - 1e-15) if available > _NEGLIGIBLE else 0.0
            for at in range(starts[node], starts[node + 1]):
                other = neighbours[at]
                if other < owned and signs[at] * transfers[edges[at]] > 0 and not is_queued[other]:
                    queue[(front + waiting) % owned], is_queued[other] = other, True
                    waiting += 1
        moved[node] = (held + received - scales[node] * sent) / volumes[node]
    return changes


@compiled
def _scale_transfers(graph: Graph, scales: Array, transfers: Array) -> None:
    at_tails, at_heads = np.empty(BLOCK), np.empty(BLOCK)
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        gather(graph, block, scales, at_tails, at_heads)
        for k in range(count):
            a, b = at_tails[k], at_heads[k]
            transfers[first + k] *= a if transfers[first + k] > 0 else b
