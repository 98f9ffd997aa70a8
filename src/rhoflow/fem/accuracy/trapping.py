"""Telling when a single mesh holds mass in a kinked valley, where every edge leads uphill."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.domains.domain import Domain
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.scheme import State
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.fields.field import Field

_DESCENT_STEPS = 400
_FOLLOWED = 200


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
