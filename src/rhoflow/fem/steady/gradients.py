"""Gradients of nodal values as sparse matrices, and the weighted Laplacian that they give."""

from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.graph import Space
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import windows
from rhoflow.mesh.simplices import barycentric_gradients, determinants, simplex_volumes
from rhoflow.mesh.spectral import jacobians

_EVEN = 3.0  # the range of log mobility in an element, up to which it is wholly of high order


class Gradients:
    """`matrices[k]` gives the slope along axis k at each node of each cell, in the order of
    `nodes`. `weights` integrate over those places. The cells are the elements by default."""

    def __init__(self, space: Space, cells: Indices | None = None) -> None:
        self.space, dim = space, space.dim
        cells, degree = (space.elements, space.degree) if cells is None else (cells, 1)
        self.nodes, corners = cells.ravel(), space.points[cells]
        places, shape = np.arange(cells.size), (cells.size, space.size)
        if cells.shape[1] == dim + 1:
            slopes = barycentric_gradients(corners).repeat(dim + 1, axis=0)
            entries = places.repeat(dim + 1), cells.repeat(dim + 1, axis=0).ravel()
            self.matrices = [
                sparse.csr_array((slopes[..., k].ravel(), entries), shape) for k in range(dim)
            ]
            self.weights = (simplex_volumes(corners) / (dim + 1)).repeat(dim + 1)
            return
        stretches = jacobians(degree, corners)
        rule = lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim)
        self.weights = (np.abs(determinants(stretches)) * rule).ravel()
        inverses = np.linalg.inv(stretches).reshape(-1, dim, dim)
        same, slope = sparse.eye_array(degree + 1), lobatto.derivative_matrix(degree)
        picking = sparse.csr_array((np.ones(cells.size), (places, self.nodes)), shape)
        along = [
            reduce(
                lambda one, other: sparse.kron(one, other, "csr"),
                [slope if k == axis else same for k in range(dim)],
                sparse.eye_array(len(cells)),
            )
            @ picking
            for axis in range(dim)
        ]
        self.matrices = [
            sum(
                sparse.diags_array(inverses[:, axis, k]) @ along[axis]
                for axis in ([k] if space.grid else range(dim))
            )
            for k in range(dim)
        ]

    def in_cells(self, values: Array) -> Array:
        return np.column_stack([matrix @ values for matrix in self.matrices])

    def at_nodes(self, values: Array) -> Array:
        """Collective: (nodes, d), the mean over the cells around each node."""
        return self._averaged(self.in_cells(values))

    def _averaged(self, columns: Array) -> Array:
        sums = self._summing @ np.column_stack([columns, np.ones(len(self.nodes))])
        return self.space.extend(sums[:, :-1] / sums[:, -1:])

    @cached_property
    def _summing(self) -> sparse.csr_array:
        entries, shape = (
            (self.nodes, np.arange(len(self.nodes))),
            (self.space.size, len(self.nodes)),
        )
        return sparse.csr_array((self.weights, entries), shape)[: self.space.owned]

    @cached_property
    def spacings(self) -> Array:
        """Collective: (nodes, d), the mean distance between nodes in the cells around each."""
        space = self.space
        widths = np.ptp(space.points[space.elements], axis=1) / space.degree
        return self._averaged(widths.repeat(space.elements.shape[1], axis=0))

    @cached_property
    def reaches(self) -> Array:
        """Collective: (2, nodes, d), how far each node's own cell goes back and on along each axis.
        On a box these cells have the nodes' volumes, and fill it exactly."""
        space = self.space
        if not space.single.grid:
            return np.array([self.spacings / 2] * 2)
        places, weights = lobatto.lobatto_rule(space.degree)
        corners, reaches = space.points[space.elements], np.zeros((2, space.size, space.dim))
        lows, widths = corners.min(axis=1, keepdims=True), np.ptp(corners, axis=1, keepdims=True)
        ahead = weights.cumsum() - places
        for reach, shares in zip(reaches, (weights - ahead, ahead), strict=True):
            lengths = widths * np.interp((corners - lows) / widths, places, shares)
            np.maximum.at(reach, space.elements, lengths)
        return np.array([space.extend(reach[: space.owned]) for reach in reaches])

    @cached_property
    def normals(self) -> Array:
        """For each owned node, the outward normal times its share of the walls' area."""
        columns = [matrix.T @ self.weights for matrix in self.matrices]
        return np.column_stack(columns)[: self.space.owned]

    def _form(self, mobility: Array, shares: Array) -> sparse.csr_array:
        weights = sparse.diags_array(self.weights * shares * mobility[self.nodes])
        return sum(matrix.T @ weights @ matrix for matrix in self.matrices).tocsr()

    def laplacian(self, mobility: Array) -> sparse.csr_array:
        """The owned rows of ∫M ∇u·∇v.

        Where M varies by a large factor in an element, a polynomial could hide its slope at the
        lightest nodes and pass for a slow mode. So, as in the flow's own flux, such an element
        hands a share to linear ones between its nodes.
        """
        space, degree = self.space, self.space.degree
        if degree == 1:
            return self._form(mobility, np.ones(1))[: space.owned]
        logarithms = np.log(np.maximum(mobility, 1e-300))[space.elements]
        rough = ((np.ptp(logarithms, axis=1) - _EVEN) / (3 * degree)).clip(0, 1) ** 2
        total = self._form(mobility, (1 - rough).repeat(space.elements.shape[1]))
        if rough.any():
            corners = windows(
                np.arange((degree + 1) ** space.dim).reshape([degree + 1] * space.dim), 1
            )
            cells = space.elements[rough > 0][:, corners].reshape(-1, corners.shape[1])
            total += Gradients(space, cells)._form(mobility, rough[rough > 0].repeat(corners.size))
        return total[: space.owned]
