"""Keeping a density clear of the densities at which a flow has no value."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.run.initial import InitialDensity
from rhoflow.fem.space.graph import Space

_ROUNDS = 20
_ROUND_OFF = 2e-15
_FILM = 1e-11  # of the mean density


def within_bounds(initial: InitialDensity, energy: DiscreteEnergy) -> Array:
    """Collective. Fast diffusion fills a vacuum at once, so it is given a film to start from."""
    space, density = energy.space, initial.values
    if not energy.flow.is_singular:
        return density
    mass = space.integrate(density)
    film = _FILM * mass / space.plan.domain.measure
    if energy.diffusivity_at(_FILM * film) > 2 * abs(energy.diffusivity_at(film)):
        density = np.maximum(density, film)
        density *= mass / space.integrate(density)
    ceiling = energy.ceiling * (1 + 1e-9)
    if ceiling < np.inf and (
        (peak := initial.peak()) > ceiling or mass > space.integrate(0 * density + ceiling)
    ):
        raise InputError(
            f"the initial density reaches {peak:.6g}, above the ceiling of {energy.ceiling:.6g} "
            "that the mobility or the internal energy sets"
        )
    return below_ceiling(space, density, energy.ceiling)


def below_ceiling(space: Space, density: Array, ceiling: float) -> Array:
    """Collective. Putting a density on a mesh may lift some nodes too high, and their excess goes
    to those that are neither empty nor full."""
    if ceiling == np.inf:
        return density
    mass = space.integrate(density)
    for _ in range(_ROUNDS):
        density = np.minimum(density, ceiling)
        if (excess := mass - space.integrate(density)) <= _ROUND_OFF * mass:
            break
        takers = (ceiling - density) * (space.sum_neighbours(density) + density)
        space.update_ghosts(takers)
        density = density + excess * takers / (space.integrate(takers) or 1)
    return np.minimum(density, ceiling)
