"""A mesh and a density as DOLFINx objects."""

from typing import Any

import basix.ufl
import dolfinx
import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.exchange import Exchange
from rhoflow.mesh.meshes import CellMesh, GridMesh

_SIMPLICES = ("interval", "triangle", "tetrahedron")
_CUBES = ("interval", "quadrilateral", "hexahedron")


def vertex_cells(mesh: CellMesh) -> tuple[str, Indices]:
    """DOLFINx's name for the mesh's elements, and their vertices in its order."""
    if mesh.degree == 1 and not isinstance(mesh, GridMesh):
        return _SIMPLICES[mesh.dim - 1], mesh.cells
    is_far = np.arange(2**mesh.dim)[:, None] >> np.arange(mesh.dim) & 1
    strides = mesh.degree * (mesh.degree + 1) ** np.arange(mesh.dim)[::-1]
    return _CUBES[mesh.dim - 1], mesh.elements[:, is_far @ strides]


def function_space(comm: MPI.Intracomm, mesh: CellMesh | None) -> Any:
    """Collective. Only rank 0 has the `mesh`. Ranks share a layer of ghost cells."""
    name, cells = vertex_cells(mesh) if mesh else ("", np.empty(0, int))
    name, corners, dim = comm.bcast(mesh and (name, cells.shape[1], mesh.dim))
    points = mesh.points if mesh else np.empty((0, dim))
    cells = cells if mesh else np.empty((0, corners), int)
    partition = dolfinx.mesh.create_cell_partitioner(
        dolfinx.graph.partitioner_scotch(), dolfinx.mesh.GhostMode.shared_facet, 2
    )
    shape = basix.ufl.element("Lagrange", name, 1, shape=(dim,))
    made = dolfinx.mesh.create_mesh(
        comm, cells, shape, points, partition if comm.size > 1 else None
    )
    return dolfinx.fem.functionspace(made, ("Lagrange", 1))


def as_function(space: Any, block: Array) -> Any:
    """Collective. `block` is this rank's `block_bounds` share of the nodal values."""
    geometry = space.mesh.geometry
    values = Exchange(space.mesh.comm, len(block), geometry.input_global_indices).pull(block)
    function = dolfinx.fem.Function(space, name="density")
    function.x.array[space.dofmap.list] = values[geometry.dofmaps[0]]
    return function
