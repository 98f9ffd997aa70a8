"""Finding, from a coarse run on a box, the walls at which mass gathers in a thin layer."""

import numpy as np

from rhoflow.fem.evolution import Evolution
from rhoflow.model.checks import Array


def layer_widths(pilot: Evolution, negligible_energy: float) -> Array:
    """Collective: τ over the force on each wall, or inf where a uniform mesh will do."""
    space, tau = pilot.space, pilot.energy.tau
    assert space.grid
    widths = np.full((space.dim, 2), np.inf)
    positions = np.array(np.unravel_index(space.labels, space.grid.shape))
    for index in np.unique(np.linspace(1, len(pilot.rows) - 1, 8).round().astype(int)):
        density = pilot.density(min(index, len(pilot.rows) - 1))
        potential, masses = pilot.energy.potential(density), space.volumes * density
        mass = space.sum(masses[: space.owned].sum())
        for axis, side in np.ndindex(widths.shape):
            walls, inner = (space.heads, space.tails) if side else (space.tails, space.heads)
            on_wall = positions[axis] == side * (space.grid.shape[axis] - 1)
            leaving = on_wall[walls] & ~on_wall[inner] & (walls < space.owned)
            walls, inner = walls[leaving], inner[leaving]
            rises = (potential[inner] - potential[walls]).clip(0)
            pile, work = space.sum(np.array([masses[walls].sum(), masses[walls] @ rises]))
            h = space.grid.axes[axis][1] - space.grid.axes[axis][0]
            # An unresolved layer misjudges the entropy by about τ log(h / width) per unit of mass.
            if work > 0.5 * tau * pile > 0 and pile > 1e-3 * mass:
                peclet = work / (tau * pile)
                if tau * pile * np.log1p(peclet) > negligible_energy:
                    widths[axis, side] = min(widths[axis, side], h / peclet)
    # On a ladder of values, so that round-off between rank counts cannot change the mesh.
    return 2 ** (np.round(2 * np.log2(widths) + 0.118) / 2)
