"""Gauss rules with positive weights."""

from functools import cache, reduce

import numpy as np

from rhoflow.core.checks import Array

SIMPLICES = {1: "interval", 2: "triangle", 3: "tetrahedron"}  # by dimension, as Basix names them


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
    import basix  # boxes and balls do without it

    cell, kind = basix.CellType[SIMPLICES[dim]], basix.QuadratureType.gauss_jacobi
    points, weights = basix.make_quadrature(cell, 2 * count - 1, kind)
    return np.column_stack([points, 1 - points.sum(axis=1)]), weights / weights.sum()
