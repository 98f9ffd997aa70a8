"""Polynomials on [0, 1] and on cubes, held by their values at the Gauss–Lobatto points."""

import math
from functools import cache, reduce

import numpy as np
from numpy.polynomial import legendre

from rhoflow.core.checks import Array

_BOUND_PARTS = 4  # a polynomial is bounded on each of this many parts of an axis
_BOUNDS_AT_ONCE = 2_000_000


@cache
def lobatto_rule(degree: int) -> tuple[Array, Array]:
    """degree + 1 points, with both ends among them, and weights exact to degree 2 `degree` − 1."""
    top = legendre.Legendre.basis(degree)
    points = np.r_[-1, np.sort(top.deriv().roots().real), 1]
    points = (points - points[::-1]) / 2
    weights = 1 / top(points) ** 2
    return (points + 1) / 2, weights / weights.sum()


@cache
def to_modes(degree: int) -> Array:
    """The matrix that turns nodal values into Legendre coefficients."""
    return np.linalg.inv(legendre.legvander(2 * lobatto_rule(degree)[0] - 1, degree)).astype(float)


def basis(degree: int, places: Array) -> Array:
    """Each node's polynomial at the places, along a new last axis."""
    return legendre.legvander(2 * places - 1, degree) @ to_modes(degree)


def hats(degree: int, places: Array) -> Array:
    """The same for the functions that fall linearly from a node to the next."""
    nodes = lobatto_rule(degree)[0]
    return np.stack([np.interp(places, nodes, row) for row in np.eye(degree + 1)], axis=-1)


@cache
def derivative_matrix(degree: int) -> Array:
    """Row q gives the slope at node q."""
    slopes = 2 * legendre.legder(to_modes(degree))
    matrix = legendre.legvander(2 * lobatto_rule(degree)[0] - 1, degree - 1) @ slopes
    return matrix - np.diag(matrix.sum(axis=1))


def tensor(factor: Array, dim: int) -> Array:
    """The product of one factor for each axis, flat, with the last axis running fastest."""
    return reduce(np.multiply.outer, [factor] * dim, np.ones(1)).ravel()


def along(matrices: list[Array], values: Array) -> Array:
    """Apply one matrix along each axis of (cells, nodes) values on cubes."""
    count, before = len(values), 1
    for matrix in matrices[:-1]:
        after = values.size // max(count * before * matrix.shape[1], 1)
        values = matrix @ values.reshape(count * before, matrix.shape[1], after)
        before *= len(matrix)
    last = matrices[-1]
    return (values.reshape(-1, last.shape[1]) @ last.T).reshape(count, before * len(last))


def slopes(degree: int, dim: int, values: Array) -> Array:
    """(cells, nodes, d): the derivative along each axis of (cells, nodes) values."""
    same, slope = np.eye(degree + 1), derivative_matrix(degree)
    return np.stack(
        [along([slope if k == axis else same for k in range(dim)], values) for axis in range(dim)],
        axis=-1,
    )


def cube_basis(degree: int, places: Array) -> Array:
    """(n, nodes): each node's polynomial at (n, d) places in a cube."""
    shares = np.ones((len(places), 1))
    for axis in places.T:
        shares = (shares[:, :, None] * basis(degree, axis)[:, None]).reshape(len(places), -1)
    return shares


def at_places(degree: int, values: Array, places: Array) -> Array:
    """Row n of (n, nodes) values, at the place in row n of (n, d) `places`."""
    for axis in places.T:
        rows = values.reshape(len(values), degree + 1, values.shape[1] // (degree + 1))
        values = np.einsum("nk,nkr->nr", basis(degree, axis), rows)
    return values[:, 0]


@cache
def to_bernstein(degree: int, parts: int) -> Array:
    points, powers = lobatto_rule(degree)[0][:, None], np.arange(degree + 1)
    binomials = np.array([math.comb(degree, power) for power in powers])
    inverse = np.linalg.inv(binomials * points**powers * (1 - points) ** (degree - powers))
    blocks = [inverse @ basis(degree, (part + points[:, 0]) / parts) for part in range(parts)]
    return np.vstack([blocks[0][:1], *(block[1:] for block in blocks)])


def lower_bounds(degree: int, dim: int, values: Array) -> Array:
    """A bound under each cell's polynomial, from its Bernstein coefficients. Where that bound
    is negative, it is a sharper one, from the coefficients on parts of the cell."""
    bounds = along([to_bernstein(degree, 1)] * dim, values).min(axis=1)
    matrix, (doubtful,) = to_bernstein(degree, _BOUND_PARTS), np.nonzero(bounds < 0)
    chunks = 1 + len(doubtful) * len(matrix) ** dim // _BOUNDS_AT_ONCE
    for cells in np.array_split(doubtful, chunks):
        bounds[cells] = along([matrix] * dim, values[cells]).min(axis=1)
    return bounds


def without_dips(degree: int, dim: int, values: Array, weights: Array) -> Array:
    """Each cell's polynomial, drawn towards its mean just enough to be nowhere negative.

    This is Zhang and Shu's limiter. It keeps the cell's integral under the nodal `weights`.
    """
    dips = -lower_bounds(degree, dim, values)[:, None].clip(max=0)
    means = ((weights * values).sum(axis=1) / weights.sum(axis=1))[:, None]
    return values + dips / (means + dips + 1e-300) * (means - values)
