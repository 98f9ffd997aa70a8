"""Tables of numbers, from arrays and from files."""

import csv
import os
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.headings import frame_names
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError
from rhoflow.fields.columns import Table
from rhoflow.fields.text_tables import is_labels, parse_table

TABLE_SUFFIXES = (".csv", ".dat", ".npy", ".tsv", ".txt")


def existing_file(path: str | os.PathLike[str]) -> Path:
    if not (file := Path(path).expanduser()).is_file():
        raise InputError("there is no such file")
    return file


def read_array_or_text(path: str | os.PathLike[str]) -> np.ndarray | Table:
    """The array in a .npy file, or the table in any other."""
    try:
        if (file := existing_file(path)).suffix.lower() == ".npy":
            return _load_array(file)
        return parse_table(file.read_text(encoding="utf-8-sig", errors="replace"))
    except (OSError, csv.Error) as error:
        raise InputError(str(error)) from None


def read_table(path: str | os.PathLike[str]) -> Table:
    return as_table(read_array_or_text(path))


def has_names(source: Any) -> bool:
    """Whether it is a data frame with headings, or an array with named fields."""
    return bool(source.dtype.names if isinstance(source, np.ndarray) else frame_names(source))


def as_table(source: Any) -> Table:
    """From a table, an array or a data frame."""
    if isinstance(source, Table):
        return source
    if has_names(source):
        return _from_named_columns(source)
    if source.dtype.kind not in "biuf":
        raise InputError(f"it must hold real numbers, not {source.dtype}")
    if source.ndim not in (1, 2) or not source.size:
        raise InputError(f"it must have rows and columns, not the shape {source.shape}")
    values = np.ma.filled(source.astype(float), np.nan).reshape(len(source), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(f"row {is_finite.argmin() + 1} contains NaN or infinity")
    return Table(np.asarray(values))


def _from_named_columns(source: Any) -> Table:
    kept, labels = {}, []
    for key in source.dtype.names if isinstance(source, np.ndarray) else source.columns:
        name, column = str(key), np.asanyarray(source[key])
        if column.size != len(source):
            raise InputError(f"{name!r} must name one column, with one number a row")
        if column.dtype == object and all(isinstance(cell, Number) for cell in column):
            column = column.astype(float)
        # A stray word turns a column of numbers into text, which must not pass for labels.
        if column.dtype.kind in "OSUM" and is_labels(tuple(map(str, column)), name):
            labels.append(repr(name))
        else:
            with prefixing_input_errors(f"column {name!r}"):
                kept[name] = as_table(column).values
    if not kept:
        raise InputError("it has no column of numbers")
    return Table(np.hstack([*kept.values()]), [*kept], labels)


def _load_array(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")  # never unpickles, and checks the size
    except Exception as error:  # a damaged header fails in the tokenizer, the parser or NumPy
        raise InputError(f"it is not a whole .npy file of plain numbers ({error})") from None
