"""One dimension, where the optimal plan matches quantiles. Needs only NumPy."""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.transport.bounds import Bracket, Moves
from rhoflow.transport.measures import Atoms, Pieces, monotone_coupling

_PLAN_MOVES = 200_000


class _Quantiles:
    """A measure as segments from left to right. An atom is a segment of no length."""

    def __init__(self, measure: Atoms | Pieces) -> None:
        if isinstance(measure, Atoms):
            ends, masses = measure.points.repeat(2, axis=1), measure.masses
            values = np.ones_like(ends)
        else:
            sides = measure.vertices[:, :, 0].argsort(axis=1)
            ends, values = np.take_along_axis(measure.table, sides[..., None], 1).transpose(2, 0, 1)
            masses = measure.volumes * values.mean(axis=1)
        self.order = ends[:, 0].argsort(kind="stable")
        self.masses = masses[self.order]
        self.left, self.length = ends[self.order, 0], np.diff(ends)[self.order, 0]
        self.tilt = (values[:, 0] / values.sum(axis=1))[self.order]

    def follow(self, segments: Indices, masses: Array) -> None:
        """Keep a row for each part of a matching, which takes `masses` from `segments` in turn."""
        before = np.cumsum(masses, dtype=np.longdouble) - masses
        before -= before[np.searchsorted(segments, segments)]
        whole = np.bincount(segments, masses)[segments]
        self.start, self.share = before.astype(float) / whole, masses / whole
        self.left, self.length = self.left[segments], self.length[segments]
        self.tilt, self.order = self.tilt[segments], self.order[segments]

    def __call__(self, fraction: float) -> Array:
        """The place of that fraction of each part's mass."""
        q = (self.start + fraction * self.share).clip(1e-300, 1)
        density = np.sqrt((1 - q) * self.tilt**2 + q * (1 - self.tilt) ** 2)
        return self.left + self.length * q / (self.tilt + density)


def solve_on_line(a: Atoms | Pieces, b: Atoms | Pieces) -> Bracket:
    first, second = _Quantiles(a), _Quantiles(b)
    i, j, masses = monotone_coupling(first.masses, second.masses)
    first.follow(i, masses)
    second.follow(j, masses)
    discrete = isinstance(a, Atoms) and isinstance(b, Atoms)

    # The tanh-sinh rule, since a quantile has a square-root singularity where a density vanishes.
    steps = np.zeros(1) if discrete else np.arange(-26, 27) / 8
    angles = np.pi / 2 * np.sinh(steps)
    weights = np.cosh(steps) / np.cosh(angles) ** 2
    costs = sum(
        weight * (first(fraction) - second(fraction)) ** 2
        for fraction, weight in zip((1 + np.tanh(angles)) / 2, weights / weights.sum(), strict=True)
    )
    cost = float(masses @ costs)
    # Rounding the masses shifts a sliver of each part to the next.
    slack = 4e-16 * float(np.abs(np.diff(costs)).sum()) + 1e-14 * cost

    def moves() -> Moves:
        count = 1 if discrete else 1 + _PLAN_MOVES // len(masses)
        fractions = (np.arange(count) + 0.5) / count
        sources, targets = (np.concatenate([*map(side, fractions)]) for side in (first, second))
        pairs = (first.order, second.order) if discrete else None
        return Moves(sources[:, None], targets[:, None], np.tile(masses / count, count), pairs)

    return Bracket(cost - slack, cost, cost + slack, moves)
