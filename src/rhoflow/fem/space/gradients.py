"""Gradients at the nodes, by least squares over each node's edges."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.space.edge_blocks import BLOCK, Graph, block_span, count_blocks, gather, scatter


class NodalGradient:
    """(d, nodes) gradients, right at the nodes all of whose edges are in the graph."""

    def __init__(self, graph: Graph, points: Array) -> None:
        self._graph, (size, dim) = graph, points.shape
        self.vectors = vectors = np.array([axis[graph[1]] - axis[graph[0]] for axis in points.T])
        self._duals = vectors / np.einsum("de,de->e", vectors, vectors).clip(1e-300)
        # On a box, most blocks of edges run along one axis alone.
        self.spans_axis = np.logical_or.reduceat(vectors, range(0, vectors.shape[1], BLOCK), axis=1)
        self._sums, self._gradients = np.empty((2, dim, size))
        moments = np.array([self._sum_slopes(axis.copy()).copy() for axis in points.T])
        if np.count_nonzero(moments) == np.count_nonzero(diagonal := moments.diagonal().T):
            self._inverses = np.ascontiguousarray(1 / (diagonal + 1e-14))
        else:
            self._inverses = np.linalg.inv(moments.T + 1e-14 * np.eye(dim)).T.copy()

    def __call__(self, values: Array) -> Array:
        sums = self._sum_slopes(values)
        if self._inverses.ndim == 2:
            return np.multiply(sums, self._inverses, out=sums)
        return np.einsum("ijn,jn->in", self._inverses, sums, out=self._gradients)

    def _sum_slopes(self, values: Array) -> Array:
        _sum_slopes(self._graph, self._duals, self.spans_axis, values, self._sums)
        return self._sums


@compiled
def _sum_slopes(
    graph: Graph, duals: Array, spans_axis: np.ndarray, values: Array, sums: Array
) -> None:
    at_tails, at_heads, slopes = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    sums.reshape(-1)[:] = 0
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        gather(graph, block, values, at_tails, at_heads)
        for axis in range(len(sums)):
            if spans_axis[axis, block]:
                for k in range(count):
                    slopes[k] = (at_heads[k] - at_tails[k]) * duals[axis, first + k]
                scatter(graph, block, slopes, slopes, sums[axis])
