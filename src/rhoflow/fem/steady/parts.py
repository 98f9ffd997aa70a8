"""The connected parts of a density's support, each of which keeps its own mass."""

from dataclasses import dataclass, replace

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.components import components
from rhoflow.fem.space.graph import Space

_NEGLIGIBLE = 1e-5  # of `trace`: a light part that is far away still moves the variance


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

    def least(self, values: Array) -> Array:
        """Collective."""
        least = np.full(self.count + 1, np.inf)
        np.minimum.at(least, self.numbers, values)
        return np.min(self.space.comm.allgather(least[:-1]), axis=0)

    def only(self, is_kept: np.ndarray) -> "Parts":
        numbers = np.where(is_kept, is_kept.cumsum() - 1, is_kept.sum())
        return Parts(
            self.space, np.append(numbers, is_kept.sum())[self.numbers], self.masses[is_kept]
        )

    def spread(self, values: Array, elsewhere: float = 0.0) -> Array:
        """Each part's value, at its nodes."""
        return np.append(values, elsewhere)[self.numbers]


def whole_pieces(space: Space, density: Array, are_linked: bool) -> Parts:
    """Collective. A density that is positive everywhere has a part for each piece of the mesh,
    unless birth and death link them."""
    pieces = np.zeros(space.size, int)
    if space.plan.domain.has_own_mesh and not are_linked:
        pieces = components(space, np.array([space.tails, space.heads]))
    return _holding_mass(space, pieces, density, 0.0)


def basins(
    space: Space, density: Array, floor: Array, trace: float, held: Array, are_linked: bool
) -> Parts:
    """Collective. Each node belongs where mass on it would slide to, down the potential `floor`.

    Basins are one part where the density bridges them by more than `trace` of its peak. Birth and
    death link all that hold any mass. The parts' masses are those of the density `held`.
    """
    ends = np.array([space.tails, space.heads], int)
    bridges = ends[:, density[ends].min(axis=0) > trace * space.max(density.max(initial=0))]
    groups = components(space, np.hstack([_slides(space, floor), bridges]))
    parts = _holding_mass(space, groups, held, 0.0 if are_linked else _NEGLIGIBLE * trace)
    if are_linked:
        return Parts(space, parts.numbers // parts.count, parts.masses.sum(keepdims=True))
    return parts


def catchments(parts: Parts, floor: Array) -> Indices:
    """Collective. For each node, the part in which mass would come to rest if it slid down `floor`.
    Basins that are in no part get further numbers."""
    space, slides = parts.space, _slides(parts.space, floor)
    groups, is_bottom = components(space, slides), slides[0] == slides[1]
    owners = np.zeros(int(space.max(int(groups.max(initial=0)))) + 1, int)
    owners[groups[: space.owned][is_bottom]] = parts.numbers[: space.owned][is_bottom]
    owners = space.sum(owners)
    return np.where(owners < parts.count, owners, parts.count + np.arange(len(owners)))[groups]


def _slides(space: Space, floor: Array) -> Indices:
    """Edges from each owned node to its lowest neighbour, or to itself if none is lower."""
    ends = np.array([space.tails, space.heads], int)
    sources, targets = np.hstack([ends, ends[::-1]])
    lowest = floor.copy()
    np.minimum.at(lowest, sources, floor[targets])
    descents = np.arange(space.size)
    is_steepest = (floor[targets] == lowest[sources]) & (floor[targets] < floor[sources])
    descents[sources[is_steepest]] = targets[is_steepest]
    return np.array([np.arange(space.owned), descents[: space.owned]])


def _holding_mass(space: Space, groups: Indices, density: Array, least_share: float) -> Parts:
    count = int(space.max(int(groups.max(initial=0)))) + 1
    masses = Parts(space, groups, np.empty(count)).integrals(density)
    parts = Parts(space, groups, masses).only(masses > least_share * masses.sum())
    return replace(parts, masses=parts.masses * masses.sum() / parts.masses.sum())
