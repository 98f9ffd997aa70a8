"""Solving with a weighted graph Laplacian, whose weights may differ by any factor.

Conjugate gradients, preconditioned by Kyng and Sachdeva's sampled elimination: removing a vertex
joins its neighbours by a random tree in place of a clique. It takes near-linear time in 2D and
3D alike, and never subtracts one weight from another.
"""

import numpy as np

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
    vectors = np.zeros((5, count))
    vectors[1, rank] = load
    edges = np.array([first, second], np.uint32)
    _conjugate_gradients(edges, weights, starts, rows, shares, pivots, vectors, accuracy)
    return vectors[0, rank]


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
def _conjugate_gradients(
    edges: Indices,
    weights: Array,
    starts: Indices,
    rows: Indices,
    shares: Array,
    pivots: Array,
    vectors: Array,
    accuracy: float,
) -> None:
    solution, residual, smoothed = vectors[0], vectors[1], vectors[2]
    direction, image = vectors[3], vectors[4]
    count, previous, goal = len(pivots), np.inf, 0.0
    for v in range(count):
        goal += accuracy * abs(residual[v])
    for _ in range(_MAX_ITERATIONS):
        left, energy, curvature = 0.0, 0.0, 0.0
        for v in range(count):
            smoothed[v] = residual[v]
            left += abs(residual[v])
        if left <= goal:
            return
        for v in range(count):
            value = smoothed[v]
            for entry in range(np.uint64(starts[v]), np.uint64(starts[v + 1])):
                smoothed[rows[entry]] += shares[entry] * value
        for v in range(count - 1, -1, -1):
            value = smoothed[v] / pivots[v] if pivots[v] > 0 else 0.0
            energy += value * smoothed[v]
            for entry in range(np.uint64(starts[v]), np.uint64(starts[v + 1])):
                value += shares[entry] * smoothed[rows[entry]]
            smoothed[v] = value
        for v in range(count):
            direction[v], image[v] = smoothed[v] + energy / previous * direction[v], 0.0
        for edge in range(len(weights)):
            i, j = edges[0, edge], edges[1, edge]
            flow = weights[edge] * (direction[i] - direction[j])
            image[i] += flow
            image[j] -= flow
            curvature += flow * (direction[i] - direction[j])
        if not curvature > 0:
            return
        for v in range(count):
            solution[v] += energy / curvature * direction[v]
            residual[v] -= energy / curvature * image[v]
        previous = energy
