"""Finite elements with a diagonal mass matrix, seen as a graph of nodes and weighted edges."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import block_bounds
from rhoflow.fem.space.distribution import Share, dealt_share, grid_share
from rhoflow.fem.space.edge_blocks import in_blocks, order_in_runs, sum_neighbours
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.patches import Patches, element_patches, line_patches
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.space.stiffness import assemble_edges
from rhoflow.mesh.meshes import GridMesh


class Space:
    """A rank's nodes are its `owned` degrees of freedom, then the others of their elements.

    It has every edge that touches an owned node, so an edge between two ranks is on both, running
    the same way from its `tail` to its `head`. `labels` are the mesh's own numbers of the nodes,
    which do not depend on the ranks. Construction and all methods are collective.

    On a periodic domain even a single rank `has_ghosts`, and an edge across a seam is there twice.
    `points` beyond the seam continue their elements; `sites` are the same places inside the domain.
    """

    def __init__(
        self, plan: Plan, comm: MPI.Intracomm, is_convolved: bool = False, needs_walls: bool = True
    ) -> None:
        self.plan, self.comm, self.dim, self.degree = plan, comm, plan.domain.dim, plan.degree
        self.is_parallel, self.periods = comm.size > 1, plan.domain.periods
        self.has_ghosts = self.is_parallel or bool(self.periods)
        self.grid = cast(GridMesh, plan.build()) if plan.domain.is_box else None
        share = (
            grid_share(comm, self.grid, is_convolved)
            if self.grid
            else dealt_share(comm, plan, needs_walls)
        )
        self.node_count, self.cell_size = share.node_count, share.cell_size
        self.spacing, self.walls, self.spans = share.spacing, share.walls, share.spans
        self.labels, self.points, self.volumes = share.labels, share.points, share.volumes
        self.elements, self.element_volumes = share.elements, share.element_volumes
        self.element_numbers, self.sites = share.element_numbers, share.sites
        self.wall_labels = self.labels if share.wall_labels is None else share.wall_labels
        self.owned, self.size = share.owned, len(share.labels)
        self.global_nodes = np.arange(self.owned)
        if self.has_ghosts:
            own = self.global_nodes + (comm.exscan(self.owned) or 0)
            by_label = self.to_block(own.astype(float))
            ghosts = Exchange(comm, len(by_label), self.labels[self.owned :]).pull(by_label)
            self.global_nodes = np.concatenate([own, ghosts.astype(int)])
            self._halo = Exchange(comm, self.owned, self.global_nodes[self.owned :])

        self.patches: Patches | None = None
        if self.degree == 1:
            ends, self.weights = self._linear_edges(share)
        elif share.lines:
            self.patches, ends, self.weights = line_patches(self.points, share.lines)
        else:
            self.patches, ends, self.weights = element_patches(
                self.points, self.elements, self.degree
            )
        self.tails, self.heads = np.ascontiguousarray(ends, np.uint32)
        self.graph = in_blocks(self.tails, self.heads)

    def _linear_edges(self, share: Share) -> tuple[Indices, Array]:
        if share.lines:
            ends = np.concatenate([nodes for nodes, _ in share.lines]).T
            lengths = (self.points[ends[1]] - self.points[ends[0]]).sum(axis=1)
            weights = np.concatenate([sections for _, sections in share.lines]) / lengths
        else:
            ends, weights = assemble_edges(self.points, self.elements)
            ends = np.where(self.labels[ends[0]] < self.labels[ends[1]], ends, ends[::-1])
        (kept,) = np.nonzero(ends.min(axis=0) < self.owned)
        kept = kept[order_in_runs(*ends[:, kept])]
        return ends[:, kept], weights[kept]

    def update_ghosts(self, values: Array) -> None:
        if self.has_ghosts:
            self._halo.pull(values[: self.owned], values[self.owned :])

    def extend(self, owned_values: Array) -> Array:
        """Values at the owned nodes, followed by those of their neighbours."""
        values = np.empty((self.size, *owned_values.shape[1:]))
        values[: self.owned] = owned_values
        self.update_ghosts(values)
        return values

    @property
    def single(self) -> "Space":
        """That of one species. With `split` and `join`, one density passes for a stack of them."""
        return self

    def split(self, values: Array) -> Array:
        """(species, nodes)."""
        return values[None]

    def join(self, parts: Any) -> Array:
        return parts[0]

    def assemble(self, element_values: Array) -> Array:
        """For each owned node, the sum of its elements' (elements, nodes) contributions."""
        sums = np.bincount(self.elements.ravel(), element_values.ravel(), self.size)
        return sums[: self.owned].astype(float)

    def integrate(self, values: Array) -> float:
        return float(self.sum(self.volumes[: self.owned] @ values[: self.owned]))

    def centre(self, shares: Array) -> tuple[Array, np.ndarray]:
        """The mean of the nodes' `shares` of the mass, and its phase along each periodic axis."""
        shares, points = shares[: self.owned], self.points[: self.owned]
        phases = self.sum(shares @ self.periods.phases(points))
        return self.periods.mean_from(self.sum(shares @ points), phases), phases

    def sum(self, values: Any) -> Any:
        return self.comm.allreduce(values) if self.is_parallel else values

    def max(self, value: float) -> float:
        return self.comm.allreduce(value, MPI.MAX) if self.is_parallel else value

    def sum_neighbours(self, values: Array) -> Array:
        return sum_neighbours(self.graph, values)

    @cached_property
    def neighbour_counts(self) -> Array:
        return self.sum_neighbours(np.ones(self.size))

    @cached_property
    def edge_shares(self) -> Array:
        """An edge between two ranks counts half on each."""
        return 0.5 * (self.tails < self.owned) + 0.5 * (self.heads < self.owned)

    @cached_property
    def edge_lengths(self) -> Array:
        return np.sqrt(sum((axis[self.heads] - axis[self.tails]) ** 2 for axis in self.points.T))

    @cached_property
    def _blocks(self) -> Exchange:
        share = np.diff(block_bounds(self.node_count, self.comm.size))[self.comm.rank]
        return Exchange(self.comm, int(share), self.labels[: self.owned])

    @cached_property
    def _originals(self) -> Exchange:
        comm, bounds = self.comm, block_bounds(self.node_count, self.comm.size)
        if self.grid:
            nodes = self.grid.originals(np.arange(*bounds[comm.rank : comm.rank + 2]))
        else:  # only rank 0 builds such a mesh
            whole = None if comm.rank else self.plan.build().originals(np.arange(bounds[-1]))
            nodes = comm.scatter(None if whole is None else np.split(whole, bounds[1:-1]))
        return Exchange(comm, len(nodes), nodes)

    def to_block(self, values: Array) -> Array:
        """This rank's `block_bounds` share of nodal values in the mesh's own order."""
        block = self._blocks.push(values[: self.owned])
        return self._originals.pull(block) if self.periods else block

    def from_block(self, block: Array) -> Array:
        return self.extend(self._blocks.pull(np.ascontiguousarray(block)))
