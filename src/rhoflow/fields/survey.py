"""Looking at a field on cubes that are halved wherever it has more to show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.domains.domain import Domain
from rhoflow.fields.field import Field
from rhoflow.mesh import lobatto
from rhoflow.mesh.blocks import Blocks, BoxBlock
from rhoflow.mesh.simplices import determinants
from rhoflow.mesh.spectral import jacobians

DEGREE = 7  # odd, so that no sample is at a cube's centre, where formulas like to be singular
POINTS_AT_ONCE = 65_000
_INSET = 1e-11  # of samples from a cell's faces, since a jump on a face is none
_NARROWEST = 2.0**-32
_MOST_POINTS = 20_000_000  # in a survey; fewer for data, which are slower to evaluate
_LAST_CELLS = 100  # that are still halved at a time, once those points are spent
_CELL_ERRORS = {1: 1e-9, 2: 3e-4, 3: 0.5}  # of the tolerance; a jump crosses few cells in 1D
_ROUGH_WIDTH = 1 / 4  # modes that decay slowly on a cell this narrow make its owner rough
_SLIM = 64  # a cell's length over its width, beyond which it follows a line along an axis
_CELLS_ACROSS = 12  # a domain, at whose corners `integrate` looks first
_SLOW_DECAY = 1 / 3  # of Legendre modes, from one pair to the next


class Cells(NamedTuple):
    """Boxes within unit cubes, their `owners`."""

    owners: Indices
    lows: Array
    widths: Array

    @classmethod
    def whole(cls, owners: Indices, dim: int) -> "Cells":
        return cls(owners, np.zeros((len(owners), dim)), np.ones((len(owners), dim)))

    @classmethod
    def of_mesh(cls, blocks: Blocks, cuts: Array) -> "Cells":
        owners, intervals = blocks.intervals(cuts)
        return cls(owners, cuts[intervals] - blocks.families[owners], np.diff(cuts)[intervals])

    def take(self, chosen: Indices | np.ndarray) -> "Cells":
        return Cells(self.owners[chosen], self.lows[chosen], self.widths[chosen])

    def places(self, shares: Array) -> Array:
        """(cells, d, shares): so far along each axis."""
        return (self.lows + _INSET)[..., None] + (self.widths - 2 * _INSET)[..., None] * shares

    def halved(self, along: np.ndarray) -> "Cells":
        """The parts of those that are halved along any axis, by (cells, d) flags."""
        (chosen,) = np.nonzero(along.any(axis=1))
        cells, along = self.take(chosen), along[chosen]
        for axis in range(along.shape[1]):
            (cut,) = np.nonzero(along[:, axis])
            cells.widths[cut, axis] /= 2
            both = np.concatenate([np.arange(len(along)), cut])
            cells, along = cells.take(both), along[both]
            upper = slice(len(both) - len(cut), None)
            cells.lows[upper, axis] += cells.widths[upper, axis]
        return cells


class Shape(NamedTuple):
    """Where the unit cubes lie."""

    place: Callable[
        [Indices, list[Array]], Array
    ]  # from owners, and (cells, n) places along each axis
    is_aligned: bool  # whether each is a box, along the axes

    @classmethod
    def of_blocks(cls, blocks: Blocks) -> "Shape":
        def place(owners: Indices, places: list[Array]) -> Array:
            if isinstance(blocks, BoxBlock):
                low = blocks.place(owners, np.zeros((1, blocks.dim)))
                return in_boxes(low, blocks.lengths[None], places)
            lattices = on_lattices(places)
            owners = owners.repeat(lattices.shape[1])
            return blocks.place(owners, lattices.reshape(-1, blocks.dim)).reshape(lattices.shape)

        return cls(place, isinstance(blocks, BoxBlock))


def in_boxes(lows: Array, sides: Array, places: list[Array]) -> Array:
    return on_lattices([lows[:, k, None] + sides[:, k, None] * at for k, at in enumerate(places)])


def on_lattices(axes: list[Array]) -> Array:
    """(cells, samples, d) points from each axis's (cells, count) coordinates."""
    dim, counts = len(axes), [axis.shape[1] for axis in axes]
    points = np.empty((dim, len(axes[0]), *counts))
    for k, axis in enumerate(axes):
        points[k] = axis.reshape(-1, *[1] * k, counts[k], *[1] * (dim - 1 - k))
    return np.moveaxis(points.reshape(dim, len(axes[0]), np.prod(counts)), 0, 2)


def along_each(matrices: list[Array], values: Array) -> Array:
    """Apply each cell's own (cells, rows, columns) matrix along each axis of its values."""
    for matrix in matrices:
        lines = values.reshape(len(matrix), matrix.shape[2], -1)
        values = lines.swapaxes(1, 2) @ matrix.swapaxes(1, 2)
    return values.reshape(len(values), -1)


def values_at(field: Field, points: Array) -> Array:
    return field(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])


def at_corners(field: Field, shape: Shape, cells: Cells) -> tuple[Array, Array, Array]:
    """For each cell: the values at its corners, what they may hide, and its box's volume."""
    count, found = len(cells.owners), []
    for part in np.array_split(np.arange(count), 1 + 8 * count // POINTS_AT_ONCE):
        places = cells.take(part).places(np.array([0.0, 1.0])).swapaxes(0, 1)
        points = shape.place(cells.owners[part], list(places))
        volumes = np.ptp(points, axis=1).prod(axis=1)
        found.append((values_at(field, points), field.unseen(points), volumes))
    values, hidden, volumes = map(np.concatenate, zip(*found, strict=True))
    return values, hidden, volumes


@dataclass
class Look:
    """A field at the Gauss–Lobatto points of some cells. Whoever looks sets `halve` where a closer
    look is needed, and `urgency` to say where most."""

    field: Field
    shape: Shape
    cells: Cells

    def __post_init__(self) -> None:
        self.dim = self.cells.lows.shape[1]
        self.places = list(self.cells.places(lobatto.lobatto_rule(DEGREE)[0]).swapaxes(0, 1))
        self.points = self.shape.place(self.cells.owners, self.places)
        self.values = values_at(self.field, self.points)
        self.halve, self.is_hiding, self.is_rough = np.zeros((3, *self.cells.lows.shape), bool)
        self.urgency = np.zeros(len(self.values))

    @cached_property
    def weights(self) -> Array:
        weights = lobatto.tensor(lobatto.lobatto_rule(DEGREE)[1], self.dim)
        widths = self.cells.widths
        weights = np.outer((widths / (widths - 2 * _INSET)).prod(axis=1), weights)
        if self.shape.is_aligned:
            return weights * (self.points[:, -1] - self.points[:, 0]).prod(axis=1, keepdims=True)
        return weights * np.abs(determinants(jacobians(DEGREE, self.points)))

    @cached_property
    def volumes(self) -> Array:
        return self.weights.sum(axis=1)

    @cached_property
    def masses(self) -> Array:
        return (self.weights * self.values).sum(axis=1)

    @cached_property
    def tails(self) -> Array:
        """(3, cells, d): along each axis, the mean size of the two highest Legendre modes, of the
        two below, and of the next two."""
        cubes = self.values.reshape(-1, *[DEGREE + 1] * self.dim)
        across = lobatto.tensor(lobatto.lobatto_rule(DEGREE)[1], self.dim - 1)
        tails = np.empty((3, *self.halve.shape))
        for axis in range(self.dim):
            lines = np.moveaxis(cubes, 1 + axis, -1).reshape(-1, DEGREE + 1)
            modes = np.abs(lobatto.to_modes(DEGREE)[:1:-1] @ lines.T)
            tails[..., axis] = (modes[::2] + modes[1::2]).reshape(3, -1, len(across)) @ across
        return tails

    @cached_property
    def decays(self) -> Array:
        return (self.tails[:2] / (self.tails[1:] + 1e-300)).clip(max=1).max(axis=0)

    @cached_property
    def errors(self) -> Array:
        """Of `masses`, by axis. Modes that decay quickly go on doing so up to twice the degree,
        where the rule first errs."""
        return self.volumes[:, None] * self.tails[0] * (self.decays / _SLOW_DECAY).clip(max=1) ** 4

    def seek(self, least: Array | float) -> None:
        """Halve the cells that may hide a peak or a pit over so high. A ridge along an axis
        stays hidden when the cell is flattened along it, and needs no cuts there."""
        heights = self.field.unseen(self.points)
        (hiding,) = np.nonzero(heights > least)
        self.urgency = np.maximum(self.urgency, heights / (least + 1e-300))
        along = np.ones((len(hiding), self.dim), bool)
        if len(hiding) and self.shape.is_aligned and self.dim > 1:
            flat = np.stack([self.points[hiding]] * self.dim)
            for axis, points in enumerate(flat):
                points[..., axis] = points[:, :1, axis]
            left = self.field.unseen(np.concatenate(flat)).reshape(self.dim, -1)
            along = (left < 0.9 * heights[hiding]).T
            along |= ~along.any(axis=1, keepdims=True)
        self.is_hiding[hiding] = along
        self.halve |= self.is_hiding


def survey(
    field: Field, shape: Shape, cells: Cells, judge: Callable[[Look], None]
) -> Iterator[Look]:
    """Look at the cells, then at the halves that `judge` asks for, and so on."""
    size, spent = (DEGREE + 1) ** cells.lows.shape[1], 0
    while count := len(cells.owners):
        batches = np.array_split(np.arange(count), min(1 + count * size // POINTS_AT_ONCE, count))
        spent, halves = spent + count * size, []
        for batch in batches:
            look = Look(field, shape, cells.take(batch))
            with np.errstate(over="ignore"):
                judge(look)
            if spent > _MOST_POINTS / (1 if field.spacing is None else 2**look.dim):
                look.halve[np.argsort(-look.urgency)[1 + _LAST_CELLS // len(batches) :]] = False
                look.halve |= look.is_hiding & (field.spacing is not None)  # data come to an end
            look.halve &= look.cells.widths > _NARROWEST
            yield look
            halves.append(look.cells.halved(look.halve))
        cells = Cells(*map(np.concatenate, zip(*halves, strict=True)))


class Mass:
    """The integral that a survey has found so far, or else a `guess` of it."""

    def __init__(self, guess: float = 0.0) -> None:
        self._guess, self.settled = guess, 0.0

    def with_(self, look: Look) -> float:
        return max(self._guess, (self.settled + look.masses.sum()) / 4, 1e-250)

    def settle(self, look: Look) -> None:
        self.settled += look.masses[~look.halve.any(axis=1)].sum()


def negligible(tolerance: float, dim: int) -> float:
    """The share of an integral that one cell may get wrong, for a result within the tolerance."""
    return _CELL_ERRORS[dim] * min(tolerance, 1e-3 if dim < 3 else 1e-4)


def quadrature(
    density: Field, shape: Shape, cells: Cells, guess: float, tolerance: float
) -> Iterator[Look]:
    """The cells that are not halved tile the given ones, and their points integrate the density."""
    mass = Mass(guess)

    def judge(look: Look) -> None:
        allowed, widths = negligible(tolerance, look.dim) * mass.with_(look), look.cells.widths
        # Cuts along one axis do not multiply the cells, so more can be afforded.
        slimness = (_SLIM * widths / widths.max(axis=1, keepdims=True)).clip(max=1)
        look.halve = look.errors > allowed * slimness**0.75
        look.is_rough = look.halve & (look.decays > _SLOW_DECAY) & (widths <= _ROUGH_WIDTH)
        look.urgency = look.errors.max(axis=1) / allowed
        look.seek(allowed / (look.volumes + 1e-300))
        mass.settle(look)

    return survey(density, shape, cells, judge)


def first_cells(blocks: Blocks, domain: Domain) -> Cells:
    counts = np.ceil(_CELLS_ACROSS * blocks.lengths / domain.extents.max()).astype(int)
    return Cells.of_mesh(blocks, blocks.even_cuts(counts))


def integrate(field: Field, domain: Domain, function: Callable[[Array], Array]) -> Array:
    """The integral of a function of the field's values, along the last axis of its result. The
    domain's own even rules serve, unless they might miss a peak."""
    if domain.dim in _CELL_ERRORS:
        blocks = domain.cubes()
        cells, shape = first_cells(blocks, domain), Shape.of_blocks(blocks)
        are_few = len(cells.owners) * (DEGREE + 1) ** domain.dim < _MOST_POINTS
        if are_few and at_corners(field, shape, cells)[1].any():
            size, total = replace(field, evaluate=lambda at: np.abs(field(at))), np.zeros(())
            for look in quadrature(size, shape, cells, 0, 1e-4):
                if (is_done := ~look.halve.any(axis=1)).any():
                    values = values_at(field, look.points[is_done]).ravel()
                    total = total + function(values) @ look.weights[is_done].ravel()
            return total
    return domain.integrate(lambda points: function(field(points)))


def hidden_places(density: Field, edges: Array) -> Array:
    """On a line: points in and around the peaks and pits that lie unseen between the edges."""
    mass, count = Mass(), len(edges) - 1

    def judge(look: Look) -> None:
        look.seek(negligible(1e-3, 1) * mass.with_(look) / look.volumes)
        mass.settle(look)

    shape = Shape(
        lambda at, places: in_boxes(edges[at, None], np.diff(edges)[at, None], places), True
    )
    looks = survey(density, shape, Cells.whole(np.arange(count), 1), judge)
    return np.concatenate(
        [look.points[look.cells.widths[:, 0] < 1, 1:-1].ravel() for look in looks]
    )
