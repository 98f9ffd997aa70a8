"""Functions of position from data: rows, nodal values, pixels and DOLFINx functions."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import Delaunay, KDTree, QhullError

from rhoflow.core.checks import Array
from rhoflow.core.headings import words
from rhoflow.core.logs import READINGS
from rhoflow.core.messages import format_point, prefixing_input_errors
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.errors import InputError
from rhoflow.fields.columns import Table, function_columns
from rhoflow.fields.pixels import IMAGE_SUFFIXES, as_pixels, read_image
from rhoflow.fields.tables import as_table, has_names, read_array_or_text
from rhoflow.fields.unseen import Unseen, in_grid, in_scatter
from rhoflow.mesh.curved import lagrange_basis, lagrange_nodes
from rhoflow.mesh.location import SimplexLocator
from rhoflow.mesh.readers.dolfinx_objects import read_dolfinx_function
from rhoflow.mesh.simplices import row_keys
from rhoflow.mesh.splitting import Splitting
from rhoflow.mesh.subdivision import subdivide

# Rows that do not fill a grid are triangulated, at a cost that climbs steeply with the dimension.
MAX_SCATTERED_ROWS = {2: 2_000_000, 3: 500_000, 4: 20_000, 5: 2_000, 6: 500}


class Interpolant(NamedTuple):
    evaluate: Callable[[Array], Array]
    spacing: Array  # between the data, along each axis
    unseen: Unseen
    knots: list[Array] | None = None


def from_data(source: Any, domain: Domain, name: str, is_density: bool) -> Interpolant:
    """`source` is an array, or the path of a table or an image."""
    is_path = isinstance(source, str | os.PathLike)
    is_image = is_path and Path(source).suffix.lower() in IMAGE_SUFFIXES
    subject = f"{name}: {'image' if is_image else 'table'} {source}" if is_path else name
    with prefixing_input_errors(subject):
        if is_image:
            interpolant, reading = _from_pixels(read_image(source), domain, is_density)
        else:
            content = read_array_or_text(source) if is_path else source
            content = as_table(content) if has_names(content) else content
            if domain.dim == 2 and (pixels := as_pixels(content)) is not None:
                if is_path:
                    _refuse_margins(pixels, domain)
                interpolant, reading = _from_pixels(pixels, domain, is_density)
            else:
                interpolant, reading = _from_table(as_table(content), domain, name, is_density)
    if is_path:
        READINGS.info("Read %s as the %s: %s.", source, name, reading)
    return interpolant


def from_dolfinx_function(
    function: Any, domain: Domain, name: str, is_density: bool
) -> Interpolant:
    with prefixing_input_errors(name):
        rows, block = read_dolfinx_function(function)
        if not rows.shape[1] - 1 == block.shape.dim == domain.dim:
            raise InputError(f"its mesh must be flat and {domain.dim}D, as the domain is")
        if is_density:
            _refuse_negative(rows[:, -1])
        pieces = _LinearPieces(rows, Splitting(rows[:, :-1], [block]), is_density)
        probes = _probes(domain)
        feet = pieces.locator.find(probes)[1]
        _require_cover(domain, probes, feet, np.zeros(domain.dim), rows[:, :-1])
        return _scattered(pieces, rows[:, :-1], rows[:, -1])


def _from_pixels(pixels: Array, domain: Domain, is_density: bool) -> tuple[Interpolant, str]:
    if domain.dim != 2:
        raise InputError(f"an image needs a 2D domain, and this one is {domain.dim}D")
    if is_density:
        _refuse_negative(pixels)
    values = pixels[::-1].T
    spacing = domain.extents / values.shape
    centres = [
        low + step * (np.arange(count) + 0.5)
        for low, step, count in zip(domain.bounds[:, 0], spacing, values.shape, strict=True)
    ]
    reading = f"{len(values):,} × {len(pixels):,} pixels in 2D, with the first row at the top"
    return _on_grid(centres, values, spacing), reading


def _refuse_margins(pixels: Array, domain: Domain) -> None:
    """A matrix may come with its coordinates along its edges, which are no pixels."""
    margins = pixels[0, 1:], pixels[1:, 0]
    if all(abs(np.sign(np.diff(margin)).sum()) == len(margin) - 1 > 1 for margin in margins):
        spans = np.array([[margin.min(), margin.max()] for margin in margins])
        slack = 0.1 * domain.extents[:, None]
        if any((np.abs(each - domain.bounds) <= slack).all() for each in (spans, spans[::-1])):
            raise InputError(
                "its first row and column span the domain, so they may be coordinates or pixels; "
                "give a row of x, y, value for each point, or pass the pixels as an array"
            )


def _from_table(
    table: Table, domain: Domain, name: str, is_density: bool
) -> tuple[Interpolant, str]:
    if isinstance(domain, Mesh) and table.values.shape == (1, len(domain.nodes)):
        table = Table(table.values.T)
    value_names = [*words(name), *["density", "rho"] * is_density]
    columns = function_columns(table, domain.dim, value_names, allows_nodal=True)
    values = table.values[:, columns.value]
    if is_density:
        _refuse_negative(values)
    if not columns.axes:
        return _from_nodal_values(values, domain, is_density), str(columns)
    return _from_rows(*_without_duplicates(columns.points, values), domain), str(columns)


def _refuse_negative(values: Array) -> None:
    if values.min() < -1e-13 * values.max():
        raise InputError(
            f"it must be non-negative, but value {values.argmin() + 1} is {values.min():.6g}"
        )


def _from_nodal_values(values: Array, domain: Domain, is_density: bool) -> Interpolant:
    if not isinstance(domain, Mesh):
        raise InputError(
            "one column means a value for each node of a mesh file, and the domain is not one; "
            "give the coordinates before each value"
        )
    if len(values) != len(domain.nodes):
        raise InputError(
            f"it has {len(values):,} values, but {domain.name} has {len(domain.nodes):,} nodes; "
            "give one for each node in the file's order, or the coordinates before each value"
        )
    pieces = _LinearPieces(np.column_stack([domain.nodes, values]), domain.splitting, is_density)
    return _scattered(pieces, domain.nodes, values)


class _LinearPieces:
    """Rows of coordinates and a value at a mesh's nodes, joined linearly through all of them."""

    def __init__(self, rows: Array, splitting: Splitting, is_density: bool) -> None:
        cells, order = splitting.simplices, splitting.order
        if order > 1:
            controls = splitting.interpolate(rows, lagrange_nodes(cells.shape[1] - 1, order))
            cells, parents, barycentric = subdivide(cells, order)
            rows = controls[parents, lagrange_basis(order, barycentric).argmax(axis=1)]
        self.locator, self._values = SimplexLocator(rows[:, :-1].copy(), cells), rows[:, -1].copy()
        self._floor = 0 if is_density else -np.inf

    def __call__(self, points: Array) -> Array:
        found, feet = self.locator.find(points)
        # A curved wall bulges past the straight cells, so they are extended by up to their width.
        is_far = self.locator.widths_outside(points, found, feet) > 1
        weights = self.locator.barycentric(np.where(is_far[:, None], feet, points), found)
        return (weights * self._values[self.locator.cells[found]]).sum(axis=1).clip(self._floor)


def _without_duplicates(points: Array, values: Array) -> tuple[Array, Array]:
    """The distinct rows, sorted with the last axis running fastest."""
    ranks = np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in points.T])
    _, firsts, groups = np.unique(row_keys(ranks), return_index=True, return_inverse=True)
    differences = np.abs(values - values[firsts][groups])
    if differences.max() > 1e-9 * np.abs(values).max():
        row = differences.argmax()
        raise InputError(
            f"rows {firsts[groups[row]] + 1} and {row + 1} give different values at the same "
            f"point {format_point(points[row])}"
        )
    return points[firsts], values[firsts]


def _mean_spacing(points: Array) -> Array:
    return np.ptp(points, axis=0) / len(points) ** (1 / points.shape[1])


def _scattered(evaluate: Callable[[Array], Array], points: Array, values: Array) -> Interpolant:
    return Interpolant(evaluate, _mean_spacing(points), in_scatter(points, values))


def _on_grid(axes: list[Array], values: Array, spacing: Array) -> Interpolant:
    grid = RegularGridInterpolator(axes, values)
    low, high = ([axis[end] for axis in axes] for end in (0, -1))
    return Interpolant(lambda at: grid(at.clip(low, high)), spacing, in_grid(axes, values), axes)


def _from_rows(points: Array, values: Array, domain: Domain) -> Interpolant:
    axes = [np.unique(axis) for axis in points.T]
    shape, (low, high) = list(map(len, axes)), (points.min(axis=0), points.max(axis=0))
    if min(shape) < 2:
        raise InputError(f"its points do not span {domain.dim}D: a coordinate never changes")
    probes = _probes(domain)
    if math.prod(shape) == len(points):
        _require_cover(domain, probes, probes.clip(low, high), 2 * (high - low) / shape, points)
        finest = np.array([np.diff(axis).min() for axis in axes])
        return _on_grid(axes, values.reshape(shape), finest)
    scatter, spacing = _Scatter(points, values), _mean_spacing(points)
    found, local = scatter.find(probes)
    feet = np.where(found[:, None] < 0, points[scatter.tree.query(local)[1]], probes)
    _require_cover(domain, probes, feet, 4 * spacing, points)
    return _scattered(scatter, points, values)


class _Scatter:
    """Linear on the Delaunay simplices, and the nearest row's value outside them.

    Each axis is measured against the rows' own extent along it, so its unit does not matter.
    """

    def __init__(self, points: Array, values: Array) -> None:
        count, dim = points.shape
        if count > (limit := MAX_SCATTERED_ROWS.get(dim, 0)):
            raise InputError(
                f"it has {count:,} scattered rows; the limit in {dim}D is {limit:,}, unless they "
                "fill a grid"
            )
        self._center, self._extents = points.mean(axis=0), np.ptp(points, axis=0)
        local = (points - self._center) / self._extents
        self._values, self.tree = values, KDTree(local)
        try:
            self._delaunay = Delaunay(local)
        except QhullError:
            raise InputError(
                f"its points do not span {dim}D: they lie in a line or plane"
            ) from None

    def find(self, points: Array) -> tuple[np.ndarray, Array]:
        """Each point's simplex, or −1, and its place in the triangulation's coordinates."""
        local, found = (points - self._center) / self._extents, np.empty(len(points), int)
        # Each search starts where the last one ended, so a rough order in space saves much.
        order = KDTree(local, balanced_tree=False, compact_nodes=False).indices
        found[order] = self._delaunay.find_simplex(local[order], tol=1e-10)
        return found, local

    def __call__(self, points: Array) -> Array:
        found, local = self.find(points)
        maps = self._delaunay.transform[found]
        weights = np.einsum("nij,nj->ni", maps[:, :-1], local - maps[:, -1])
        weights = np.column_stack([weights, 1 - weights.sum(axis=1)]).clip(0)
        corners = self._values[self._delaunay.simplices[found]]
        values = (weights * corners).sum(axis=1) / weights.sum(axis=1)
        values[found < 0] = self._values[self.tree.query(local[found < 0])[1]]
        return values


def _probes(domain: Domain) -> Array:
    return domain.sample(np.random.default_rng(0), 2000)


def _require_cover(domain: Domain, probes: Array, feet: Array, slack: Array, data: Array) -> None:
    """`feet` are the closest points to `probes` at which the data is known."""
    gaps = np.abs(probes - feet)
    shares = gaps / np.maximum(slack, 0.05 * domain.extents)
    worst = np.linalg.norm(shares, axis=1).argmax()
    if np.linalg.norm(shares[worst]) > 1:
        axis = shares[worst].argmax()
        raise InputError(
            f"its points, from {format_point(data.min(axis=0))} to "
            f"{format_point(data.max(axis=0))}, do not cover the domain: "
            f"{format_point(probes[worst])} is {gaps[worst, axis]:.3g} away from them along axis "
            f"{axis + 1}. Check the units and the order of the columns"
        )
