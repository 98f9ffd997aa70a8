"""Cutting every edge of a simplex mesh into equal parts."""

import itertools

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.meshes import kuhn_paths
from rhoflow.mesh.simplices import row_keys


def reference_subdivision(dim: int, parts: int) -> tuple[Indices, Indices]:
    """Freudenthal's subdivision: barycentric nodes that sum to `parts`, and parts^d cells."""
    cube = np.indices((parts + 1,) * dim).reshape(dim, -1).T
    nodes = cube[(np.diff(cube, axis=1) <= 0).all(axis=1)]  # parts ≥ x ≥ y ≥ z ≥ 0
    numbers = np.full((parts + 2,) * dim, -1)
    numbers[tuple(nodes.T)] = np.arange(len(nodes))
    paths = nodes[:, None, None] + kuhn_paths(dim)
    cells = numbers[tuple(np.moveaxis(paths, -1, 0))].reshape(-1, dim + 1)
    return -np.diff(nodes, axis=1, prepend=parts, append=0), cells[(cells >= 0).all(axis=1)]


def shortest_diagonal_order(points: Array, cells: Indices) -> Indices:
    """For each cell, the order of its vertices that gives the roundest children."""
    if cells.shape[1] < 4:
        return np.broadcast_to(np.arange(cells.shape[1]), cells.shape)
    orders = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]])
    vertices = points[cells.T]
    # Each order joins the middles of two opposite edges, from 0 to 2 and from 1 to 3.
    edges, lengths = np.empty((3, 2, len(cells))), np.empty((3, len(cells)))
    for k, (a, b, c, d) in enumerate(orders):
        edges[k] = np.linalg.norm(vertices[[a, b]] - vertices[[c, d]], axis=-1)
        lengths[k] = np.linalg.norm(vertices[a] + vertices[c] - vertices[b] - vertices[d], axis=-1)
    # Starting from a very short edge would cut a thin layer into slivers.
    lengths[edges.min(axis=1) < 0.1 * edges.max(axis=(0, 1))] *= 1e3
    return orders[(lengths <= lengths.min(axis=0) * (1 + 1e-9)).argmax(axis=0)]


def subdivide(cells: Indices, parts: int) -> tuple[Indices, Indices, Array]:
    """The fine cells, parent by parent; and each fine node's parent and barycentric place in it.

    The coarse nodes keep their order, and come first.
    """
    corners = cells.shape[1]
    weights, children = reference_subdivision(corners - 1, parts)
    numbers = np.empty((len(cells), len(weights)), np.int64)
    count = 0
    for size in range(1, corners + 1):  # vertices, edges, faces, interiors
        faces = np.array(list(itertools.combinations(range(corners), size)))
        if size > parts:
            break
        face_nodes = cells[:, faces]
        distinct, face_numbers = np.unique(
            row_keys(np.sort(face_nodes, axis=-1).reshape(-1, size)), return_inverse=True
        )
        face_numbers = face_numbers.reshape(len(cells), len(faces))
        # A node is known by its face, and by its weights in the order of that face's node numbers.
        digits = (parts + 1) ** face_nodes.argsort(axis=-1).argsort(axis=-1)
        for k, face in enumerate(faces):
            on_face = (weights[:, face] > 0).all(axis=1) & (weights[:, face].sum(axis=1) == parts)
            codes = digits[:, k] @ weights[on_face][:, face].T
            places = np.searchsorted(np.sort(codes[0]), codes)
            numbers[:, on_face] = count + face_numbers[:, k, None] * on_face.sum() + places
        count += len(distinct) * int(on_face.sum())
    owners = np.empty(count, np.int64)
    owners[numbers.ravel()] = np.arange(numbers.size)
    parents, local = np.divmod(owners, len(weights))
    return numbers.take(children, axis=1).reshape(-1, corners), parents, weights[local] / parts
