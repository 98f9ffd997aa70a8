"""The rigid motions of clusters that stand free of each other and of the walls.

A cluster's inner forces neither drive nor resist such a motion. So the weakest outer force should
set it going, and a mesh's own errors can prevent that.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.components import components
from rhoflow.fem.space.gradients import NodalGradient

_OCCUPIED = 1e-6  # of the peak density
_MOST = 32  # clusters, the heaviest first


class Motion(NamedTuple):
    density: Array  # the cluster's own
    velocities: Array  # (nodes, d), and 0 outside it
    outer_slopes: Array  # along those, of the potential that is not due to the cluster


def rigid_motions(run: Evolution, potential: Array, is_wall: np.ndarray) -> Iterator[Motion]:
    """Collective. `potential` is that of the potentials and the interactions."""
    space, density, own = run.space, run.state.density, slice(run.space.owned)
    is_occupied = density > _OCCUPIED * space.max(density.max(initial=0))
    if not space.max(bool((~is_occupied).any())):
        return
    ends = np.array([space.tails, space.heads], int)
    numbers = components(space, ends[:, is_occupied[ends].all(axis=0)])
    count = int(space.max(int(numbers.max(initial=0)))) + 1
    masses, on_walls = (
        space.sum(np.bincount(numbers[own], (space.volumes * density * chosen)[own], count))
        for chosen in (is_occupied, is_occupied & is_wall)
    )
    heaviest = np.argsort(-masses.astype(np.float32), kind="stable")[:_MOST]
    heaviest = heaviest[masses[heaviest] > 0]
    if on_walls[heaviest].all():
        return
    shares = (space.volumes * density * (numbers == k) / masses[k] for k in heaviest)
    centres = [space.centre(each)[0] for each in shares]
    # A faint tail goes with the nearest cluster, or its pull would pass for an outer force.
    gaps = [(space.periods.shortest(space.points - at) ** 2).sum(axis=1) for at in centres]
    numbers = np.where(is_occupied, numbers, heaviest[np.argmin(gaps, axis=0)])
    gradient, axes = NodalGradient(space.graph, space.points), np.eye(space.dim)
    for cluster, centre in zip(heaviest, centres, strict=True):
        if on_walls[cluster]:
            continue
        inside = numbers == cluster
        part = density * inside
        slopes = gradient(potential - run.energy.nonlocal_potential(part)).T
        offsets = space.periods.shortest(space.points - centre)
        turns = (offsets @ (np.outer(a, b) - np.outer(b, a)) for a, b in combinations(axes, 2))
        for field in *axes, *turns:
            velocities = inside[:, None] * field
            yield Motion(part, velocities, (velocities * slopes).sum(axis=1))
