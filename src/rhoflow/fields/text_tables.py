"""Finding the header and the numbers in delimited text. `csv` and NumPy split it into cells."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import zip_longest

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.headings import is_category, is_quantity, is_row_number
from rhoflow.errors import InputError
from rhoflow.fields.columns import PANDAS_DOUBT, Table, title

_ERRORS = r"N/A|DIV/0!|NAME\?|NUM!|REF!|VALUE!"  # of spreadsheets, after a #
_COMMENT = re.compile(rf"\s*#(?!{_ERRORS})")
_REMARK = re.compile(r"(?<=[\d.]) *#.*")
_MISSING = re.compile(rf"#({_ERRORS})|n/?a|null|[+-]?(nan|inf(inity)?)", re.I)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+|d[+-]\d+)?", re.I)
# Meant as a number, so no label, even if it cannot be read: 1.234,5 or (3) or 5 kg.
_AMOUNT = re.compile(r"[^\w#]*\d+([.,'’\s]\d{3})*([.,]\d*)?([de][+-]?\d+)?\D*", re.I)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_POINT = re.compile(r"\.(?!\d{3}(?![\deE]))|(?<![\d.])(0|\d{4,})?\.")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
_HEADER_PREFIX = re.compile(r"^(\s*([#%!]+|//) *(\w+: )?|(columns|variables) *[:=] *)", re.I)
_UNIT = re.compile(r"\(.*\)|\[.*\]|-?")
_BLANK = ' \t,;"`\x1a\xa0'
_DELIMITERS = "\t;,| "  # the first wins a tie; a space stands for any run of spaces and tabs
_SAMPLE = 200  # the lines that settle the layout
_HEADER_LINES = 3  # names, units and a description


def parse_table(text: str) -> Table:
    if "\0" in text:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8, or as .npy")
    every_line = text.replace("−", "-").split("\n")
    numbers = [
        number
        for number, line in enumerate(every_line, 1)
        if line.strip(_BLANK) and not ("#" in line and _COMMENT.match(line))
    ]
    lines = [every_line[number - 1] for number in numbers]
    lines = [_REMARK.sub("", line) if "#" in line else line for line in lines]
    delimiter = _choose_delimiter([line[:2000] for line in lines[-_SAMPLE:]])
    start = _first_row(lines, delimiter)
    above = [line for line in every_line[: numbers[start] - 1] if line.strip(_BLANK)]
    lines, numbers = lines[start:], numbers[start:]
    if delimiter == "," and _is_one_column(above[-1] if above else "", lines):
        delimiter = " "
    sample = [_cells(line, delimiter) for line in lines[:_SAMPLE]]
    names = _header(above[-_HEADER_LINES:], sample, delimiter, lines[0].startswith('"'))
    values, kept, labels = _read_rows(lines, numbers, delimiter, names)
    if 0 in labels:
        _require_plain_comments(every_line, delimiter, kept)
    headings = dict(enumerate(names or []))
    skipped = [title(headings.get(k, ""), k) for k in labels]
    if names is None:
        return Table(values, None, skipped, kept, _may_be_pandas_header(sample, kept))
    return Table(values, [headings.get(k, "") for k in kept], skipped, kept)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell))


def _choose_delimiter(lines: list[str]) -> str:
    """The one that gives the most numbers; then the least text; then the most even rows."""

    def merit(delimiter: str) -> tuple[int, int, int, bool]:
        rows = [row for line in lines if any(map(_is_number, row := _cells(line, delimiter)))]
        is_number = [_is_number(cell) for row in rows for cell in row if cell]
        widths = {*map(len, rows)}
        return sum(is_number), -is_number.count(False), -len(widths), widths != {1}

    return max(_DELIMITERS, key=merit)


def _first_row(lines: list[str], delimiter: str) -> int:
    """Where the data start. A faulty row counts as data, so that it cannot pass for a title."""
    tail = [_cells(line, delimiter) for line in lines[-_SAMPLE:]]
    tail = [row for row in tail if any(map(_is_number, row))]
    counts = Counter(k for row in tail for k, cell in enumerate(row) if _is_number(cell))
    usual = [k for k, count in counts.items() if 2 * count > len(tail)]
    rows: list[list[str]] = []
    for line in lines:
        rows.append(row := _cells(line, delimiter))
        found = {k for k, cell in enumerate(row) if _is_number(cell)}
        if found and found.issuperset(usual):
            break
    else:
        example = f"; its last line is {lines[-1][:60]!r}" if lines else ""
        raise InputError(f"it has no row of numbers{example}")
    start = len(rows) - 1
    while start and _is_faulty_row(rows[start - 1], rows[-1]):
        start -= 1
    return start


def _is_faulty_row(row: list[str], sound: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    is_numbering = filled == [str(k) for k in range(len(filled))]
    if any(map(is_quantity, filled)) or (is_numbering and not row[0]):  # pandas writes ,0,1
        return False
    if len(row) != len(sound):
        return 2 * sum(map(_is_number, filled)) > len(filled)
    return any(map(_is_number, filled)) or all(map(_AMOUNT.fullmatch, filled))


def _is_one_column(header: str, lines: list[str]) -> bool:
    """Whether the commas in rows like 0,25 are decimal commas."""
    if not all(_NUMBER.fullmatch(line.strip()) and "." not in line for line in lines):
        return False
    names = re.sub(r"\(.*?\)|\[.*?\]", "", _HEADER_PREFIX.sub("", header)).strip()
    if "," in names or sum(map(is_quantity, names.split())) > 1:
        return False
    if any(re.search(r",0\d|,\d+e", line, re.I) for line in lines):
        return True
    if not header or (_COMMENT.match(header) and not is_quantity(names)):
        return False
    if len(names.split()) > 1 and not is_quantity(names):
        raise InputError(
            f"{lines[0].strip()[:40]!r} under {header.strip()[:40]!r} may be two numbers, or one "
            "with a decimal comma; use decimal points, or a header such as x,y"
        )
    return True


def _header(
    lines: list[str], rows: list[list[str]], delimiter: str, is_quoted: bool
) -> list[str] | None:
    """Of the last lines above the data, the one that names their columns."""
    found = [_names(line, rows, delimiter, is_quoted) for line in reversed(lines)]

    def merit(names: list[str]) -> tuple[int, bool]:
        filled = [name for name in names if name]
        is_units = len(set(filled)) < len(filled) or all(map(_UNIT.fullmatch, names))
        return sum(map(is_quantity, names)), not is_units

    best = max(filter(None, found), key=merit, default=None)
    if best and any(map(is_quantity, best)):
        return best
    for line, names in zip(reversed(lines), found, strict=True):
        cells = re.findall(r"[^\s,;|#]+", line)
        if names is None and 2 * sum(map(is_quantity, cells)) >= max(len(cells), 3):
            raise InputError(
                f"its header, {line.strip()[:60]!r}, does not match the {len(rows[0])} cell(s) of "
                "the first row; give each column one name"
            )
    return best if found and found[0] else None


def _names(line: str, rows: list[list[str]], delimiter: str, is_quoted: bool) -> list[str] | None:
    """A name for each place in a row, if the line has as many as the rows have columns."""
    line = _HEADER_PREFIX.sub("", line)
    columns = list(zip_longest(*rows, fillvalue=""))
    filled = [k for k, column in enumerate(columns) if any(column)]
    numeric = [k for k in filled if not is_labels(columns[k], "")]
    with_units = re.sub(r" +(?=[(\[])", "\xa0", line)  # so that "x (m)" stays one name
    own = _cells(line, delimiter)
    splits = [own, _cells(with_units, " "), *(_cells(line, mark) for mark in _DELIMITERS)]
    splits.append(re.split(r"\s{2,}", line.strip()))  # aligned names may have spaces in them
    if delimiter == " " and any(map(is_quantity, splits[1])):
        own = splits[0] = splits[1]
    if len(own) == len(columns):
        return own
    for names in splits:
        if len(names := [name for name in names if name]) == len(filled):
            placed = dict(zip(filled, names, strict=True))
            return [placed.get(k, "") for k in range(len(columns))]
    # R, and pandas when it prints, give the column of row names no heading.
    first = columns[0]
    is_unique = len(set(first)) == len(first) and {*map(len, rows)} == {len(own) + 1}
    if is_unique and (0 not in numeric or all(map(str.isdecimal, first))):
        is_sure = is_quoted or 0 not in numeric or len(own) in numeric
        return ["", *own] if is_sure and (len(own) > 1 or is_quantity(line)) else None
    # Notes at the end of a row may lack a heading, and a heading for notes may lack any.
    has_room = len(own) > max(numeric, default=0) and (delimiter != " " or len(own) < len(columns))
    return own if has_room and any(map(is_quantity, own)) else None


def is_labels(cells: tuple[str, ...], name: str) -> bool:
    if is_quantity(name):
        return False
    filled = [cell for cell in cells if cell and not _MISSING.fullmatch(cell)]
    if name and (is_row_number(name) or is_category(name)):
        return not filled or not all(map(_NUMBER.fullmatch, filled))
    if not filled:
        return not any(cells)
    filled = filled[:: 1 + len(filled) // _SAMPLE]
    return 2 * sum(bool(_NUMBER.fullmatch(c) or _AMOUNT.fullmatch(c)) for c in filled) < len(filled)


def _read_rows(
    lines: list[str], numbers: list[int], delimiter: str, names: list[str] | None
) -> tuple[Array, list[int], list[int]]:
    """The values, the places in a row that they come from, and the places of labels."""
    if delimiter in ", " or _DECIMAL_POINT.search("\n".join(lines[:_SAMPLE])):
        with suppress(ValueError):  # plain numbers, many times faster
            mark = delimiter.strip(" ") or None
            values = np.loadtxt(lines, delimiter=mark, comments=None, ndmin=2)
            if np.isfinite(values).all() and len(names or []) <= values.shape[1]:
                return values, list(range(values.shape[1])), []
    rows = [_cells(line, delimiter) for line in lines]
    headings = names or []
    columns = [column[1:] for column in zip_longest(headings, *rows, fillvalue="")]
    headings = headings + [""] * (len(columns) - len(headings))
    kept = [k for k, column in enumerate(columns) if not is_labels(column, headings[k])]
    labels = [
        k for k, column in enumerate(columns) if k not in kept and any((headings[k], *column))
    ]
    if not kept:
        raise InputError("it has no column of numbers")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for number, line, row in zip(numbers, lines, rows, strict=True):
        if len(row) != width and any(map(_NUMBER.fullmatch, row[min(width, kept[-1] + 1) :])):
            raise InputError(
                f"line {number} has {len(row)} cells where most have {width}: {line[:60]!r}"
            )
    values = np.column_stack([np.fromiter(map(_value, columns[k]), float) for k in kept])
    if not (is_finite := np.isfinite(values)).all():
        at, column = np.argwhere(~is_finite)[0]
        cell = columns[kept[column]][at]
        fault = f"{cell[:40]!r} is not a finite number, free of units and thousands separators"
        fault = fault if cell else "the value is missing"
        raise InputError(f"line {numbers[at]}, column {kept[column] + 1}: {fault}")
    if _is_summary([columns[k][-1] for k in labels], values):
        raise InputError(f"line {numbers[-1]} may sum up the rows above it; if so, remove it")
    _require_clear_marks([columns[k] for k in kept], numbers, delimiter)
    return values, kept, labels


def _require_plain_comments(lines: list[str], delimiter: str, kept: list[int]) -> None:
    """Where rows start with a label, one such as #3 must not pass for a comment."""
    for number, line in enumerate(lines, 1):
        if re.match(r"#[^\s#]", line):
            cells = dict(enumerate(_cells(line, delimiter)))
            if all(_NUMBER.fullmatch(cells.get(k, "")) for k in kept):
                raise InputError(
                    f"line {number} may be a comment or a row; put a space after its #, or its "
                    "label in quotes"
                )


def _is_summary(labels: list[str], values: Array) -> bool:
    """Whether the last row, which has these labels, is a spreadsheet's row of totals or means."""
    is_sum = len(values) > 3 and np.allclose(values[:-1].sum(axis=0), values[-1], atol=0)
    return any(labels) and (is_sum or any(map(_SUMMARY.fullmatch, labels)))


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").lower().replace("d", "e"))  # Fortran writes 1D+00
    except ValueError:
        return np.nan


def _require_clear_marks(
    columns: list[tuple[str, ...]], numbers: list[int], delimiter: str
) -> None:
    """Points and commas must be decimal marks, and not separate thousands."""
    commas, points = (
        [(at, cell) for column in columns for at, cell in enumerate(column) if mark in cell]
        for mark in ",."
    )
    if commas and points:
        raise InputError(
            f"line {numbers[commas[0][0]]} has {commas[0][1]!r} and line {numbers[points[0][0]]} "
            f"has {points[0][1]!r}; use one decimal mark only, and no thousands separators"
        )
    # Semicolons go with decimal commas, and commas with decimal points. Tabs go with either, but
    # a program that writes three decimals does so for a whole column.
    is_uneven = any(len({"." in cell for cell in column}) > 1 for column in columns)
    has_foreign_points = delimiter == ";" or (delimiter == "\t" and is_uneven)
    doubtful = (commas if delimiter != ";" else []) or (points if has_foreign_points else [])
    if doubtful and all(_GROUPED.fullmatch(cell) for _, cell in doubtful):
        at, cell = doubtful[0]
        raise InputError(
            f"line {numbers[at]}: {cell!r} may have a decimal mark or a thousands separator; "
            "remove the separators, or write a fourth decimal"
        )


def _may_be_pandas_header(rows: list[list[str]], kept: list[int]) -> bool:
    """pandas heads unnamed columns 0, 1, ..., and writes a column's numbers in one style."""
    first, *others = ([row[k] for k in kept] for row in rows)
    columns = zip(*others, strict=True)
    styles = [{cell.lstrip("-").isdecimal() for cell in column} for column in columns]
    is_counting = first == [str(k) for k in range(len(first))]
    if not others or set(first) != {str(k) for k in range(len(first))}:
        return False
    if len(first) > 1 and all(style == {False} for style in styles):
        raise InputError(PANDAS_DOUBT)
    return is_counting and all(len(style) == 1 for style in styles) and styles != [{True}]
