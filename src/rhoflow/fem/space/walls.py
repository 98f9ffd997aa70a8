"""The faces and ridges of a simplex mesh's boundary, as meshes for mass to slide on."""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.stiffness import assemble_edges
from rhoflow.mesh.meshes import SimplexMesh
from rhoflow.mesh.simplices import barycentric_gradients, facets_of, match_facets, simplex_volumes

RIDGE_ANGLE = np.radians(20)


@dataclass
class Stratum:
    """The walls, or the ridges. Nodes are named by the mesh's own numbers."""

    nodes: Indices
    thickness: Array  # each node's volume over its measure within the stratum
    edges: Indices  # (2, n), lower node first
    weights: Array
    exit_nodes: Indices  # a node and
    exits: Array  # a unit direction in which its mass may leave the stratum


class WallGeometry:
    def __init__(self, mesh: SimplexMesh) -> None:
        (facets, cells), self.node_count = mesh.boundary, mesh.node_count
        opposite = mesh.cells[cells].sum(axis=1) - facets.sum(axis=1)
        normals = _directions_off(mesh.points[facets], mesh.points[opposite])
        nodal_normals = np.zeros_like(mesh.points)
        np.add.at(nodal_normals, facets, normals[:, None])
        nodes = np.unique(facets)
        self.strata = [_stratum(mesh, facets, nodes, _unit(nodal_normals[nodes]))]
        if mesh.dim == 3:
            self.strata.append(_ridges(mesh, facets, normals))


def _ridges(mesh: SimplexMesh, facets: Indices, normals: Array) -> Stratum:
    """Edges where two faces meet in a valley, so that mass can gather on them."""
    sides = facets_of(facets)
    across = _directions_off(mesh.points[sides], mesh.points[facets.T.ravel()])
    _, one, other = match_facets(sides)
    rises = (across[one] * normals[other % len(facets)]).sum(axis=1) > 0
    is_ridge = rises & ((across[one] * across[other]).sum(axis=1) > -np.cos(RIDGE_ANGLE))
    both = np.concatenate([one[is_ridge], other[is_ridge]])
    return _stratum(mesh, sides[one[is_ridge]], sides[both].ravel(), across[both].repeat(2, axis=0))


def _stratum(mesh: SimplexMesh, cells: Indices, exit_nodes: Indices, exits: Array) -> Stratum:
    corners = cells.shape[1]
    nodes, places = np.unique(cells.ravel(), return_inverse=True)
    measures = np.bincount(places, simplex_volumes(mesh.points[cells]).repeat(corners) / corners)
    thickness = mesh.nodal_volumes[nodes] / measures
    return Stratum(nodes, thickness, *assemble_edges(mesh.points, cells), exit_nodes, exits)


def _directions_off(simplices: Array, points: Array) -> Array:
    """Unit vectors at right angles to each simplex, towards the point."""
    return _unit(barycentric_gradients(np.hstack([simplices, points[:, None]]))[:, -1])


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)
