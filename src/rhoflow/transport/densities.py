"""Two densities in 2D or 3D, with bounds whose gap is of second order in the size of the cells.

Cut b into Voronoi cells, and a into Laguerre cells of the same sites and masses. Pairing them is
a plan, and so an upper bound. The function u(x) = min |x − y|² − ψ and its exact c-transform are
a dual pair, and so a lower bound. That transform is a minimum over the Laguerre cells' vertices,
so one more Laguerre diagram, with those as its sites, integrates it.
"""

import math

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError, SolverError
from rhoflow.transport.bounds import ROUND_OFF, Bracket, Goal, Moves
from rhoflow.transport.images import cells_over, without_seams
from rhoflow.transport.laguerre import Cells, Integrals, find_cells
from rhoflow.transport.line import solve_on_line
from rhoflow.transport.measures import Atoms, Pieces, monotone_coupling, squared_norms
from rhoflow.transport.newton import iterates
from rhoflow.transport.semidiscrete import dual_value, group_close_points, plan_cost, round_off
from rhoflow.transport.starts import in_spatial_order
from rhoflow.transport.tree import spatial_order

# By dimension.
_TOLERANCE = {2: 1e-2, 3: 5e-2}
_FLOOR = {2: 0.02, 3: 0.125}  # in spreads
_GAP_CONSTANT = {2: 0.5, 3: 0.8}  # the usual gap, for unit volume and one site
_FEWEST_SITES = 2000
_PLAN_SITES = {2: 16_000, 3: 8000}
_MOST_SITES = {2: 500_000, 3: 150_000}

_PLAN_PIECES = 500_000


def solve_densities(
    a: Pieces, b: Pieces, tolerance: float | None, known: float, for_plan: bool
) -> Bracket:
    dim = a.dim
    goal = Goal(tolerance or _TOLERANCE[dim], 10 * ROUND_OFF, known)
    in_place = _in_place(a, b)
    if in_place and goal.is_met(0, in_place.upper):
        return in_place
    # A thin layer is easier to cut into cells than to fit cells to.
    if a.values.max() > b.values.max():
        return solve_densities(b, a, tolerance, known, for_plan).reversed()
    floor = _FLOOR[dim] ** 2

    def allowed_gap(distance: float) -> float:
        """Under the floor, it is enough to show that the distance is under it."""
        least = floor if tolerance is None else floor - known - distance
        return max(goal.allowed_gap(distance), least)

    gap, sites = _GAP_CONSTANT[dim] * max(_bulk(a), _bulk(b)) ** (2 / dim), 1
    allowed = max(allowed_gap(_marginal_cost(a, b)), floor)
    fewest = _PLAN_SITES[dim] if for_plan else _FEWEST_SITES
    while True:
        sites = int(min(max(1.1 * sites * (gap / allowed) ** (dim / 2), fewest), _MOST_SITES[dim]))
        bracket = _solve_with(a, b, sites, allowed)
        lower, upper = max(bracket.lower, 0), bracket.upper
        is_enough = upper - lower <= allowed_gap(lower)
        if goal.is_met(lower, upper) or (is_enough and tolerance is None):
            return bracket
        # Under the floor too, a tolerance is met if the limit on the cells permits.
        gap, likely = upper - bracket.lower, max(bracket.estimate, lower)
        allowed = goal.allowed_gap(likely) if is_enough else allowed_gap(likely)
        least_gap = gap * (sites / _MOST_SITES[dim]) ** (2 / dim)
        if least_gap > allowed or sites == _MOST_SITES[dim]:
            if is_enough:
                return bracket
            reachable = 1.3 * goal.width(bracket.estimate, bracket.estimate + least_gap)
            raise InputError(
                f"a tolerance of {goal.tolerance:g} between these densities needs more than the "
                f"limit of {_MOST_SITES[dim]:,} cells; use a tolerance of {reachable:.2g} or more"
            )
        fewest = int(1.3 * sites)


def _in_place(a: Pieces, b: Pieces) -> Bracket | None:
    """If the meshes match, what leaving the common mass in its own piece shows."""
    if a.table.shape != b.table.shape:
        return None
    common = np.minimum(a.values * a.volumes[:, None], b.values * b.volumes[:, None]).mean(axis=1)
    rest = max(1 - common.sum(), 0) + 1e-15
    upper = common @ squared_norms(a.vertices - b.vertices).max(axis=1)
    upper += rest * (a.reach + b.reach) ** 2

    def moves() -> Moves:
        atoms = a.refined(_PLAN_PIECES).barycentres()
        return Moves(atoms.points, atoms.points, atoms.masses)

    return Bracket(0, 0, float(upper), moves) if upper < 1e-9 else None


def _bulk(density: Pieces) -> float:
    """The volume of the uniform density that is as hard to cut into cells (Zador's formula)."""
    power = density.dim / (density.dim + 2)
    return float(density.volumes @ density.levels**power) ** (1 / (1 - power))


def _marginal_cost(a: Pieces, b: Pieces) -> float:
    """A rough value of the squared distance, from below."""
    samples = a.scatter(10_000), b.scatter(10_000)
    return sum(
        solve_on_line(*(Atoms(sample.points[:, [k]], sample.masses) for sample in samples)).estimate
        for k in range(a.dim)
    )


def _solve_with(a: Pieces, b: Pieces, count: int, allowed_gap: float) -> Bracket:
    cells_b, held_b = _cut(b, count)
    atoms, targets = Atoms(cells_b.sites, held_b.masses), cells_b.sites + held_b.offsets
    for cells_a, held_a in iterates(a, atoms):
        unconverged = plan_cost(held_a, atoms, atoms.points) - dual_value(cells_a, held_a, atoms)
        if unconverged < 0.01 * min(allowed_gap, held_b.variances.sum()):
            break
    else:
        raise SolverError("the transport between the densities did not converge")
    estimate = atoms.masses @ squared_norms(atoms.points + held_a.offsets - targets)
    estimate += squared_norms(np.sqrt(held_a.variances) - np.sqrt(held_b.variances))
    upper = plan_cost(held_a, atoms, targets) + held_b.variances.sum()
    lower = held_a.costs.sum() - cells_a.potentials @ held_a.masses
    lower += _transform(without_seams(a, cells_a), b)
    slack = round_off(a, cells_a, held_a, atoms) + round_off(b, cells_b, held_b, atoms)

    def moves() -> Moves:
        (sources, in_a), (ends, in_b) = _listed(a, cells_a, atoms), _listed(b, cells_b, atoms)
        i, j, masses = monotone_coupling(in_a, in_b)
        return Moves(sources[i], ends[j], masses)

    return Bracket(float(lower) - slack, float(estimate), upper + slack, moves)


def _cut(density: Pieces, count: int) -> tuple[Cells, Integrals]:
    """Voronoi cells of little variance, none without mass."""
    per_site = 8
    sample = in_spatial_order(density).scatter(per_site * count, density.dim / (density.dim + 2))
    sample = sample.take(spatial_order(sample.points))
    sites = sample.merged(np.arange(per_site * count) // per_site).points
    for remaining in (2, 1, 0):  # Lloyd's iteration
        sites = sites[spatial_order(sites)]
        cells = find_cells(sites, np.zeros(len(sites)), density.box)
        held = cells.integrate(density)
        if remaining:
            sites = (sites + held.offsets)[held.masses > 1e-12 / count]
    return cells, held


def _transform(cells: Cells, b: Pieces) -> float:
    """∫ min (|x − y|² − u(x)) db(y), or a little less. The minimum is over the cells' vertices."""
    radius = 1e-10
    groups = group_close_points(cells.vertices, radius)
    members = np.unique(groups, return_index=True)[1]
    members = members[spatial_order(cells.vertices[members])]
    dual = cells_over(b, cells.vertices[members], cells.lowest[members])
    held = dual.integrate(b)
    # Allow for the vertices left out, and for any mass that round-off put in two cells or none.
    scale = (b.reach + np.sqrt(squared_norms(cells.vertices).max())) ** 2
    slack = scale * (100 * radius + abs(held.masses.sum() - 1))
    return float(held.costs.sum() - dual.potentials @ held.masses - slack)


def _listed(density: Pieces, cells: Cells, atoms: Atoms) -> tuple[Array, Array]:
    """Small parts of the density, cell by cell, in an order that is alike in any two cells."""
    owners, parts = cells.fragments(density.refined(_PLAN_PIECES), atoms.masses)
    slabs = math.ceil((_PLAN_PIECES / len(atoms.masses)) ** (1 / density.dim))
    groups: Indices = owners * 2
    for k in range(density.dim):  # slabs of equal mass, then strips within them, back and forth
        order = np.lexsort([np.where(groups % 2, -1, 1) * parts.points[:, k], groups])
        parts, groups = parts.take(order), groups[order]
        before = parts.masses.cumsum() - parts.masses
        middles = before + parts.masses / 2 - before[np.searchsorted(groups, groups)]
        shares = middles / np.bincount(groups, parts.masses)[groups]
        groups = groups * 2 * slabs + (shares * slabs).clip(0, slabs - 1).astype(int)
    return parts.points, parts.masses
