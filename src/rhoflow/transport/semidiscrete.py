"""A density against a cloud, in 2D and 3D.

Any potentials give both bounds. The lower is their dual value. The upper is the cost of sending
each Laguerre cell to its site, except that cells with too much mass supply sites with too little.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from rhoflow.errors import SolverError
from rhoflow.model.checks import Array, Indices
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


def solve_density_cloud(density: Pieces, cloud: Atoms, goal: Goal) -> Bracket:
    atoms, shift, slack = _simplified(cloud, density, goal)
    for cells, held in iterates(density, atoms):
        dual = float(held.costs.sum() + cells.potentials @ (atoms.masses - held.masses))
        lower = max(np.sqrt(max(dual - slack, 0)) - shift, 0) ** 2
        upper = (np.sqrt(plan_cost(held, atoms, atoms.points) + slack) + shift) ** 2
        if goal.is_met(lower, upper):
            # The dual's error is of second order in the potentials', so it is the better value.
            return Bracket(lower, dual, upper, lambda: _moves(density, atoms, cells))  # noqa: B023
    raise SolverError(
        f"W2 could be narrowed only to a relative width of {goal.width(lower, upper):.2g}; "
        "use a larger tolerance"
    )


def plan_cost(held: Integrals, atoms: Atoms, targets: Array) -> float:
    """The cost of a plan with exact marginals, if each site's mass is delivered to its target."""
    excess = held.masses - atoms.masses
    # The sites are in spatial order, so matching in that order keeps most repairs local.
    i, j, moved = monotone_coupling(excess.clip(0), (-excess).clip(0))
    offsets = held.offsets
    centres = atoms.points + offsets
    within = held.costs.sum() - held.masses @ squared_norms(offsets)
    staying = np.minimum(held.masses, atoms.masses) @ squared_norms(centres - targets)
    return float(within + staying + moved @ squared_norms(centres[i] - targets[j]))


def group_close_points(points: Array, radius: float) -> Indices:
    """Group numbers such that points of different groups are about `radius` apart, or more."""
    groups = group_equal_rows(np.round(points / radius))
    members = np.empty(groups.max() + 1, int)
    members[groups] = np.arange(len(points))
    close = KDTree(points[members]).query_pairs(radius, output_type="ndarray")
    links = coo_array((np.ones(len(close)), close.T), shape=(len(members),) * 2)
    return connected_components(links, directed=False)[1][groups]


def _simplified(cloud: Atoms, density: Pieces, goal: Goal) -> tuple[Atoms, float, float]:
    """The cloud without the features that round-off would hide from Newton's method.

    Also how much that can change the distance (by merging near-duplicates) and its square (by
    giving the mass of almost weightless points to the others).
    """
    reach = np.sqrt(squared_norms(np.abs(density.box).max(axis=0)))
    risks = cloud.masses * (reach + np.sqrt(squared_norms(cloud.points))) ** 2
    order = risks.argsort()
    light = np.searchsorted(risks[order].cumsum(), 1e-6 * min(goal.tolerance, 1e-2))
    dropped, heavy = order[:light], cloud.take(order[light:])
    slack = ROUND_OFF + risks[dropped].sum() + cloud.masses[dropped].sum() * risks.sum()
    heavy = Atoms(heavy.points, heavy.masses / heavy.masses.sum())

    groups = group_close_points(heavy.points, 1e-3 * min(goal.tolerance, 1e-3))
    atoms = heavy.merged(groups)
    shift = np.sqrt(heavy.masses @ squared_norms(heavy.points - atoms.points[groups]))
    return atoms.take(spatial_order(atoms.points)), shift, slack


def _moves(density: Pieces, atoms: Atoms, cells: Cells) -> Moves:
    owners, parts = cells.fragments(density.refined(_PLAN_PIECES).table)
    masses = parts.masses * atoms.masses[owners] / np.bincount(owners, parts.masses)[owners]
    return Moves(parts.points, atoms.points[owners], masses)
