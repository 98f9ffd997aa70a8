"""Finite data sets."""

import os
from typing import Any, NamedTuple

from rhoflow.core.checks import Array, as_points, finite_array
from rhoflow.errors import InputError
from rhoflow.fields.tables import read_table


class DataSet(NamedTuple):
    points: Array
    labels: Array


def as_data_set(name: str, data: Any, dim: int) -> DataSet:
    """From a pair (X, y), an array of x…, y rows, or the path of a table of such rows."""
    if isinstance(data, str | os.PathLike):
        name, data = f"{name} ({data})", _read_rows(data, dim)
    if isinstance(data, tuple | list) and len(data) == 2 and not _are_two_rows(data):
        points = as_points(f"X of {name}", data[0], dim)
        labels = finite_array(f"y of {name}", data[1])
        if labels.shape not in ((len(points),), (len(points), 1)):
            raise InputError(f"{name} has {len(points)} points, but y has shape {labels.shape}")
    else:
        rows = finite_array(name, data)
        if rows.ndim != 2 or rows.shape[1] != dim + 1:
            raise InputError(
                f"{name} must have {dim + 1} columns ({dim} for x, then y) or be a pair (X, y); "
                f"it has shape {rows.shape}"
            )
        points, labels = rows[:, :-1], rows[:, -1]
    if not len(points):
        raise InputError(f"{name} is empty")
    return DataSet(points.copy(order="C"), labels.flatten())


def _read_rows(path: str | os.PathLike[str], dim: int) -> Array:
    """Columns named x1, x2, ..., or x on a line, come first wherever the table has them."""
    table = read_table(path)
    found = table.find_columns([f"x{axis + 1}" for axis in range(dim)])
    found = found or (dim == 1 and table.find_columns(["x"])) or []
    return table.values[:, [*found, *(k for k in range(table.values.shape[1]) if k not in found)]]


def _are_two_rows(data: tuple | list) -> bool:
    """A tuple is always a pair; a list is one unless it reads as two rows of plain numbers."""
    return isinstance(data, list) and all(
        isinstance(row, list | tuple) and all(isinstance(x, int | float) for x in row)
        for row in data
    )
