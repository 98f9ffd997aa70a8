"""Gradients at the nodes, by least squares over each node's edges."""

import numpy as np

from rhoflow.fem.compiling import compiled
from rhoflow.fem.space import Space
from rhoflow.model.checks import Array, Indices


class NodalGradient:
    """Right at the owned nodes all of whose edges are among `edges`."""

    def __init__(self, space: Space, edges: Indices | slice = slice(None)) -> None:
        self._tails, self._heads = space.tails[edges], space.heads[edges]
        vectors = space.edge_vectors[edges]
        self._duals = vectors / np.einsum("ed,ed->e", vectors, vectors)[:, None]
        moments = np.zeros((space.size, space.dim, space.dim))
        for axis in range(space.dim):
            sums = np.empty((space.size, space.dim))
            _sum_slopes(self._tails, self._heads, self._duals, space.points[:, axis].copy(), sums)
            moments[:, axis] = sums
        self._inverses = np.linalg.inv(moments + 1e-14 * np.eye(space.dim))
        self._gradients = np.zeros((space.size, space.dim))

    def __call__(self, values: Array) -> Array:
        _sum_slopes(self._tails, self._heads, self._duals, values, self._gradients)
        _multiply_in_place(self._inverses, self._gradients)
        return self._gradients


@compiled
def _sum_slopes(tails: Indices, heads: Indices, duals: Array, values: Array, sums: Array) -> None:
    sums[:] = 0
    for edge in range(len(tails)):
        tail, head = tails[edge], heads[edge]
        difference = values[head] - values[tail]
        for axis in range(duals.shape[1]):
            slope = difference * duals[edge, axis]
            sums[tail, axis] += slope
            sums[head, axis] += slope


@compiled
def _multiply_in_place(matrices: Array, vectors: Array) -> None:
    dim = vectors.shape[1]
    for node in range(len(vectors)):
        x, y, z = vectors[node, 0], vectors[node, min(1, dim - 1)], vectors[node, dim - 1]
        for row in range(dim):
            value = matrices[node, row, 0] * x
            if dim > 1:
                value += matrices[node, row, 1] * y
            if dim > 2:
                value += matrices[node, row, 2] * z
            vectors[node, row] = value
