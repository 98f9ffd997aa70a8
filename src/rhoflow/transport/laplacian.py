"""Solving with a weighted graph Laplacian, whose weights may differ by any factor.

SciPy's conjugate gradients, preconditioned by Kyng and Sachdeva's sampled elimination: removing a
vertex joins its neighbours by a random tree in place of a clique. It takes near-linear time in 2D
and 3D alike, and never subtracts one weight from another.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_no_nan

_MAX_ITERATIONS = 200


def solve_laplacian(
    count: int, ends: tuple[Indices, Indices], weights: Array, load: Array, accuracy: float
) -> Array:
    """x with Σ_j w_ij (x_i − x_j) = load_i, which must sum to 0. Each edge is listed once."""
    generator = np.random.default_rng(0)
    rank = generator.permutation(count)
    first, second = rank[ends[0]], rank[ends[1]]
    starts, pivots = np.zeros(count + 1, int), np.zeros(count)
    room, fits = 4 * len(weights), False
    while not fits:
        rows, shares = np.empty(room, np.uint32), np.empty(room)
        fits = _eliminate(
            np.minimum(first, second), np.maximum(first, second), weights.copy(),
            generator.random(1021), starts, rows, shares, pivots,
            np.empty(len(weights), int), np.full((2, count), -1), np.empty(count),
        )  # fmt: skip
        room *= 2

    def precondition(residual: Array) -> Array:
        _substitute(starts, rows, shares, pivots, smoothed := residual.copy())
        return smoothed

    signs, pairs = np.tile([1.0, -1.0], len(weights)), np.column_stack([first, second]).ravel()
    differences = csr_array((signs, pairs, np.arange(0, len(pairs) + 1, 2)), (len(weights), count))
    sums, shape = differences.T, (count, count)
    laplacian = LinearOperator(shape, lambda x: sums @ (weights * (differences @ x)), dtype=float)
    inverse = LinearOperator(shape, precondition, dtype=float)
    ordered = np.empty(count)
    ordered[rank] = load
    return cg(laplacian, ordered, rtol=accuracy, maxiter=_MAX_ITERATIONS, M=inverse)[0][rank]


@kernel_no_nan
def _eliminate(
    earlier: Indices,
    later: Indices,
    weights: Array,
    uniforms: Array,
    starts: Indices,
    rows: Indices,
    shares: Array,
    pivots: Array,
    next_edge: Indices,
    scratch: Indices,
    sums: Array,
) -> bool:
    """Fill the factor's columns, if they fit. An edge is listed at its earlier end."""
    first_edge, edge_to = scratch[0], scratch[1]
    for edge in range(len(weights)):
        next_edge[edge], first_edge[earlier[edge]] = first_edge[earlier[edge]], edge
    for v in range(len(pivots)):
        start = stop = starts[v]
        edge = first_edge[v]
        while edge >= 0:  # merge parallel edges
            w = later[edge]
            if edge_to[w] >= 0:
                weights[edge_to[w]] += weights[edge]
            elif stop == len(rows):
                return False
            elif weights[edge] > 0:
                edge_to[w], rows[stop] = edge, w
                stop += 1
            edge = next_edge[edge]
        for entry in range(start, stop):  # sort by weight
            w, place = rows[entry], entry
            weight = weights[edge_to[w]]
            while place > start and shares[place - 1] > weight:
                rows[place], shares[place] = rows[place - 1], shares[place - 1]
                place -= 1
            rows[place], shares[place] = w, weight
        total = 0.0
        for entry in range(stop - 1, start - 1, -1):
            sums[entry - start] = total  # of the heavier edges
            total += shares[entry]
        for entry in range(start, stop):
            w = rows[entry]
            edge, edge_to[w] = edge_to[w], -1
            shares[entry] /= total
            if entry < stop - 1:
                drawn, other = uniforms[entry % 1021] * sums[entry - start], entry + 1
                while sums[other - start] > drawn:
                    other += 1
                low, later[edge] = min(w, rows[other]), max(w, rows[other])
                weights[edge] = shares[entry] * sums[entry - start]
                next_edge[edge], first_edge[low] = first_edge[low], edge
        starts[v + 1], pivots[v] = stop, total
    return True


@kernel_no_nan
def _substitute(starts: Indices, rows: Indices, shares: Array, pivots: Array, x: Array) -> None:
    """Solve with the factor, in place."""
    for v in range(len(pivots)):
        value = x[v]
        for entry in range(np.uint64(starts[v]), np.uint64(starts[v + 1])):
            x[rows[entry]] += shares[entry] * value
    for v in range(len(pivots) - 1, -1, -1):
        value = x[v] / pivots[v] if pivots[v] > 0 else 0.0
        for entry in range(np.uint64(starts[v]), np.uint64(starts[v + 1])):
            value += shares[entry] * x[rows[entry]]
        x[v] = value
