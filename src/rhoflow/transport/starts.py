"""Potentials to start Newton's method from. It needs every Laguerre cell to be non-empty."""

from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.transport.bounds import Goal
from rhoflow.transport.clouds import solve_ordered
from rhoflow.transport.images import cells_over
from rhoflow.transport.measures import Atoms, Pieces, squared_norms
from rhoflow.transport.tree import spatial_order


def marginal_start(density: Pieces, atoms: Atoms) -> Array:
    """The potentials of the map that matches the marginals along each axis.

    That map is the gradient of a strictly convex function, so each cell holds its site's image.
    """
    sample = density.scatter(max(len(atoms.masses), 10_000))
    points, periods = density.periods.wrap(atoms.points), density.periods.lengths(density.dim)
    potentials = squared_norms(points)
    shares = 0.9 * atoms.masses + 0.1 / len(potentials)  # no cell starts tiny
    for k, (low, high) in enumerate(density.box.T):
        places, groups = np.unique(points[:, k], return_inverse=True)
        masses, order = np.bincount(groups, shares), sample.points[:, k].argsort()
        levels = sample.masses[order].cumsum() - sample.masses[order] / 2
        ranks, quantiles = masses.cumsum() - masses / 2, sample.points[order, k]
        if periods[k]:
            images = _round_circle(places, ranks, levels, quantiles, periods[k])
        else:
            images = np.interp(ranks, levels, quantiles)
            even = low + (high - low) * (np.arange(len(places)) + 0.5) / len(places)
            images += 1e-3 * (even - images)
        potentials -= np.r_[0, (np.diff(places) * (images[1:] + images[:-1])).cumsum()][groups]
    return potentials - atoms.masses @ potentials


def _round_circle(
    places: Array, ranks: Array, levels: Array, quantiles: Array, period: float
) -> Array:
    """The increasing map whose potential is periodic: on average, it moves the circle nowhere."""
    from scipy.optimize import brentq

    widths = np.convolve(
        np.diff(places, prepend=places[-1] - period, append=places[0] + period), [1, 1], "valid"
    )

    def moves(turn: float) -> Array:
        beyond_even = np.interp(ranks + turn, levels, quantiles - period * levels, period=1)
        return beyond_even + period * (ranks + turn) - places

    return places + (1 - 1e-3) * moves(brentq(lambda turn: widths @ moves(turn), -2, 2))


def discrete_start(density: Pieces, atoms: Atoms, points_per_site: int) -> Array:
    """The exact potentials for a sample of the density: dearer, but close however hard the case."""
    sample = in_spatial_order(density).scatter(points_per_site * len(atoms.masses) + 1000)
    sample = sample.take(spatial_order(sample.points))
    atoms = replace(atoms, periods=density.periods)
    potentials = solve_ordered(sample, atoms, Goal(tolerance=1e-8, floor=1e-11, known=0))[1]
    return cells_over(density, atoms.points, potentials).opened_potentials()


def in_spatial_order(density: Pieces) -> Pieces:
    return density.take(spatial_order(density.centres))
