"""Whether a density that hardly moves is about to leave again.

A small change of the density changes the nonlocal potential, to which the local terms answer with
another change. The state is unstable if some change comes back larger than it was.
"""

from enum import Enum

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.components import components

_ITERATIONS, _NUDGE = 16, 1e-5


class Poise(Enum):
    """Each with the share of the forces that may be left unbalanced at rest."""

    STABLE, FREE, UNSTABLE = 1e-10, 1e-13, 1e-14


def poise_of(scheme: Scheme, density: Array) -> Poise:
    """Collective. A front blurs the gain of a free shift."""
    if scheme.contracts or not scheme.diffuses:
        return Poise.STABLE
    has_front = scheme.has_fronts and scheme.space.max(bool((scheme.yields(density) == 0).any()))
    excess = largest_gain(scheme, density) - 1
    if abs(excess) <= (0.2 if has_front else 1e-3):
        return Poise.FREE
    return Poise.UNSTABLE if excess > 0 else Poise.STABLE


def largest_gain(scheme: Scheme, density: Array) -> float:
    """Collective: by Lanczos's method, which comes from below. A free shift has a gain of 1."""
    space, yields = scheme.space, scheme.yields(density)
    weights = space.volumes * yields * (np.arange(space.size) < space.owned)
    ends, base = np.array([space.tails, space.heads], int), scheme.nonlocal_potential(density)
    pools = components(space, ends[:, (yields[ends] > 0).all(axis=0)]) + 1
    pools *= yields > 0
    count = int(space.max(int(pools.max(initial=0)))) + 1
    totals = space.sum(np.bincount(pools, weights, count)) + 1e-300

    def levelled(potential: Array) -> Array:  # so that each pool keeps its mass
        means = space.sum(np.bincount(pools, weights * potential, count)) / totals
        return potential - means[pools]

    def answer(potential: Array) -> Array:
        change = yields * potential
        size = _NUDGE * space.integrate(density) / (space.integrate(np.abs(change)) + 1e-300)
        return levelled(base - scheme.nonlocal_potential(density + size * change)) / size

    basis, answers = np.empty((2, 0, space.size))
    vector = answer(levelled(np.sin(space.labels.astype(float) ** 2)))
    for _ in range(_ITERATIONS):
        before = space.sum(weights @ vector**2)
        for _ in range(2):
            vector = vector - space.sum(basis @ (weights * vector)) @ basis
        if not (square := space.sum(weights @ vector**2)) > 1e-12 * before:
            break
        basis = np.vstack([basis, vector / np.sqrt(square)])
        answers = np.vstack([answers, vector := answer(basis[-1])])
    return float(np.linalg.eigvalsh(space.sum(basis * weights @ answers.T)).max(initial=0))
