"""Splitting cells of any shape into simplices that meet face to face, with no new nodes."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.cell_shapes import CellBlock, Shape
from rhoflow.mesh.simplices import determinants, row_keys
from rhoflow.mesh.subdivision import shortest_diagonal_order


class Splitting:
    """`simplices` holds the source's node numbers. A cell listed several times counts once."""

    def __init__(self, points: Array, blocks: list[CellBlock]) -> None:
        self.order = max(block.order for block in blocks)
        self._parts: list[tuple[CellBlock, Indices, Indices]] = []
        simplices = []
        ranks = _pulling_ranks(points, blocks)
        for block in map(_without_repeats, blocks):
            local = _split(points, ranks, block.shape, block.corners)
            parents = np.arange(len(local)).repeat(local.shape[1])
            local = local.reshape(len(parents), -1)
            order = shortest_diagonal_order(points, block.nodes[parents[:, None], local])
            local = np.take_along_axis(local, order, axis=1)
            simplices.append(block.nodes[parents[:, None], local])
            self._parts.append((block, parents, local.astype(np.int8)))
        self.simplices = np.concatenate(simplices)

    def _quadrilateral_faces(self) -> Iterator[Indices]:
        for block, _, _ in self._parts:
            yield from (block.nodes[:, face] for face in block.shape.faces if len(face) == 4)

    def face_degree(self, points: Array) -> int:
        """The degree that simplices need to follow the cells' faces exactly."""
        for face in self._quadrilateral_faces():
            sides = points[face[:, 1:]] - points[face[:, :1]]
            twists = np.abs(determinants(sides)) / np.linalg.norm(sides, axis=2).prod(axis=1)
            if self.order > 1 or twists.max() > 1e-11:
                return 2 * self.order
        return self.order

    def interpolate(self, values: Array, barycentric: Array) -> Array:
        """(nodes, c) values at the same q places in every simplex, as (simplices, q, c)."""
        result = np.empty((len(self.simplices), len(barycentric), values.shape[1]))
        start = 0
        for block, parents, local in self._parts:
            keys = row_keys(local)
            for key in np.unique(keys):
                (alike,) = np.nonzero(keys == key)
                weights = block.shape_functions(barycentric @ block.shape.corners[local[alike[0]]])
                nodal = values[block.nodes[parents[alike]]]
                result[start + alike] = nodal[:, :1] + weights @ (nodal - nodal[:, :1])
            start += len(parents)
        return result


def _without_repeats(block: CellBlock) -> CellBlock:
    firsts = np.unique(row_keys(np.sort(block.corners, axis=1)), return_index=True)[1]
    return dataclasses.replace(block, nodes=block.nodes[np.sort(firsts)])


def _pulling_ranks(points: Array, blocks: list[CellBlock]) -> Indices:
    """The node numbers, but with nodes that are stacked across thin cells kept together.

    A thin cell's two wide faces are then cut along parallel diagonals. Crossed ones would pass
    through each other where the cell is more warped than it is thick, as on a curved wall.
    """
    solids = [block for block in blocks if block.shape.dim == 3 and block.shape.faces]
    if not solids:
        return np.arange(len(points))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    short_edges = []
    for block in solids:
        rims = (zip(face, np.roll(face, 1), strict=True) for face in block.shape.faces)
        edges = block.nodes[:, np.unique([sorted(edge) for rim in rims for edge in rim], axis=0)]
        lengths = np.linalg.norm(points[edges[..., 0]] - points[edges[..., 1]], axis=2)
        short_edges.append(edges[lengths < 0.3 * np.median(lengths, axis=1, keepdims=True)])
    starts, ends = np.concatenate(short_edges).T
    graph = coo_array((np.ones(len(starts)), (starts, ends)), (len(points),) * 2)
    return connected_components(graph, directed=False)[1].argsort(kind="stable").argsort()


def _split(points: Array, ranks: Indices, shape: Shape, corners: Indices) -> Indices:
    """Each cell's simplices, as (cells, simplices, d + 1) numbers of its own corners."""
    if not shape.faces:
        return np.broadcast_to(np.arange(shape.dim + 1), (len(corners), 1, shape.dim + 1))
    if shape.dim == 2:
        halves = np.array([[[0, 1, 2], [0, 2, 3]], [[1, 2, 3], [1, 3, 0]]])
        return halves[_better_diagonal(points[corners])]
    # Pulling: cones from the lowest node over the far faces, each cut from its own lowest node.
    ranks = ranks[corners]
    apexes = ranks.argmin(axis=1)
    cones, is_solid = [], []
    for face in map(np.array, shape.faces):
        first = ranks[:, face].argmin(axis=1)
        for step in range(1, len(face) - 1):
            triangle = face[(first[:, None] + [0, step, step + 1]) % len(face)]
            cones.append(np.column_stack([apexes, triangle]).astype(np.int8))
            is_solid.append(~np.isin(apexes, face))
    return np.stack(cones, axis=1)[np.column_stack(is_solid)].reshape(len(corners), -1, 4)


def _better_diagonal(quadrilaterals: Array) -> Indices:
    """The corner, 0 or 1, from which the diagonal cuts the larger angles: Delaunay's choice."""
    corners = quadrilaterals @ [1, 1j]
    sides = np.roll(corners, -1, axis=1) - corners
    turns = np.angle(sides * np.roll(sides, 1, axis=1).conj())
    turns *= np.sign(turns.sum(axis=1, keepdims=True))
    return (turns @ [1, -1, 1, -1] > 1e-9).astype(int)
