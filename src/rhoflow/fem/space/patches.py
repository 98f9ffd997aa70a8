"""The geometry of high-order elements, laid out for compiled loops that take eight at a time.

A patch is a cube of nodes whose fluxes depend on its own nodes alone. That is an element, except
on a box: there the axes do not mix, and each line of an element is a patch.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.lanes import WIDTH, empty_rows
from rhoflow.fem.space.stiffness import simplex_weights
from rhoflow.mesh import lobatto
from rhoflow.mesh.simplices import determinants
from rhoflow.mesh.spectral import jacobians, small_simplices

_NODES_AT_ONCE = 20_000


class Patches(NamedTuple):
    """Row b · n + j of each array holds item j of the eight patches of batch b, with n items each.

    Patches do not share edges: each has its own, in that order too. Those along its lines come
    first, axis by axis and line by line, and any diagonals after them.
    """

    nodes: Indices
    metrics: Array  # for lines, cross-section over length; else each node's w J G⁻¹, a triangle
    is_run: np.ndarray  # for each batch, whether the nodes of every row count up by one
    lines: Indices  # (axes, lines, degree + 1): the nodes of each line of one patch
    edge_count: int  # of one patch


def line_patches(
    points: Array, lines: list[tuple[Indices, Array]]
) -> tuple[Patches, Indices, Array]:
    """With their edges' ends and two-point weights."""
    nodes = np.concatenate([along for along, _ in lines])
    ratios = np.concatenate(
        [
            sections / (points[along[:, -1], axis] - points[along[:, 0], axis])
            for axis, (along, sections) in enumerate(lines)
        ]
    )[:, None]
    degree = nodes.shape[1] - 1
    return _batched(degree, 1, nodes, ratios, ratios / np.diff(lobatto.lobatto_rule(degree)[0]))


def element_patches(
    points: Array, elements: Indices, degree: int
) -> tuple[Patches, Indices, Array]:
    """The two-point weights are those of linear elements on the small simplices."""
    dim = points.shape[1]
    if dim == 2:  # mirrored so that small cells are split the short way, with no negative weight
        squares = elements.reshape(-1, degree + 1, degree + 1)
        diagonals = points[squares[:, [0, 0], [0, -1]]] - points[squares[:, [-1, -1], [-1, 0]]]
        lengths = np.linalg.norm(diagonals, axis=2)
        is_long = lengths[:, :1, None] > 1.000001 * lengths[:, 1:, None]
        elements = np.where(is_long, squares[..., ::-1], squares).reshape(elements.shape)
    simplices, ends = small_simplices(degree, dim), _edges(degree, dim)
    numbers = np.zeros((elements.shape[1],) * 2, int)
    numbers[*ends] = np.arange(ends.shape[1])
    rows, columns = np.triu_indices(dim)
    rule = lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim)
    metrics = np.empty((len(elements), elements.shape[1] * len(rows)))
    weights = np.empty((len(elements), ends.shape[1]))
    for run in np.array_split(np.arange(len(elements)), 1 + elements.size // _NODES_AT_ONCE):
        nodes = points[elements[run]]
        slopes = jacobians(degree, nodes)
        inverses = np.linalg.inv(slopes)
        products = (inverses[..., rows, :] * inverses[..., columns, :]).sum(axis=-1)
        products *= (rule * np.abs(determinants(slopes)))[..., None]
        metrics[run] = products.reshape(len(run), metrics.shape[1])
        pairs, parts = simplex_weights(nodes[:, simplices].reshape(-1, dim + 1, dim))
        places = numbers[simplices[:, pairs[:, 0]], simplices[:, pairs[:, 1]]].ravel()
        places = (ends.shape[1] * np.arange(len(run))[:, None] + places).ravel()
        weights[run] = np.bincount(places, parts.ravel()).reshape(len(run), ends.shape[1])
    if dim == 1:
        metrics = metrics[:, :1] / rule[0]
    return _batched(degree, dim, elements, metrics, weights)


@cache
def cube_lines(degree: int, dim: int) -> Indices:
    """(axes, lines, degree + 1): the nodes of each line of an element."""
    cube = np.arange((degree + 1) ** dim).reshape((degree + 1,) * dim)
    return np.array([np.moveaxis(cube, k, -1).reshape(-1, degree + 1) for k in range(dim)])


@cache
def _edges(degree: int, dim: int) -> Indices:
    lines = cube_lines(degree, dim)
    along = list(
        zip(lines[..., :-1].ravel().tolist(), lines[..., 1:].ravel().tolist(), strict=True)
    )
    simplices = small_simplices(degree, dim).tolist()
    pairs = {pair for simplex in simplices for pair in itertools.combinations(simplex, 2)}
    return np.array(along + sorted(pairs - set(along))).T


def _batched(
    degree: int, dim: int, nodes: Indices, metrics: Array, weights: Array
) -> tuple[Patches, Indices, Array]:
    """The last batch is filled up with patches that have one node, and carry nothing."""

    def rows(table: np.ndarray) -> np.ndarray:
        filled = np.zeros((-(-len(table) // WIDTH) * WIDTH, table.shape[1]), table.dtype)
        filled[: len(table)] = table
        return filled.reshape(-1, WIDTH, table.shape[1]).swapaxes(1, 2).copy().reshape(-1, WIDTH)

    ends, nodes = _edges(degree, dim), nodes.astype(np.uint32)
    batched, aligned = rows(nodes), empty_rows(len(metric_rows := rows(metrics)))
    aligned[:] = metric_rows
    is_run = (np.diff(batched) == 1).reshape(-1, nodes.shape[1] * (WIDTH - 1)).all(axis=1)
    patches = Patches(batched, aligned, is_run, cube_lines(degree, dim), ends.shape[1])
    return patches, np.array([rows(nodes[:, end]).ravel() for end in ends]), rows(weights).ravel()
