"""Dividing a mesh among the ranks. Each gets its own nodes, and every element that touches one.

Across the seam of a periodic axis, a rank may be its own neighbour. The nodes there are ghosts like
any others, placed a period away from the nodes that they copy, so every element keeps its shape.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import block_bounds, together
from rhoflow.core.quadrature import lattice
from rhoflow.fem.space.patches import cube_lines
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.space.walls import WallGeometry
from rhoflow.mesh import lobatto
from rhoflow.mesh.forest import ForestMesh
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh, windows
from rhoflow.mesh.seams import unrolled

# Under a convolution, ranks take slabs like the FFT's, so that little moves between the two.
_THINNEST_SLAB = 12  # nodes


@dataclass
class Share:
    """One rank's nodes, the `owned` ones first, in an order that keeps neighbours close."""

    labels: Indices  # the nodes' numbers in the whole mesh; beyond a seam, those of the originals
    owned: int
    points: Array
    sites: Array  # the `points` of the originals
    volumes: Array
    elements: Indices  # rows of `points`
    element_volumes: Array
    element_numbers: Indices  # in the whole mesh
    node_count: int  # this and the rest are the whole mesh's
    cell_size: float
    spacing: Array  # along each axis, between the nodes of an even lattice with as many
    walls: WallGeometry | None = None
    wall_labels: Indices | None = None  # the nodes' numbers in `walls`, in which copies differ
    # On a grid: along each axis, the owned nodes; and the nodes and cross-section of each line
    # of an element that runs that way and touches an owned node.
    spans: list[slice] | None = None
    lines: list[tuple[Indices, Array]] | None = None
    unknowns: int | None = None  # if not every node has one
    hanging: Any = None  # the values of further nodes of the `elements`, as a sparse matrix


def grid_share(comm: MPI.Intracomm, grid: GridMesh, is_convolved: bool) -> Share:
    """Each rank makes its own block; none holds the whole mesh."""
    dim, degree, ranks = grid.dim, grid.degree, np.empty(grid.dim, int)
    ranks[np.argsort(np.negative(grid.shape), kind="stable")] = MPI.Compute_dims(comm.size, dim)
    if is_convolved and grid.shape[0] > _THINNEST_SLAB * comm.size:
        ranks[:] = comm.size, *[1] * (dim - 1)
    position = np.unravel_index(comm.rank, tuple(ranks))
    spans, ranges, inner, places, weights = [], [], [], [], []
    for k, period in enumerate(grid.periods.lengths(dim)):
        count, joins = grid.shape[k], int(period > 0)
        first, stop = block_bounds(count - joins, ranks[k])[position[k] :][:2].tolist()
        low = min(max((first - 1) // degree * degree, -degree * joins), count - 1 - degree)
        high = min(max((stop - 1) // degree * degree, low) + degree + 1, count)
        turns, nodes = np.divmod(np.arange(low, high), count - joins)
        spans.append(slice(first, stop))
        ranges.append(nodes)
        inner.append(slice(first - low, stop - low))
        places.append(grid.axes[k][nodes] + period * turns)
        weights.append(
            grid.axis_weights[k][nodes] + joins * (nodes == 0) * grid.axis_weights[k][-1]
        )

    labels = reduce(np.add.outer, map(np.multiply, ranges, grid.strides))
    is_ghost = np.ones(labels.shape, bool)
    is_ghost[*inner] = False
    order, rows = is_ghost.ravel().argsort(kind="stable"), np.empty(labels.shape, np.int32)
    rows.reshape(-1)[order] = np.arange(len(order))
    lines: list[tuple[Indices, Array]] = []
    for axis in range(dim):
        across = [k for k in range(dim) if k != axis]
        columns = np.moveaxis(rows, axis, 0)[:, *(inner[k] for k in across)]
        sections = reduce(np.multiply.outer, [weights[k][inner[k]] for k in across], np.ones(1))
        runs = columns.reshape(len(columns), -1)[windows(np.arange(len(columns)), degree)]
        lines.append(
            (runs.swapaxes(1, 2).reshape(-1, degree + 1), np.tile(sections.ravel(), len(runs)))
        )
    widths = [np.diff(axis[::degree]) for axis in places]
    counts = [(count - 1) // degree for count in grid.shape]
    numbers = np.ravel_multi_index(np.ix_(*(at[:-1:degree] // degree for at in ranges)), counts)
    labels = labels.ravel()[order]
    sites = grid.node_points(labels)
    return Share(
        labels, int((~is_ghost).sum()), lattice(places)[order] if grid.periods else sites, sites,
        reduce(np.multiply.outer, weights).ravel()[order],
        windows(rows, degree), reduce(np.multiply.outer, widths).ravel(), numbers.ravel(),
        grid.node_count, grid.cell_size, np.array([np.ptp(a) / (len(a) - 1) for a in grid.axes]),
        spans=spans, lines=lines,
    )  # fmt: skip


def forest_share(comm: MPI.Intracomm, plan: Plan) -> Share:
    """Each rank builds the whole mesh, and takes a slab of its nodes."""
    mesh = plan.build()
    assert isinstance(mesh, ForestMesh)
    hanging, elements, count = mesh.hanging, mesh.elements, mesh.hanging.shape[1]
    labels, owned, part = np.arange(count), count, np.arange(len(elements))
    if comm.size > 1:
        order = _along_lines(mesh.points[:count])
        own = np.sort(order[slice(*block_bounds(count, comm.size)[comm.rank :][:2])])
        is_own, links = np.isin(labels, own), abs(hanging)
        (part,) = np.nonzero(np.r_[is_own, links @ is_own > 0][elements].any(axis=1))
        is_used = np.isin(np.arange(mesh.node_count), elements[part])
        is_ghost = (is_used[:count] | (is_used[count:] @ links > 0)) & ~is_own
        labels, owned = np.r_[own, np.flatnonzero(is_ghost)], len(own)
        (hung,) = np.nonzero(is_used[count:])
        rows = np.empty(mesh.node_count, int)
        rows[np.r_[labels, count + hung]] = np.arange(len(labels) + len(hung))
        elements, kept = rows[elements[part]], hanging[hung]
        hanging = type(kept)((kept.data, rows[kept.indices], kept.indptr), (len(hung), len(labels)))
    volumes = mesh.nodal_volumes[:count] + mesh.nodal_volumes[count:] @ mesh.hanging
    points, sizes = mesh.points[labels], mesh.element_volumes
    spacing = np.full(mesh.dim, _even_spacing(plan, sizes.sum(), count))
    return Share(
        labels, owned, points, points, volumes[labels], elements, sizes[part], part,
        mesh.node_count, mesh.cell_size, spacing, unknowns=count, hanging=hanging,
        lines=_lines(mesh, part, elements) if plan.domain.is_box else None,
    )  # fmt: skip


def _lines(mesh: ForestMesh, part: Indices, elements: Indices) -> list[tuple[Indices, Array]]:
    """Of elements that are boxes. A line that several of them share is taken once."""
    dim, size, lines = mesh.dim, mesh.degree + 1, []
    sides = np.diff(mesh.points[mesh.elements[part][:, [0, -1]]], axis=1)[:, 0]
    across = lobatto.tensor(lobatto.lobatto_rule(mesh.degree)[1], dim - 1)
    for axis in range(dim):
        nodes = elements[:, cube_lines(mesh.degree, dim)[axis]].reshape(-1, size)
        areas = np.outer(np.delete(sides, axis, axis=1).prod(axis=1), across)
        sections = np.bincount(nodes[:, 1], areas.ravel())
        examples = np.zeros(len(sections), int)
        examples[nodes[:, 1]] = np.arange(len(nodes))
        lines.append((nodes[examples[sections > 0]], sections[sections > 0]))
    return lines


def _even_spacing(plan: Plan, measure: float, cubes: float) -> float:
    return float((max(measure, plan.domain.extents.prod() / 4) / cubes) ** (1 / plan.domain.dim))


def dealt_share(comm: MPI.Intracomm, plan: Plan, needs_walls: bool) -> Share:
    """Rank 0 builds the mesh as plain arrays, and deals them out."""
    with together(comm):
        shares = _shares(plan, comm.size, needs_walls) if comm.rank == 0 else iter(())
        own = next(shares, None)
    for rank, share in enumerate(shares, 1):
        comm.send(share, rank)
    return own or comm.recv(source=0)


def _shares(plan: Plan, ranks: int, needs_walls: bool) -> Iterator[Share]:
    whole = plan.build()
    assert isinstance(whole, SimplexMesh)
    mesh, originals, sources = unrolled(whole)
    walls = WallGeometry(mesh) if mesh.dim > 1 and needs_walls else None
    volumes, dim = whole.element_volumes, mesh.dim
    cubes = (
        len(volumes) * mesh.degree**dim if mesh.degree > 1 else len(volumes) / (1, 2, 6)[dim - 1]
    )
    spacing = _even_spacing(plan, volumes.sum(), cubes)
    owners, rows = np.zeros(mesh.node_count, np.int32), np.empty(mesh.node_count, np.int32)
    if ranks > 1:
        np.maximum.at(owners, originals[whole.elements], _partition(whole, ranks)[:, None])
    owners[originals != np.arange(mesh.node_count)] = -1
    for rank in range(ranks):
        part = (owners == rank)[mesh.elements].any(axis=1)
        is_used = np.zeros(mesh.node_count, bool)
        is_used[mesh.elements[part]] = True
        own, ghosts = np.flatnonzero(owners == rank), np.flatnonzero(is_used & (owners != rank))
        labels = np.concatenate([own[_along_lines(mesh.points[own])], ghosts])
        rows[labels] = np.arange(len(labels))
        points = mesh.points[labels]
        sites = whole.points[originals[labels]] if whole.periods else points
        yield Share(
            originals[labels], len(own), points, sites, mesh.nodal_volumes[labels],
            rows[mesh.elements[part]], volumes[sources[part]], sources[part],
            whole.node_count, whole.cell_size, np.full(dim, spacing), walls, labels,
        )  # fmt: skip


def _partition(mesh: CellMesh, count: int) -> Indices:
    """Each element's rank."""
    if len(mesh.elements) < 2 * count:  # too few for a graph partitioner
        return np.arange(len(mesh.elements)) % count
    import dolfinx

    from rhoflow.fem.space.functions import vertex_cells

    name, cells = vertex_cells(mesh)
    partition = dolfinx.mesh.create_cell_partitioner(
        dolfinx.graph.partitioner_scotch(), dolfinx.mesh.GhostMode.none, 2
    )
    kinds = [dolfinx.mesh.to_type(name)]
    return partition(MPI.COMM_SELF, count, kinds, [cells.astype(np.int64).ravel()]).array.copy()


def _along_lines(points: Array) -> Indices:
    """An order of the points like that of a grid's nodes."""
    if len(points) < 2:
        return np.arange(len(points))
    lines = np.floor(points / np.ptp(points, axis=0).max() * len(points) ** (1 / points.shape[1]))
    return np.lexsort([points[:, -1], *lines.T[-2::-1]])
