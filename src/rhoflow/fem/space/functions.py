"""A mesh and a density as DOLFINx objects. Only rank 0 is given the mesh and the values."""

from typing import Any

import basix
import basix.ufl
import dolfinx
import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.flattening import Flattening
from rhoflow.mesh.lobatto import lobatto_rule
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import CurvedElements, SpectralMesh

_SIMPLICES = ("interval", "triangle", "tetrahedron")
_CUBES = ("interval", "quadrilateral", "hexahedron")
_LOBATTO = basix.LagrangeVariant.gll_warped


def _cell_name(mesh: CellMesh) -> str:
    return (_CUBES if isinstance(mesh, GridMesh | SpectralMesh) else _SIMPLICES)[mesh.dim - 1]


def _node_order(mesh: CellMesh, degree: int) -> Indices:
    """Which of an element's nodes DOLFINx takes, in its order. `degree` is 1 or the mesh's."""
    if not isinstance(mesh, GridMesh | SpectralMesh):
        return np.arange(mesh.dim + 1)
    cell = basix.CellType[_cell_name(mesh)]
    places = basix.create_element(basix.ElementFamily.P, cell, degree, _LOBATTO).points
    along = np.abs(places[..., None] - lobatto_rule(mesh.degree)[0]).argmin(axis=2)
    return along @ (mesh.degree + 1) ** np.arange(mesh.dim)[::-1]


def vertex_cells(mesh: CellMesh) -> tuple[str, Indices]:
    """DOLFINx's name for the mesh's elements, and their vertices in its order."""
    return _cell_name(mesh), mesh.elements[:, _node_order(mesh, 1)]


def function_space(comm: MPI.Intracomm, mesh: CellMesh | None) -> Any:
    """Collective. Ranks share a layer of ghost cells. Above degree 1, functions may jump."""
    about: Any = None
    if mesh:
        bend = mesh.degree if isinstance(mesh, CurvedElements) else 1
        points, cells = mesh.points, mesh.elements[:, _node_order(mesh, bend)]
        about = _cell_name(mesh), mesh.dim, mesh.degree, bend, cells.shape[1]
    name, dim, degree, bend, size = comm.bcast(about)
    if not mesh:
        points, cells = np.empty((0, dim)), np.empty((0, size), int)
    partition = dolfinx.mesh.create_cell_partitioner(
        dolfinx.graph.partitioner_scotch(), dolfinx.mesh.GhostMode.shared_facet, 2
    )
    shape = basix.ufl.element("Lagrange", name, bend, _LOBATTO, shape=(dim,))
    made = dolfinx.mesh.create_mesh(
        comm, cells, shape, points, partition if comm.size > 1 else None
    )
    element = basix.ufl.element("Lagrange", name, degree, _LOBATTO, discontinuous=degree > 1)
    return dolfinx.fem.functionspace(made, element)


def as_function(space: Any, mesh: CellMesh | None, values: Array) -> Any:
    """Collective. Linear cells are flat, so they make up for the mass beyond them at a wall."""
    comm, shares = space.mesh.comm, None
    wanted = comm.gather(np.array(space.mesh.topology.original_cell_index))
    if mesh:
        if isinstance(mesh, SpectralMesh):
            rows = mesh.polynomials(values)
        else:
            rows = Flattening(mesh)(values)[mesh.elements]
        shares = [rows[np.ix_(cells, _node_order(mesh, mesh.degree))] for cells in wanted]
    function = dolfinx.fem.Function(space, name="density")
    function.x.array[space.dofmap.list] = comm.scatter(shares)
    return function
