"""Dividing a mesh's cells among the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import block_bounds, together
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.walls import WallGeometry
from rhoflow.mesh.meshes import GridMesh, SimplexMesh

# Under a convolution, ranks take slabs like the FFT's, so that little moves between the two.
_THINNEST_SLAB = 12  # cells


@dataclass
class Share:
    """One rank's cells, and their nodes in an order that keeps neighbours close in memory."""

    labels: Indices  # the nodes' numbers in the whole mesh
    points: Array
    cells: Indices  # rows of `points`
    volumes: Array
    node_count: int  # this and the rest are the whole mesh's
    cell_size: float
    walls: WallGeometry | None = None


def grid_share(comm: MPI.Intracomm, grid: GridMesh, is_convolved: bool) -> Share:
    """Each rank makes its own block of cells; none holds the whole mesh."""
    ranks = np.empty(grid.dim, int)
    ranks[np.argsort(np.negative(grid.shape), kind="stable")] = MPI.Compute_dims(
        comm.size, grid.dim
    )
    if is_convolved and grid.shape[0] > _THINNEST_SLAB * comm.size:
        ranks[:] = comm.size, *[1] * (grid.dim - 1)
    position = np.unravel_index(comm.rank, tuple(ranks))
    spans = [
        block_bounds(count - 1, parts)[at : at + 2]
        for count, parts, at in zip(grid.shape, ranks, position, strict=True)
    ]
    whole = grid.node_count, grid.cell_size
    if any(first == last for first, last in spans):
        cells = np.empty((0, 2**grid.dim), int)
        return Share(np.empty(0, int), np.empty((0, grid.dim)), cells, np.empty(0), *whole)
    ranges = [np.arange(first, last + 1) for first, last in spans]
    block = GridMesh(list(map(np.take, grid.axes, ranges)))
    labels = reduce(np.add.outer, map(np.multiply, ranges, grid.strides)).ravel()
    return Share(labels, block.points, block.cells, block.volumes, *whole)


def dealt_share(comm: MPI.Intracomm, plan: MeshPlan, is_convolved: bool) -> Share:
    """Rank 0 builds the mesh as plain arrays, deals them out, and drops them."""
    with together(comm):
        shares = _shares(plan, comm.size, is_convolved) if comm.rank == 0 else iter(())
        own = next(shares, None)
    for rank, share in enumerate(shares, 1):
        comm.send(share, rank)
    return own or comm.recv(source=0)


def _shares(plan: MeshPlan, ranks: int, is_convolved: bool) -> Iterator[Share]:
    built = plan.build()
    mesh = built if isinstance(built, SimplexMesh) else SimplexMesh(built.points, built.cells)
    walls = WallGeometry(mesh) if mesh.dim > 1 else None
    rows = np.empty(mesh.node_count, np.int32)
    for part in _parts(mesh, ranks, is_convolved):
        cells, is_used = mesh.cells[part], np.zeros(mesh.node_count, bool)
        is_used[cells] = True
        (labels,) = np.nonzero(is_used)
        labels = labels[_along_lines(mesh.points[labels])]
        rows[labels] = np.arange(len(labels))
        yield Share(
            labels, mesh.points[labels], rows[cells], mesh.volumes[part],
            mesh.node_count, mesh.cell_size, walls,
        )  # fmt: skip


def _along_lines(points: Array) -> Indices:
    """An order of the points like that of a grid's nodes."""
    if not len(points):
        return np.empty(0, int)
    lines = np.floor(points / np.ptp(points, axis=0).max() * len(points) ** (1 / points.shape[1]))
    return np.lexsort([points[:, -1], *lines.T[-2::-1]])


def _parts(mesh: SimplexMesh, count: int, is_convolved: bool) -> list[Indices] | list[slice]:
    if count == 1:
        return [slice(None)]
    coordinates = (mesh.points - mesh.points[0]).T.astype(np.float32)
    extents = np.ptp(coordinates, axis=1).astype(float)
    across = extents[0] * (mesh.node_count / extents.prod()) ** (1 / mesh.dim)
    if is_convolved and across > _THINNEST_SLAB * count:
        coordinates = coordinates[:1]
    centers = np.array([sum(axis[corner] for corner in mesh.cells.T) for axis in coordinates])
    return list(map(np.sort, _bisect(centers, np.arange(len(mesh.cells)), count)))


def _bisect(centers: Array, cells: Indices, count: int) -> list[Indices]:
    """Coordinate bisection. Box-like parts keep each rank's window of the kernel's grid small."""
    if count == 1 or len(cells) < 2:
        return [cells, *[cells[:0]] * (count - 1)]
    half = count // 2
    split = len(cells) * half // count
    # Of nearly equal sides the first, along which the kernel's grid is cut too.
    sides = np.array([np.ptp(axis[cells]) for axis in centers])
    cells = cells[centers[(sides >= 0.9 * sides.max()).argmax(), cells].argpartition(split)]
    return _bisect(centers, cells[:split], half) + _bisect(centers, cells[split:], count - half)
