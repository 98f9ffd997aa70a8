"""The measures of simplices, and the facets that they share."""

import math

import numpy as np

from rhoflow.core.checks import Array, Indices

CELLS_IN_CACHE = 4096


def determinants(matrices: Array) -> Array:
    """Over the last two axes. LAPACK is slow on many tiny matrices."""
    rows = np.moveaxis(matrices, (-2, -1), (0, 1))
    if len(rows) == 1:
        return rows[0, 0]
    if len(rows) == 2:
        (a, b), (c, d) = rows
        return a * d - b * c
    if len(rows) == 3:
        (a, b, c), (d, e, f), (g, h, i) = rows
        return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    return np.linalg.det(matrices)


def signed_volumes(vertices: Array) -> Array:
    """Of (n, d + 1, d) simplices: negative for those that are inside out."""
    volumes = np.empty(len(vertices))
    for start in range(0, len(vertices), CELLS_IN_CACHE):
        part = vertices[start : start + CELLS_IN_CACHE].copy("F")  # inner loops run over the cells
        volumes[start : start + CELLS_IN_CACHE] = determinants(part[:, 1:] - part[:, :1])
    return volumes / math.factorial(vertices.shape[2])


def simplex_volumes(vertices: Array) -> Array:
    """The measures of (n, k + 1, d) simplices, for any k up to d."""
    order = vertices.shape[1] - 1
    if order == vertices.shape[2]:
        return np.abs(signed_volumes(vertices))
    sides = vertices[:, 1:] - vertices[:, :1]
    return np.sqrt(np.abs(determinants(sides @ sides.swapaxes(1, 2)))) / math.factorial(order)


def barycentric_gradients(vertices: Array) -> Array:
    """Of (n, k + 1, d) simplices, in the same shape: the gradient of each vertex's linear basis
    function. Where k < d, they lie along the simplex.
    """
    sides = vertices[:, 1:] - vertices[:, :1]
    if sides.shape[1] == sides.shape[2]:
        rest = np.linalg.inv(sides).swapaxes(1, 2)
    else:
        rest = np.linalg.solve(sides @ sides.swapaxes(1, 2), sides)
    return np.ascontiguousarray(np.concatenate([-rest.sum(axis=1, keepdims=True), rest], axis=1))


def row_keys(rows: Indices) -> Indices:
    """An integer for each row of node numbers, in the rows' order and equal where they are."""
    base, keys = int(rows.max()) + 1, np.zeros(len(rows), np.int64)
    for column in rows.T:
        if (int(keys.max()) + 1) * base >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys *= base
        keys += column
    return keys


def facets_of(cells: Indices) -> Indices:
    """Row k · len(cells) + c holds cell c's vertices without its k-th."""
    corners = cells.shape[1]
    kept = np.array([np.delete(np.arange(corners), k) for k in range(corners)])
    return np.ascontiguousarray(cells.T)[kept.T].reshape(corners - 1, -1).T


def match_facets(facets: Indices) -> tuple[Indices, Indices, Indices]:
    """Among rows of sorted nodes: those that occur once, and the two rows of each pair."""
    keys = row_keys(facets[:, ::-1])
    order = keys.argsort()
    changes = np.r_[True, np.diff(keys[order]) > 0, True]
    (repeats,) = np.nonzero(~changes)
    return order[changes[:-1] & changes[1:]], order[repeats - 1], order[repeats]


def boundary_facets(cells: Indices) -> tuple[Indices, Indices]:
    """The sorted nodes of each facet that only one cell has, and that cell."""
    unmatched, owners, first = [], [], 0
    for run in np.array_split(cells, 1 + len(cells) // (16 * CELLS_IN_CACHE)):
        facets = facets_of(np.sort(run, axis=1))
        single = match_facets(facets)[0]  # most facets pair off within a run
        unmatched.append(facets[single])
        owners.append(first + single % len(run))
        first += len(run)
    facets = np.concatenate(unmatched)
    single = match_facets(facets)[0]
    return facets[single], np.concatenate(owners)[single]


def neighbours_of(cells: Indices) -> Indices:
    """The cell across the facet opposite each vertex, or −1 at a wall."""
    _, first, second = match_facets(np.sort(facets_of(cells), axis=1))
    neighbours = np.full(cells.size, -1)
    neighbours[first], neighbours[second] = second % len(cells), first % len(cells)
    return np.ascontiguousarray(neighbours.reshape(-1, len(cells)).T)
