"""Newton's move for nodes that must keep their order and stay between the walls."""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, compiled_exactly, compiled_sums
from rhoflow.fem.moving.smooth import gather, spread

_MOST_ITERATIONS = 200
_MOST_SQUEEZED = 0.2  # what one move may leave of a gap that resists being closed


@compiled_exactly
def pool(values: Array, masses: Array, slack: Array) -> tuple[Indices, Array]:
    """Isotonic regression: where each pool starts, and its mean. A value joins the pool before it
    unless it exceeds that pool's mean by more than its `slack`."""
    starts, means = np.empty(len(values) + 1, np.int64), np.empty(len(values))
    weights, count = np.empty(len(values)), 0
    for i in range(len(values)):
        start, mean, weight = i, values[i], masses[i]
        while count and mean - means[count - 1] <= slack[start]:
            count -= 1
            mean = means[count] + (mean - means[count]) * weight / (weight + weights[count])
            start, weight = starts[count], weight + weights[count]
        starts[count], means[count], weights[count] = start, mean, weight
        count += 1
    starts[count] = len(values)
    return starts[: count + 1], means[:count]


@compiled_exactly
def ordered(x: Array, masses: Array, least: Array, low: float, high: float) -> Array:
    """The nearest positions, in W₂, that leave each gap at least so wide."""
    offsets = np.cumsum(least)
    starts, means = pool(x - offsets[:-1], masses, np.zeros(len(x)))
    out = np.empty(len(x))
    for k in range(len(means)):
        out[starts[k] : starts[k + 1]] = min(max(means[k], low), high - offsets[-1])
    return out + offsets[:-1]


@compiled
def narrowest(
    x: Array, move: Array, pressures: Array, springs: Array, inertia: Array, exponent: float,
    repels: bool, low: float, high: float,
) -> Array:  # fmt: skip
    """How far a move may close each gap. A steep pressure is far from linear, so it may rise only
    to twice what the move foretold nearby."""
    count = len(x)
    gaps, closings = np.empty(count + 1), np.empty(count + 1)
    gaps[0], gaps[1:-1], gaps[-1] = x[0] - low, x[1:] - x[:-1], high - x[-1]
    closings[0], closings[1:-1], closings[-1] = -move[0], move[:-1] - move[1:], move[-1]
    least = np.zeros(count + 1)
    if exponent:
        foretold = pressures + np.maximum(springs * closings, 0)
        for i in range(count + 1):
            share = _MOST_SQUEEZED
            if closings[i] * exponent > 0.3 * gaps[i]:
                before, after = max(i - 1, 0), min(i + 1, count)
                most = 2 * max(foretold[before], foretold[i], foretold[after])
                most += min(inertia[before], inertia[after - 1]) * closings[i]
                share = max((pressures[i] / most) ** (1 / exponent), share)
            elif exponent > 2:
                share = 1 - 1 / exponent
            least[i] = share * gaps[i]
    elif repels:
        least[1:-1] = _MOST_SQUEEZED * gaps[1:-1]
    return least


@compiled_sums
def direction(
    x: Array, residual: Array, masses: Array, span: float, diagonal: Array, springs: Array,
    firsts: Indices, weights: Array, matrix: Array, couplings: Array, low: float, high: float,
    tie: float, accuracy: float,
) -> tuple[Array, bool]:  # fmt: skip
    """Solve (masses / span + Hessian) move = −residual by conjugate gradients, and say whether
    that matrix was positive.

    Nodes that touch move as one unless their velocities part by over `tie`, and stay on a wall
    that they press against.
    """
    count = len(x)
    slack = np.full(count, -1e300)
    for i in range(1, count):
        if x[i] == x[i - 1]:
            slack[i] = tie
    starts, velocities = pool(-residual / masses, masses, slack)
    first, end = 0, len(velocities)
    while first < end and x[starts[first]] <= low and velocities[first] <= 0:
        first += 1
    while first < end and x[starts[end - 1]] >= high and velocities[end - 1] >= 0:
        end -= 1
    starts = starts[first : end + 1]
    if first == end:
        return np.zeros(count), True
    own, links = masses / span + diagonal, springs[starts]
    safe = np.maximum(links, 0)
    pivots = _summed(np.maximum(own, 0.2 * masses / span), starts)
    pivots[0] += safe[0]
    for k in range(1, len(pivots)):  # springs in series, which cancels no digits
        pivots[k] += safe[k] * pivots[k - 1] / (safe[k] + pivots[k - 1])
    pivots += safe[1:]
    own = _summed(own, starts)

    rest, move = -_summed(residual, starts), np.zeros(len(own))
    search = _precondition(pivots, safe, rest)
    size = initial = rest @ search
    for _ in range(_MOST_ITERATIONS):
        if size <= accuracy**2 * initial:
            break
        product = own * search
        product[0] += links[0] * search[0]
        product[-1] += links[-1] * search[-1]
        for k in range(1, len(own)):
            tension = links[k] * (search[k] - search[k - 1])
            product[k] += tension
            product[k - 1] -= tension
        if len(matrix):
            loads = spread(firsts, weights, 1, masses * _each(search, starts, count), len(matrix))
            product += _summed(masses * gather(firsts, weights, 1, matrix @ loads), starts)
        if len(couplings):
            product += _summed(_coupled(couplings, _each(search, starts, count)), starts)
        curvature = search @ product
        if not curvature > 0:
            return np.zeros(count), False
        move += size / curvature * search
        rest -= size / curvature * product
        smoothed = _precondition(pivots, safe, rest)
        size, before = rest @ smoothed, size
        search = smoothed + size / before * search
    return _each(move, starts, count), True


@compiled
def _summed(values: Array, starts: Indices) -> Array:
    sums = np.zeros(len(starts) - 1)
    for k in range(len(sums)):
        for i in range(starts[k], starts[k + 1]):
            sums[k] += values[i]
    return sums


@compiled
def _each(values: Array, starts: Indices, count: int) -> Array:
    out = np.zeros(count)
    for k in range(len(values)):
        for i in range(starts[k], starts[k + 1]):
            out[i] = values[k]
    return out


@compiled
def _precondition(pivots: Array, links: Array, rest: Array) -> Array:
    out = rest / pivots
    for k in range(1, len(out)):
        out[k] += links[k] / pivots[k] * out[k - 1]
    for k in range(len(out) - 2, -1, -1):
        out[k] += links[k + 1] / pivots[k] * out[k + 1]
    return out


@compiled_sums
def _coupled(couplings: Array, values: Array) -> Array:
    out = np.zeros(len(values))
    for i in range(len(values) - 2):
        row, later, into, total = couplings[i, i + 2 :], values[i + 2 :], out[i + 2 :], 0.0
        for j in range(len(row)):
            total += row[j] * later[j]
            into[j] += row[j] * values[i]
        out[i] += total
    return out
