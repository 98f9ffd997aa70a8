"""Laguerre cells in 2D and 3D, and exact integrals of a piecewise-linear density over them.

Site i's cell is where |x − y_i|² − ψ_i is least.
"""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.transport.measures import Atoms, Pieces, squared_norms
from rhoflow.transport.sweeps import build_cells, integrate_pieces
from rhoflow.transport.tree import MAX_DEPTH, build_tree, cheapest


@dataclass
class Integrals:
    moments: Array  # (sites, 2 + d): ∫ρ, ∫|x − y|²ρ and ∫(x − y)ρ over the cell of each site y
    faces: Array  # ∫ρ over the face towards each of `Cells.neighbours`

    @property
    def masses(self) -> Array:
        return self.moments[:, 0]

    @property
    def costs(self) -> Array:
        return self.moments[:, 1]

    @property
    def offsets(self) -> Array:
        """From each site to its cell's barycentre."""
        return self.moments[:, 2:] / self.masses.clip(1e-300)[:, None]

    @property
    def variances(self) -> Array:
        """∫ρ times the squared distance from the barycentre, for each cell."""
        return (self.costs - self.masses * squared_norms(self.offsets)).clip(0)


@dataclass
class Cells:
    sites: Array
    potentials: Array
    starts: Indices  # site i's neighbours are neighbours[starts[i]:starts[i + 1]]
    neighbours: Indices
    uniform: Integrals  # of density 1 on the box
    vertices: Array  # of all cells, each listed once but for ties
    lowest: Array  # the least |x − y|² − ψ at each vertex

    @property
    def is_empty(self) -> np.ndarray:
        return self.uniform.masses == 0

    def links(self) -> tuple[Indices, Indices, Indices, Array]:
        """Each face once: its place among `neighbours`, its two sites, and their distance."""
        i, j = np.repeat(np.arange(len(self.sites)), np.diff(self.starts)), self.neighbours
        (once,) = np.nonzero(i < j)
        i, j = i[once], j[once]
        gaps = np.sqrt(squared_norms(self.sites.take(i, axis=0) - self.sites.take(j, axis=0)))
        return once, i, j, gaps

    def opened_potentials(self) -> Array:
        """The potentials, with those of empty cells raised until the cells are about to open."""
        potentials, hidden = self.potentials.copy(), self.is_empty
        if hidden.any():
            raised = cheapest(self.sites[hidden], self.vertices, self.lowest, 1)[1]
            potentials[hidden] = raised[:, 0]
        return potentials

    def integrate(self, density: Pieces) -> Integrals:
        return self.sweep(density, room=0)[0]

    def fragments(self, density: Pieces, masses: Array) -> tuple[Indices, Atoms]:
        """Each intersection of a piece with a cell: the cell, and its share of the cell's mass."""
        count = self.sweep(density, room=0)[1]
        owners, moments = self.sweep(density, room=count)[2:]
        (real,) = np.nonzero((moments[:, 0] > 1e-30) & (masses[owners] > 0))
        owners, parts = owners[real], Integrals(moments[real], np.empty(0))
        shares = parts.masses / np.bincount(owners, parts.masses)[owners]
        return owners, Atoms(self.sites[owners] + parts.offsets, shares * masses[owners])

    def sweep(self, density: Pieces, room: int) -> tuple[Integrals, int, Indices, Array]:
        count, dim = self.sites.shape
        integrals = Integrals(np.zeros((count, 2 + dim)), np.zeros(len(self.neighbours)))
        owners, fragments = np.zeros(room, int), np.zeros((room, 2 + dim))
        found = integrate_pieces(
            np.ascontiguousarray(density.table.T), self.sites, self.potentials,
            self.starts, self.neighbours,
            integrals.moments, integrals.faces, owners, fragments,
            *_workspace(count, dim), np.empty(count, int), tuple(range(dim)),
        )  # fmt: skip
        return integrals, found, owners, fragments


def find_cells(sites: Array, potentials: Array, box: Array, hint: Cells | None = None) -> Cells:
    """The cells within a (2, d) box. It saves time if `hint` has similar neighbours."""
    count, dim = sites.shape
    tree, starts = build_tree(sites, potentials), np.zeros(count + 1, int)
    hints = (hint.starts, hint.neighbours) if hint else (starts.copy(), starts[:0])
    room, found = 7 * (dim - 1) ** 2 * count, -1
    while found < 0:
        neighbours, moments, faces = np.empty(room, int), np.zeros((count, 2 + dim)), np.zeros(room)
        vertices, lowest = np.empty((room, dim)), np.empty(room)
        found = build_cells(
            sites, potentials, tree, box, *hints, starts, neighbours, moments, faces,
            vertices, lowest, *_workspace(count, dim), np.empty(count, int),
            np.empty(MAX_DEPTH, int), tuple(range(dim)),
        )  # fmt: skip
        room *= 2
    neighbours, uniform = neighbours[: starts[-1]], Integrals(moments, faces[: starts[-1]])
    return Cells(sites, potentials, starts, neighbours, uniform, vertices[:found], lowest[:found])


def _workspace(count: int, dim: int) -> tuple[Array, Indices, Indices]:
    """Room for a polytope with a face for every site, in mid-clip, and a mark for each site."""
    room = 8 * (count + 8)
    return np.empty((room, dim + 2)), np.empty((room, 2, dim), int), np.full(count, -1)
