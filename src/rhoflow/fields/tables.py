"""Tables of numbers, from arrays and from files."""

import csv
import os
from pathlib import Path

import numpy as np

from rhoflow.errors import InputError
from rhoflow.fields.columns import Table
from rhoflow.fields.text_tables import parse_table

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


def as_table(source: np.ndarray | Table) -> Table:
    if isinstance(source, Table):
        return source
    if names := source.dtype.names:
        kept = [name for name in names if source[name].dtype.kind not in "SU"] or [*names]
        values = np.hstack([as_table(source[name]).values for name in kept])
        if values.shape[1] != len(kept):
            raise InputError("each of its named fields must hold one number a row")
        return Table(values, kept, [repr(name) for name in names if name not in kept])
    if source.dtype.kind not in "biuf":
        raise InputError(f"it must hold real numbers, not {source.dtype}")
    if source.ndim not in (1, 2) or not source.size:
        raise InputError(f"it must have rows and columns, not the shape {source.shape}")
    values = np.ma.filled(source.astype(float), np.nan).reshape(len(source), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(f"row {is_finite.argmin() + 1} contains NaN or infinity")
    return Table(np.asarray(values))


def _load_array(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")  # never unpickles, and checks the size
    except Exception as error:  # a damaged header fails in the tokenizer, the parser or NumPy
        raise InputError(f"it is not a whole .npy file of plain numbers ({error})") from None
