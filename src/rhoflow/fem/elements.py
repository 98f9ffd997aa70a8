"""A DOLFINx mesh and its linear elements, from the ranks' shares of the cells.

`dolfinx.mesh.create_mesh` would renumber them, which on a ball takes nearly quadratic time.
"""

from functools import cache
from typing import Any

import basix.ufl
import dolfinx
import numpy as np
import ufl
from dolfinx import cpp
from mpi4py import MPI

from rhoflow.core.checks import Indices
from rhoflow.core.parallel import block_bounds
from rhoflow.fem.distribution import Share
from rhoflow.fem.exchange import Exchange

_CELL_NAMES = {
    (1, 2): "interval",
    (2, 3): "triangle",
    (2, 4): "quadrilateral",
    (3, 4): "tetrahedron",
    (3, 8): "hexahedron",
}


def linear_space(comm: MPI.Intracomm, share: Share) -> Any:
    """Collective. Vertices, geometry nodes and degrees of freedom all have the same numbers."""
    index_map, order = _number_nodes(comm, share)
    rows = np.empty(len(order), np.int32)
    rows[order] = np.arange(len(order))
    cells, dim = rows[share.cells], share.points.shape[1]
    connections = dolfinx.graph.adjacencylist(cells)._cpp_object
    cell_type, coordinates, mapping, scalar, element = _elements(dim, cells.shape[1])

    cell_map = dolfinx.common.IndexMap(comm, len(cells))
    numbers = np.arange(*cell_map.local_range)
    topology = cpp.mesh.Topology(cell_type, index_map, cell_map, connections, numbers)
    geometry = dolfinx.mesh.create_geometry(
        index_map, cells, mapping, share.points[order], share.labels[order]
    )
    mesh = dolfinx.mesh.Mesh(
        cpp.mesh.Mesh_float64(comm, topology, geometry._cpp_object), ufl.Mesh(coordinates)
    )
    dofmap = cpp.fem.DofMap(mapping.create_dof_layout(), index_map, 1, connections, 1)
    space = cpp.fem.FunctionSpace_float64(mesh._cpp_object, element._cpp_object, dofmap)
    return dolfinx.fem.FunctionSpace(mesh, scalar, space)


def _number_nodes(comm: MPI.Intracomm, share: Share) -> tuple[Any, Indices]:
    """The last rank that has a node owns it. Gives the map, and the share's nodes in order."""
    count = len(share.labels)
    if comm.size == 1:
        return dolfinx.common.IndexMap(comm, count), np.arange(count)
    block = np.diff(block_bounds(share.node_count, comm.size))[comm.rank]
    by_label = Exchange(comm, int(block), share.labels)
    owners = by_label.pull(by_label.push(np.full(count, float(comm.rank)), MPI.MAX))
    is_ghost = owners != comm.rank
    numbers = np.where(is_ghost, 0.0, (~is_ghost).cumsum() - 1)
    owned = count - int(is_ghost.sum())
    numbers[~is_ghost] += comm.exscan(owned) or 0
    ghosts = by_label.pull(by_label.push(numbers))[is_ghost].astype(np.int64)
    index_map = dolfinx.common.IndexMap(comm, owned, ghosts, owners[is_ghost].astype(np.int32), 1)
    return index_map, np.argsort(is_ghost, kind="stable")


@cache
def _elements(dim: int, corners: int) -> tuple[Any, ...]:
    name = _CELL_NAMES[dim, corners]
    cell_type, scalar = dolfinx.mesh.to_type(name), basix.ufl.element("Lagrange", name, 1)
    return (
        cell_type,
        basix.ufl.blocked_element(scalar, (dim,)),
        dolfinx.fem.coordinate_element(scalar.basix_element),
        scalar,
        dolfinx.fem.finiteelement(cell_type, scalar, np.float64),
    )
