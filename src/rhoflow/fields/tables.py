"""Tables of numbers, as people, spreadsheets, NumPy and pandas write them."""

import csv
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError

TABLE_SUFFIXES = (".csv", ".dat", ".npy", ".tsv", ".txt")

_NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = re.compile(r"#(N/A|DIV/0!|NAME\?|NUM!|REF!|VALUE!)|NA(?<!\wNA)\b|N/A")
_KNOWN_NAME = re.compile(r"[xyz]|x\d+|weights?|mass", re.I)
_UNIT = re.compile(r"\(.*\)|\[.*\]|-?")
_BLANK = ' \t,;"\x1a\xa0'
_SAMPLE = 200  # the lines that settle the layout
_HEADER_LINES = 3  # names, units and a description


@dataclass(frozen=True, eq=False)
class Table:
    values: Array  # (rows, columns), all finite
    columns: list[str] | None = None

    def find_columns(self, wanted: list[str]) -> list[int] | None:
        """Where the columns with these lower-case names are, if each is there just once."""
        names = [name.lower() for name in self.columns or []]
        is_found = all(names.count(name) == 1 for name in wanted)
        return [*map(names.index, wanted)] if is_found else None


def read_table(path: str | os.PathLike[str]) -> Table:
    """A .npy file or delimited text, without the column of row labels that pandas adds."""
    file = Path(path).expanduser()
    try:
        if not file.is_file():
            raise InputError("there is no such file")
        if file.suffix.lower() == ".npy":
            return table_from_array(_load_array(file))
        return _parse(file.read_text(encoding="utf-8-sig", errors="replace"))
    except (InputError, OSError, csv.Error) as error:
        raise InputError(f"table {path}: {error}") from None


def table_from_array(array: np.ndarray) -> Table:
    if array.dtype.names:
        columns = [table_from_array(array[name]).values for name in array.dtype.names]
        return Table(np.hstack(columns), list(array.dtype.names))
    if array.dtype.kind not in "biuf":
        raise InputError(f"it must hold real numbers, not {array.dtype}")
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"it must have rows and columns, not the shape {array.shape}")
    values = np.ma.filled(array.astype(float), np.nan).reshape(len(array), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(f"row {is_finite.argmin() + 1} contains NaN or infinity")
    return Table(np.asarray(values))


def _load_array(file: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(file, mode="r")  # never unpickles, and checks the size
    except Exception as error:  # a damaged header fails in the tokenizer, the parser or NumPy
        raise InputError(f"it is not a whole .npy file of plain numbers ({error})") from None


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in line.split()]
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _is_data(line: str, delimiter: str | None) -> bool:
    cells = _cells(line.partition("#")[0], delimiter)
    return any(cells) and all(_NUMBER.fullmatch(cell) for cell in cells if cell)


def _choose_delimiter(sample: list[str]) -> str | None:
    """The one that makes the most lines rows of numbers. None stands for spaces and tabs."""
    sample = [line for line in sample if not line.lstrip().startswith("#")]
    # A semicolon in a title separates nothing.
    options = [mark for mark in ";," if any(mark in row and _is_data(row, mark) for row in sample)]
    return max([*options, None], key=lambda mark: sum(_is_data(line, mark) for line in sample))


def _parse(text: str) -> Table:
    if "\0" in text:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8, or as .npy")
    every_line = _MISSING.sub("nan", text.replace("−", "-")).split("\n")
    numbers = [k for k, line in enumerate(every_line, 1) if line.strip(_BLANK)]
    lines = [every_line[k - 1] for k in numbers]
    first = next((k for k, line in enumerate(lines) if not line.lstrip().startswith("#")), 0)
    sample = lines[first : first + _SAMPLE]
    delimiter = _choose_delimiter(sample)
    is_data = [_is_data(line, delimiter) for line in sample]
    if not any(is_data):
        example = f"; its last line is {lines[-1][:60]!r}" if lines else ""
        raise InputError(f"it has no row of numbers alone (remove columns of text){example}")
    start = first + is_data.index(True)
    start += _is_numbered_header(lines[start : start + _SAMPLE], delimiter)
    header = lines[start - 1] if start else ""
    if delimiter == "," and _is_one_column(header, lines[start : start + _SAMPLE]):
        delimiter = None
    width = len(_cells(lines[start].partition("#")[0], delimiter))
    names = _names(header, delimiter, width)
    is_comment = header.lstrip().startswith("#")
    if names and names[0] and not is_comment and any(map(_NUMBER.fullmatch, names)):
        start, names = start - 1, None  # a faulty first row, which must not pass for a header
    else:
        for line in reversed(lines[:start][-_HEADER_LINES:-1]):
            if (above := _names(line, delimiter, width)) and _is_units_row(names, above):
                names = above
    values, kept = _read_rows(lines[start:], numbers[start:], delimiter, names)
    if names is None:
        return Table(values)
    names = [names[k] for k in kept]
    has_labels = len(names) > 1 and names[0] in ("", "Unnamed: 0") and not (values[:, 0] % 1).any()
    return Table(np.ascontiguousarray(values[:, int(has_labels) :]), names[has_labels:])


def _is_numbered_header(rows: list[str], delimiter: str | None) -> bool:
    """pandas calls columns 0, 1, ... when they have no names."""
    first, *others = ([cell for cell in _cells(row, delimiter) if cell] for row in rows)
    if not others or first != [str(k) for k in range(len(first))]:
        return False
    if rows[0][0] in ",;\t " and len(others[0]) == len(first) + 1:
        return True
    cells = [cell for row in others for cell in row]
    if all("." in cell for cell in cells) and max(map(len, cells), default=0) > 15:
        raise InputError(
            f"its first row, {rows[0][:40]!r}, may be data or pandas' column numbers; "
            "name the columns, or write 0.0 for 0"
        )
    return False


def _is_one_column(header: str, rows: list[str]) -> bool:
    """Whether the commas in rows like 0,25 are decimal commas."""
    if not all(_NUMBER.fullmatch(row.strip()) and "." not in row for row in rows):
        return False
    has_one_name = len(re.split(r"[,;\s]+", header.strip())) == 1 and header[:1].isalpha()
    return has_one_name or any(re.search(r",0\d|,\d+e", row, re.I) for row in rows)


def _names(header: str, delimiter: str | None, width: int) -> list[str] | None:
    """The line above the data names the columns if it has as many cells, however separated."""
    if header.lstrip().startswith("#"):
        header = header.lstrip("# ")
    for mark in (delimiter or "\t", None, " ", ",", ";"):
        if header and len(names := _cells(header, mark)) == width:
            return names
    return None


def _is_units_row(row: list[str] | None, above: list[str]) -> bool:
    """Whether `row` annotates the names `above`, rather than being the names under a title."""
    known, known_above = (
        len([*filter(_KNOWN_NAME.fullmatch, cells)]) for cells in (row or [], above)
    )
    if known or known_above or not row:
        return known_above > known
    return len(set(row)) < len(row) or all(map(_UNIT.fullmatch, row))


def _read_rows(
    lines: list[str], numbers: list[int], delimiter: str | None, names: list[str] | None
) -> tuple[Array, list[int]]:
    """The values, and which columns they come from: those that are not empty throughout."""
    with suppress(ValueError):
        values = np.loadtxt(lines, delimiter=delimiter, quotechar='"', ndmin=2)
        if np.isfinite(values).all():
            return values, list(range(values.shape[1]))
    # Decimal commas, empty columns, or a fault to point at.
    uncommented = zip(numbers, (line.partition("#")[0] for line in lines), strict=True)
    rows = {number: _cells(line, delimiter) for number, line in uncommented if line.strip(_BLANK)}
    kept = [k for k, cell in enumerate(rows[numbers[0]]) if cell or (names and names[k])]
    for number, row in rows.items():
        if len(row) - row.count("") != len(kept) or len(row) <= kept[-1]:
            raise InputError(
                f"line {number} has {len(row) - row.count('')} value(s) where the table has "
                f"{len(kept)} column(s): {(delimiter or ' ').join(row)[:60]!r}"
            )
    cells = [row[k] for row in rows.values() for k in kept]
    values = np.fromiter(map(_value, cells), float, len(cells))
    fault, reason = _first_fault(cells, values, delimiter)
    if reason:
        raise InputError(f"line {list(rows)[fault // len(kept)]}: {cells[fault][:40]!r} {reason}")
    return values.reshape(-1, len(kept)), kept


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _first_fault(cells: list[str], values: Array, delimiter: str | None) -> tuple[int, str]:
    if not np.isfinite(values).all():
        return int(np.isfinite(values).argmin()), "is not a finite number (NaN, text or infinity)"
    commas = [k for k, cell in enumerate(cells) if "," in cell]
    if commas and any("." in cell for cell in cells):
        return commas[0], "has a comma, but other numbers have points; use one decimal mark only"
    if commas and delimiter != ";" and all(_THOUSANDS.fullmatch(cells[k]) for k in commas):
        return commas[0], "may have a decimal comma or a thousands separator; use decimal points"
    return 0, ""
