"""A mesh and a density as DOLFINx objects. Only rank 0 is given the mesh and the values."""

import gc
from contextlib import ExitStack
from functools import reduce
from typing import Any

import basix
import basix.ufl
import dolfinx
import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.mesh.flattening import Flattening
from rhoflow.mesh.lobatto import lobatto_rule
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import CurvedElements, SpectralMesh

_SIMPLICES = ("interval", "triangle", "tetrahedron")
_CUBES = ("interval", "quadrilateral", "hexahedron")
_LOBATTO = basix.LagrangeVariant.gll_warped
_COMMUNICATORS = 32  # more than DOLFINx takes while it makes a mesh and a space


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


def _joined_at_corners(mesh: CellMesh) -> tuple[Array, Indices]:
    """The points and elements, with a node shared exactly where its edge or face is. DOLFINx
    assumes that, and a node in the middle of a large element's edge may be a small one's corner.

    Each corner gets a random name, and each node the multilinear blend of its element's names.
    """
    degree, dim = mesh.degree, mesh.dim
    steps = np.arange(degree + 1, dtype=np.uint64)
    blends = reduce(np.kron, [np.array([steps[::-1], steps])] * dim)
    names = np.random.default_rng(0).integers(2**64, size=mesh.node_count, dtype=np.uint64)
    keys = names[mesh.elements[:, blends.argmax(axis=1)]] @ blends
    _, firsts, nodes = np.unique(keys, return_index=True, return_inverse=True)
    return mesh.points[mesh.elements.flat[firsts]], nodes.reshape(mesh.elements.shape)


def _require_communicators(comm: MPI.Intracomm) -> None:
    """Collective. DOLFINx would abort the whole job if it ran out of them."""
    for _ in range(2):
        try:
            with ExitStack() as stack:
                for _ in range(_COMMUNICATORS):
                    stack.callback(comm.Dup().Free)
            return
        except MPI.Exception:
            gc.collect()
    raise InputError(
        "MPI has no communicators left for another DOLFINx mesh. Each function keeps its mesh, and "
        "each saved time may have its own, so keep fewer functions at once"
    )


def function_space(comm: MPI.Intracomm, mesh: CellMesh | None) -> Any:
    """Collective. Ranks share a layer of ghost cells. Above degree 1, functions may jump."""
    _require_communicators(comm)
    about: Any = None
    if mesh:
        bend = mesh.degree if isinstance(mesh, CurvedElements) else 1
        points, elements = _joined_at_corners(mesh) if bend > 1 else (mesh.points, mesh.elements)
        cells = elements[:, _node_order(mesh, bend)]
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
