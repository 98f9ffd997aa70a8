"""Interval arithmetic, which tells how much of a formula some samples may have missed."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rhoflow.core.checks import Array

Bounds = tuple[Any, Any]

_SMALL_SHARE = 0.01  # of a part's range over the domain, which its samples may miss
_OVERSHOOT = 0.25  # of the range of its samples, which a smooth function stays within


@dataclass(eq=False)
class Enclosure(NDArrayOperatorsMixin):
    """A part of a formula on n boxes: its (n, samples) values there, and bounds on all others.

    NumPy's functions act on it. Bounds are too wide where a variable is used twice, so they count
    only on boxes that are doubtful. There some function's bounds reach further past its samples
    than these vary, or two steep parts meet, as at the sides of a thin wall. Each part is judged on
    its own scale, so that a peak cannot hide behind a larger term.
    """

    values: Any
    low: Any
    high: Any
    scale: Callable[[Array], float]  # gives each function in turn its range over the domain
    is_doubtful: Any = False
    is_steep: Any = False  # whether some function in it crosses half its range between samples

    def unseen(self) -> Array:
        """How far the doubtful boxes' values may lie beyond their samples."""
        if not np.any(self.is_doubtful):
            return np.zeros(len(self.values))
        return np.where(self.is_doubtful, self._excess(*self._sampled_range()), 0)

    def _sampled_range(self) -> Bounds:
        return np.fmin.reduce(self.values, axis=1), np.fmax.reduce(self.values, axis=1)

    def _excess(self, least: Array, most: Array) -> Array:
        excess = np.fmax(np.fmax(self.high - most, least - self.low), 0)
        return excess * (excess > 1e-12 * np.abs(most))

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> "Enclosure":
        return self.__array_function__(function, (), operands, {})

    def __array_function__(self, function: Any, _: Any, operands: Any, __: Any) -> "Enclosure":
        values = 1.0 * function(*(getattr(each, "values", each) for each in operands))
        ranges = [(getattr(each, "low", each), getattr(each, "high", each)) for each in operands]
        result = Enclosure(values, *bounds(function, *ranges), self.scale)
        parts = [each for each in operands if isinstance(each, Enclosure)]
        for part in parts:
            result.is_doubtful |= part.is_doubtful | (part.is_steep & result.is_steep)
            result.is_steep |= part.is_steep
        if not _keeps_smooth(function, operands[-1]):
            result._judge()
        elif len(parts) > 1:
            result._tighten()
        return result

    def _judge(self) -> None:
        least, most = self._sampled_range()
        small = _SMALL_SHARE * self.scale(self.values)
        self.is_doubtful |= self._excess(least, most) > most - least + small
        gaps = np.fmax.reduce(np.diff(np.sort(self.values)), axis=1)
        self.is_steep |= gaps > (most - least) / 2 + small

    def _tighten(self) -> None:
        least, most = self._sampled_range()
        slack = np.where(self.is_doubtful | self.is_steep, np.inf, _OVERSHOOT * (most - least))
        self.low, self.high = np.fmax(self.low, least - slack), np.fmin(self.high, most + slack)


def _keeps_smooth(function: Any, last_operand: Any) -> bool:
    is_constant = not isinstance(last_operand, Enclosure)
    if function is np.power:
        return is_constant and last_operand in (1, 2, 3, 4)
    return function in _ARITHMETIC or (function is np.divide and is_constant)


def bounds(function: Any, *operands: Bounds) -> Bounds:
    """On the function's values, wherever it is defined, for operands within their bounds."""
    name = function.__name__
    if name in _RULES:
        low, high = _RULES[name](*operands)
    elif name in _DOMAINS:
        low, high = _at_corners(
            function, tuple(np.clip(end, *_DOMAINS[name]) for end in operands[0])
        )
    elif name in _EVEN:
        low, high = _at_corners(function, *map(_absolute, operands))
    else:  # monotone in each operand
        low, high = _at_corners(function, *operands)
    return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # NaN says nothing


def _at_corners(function: Any, *operands: Bounds) -> Bounds:
    ends = [(low,) if low is high else (low, high) for low, high in operands]
    values = [1.0 * function(*corner) for corner in itertools.product(*ends)]
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _either(condition: Any, chosen: Bounds, otherwise: Bounds) -> Bounds:
    return np.where(condition, chosen[0], otherwise[0]), np.where(
        condition, chosen[1], otherwise[1]
    )


def _absolute(a: Bounds) -> Bounds:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def _quotient(a: Bounds, b: Bounds) -> Bounds:
    b = (b[0] + 0.0, -(0.0 - b[1]))  # a zero at an end takes the sign of the inside
    return _either((b[0] < 0) & (b[1] > 0), (-np.inf, np.inf), _at_corners(np.divide, a, b))


def _power(a: Bounds, b: Bounds) -> Bounds:
    if np.ndim(b[0]) or b[0] % 1:
        return _at_corners(np.power, (np.maximum(a[0], 0), np.maximum(a[1], 0)), b)
    low, high = a if b[0] % 2 else _absolute(a)
    powers = low ** abs(b[0]), high ** abs(b[0])
    return powers if b[0] >= 0 else _quotient((1.0, 1.0), powers)


def _holds(a: Bounds, place: float, period: float) -> Any:
    """Whether `place` plus a multiple of the period is within the bounds."""
    return np.floor((a[1] - place) / period) >= (a[0] - place) / period


def _wave(function: np.ufunc, crest: float) -> Callable[[Bounds], Bounds]:
    def rule(a: Bounds) -> Bounds:
        low, high = _at_corners(function, a)
        has_trough, has_crest = (_holds(a, at, 2 * np.pi) for at in (crest + np.pi, crest))
        return np.where(has_trough, -1, low), np.where(has_crest, 1, high)

    return rule


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    fewest, most = map(np.floor, _quotient(a, b))
    whole = _at_corners(np.multiply, (fewest, most), b)
    anything = np.minimum(b[0], 0), np.maximum(b[1], 0)
    return _either(fewest == most, (a[0] - whole[1], a[1] - whole[0]), anything)


def _angle(y: Bounds, x: Bounds) -> Bounds:
    meets_cut = (y[0] <= 0) & (y[1] >= 0) & (x[0] <= 0)
    return _either(meets_cut, (-np.pi, np.pi), _at_corners(np.arctan2, y, x))


def _truth(a: Bounds) -> Bounds:
    """Whether it must be other than 0, and whether it may."""
    low, high = _absolute(a)
    return 1.0 * (low > 0), 1.0 * (high > 0)


def _unequal(a: Bounds, b: Bounds) -> Bounds:
    return _truth(bounds(np.subtract, a, b))


def _not(a: Bounds) -> Bounds:
    return 1 - a[1], 1 - a[0]


def _where(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    must, may = _truth(condition)
    both = np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
    return _either(must, a, _either(may, both, b))


_ARITHMETIC = (np.add, np.subtract, np.multiply, np.negative, np.positive, np.square)
_EVEN = ("absolute", "square", "cosh", "hypot")
_DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), (0, np.inf)),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), (-1, 1)),
    "log1p": (-1, np.inf),
    "arccosh": (1, np.inf),
}
_RULES: dict[str, Callable[..., Bounds]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "divide": _quotient,
    "power": _power,
    "remainder": _remainder,
    "sin": _wave(np.sin, np.pi / 2),
    "cos": _wave(np.cos, 0),
    "tan": lambda a: _either(_holds(a, np.pi / 2, np.pi), (-np.inf, np.inf), np.tan(a)),
    "arctan2": _angle,
    "heaviside": lambda a, b: _where(a, _at_corners(np.greater, a, (0, 0)), b),
    "equal": lambda a, b: _not(_unequal(a, b)),
    "not_equal": _unequal,
    "logical_not": lambda a: _not(_truth(a)),
    "where": _where,
}
