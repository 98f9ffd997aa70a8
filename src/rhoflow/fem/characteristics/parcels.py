"""The start, cut into parcels. Each becomes 2^d points with its mass, mean and covariance.

A parcel is a set of *atoms*, which are small curved cubes on which the start is resolved. So it may
be far larger than a cell of a mesh file, or far smaller.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import interval_rule
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields import survey
from rhoflow.fields.survey import POINTS_AT_ONCE, Cells, Shape
from rhoflow.mesh import lobatto
from rhoflow.mesh.simplices import determinants
from rhoflow.model.flow import Start

_NEGLIGIBLE = 1e-15  # of the mass, in one atom
_WIDE = 0.4  # of a parcel's variance along an axis: an atom with more spans over half the parcel
_NUDGE = 1e-6


def signs(dim: int) -> Array:
    """(2^d, d): where a parcel's points lie in its frame."""
    return np.array(list(itertools.product((-1.0, 1.0), repeat=dim)))


class Atoms(NamedTuple):
    owners: Indices  # with the next two, as in `Cells`
    lows: Array
    widths: Array
    masses: Array
    means: Array
    covariances: Array
    sides: Array  # (atoms, d, d): a column for each axis of the cube

    @property
    def cells(self) -> Cells:
        return Cells(*self[:3])

    def take(self, chosen: Indices | np.ndarray) -> "Atoms":
        return Atoms._make(part[chosen] for part in self)


def _joined(parts: list[Atoms]) -> Atoms:
    return Atoms(*map(np.concatenate, zip(*parts, strict=True)))


def _atoms(cells: Cells, points: Array, loads: Array) -> Atoms:
    """From the mass at each point of a lattice on each cell."""
    dim, masses = points.shape[2], loads.sum(axis=1)
    shares = loads / (masses[:, None] + 1e-300)
    means = (shares[:, None] @ points)[:, 0]
    offsets, count = points - means[:, None], round(points.shape[1] ** (1 / dim))
    ends = (count - 1) * count ** np.arange(dim)[::-1]
    sides = (points[:, ends] - points[:, :1] + points[:, -1:] - points[:, -1 - ends]) / 2
    covariances = (shares[:, None] * offsets.mT) @ offsets + 1e-9 * sides.mT @ sides
    return Atoms(*cells, masses, means, covariances, sides.mT)


def _variance_error(atoms: Atoms, errors: Array) -> float:
    """Relative, from the errors of the atoms' masses."""
    mean = atoms.masses @ atoms.means / (atoms.masses.sum() + 1e-300)
    squares = ((atoms.means - mean) ** 2).sum(axis=1) + np.trace(atoms.covariances, 0, 1, 2)
    return float(np.linalg.norm(errors * squares) / (atoms.masses @ squares + 1e-300))


class Source:
    """The start on unit cubes: the domain's blocks, or the simplices of an earlier result, whose
    piles may be far thinner than anything that a survey would find."""

    def __init__(self, start: Start, domain: Domain, tolerance: float) -> None:
        self.dim, self._density, self._corner_values = domain.dim, start.density, None
        doubts = 0.0
        if start.result:
            self._order, (vertices, self._corner_values) = 2, start.result.pieces()
            self._shape = Shape(lambda at, places: _in_simplices(vertices[at], places), False)
            parts = [self.weigh(Cells.whole(np.flatnonzero(self._corner_values.any(1)), self.dim))]
        else:
            self._order, blocks = 4, domain.cubes()
            self._shape, cells = Shape.of_blocks(blocks), survey.first_cells(blocks, domain)
            parts, errors = self._surveyed(cells, tolerance)
            # A little mass that lies far out may hold most of the variance.
            if (excess := _variance_error(_joined(parts), errors) / (tolerance / 10)) > 1:
                parts, errors = self._surveyed(cells, min(tolerance, 1e-4) / excess)
            doubts = float(errors @ errors)
        atoms = _joined(parts)
        if not (total := float(atoms.masses.sum())) > 0:
            raise InputError("initial density has zero mass: it vanishes all over the mesh")
        self.mass, self.mass_error = start.mass or total, 0.0 if start.mass else 2 * doubts**0.5
        atoms = atoms.take(atoms.masses > _NEGLIGIBLE * total)
        self.whole = Parcels(self, atoms, np.zeros(len(atoms.masses), int))
        self.variances = self.whole.moments[2][0].diagonal()  # along each axis

    def _surveyed(self, cells: Cells, tolerance: float) -> tuple[list[Atoms], Array]:
        """With the errors of their masses."""
        parts, errors = [], []
        for look in survey.quadrature(self._density, self._shape, cells, 0, tolerance):
            done = ~look.halve.any(axis=1)
            loads = (look.weights * look.values)[done]
            parts.append(_atoms(look.cells.take(done), look.points[done], loads))
            errors.append(look.errors[done].sum(axis=1))
        return parts, np.concatenate(errors)

    def _at(self, owners: Indices, places: list[Array]) -> tuple[Array, Array]:
        """Lattices of points, and at each the mass that a unit cube would hold."""
        points = self._shape.place(owners, places)
        slopes = []
        for axis, at in enumerate(places):
            nudged = [*places[:axis], at + _NUDGE, *places[axis + 1 :]]
            slopes.append((self._shape.place(owners, nudged) - points) / _NUDGE)
        volumes = np.abs(determinants(np.stack(slopes, axis=-1)))
        if self._corner_values is None:
            return points, volumes * survey.values_at(self._density, points)
        return points, volumes * _in_simplices(self._corner_values[owners, :, None], places)[..., 0]

    def weigh(self, cells: Cells) -> Atoms:
        shares, weights = interval_rule(0, 1, self._order)
        weights, count, parts = lobatto.tensor(weights, self.dim), len(cells.owners), []
        for batch in np.array_split(np.arange(count), 1 + count * len(weights) // POINTS_AT_ONCE):
            own = cells.take(batch)
            points, loads = self._at(own.owners, list(own.places(shares).swapaxes(0, 1)))
            parts.append(_atoms(own, points, loads * np.outer(own.widths.prod(axis=1), weights)))
        return _joined(parts)

    def sample(self, atoms: Atoms, count: float) -> tuple[Array, Array, Indices]:
        """About so many points, on a lattice in each atom, with their masses and their atoms.

        Their number in a volume goes as the cube root of the density, like a good mesh's cells.
        """
        lengths = np.linalg.norm(atoms.sides / np.sqrt(self.variances)[:, None], axis=1)
        numbers = np.cbrt(atoms.masses * lengths.prod(axis=1) ** 2)
        rates = (count * numbers / numbers.sum() / lengths.prod(axis=1)) ** (1 / self.dim)
        counts = np.round(rates[:, None] * lengths).clip(1).astype(int)
        sizes = counts.prod(axis=1)
        homes = np.arange(len(sizes)).repeat(sizes)
        rest, indices = np.arange(len(homes)) - (sizes.cumsum() - sizes)[homes], []
        for along in counts.T:
            rest, within = np.divmod(rest, along[homes])
            indices.append(within)
        # Rows are staggered, or else they would beat against the cells of a mesh.
        steps, turns = (
            np.column_stack(indices),
            np.array([0.618034, 0.414214, 0.732051][: self.dim]),
        )
        phases = (steps - (counts[homes] - 1) / 2) * turns
        shares = (steps + (0.5 + phases.sum(1, keepdims=True) - phases) % 1) / counts[homes]
        places = list((atoms.lows[homes] + atoms.widths[homes] * shares).T[..., None])
        points, loads = self._at(atoms.owners[homes], places)
        loads = loads[:, 0] + 1e-200
        return points[:, 0], loads * (atoms.masses / np.bincount(homes, loads))[homes], homes


def _in_simplices(corners: Array, places: list[Array]) -> Array:
    """What is linear on each simplex, at a lattice on the cube that collapses onto it."""
    return corners[:, :1] + survey.on_lattices(places).cumprod(axis=2) @ np.diff(corners, axis=1)


@dataclass(frozen=True)
class Parcels:
    source: Source
    atoms: Atoms
    homes: Indices  # each atom's parcel

    def __len__(self) -> int:
        return len(self.moments[0])

    @cached_property
    def moments(self) -> tuple[Array, Array, Array]:
        """Each parcel's share of the mass, its mean and its covariance."""
        atoms, masses = self.atoms, np.bincount(self.homes, self.atoms.masses)
        shares = atoms.masses / masses[self.homes]

        def mean(values: Array) -> Array:
            columns = values.reshape(len(shares), -1).T
            sums = np.column_stack([np.bincount(self.homes, shares * each) for each in columns])
            return sums.reshape(-1, *values.shape[1:])

        means = mean(atoms.means)
        offsets = atoms.means - means[self.homes]
        squares = atoms.covariances + offsets[:, None] * offsets[..., None]
        return masses / masses.sum(), means, mean(squares)

    @cached_property
    def frames(self) -> Array:
        """(parcels, d, d): a root of the covariance, whose columns run most nearly along the sides
        of the heaviest atom."""
        order = np.lexsort((self.atoms.masses, self.homes))
        heaviest = order[np.bincount(self.homes).cumsum() - 1]
        roots = np.linalg.cholesky(self.moments[2])
        left, _, right = np.linalg.svd(np.linalg.solve(roots, self.atoms.sides[heaviest]))
        return roots @ left @ right

    @cached_property
    def inverses(self) -> Array:
        return np.linalg.inv(self.frames)

    @cached_property
    def points(self) -> Array:
        """(parcels, 2^d, d). Some may lie just outside the domain."""
        return self.moments[1][:, None] + signs(self.source.dim) @ self.frames.mT

    def cut(self, axes: Indices) -> tuple["Parcels", Indices]:
        """Each parcel cut at its mean across that axis of its frame, or left whole for −1; and the
        parcel that each new one was part of."""
        atoms, homes = self.atoms, self.homes
        across = self.inverses[np.arange(len(axes)), axes] * (axes >= 0)[:, None]
        is_wide = np.einsum("ad,ade,ae->a", across[homes], atoms.covariances, across[homes]) > _WIDE
        if is_wide.any():
            wide, owners = atoms.take(is_wide), homes[is_wide]
            longest = np.abs(across[owners, None] @ wide.sides)[:, 0].argmax(axis=1)
            along = longest[:, None] == np.arange(self.source.dim)
            parents = wide.cells._replace(owners=np.arange(len(owners))).halved(along)
            halves = self.source.weigh(parents._replace(owners=wide.owners[parents.owners]))
            atoms = _joined([atoms.take(~is_wide), halves])
            homes = np.r_[homes[~is_wide], owners[parents.owners]]
            atoms, homes = atoms.take(atoms.masses > 0), homes[atoms.masses > 0]
        places = ((atoms.means - self.moments[1][homes]) * across[homes]).sum(axis=1)
        halves_kept, homes = np.unique(2 * homes + (places > 1e-9), return_inverse=True)
        return Parcels(self.source, atoms, homes), halves_kept // 2

    def refined(self, wants: Array | None, count: float) -> "Parcels":
        """At least `count` parcels. `wants` is the error that each makes along each axis, and is by
        default its mass times the fourth power of its width."""
        parcels, level = self, np.inf
        while len(parcels) < count:
            shares, frames = parcels.moments[0][:, None], parcels.frames
            own = shares * (frames**2).sum(axis=1) ** 2 if wants is None else wants
            level = min(level / 1.5, own.max() / 1.5)
            axes = np.where(own.max(axis=1) >= level, own.argmax(axis=1), -1)
            parcels, parents = parcels.cut(axes)
            if wants is not None:  # at third order, on half the mass
                axes = axes[parents, None]
                is_along = axes == np.arange(self.source.dim)
                wants = wants[parents] / np.where(is_along, 16, np.where(axes < 0, 1, 2))
        return parcels
