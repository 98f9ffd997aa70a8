"""Clusters that hold themselves together, and that a far weaker force moves as a whole.

A mesh's own errors would pin such a cluster, at much the same place on every mesh. But its inner
forces add up to exactly 0, so its place follows from the outer ones alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import VACUUM, Balance, LocalLaw
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.symmetries import NO_CONTACT, UNIFORM, levelled

_WEAK = 0.1  # of the forces that hold a cluster together
_NOISE = 1e-11  # likewise


class Drift(NamedTuple):
    """Of one cluster along one axis."""

    axis: int
    offsets: Array  # from its centre, in its own widths; 0 outside it
    width: float
    mass: float
    speed: float
    outer_speed: float  # the part that is not due to other clusters
    gross_speed: float  # if none of the forces cancelled


def is_closed(law: LocalLaw) -> bool:
    """Whether only the walls and the potentials can exert a net force."""
    return law.space.max(-law.sides.min(initial=1)) < 0 and all(
        term.is_checked
        and (term.is_local or term.is_pointwise or term.is_convolved)
        and not term.risk_size
        for term in law.flow.terms
    )


def outer_slopes(law: LocalLaw, gradients: Gradients, density: Array) -> Array:
    """Collective: (nodes, d), those of the potentials."""
    peak = np.full(law.space.size, law.space.max(density.max(initial=0)))
    return gradients.at_nodes(law.energy.local_potential(peak))


def wall_forces(law: LocalLaw, gradients: Gradients, density: Array) -> Array:
    """(owned nodes, d). The pressure is the integral of ρ ∂μ/∂ρ, as all species thin out alike."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    pressure = np.zeros(len(density))
    for share, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        thinned = np.maximum(share**2 * density, VACUUM)  # the square smooths powers of ρ
        rises = (law(thinned * (1 + 1e-5)) - law(thinned * (1 - 1e-5))) / 2e-5
        pressure += 2 * share * weight * density * rises
    return -gradients.normals * pressure[: law.space.owned, None]


def find_drifts(
    state: Balance, gradients: Gradients, density: Array, is_moving: bool = False
) -> list[Drift]:
    """Collective: of a density in the parts of `state`. Walls that hardly feel a cluster do not set
    it moving."""
    law, space, parts = state.law, state.space, state.parts
    if law.is_convex or not law.energy.nonlocal_terms or not is_closed(law):
        return []
    own, push = slice(space.owned), outer_slopes(law, gradients, density)
    members = np.equal.outer(np.arange(parts.count), parts.numbers)

    def mean(inside: np.ndarray, values: Array) -> Array:
        masses = (space.volumes * density * inside)[own]
        return space.sum(masses @ values[own]) / (space.sum(masses.sum()) + VACUUM)

    pulls = np.array([
        gradients.at_nodes(law.energy.nonlocal_potential(alone) + law.from_others(alone))
        for alone in density * members
    ])  # fmt: skip
    total = push + pulls.sum(axis=0)
    is_bound = [
        mean(inside, (pulls**2).sum(axis=2).T) > _WEAK**2 * mean(inside, total**2).sum()
        for inside in members
    ]
    count, clusters = connected_components(np.array(is_bound), directed=False)
    drifts, walls = [], None
    for is_in in np.equal.outer(np.arange(count), clusters):
        inside = members[is_in].any(axis=0)
        slopes = push + pulls[~is_in].sum(axis=0)
        inner, gross = np.sqrt(mean(inside, total**2)), np.sqrt(mean(inside, slopes**2))
        if not (gross < _WEAK * inner).any():
            continue
        walls = wall_forces(law, gradients, density) if walls is None else walls
        mass = space.integrate(density * inside)
        pressing, pressed = (space.sum(inside[own] @ each) / mass for each in (walls, abs(walls)))
        centre = space.centre(space.volumes * density * inside / mass)[0]
        offsets = inside[:, None] * space.periods.shortest(space.points - centre)
        widths = np.sqrt(mean(inside, offsets**2))
        is_felt = (gross > _NOISE * inner) | (pressed > NO_CONTACT * inner) | is_moving
        is_weak = (gross + pressed < _WEAK * inner) & (inner * widths > UNIFORM * state.temperature)
        speeds, outer = pressing - mean(inside, slopes), pressing - mean(inside, push)
        if not is_moving:
            speeds *= np.abs(speeds) > _NOISE * inner
        drifts += [
            Drift(
                k,
                levelled(space, offsets[:, k], inside * density) / widths[k],
                widths[k],
                mass,
                speeds[k],
                outer[k],
                (gross + pressed)[k],
            )
            for k in np.flatnonzero(is_felt & is_weak & (widths > 0)).tolist()
        ]
    return drifts
