"""Meshes of thin plates, cut into prisms that run straight through them.

Simplices that span a thin plate are slivers. On those a function can hardly vary along the plate
without varying across it too, so diffusion along it comes out wrong until the degree is high.
"""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.blocks import Blocks, simplex_blocks
from rhoflow.mesh.curved import CurvedMesh
from rhoflow.mesh.simplices import barycentric_gradients, boundary_facets, simplex_volumes

_THIN = 0.25  # the thickness over the width of a typical cell
_FLAT = 1e-6  # of the thickness, and of the face's area


def plate_blocks(mesh: CurvedMesh) -> Blocks | None:
    """The blocks of one face, drawn out to the other. None unless the mesh is such a plate."""
    points, dim = mesh.points, mesh.dim
    thinnest = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))[1][:, 0]
    widths = np.linalg.norm(np.ptp(points[mesh.cells[:: 1 + len(mesh.cells) // 1000]], 1), axis=1)
    if dim == 1 or np.ptp(points @ thinnest) > _THIN * np.median(widths):
        return None

    facets, cells = boundary_facets(mesh.cells)
    opposite = mesh.cells[cells].sum(axis=1) - facets.sum(axis=1)
    normals = barycentric_gradients(points[np.column_stack([facets, opposite])])[:, -1]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    areas = simplex_volumes(points[facets])
    across = normals[areas.argmax()]
    heights = (points - points[facets[areas.argmax(), 0]]) @ across
    thickness = heights.max()
    is_base, is_top = (
        (np.abs(heights[facets] - level) < _FLAT * thickness).all(axis=1)
        for level in (0, thickness)
    )
    shadows = areas * np.abs(normals @ across)
    is_warped = np.abs(mesh.bulges @ across).max(initial=0) > _FLAT * thickness
    if is_warped or shadows[~is_base & ~is_top].sum() > _FLAT * shadows[is_base].sum():
        return None

    facets, cells = facets[is_base], cells[is_base]
    is_same = facets[:, :, None] == mesh.cells[cells, None]

    def place_in_facet(which: Indices, barycentric: Array) -> Array:
        return mesh.place(cells[which], np.einsum("nf,nfc->nc", barycentric, is_same[which]))

    vertices, numbers = np.unique(facets, return_inverse=True)
    face = simplex_blocks(points[vertices], numbers, place_in_facet)
    return Blocks(
        np.dstack([2 * face.corners, 2 * face.corners + 1]).reshape(-1, 2**dim),
        np.pad(face.families, [(0, 0), (0, 1)], constant_values=len(vertices)),
        np.append(face.lengths, thickness),
        lambda blocks, at: face.place(blocks, at[:, :-1]) + at[:, -1:] * thickness * across,
    )
