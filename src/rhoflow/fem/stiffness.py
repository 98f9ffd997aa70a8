"""The stiffness matrix of linear elements, as a weight ω_ij = −∫∇φ_i·∇φ_j on each edge."""

import itertools

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.simplices import simplex_volumes

_CHUNK = 100_000


def simplex_weights(vertices: Array) -> tuple[Indices, Array]:
    """The corner pairs, and their weights in each of (n, k + 1, d) simplices, for any k ≤ d."""
    sides = vertices[:, 1:] - vertices[:, :1]
    order = sides.shape[1]
    gradients = np.vstack([-np.ones(order), np.eye(order)])  # on the reference simplex
    pairs = np.array(list(itertools.combinations(range(order + 1), 2)))
    products = gradients[pairs[:, 0], :, None] * gradients[pairs[:, 1], None, :]
    metric = np.linalg.inv(sides @ sides.swapaxes(1, 2)).reshape(-1, order**2)
    return pairs, -simplex_volumes(vertices)[:, None] * (metric @ products.reshape(-1, order**2).T)


def box_weights(vertices: Array) -> tuple[Indices, Array]:
    """The same for multilinear elements on boxes, with quadrature at the corners."""
    _, corners, dim = vertices.shape
    sides = vertices[:, -1] - vertices[:, 0]
    edges = [(a, a | 1 << k, k) for k in range(dim) for a in range(corners) if not a >> k & 1]
    table = np.array(edges)
    return table[:, :2], (sides.prod(axis=1, keepdims=True) * 2 / corners / sides**2)[
        :, table[:, 2]
    ]


def assemble_edges(points: Array, cells: Indices, is_box: bool = False) -> tuple[Indices, Array]:
    """The distinct edges of these cells, lower node first, and their summed weights."""
    keys, weights = [], []
    for chunk in np.array_split(cells, 1 + len(cells) // _CHUNK):
        pairs, cell_weights = (box_weights if is_box else simplex_weights)(points[chunk])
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
