"""Exact derivatives of users' entrywise NumPy functions, by dual numbers.

Finite differences cannot resolve a derivative that vanishes or blows up, and those are the
interesting reparametrisations.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rhoflow.core.derivatives import PARTIALS, PIECEWISE_CONSTANT
from rhoflow.errors import InputError
from rhoflow.linear.numerics.arrays import Function


class _Dual(NDArrayOperatorsMixin):
    def __init__(self, value: Any, slope: Any) -> None:
        self.value, self.slope = value, slope

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        values = [_value(x) for x in inputs]
        if ufunc in PIECEWISE_CONSTANT:
            return ufunc(*values)
        if method != "__call__" or options or ufunc not in PARTIALS:
            raise TypeError(f"no rule for this use of {ufunc.__name__}")
        terms = zip(PARTIALS[ufunc], inputs, strict=True)
        slope = sum(partial(*values) * x.slope for partial, x in terms if isinstance(x, _Dual))
        return _Dual(ufunc(*values), slope)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        if function is not np.where:
            raise TypeError(f"no rule for {function.__name__}")
        condition, *branches = args
        return _Dual(
            np.where(condition, *map(_value, branches)), np.where(condition, *map(_slope, branches))
        )

    def __array__(self, *args: Any, **options: Any) -> Any:
        raise TypeError("it converts its argument to a plain array")


def _value(x: Any) -> Any:
    return x.value if isinstance(x, _Dual) else x


def _slope(x: Any) -> Any:
    return x.slope if isinstance(x, _Dual) else 0.0


def differentiate(function: Function) -> Function:
    """The derivative of an entrywise function with respect to its first argument."""

    def derivative(x: Any, *constants: Any) -> Any:
        try:
            slope = _slope(function(_Dual(x, 1.0), *constants))
        except (TypeError, AttributeError) as error:
            raise InputError(
                f"cannot differentiate the function ({error}): write it with NumPy's "
                "entrywise functions and do not sum its terms, or pass its derivative too"
            ) from error
        return slope + np.zeros_like(np.sign(x), dtype=float)

    return derivative
