"""∂ρ/∂μ jumps or is singular at a front. Rates converge sooner with its mean around each node."""

from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.crossing import CrossBalance, power
from rhoflow.fem.steady.gradients import Gradients

_SAMPLES = 32


class CellMeans(NamedTuple):
    """As in `Balance`."""

    density: Array
    slopes: Array
    mixing: Array | None


def cell_means(state: Balance, gradients: Gradients) -> CellMeans:
    """Collective."""
    if not state.has_front:
        return CellMeans(state.density, state.slopes, state.mixing)
    return _sampled(state, gradients) if isinstance(state, CrossBalance) else _differenced(state)


def front_error(state: Balance, allowed: float) -> float:
    """The relative error that these means may leave in a rate, unseen by comparing meshes. In a
    softened layer no mesh lowers it, since that is always a few nodes wide."""
    return 0.1 / _SAMPLES if state.blur else state.has_front * min(0.1 / _SAMPLES, allowed / 3)


def _differenced(state: Balance) -> CellMeans:
    space, law = state.space, state.law
    room = state.room(state.levels)
    ground = law.floor + state.field
    drops = np.abs(ground[space.tails] - ground[space.heads])
    ends = np.concatenate([space.tails, space.heads])
    weights = np.tile(np.abs(space.weights) * space.edge_lengths**2, 2)
    squares, total = (
        np.bincount(ends, weights * each, space.size) for each in (np.tile(drops**2, 2), 1)
    )
    reach = space.extend(np.sqrt(space.dim * squares / (total + 1e-300))[: space.owned]) / 2
    reach += 1e-6 * state.temperature
    above, below = (law.inverse(room + sign * reach, state.density) for sign in (1, -1))
    return CellMeans(
        state.density + law.at_fronts * (above - 2 * state.density + below) / 6,
        np.where(law.at_fronts, (above - below) / (2 * reach), state.slopes),
        None,
    )


def _sampled(state: CrossBalance, gradients: Gradients) -> CellMeans:
    """Differences would not give a symmetric matrix."""
    space, law, room = state.space, state.law, state.room(state.levels)
    rises, (behind, ahead) = gradients.at_nodes(law.floor + state.field), gradients.reaches
    shares = qmc.Sobol(space.dim, scramble=False).random(_SAMPLES) + 0.5 / _SAMPLES
    density, matrices, near = np.zeros(space.size), np.zeros(1), state.density
    for share in shares:
        near = law.inverse(room - (rises * (share * (behind + ahead) - behind)).sum(axis=1), near)
        slopes, curvatures = law.curvatures(near)
        roots = np.sqrt(space.split(slopes)).T
        density = density + near / _SAMPLES
        matrices = matrices + roots[:, None] * power(curvatures, -1) * roots[..., None] / _SAMPLES
    own = np.einsum("nkk->nk", matrices)
    roots = np.sqrt(np.where(own > 0, own, 1))
    units = np.where(
        np.eye(own.shape[1], dtype=bool), 1, matrices / roots[:, None] / roots[..., None]
    )
    return CellMeans(density, space.join(own.T), power(units, 0.5))
