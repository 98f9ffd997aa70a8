"""Which arcs between two clouds are worth giving to the network simplex. Arc i → j is i m + j.

POT starts every sparse solve from nothing, so it pays to know the arcs before the first. They are
found by a smoothed problem, in which each arc carries a flow in proportion to how far it undercuts
the potentials. This only steers the search: no bound depends on it.
"""

import numpy as np
from scipy.sparse import csr_array

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_no_nan
from rhoflow.transport.images import cheapest_of
from rhoflow.transport.measures import Atoms, squared_norms

_NEAREST = 10  # arcs for each point in the smoothed problem
_CHOSEN = 4  # and of those, how many go on
_SMOOTHING = (0.2, 0.05)  # in turn, relative to the range of a point's reduced costs
_SWEEPS = 20  # for each smoothing
_MANY_POINTS = 30_000  # from here a second pass saves more than it costs
_OVER_RELAXATION = 1.85


def union(*arcs: Indices) -> Indices:
    ordered = np.sort(np.concatenate(arcs, axis=None))  # several times faster than np.unique
    return ordered[np.r_[True, ordered[1:] > ordered[:-1]]]


def arc_costs(a: Atoms, b: Atoms, i: Indices, j: Indices) -> Array:
    return squared_norms(a.periods.shortest(a.points.take(i, axis=0) - b.points.take(j, axis=0)))


def likely_arcs(a: Atoms, b: Atoms, feasible: Indices, potentials: Array) -> tuple[Indices, Array]:
    """From arcs that admit a plan and a guess at b's potentials: more arcs, and a better guess."""
    n, m = len(a.masses), len(b.masses)
    masses, duals = np.r_[a.masses, b.masses], None
    for _ in range(1 if n + m < _MANY_POINTS else 2):
        columns, of_a = cheapest_of(b, a.points, potentials, _NEAREST)
        duals = of_a[:, 0] if duals is None else duals
        rows, of_b = cheapest_of(a, b.points, duals, _NEAREST)
        offered = np.arange(n)[:, None] * m + columns, rows * m + np.arange(m)[:, None]
        arcs = union(feasible, *offered)
        i, j = np.divmod(arcs, m)
        reduced = arc_costs(a, b, i, j) - duals[i] - potentials[j]
        ranges = np.r_[of_a[:, -1] - of_a[:, 0], of_b[:, -1] - of_b[:, 0]] + 1e-14
        shifts = balancing_shifts(i, n + j, reduced, masses, ranges)
        duals, potentials = duals + shifts[:n], potentials + shifts[n:]
    scores = (reduced - shifts[i] - shifts[n + j]) / (ranges[i] + ranges[n + j])
    count = min(_CHOSEN * (n + m), len(arcs) - 1)
    return union(feasible, arcs[scores.argpartition(count)[:count]]), potentials


def balancing_shifts(i: Indices, j: Indices, costs: Array, masses: Array, ranges: Array) -> Array:
    """Roughly, the potentials at which the flows on each point's arcs add up to its mass."""
    slopes = 2 * np.minimum(masses[i], masses[j]) / (ranges[i] + ranges[j])
    # The sweeps are bound by memory, hence the short types.
    ends, numbers = np.r_[i, j].astype(np.int32), np.arange(len(i), dtype=np.int32)
    graph = csr_array((np.tile(numbers, 2), (ends, np.roll(ends, len(i)))))
    lists = graph.indptr.astype(np.uint64), graph.indices.astype(np.uint32)
    costs, slopes = (array.astype(np.float32)[graph.data] for array in (costs, slopes))
    shifts = np.zeros(len(masses))
    for smoothing in _SMOOTHING:
        _relax(*lists, costs, slopes, smoothing * masses, smoothing * ranges, shifts)
    return shifts


@kernel_no_nan
def _relax(
    starts: Indices,
    others: Indices,
    costs: Array,
    slopes: Array,
    masses: Array,
    widths: Array,
    shifts: Array,
) -> None:
    for _ in range(_SWEEPS):
        for point in range(len(shifts)):
            shift, lacking, slope, best = shifts[point], masses[point], 0.0, -1e300
            for arc in range(starts[point], starts[point + 1]):
                gain = shift + shifts[others[arc]] - costs[arc]
                active = slopes[arc] * (gain > 0)
                lacking, slope, best = lacking - active * gain, slope + active, max(best, gain)
            if slope == 0:
                shifts[point] += 0.1 * widths[point] - best
                continue
            if lacking > 0:  # the arcs that a rise opens must shorten it, or the sweeps diverge
                shift, slope = shift + _OVER_RELAXATION * lacking / slope, 0.0
                for arc in range(starts[point], starts[point + 1]):
                    slope += slopes[arc] * (shift + shifts[others[arc]] - costs[arc] > 0)
            shifts[point] += _OVER_RELAXATION * lacking / slope
