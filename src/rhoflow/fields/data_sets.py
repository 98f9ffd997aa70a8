"""Data sets: inputs, each with a label."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array, as_points, finite_array
from rhoflow.core.logs import READINGS
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError
from rhoflow.fields.columns import Columns, Table, function_columns
from rhoflow.fields.tables import as_table, has_names, read_table

_LABEL_NAMES = ["y", "label", "target"]


class DataSet(NamedTuple):
    points: Array
    labels: Array


def as_data_set(name: str, data: Any, dim: int | None = None) -> DataSet:
    """From a pair (X, y), an array of x…, y rows, or a table with a label in each row."""
    return _read(name, data, dim, None)[0]


def as_weighted_data_set(name: str, data: Any, weights: Any) -> tuple[Array, Array, Array]:
    """Inputs, labels and weights, which may be given as the name of a table's column."""
    (points, labels), column = _read(
        name, data, None, weights if isinstance(weights, str) else None
    )
    weights = np.ones(len(labels)) if weights is None else weights
    weights = finite_array("weights", weights) if column is None else column
    if weights.shape != labels.shape:
        raise InputError(f"weights has shape {weights.shape}, but {name} has {len(labels):,} rows")
    if weights.min() < 0 or not weights.any():
        raise InputError("weights must not be negative, nor all zero")
    return points, labels, weights


def _read(name: str, data: Any, dim: int | None, aside: str | None) -> tuple[DataSet, Array | None]:
    """With the table's column that is named `aside`, which is no part of the data set."""
    is_path, column = isinstance(data, str | os.PathLike), None
    if is_path or has_names(data):
        with prefixing_input_errors(f"{name}: table {data}" if is_path else name):
            table = read_table(data) if is_path else as_table(data)
            if aside is not None:
                table, column = _without(table, aside)
            columns = function_columns(table, dim, _LABEL_NAMES) if dim else _most_inputs(table)
        if is_path:
            READINGS.info("Read %s as the %s: %s.", data, name, columns)
        data = columns.points, columns.values
    if isinstance(data, tuple | list) and len(data) == 2 and not _are_two_rows(data):
        points = as_points(f"X of {name}", data[0], dim)
        labels = finite_array(f"y of {name}", data[1])
        if labels.shape not in ((len(points),), (len(points), 1)):
            raise InputError(f"{name} has {len(points)} points, but y has shape {labels.shape}")
    else:
        rows = finite_array(name, data)
        if rows.ndim != 2 or rows.shape[1] != (dim or max(rows.shape[1] - 1, 1)) + 1:
            wanted = f"{dim + 1} columns ({dim} for x, then y)" if dim else "columns for x, then y"
            raise InputError(
                f"{name} must have {wanted} or be a pair (X, y); it has shape {rows.shape}"
            )
        points, labels = rows[:, :-1], rows[:, -1]
    if not points.size:
        raise InputError(f"{name} is empty")
    return DataSet(points.copy(order="C"), labels.flatten()), column


def _without(table: Table, name: str) -> tuple[Table, Array]:
    if not table.names or name not in table.names:
        raise InputError(f"it has no column of weights named {name[:40]!r}")
    kept = [k for k, other in enumerate(table.names) if other != name]
    rest = replace(
        table,
        values=table.values[:, kept],
        names=[table.names[k] for k in kept],
        places=table.places and [table.places[k] for k in kept],
    )
    return rest, table.values[:, table.names.index(name)]


def _most_inputs(table: Table) -> Columns:
    """Every column is an input, but for the label and any that only number or name the rows."""
    failures = []
    for dim in range(max(table.values.shape[1] - 1, 1), 0, -1)[:4]:
        try:
            return function_columns(table, dim, _LABEL_NAMES)
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _are_two_rows(data: tuple | list) -> bool:
    """A tuple is always a pair; a list is one unless it reads as two rows of plain numbers."""
    return isinstance(data, list) and all(
        isinstance(row, list | tuple) and all(isinstance(x, int | float) for x in row)
        for row in data
    )
