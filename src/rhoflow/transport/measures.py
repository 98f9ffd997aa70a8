"""The two kinds of measure as the solvers see them: of mass 1, and about their own mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.mesh.subdivision import reference_subdivision


def squared_norms(vectors: Array) -> Array:
    return np.einsum("...k,...k->...", vectors, vectors)


def sum_by(groups: Indices, rows: Array) -> Array:
    return np.column_stack([np.bincount(groups, column) for column in rows.T])


@dataclass
class Atoms:
    points: Array
    masses: Array
    periods: Periods = NO_PERIODS

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def mean(self) -> Array:
        return self.masses @ self.points

    @property
    def second_moment(self) -> float:
        return float(self.masses @ squared_norms(self.points))

    def moved(self, origin: Array, unit: float) -> "Atoms":
        return Atoms((self.points - origin) / unit, self.masses)

    def take(self, indices: Indices) -> "Atoms":
        return Atoms(self.points[indices], self.masses[indices], self.periods)

    def merged(self, groups: Indices) -> "Atoms":
        """Each group as one atom, at its barycentre."""
        masses = np.bincount(groups, self.masses).astype(float)
        points = sum_by(groups, self.points * (self.masses / masses[groups])[:, None])
        return Atoms(points, masses, self.periods)


@dataclass
class Pieces:
    """A density that is linear on each of a set of simplices."""

    # (n, d + 1, d + 1): each vertex's coordinates, then the density there. In Fortran order, so
    # that NumPy's inner loops run over the pieces.
    table: Array
    volumes: Array
    periods: Periods = NO_PERIODS

    @property
    def dim(self) -> int:
        return self.table.shape[1] - 1

    @property
    def vertices(self) -> Array:
        return self.table[:, :, :-1]

    @property
    def values(self) -> Array:
        return self.table[:, :, -1]

    @cached_property
    def _averages(self) -> Array:
        return self.table.mean(axis=1)

    @property
    def centres(self) -> Array:
        return self._averages[:, :-1]

    @property
    def levels(self) -> Array:
        """The mean density on each piece."""
        return self._averages[:, -1]

    @cached_property
    def box(self) -> Array:
        """The lowest and the highest corner. They are a whole period apart."""
        box = np.array([self.vertices.min(axis=(0, 1)), self.vertices.max(axis=(0, 1))])
        for axis, low, high in self.periods.spans:
            box[:, axis] = low, high
        return box

    @property
    def reach(self) -> float:
        """A bound on the distance from the origin."""
        return float(np.linalg.norm(np.abs(self.box).max(axis=0)))

    def barycentres(self) -> Atoms:
        weighted = np.einsum("nv,nvk->nk", self.values, self.vertices)
        corners, levels = self.dim + 1, self.levels.clip(1e-300)[:, None]
        points = corners * self.centres + weighted / corners / levels
        return Atoms(points / (self.dim + 2), self.volumes * self.levels)

    @property
    def mean(self) -> Array:
        return self.barycentres().mean

    @property
    def second_moment(self) -> float:
        n, values, vertices = self.dim + 1, self.values, self.vertices
        total, centre = n * self.levels, n * self.centres
        moments = np.einsum("nv,nv->n", total[:, None] + 2 * values, squared_norms(vertices))
        moments += total * squared_norms(centre)
        moments += 2 * np.einsum("nv,nvk,nk->n", values, vertices, centre)
        return float(self.volumes @ moments) / (n * (n + 1) * (n + 2))

    def moved(self, origin: Array, unit: float) -> "Pieces":
        table = self.table - [*origin, 0]
        table /= [unit] * self.dim + [unit**-self.dim]
        return Pieces(table, self.volumes / unit**self.dim)

    def take(self, indices: Indices) -> "Pieces":
        return Pieces(self.table.T.take(indices, axis=2).T, self.volumes[indices], self.periods)

    def refined(self, count: int) -> "Pieces":
        """The same density in about `count` pieces, if that is more."""
        parts = max(1, round((count / len(self.table)) ** (1 / self.dim)))
        weights, cells = reference_subdivision(self.dim, parts)
        table = (weights[cells] / parts @ self.table[:, None]).reshape(-1, *self.table.shape[1:])
        return Pieces(np.asfortranarray(table), self.volumes.repeat(len(cells)) / len(cells))

    def scatter(self, count: int, power: float = 1) -> Atoms:
        """An even sample of the density to this power, without randomness."""
        ends, ranks = (self.volumes * self.levels**power).cumsum(), np.arange(count) + 0.5
        pieces = np.searchsorted(ends, ranks / count * ends[-1])
        cuts = np.sort(ranks[:, None] * np.sqrt([2, 3, 5][: self.dim]) % 1, axis=1)
        shares = np.diff(cuts, prepend=0, append=1)
        rows = np.einsum("nv,nvk->nk", shares, self.take(pieces).table)
        weights = rows[:, -1] ** power  # within a piece the points are uniform
        weights *= np.bincount(pieces)[pieces] / np.bincount(pieces, weights)[pieces]
        return Atoms(rows[:, :-1].copy(), weights / count, self.periods)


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
