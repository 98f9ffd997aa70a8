"""Quadrature on a space's elements, for data that the nodes alone would not integrate well."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import interval_rule, simplex_rule
from rhoflow.fem.space.graph import Space
from rhoflow.fields import survey
from rhoflow.fields.field import Field
from rhoflow.fields.survey import POINTS_AT_ONCE, Cells, Shape, along_each, values_at
from rhoflow.mesh import lobatto
from rhoflow.mesh.simplices import determinants
from rhoflow.mesh.spectral import jacobians

_TABLE_POINTS = 500_000  # in all, unless that leaves fewer than three along each side of a pixel


class Pieces(NamedTuple):
    """Quadrature points on parts of elements, a row for each part, and a density's values there."""

    elements: Indices
    points: Array
    weights: Array
    values: Array
    places: list[Array] | None = None  # along each axis of the element's cube, if it is in parts
    is_rough: np.ndarray | bool = False  # whether the part's element is too coarse for the density
    errors: Array | float = 0.0  # of the parts' masses, roughly


class Elements:
    """This rank's elements, each as the image of a unit cube. A simplex is a cube whose corners
    coincide."""

    def __init__(self, space: Space) -> None:
        self._space, self.degree, self.dim = space, space.degree, space.dim
        self._is_simplex = space.degree == 1 and not space.grid
        self._bases, self._weights = _gauss_rule(space.degree, space.dim, self._is_simplex)
        self._corners = np.arange(space.elements.shape[1])
        if self._is_simplex:
            bits = np.indices((2,) * self.dim).reshape(self.dim, -1)
            self._corners = bits.cumprod(axis=0).sum(axis=0)

    def nodes(self, elements: Indices) -> Array:
        return self._space.all_points[self._space.elements[elements]]

    def nodal_weights(self, elements: Indices) -> Array:
        """Of high-order elements."""
        weights = lobatto.tensor(lobatto.lobatto_rule(self.degree)[1], self.dim)
        return weights * self._stretches(elements)

    def _stretches(self, elements: Indices) -> Array:
        if self.degree == 1 or self._space.plan.domain.is_box:
            return self._space.element_volumes[elements, None]
        return np.abs(determinants(jacobians(self.degree, self.nodes(elements))))

    def interpolate(self, nodal: Array) -> Array:
        """From (elements, nodes) values, those at the points of `whole`."""
        return lobatto.along(self._bases, nodal)

    def whole(self, density: Field, elements: Indices) -> Iterator[Pieces]:
        """By Gauss's rule, with just enough points for smooth data."""
        for part in _in_batches(elements, len(self._weights)):
            nodes, stretches = self.nodes(part), self._stretches(part)
            axes = [self.interpolate(nodes[..., k]) for k in range(self.dim)]
            points = np.moveaxis(np.array(axes), 0, 2)
            if stretches.shape[1] > 1:
                stretches = self.interpolate(stretches).clip(0)
            yield Pieces(part, points, stretches * self._weights, values_at(density, points))

    def has_exact_parts(self, density: Field) -> bool:
        return bool(density.knots and self._space.plan.domain.is_box)

    def in_parts(
        self, density: Field, elements: Indices, mass: float, tolerance: float
    ) -> Iterator[Pieces]:
        """As many as the density needs, if its integral is about `mass` or more."""
        if self.has_exact_parts(density):
            yield from self._between_knots(density, density.knots or [], elements)
            return
        cells, is_known = Cells.whole(elements, self.dim), np.zeros(len(self._space.elements), bool)
        for look in survey.quadrature(density, self.shape, cells, mass, tolerance):
            owners, is_done = look.cells.owners, ~look.halve.any(axis=1)
            is_rough = look.is_rough.any(axis=1) & ~is_known[owners]
            is_known[owners[is_rough]] = True
            kept = is_done | is_rough  # a part that is halved tells of its roughness, and no more
            if kept.any():
                weights = look.weights[kept] * is_done[kept, None]
                places = [at[kept] for at in look.places]
                points, values = look.points[kept], look.values[kept]
                errors = (look.errors.sum(axis=1) * is_done)[kept]
                yield Pieces(owners[kept], points, weights, values, places, is_rough[kept], errors)

    def _between_knots(
        self, density: Field, knots: list[Array], elements: Indices
    ) -> Iterator[Pieces]:
        """A table on a grid is linear between knots, so Gauss's rule there gets its loads exactly.
        Where knots are many, a part spans several along each axis, and ends in empty intervals."""
        space, dim = self._space, self.dim
        parts = np.prod([len(axis) for axis in knots]) + space.node_count / self.degree**dim
        count = int(np.clip((_TABLE_POINTS / parts) ** (1 / dim), 3, 16))
        shares, weights = interval_rule(0, 1, count, order=count)
        lows, highs = (space.all_points[space.elements[elements, end]] for end in (0, -1))
        spans = []
        for axis, low, high in zip(knots, lows.T, highs.T, strict=True):
            first = axis.searchsorted(low, "right")
            intervals = axis.searchsorted(high) - first + 1
            run = int(np.clip(intervals.sum() / (4 * len(elements) or 1), 1, 2 ** (6 - dim)))
            fences = np.r_[-np.inf, axis, [np.inf] * run]
            spans.append((first, -(-intervals // run), sliding_window_view(fences, run + 1)))
        size = int(np.prod([count * (fences.shape[1] - 1) for *_, fences in spans]))
        ends = np.prod([counts for _, counts, _ in spans], axis=0).cumsum()
        starts = np.r_[0, ends]
        for numbers in _in_batches(range(starts[-1]), size):
            rows = ends.searchsorted(numbers, "right")
            rest, places = numbers - starts[rows], []
            masses = space.element_volumes[elements[rows], None]
            for (first, counts, fences), low, high in zip(
                spans, lows[rows].T, highs[rows].T, strict=True
            ):
                rest, within = np.divmod(rest, counts[rows])
                own = fences[first[rows] + within * (fences.shape[1] - 1)]
                cuts = ((own.T - low) / (high - low)).clip(0, 1).T[..., None]
                widths = np.diff(cuts, axis=1)
                places.append((cuts[:, :-1] + widths * shares).reshape(len(rows), -1))
                along = (widths * weights).reshape(len(rows), 1, -1)
                masses = (masses[..., None] * along).reshape(len(rows), -1)
            points = self.shape.place(elements[rows], places)
            yield Pieces(elements[rows], points, masses, values_at(density, points), places, True)

    @property
    def shape(self) -> Shape:
        space = self._space

        def place(elements: Indices, places: list[Array]) -> Array:
            if space.plan.domain.is_box:
                lows, highs = (space.all_points[space.elements[elements, end]] for end in (0, -1))
                return survey.in_boxes(lows, highs - lows, places)
            nodes = self.nodes(elements)[:, self._corners]
            bases = [lobatto.basis(self.degree, at) for at in places]
            offsets = [along_each(bases, nodes[..., k] - nodes[:, :1, k]) for k in range(self.dim)]
            return nodes[:, :1] + np.moveaxis(np.array(offsets), 0, 2)

        return Shape(place, space.plan.domain.is_box)

    def loads(self, pieces: Pieces) -> Array:
        """∫ρφ for the basis function φ of each node of each part's element."""
        masses = pieces.weights * pieces.values
        if pieces.places is None:
            return lobatto.along([basis.T for basis in self._bases], masses)
        bases = [lobatto.basis(self.degree, at).swapaxes(1, 2) for at in pieces.places]
        loads = along_each(bases, masses)
        return loads @ np.eye(self.dim + 1)[self._corners] if self._is_simplex else loads

    def under_hats(self, pieces: Pieces, rows: np.ndarray) -> Array:
        """(parts, 2, nodes): ∫ρψ and ∫ψ, for the ψ that falls linearly from a node to the next."""
        assert pieces.places is not None
        hats = [lobatto.hats(self.degree, at[rows]).mT for at in pieces.places]
        amounts = pieces.weights * pieces.values, pieces.weights
        return np.stack([along_each(hats, each[rows]) for each in amounts], axis=1)


def _in_batches(items: Indices | range, size: int) -> Iterator[Indices]:
    step = 1 + POINTS_AT_ONCE // size
    return (np.asarray(items[first : first + step]) for first in range(0, len(items), step))


@cache
def _gauss_rule(degree: int, dim: int, is_simplex: bool) -> tuple[list[Array], Array]:
    """An element's basis functions at the points, axis by axis, and the weights."""
    if is_simplex:
        basis, weights = simplex_rule(dim, 2)
        return [basis], weights
    count = 2 if degree == 1 else degree + 2
    places, weights = interval_rule(0, 1, count, order=count)
    return [lobatto.basis(degree, places)] * dim, lobatto.tensor(weights, dim)
