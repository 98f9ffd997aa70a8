"""Finite elements with a diagonal mass matrix, seen as a graph of nodes and weighted edges."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import block_bounds
from rhoflow.fem.space.distribution import Share, dealt_share, forest_share, grid_share
from rhoflow.fem.space.edge_blocks import in_blocks, order_in_runs, sum_neighbours
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.hanging import Hanging
from rhoflow.fem.space.patches import Patches, element_patches, line_patches
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.space.stiffness import assemble_edges
from rhoflow.mesh.forest import ForestMesh
from rhoflow.mesh.meshes import GridMesh


class Space:
    """A rank's nodes are its `owned` degrees of freedom, then the others of their elements.

    It has every edge that touches an owned node, so an edge between two ranks is on both, running
    the same way from its `tail` to its `head`. `labels` are the mesh's own numbers of the nodes,
    which do not depend on the ranks. Construction and all methods are collective.

    On a periodic domain even a single rank `has_ghosts`, and an edge across a seam is there twice.
    `points` beyond the seam continue their elements; `sites` are the same places inside the domain.

    In a locally refined mesh, `elements` also have `hanging` nodes, which follow the others in
    `all_points` and in what is `completed`.
    """

    def __init__(
        self, plan: Plan, comm: MPI.Intracomm, is_convolved: bool = False, needs_walls: bool = True
    ) -> None:
        self.plan, self.comm, self.dim, self.degree = plan, comm, plan.domain.dim, plan.degree
        self.is_parallel, self.periods = comm.size > 1, plan.domain.periods
        self.has_ghosts = self.is_parallel or bool(self.periods)
        is_grid = plan.domain.is_box and not plan.is_local
        self.grid = cast(GridMesh, plan.build()) if is_grid else None
        if self.grid:
            share = grid_share(comm, self.grid, is_convolved)
        else:
            share = (
                forest_share(comm, plan) if plan.is_local else dealt_share(comm, plan, needs_walls)
            )
        self.hanging = Hanging(share.hanging) if plan.is_local else None
        self.all_points = self.completed(share.points)
        self.node_count, self.cell_size = share.node_count, share.cell_size
        self.unknowns = share.unknowns or share.node_count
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
            self.patches, ends, self.weights = line_patches(self.all_points, share.lines)
        else:
            self.patches, ends, self.weights = element_patches(
                self.all_points, self.elements, self.degree
            )
        if self.hanging:
            ends, self.weights = self.hanging.tied(self.all_points, ends, self.weights)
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

    def completed(self, values: Array) -> Array:
        return self.hanging.completed(values) if self.hanging else values

    def on_elements(self, values: Array) -> Array:
        """(elements, nodes)."""
        return self.completed(values)[self.elements]

    @cached_property
    def own_elements(self) -> Indices:
        """Those that this rank counts, so that each is counted once."""
        firsts = self.elements[:, 0]
        return np.flatnonzero(
            (self.hanging.anchors[firsts] if self.hanging else firsts) < self.owned
        )

    def _summed(self, element_values: Array) -> Array:
        sums = np.bincount(self.elements.ravel(), element_values.ravel(), len(self.all_points))
        return sums.astype(float)

    def assemble(self, element_values: Array) -> Array:
        """For each owned node, the sum of its elements' (elements, nodes) contributions."""
        sums = self._summed(element_values)
        return (self.hanging.folded(sums) if self.hanging else sums)[: self.owned]

    def from_masses(self, masses: Array) -> Array:
        """The density with these (elements, nodes) masses. Those of hanging nodes are ignored,
        since some nodes would get a negative share of them."""
        volumes = self.plan.build().nodal_volumes[self.labels] if self.hanging else self.volumes
        return self.extend(self._summed(masses)[: self.owned] / volumes[: self.owned])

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

    def shortest_edge(self) -> float:
        lengths = self.edge_lengths
        return -self.max(-lengths[lengths > 0].min(initial=np.inf))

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
        if self.hanging:
            shares = cast(ForestMesh, self.plan.build()).hanging
            whole = np.concatenate(self.comm.allgather(block))
            whole[shares.shape[1] :] = shares @ whole[: shares.shape[1]]
            return self._own_block(whole)
        return self._originals.pull(block) if self.periods else block

    def density_block(self, density: Array) -> Array:
        """`to_block`, with no hanging node out of bounds. Together they keep their mass."""
        block = self.to_block(density)
        if not self.hanging:
            return block
        mesh, whole = (
            cast(ForestMesh, self.plan.build()),
            np.concatenate(self.comm.allgather(block)),
        )
        hung, volumes = (each[mesh.hanging.shape[1] :] for each in (whole, mesh.nodal_volumes))
        mass = volumes @ hung
        np.clip(hung, 0, mesh.ceiling, out=hung)
        takers = hung * (1 - hung / mesh.ceiling)
        hung += takers * np.clip((mass - volumes @ hung) / (volumes @ takers or 1), -1, 1)
        return self._own_block(whole)

    def _own_block(self, whole: Array) -> Array:
        return whole[slice(*block_bounds(len(whole), self.comm.size)[self.comm.rank :][:2])].copy()

    def from_block(self, block: Array) -> Array:
        return self.extend(self._blocks.pull(np.ascontiguousarray(block)))
