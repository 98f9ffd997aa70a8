"""The connected parts of a density's support, each of which keeps its own mass."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.graph import Space


@dataclass(frozen=True)
class Parts:
    """`numbers` gives each node the part that may cover it, or `count` if none may."""

    space: Space
    numbers: Indices
    masses: Array

    @property
    def count(self) -> int:
        return len(self.masses)

    def integrals(self, values: Array) -> Array:
        """Collective."""
        space, own = self.space, slice(self.space.owned)
        weighted = space.volumes[own] * values[own]
        return space.sum(np.bincount(self.numbers[own], weighted, self.count + 1)[:-1] * 1.0)

    def spread(self, values: Array, elsewhere: float = 0.0) -> Array:
        """Each part's value, at its nodes."""
        return np.append(values, elsewhere)[self.numbers]


def whole_pieces(space: Space, density: Array, are_linked: bool) -> Parts:
    """Collective. A density that is positive everywhere has a part for each piece of the mesh,
    unless birth and death link them."""
    pieces = np.zeros(space.size, int)
    if space.plan.domain.has_own_mesh and not are_linked:
        pieces = _components(space, np.array([space.tails, space.heads]))
    return _holding_mass(space, pieces, density, 0.0)


def basins(space: Space, density: Array, floor: Array, trace: float, held: Array) -> Parts:
    """Collective. Each node belongs where mass on it would slide to, down the potential `floor`.

    Basins are one part where the density bridges them. Shares below `trace` count as nothing.
    The parts' masses are those of the density `held`.
    """
    ends = np.array([space.tails, space.heads], int)
    ends = ends[:, ends[0] != ends[1]]
    sources, targets = np.hstack([ends, ends[::-1]])
    lowest = floor.copy()
    np.minimum.at(lowest, sources, floor[targets])
    descents = np.arange(space.size)
    is_steepest = (floor[targets] == lowest[sources]) & (floor[targets] < floor[sources])
    descents[sources[is_steepest]] = targets[is_steepest]
    slides = np.array([np.arange(space.owned), descents[: space.owned]])
    bridges = ends[:, density[ends].min(axis=0) > trace * space.max(density.max(initial=0))]
    return _holding_mass(space, _components(space, np.hstack([slides, bridges])), held, trace)


def _components(space: Space, edges: Indices) -> Indices:
    gathered, numbers = space.comm.gather(space.labels[edges]), np.empty(0)
    if gathered:
        ends = np.hstack(gathered)
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (space.node_count,) * 2)
        numbers = connected_components(graph, directed=False)[1].astype(float)
    return Exchange(space.comm, len(numbers), space.labels).pull(numbers).astype(int)


def _holding_mass(space: Space, groups: Indices, density: Array, trace: float) -> Parts:
    count = int(space.max(int(groups.max(initial=0)))) + 1
    masses = Parts(space, groups, np.empty(count)).integrals(density)
    is_kept = masses > 0.1 * trace * masses.sum()
    numbers = np.where(is_kept, is_kept.cumsum() - 1, is_kept.sum())
    return Parts(space, numbers[groups], masses[is_kept] * masses.sum() / masses[is_kept].sum())
