"""Nodal values of a formula that is infinite somewhere, such as the potential −log r."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.messages import format_point
from rhoflow.core.parallel import together
from rhoflow.core.quadrature import interval_rule
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.space.graph import Space
from rhoflow.fields.field import Field

_ON_NODE = 1e-13  # of the domain: so near a pole, round-off would decide a node's value
_LEAST_WAY = 1e-11  # likewise: a mesh that has become so fine there holds a point mass
_APPROACH = np.array([1e-2, 1e-4])  # shares of an edge


def has_poles(field: Field, domain: Domain) -> bool:
    """Whether it may have any. Only formulas can tell."""
    return bool(field.of_symbols and np.isinf(field.unseen(domain.bounds.T[None]))[0])


def are_poles(field: Field, domain: Domain, points: Array) -> np.ndarray:
    if not has_poles(field, domain):
        return np.zeros(len(points), bool)
    return np.isinf(field.unseen(points[:, None] + np.outer([-1, 1], _ON_NODE * domain.extents)))


def nodal_values(field: Field, space: Space) -> Array:
    """Collective. A node on a pole gets the mean around it."""
    with together(space.comm):
        is_pole = are_poles(field, space.plan.domain, space.sites)
        values = np.zeros(space.size)
        values[~is_pole] = field(space.sites[~is_pole])
        for node in np.flatnonzero(is_pole[: space.owned]):
            others = np.union1d(space.heads[space.tails == node], space.tails[space.heads == node])
            ways = space.points[others[~is_pole[others]]] - space.points[node]
            if np.abs(ways).max(initial=0) < _LEAST_WAY * space.plan.domain.extents.max():
                raise SolverError(
                    f"the density gathers into a point at {format_point(space.sites[node])}, where "
                    f"the {field.name} is infinite"
                )
            values[node] = _mean_around(field, space.sites[node], ways)
    space.update_ghosts(values)
    return values


def _mean_around(field: Field, pole: Array, ways: Array) -> float:
    """Over the first halves of the `ways` to its neighbours."""

    def along(shares: Array) -> Array:
        points = pole + shares[:, None, None] * ways
        return field(points.reshape(-1, len(pole))).reshape(len(shares), -1)

    # An integrable pole rises more slowly than 1/distance from a wall or a line, and than 1/r^d
    # from a point, beside which the field is finite along every axis.
    beside = pole + 1e-3 * np.abs(ways).max(initial=0) * np.eye(len(pole))
    with np.errstate(all="ignore"):
        order = max(int((~np.isinf(field.evaluate(beside))).sum()), 1)
    near, nearer = np.abs(along(_APPROACH) - along(np.array([0.1]))).sum(axis=1)
    if not nearer < 0.99 * near * (_APPROACH[0] / _APPROACH[1]) ** order:
        where = format_point(pole)
        raise InputError(f"{field.name} must be finite or integrable, but is neither at {where}")
    shares, weights = interval_rule(0, 0.5, 8, order=8)
    return float(np.average(along(shares).mean(axis=1), weights=weights * shares ** (order - 1)))
