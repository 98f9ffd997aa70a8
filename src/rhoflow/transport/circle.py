"""One periodic dimension. Needs only NumPy.

The optimal plan is that on a line, once some share of one measure has been moved on by a period.
The cost is convex in that share (Delon, Salomon and Sobolevski, 2010), which bounds its minimum.
"""

import math
from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.transport.bounds import Bracket, Moves
from rhoflow.transport.line import solve_on_line
from rhoflow.transport.measures import Atoms, Pieces

_GOLDEN = (math.sqrt(5) - 1) / 2
_GAP = 1e-11  # between the bounds, relative
_MOST_STEPS = 76  # which narrow the share to round-off


class _Turning:
    """A measure that lies within one period."""

    def __init__(self, measure: Atoms | Pieces, period: float) -> None:
        if isinstance(measure, Atoms):
            self._order = measure.points[:, 0].argsort(kind="stable")
            self._masses = measure.masses[self._order]
        else:
            self._order = measure.centres[:, 0].argsort(kind="stable")
            self._masses = (measure.volumes * measure.levels)[self._order]
        self._measure, self._period, self._ends = measure, period, self._masses.cumsum()

    def __call__(self, share: float) -> tuple[Atoms | Pieces, Indices]:
        """With its first `share` a period further on; and the row that each part comes from."""
        whole, level = divmod(share, 1)
        cut = min(int(self._ends.searchsorted(level)), len(self._ends) - 1)
        rest = float(np.clip((self._ends[cut] - level) / self._masses[cut], 0, 1))
        rows = np.r_[self._order[cut:], self._order[: cut + 1]]
        shifts = self._period * (whole + (np.arange(len(rows)) >= len(self._order) - cut))
        turned = self._measure.take(rows)
        if isinstance(turned, Atoms):
            turned.masses[[0, -1]] *= rest, 1 - rest
            turned.points[:, 0] += shifts
            kept = np.flatnonzero(turned.masses)
        else:
            turned.table[0], turned.table[-1] = _split(turned.table[0], rest)
            turned.volumes[[0, -1]] = np.ptp(turned.table[[0, -1], :, 0], axis=1)
            turned.table[:, :, 0] += shifts[:, None]
            kept = np.flatnonzero(turned.volumes * turned.table[:, :, 1].sum(axis=1))
        return turned.take(kept), rows[kept]


def _split(piece: Array, rest: float) -> tuple[Array, Array]:
    """The right part of a linear piece, which has the share `rest` of its mass, and the left."""
    left, right = piece[piece[:, 0].argsort()]
    value = math.sqrt(rest * left[1] ** 2 + (1 - rest) * right[1] ** 2)
    fraction = (1 - rest) * (left[1] + right[1]) / (left[1] + value + 1e-300)
    middle = [left[0] + fraction * (right[0] - left[0]), value]
    return np.array([middle, right]), np.array([left, middle])


def solve_on_circle(a: Atoms | Pieces, b: Atoms | Pieces) -> Bracket:
    """By golden-section search."""
    ((_, low, high),) = b.periods.spans
    turning = _Turning(b, high - low)

    def trial(share: float) -> tuple[float, Bracket]:
        return share, solve_on_line(a, turning(share)[0])

    # Each turn moves b's mean by a period, and the best leaves the means within half of one.
    middle = float(a.mean[0] - b.mean[0]) / (high - low)
    first, best, last = map(trial, middle + np.array([-1, 2 * _GOLDEN - 1, 1]) * 0.6)
    for _ in range(_MOST_STEPS):
        if abs(best[0] - first[0]) < abs(last[0] - best[0]):
            first, last = last, first
        share = best[0] + (1 - _GOLDEN) * (first[0] - best[0])
        if (other := trial(share))[1].estimate < best[1].estimate:
            best, last = other, best
        else:
            first = other
        rise = max(first[1].upper, last[1].upper) - best[1].lower
        lower = best[1].lower - 2 * max(rise, 0)  # neither side is twice as wide as the other
        if rise < _GAP * lower:
            break

    def moves() -> Moves:
        found = best[1].moves()
        pairs = found.pairs and (found.pairs[0], turning(best[0])[1][found.pairs[1]])
        return replace(found, pairs=pairs)

    return Bracket(lower, best[1].estimate, best[1].upper, moves)
