"""Gradients at the nodes, by least squares over each node's edges."""

import numpy as np

from rhoflow.fem.compiling import compiled
from rhoflow.fem.space import Space
from rhoflow.model.checks import Array, Indices

Axes = tuple[int, ...]  # its length is known when compiling, so loops over it unroll


class NodalGradient:
    """Right at the owned nodes all of whose edges are among `edges`."""

    def __init__(self, space: Space, edges: Indices | slice = slice(None)) -> None:
        vectors = space.edge_vectors[edges]
        duals = vectors / np.einsum("ed,ed->e", vectors, vectors)[:, None]
        self._graph = (tuple(range(space.dim)), space.tails[edges], space.heads[edges], duals)
        self._gradients = np.empty((space.size, space.dim))
        self._inverses = np.tile(np.eye(space.dim), (space.size, 1, 1))
        moments = np.stack([self(axis.copy()).copy() for axis in space.points.T], axis=1)
        self._inverses = np.linalg.inv(moments + 1e-14 * self._inverses)

    def __call__(self, values: Array) -> Array:
        _fit_gradients(*self._graph, self._inverses, values, self._gradients)
        return self._gradients


@compiled
def _fit_gradients(
    axes: Axes,
    tails: Indices,
    heads: Indices,
    duals: Array,
    inverses: Array,
    values: Array,
    out: Array,
) -> None:
    dim = len(axes)
    out.reshape(-1)[:] = 0
    for edge in range(len(tails)):
        tail, head = tails[edge], heads[edge]
        difference = values[head] - values[tail]
        for axis in range(dim):
            slope = difference * duals[edge, axis]
            out[tail, axis] += slope
            out[head, axis] += slope
    for node in range(len(out)):
        sums = (out[node, 0], out[node, min(1, dim - 1)], out[node, dim - 1])
        for row in range(dim):
            total = 0.0
            for axis in range(dim):
                total += inverses[node, row, axis] * sums[axis]
            out[node, row] = total
