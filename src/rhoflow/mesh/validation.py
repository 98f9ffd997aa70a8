"""Refusing meshes that do not describe a domain."""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.messages import format_point
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.simplices import facets_of, row_keys, signed_volumes

_NOT_FLAT = {
    1: "its cells are lines that do not run along one axis. If they bound a surface, add a "
    "Physical Surface: Gmsh saves only the physical groups",
    2: "it is a surface that is not flat, or not parallel to a coordinate plane. If it bounds a "
    "volume, mesh that in 3D and add a Physical Volume",
}


def refuse_cells(is_bad: np.ndarray, points: Array, cells: Indices, fault: str) -> None:
    if is_bad.any():
        where = format_point(points[cells[is_bad.argmax()]].mean(axis=0))
        raise InputError(f"{fault} near {where}, {is_bad.sum():,} in all")


def flat_coordinates(points: Array, blocks: list[CellBlock]) -> Array:
    """The nodes without the coordinates that are the same all over the mesh."""
    is_used, dim = np.zeros(len(points), bool), blocks[0].shape.dim
    for block in blocks:
        if block.nodes.min() < 0 or block.nodes.max() >= len(points):
            raise InputError("a cell refers to a node that is not listed")
        is_used[block.nodes] = True
    if not (np.abs(points[is_used]) < 1e50).all():
        raise InputError("a node's coordinate is NaN, infinite or above 1e50")
    extents = np.ptp(points[is_used], axis=0)
    if len(extents) < dim:
        raise InputError(f"its cells are {dim}D, but its nodes have {len(extents)} coordinate(s)")
    widest = np.argsort(-extents, kind="stable")
    if (extents[widest[dim:]] > 1e-7 * extents.max()).any():
        raise InputError(_NOT_FLAT[dim])
    return np.ascontiguousarray(points[:, np.sort(widest[:dim])])


def check_cells(points: Array, cells: Indices) -> int:
    """Refuse flat and overlapping simplices, in any orientation. Returns the number of facets."""
    cells, dim = np.sort(cells, axis=1), points.shape[1]
    vertices = points[cells]
    volumes = signed_volumes(vertices)
    widths = np.abs(vertices[:, 1:] - vertices[:, :1]).max(axis=(1, 2))
    round_off = 1e-13 * widths + 4e-16 * np.abs(vertices[:, 0]).max(axis=1)
    is_flat = np.abs(volumes) <= round_off * widths ** (dim - 1)
    refuse_cells(is_flat, points, cells, "it has degenerate cells, of zero measure,")

    # Each facet may have one cell on either side.
    sides = np.concatenate([(volumes > 0) ^ (k % 2 == 1) for k in range(dim + 1)])
    keys = 2 * row_keys(facets_of(cells)) + sides
    ordered = np.sort(keys)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        overlaps = np.isin(keys, repeated).reshape(dim + 1, -1).any(axis=0)
        refuse_cells(overlaps, points, cells, "it has tangled, overlapping or badly warped cells")
    return 1 + int(np.count_nonzero(np.diff(ordered // 2)))
