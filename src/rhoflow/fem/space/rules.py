"""Quadrature on a space's elements, for data that the nodes alone would not integrate well."""

from functools import cache

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule, simplex_rule
from rhoflow.fem.space.graph import Space
from rhoflow.mesh import lobatto
from rhoflow.mesh.simplices import determinants
from rhoflow.mesh.spectral import jacobians


class ElementRule:
    """`bases` give an element's basis functions at the points, axis by axis."""

    def __init__(self, bases: list[Array], weights: Array) -> None:
        self._bases, self.weights = bases, weights

    def place(self, nodes: Array, volumes: Array) -> tuple[Array, Array]:
        """From (elements, nodes, d) positions: all the points, and (elements, points) weights."""
        axes = [lobatto.along(self._bases, nodes[..., k]).ravel() for k in range(nodes.shape[2])]
        return np.array(axes).T, np.outer(volumes, self.weights)

    def loads(self, masses: Array) -> Array:
        """The masses at the points, shared out among each element's nodes. None is negative."""
        return lobatto.along([basis.T for basis in self._bases], masses)


class SpectralRule(ElementRule):
    def __init__(self, degree: int, dim: int, is_grid: bool, count: int) -> None:
        nodal = lobatto.lobatto_rule(degree)[1]
        self._degree, self._nodal, self._is_grid = degree, lobatto.tensor(nodal, dim), is_grid
        fences = np.r_[0, nodal.cumsum()]  # between the parts of an axis that its nodes stand for
        if count:
            shares, parts = interval_rule(0, 1, count, order=2)
            places, weights = (
                (fences[:-1, None] + np.outer(nodal, shares)).ravel(),
                np.outer(nodal, parts).ravel(),
            )
        else:
            places, weights = interval_rule(0, 1, degree + 2, order=degree + 2)
        super().__init__([lobatto.basis(degree, places)] * dim, lobatto.tensor(weights, dim))
        self._nearest = [np.eye(degree + 1)[:, fences.searchsorted(places) - 1]] * dim

    def nodal_weights(self, nodes: Array) -> Array:
        return self._nodal * np.abs(determinants(jacobians(self._degree, nodes)))

    def place(self, nodes: Array, volumes: Array) -> tuple[Array, Array]:
        points, weights = super().place(nodes, volumes)
        if self._is_grid:
            return points, weights
        stretches = lobatto.along(self._bases, self.nodal_weights(nodes) / self._nodal)
        return points, self.weights * stretches.clip(0)

    def loads(self, masses: Array) -> Array:
        """As near to those that keep the moments as stays non-negative."""
        exact, safe = super().loads(masses), lobatto.along(self._nearest, masses)
        shares = np.divide(safe, safe - exact, out=np.ones_like(safe), where=exact < 0)
        return np.maximum(safe + shares.min(axis=1, keepdims=True) * (exact - safe), 0)


def element_rule(space: Space, count: int = 0) -> ElementRule:
    """With `count` points along each axis for each node, or else just enough for smooth data."""
    return _rule(space.degree, space.dim, bool(space.grid), count)


@cache
def _rule(degree: int, dim: int, is_grid: bool, count: int) -> ElementRule:
    if degree > 1:
        return SpectralRule(degree, dim, is_grid, count)
    if not is_grid:
        basis, weights = simplex_rule(dim, count or 2)
        return ElementRule([basis], weights)
    places, weights = interval_rule(0, 1, count or 2, order=2)
    return ElementRule([np.column_stack([1 - places, places])] * dim, lobatto.tensor(weights, dim))
