"""Checks of the numbers that users pass in."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhoflow.core.headings import axis_order, frame_names
from rhoflow.errors import InputError

Array = NDArray[np.float64]
Indices = NDArray[np.integer]

MAX_SAVED_TIMES = 100_000


def number(
    name: str, value: Any, *, above: float = -math.inf, at_least: float = -math.inf
) -> float:
    """`value` as a finite float within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if float(value) <= above:
        raise InputError(f"{name} must be greater than {above:g}, not {value}")
    if float(value) < at_least:
        raise InputError(f"{name} must be at least {at_least:g}, not {value}")
    return float(value)


def whole_number(name: str, value: Any, *, at_least: int = 0) -> int:
    if number(name, value, at_least=at_least) % 1:
        raise InputError(f"{name} must be a whole number, not {value}")
    return int(value)


def finite_array(name: str, values: Any) -> Array:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a regular array of numbers") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains {'NaN' if np.isnan(array).any() else 'infinity'}")
    return array


def as_points(name: str, values: Any, dim: int | None = None) -> Array:
    """An (n, d) array. A flat list is n points on a line, or one point when `dim` is above 1."""
    points = finite_array(name, values)
    if names := frame_names(values):
        points = points.take(axis_order(names), axis=1)
    if points.ndim < 2:
        points = points.reshape((-1, 1) if dim in (None, 1) else (1, -1))
    if points.ndim != 2 or dim not in (None, points.shape[1]):
        raise InputError(f"{name} must have shape (n, {dim or 'd'}), not {np.shape(values)}")
    return points


def saved_times(save: Any) -> Array:
    """0, then the requested times, which must increase."""
    times = np.atleast_1d(finite_array("save", save))
    if times.ndim != 1 or not times.any():
        raise InputError("save must be a list of times with at least one above 0")
    if len(times) > MAX_SAVED_TIMES:
        raise InputError(f"save has {len(times):,} times; the limit is {MAX_SAVED_TIMES:,}")
    if times[0] < 0 or (np.diff(times) <= 0).any():
        raise InputError("save must list increasing times, none negative and none twice")
    return np.union1d([0.0], times)


def time_index(times: Array, t: float | None) -> int:
    """Where the saved time `t` stands in `times`. None means the last."""
    if t is None:
        return len(times) - 1
    index = int(np.abs(times - number("t", t)).argmin())
    if not math.isclose(times[index], t, rel_tol=1e-9):
        raise InputError(f"t = {t:g} was not saved; the nearest saved time is {times[index]:g}")
    return index
