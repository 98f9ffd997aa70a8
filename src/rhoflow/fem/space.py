"""Linear elements with lumped mass on a distributed mesh, seen as a graph of nodes and edges."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import dolfinx
import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from rhoflow.fem.distribution import distribute_grid, distribute_simplices, linear_element
from rhoflow.fem.exchange import Exchange
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.stiffness import assemble_edges
from rhoflow.fem.walls import WallGeometry
from rhoflow.model.box import Box
from rhoflow.model.checks import Array, Indices
from rhoflow.model.meshes import GridMesh, SimplexMesh
from rhoflow.parallel import block_bounds, together


class Space:
    """A rank's nodes are its `owned` degrees of freedom, then their neighbours on other ranks.

    It has every edge that touches an owned node, with the full weight, so an edge between two ranks
    is on both. An edge runs from its `tail` to its `head` in the order of the mesh's own numbering,
    `labels`, which does not depend on the ranks. Construction and all methods are collective.
    """

    def __init__(self, plan: MeshPlan, comm: MPI.Intracomm) -> None:
        self.plan, self.comm, self.dim = plan, comm, plan.domain.dim
        self.is_parallel = comm.size > 1
        with together(comm):
            source = plan.build() if comm.rank == 0 or isinstance(plan.domain, Box) else None
        self.grid = (
            source if isinstance(plan.domain, Box) and isinstance(source, GridMesh) else None
        )
        if self.grid:
            self.mesh = distribute_grid(comm, self.grid)
        else:
            self.mesh = distribute_simplices(comm, source, self.dim)
        geometry = self.mesh.geometry
        self.cells: Indices = geometry.dofmaps[0]  # this rank's, as rows of `cell_points`
        self.cell_points: Array = geometry.x[:, : self.dim]
        self.cell_labels: Indices = np.asarray(geometry.input_global_indices)
        self.function_space = dolfinx.fem.functionspace(
            self.mesh, linear_element(self.dim, self.cells.shape[1])
        )
        self.node_count, self.cell_size = comm.bcast(
            source and (source.node_count, source.cell_size)
        )

        dofmap = self.function_space.dofmap
        self.owned: int = dofmap.index_map.size_local
        self.first: int = dofmap.index_map.local_range[0]
        dofs = np.empty(len(self.cell_points), np.int32)
        dofs[self.cells] = dofmap.list
        global_dofs = dofmap.index_map.local_to_global(dofs)
        self._assembly = Exchange(comm, self.owned, global_dofs)
        self._connect(global_dofs, dofs)

        if self.grid:
            sides = self.cell_points[self.cells[:, -1]] - self.cell_points[self.cells[:, 0]]
            self.cell_volumes: Array = sides.prod(axis=1)
        else:
            whole = source.volumes if source else np.empty(0)
            wanted = np.asarray(self.mesh.topology.original_cell_index)
            self.cell_volumes = Exchange(comm, len(whole), wanted).pull(whole)
        corners = self.cells.shape[1]
        self.volumes = self.extend(self.assemble(np.repeat(self.cell_volumes / corners, corners)))
        walls = WallGeometry(source) if isinstance(source, SimplexMesh) and self.dim > 1 else None
        self.walls: WallGeometry | None = comm.bcast(walls)

    def _connect(self, global_dofs: Indices, dofs: Indices) -> None:
        """Sum the edges' weights over ranks, and find the neighbours of the owned nodes."""
        ends, weights = assemble_edges(self.cell_points, self.cells, is_box=bool(self.grid))
        if self.is_parallel:
            ends, weights = self._complete_rows(global_dofs[ends], weights)
        else:
            ends = global_dofs[ends]
        is_remote = (ends < self.first) | (ends >= self.first + self.owned)
        ghosts, places = np.unique(ends[is_remote], return_inverse=True)
        ends = ends - self.first
        ends[is_remote] = self.owned + places
        self.size = self.owned + len(ghosts)
        self.global_nodes = np.concatenate([self.first + np.arange(self.owned), ghosts])
        self._halo = Exchange(self.comm, self.owned, ghosts)

        rows = np.argsort(dofs)[: self.owned]
        self.points = self.extend(self.cell_points[rows])
        self.labels = self.extend(self.cell_labels[rows].astype(float)).astype(np.int64)
        ends = np.where(self.labels[ends[0]] < self.labels[ends[1]], ends, ends[::-1])
        self.tails, self.heads = np.ascontiguousarray(ends, np.uint32)
        self.weights: Array = weights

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
        return self._assembly.push(sums.astype(float))

    def cell_chunks(self, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, len(self.cells), max(size, 1)))

    def sum(self, values: Any) -> Any:
        return self.comm.allreduce(values) if self.is_parallel else values

    def max(self, value: float) -> float:
        return self.comm.allreduce(value, MPI.MAX) if self.is_parallel else value

    @cached_property
    def edge_shares(self) -> Array:
        """An edge between two ranks counts half on each."""
        return np.where(np.maximum(self.tails, self.heads) < self.owned, 1.0, 0.5)

    @cached_property
    def edge_vectors(self) -> Array:
        return self.points[self.heads] - self.points[self.tails]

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
