"""The two kinds of measure as the solvers see them: of mass 1, and about their own mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoflow.model.checks import Array, Indices
from rhoflow.model.subdivision import reference_subdivision


def squared_norms(vectors: Array) -> Array:
    return np.einsum("...k,...k->...", vectors, vectors)


def sum_by(groups: Indices, rows: Array) -> Array:
    return np.column_stack([np.bincount(groups, column) for column in rows.T])


@dataclass
class Atoms:
    points: Array
    masses: Array

    @property
    def mean(self) -> Array:
        return self.masses @ self.points

    @property
    def second_moment(self) -> float:
        return float(self.masses @ squared_norms(self.points))

    def moved(self, origin: Array, unit: float) -> "Atoms":
        return Atoms((self.points - origin) / unit, self.masses)

    def take(self, indices: Indices) -> "Atoms":
        return Atoms(self.points[indices], self.masses[indices])

    def merged(self, groups: Indices) -> "Atoms":
        """Each group as one atom, at its barycentre."""
        masses = np.bincount(groups, self.masses).astype(float)
        return Atoms(sum_by(groups, self.points * (self.masses / masses[groups])[:, None]), masses)


@dataclass
class Pieces:
    """A density that is linear on each of a set of simplices."""

    table: Array  # (n, d + 1, d + 1): each vertex's coordinates, then the density there
    volumes: Array

    @property
    def vertices(self) -> Array:
        return self.table[:, :, :-1]

    @property
    def values(self) -> Array:
        return self.table[:, :, -1]

    @property
    def points(self) -> Array:
        return self.vertices.reshape(-1, self.vertices.shape[2])

    @cached_property
    def vertex_atoms(self) -> Atoms:
        """The mass of each piece shared among its vertices, which keeps its barycentre."""
        corners = self.values.shape[1]
        shares = self.values + (self.values @ np.ones(corners))[:, None]
        masses = shares * (self.volumes / (corners * (corners + 1)))[:, None]
        return Atoms(self.points, masses.ravel())

    @property
    def mean(self) -> Array:
        return self.vertex_atoms.mean

    @cached_property
    def box(self) -> Array:
        """The lowest and the highest corner."""
        return np.array([[axis.min(), axis.max()] for axis in self.points.T]).T.copy()

    @cached_property
    def second_moment(self) -> float:
        n, values, vertices = self.values.shape[1], self.values, self.vertices
        total, centre = values @ np.ones(n), np.einsum("nvk->nk", vertices)
        moments = np.einsum("nv,nv->n", total[:, None] + 2 * values, squared_norms(vertices))
        moments += total * squared_norms(centre)
        moments += 2 * np.einsum("nv,nvk,nk->n", values, vertices, centre)
        return float(self.volumes @ moments) / (n * (n + 1) * (n + 2))

    def moved(self, origin: Array, unit: float) -> "Pieces":
        dim = len(origin)
        table = (self.table - [*origin, 0]) / ([unit] * dim + [unit**-dim])
        return Pieces(table, self.volumes / unit**dim)

    def refined(self, count: int) -> "Pieces":
        """The same density in about `count` pieces, if that is more."""
        corners = self.values.shape[1]
        parts = max(1, round((count / len(self.table)) ** (1 / (corners - 1))))
        weights, cells = reference_subdivision(corners - 1, parts)
        table = (weights[cells] / parts @ self.table[:, None]).reshape(-1, corners, corners)
        return Pieces(table, self.volumes.repeat(len(cells)) / len(cells))


def monotone_coupling(first: Array, second: Array) -> tuple[Indices, Indices, Array]:
    """Match two lists of masses in order: an index into each, and the mass, for each part."""
    ends = [np.cumsum(masses, dtype=np.longdouble) for masses in (first, second)]
    levels = np.concatenate([[0], *ends]).clip(max=min(ends[0][-1], ends[1][-1]))
    levels.sort(kind="stable")
    masses = np.diff(levels).astype(float)
    i, j = (np.searchsorted(end, levels[:-1][masses > 0], side="right") for end in ends)
    return i, j, masses[masses > 0]


def group_equal_rows(rows: Array) -> Indices:
    """A group number for each row."""
    order, groups = np.lexsort(rows.T), np.empty(len(rows), int)
    groups[order] = np.r_[0, np.diff(rows[order], axis=0).any(axis=1).cumsum()]
    return groups
