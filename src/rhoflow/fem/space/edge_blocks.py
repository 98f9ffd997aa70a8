"""Moving values between nodes and a block of edges, so that loops over edges are plain arithmetic.

Where both ends of successive edges count up by one, as nearly everywhere on a box, whole runs are
copied with vector instructions and no indices are read.
"""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, inlined

BLOCK = 256
_NODES_IN_CACHE = 4096
_SHORTEST_RUN = 12

# Tails and heads; each block's first run; each run's first edge; and whether its ends count up.
Graph = tuple[Indices, Indices, Indices, Indices, np.ndarray]


def order_in_runs(tails: Indices, heads: Indices) -> Indices:
    span = int(max(tails.max(initial=0), heads.max(initial=0))) + 1
    group, place = np.divmod(tails.astype(np.int64), _NODES_IN_CACHE)
    offsets = heads.astype(np.int64) - tails + span
    return ((group * 2 * span + offsets) * _NODES_IN_CACHE + place).argsort()


def in_blocks(tails: Indices, heads: Indices) -> Graph:
    begins = np.ones(len(tails) + 1, bool)
    begins[1:-1] = (tails[1:] != tails[:-1] + 1) | (heads[1:] != heads[:-1] + 1)
    begins[::BLOCK] = True
    (starts,) = np.nonzero(begins)
    counts_up = np.append(np.diff(starts) >= _SHORTEST_RUN, True)
    is_kept = counts_up | np.roll(counts_up, 1) | (starts % BLOCK == 0)  # short runs merge
    starts = starts[is_kept].astype(np.uint64)
    firsts = np.searchsorted(starts, np.append(np.arange(0, len(tails), BLOCK), len(tails)))
    return tails, heads, firsts, starts, counts_up[is_kept]


@inlined
def count_blocks(graph: Graph) -> int:
    return len(graph[2]) - 1


@inlined
def block_span(graph: Graph, block: int) -> tuple[np.uint64, np.uint64]:
    """The block's first edge, and how many it has."""
    _, _, firsts, starts, _ = graph
    return starts[firsts[block]], starts[firsts[block + 1]] - starts[firsts[block]]


@inlined
def gather(graph: Graph, block: int, values: Array, at_tails: Array, at_heads: Array) -> None:
    tails, heads, firsts, starts, counts_up = graph
    for run in range(firsts[block], firsts[block + 1]):
        edge, count = starts[run], starts[run + 1] - starts[run]
        at = edge - starts[firsts[block]]
        if counts_up[run]:
            tail, head = np.uint64(tails[edge]), np.uint64(heads[edge])
            for k in range(count):
                at_tails[at + k], at_heads[at + k] = values[tail + k], values[head + k]
        else:
            for k in range(count):
                at_tails[at + k] = values[tails[edge + k]]
                at_heads[at + k] = values[heads[edge + k]]


@inlined
def scatter(graph: Graph, block: int, to_tails: Array, to_heads: Array, sums: Array) -> None:
    tails, heads, firsts, starts, counts_up = graph
    for run in range(firsts[block], firsts[block + 1]):
        edge, count = starts[run], starts[run + 1] - starts[run]
        at = edge - starts[firsts[block]]
        if counts_up[run]:
            tail, head = np.uint64(tails[edge]), np.uint64(heads[edge])
            for k in range(count):
                sums[tail + k] += to_tails[at + k]
            for k in range(count):
                sums[head + k] += to_heads[at + k]
        else:
            for k in range(count):
                sums[tails[edge + k]] += to_tails[at + k]
                sums[heads[edge + k]] += to_heads[at + k]


@inlined
def add_block(
    graph: Graph,
    block: int,
    fluxes: Array,
    scratch: Array,
    inflows: Array,
    transfers: Array,
    duration: float,
) -> None:
    first, count = block_span(graph, block)
    for k in range(count):
        scratch[k] = -fluxes[k]
    scatter(graph, block, scratch, fluxes, inflows)
    if duration:
        for k in range(count):
            transfers[first + k] += duration * fluxes[k]


@compiled
def add_flows(
    graph: Graph, fluxes: Array, inflows: Array, transfers: Array, duration: float
) -> None:
    """Add the fluxes to the nodes' net `inflows`, and what they carry in a time to `transfers`."""
    scratch = np.empty(BLOCK)
    for block in range(count_blocks(graph)):
        add_block(graph, block, fluxes[block * BLOCK :], scratch, inflows, transfers, duration)


def net_inflows(graph: Graph, fluxes: Array, size: int) -> Array:
    add_flows(graph, fluxes, inflows := np.zeros(size), fluxes, 0.0)
    return inflows


@compiled
def sum_neighbours(graph: Graph, values: Array) -> Array:
    tails, heads, sums = np.empty(BLOCK), np.empty(BLOCK), np.zeros(len(values))
    for block in range(count_blocks(graph)):
        gather(graph, block, values, tails, heads)
        scatter(graph, block, heads, tails, sums)
    return sums
