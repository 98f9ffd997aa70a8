"""Keeping points in a domain: each goes as near to its target as the walls let it."""

import math
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_helper, kernel_inlined
from rhoflow.domains.domain import Domain
from rhoflow.mesh.simplices import simplex_volumes

_MOST_CELLS = 300_000


class Walls:
    """Those of a convex set. A point that passes a periodic seam just goes on.

    Points come with their `cells`, which only a mesh has a use for.
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain

    def enter(self, points: Array) -> tuple[Array, Indices]:
        cells = np.zeros(len(points), np.int64)
        return self.reach(points, cells), cells

    def reach(self, targets: Array, cells: Indices) -> Array:
        """It updates `cells`."""
        domain = self._domain
        if domain.is_box:
            return targets.clip(*np.where(domain.periodic, [[-np.inf], [np.inf]], domain.bounds.T))
        return domain.nearest(targets)


class MeshWalls(Walls):
    """A point walks from cell to cell for as long as that brings it nearer to its target, so it
    leaps over no hole and no slit.

    Curved cells are cut into more parts for each `level`. In 2D, their walls are then parabolas,
    since mass would linger on any flat piece that happened to face the force.
    """

    def __init__(self, domain: Domain, level: int) -> None:
        mesh: Any = domain.mesh()
        bulges = np.zeros((0, 3, 2))
        if not np.allclose(mesh.volumes, simplex_volumes(mesh.points[mesh.cells]), 1e-7, 0):
            parts = 1 + level // 2 if mesh.dim == 2 else 2 + level
            parts = min(parts, math.ceil((_MOST_CELLS / len(mesh.cells)) ** (1 / mesh.dim)))
            mesh = domain.mesh(subdivisions=parts)
            if mesh.dim == 2:
                bulges = _bulges(mesh, domain.mesh(subdivisions=2 * parts))
        self._locator, corners = mesh.locator, mesh.cells.astype(np.int64)
        starts = np.r_[0, np.bincount(corners.ravel()).cumsum()]
        stars = corners.ravel().argsort(kind="stable") // (mesh.dim + 1)
        self._mesh = mesh.points, corners, self._locator.gradients, bulges, starts, stars

    def enter(self, points: Array) -> tuple[Array, Indices]:
        cells = self._locator.find(points)[0]
        return self.reach(points, cells), cells

    def reach(self, targets: Array, cells: Indices) -> Array:
        feet = np.array(targets, order="C")
        _walk(*self._mesh, np.ascontiguousarray(targets), cells, feet, np.empty(feet.shape[1]))
        return feet


def _bulges(mesh: Any, halved: Any) -> Array:
    """(cells, 3, 2): from the middle of the edge opposite each corner to the wall, if it is one."""
    (edges, cells), bulges = mesh.boundary, np.zeros((len(mesh.cells), 3, 2))
    middles, on_walls = (
        mesh.points[edges].mean(axis=1),
        halved.points[np.unique(halved.boundary[0])],
    )
    opposite = (mesh.cells[cells, :, None] != edges[:, None]).all(axis=2).argmax(axis=1)
    bulges[cells, opposite] = on_walls[KDTree(on_walls).query(middles)[1]] - middles
    return bulges


@kernel_inlined
def _is_bent(bulges: Array, cell: int, k: int) -> bool:
    return len(bulges) > 0 and (bulges[cell, k, 0] != 0 or bulges[cell, k, 1] != 0)


@kernel_helper
def _on_arc(a: Array, b: Array, bulge: Array, target: Array) -> tuple[float, float, float]:
    """The share of the way from a to b at which a parabola is nearest, and its point there."""
    p, before = 0.5, 0.0
    for _ in range(8):
        if abs(p - before) < 1e-8:
            break
        slope = bend = speed = 0.0
        for axis in range(2):
            side = b[axis] - a[axis]
            gap = a[axis] + p * side + 4 * p * (1 - p) * bulge[axis] - target[axis]
            tangent = side + 4 * (1 - 2 * p) * bulge[axis]
            slope, speed = slope + gap * tangent, speed + tangent**2
            bend -= 8 * gap * bulge[axis]
        p, before = min(max(p - slope / max(speed + bend, speed / 100), 0.0), 1.0), p
    hump = 4 * p * (1 - p)
    return p, a[0] + p * (b[0] - a[0]) + hump * bulge[0], a[1] + p * (b[1] - a[1]) + hump * bulge[1]


@kernel_inlined
def _is_within(
    nodes: Array, corners: Indices, slopes: Array, bulges: Array, cell: int, target: Array
) -> bool:
    for k in range(len(target) + 1):
        height = 1.0 if k == 0 else 0.0
        for axis in range(len(target)):
            height += slopes[cell, k, axis] * (target[axis] - nodes[corners[cell, 0], axis])
        if _is_bent(bulges, cell, k):
            a, b = nodes[corners[cell, (k + 1) % 3]], nodes[corners[cell, (k + 2) % 3]]
            _, x, y = _on_arc(a, b, bulges[cell, k], target)
            height = slopes[cell, k, 0] * (target[0] - x) + slopes[cell, k, 1] * (target[1] - y)
        if height < 0:
            return False
    return True


@kernel_helper
def _closest(
    nodes: Array, corners: Indices, bulges: Array, cell: int, target: Array, foot: Array
) -> tuple[float, int]:
    """The squared distance to a cell's surface, and as bits the corners of the face with `foot`."""
    dim, least, face = len(target), np.inf, 0
    for i in range(dim + 1):
        for j in range(i + 1, dim + 1):
            a, b = corners[cell, i], corners[cell, j]
            if _is_bent(bulges, cell, 3 - i - j):
                p, x, y = _on_arc(nodes[a], nodes[b], bulges[cell, 3 - i - j], target)
                square = (x - target[0]) ** 2 + (y - target[1]) ** 2
                if square < least:
                    least, face, foot[0], foot[1] = square, (p < 1) << i | (p > 0) << j, x, y
                continue
            for k in range(j, dim + 1 if dim == 3 else j + 1):  # the edge, and then its triangles
                c = corners[cell, k]
                bb = bc = cc = tb = tc = 0.0
                for axis in range(dim):
                    u, v = nodes[b, axis] - nodes[a, axis], nodes[c, axis] - nodes[a, axis]
                    w = target[axis] - nodes[a, axis]
                    bb, bc, cc, tb, tc = bb + u * u, bc + u * v, cc + v * v, tb + w * u, tc + w * v
                p, q = min(max(tb / bb, 0.0), 1.0), 0.0
                if k > j:
                    area = bb * cc - bc * bc
                    p, q = (tb * cc - tc * bc) / area, (tc * bb - tb * bc) / area
                    if not (p > 0 and q > 0 and p + q < 1):
                        continue
                square = 0.0
                for axis in range(dim):
                    at = (1 - p - q) * nodes[a, axis] + p * nodes[b, axis] + q * nodes[c, axis]
                    square += (at - target[axis]) ** 2
                if square < least:
                    least, face = square, (p < 1) << i | (p > 0) << j | (q > 0) << k
                    for axis in range(dim):
                        at = nodes[a, axis]
                        foot[axis] = at + p * (nodes[b, axis] - at) + q * (nodes[c, axis] - at)
    return least, face


@kernel
def _walk(
    nodes: Array, corners: Indices, slopes: Array, bulges: Array, starts: Indices, stars: Indices,
    targets: Array, cells: Indices, feet: Array, trial: Array,
) -> None:  # fmt: skip
    """`stars` lists the cells at each node, from its entry in `starts`."""
    size = corners.shape[1]
    for i in range(len(targets)):
        target, foot, cell = targets[i], feet[i], -1
        if _is_within(nodes, corners, slopes, bulges, cells[i], target):
            continue
        least, face = _closest(nodes, corners, bulges, cells[i], target, foot)
        while cell != cells[i] and least:
            cell, shared, node = cells[i], face, 0
            for k in range(size):
                node = corners[cell, k] if shared >> k & 1 else node
            for other in stars[starts[node] : starts[node + 1]]:
                common = 0
                for k in range(size):
                    for m in range(size):
                        common |= (corners[cell, k] == corners[other, m]) << k
                if other == cell or shared & ~common:
                    continue
                square, own, nearest = 0.0, 0, target
                if not _is_within(nodes, corners, slopes, bulges, other, target):
                    square, own = _closest(nodes, corners, bulges, other, target, trial)
                    nearest = trial
                if square < least:
                    cells[i], least, face = other, square, own
                    for axis in range(size - 1):
                        foot[axis] = nearest[axis]
