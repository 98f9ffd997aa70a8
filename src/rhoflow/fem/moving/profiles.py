"""The density that moving nodes stand for, and one fixed mesh for it at all the saved times."""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.moving.newton import ordered

_LOPSIDED = 3.0  # a node's mass reaches at most so much further to one side, if a vacuum is there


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


def holding(axis: Array, density: Profile, accuracy: float) -> Array:
    """The axis, with the density's own knots added to each interval in which interpolation would
    misplace more than this share of the mass."""
    points = np.union1d(axis, density.knots)
    exact, cells = density(points), np.searchsorted(axis[1:-1], points[:-1], "right")
    errors = np.abs(exact - np.interp(points, axis, density(axis)))
    errors, masses = (
        np.bincount(cells, np.diff(points) * (each[:-1] + each[1:])) for each in (errors, exact)
    )
    is_poor = errors > accuracy * (masses + masses.mean())
    knots = density.knots[is_poor[np.searchsorted(axis[1:-1], density.knots, "right")]]
    # A knot within round-off of a node would make a cell of no width.
    after = np.searchsorted(axis, knots).clip(1, len(axis) - 1)
    room = np.minimum(knots - axis[after - 1], axis[after] - knots)
    return np.union1d(axis, knots[room > 1e-15 * np.abs(axis[[0, -1]]).max()])
