"""From a mesh of plain arrays to a DOLFINx mesh spread over ranks."""

from functools import cache
from typing import Any

import basix.ufl
import dolfinx
import numpy as np
import ufl
from mpi4py import MPI

from rhoflow.model.checks import Array, Indices
from rhoflow.model.meshes import CellMesh, GridMesh
from rhoflow.parallel import block_bounds

_CELL_NAMES = {
    (1, 2): "interval",
    (2, 3): "triangle",
    (2, 4): "quadrilateral",
    (3, 4): "tetrahedron",
    (3, 8): "hexahedron",
}


@cache
def linear_element(dim: int, corners: int, shape: tuple[int, ...] | None = None) -> Any:
    return basix.ufl.element("Lagrange", _CELL_NAMES[dim, corners], 1, shape=shape)


def distribute_grid(comm: MPI.Intracomm, grid: GridMesh) -> Any:
    """Each rank makes its own block of cells; none holds the whole mesh."""
    ranks = np.empty(grid.dim, int)
    ranks[np.argsort(np.negative(grid.shape), kind="stable")] = MPI.Compute_dims(
        comm.size, grid.dim
    )
    position = np.unravel_index(comm.rank, tuple(ranks))
    ranges: list[Indices] = [
        np.arange(*block_bounds(count - 1, parts)[at : at + 2])
        for count, parts, at in zip(grid.shape, ranks, position, strict=True)
    ]
    cells = grid.block_cells(ranges)
    nodes = np.arange(*block_bounds(grid.node_count, comm.size)[comm.rank : comm.rank + 2])
    return _create(comm, cells, grid.node_points(nodes), np.full(len(cells), comm.rank))


def distribute_simplices(comm: MPI.Intracomm, mesh: CellMesh | None, dim: int) -> Any:
    """`mesh` is given on rank 0 alone."""
    if mesh is None:
        return _create(comm, np.empty((0, dim + 1), int), np.empty((0, dim)), np.empty(0, int))
    ranks = np.zeros(len(mesh.cells), int)
    if comm.size > 1:
        centers = sum(mesh.points[corner] for corner in mesh.cells.T)
        _bisect(np.asarray(centers), np.arange(len(ranks)), 0, comm.size, ranks)
    return _create(comm, mesh.cells, mesh.points, ranks)


def _bisect(centers: Array, cells: Indices, first: int, count: int, ranks: Indices) -> None:
    """Coordinate bisection. Box-like parts keep each rank's window of the kernel's grid small."""
    if count == 1 or len(cells) < 2:
        ranks[cells] = first
        return
    half = count // 2
    split = len(cells) * half // count
    order = centers[cells, np.ptp(centers[cells], axis=0).argmax()].argpartition(split)
    _bisect(centers, cells[order[:split]], first, half, ranks)
    _bisect(centers, cells[order[split:]], first + half, count - half, ranks)


def _create(comm: MPI.Intracomm, cells: Indices, points: Array, ranks: Indices) -> Any:
    def partitioner(*_: Any) -> Any:
        return dolfinx.graph.adjacencylist(ranks.astype(np.int32).reshape(-1, 1))._cpp_object

    dim = points.shape[1]
    element = ufl.Mesh(linear_element(dim, cells.shape[1], (dim,)))
    return dolfinx.mesh.create_mesh(
        comm, cells, element, points, partitioner if comm.size > 1 else None
    )
