"""The connected parts of a graph that is divided among the ranks."""

import numpy as np

from rhoflow.core.checks import Indices
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.graph import Space


def components(space: Space, edges: Indices) -> Indices:
    """Collective: a number for each node, the same for all that these (2, n) edges join."""
    from scipy.sparse import coo_array, csgraph  # slow to load, and most runs do without

    gathered, numbers = space.comm.gather(space.labels[edges]), np.empty(0)
    size = space.node_count * len(space.split(space.volumes))
    if gathered:
        ends = np.hstack(gathered)
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (size, size))
        numbers = csgraph.connected_components(graph, directed=False)[1].astype(float)
    return Exchange(space.comm, len(numbers), space.labels).pull(numbers).astype(int)
