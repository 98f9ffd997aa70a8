"""TOML as people write it, and settings from the command line."""

import re
import tomllib
from pathlib import Path
from typing import Any

from rhoflow.errors import InputError

MAX_BYTES = 10_000_000

_TERM = r"(?:(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|pi)"
_TEXT_OR_ARITHMETIC = re.compile(
    r'''"""(?:\\.|[^\\])*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*'''
    rf"|(?<![\w.+-])(?P<bare>[+-]?{_TERM}(?:[ \t]*(?:\*\*|[*/^])[ \t]*[+-]?{_TERM})*+)"
    r"(?=[ \t]*(?:[],}#\n]|\Z))|\w+",
    re.DOTALL,
)
_TOML_NUMBER = re.compile(r"[+-]?\d[\d_]*(\.\d+)?([eE][+-]?\d+)?")


def _parse(text: str) -> dict[str, Any]:
    """TOML has no 1/20, .5 or 2*pi. They become strings, which are read later as formulas."""

    def quoted(match: re.Match[str]) -> str:
        is_arithmetic = match["bare"] and not _TOML_NUMBER.fullmatch(match[0])
        return f'"{match[0]}"' if is_arithmetic else match[0]

    try:
        return tomllib.loads(_TEXT_OR_ARITHMETIC.sub(quoted, text))
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError as error:
        raise InputError(_explained(str(error), text.rstrip().split("\n"))) from None


def _explained(error: str, lines: list[str]) -> str:
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", error)
    if not place:
        return error
    number = min(int(place[1] or len(lines)), len(lines))
    line = lines[number - 1].strip()
    hints = {
        r"[“”‘’]": "use straight quotes",
        r'".*\\': "write paths with / or in 'single quotes'",
        r"=\s*-?\d+,\d+\s*$": "write decimals with a point, and lists in [brackets]",
        r"=\s*(True|False)": "write true or false in lower case",
        r"""=[^"'#]*[a-df-z*^(][^"']*$""": 'formulas and file names go in "quotes"',
    }
    hint = next((f"; {hint}" for pattern, hint in hints.items() if re.search(pattern, line)), "")
    return f"line {number}, {line[:60]!r}: {error[: place.start()]}{hint}"


def read_case_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES // 10**6} MB, so not a case file")
        if not text.strip():
            raise InputError("it is empty; `rhoflow init` lists examples to start from")
        if "\0" in text:
            raise InputError("it is not UTF-8 text; save it as UTF-8")
        return _parse(text.replace("\xa0", " ").replace("−", "-"))
    except OSError as error:
        raise InputError(f"case file {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"case file {path}: {error}") from None


def apply_setting(tables: dict[str, Any], setting: str) -> None:
    """table.key=value. Text needs no quotes, and no value removes the key or the table."""
    path, equals, text = (part.strip() for part in setting.partition("="))
    *parents, key = path.split(".")
    if not equals or not key or (text and not parents):
        raise InputError(f"--set {setting[:60]!r}: write it as table.key=value")
    for name in parents:
        tables = tables.setdefault(name, {}) if text else tables.get(name, {})
        if not isinstance(tables, dict):
            raise InputError(f"--set {path}: {name} is not a table, so set it as a whole")
    if not text:
        if tables.pop(key, None) is None:
            raise InputError(f"--set {path}=: the case has no {path} to remove")
        return
    try:
        tables[key] = _parse(f"value = {text}")["value"]
    except InputError:
        tables[key] = text
