"""The density that moving nodes stand for."""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.moving.newton import ordered

_LOPSIDED = 3.0  # a node's mass reaches at most so much further to one side, if a vacuum is there
_WIDEST, _NARROWEST = 1 / 64, 1e-4  # of the domain: cells that are always cut, and never
_GROWTH = 4  # between these, the most by which a cell may be wider than one beside it


class Profile(NamedTuple):
    """A continuous density that is linear between its knots."""

    knots: Array
    values: Array

    def __call__(self, points: Array) -> Array:
        return np.interp(points, self.knots, self.values)

    def below(self, points: Array) -> Array:
        """The mass below each of some points, which include all the knots."""
        values = self(points)
        return np.r_[0, (np.diff(points) * (values[:-1] + values[1:]) / 2).cumsum()]


def apart(x: Array, masses: Array, low: float, high: float, width: float) -> Array:
    """The nearest positions at which a point with all the mass would have this width."""
    least = np.convolve(masses, [0.5, 0.5]) * (width / masses.sum())
    return ordered(x, masses, least + 2e-15 * max(abs(low), abs(high)), low, high)


def profile(x: Array, masses: Array, low: float, high: float) -> Profile:
    """Each node's cell has exactly its mass. At a cell's edge the value is the gap's density, or
    0 if the gap is far wider than the nodes on both its sides would fill."""
    gaps, halves = np.diff(x, prepend=low, append=high), np.convolve(masses, [0.5, 0.5])
    edges = halves / gaps
    is_vacuum = _LOPSIDED * edges < np.minimum(np.r_[np.inf, edges[:-1]], np.r_[edges[1:], np.inf])
    edges[is_vacuum] = 0
    reaches = (
        masses
        / 2
        / np.where(
            [is_vacuum[:-1], is_vacuum[1:]],
            np.array([edges[1:], edges[:-1]]) / _LOPSIDED,
            [edges[:-1], edges[1:]],
        )
    )
    middles = masses * (1 + 0.5 * (is_vacuum[:-1] | is_vacuum[1:])) / reaches.sum(axis=0)
    knots = np.column_stack([x - reaches[0], x, x + reaches[1]])
    values = np.column_stack([edges[:-1], middles, edges[1:]])
    is_kept = np.ones(knots.shape, bool)
    is_kept[:, 0], is_kept[-1, 2] = is_vacuum[:-1], is_vacuum[-1]
    knots, first = np.unique(np.r_[low, knots[is_kept].clip(low, high), high], return_index=True)
    return Profile(knots, np.r_[edges[0], values[is_kept], edges[-1]][first])


def distance(one: Profile, other: Profile, is_wasserstein: bool) -> float:
    """In L¹, or in W₁ times the mass."""
    points = np.union1d(one.knots, other.knots)
    gaps = (
        one.below(points) - other.below(points) if is_wasserstein else one(points) - other(points)
    )
    return float(np.trapezoid(np.abs(gaps), points))


def filled(density: Profile) -> Profile:
    """The same density with more knots in its wide gaps, so that they can hold the forces too."""
    knots, length = density.knots, np.ptp(density.knots)
    while True:
        widths = np.diff(knots)
        beside = np.minimum(np.r_[np.inf, widths[:-1]], np.r_[widths[1:], np.inf])
        is_wide = widths > (_GROWTH * beside).clip(_NARROWEST * length, _WIDEST * length)
        if not is_wide.any():
            return Profile(knots, density(knots))
        knots = np.sort(np.r_[knots, (knots[:-1] + widths / 2)[is_wide]])
