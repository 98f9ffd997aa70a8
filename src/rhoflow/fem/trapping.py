"""Errors that no comparison of meshes shows: mass held on single nodes.

In a valley or a well narrower than a cell, every edge leads uphill, and mass stays on its node.
Meshes that share that node then agree with each other, however wrong they are.
"""

import numpy as np

from rhoflow.fem.fluxes import State
from rhoflow.fem.gradients import NodalGradient
from rhoflow.fem.space import Space
from rhoflow.model.checks import Array


def trapped_errors(space: Space, state: State, tau: float, t: float) -> Array:
    """Collective: how far the mean and the variance may be off because of it."""
    ends, others = np.r_[space.tails, space.heads], np.r_[space.heads, space.tails]
    degrees = np.bincount(ends, minlength=space.size)

    def around(values: Array) -> Array:
        return np.bincount(ends, values[others], space.size) / degrees

    is_inner = np.arange(space.size) < space.owned
    if space.walls:
        is_inner &= ~np.isin(space.labels, space.walls.strata[0].nodes)
    else:
        is_inner &= degrees == 2 * space.dim
    is_thin = is_inner & (state.density > 1.6 * around(state.density))
    shares = space.volumes * state.density / state.energy.mass
    if space.sum(shares[is_thin].sum()) < 1e-9:
        return np.zeros(2)

    # The gradient across a node sees the force that its edges do not.
    gradients = NodalGradient(space.graph, space.points)(state.potential)
    forces = shares[is_thin, None] * gradients.T[is_thin]
    offsets = space.points[is_thin] - space.sum(shares[: space.owned] @ space.points[: space.owned])
    drift, spreading = space.sum(forces.sum(axis=0)), 2 * space.sum((forces * offsets).sum())
    # Noise would give each peak the variance τ / Ψ″, which is at most about a cell's.
    rises = (around(state.potential) - state.potential)[is_thin]
    widths = tau / np.maximum(2 * rises, tau + 1e-300) * space.volumes[is_thin] ** (2 / space.dim)
    unresolved = space.dim * space.sum(shares[is_thin] @ widths)
    return np.array([t * np.linalg.norm(drift), t * abs(spreading) + unresolved])
