"""The stiffness matrix of linear elements, as a weight ω_ij = −∫∇φ_i·∇φ_j on each edge."""

import itertools

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.simplices import barycentric_gradients, simplex_volumes

_CHUNK = 100_000


def simplex_weights(vertices: Array) -> tuple[Indices, Array]:
    """The corner pairs, and their weights in each of (n, k + 1, d) simplices, for any k ≤ d."""
    gradients = barycentric_gradients(vertices)
    pairs = np.array(list(itertools.combinations(range(vertices.shape[1]), 2)))
    products = np.einsum("npd,npd->np", gradients[:, pairs[:, 0]], gradients[:, pairs[:, 1]])
    return pairs, -simplex_volumes(vertices)[:, None] * products


def assemble_edges(points: Array, cells: Indices) -> tuple[Indices, Array]:
    """The distinct edges of these cells, lower node first, and their summed weights."""
    keys, weights = [], []
    for chunk in np.array_split(cells, 1 + len(cells) // _CHUNK):
        pairs, cell_weights = simplex_weights(points[chunk])
        a, b = (chunk[:, ends].astype(np.int64) for ends in pairs.T)
        chunk_keys = np.minimum(a, b) * len(points) + np.maximum(a, b)
        distinct, sums = _sum_by_key(chunk_keys.ravel(), cell_weights.ravel())
        keys.append(distinct)
        weights.append(sums)
    if len(keys) > 1:
        distinct, sums = _sum_by_key(np.concatenate(keys), np.concatenate(weights))
    return np.array(np.divmod(distinct, max(len(points), 1))), sums


def _sum_by_key(keys: Indices, values: Array) -> tuple[Indices, Array]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, values).astype(float)
