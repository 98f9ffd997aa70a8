"""Two clouds in any dimension: exact, and without a dense cost matrix.

POT's network simplex solves on a few arcs for each point. Its potentials price all other arcs
through a tree, and those that are too cheap join, until none is. The search for the first arcs
starts from the same problem on clouds with a quarter of the points.
"""

import math

import numpy as np
from scipy.sparse import coo_array

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError, explaining_missing_packages
from rhoflow.transport.arcs import arc_costs, likely_arcs, union
from rhoflow.transport.bounds import Bracket, Goal, Moves
from rhoflow.transport.images import cheapest_of
from rhoflow.transport.measures import Atoms, group_equal_rows, monotone_coupling, squared_norms
from rhoflow.transport.tree import spatial_order

_GROUP = 4  # points that become one on the next coarser level
_ALL_ARCS = 10_000  # problems with no more arcs are solved whole
_PRICED = 10  # arcs offered to each point in a round
_KEPT = 6  # arcs for each point that stay for the next round
_COARSE_GAP = 0.01  # relative to the variance that merging the points loses
_MAX_ROUNDS = 1000
_RUN = 512  # neighbouring arcs that POT scans together
_TOTAL_MASS = 2.0**52


def solve_clouds(a: Atoms, b: Atoms, goal: Goal) -> Bracket:
    (first, first_groups), (second, second_groups) = _distinct(a), _distinct(b)
    plan, _, lower, upper = solve_ordered(first, second, goal)

    def moves() -> Moves:
        i, j, masses = _ungroup(plan, a, first_groups, b, second_groups)
        return Moves(a.points[i], b.points[j], masses, (i, j))

    # Rounding the masses moves slivers between neighbours, and matters most at far outliers.
    slack = 1e-15 * (plan.nnz * upper) ** 0.5 + sum(
        np.abs(atoms.masses - plan.sum(axis=axis)) @ (squared_norms(atoms.points) - 100).clip(0)
        for atoms, axis in ((first, 1), (second, 0))
    )
    return Bracket(lower - slack - 1e-15, upper, upper + slack, moves)


def _distinct(atoms: Atoms) -> tuple[Atoms, Indices]:
    """The distinct points in spatial order, and where each of the given points went."""
    groups = group_equal_rows(atoms.points)
    masses = np.bincount(groups, atoms.masses).astype(float)
    points = np.empty((len(masses), atoms.points.shape[1]))
    points[groups] = atoms.points
    order = spatial_order(points)
    return Atoms(points, masses, atoms.periods).take(order), order.argsort()[groups]


def _ungroup(
    plan: coo_array, a: Atoms, groups_a: Indices, b: Atoms, groups_b: Indices
) -> tuple[Indices, Indices, Array]:
    """A plan between groups as one between their members."""
    i, arcs, masses = _share_out(groups_a, a.masses, plan.row, plan.data)
    j, arcs, masses = _share_out(groups_b, b.masses, plan.col[arcs], masses)
    return i[arcs], j, masses


def _share_out(
    groups: Indices, masses: Array, ends: Indices, flows: Array
) -> tuple[Indices, Indices, Array]:
    """Share the flows that end at each group among its members: the member, flow and mass."""
    # Each group's flows must sum to its mass, or the difference would carry over to the next.
    flows = flows * (np.bincount(groups, masses)[ends] / np.bincount(ends, flows)[ends])
    members, arcs = groups.argsort(kind="stable"), ends.argsort(kind="stable")
    i, j, shares = monotone_coupling(masses[members], flows[arcs])
    real = groups[members[i]] == ends[arcs[j]]  # the rest is round-off
    return members[i[real]], arcs[j[real]], shares[real]


def solve_ordered(a: Atoms, b: Atoms, goal: Goal) -> tuple[coo_array, Array, float, float]:
    """For clouds in spatial order: the plan, b's potentials, and the bounds."""
    a, b = _in_whole_units(a), _in_whole_units(b)
    n, m = len(a.masses), len(b.masses)  # arc i → j is numbered i m + j
    arcs: Indices
    if n * m <= _ALL_ARCS:
        arcs, potentials = np.arange(n * m), np.zeros(m)
    else:
        arcs, potentials = likely_arcs(a, b, *_from_coarse(a, b))
    i, j = np.divmod(arcs, m)
    least = np.minimum.reduceat(arc_costs(a, b, i, j) - potentials[j], i.searchsorted(np.arange(n)))
    upper, useful = np.inf, np.inf
    for _ in range(_MAX_ROUNDS):
        i, j = np.divmod(arcs, m)
        # Reduced costs are POT's only warm start. Leaving out the large ones gains it digits.
        reduced = arc_costs(a, b, i, j) - potentials[j] - least[i]
        kept = reduced <= useful
        arcs, i, j, reduced = arcs[kept], i[kept], j[kept], reduced[kept]
        plan, u, v = _network_simplex(a.masses, b.masses, i, j, reduced.clip(0))
        duals, potentials = least + u, potentials + v
        # Or the round-off in a far, light point's potential would undercut a heavy point's arcs.
        potentials -= 1e-15 * np.abs(potentials)

        least = cheapest_of(b, a.points, potentials, 1)[1][:, 0]
        paid = arc_costs(a, b, plan.row, plan.col)
        slack = (paid - potentials[plan.col] - least[plan.row]).clip(0)
        previous, upper = upper, float(plan.data @ paid)
        lower = upper - float(plan.data @ slack)
        if goal.is_met(lower, upper):
            return plan, potentials, lower, upper
        useful = 2 * slack.sum()  # no cycle through a dearer arc can improve the plan
        if upper < previous * (1 - 1e-12):  # or else dropping more arcs might cycle
            useful, room = 2 * slack.max(), _KEPT * (n + m)
            if len(arcs) > room:
                cheap = np.argpartition(reduced - u[i] - v[j], room)[:room]
                arcs = np.r_[arcs[cheap], plan.row.astype(int) * m + plan.col]
        arcs = union(arcs, *_offers(a, b, duals, potentials, (duals - least).clip(0)))
    raise SolverError("the transport between the clouds did not converge")


def _offers(
    a: Atoms, b: Atoms, duals: Array, potentials: Array, undercuts: Array
) -> tuple[Indices, Indices]:
    """The cheapest arcs at both ends of those that undercut the potentials."""
    m, i = len(b.masses), np.flatnonzero(undercuts >= 1e-4 * undercuts.max())
    columns = cheapest_of(b, a.points[i], potentials, _PRICED)[0]
    j = union(columns[:, :2])
    rows = cheapest_of(a, b.points[j], duals, _PRICED)[0]
    return i[:, None] * m + columns, rows * m + j[:, None]


def _in_whole_units(atoms: Atoms) -> Atoms:
    """With masses whose sums are exact: POT drops small flows, and refuses small imbalances."""
    levels = np.cumsum(atoms.masses, dtype=np.longdouble)
    units = np.diff(np.round(levels / levels[-1] * _TOTAL_MASS), prepend=0).astype(float).clip(1)
    units[units.argmax()] += _TOTAL_MASS - units.sum()
    return Atoms(atoms.points, units / _TOTAL_MASS, atoms.periods)


def _from_coarse(a: Atoms, b: Atoms) -> tuple[Indices, Array]:
    """Arcs that admit a plan, and a guess at b's potentials."""
    n, m = len(a.masses), len(b.masses)
    size_a, size_b = (_GROUP if _GROUP * own > other else 1 for own, other in ((n, m), (m, n)))
    groups_a, groups_b = np.arange(n) // size_a, np.arange(m) // size_b
    coarse_a, coarse_b = a.merged(groups_a), b.merged(groups_b)
    lost = a.second_moment + b.second_moment - coarse_a.second_moment - coarse_b.second_moment
    goal = Goal(tolerance=0, floor=max(_COARSE_GAP * lost, 1e-9), known=0)
    plan, potentials, _, _ = solve_ordered(coarse_a, coarse_b, goal)
    i, j, _ = _ungroup(plan, a, groups_a, b, groups_b)
    own = cheapest_of(coarse_b, coarse_a.points, potentials, 1)[1][:, 0]
    return i * m + j, cheapest_of(coarse_a, b.points, own, 1)[1][:, 0]


def _network_simplex(
    a: Array, b: Array, i: Indices, j: Indices, costs: Array
) -> tuple[coo_array, Array, Array]:
    with explaining_missing_packages():
        import ot

    # POT's tolerances are absolute, and its default iteration limit only warns.
    unit, order = costs.max() / 100 or 1.0, _scanning_order(len(costs))
    matrix = coo_array((costs[order] / unit, (i[order], j[order])), shape=(len(a), len(b)))
    plan, log = ot.emd(_TOTAL_MASS * a, _TOTAL_MASS * b, matrix, numItermax=2**62, log=True)
    if log["warning"]:
        raise SolverError(f"POT's network simplex failed: {log['warning']}")
    return plan / _TOTAL_MASS, unit * log["u"], unit * log["v"]


def _scanning_order(count: int) -> Indices:
    """An order in which POT meets the arcs in runs of neighbours, which the cache can hold.

    POT reverses the arcs and deals them out with a stride of √count, so that is undone in advance.
    """
    runs = np.random.default_rng(0).permutation(count // _RUN + 1)
    wanted = (_RUN * runs[:, None] + np.arange(_RUN)).ravel()
    stride = math.isqrt(count)
    dealt = np.arange((count // stride + 1) * stride).reshape(-1, stride).T.ravel()
    return wanted[wanted < count][dealt[dealt < count]][::-1]
