"""Gauss rules with positive weights."""

from functools import cache, reduce

import numpy as np

from rhoflow.core.checks import Array


@cache
def _gauss(count: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


def interval_rule(low: float, high: float, count: int, order: int = 8) -> tuple[Array, Array]:
    """At least `count` points, in equal panels of at most `order` Gauss points."""
    points, weights = _gauss(min(count, order))
    panels = -(-count // order)
    width = (high - low) / panels
    starts = low + width * np.arange(panels)
    return (starts[:, None] + width * points).ravel(), np.tile(width * weights, panels)


def lattice(axes: list[Array]) -> Array:
    """Every combination of the axes' values, one to a row, the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))


def product_rule(rules: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    weights = reduce(np.multiply.outer, [weights for _, weights in rules])
    return lattice([points for points, _ in rules]), weights.ravel()


@cache
def simplex_rule(dim: int, count: int) -> tuple[Array, Array]:
    """Barycentric points and weights that sum to 1, exact to degree 2 `count` − 1."""
    if dim == 1:  # spares a slow import
        points, weights = _gauss(count)
        return np.column_stack([points, 1 - points]), weights
    from scipy.special import roots_jacobi

    jacobi = [roots_jacobi(count, dim - 1 - axis, 0) for axis in range(dim)]
    cube, weights = product_rule([((points + 1) / 2, weights) for points, weights in jacobi])
    remainder = np.cumprod(np.column_stack([np.ones(len(cube)), 1 - cube]), axis=1)
    return np.column_stack([cube * remainder[:, :-1], remainder[:, -1]]), weights / weights.sum()
