"""Functions of position from data: nodal values, scattered rows and DOLFINx functions."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import Delaunay, KDTree, QhullError

from rhoflow.core.checks import Array
from rhoflow.core.messages import format_point, prefixing_input_errors
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.errors import InputError
from rhoflow.fields.tables import Table, read_table, table_from_array
from rhoflow.mesh.curved import lagrange_basis, lagrange_nodes
from rhoflow.mesh.location import SimplexLocator
from rhoflow.mesh.readers.dolfinx_objects import read_dolfinx_function
from rhoflow.mesh.simplices import row_keys
from rhoflow.mesh.splitting import Splitting
from rhoflow.mesh.subdivision import subdivide

# Rows that do not fill a grid are triangulated, at a cost that climbs steeply with the dimension.
MAX_SCATTERED_ROWS = {2: 2_000_000, 3: 500_000, 4: 20_000, 5: 2_000, 6: 500}

Evaluator = Callable[[Array], Array]


def from_table(source: Any, domain: Domain, name: str, is_density: bool) -> Evaluator:
    """`source` is a path or an array."""
    is_path = isinstance(source, str | os.PathLike)
    with prefixing_input_errors(name):
        table = read_table(source) if is_path else table_from_array(source)
    with prefixing_input_errors(f"{name}: table {source}" if is_path else name):
        rows = _arranged(table, domain)
        if is_density:
            _refuse_negative(rows[:, -1])
        if rows.shape[1] == 1:
            return _from_nodal_values(rows, domain, is_density)
        points, values = _without_duplicates(rows[:, :-1], rows[:, -1])
        return _from_scattered(points, values, domain)


def from_dolfinx_function(function: Any, domain: Domain, name: str, is_density: bool) -> Evaluator:
    with prefixing_input_errors(name):
        rows, block = read_dolfinx_function(function)
        if not rows.shape[1] - 1 == block.shape.dim == domain.dim:
            raise InputError(f"its mesh must be flat and {domain.dim}D, as the domain is")
        if is_density:
            _refuse_negative(rows[:, -1])
        pieces = _LinearPieces(rows, Splitting(rows[:, :-1], [block]), is_density)
        probes = _probes(domain)
        _require_cover(domain, probes, pieces.locator.find(probes)[1], 0, rows[:, :-1])
        return pieces


def _arranged(table: Table, domain: Domain) -> Array:
    """One column of nodal values, or the coordinates in order and then the value."""
    rows, dim = table.values, domain.dim
    if isinstance(domain, Mesh) and rows.shape == (1, len(domain.nodes)):
        return rows.T
    names = [name.lower() for name in table.columns or []]
    for axes in (list("xyz"[:dim]), [f"x{axis + 1}" for axis in range(dim)]):
        if len(axes) == dim and (found := table.find_columns(axes)):
            others = [k for k, name in enumerate(names) if name not in axes]
            if len(others) > 1:  # such as the z of a flat mesh
                others = [k for k in others if names[k] not in ("y", "z") or np.ptp(rows[:, k])]
            if len(others) != 1:
                raise InputError(
                    f"it must have one column of values beside {', '.join(axes)}, "
                    f"but its columns are {', '.join(names)}"
                )
            return rows[:, [*found, *others]]
    if rows.shape[1] not in (1, dim + 1):
        raise InputError(
            f"it has {rows.shape[1]} columns; in {dim}D it needs {dim + 1}, the coordinates and "
            "then the value, or one with a value for each node of a mesh file"
        )
    return rows


def _refuse_negative(values: Array) -> None:
    if values.min() < -1e-13 * values.max():
        raise InputError(
            f"it must be non-negative, but value {values.argmin() + 1} is {values.min():.6g}"
        )


def _from_nodal_values(values: Array, domain: Domain, is_density: bool) -> Evaluator:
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
    return _LinearPieces(np.hstack([domain.nodes, values]), domain.splitting, is_density)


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


def _from_scattered(points: Array, values: Array, domain: Domain) -> Evaluator:
    axes = [np.unique(axis) for axis in points.T]
    shape, (low, high) = list(map(len, axes)), (points.min(axis=0), points.max(axis=0))
    if min(shape) < 2:
        raise InputError(f"its points do not span {domain.dim}D: a coordinate never changes")
    probes, spacing = _probes(domain), ((high - low).prod() / len(points)) ** (1 / domain.dim)
    if math.prod(shape) == len(points):
        _require_cover(domain, probes, probes.clip(low, high), spacing, points)
        grid = RegularGridInterpolator(axes, values.reshape(shape))
        return lambda at: grid(at.clip(low, high))
    scatter = _Scatter(points, values)
    is_outside = scatter.find(probes)[0] < 0
    feet = np.where(is_outside[:, None], points[scatter.tree.query(probes)[1]], probes)
    _require_cover(domain, probes, feet, 2 * spacing, points)
    return scatter


class _Scatter:
    """Linear on the Delaunay simplices, and the nearest row's value outside them."""

    def __init__(self, points: Array, values: Array) -> None:
        count, dim = points.shape
        if count > (limit := MAX_SCATTERED_ROWS.get(dim, 0)):
            raise InputError(
                f"it has {count:,} scattered rows; the limit in {dim}D is {limit:,}, unless they "
                "fill a grid"
            )
        self._center, self._values, self.tree = points.mean(axis=0), values, KDTree(points)
        try:
            self._delaunay = Delaunay(points - self._center)
        except QhullError:
            raise InputError(
                f"its points do not span {dim}D: they lie in a line or plane"
            ) from None

    def find(self, points: Array) -> tuple[np.ndarray, Array]:
        """Each point's simplex, or −1, and its place in the triangulation's coordinates."""
        local, found = points - self._center, np.empty(len(points), int)
        order = KDTree(local).indices  # each search starts where the last one ended
        found[order] = self._delaunay.find_simplex(local[order], tol=1e-10)
        return found, local

    def __call__(self, points: Array) -> Array:
        found, local = self.find(points)
        maps = self._delaunay.transform[found]
        weights = np.einsum("nij,nj->ni", maps[:, :-1], local - maps[:, -1])
        weights = np.column_stack([weights, 1 - weights.sum(axis=1)]).clip(0)
        corners = self._values[self._delaunay.simplices[found]]
        values = (weights * corners).sum(axis=1) / weights.sum(axis=1)
        values[found < 0] = self._values[self.tree.query(points[found < 0])[1]]
        return values


def _probes(domain: Domain) -> Array:
    return domain.sample(np.random.default_rng(0), 2000)


def _require_cover(domain: Domain, probes: Array, feet: Array, spacing: float, data: Array) -> None:
    """`feet` are the closest points to `probes` at which the data is known."""
    gaps = np.linalg.norm(probes - feet, axis=1)
    if gaps.max() > max(2 * spacing, 0.05 * domain.extents.max()):
        raise InputError(
            f"its points, from {format_point(data.min(axis=0))} to "
            f"{format_point(data.max(axis=0))}, do not cover the domain: "
            f"{format_point(probes[gaps.argmax()])} is {gaps.max():.3g} away from them. "
            "Check the units and the order of the columns"
        )
