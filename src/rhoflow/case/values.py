"""The kinds of value in a case. Each reader takes the key's name and what was written."""

import math
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rhoflow.core import checks
from rhoflow.core.headings import frame_names
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError
from rhoflow.fields.data_sets import as_data_set
from rhoflow.fields.formulas import Formula
from rhoflow.model.measures import Cloud
from rhoflow.model.timed import mentions_time

Reader = Callable[[str, Any], Any]

REQUIRED: Any = object()


def _refusal(name: str, kind: str, value: Any) -> InputError:
    return InputError(f"{name} must be {kind}, not {reprlib.repr(value)}")


def _evaluated(name: str, value: Any) -> Any:
    """1/20 and 16*pi are numbers."""
    if isinstance(value, int) and abs(value) > 1e300:
        raise InputError(f"{name} is too large")
    if not isinstance(value, str):
        return value
    if value.strip().isdecimal() and len(value) < 100:
        return int(value)
    formula = Formula(value, name)
    if formula.variables:
        raise _refusal(name, "a number", value)
    return float(formula())


def number(**bounds: float) -> Reader:
    return lambda name, value: checks.number(name, _evaluated(name, value), **bounds)


def whole(at_least: int) -> Reader:
    return lambda name, value: checks.whole_number(name, _evaluated(name, value), at_least=at_least)


def numbers(name: str, value: Any, depth: int = 2) -> Any:
    """A number, or lists of them."""
    if depth and isinstance(value, list | tuple | np.ndarray):
        return [numbers(name, each, depth - 1) for each in value]
    return number()(name, value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _refusal(name, "true or false", value)
    return value


def flags(name: str, value: Any) -> bool | list[bool]:
    if isinstance(value, list | tuple | np.ndarray):
        return [flag(name, each) for each in np.array(value, object).tolist()]
    return flag(name, value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise _refusal(name, "text in quotes", value)
    return os.fspath(value).strip()


def choice(*options: str) -> Reader:
    def read(name: str, value: Any) -> str:
        if value not in options:
            raise _refusal(name, f"one of {', '.join(options)}", value)
        return value

    return read


def is_python_object(value: Any) -> bool:
    is_own = hasattr(value, "stored") or isinstance(value, Cloud)
    return callable(value) or isinstance(value, np.ndarray) or is_own or bool(frame_names(value))


def function(name: str, value: Any) -> Any:
    """A formula, which may be a bare number, or the path of a table."""
    if is_python_object(value):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str | os.PathLike):
        raise _refusal(name, "a formula or a file name, in quotes", value)
    return text(name, value)


def schedule(**bounds: float) -> Reader:
    """A number, or a formula or function that changes in the course of a run."""

    def read(name: str, value: Any) -> Any:
        varies = callable(value) or (isinstance(value, str) and Formula(value, name).variables)
        return value if varies else number(**bounds)(name, value)

    return read


def coefficient(**bounds: float) -> Reader:
    """A number, or a formula in t."""
    return lambda name, value: value if mentions_time(value) else number(**bounds)(name, value)


def data_set(name: str, value: Any) -> Any:
    """The path of a table or, from Python, anything else that gives x…, y rows."""
    if isinstance(value, str | os.PathLike):
        return text(name, value)
    return np.column_stack(as_data_set(name, value))


def by_form(kind: type, read: Reader, otherwise: Reader) -> Reader:
    return lambda name, value: (read if isinstance(value, kind) else otherwise)(name, value)


def one_or_more(read: Reader) -> Reader:
    def read_all(name: str, value: Any) -> Any:
        if isinstance(value, list) and len(value) != 1:
            return [read(name, each) for each in value] or None
        return read(name, value[0] if isinstance(value, list) else value)

    return read_all


def times(name: str, value: Any) -> list[float]:
    """A list, or { every = 0.1, until = 5 }."""
    if isinstance(value, Mapping):
        span = Table(every=(number(above=0), REQUIRED), until=(number(above=0), REQUIRED))
        every, until = span(name, value).values()
        if until / every > checks.MAX_SAVED_TIMES:
            raise InputError(f"{name} has more than {checks.MAX_SAVED_TIMES:,} times")
        counts = range(1, math.ceil(until / every * (1 - 1e-9)))
        value = [*(float(f"{count * every:.12g}") for count in counts), until]
    listed = numbers(name, value, depth=1)
    with prefixing_input_errors(name):
        return checks.saved_times(listed)[1:].tolist()


class Table:
    """Each key has a reader, or a reader and a default."""

    def __init__(self, **keys: Reader | tuple[Reader, Any]) -> None:
        self.keys = {
            k: rule if isinstance(rule, tuple) else (rule, None) for k, rule in keys.items()
        }

    def __call__(self, name: str, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise _refusal(name, f"a table with the keys {', '.join(self.keys)}", given)
        prefix, table = f"{name}." if name else "", {}
        if unknown := [str(key) for key in given if key not in self.keys]:
            raise UnknownKey(prefix, unknown[0], list(self.keys))
        for key, (read, default) in self.keys.items():
            value = default if given.get(key) is None else given[key]
            if value is REQUIRED:
                raise InputError(f"{prefix}{key} is missing")
            if value is not None and (value := read(prefix + key, value)) is not None:
                table[key] = value
        return table


class UnknownKey(Exception):
    """Its arguments: the path of the table, the key, and that table's valid keys."""
