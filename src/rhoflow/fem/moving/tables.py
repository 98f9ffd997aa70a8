"""A function of one variable as a quadratic spline, which compiled loops can differentiate."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled, inlined

_ACCURACY = 1e-9  # of the values, against their range
_FINEST = 2.0**-26  # of the whole length: round-off would spoil the curvature of narrower pieces
_MOST_KNOTS = 500_000


class Unsuitable(Exception):
    """The flow has a feature that moving nodes cannot follow."""


def refined_knots(
    function: Callable[[Array], Array], knots: Array, accuracy: float
) -> tuple[Array, Array]:
    """The knots, with each interval halved until a parabola fits the function around it, and the
    values at the intervals' middles. The function is never asked for its value at a knot."""
    finest = 1.5 * _FINEST * (knots[-1] - knots[0])
    values = function((knots[:-1] + knots[1:]) / 2)
    size = np.ptp(values)
    while True:
        widths = np.diff(knots)
        bends = np.abs(np.diff(np.pad(_curvatures(knots, values), 1, "edge")))
        errors = np.maximum(np.r_[0, bends], np.r_[bends, 0]) * widths**2
        is_cut = errors > accuracy * (size + 1e-4 * np.abs(values))
        is_cut &= widths > finest
        if not is_cut.any() or len(knots) > _MOST_KNOTS:
            return knots, values
        (cut,) = np.nonzero(is_cut)
        knots = np.insert(knots, cut + 1, knots[cut] + widths[cut] / 2)
        values, is_new = values.repeat(1 + is_cut), is_cut.repeat(1 + is_cut)
        values[is_new] = function((knots[:-1] + knots[1:])[is_new] / 2)


def _curvatures(knots: Array, values: Array) -> Array:
    """In all but the two outermost intervals."""
    widths = np.diff(knots)
    slopes = 2 * np.diff(values) / (widths[:-1] + widths[1:])
    return np.diff(slopes) / np.convolve(widths, [0.25, 0.5, 0.25], "valid")


def tabulate(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """A row for each interval: its start, the value, slope and curvature there, and the total
    variation of the slope before it. A last row holds the end.

    It is Schoenberg's spline, which never overshoots at a kink, sharpened to be exact for
    parabolas.
    """
    knots, values = refined_knots(function, np.linspace(low, high, 2**13 + 1), _ACCURACY)
    if len(knots) > _MOST_KNOTS:
        raise Unsuitable
    widths, rises = np.diff(knots), np.abs(np.diff(values))
    is_jump = rises > 0.9 * np.convolve(rises, np.ones(9), "same") + 1e-6 * np.ptp(values)
    if is_jump[4:-4].any():
        raise Unsuitable
    nearby = np.lib.stride_tricks.sliding_window_view(
        np.pad(_curvatures(knots, values), 2, "edge"), 3
    )
    values = values - widths**2 / 8 * (nearby.min(axis=1).clip(0) + nearby.max(axis=1).clip(max=0))
    slopes = 2 * np.diff(values) / (widths[:-1] + widths[1:])
    bends = np.pad(np.diff(slopes) / widths[1:-1], 1, "edge")
    slopes = np.r_[slopes[0] - bends[0] * widths[0], slopes, slopes[-1] + bends[-1] * widths[-1]]
    starts = values - slopes[:-1] * widths / 2
    variations = np.r_[0, np.abs(np.diff(slopes)).cumsum()]
    return np.column_stack([knots, np.r_[starts, 0], slopes, np.r_[bends, 0], variations])


@inlined
def row_of(table: Array, x: float, row: int) -> int:
    """The interval that holds x, by doubling steps from a guess."""
    last, reach = len(table) - 2, 1
    row = min(max(row, 0), last)
    low, high = row, row + 1
    while low > 0 and table[low, 0] > x:
        low, high, reach = max(low - reach, 0), low, 2 * reach
    while high <= last and table[high, 0] <= x:
        low, high, reach = high, min(high + reach, last + 1), 2 * reach
    while high - low > 1:
        middle = (low + high) // 2
        if table[middle, 0] <= x:
            low = middle
        else:
            high = middle
    return low


@inlined
def read(table: Array, x: float, row: int) -> tuple[float, float, float]:
    """The value, the slope and the curvature."""
    offset, bend = x - table[row, 0], table[row, 3]
    slope = table[row, 2] + offset * bend
    return table[row, 1] + offset * (table[row, 2] + slope) / 2, slope, bend


@compiled
def look_up(table: Array, points: Array) -> Array:
    """Rows of values, slopes, curvatures, and total variations of the slope."""
    out, row = np.empty((4, len(points))), 0
    for i in range(len(points)):
        row = row_of(table, points[i], row)
        out[0, i], out[1, i], out[2, i] = read(table, points[i], row)
        out[3, i] = table[row, 4] + abs(out[1, i] - table[row, 2])
    return out


@compiled
def stop_at_kinks(table: Array, x: Array, moves: Array, stiffness: Array) -> None:
    """Shorten each of Newton's moves that meets far more resistance from the tabulated potential
    than its curvature foretold. `stiffness` is what holds the node otherwise, per unit mass."""
    row = 0
    for i in range(len(x)):
        row = row_of(table, x[i], row)
        _, slope, bend = read(table, x[i], row)
        move, low, high, share = moves[i], 0.0, 1.0, 1.0
        for halving in range(50):
            at = min(max(x[i] + share * move, table[0, 0]), table[-1, 0])
            surprise = read(table, at, row_of(table, at, row))[1] - slope - bend * (at - x[i])
            if halving == 0 and surprise * move <= 0.5 * stiffness[i] * move**2:
                break
            if surprise * move > (1 - share) * stiffness[i] * move**2:
                high = share
            else:
                low = share
            share = (low + high) / 2
        moves[i] = share * move


@compiled
def add_pairs(
    table: Array, x: Array, masses: Array, out: Array, couplings: Array
) -> tuple[float, float]:
    """The sum of m m′ W(x′ − x) over pairs, and of its terms' sizes. It adds to the gradient, the
    diagonal and the springs in `out`, and sets the `couplings` of nodes that are not neighbours."""
    total = size = 0.0
    rows = np.zeros(len(x), np.int64)  # where the node before found its pairs
    for i in range(len(x)):
        energy = sizes = pull = stiffness = 0.0
        for j in range(i + 1, len(x)):
            distance = x[j] - x[i]
            rows[j - i] = row = row_of(table, distance, rows[j - i])
            value, slope, bend = read(table, distance, row)
            weight = masses[i] * masses[j]
            energy, sizes = energy + weight * value, sizes + weight * abs(value)
            pull += weight * slope
            out[0, j] += weight * slope
            if j == i + 1:
                out[2, j] += weight * bend
            else:
                couplings[i, j] = -weight * bend
                stiffness += weight * bend
                out[1, j] += weight * bend
        out[0, i] -= pull
        out[1, i] += stiffness
        total, size = total + energy, size + sizes
    return total, size
