"""Potentials to start Newton's method from. It needs every Laguerre cell to be non-empty."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.transport.bounds import Goal
from rhoflow.transport.clouds import solve_ordered
from rhoflow.transport.laguerre import find_cells
from rhoflow.transport.measures import Atoms, Pieces, squared_norms
from rhoflow.transport.tree import spatial_order


def marginal_start(density: Pieces, atoms: Atoms) -> Array:
    """The potentials of the map that matches the marginals along each axis.

    That map is the gradient of a strictly convex function, so each cell holds its site's image.
    """
    sample = density.scatter(max(len(atoms.masses), 10_000))
    potentials = squared_norms(atoms.points)
    shares = 0.9 * atoms.masses + 0.1 / len(potentials)  # no cell starts tiny
    for k, (low, high) in enumerate(density.box.T):
        places, groups = np.unique(atoms.points[:, k], return_inverse=True)
        masses, order = np.bincount(groups, shares), sample.points[:, k].argsort()
        levels = sample.masses[order].cumsum() - sample.masses[order] / 2
        images = np.interp(masses.cumsum() - masses / 2, levels, sample.points[order, k])
        even = low + (high - low) * (np.arange(len(places)) + 0.5) / len(places)
        images += 1e-3 * (even - images)
        potentials -= np.r_[0, (np.diff(places) * (images[1:] + images[:-1])).cumsum()][groups]
    return potentials - atoms.masses @ potentials


def discrete_start(density: Pieces, atoms: Atoms, points_per_site: int) -> Array:
    """The exact potentials for a sample of the density: dearer, but close however hard the case."""
    sample = in_spatial_order(density).scatter(points_per_site * len(atoms.masses) + 1000)
    sample = sample.take(spatial_order(sample.points))
    potentials = solve_ordered(sample, atoms, Goal(tolerance=1e-8, floor=1e-11, known=0))[1]
    return find_cells(atoms.points, potentials, density.box).opened_potentials()


def in_spatial_order(density: Pieces) -> Pieces:
    return density.take(spatial_order(density.centres))
