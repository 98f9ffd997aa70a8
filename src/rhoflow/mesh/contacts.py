"""Places where a mesh meets itself without sharing nodes. Left alone, each would be a hidden wall.

Gaps are measured in heights of the cells beside them, so units and stretching do not matter.
"""

import dataclasses
import itertools
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.core.messages import format_point
from rhoflow.errors import InputError
from rhoflow.mesh.box_tree import BoxTree
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.simplices import barycentric_gradients, facets_of, match_facets

GAP = 1e-6  # a narrower gap counts as none
_RIM = 1e-3  # the share of a facet beside its edges, where its neighbours may touch it

_REMEDY = (
    "Mesh them as one (in Gmsh: Coherence, BooleanFragments or BooleanUnion), or leave a gap "
    "where a wall is meant"
)


def _refuse(places: Array) -> None:
    if len(places):
        raise InputError(
            f"parts of it touch or overlap near {format_point(places[0])}, where their cells do "
            f"not match. {_REMEDY}"
        )


def _components(count: int, starts: Indices, ends: Indices) -> Indices:
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), (count, count))
    return connected_components(graph, directed=False)[1]


class Walls:
    """The boundary facets of simplices. A part is a set of cells that hang together by facets."""

    def __init__(self, points: Array, cells: Indices) -> None:
        cells = np.sort(cells, axis=1)
        facets, count, corners = facets_of(cells), *cells.shape
        single, first, second = match_facets(facets)
        self.facets, (apexes, self._owners) = facets[single], np.divmod(single, count)
        self._parts = _components(count, first % count, second % count)
        self._given_points, self._cells = points, cells

        # Boxes around slanted slivers would all overlap, so search where cells are about round.
        sides = np.diff(points[cells[self._owners]], axis=1).reshape(-1, corners - 1)
        _, lengths, axes = np.linalg.svd(sides, full_matrices=False)
        self._points = (points - points[cells[0, 0]]) @ (axes.T / lengths)

        # Each facet's cell, with the vertex opposite the facet first.
        self._vertices = self._points[np.column_stack([cells[self._owners, apexes], self.facets])]
        self._gradients = barycentric_gradients(self._vertices)

    def join(self, blocks: list[CellBlock]) -> list[CellBlock] | None:
        """The cells' blocks with one node for all that coincide, or None if none do."""
        if (self._keepers == np.arange(len(self._points))).all():
            return None
        self._refuse_slits()
        return [dataclasses.replace(block, nodes=self._keepers[block.nodes]) for block in blocks]

    def remaining(self, joined_cells: Indices) -> "Walls":
        """The walls after `join`, which must have removed one at every node that it merged."""
        keepers, rest = self._keepers, Walls(self._given_points, joined_cells)
        before = np.bincount(keepers[self.facets].ravel(), minlength=len(keepers))
        after = np.bincount(rest.facets.ravel(), minlength=len(keepers))
        _refuse(
            self._given_points[
                (after >= before) & (np.bincount(keepers, minlength=len(keepers)) > 1)
            ]
        )
        return rest

    def refuse_contacts(self) -> None:
        self._refuse_crossings()
        self._refuse_buried_parts()

    @cached_property
    def _keepers(self) -> Indices:
        """For each node, the first that lies in the same place on a wall."""
        heights = 1 / np.linalg.norm(self._gradients, axis=2).max(axis=1)
        reaches = np.full(len(self._points), np.inf)
        np.minimum.at(reaches, self.facets, GAP * heights[:, None])
        nodes = np.unique(self.facets)
        tree, reaches = KDTree(self._points[nodes]), reaches[nodes]
        has_twin = tree.query(tree.data, [2])[0][:, 0] <= reaches
        twins = tree.query_ball_point(tree.data[has_twin], reaches[has_twin])
        groups = _components(len(self._points), nodes[has_twin], nodes[list(map(min, twins))])
        return np.unique(groups, return_index=True)[1][groups]

    def _corner_keys(self, nodes: Indices) -> Indices:
        """For the corners of each facet, numbers that are equal for one node in one part."""
        return self._parts[self._owners, None].astype(np.int64) * len(self._points) + nodes

    def _refuse_slits(self) -> None:
        """Within one part, doubled nodes may be a seam to close or a slit to keep."""
        firsts = np.unique(self._corner_keys(self.facets), return_index=True)[1]
        merged = self._corner_keys(self._keepers[self.facets]).ravel()[firsts]
        keys, counts = np.unique(merged, return_counts=True)
        if len(doubled := keys[counts > 1] % len(self._points)):
            raise InputError(
                f"it touches itself near {format_point(self._given_points[doubled[0]])}, where it "
                "has two nodes in one place. Merge them (Coherence Mesh in Gmsh), or give the "
                "slit a width if it is meant as a wall"
            )

    def _refuse_crossings(self) -> None:
        """No copy of a facet, moved just out of its cell or just into it, may meet another cell."""
        tree, dim = BoxTree(self._points, self.facets), self.facets.shape[1]
        rims = _RIM + (1 - dim * _RIM) * np.eye(dim)
        shifts = GAP * (self._vertices[:, :1] - self._vertices[:, 1:].mean(axis=1, keepdims=True))
        probes = rims @ self._vertices[:, 1:]
        low, high = probes.min(axis=1), probes.max(axis=1)
        spans = (high - low) / 2 + np.abs(shifts[:, 0])
        for own, other in tree.candidates((low + high) / 2, np.zeros(len(low)), spans):
            is_foreign = self._owners[own] != self._owners[other]
            own, other = own[is_foreign], other[is_foreign]
            corners = self._barycentric(self._vertices[other], own)
            for side in (-1, 1):
                meets = _section_reaches_facet(corners, side * GAP)
                facets, cells = own[meets], other[meets]
                weights = self._barycentric(probes[facets] + side * shifts[facets], cells)
                facets = facets[(weights.max(axis=1) >= 0).all(axis=1)]
                _refuse(self._given_points[self.facets[facets]].mean(axis=1))

    def _barycentric(self, points: Array, facets: Indices) -> Array:
        """Of (n, k, d) points, in the cells of n facets."""
        weights = (points - self._vertices[facets, :1]) @ self._gradients[facets].swapaxes(1, 2)
        weights[..., 0] += 1
        return weights

    def _refuse_buried_parts(self) -> None:
        """Once no walls cross, one point of each closed wall tells if it is inside another part."""
        if not self._parts.any():
            return
        count, dim = self.facets.shape
        corners = np.unique(self._corner_keys(self.facets), return_inverse=True)[1].ravel()
        closed_walls = _components(count * (dim + 1), np.arange(count).repeat(dim), count + corners)
        samples = np.unique(closed_walls[:count], return_index=True)[1]
        centers, parts = (
            self._vertices[samples, 1:].mean(axis=1),
            self._parts[self._owners[samples]],
        )
        tree = BoxTree(self._points, self._cells)
        for asked, cells in tree.candidates(centers, np.zeros(len(centers))):
            vertices = self._points[self._cells[cells]]
            offsets = centers[asked] - vertices.mean(axis=1)
            weights = np.einsum("nkd,nd->nk", barycentric_gradients(vertices), offsets)
            is_inside = weights.min(axis=1) + 1 / vertices.shape[1] >= -GAP
            buried = samples[asked[is_inside & (self._parts[cells] != parts[asked])]]
            _refuse(self._given_points[self.facets[buried]].mean(axis=1))


def _section_reaches_facet(corners: Array, level: float) -> np.ndarray:
    """Whether simplices cross the plane λ₀ = `level`, and no edge of the facet there shuts out
    their section. Their corners are given in the barycentric coordinates λ of the facet's cell.
    """
    reaches = np.zeros((len(corners), corners.shape[2] - 1), bool)
    for start, end in itertools.combinations(corners.swapaxes(0, 1), 2):
        crosses = (start[:, 0] < level) != (end[:, 0] < level)
        start, side = start[crosses], end[crosses] - start[crosses]
        reaches[crosses] |= start[:, 1:] + (level - start[:, :1]) / side[:, :1] * side[:, 1:] > _RIM
    return reaches.all(axis=1)
