"""Errors that no comparison of meshes shows: mass held on single nodes.

In a valley or a well narrower than a cell, every edge leads uphill, and mass stays on its node.
Meshes that share that node then agree with each other, however wrong they are.
"""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.domains.domain import Domain
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.scheme import State
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.fields.field import Field

_DESCENT_STEPS = 400
_FOLLOWED = 200


class TrappingWatch(Observer):
    """`errors` has, for each saved time, how far the mean and the variance may be off."""

    def __init__(self) -> None:
        self.errors: list[Array] = []

    def after_saving(self, run: Evolution) -> None:
        self.errors.append(_trapped_errors(run.space, run.state, run.energy.tau, run.t))

    def memory(self) -> dict[str, Array]:
        return {"trapped": np.array(self.errors)}

    def restore(self, memory: dict[str, Array]) -> None:
        self.errors = list(memory["trapped"])


def _trapped_errors(space: Space, state: State, tau: float, t: float) -> Array:
    is_thin = _is_thin(space, state.density)
    shares = space.volumes * state.density / state.energy.mass
    if space.sum(shares[is_thin].sum()) < 1e-9:
        return np.zeros(2)

    # The gradient across a node sees the force that its edges do not.
    gradients = NodalGradient(space.graph, space.points)(state.potential)
    forces = shares[is_thin, None] * gradients.T[is_thin]
    offsets = space.periods.shortest(space.points[is_thin] - space.centre(shares)[0])
    drift, spreading = space.sum(forces.sum(axis=0)), 2 * space.sum((forces * offsets).sum())
    # Noise would give each peak the variance τ / Ψ″, which is at most about a cell's.
    rises = (_around(space, state.potential) - state.potential)[is_thin]
    widths = tau / np.maximum(2 * rises, tau + 1e-300) * space.volumes[is_thin] ** (2 / space.dim)
    unresolved = space.dim * space.sum(shares[is_thin] @ widths)
    return np.array([t * np.linalg.norm(drift), t * abs(spreading) + unresolved])


def stranded_share(energy: DiscreteEnergy, fields: list[Field], state: State, t: float) -> float:
    """Collective: the share of the mass that sits on nodes in a kinked valley of the potential,
    along which it would have slid over three cells by the time `t`."""
    space, potential = energy.space, state.potential
    if not fields or space.dim == 1:
        return 0.0
    is_held = _around(space, potential) - potential > 4 * energy.diffusivities(state.density)
    is_held &= _is_thin(space, state.density)
    shares = space.volumes * state.density / state.energy.mass * is_held
    # Nodes are drawn by their mass, in the mesh's own order, so that no rank follows very many.
    nodes = np.flatnonzero(shares)
    total, nodes = shares.sum(), nodes[space.labels[nodes].argsort()]
    if space.sum(total) < 1e-3:
        return 0.0
    levels = (np.arange(_FOLLOWED) + 0.5) / _FOLLOWED * total
    nodes = nodes[np.searchsorted(shares[nodes].cumsum(), levels)] if total else nodes

    def external(points: Array) -> Array:
        return sum((field(points) for field in fields), np.zeros(len(points)))

    rest = NodalGradient(space.graph, space.points)(potential - external(space.points))
    widths, share = space.volumes[nodes, None] ** (1 / space.dim), 0.0
    with together(space.comm):
        if total:
            slopes = _descend(
                external, space.plan.domain, space.points[nodes], rest.T[nodes], widths
            )
            share = total * _should_slide(slopes, 3 * widths[:, 0] / t, bool(space.grid)).mean()
    return space.sum(share)


def _descend(
    external: Callable[[Array], Array],
    domain: Domain,
    points: Array,
    other_slopes: Array,
    widths: Array,
) -> Array:
    """The slopes met in the later half of a descent in steps far below a cell, short of a wall."""
    dim, slopes = domain.dim, []
    nudges = 1e-4 * widths * np.vstack([np.eye(dim), -np.eye(dim)])[:, None]
    for _ in range(_DESCENT_STEPS):
        ahead, behind = external((points + nudges).reshape(-1, dim)).reshape(2, dim, -1)
        slopes.append((ahead - behind).T / (2e-4 * widths) + other_slopes)
        moved = points - 0.015 * widths * slopes[-1] / _sizes(slopes[-1])[:, None]
        is_inside = domain.contains((moved + 1000 * nudges).reshape(-1, dim)).reshape(2 * dim, -1)
        points = np.where(is_inside.all(axis=0)[:, None], moved, points)
    return np.array(slopes[_DESCENT_STEPS // 2 :])


def _should_slide(slopes: Array, least_speeds: Array, is_grid: bool) -> np.ndarray:
    """On a kink a descent zigzags, and still makes headway."""
    waits = 1 / _sizes(slopes)
    velocities = (slopes * waits[..., None]).sum(axis=0) / waits.sum(axis=0)[:, None]
    headway = _sizes(velocities) * waits.mean(axis=0)  # 1 on a smooth slope, 0 in a well
    jumps = np.abs(np.diff(slopes, axis=0)).mean(axis=0)
    along = jumps[np.arange(len(jumps)), np.abs(velocities).argmax(axis=1)]
    follows_edges = is_grid & (along < 0.01 * _sizes(jumps))  # where the speed is right
    return (abs(headway - 0.5) < 0.48) & (_sizes(velocities) > least_speeds) & ~follows_edges


def _sizes(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1) + 1e-300


def _around(space: Space, values: Array) -> Array:
    """The mean over each node's neighbours."""
    return space.sum_neighbours(values) / space.neighbour_counts.clip(1)


def _is_thin(space: Space, density: Array) -> np.ndarray:
    """Whether each node is this rank's own, on no wall, and far denser than its neighbours."""
    is_inner = np.arange(space.size) < space.owned
    if space.walls:
        is_inner &= ~np.isin(space.labels, space.walls.strata[0].nodes)
    else:
        is_inner &= space.neighbour_counts == 2 * space.dim
    return is_inner & (density > 1.6 * _around(space, density))
