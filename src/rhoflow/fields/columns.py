"""Which columns of a table are coordinates, values and weights: one rule for every reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rhoflow.core import headings
from rhoflow.core.checks import Array
from rhoflow.errors import InputError

PANDAS_DOUBT = (
    "its first row may be data or pandas' column numbers 0, 1, ...; "
    "name the columns, or write 0.0 for 0"
)


def title(name: str, place: int) -> str:
    """What messages call a column."""
    return repr(name.replace("\xa0", " ")[:40]) if name else f"column {place + 1}"


@dataclass(frozen=True, eq=False)
class Table:
    values: Array  # (rows, columns), all finite
    names: list[str] | None = None
    labels: list[str] = field(default_factory=list)  # titles of the columns that hold no numbers
    places: list[int] | None = None  # in a text file, where each column stands
    may_have_pandas_header: bool = False

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def title(self, column: int) -> str:
        return title(self.name(column), self.places[column] if self.places else column)

    def titles(self, columns: Sequence[int]) -> str:
        return ", ".join(map(self.title, columns[:12])) + ", ..." * (len(columns) > 12)


@dataclass(frozen=True, eq=False)
class Columns:
    """A table whose columns have their parts. `value` holds a function's values, or weights."""

    table: Table
    axes: list[int]
    value: int | None
    part: str = "value"

    @property
    def points(self) -> Array:
        return self.table.values[:, self.axes]

    @property
    def values(self) -> Array | None:
        return None if self.value is None else self.table.values[:, self.value]

    def __str__(self) -> str:
        table, dim = self.table, len(self.axes)
        rows, width = table.values.shape
        parts = [f"{', '.join('xyz'[:dim])} = {table.titles(self.axes)}"] if dim else []
        if dim > 3:
            parts = [f"x1 to x{dim} = {table.titles(self.axes)}"]
        if self.value is not None:
            parts.append(f"{self.part} = {table.title(self.value)}")
        unused = [table.title(k) for k in range(width) if k not in (*self.axes, self.value)]
        if unused := unused + table.labels:
            parts.append(f"skipped {', '.join(unused)}")
        shape = f"in {dim}D" if dim else "for the mesh's nodes"
        return f"{rows:,} row{'s' * (rows > 1)} {shape}; {'; '.join(parts)}"


def function_columns(
    table: Table, dim: int, value_names: Sequence[str], allows_nodal: bool = False
) -> Columns:
    """`dim` coordinates and a value or, if `allows_nodal`, a value alone.

    Of several columns that may be the value, one that has a name in `value_names` is taken.
    """
    measured, categories = _measured(table)
    axes = _named_axes(table, measured)
    others = [k for k in measured if k not in axes]
    if not others and len(axes) <= dim:  # then a column such as "class" can only be the value
        others = categories
    elif len(measured) == dim:
        others = sorted(others + categories)
    if allows_nodal and len(axes + others) == 1:
        (value,) = axes + others
        _require_file_order(table, value)
        return Columns(table, [], value)
    if len(axes) > dim and others:  # such as the z of a flat mesh
        for k in [k for k in axes if not np.ptp(table.values[:, k])][dim - len(axes) :]:
            axes.remove(k)
    if len(axes) == dim + 1 and not others:  # x, y on a line, or x, y, z on a plane
        return Columns(table, axes[:-1], axes[-1])
    if len(axes) == dim and others:
        others = [k for k in others if not _counts_rows(table, k)] or others
        named = others if len(others) == 1 else _called(table, others, [*value_names, "value"])
        if len(named) != 1:
            raise InputError(
                f"any of {table.titles(others)} may hold its values; head one of them `value`, "
                "or remove the others"
            )
        return Columns(table, axes, named[0])
    columns = sorted(axes + others)
    if len(columns) != dim + 1 or len(axes) > dim:
        text = f" (and no numbers in {', '.join(table.labels)})" if table.labels else ""
        raise InputError(
            f"it has {len(columns)} columns of coordinates and values, {table.titles(columns)}"
            f"{text}; in {dim}D it needs {dim + 1} columns, the coordinates and the value"
        )
    named = _called(table, columns, [*value_names, "value", "f"])
    value = named[0] if len(named) == 1 else columns[-1]
    coordinates = [k for k in columns if k != value]
    for k in axes:
        family, rank = headings.axis_of(table.name(k)) or ("", 0)
        if family == headings.PLAIN and rank < dim and [k] != named and coordinates[rank] != k:
            raise InputError(
                f"of its columns {table.titles(columns)}, only {table.titles(axes)} name(s) an "
                "axis, and out of place; name every coordinate, as x, y, z or x1, x2, ..."
            )
    slots = (k for k in axes if k != value)
    return Columns(table, [next(slots) if k in axes else k for k in coordinates], value)


def cloud_columns(table: Table) -> Columns:
    """Any number of coordinates, and perhaps weights."""
    if table.may_have_pandas_header:
        raise InputError(PANDAS_DOUBT)
    measured = _measured(table)[0]
    weights = [k for k in measured if headings.is_weight(table.name(k))]
    if len(weights) > 1:
        raise InputError(f"any of {table.titles(weights)} may hold its weights; keep one")
    axes = _named_axes(table, measured)
    others = [k for k in measured if k not in axes + weights]
    if axes and others:
        raise InputError(
            f"{table.titles(others)} beside {table.titles(axes)} may be a coordinate, a weight or "
            "a label; name coordinates x, y, z or x1, x2, ..., weights `weight`, and labels `id`"
        )
    if not axes + others:
        raise InputError("it has no column of coordinates")
    if table.places and len(others) > 1:
        for k in others if table.names else others[:1]:
            if _counts_rows(table, k):
                raise InputError(
                    f"{table.title(k)} may be a coordinate or row numbers; head it `id` to skip "
                    "it, or name the coordinates x, y, z or x1, x2, ..."
                )
    return Columns(table, axes or others, weights[0] if weights else None, "weight")


def matched(first: Columns, second: Columns) -> Columns:
    """The second cloud, with its coordinates in the order that the first gives their names."""
    ours, theirs = ([_key(c.table.name(k)) for k in c.axes] for c in (first, second))
    if len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
        axes = [second.axes[theirs.index(key)] for key in ours]
        return Columns(second.table, axes, second.value, second.part)
    is_moved = any(a != b and a in theirs for a, b in zip(ours, theirs, strict=False) if a)
    is_numbered = all(key.startswith(headings.NUMBERED) for key in ours + theirs)  # from 0 or 1
    if len(ours) == len(theirs) and is_moved and not is_numbered:
        raise InputError(
            f"the columns {first.table.titles(first.axes)} do not match "
            f"{second.table.titles(second.axes)}; give them the same names"
        )
    return second


def _key(name: str) -> str:
    axis = headings.axis_of(name)
    return " ".join(map(str, axis) if axis else headings.words(name))


def _measured(table: Table) -> tuple[list[int], list[int]]:
    """The columns that measure something, and numbered categories. Row numbers are neither."""
    measured, categories = [], []
    for k, column in enumerate(table.values.T):
        name = table.name(k)
        is_label = table.names and (name or k == 0) and not (column % 1).any()
        if is_label and headings.is_category(name):
            categories.append(k)
        elif not (is_label and headings.is_row_number(name)):
            measured.append(k)
    return measured, categories


def _named_axes(table: Table, columns: list[int]) -> list[int]:
    """The columns that one family of names marks as coordinates, in the order of their axes."""
    families: dict[str, list[tuple[int, int]]] = {}
    for k in columns:
        if axis := headings.axis_of(table.name(k)):
            families.setdefault(axis[0], []).append((axis[1], k))
    plain = families.pop(headings.PLAIN, [])
    numbered = families.pop(headings.NUMBERED, [])
    pairs = [each for each in families.values() if {0, 1} <= dict(each).keys()]
    ranked = plain if 0 in dict(plain) else numbered or (pairs[0] if len(pairs) == 1 else plain)
    names = [table.name(k) for k in columns]
    if not plain and len(ranked) < 2 and (places := headings.twin_axes(names)):
        return [columns[place] for place in places]
    if len(dict(ranked)) < len(ranked):
        ranks = [rank for rank, _ in ranked]
        twins = [k for rank, k in ranked if ranks.count(rank) > 1]
        raise InputError(f"its columns {table.titles(twins)} name the same axis; rename one")
    return [k for _, k in sorted(ranked)]


def _called(table: Table, columns: list[int], names: Sequence[str]) -> list[int]:
    return [k for k in columns if " ".join(headings.words(table.name(k))) in names]


def _counts_rows(table: Table, column: int) -> bool:
    """Whether it holds 0, 1, 2, 3, ... or 1, 2, 3, 4, ..., in any order."""
    values = np.sort(table.values[:, column])
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _require_file_order(table: Table, value: int) -> None:
    for k, column in enumerate(table.values.T):
        if k != value and headings.is_row_number(table.name(k)) and (np.diff(column) < 0).any():
            raise InputError(
                f"the numbers in {table.title(k)} do not rise, so its rows may not follow the mesh "
                "file's nodes; put them in that order and remove the column, or give coordinates"
            )
