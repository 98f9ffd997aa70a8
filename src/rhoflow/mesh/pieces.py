"""A density on high-order elements as linear pieces on flat simplices, for transport and sampling.

Each piece has the mass and the first moments of the part that it stands for. So its error in W₂
is of third order in its size, where that of interpolation would be of second.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import simplex_rule
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import kuhn_paths
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.mesh.spectral import CurvedElements, SpectralMesh

_CUBE_DEGREE = {1: 6, 2: 4, 3: 3}  # of the polynomial that stands for the density on a small cube
_PIECES_AT_ONCE = 20_000


class LinearPieces(NamedTuple):
    vertices: Array  # (n, d + 1, d)
    values: Array  # (n, d + 1)
    left_out: float  # an estimate, from above, of W₂ between the pieces and the density
    # For a density of high order: each piece's element, and its vertices in the unit cube.
    homes: tuple[Indices, Array] | None = None


def linear_pieces(
    mesh: SpectralMesh, polynomials: Array, accuracy: float, most: int
) -> LinearPieces:
    """Each element is cut as finely as it takes to leave out only the length `accuracy`, or to use
    about `most` pieces well."""
    dim, mass = mesh.dim, float((mesh.element_weights * polynomials).sum())
    fewest, order = math.ceil(mesh.degree / 2), 2 if isinstance(mesh, CurvedElements) else 3
    trial = _cut(mesh, polynomials, np.arange(len(polynomials)), fewest)
    # For a given number of pieces, the sum of the costs is least with parts in this proportion.
    needs = (trial[2] / mass + 1e-300) ** (1 / (2 * order + dim))
    total = (needs**dim).sum()
    factor = min(
        (total / accuracy**2) ** (1 / (2 * order)),
        (most / trial[1].shape[1] / total) ** (1 / dim),
    )
    steps = np.ceil(3 * np.log2(np.maximum(factor * needs, 1)) - 0.25)  # few kinds, cut in batches
    parts = np.rint(fewest * 2 ** (steps / 3)).astype(int)
    groups = {count: np.flatnonzero(parts == count) for count in np.unique(parts).tolist()}
    batches = []
    for count, elements in groups.items():
        if count == fewest:
            vertices, values, costs = (each[elements] for each in trial)
        else:
            vertices, values, costs = _cut(mesh, polynomials, elements, count)
        cubes = np.indices((count,) * dim).reshape(dim, -1).T[:, None, None]
        places = ((cubes + kuhn_paths(dim)) / count).reshape(-1, dim + 1, dim)
        batches.append((
            vertices.reshape(-1, dim + 1, dim), values.reshape(-1, dim + 1), costs,
            elements.repeat(len(places)), np.tile(places, (len(elements), 1, 1)),
        ))  # fmt: skip
    vertices, values, costs, owners, places = map(np.concatenate, zip(*batches, strict=True))
    return LinearPieces(vertices, values, math.sqrt(costs.sum() / mass), (owners, places))


def _cut(
    mesh: SpectralMesh, polynomials: Array, elements: Indices, parts: int
) -> tuple[Array, ...]:
    """For each element: its pieces' vertices and values, and the cost of moving it onto them."""
    chunks = 1 + len(elements) * math.factorial(mesh.dim) * parts**mesh.dim // _PIECES_AT_ONCE
    found = [
        _fit(mesh, polynomials[run], run, parts)
        for run in np.array_split(elements, min(chunks, len(elements)))
    ]
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _fit(
    mesh: SpectralMesh, polynomials: Array, elements: Indices, parts: int
) -> tuple[Array, ...]:
    dim, degree, count = mesh.dim, mesh.degree, len(elements)
    hats, weights = simplex_rule(dim, 3)
    to_points, corners = _cube_rule(dim)
    places = (np.arange(parts)[:, None] + lobatto.lobatto_rule(_CUBE_DEGREE[dim])[0]) / parts
    basis = lobatto.basis(degree, places.ravel())

    def on_cubes(nodal: Array) -> Array:
        values = lobatto.along([basis] * dim, nodal).reshape(count, *places.shape * dim)
        order = 0, *range(1, 2 * dim, 2), *range(2, 2 * dim + 1, 2)
        return values.transpose(order).reshape(-1, len(to_points))

    nodes, nodal_weights = mesh.points[mesh.elements[elements]], mesh.element_weights[elements]
    origins = nodes[:, :1]  # kept apart, to lose no digits to an offset
    coordinates = [on_cubes(axis) for axis in np.moveaxis(nodes - origins, 2, 0)]
    vertices = np.stack([axis[:, corners] for axis in coordinates], -1).reshape(-1, dim + 1, dim)
    stretches = nodal_weights / lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim)
    # Masses per unit of each piece's own measure, at its quadrature points.
    true = (on_cubes(polynomials) * on_cubes(stretches) @ to_points).clip(0).reshape(count, -1)
    found = (true.reshape(count, -1, len(weights)) @ weights).sum(axis=1)
    true *= ((nodal_weights * polynomials).sum(axis=1) / (found + 1e-300))[:, None]
    true = true.reshape(-1, len(weights))

    masses, loads = true @ weights, true @ (weights[:, None] * hats)
    bending = np.zeros(len(masses))
    if isinstance(mesh, CurvedElements):
        bends = np.stack([(axis @ to_points).reshape(true.shape) for axis in coordinates], -1)
        bends -= hats @ vertices
        shifts = np.einsum("nq,nqd->nd", true * weights, bends) / (masses[:, None] + 1e-300)
        bends -= shifts[:, None]
        vertices += shifts[:, None]  # to the mean of the curved part that it stands for
        bending = np.einsum("nq,nqd,nqd->n", true * weights, bends, bends)
    tilts = (dim + 2) * ((dim + 1) * loads - masses[:, None])
    tilts *= (masses / np.maximum(-tilts.min(axis=1), masses + 1e-300))[:, None]  # none below 0
    fitted = (masses[:, None] + tilts).clip(0)

    # By Poincaré's inequality, with Hellinger's distance standing for ∫(difference)²/density.
    misfits = 4 * (np.sqrt(true) - np.sqrt(fitted @ hats.T)) ** 2 @ weights
    tails, heads = np.triu_indices(dim + 1, 1)
    sides = vertices[:, tails] - vertices[:, heads]
    reshaping = misfits * np.einsum("ned,ned->ne", sides, sides).max(axis=1) / np.pi**2
    costs = (np.sqrt(reshaping) + np.sqrt(bending)) ** 2
    return (
        vertices.reshape(count, -1, dim + 1, dim) + origins[:, None],
        (fitted / simplex_volumes(vertices)[:, None]).reshape(count, -1, dim + 1),
        costs.reshape(count, -1).sum(axis=1),
    )


@cache
def _cube_rule(dim: int) -> tuple[Array, Indices]:
    """The matrix from a cube's nodal values to those at its simplices' quadrature points, and the
    nodes that are their vertices."""
    degree, paths = _CUBE_DEGREE[dim], kuhn_paths(dim)
    places = (simplex_rule(dim, 3)[0] @ paths).reshape(-1, dim)
    matrix = lobatto.cube_basis(degree, places)
    return matrix.T.copy(), degree * paths @ (degree + 1) ** np.arange(dim)[::-1]
