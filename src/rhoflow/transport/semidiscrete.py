"""A density against a cloud, in 2D and 3D.

Any potentials give both bounds. The lower is their dual value. The upper is the cost of sending
each Laguerre cell to its site, except that cells with too much mass supply sites with too little.
"""

from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError
from rhoflow.transport.bounds import ROUND_OFF, Bracket, Goal, Moves
from rhoflow.transport.laguerre import Cells, Integrals
from rhoflow.transport.measures import (
    Atoms,
    Pieces,
    group_equal_rows,
    monotone_coupling,
    squared_norms,
)
from rhoflow.transport.newton import iterates
from rhoflow.transport.tree import spatial_order

_PLAN_PIECES = 200_000
_INDEPENDENT = 2.0  # the cost of the product of two standardised measures


def solve_density_cloud(density: Pieces, cloud: Atoms, goal: Goal) -> Bracket:
    # How much detail can be spared depends on the distance. A first guess at it nearly always does.
    dual = 1e-2 / len(cloud.masses)
    for _ in range(2):
        atoms, shift, spared = _simplified(cloud, density, goal.tolerance, max(dual, ROUND_OFF))
        for cells, held in iterates(density, atoms):
            dual, cost = dual_value(cells, held, atoms), plan_cost(held, atoms, atoms.points)
            slack = spared + round_off(density, cells, held, atoms)
            lower = max(np.sqrt(max(dual - slack, 0)) - shift, 0) ** 2
            upper = min(
                (np.sqrt(cost + slack) + shift) ** 2, np.inf if density.periods else _INDEPENDENT
            )
            if goal.is_met(lower, upper):
                # The dual's error is of second order in the masses', so it is the better value.
                return Bracket(lower, dual, upper, partial(_moves, density, atoms, cells))
            if cost - dual < 0.01 * goal.allowed_gap(dual):
                break
    raise SolverError(
        f"W2 could be narrowed only to a relative width of {goal.width(lower, upper):.2g}; "
        "use a larger tolerance"
    )


def dual_value(cells: Cells, held: Integrals, atoms: Atoms) -> float:
    return float(held.costs.sum() + cells.potentials @ (atoms.masses - held.masses))


def round_off(density: Pieces, cells: Cells, held: Integrals, atoms: Atoms) -> float:
    """The error to allow for in `dual_value` and `plan_cost`, stray mass included."""
    terms = held.costs.sum() + np.abs(cells.potentials) @ (held.masses + atoms.masses)
    stray = abs(held.masses.sum() - 1)
    if stray > 1e-8:
        return np.inf
    scale = density.reach**2 + np.abs(cells.lowest).max(initial=0)
    return float(ROUND_OFF + 1e-14 * terms + stray * scale)


def plan_cost(held: Integrals, atoms: Atoms, targets: Array) -> float:
    """The cost of a plan with exact marginals, if each site's mass is delivered to its target."""
    excess = held.masses - atoms.masses
    # The sites are in spatial order, so matching in that order keeps most repairs local.
    i, j, moved = monotone_coupling(excess.clip(0), (-excess).clip(0))
    centres = atoms.points + held.offsets
    staying = np.minimum(held.masses, atoms.masses) @ squared_norms(centres - targets)
    return float(held.variances.sum() + staying + moved @ squared_norms(centres[i] - targets[j]))


def group_close_points(points: Array, radius: float) -> Indices:
    """Group numbers such that points of different groups are about `radius` apart, or more."""
    groups = group_equal_rows(np.round(points / radius))
    members = np.empty(groups.max() + 1, int)
    members[groups] = np.arange(len(points))
    close = KDTree(points[members]).query_pairs(radius, output_type="ndarray")
    links = coo_array((np.ones(len(close)), close.T), shape=(len(members),) * 2)
    return connected_components(links, directed=False)[1][groups]


def _simplified(
    cloud: Atoms, density: Pieces, tolerance: float, square: float
) -> tuple[Atoms, float, float]:
    """The cloud without the features that round-off would hide from Newton's method.

    Also how much that can change the distance (by merging near-duplicates) and its square (by
    giving the mass of almost weightless points to the others).
    """
    gap = 2 * min(tolerance, 1e-5) * square
    risks = cloud.masses * (density.reach + np.sqrt(squared_norms(cloud.points))) ** 2
    risks += cloud.masses * risks.sum()
    order = risks.argsort()
    light = np.searchsorted(risks[order].cumsum(), gap / 10)
    heavy = cloud.take(order[light:])
    heavy = Atoms(heavy.points, heavy.masses / heavy.masses.sum())

    groups = group_close_points(heavy.points, gap / np.sqrt(square) / 20)
    atoms = heavy.merged(groups)
    shift = float(heavy.masses @ squared_norms(heavy.points - atoms.points[groups])) ** 0.5
    return atoms.take(spatial_order(atoms.points)), shift, float(risks[order[:light]].sum())


def _moves(density: Pieces, atoms: Atoms, cells: Cells) -> Moves:
    owners, parts = cells.fragments(density.refined(_PLAN_PIECES), atoms.masses)
    return Moves(parts.points, atoms.points[owners], parts.masses)
