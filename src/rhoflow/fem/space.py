"""Linear elements with lumped mass on a distributed mesh, seen as a graph of nodes and edges."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import dolfinx
import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import block_bounds
from rhoflow.domains.box import Box
from rhoflow.fem.distribution import dealt_share, grid_share
from rhoflow.fem.edge_blocks import in_blocks, order_in_runs, sum_neighbours
from rhoflow.fem.elements import linear_space
from rhoflow.fem.exchange import Exchange
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.stiffness import assemble_edges
from rhoflow.mesh.meshes import GridMesh


class Space:
    """A rank's nodes are its `owned` degrees of freedom, then their neighbours on other ranks.

    It has every edge that touches an owned node, with the full weight, so an edge between two ranks
    is on both. An edge runs from its `tail` to its `head` in the order of the mesh's own numbering,
    `labels`, which does not depend on the ranks. Construction and all methods are collective.
    """

    def __init__(self, plan: MeshPlan, comm: MPI.Intracomm, is_convolved: bool = False) -> None:
        self.plan, self.comm, self.dim = plan, comm, plan.domain.dim
        self.is_parallel = comm.size > 1
        self.grid = cast(GridMesh, plan.build()) if isinstance(plan.domain, Box) else None
        share = (
            grid_share(comm, self.grid, is_convolved)
            if self.grid
            else dealt_share(comm, plan, is_convolved)
        )
        self.node_count, self.cell_size, self.walls = share.node_count, share.cell_size, share.walls
        self.cell_volumes = share.volumes
        self.function_space = linear_space(comm, share)
        del share

        geometry = self.function_space.mesh.geometry
        self.cells: Indices = geometry.dofmaps[0]  # this rank's, as rows of `cell_points`
        self.cell_points: Array = geometry.x[:, : self.dim]
        index_map = self.function_space.dofmap.index_map
        self.owned: int = index_map.size_local
        self.first: int = index_map.local_range[0]
        self._assembly = Exchange(comm, self.owned, index_map.ghosts)
        self._connect(index_map.ghosts, np.asarray(geometry.input_global_indices))
        corners = self.cells.shape[1]
        self.volumes = self.extend(self.assemble(np.repeat(self.cell_volumes / corners, corners)))

    def _connect(self, cell_ghosts: Indices, labels: Indices) -> None:
        """Sum the edges' weights over ranks, and find the neighbours of the owned nodes."""
        ends, weights = assemble_edges(self.cell_points, self.cells, is_box=bool(self.grid))
        if self.is_parallel:
            numbers = np.concatenate([self.first + np.arange(self.owned), cell_ghosts])
            ends, weights = self._complete_rows(numbers[ends], weights)
        is_remote = (ends < self.first) | (ends >= self.first + self.owned)
        ghosts, places = np.unique(ends[is_remote], return_inverse=True)
        ends = ends - self.first
        ends[is_remote] = self.owned + places
        self.size = self.owned + len(ghosts)
        self.global_nodes = np.concatenate([self.first + np.arange(self.owned), ghosts])
        self._halo = Exchange(self.comm, self.owned, ghosts)

        self.points = self.extend(self.cell_points[: self.owned])
        self.labels = self.extend(labels[: self.owned].astype(float)).astype(np.int64)
        ends = np.where(self.labels[ends[0]] < self.labels[ends[1]], ends, ends[::-1])
        order = order_in_runs(*ends)
        self.tails, self.heads = ends.astype(np.uint32).take(order, axis=1)
        self.weights: Array = weights[order]
        self.graph = in_blocks(self.tails, self.heads)

    def _complete_rows(self, ends: Indices, weights: Array) -> tuple[Indices, Array]:
        matrix = PETSc.Mat().createAIJ(((self.owned, None),) * 2, comm=self.comm)
        matrix.setPreallocationCOO(
            *(pair.ravel().astype(PETSc.IntType) for pair in (ends, ends[::-1]))
        )
        matrix.setValuesCOO(np.tile(weights, 2))
        starts, columns, weights = matrix.getValuesCSR()
        matrix.destroy()
        rows = self.first + np.repeat(np.arange(self.owned), np.diff(starts))
        once = (columns > rows) | (columns < self.first)
        return np.array([rows[once], columns[once]]), weights[once]

    def update_ghosts(self, values: Array) -> None:
        if self.is_parallel:
            self._halo.pull(values[: self.owned], values[self.owned :])

    def extend(self, owned_values: Array) -> Array:
        """Values at the owned nodes, followed by those of their neighbours."""
        values = np.empty((self.size, *owned_values.shape[1:]))
        values[: self.owned] = owned_values
        self.update_ghosts(values)
        return values

    def assemble(self, corner_values: Array) -> Array:
        """For each owned node, the sum of its cells' (cells, corners) contributions."""
        sums = np.bincount(self.cells.ravel(), corner_values.ravel(), len(self.cell_points))
        return sums[: self.owned] + self._assembly.push(sums[self.owned :].astype(float))

    def cell_chunks(self, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, len(self.cells), max(size, 1)))

    def sum(self, values: Any) -> Any:
        return self.comm.allreduce(values) if self.is_parallel else values

    def max(self, value: float) -> float:
        return self.comm.allreduce(value, MPI.MAX) if self.is_parallel else value

    def sum_neighbours(self, values: Array) -> Array:
        return sum_neighbours(self.graph, values)

    @cached_property
    def degrees(self) -> Array:
        return self.sum_neighbours(np.ones(self.size))

    @cached_property
    def edge_shares(self) -> Array:
        """An edge between two ranks counts half on each."""
        return np.where(np.maximum(self.tails, self.heads) < self.owned, 1.0, 0.5)

    @cached_property
    def edge_lengths(self) -> Array:
        return np.sqrt(sum((axis[self.heads] - axis[self.tails]) ** 2 for axis in self.points.T))

    @cached_property
    def _blocks(self) -> Exchange:
        share = np.diff(block_bounds(self.node_count, self.comm.size))[self.comm.rank]
        return Exchange(self.comm, int(share), self.labels[: self.owned])

    def to_block(self, values: Array) -> Array:
        """This rank's `block_bounds` share of nodal values in the mesh's own order."""
        return self._blocks.push(values[: self.owned])

    def from_block(self, block: Array) -> Array:
        return self.extend(self._blocks.pull(np.ascontiguousarray(block)))

    def function(self, values: Array) -> Any:
        function = dolfinx.fem.Function(self.function_space, name="density")
        function.x.array[: self.owned] = values[: self.owned]
        function.x.scatter_forward()
        return function
