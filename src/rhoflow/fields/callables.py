"""Finding out how a user's Python function takes its points."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError

Evaluator = Callable[[Array], Any]


def required_arguments(function: Callable[..., Any]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some compiled functions have no signature
        return 0
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in positional and p.default is p.empty for p in parameters)


def require_pointwise(name: str, values: Array, in_other_company: Array) -> None:
    """A sum or a norm that lacks its axis runs over all the points of a call."""
    if not np.allclose(values, in_other_company, rtol=1e-4, atol=0, equal_nan=True):
        raise InputError(
            f"{name} gives a value at one point that depends on the other points; "
            "check the axis of each sum or norm"
        )


def from_callable(function: Callable[..., Any], probes: Array, name: str) -> Evaluator:
    """The first way of calling `function` that gives a value for each of the (d + 3, d) probes.

    f(x, y) takes an array per axis. f(x) takes x[0], x[1] as in DOLFINx, or x[:, 0], x[:, 1].
    A function written for one point is called point by point. Each call gets its own copy.
    """
    count, dim = required_arguments(function), probes.shape[1]
    if count not in (0, 1, dim):
        raise InputError(f"{name} takes {count} arguments, but the domain has {dim} dimension(s)")

    ways: list[Evaluator] = []
    if count != 1:
        ways += [lambda points: function(*points.T.copy())]
    if count <= 1:
        ways += [lambda points: function(points.T.copy()), lambda points: function(points.copy())]
    if count != 1 or dim == 1:
        ways += [lambda points: [function(*point) for point in points.copy()]]
    if count <= 1:
        ways += [lambda points: [function(point) for point in points.copy()]]

    failure: Exception | None = None
    for way in ways:
        try:
            with np.errstate(all="ignore"):
                values, again, fewer = (np.ravel(way(at)) for at in (probes, probes, probes[:-1]))
        except Exception as error:
            failure = failure or error
            continue
        if values.dtype.kind in "biufc" and len(values) == len(probes) == len(fewer) + 1:
            if np.array_equal(values, again, equal_nan=True):  # or else it is random
                require_pointwise(name, values[:-1], fewer)
            return way
    reason = f" ({type(failure).__name__}: {failure})" if failure else ""
    raise InputError(f"{name} must return one number per point{reason}") from failure
