"""Exact derivatives of users' entrywise NumPy functions, by dual numbers.

Finite differences cannot resolve a derivative that vanishes or blows up, and those are the
interesting reparametrisations.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from rhoflow.errors import InputError
from rhoflow.linear.numerics.arrays import Function

# One partial derivative per argument. They use only ufuncs, so that dual numbers can be nested.
_PARTIALS: dict[np.ufunc, tuple[Function, ...]] = {
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    np.multiply: (lambda a, b: b, lambda a, b: a),
    np.divide: (lambda a, b: 1.0 / b, lambda a, b: -a / b / b),
    np.power: (lambda a, b: b * a ** (b - 1.0), lambda a, b: np.log(a) * a**b),
    np.maximum: (lambda a, b: 1.0 * (a >= b), lambda a, b: 1.0 * (a < b)),
    np.minimum: (lambda a, b: 1.0 * (a <= b), lambda a, b: 1.0 * (a > b)),
    np.hypot: (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
    np.logaddexp: (lambda a, b: special.expit(a - b), lambda a, b: special.expit(b - a)),
    np.copysign: (lambda a, b: np.sign(a) * np.sign(b), lambda a, b: 0.0),
    np.negative: (lambda a: -1.0,),
    np.positive: (lambda a: 1.0,),
    np.absolute: (np.sign,),
    np.square: (lambda a: 2 * a,),
    np.sqrt: (lambda a: 0.5 / np.sqrt(a),),
    np.cbrt: (lambda a: np.cbrt(a) ** -2 / 3,),
    np.exp: (np.exp,),
    np.expm1: (np.exp,),
    np.log: (lambda a: 1 / a,),
    np.log1p: (lambda a: 1 / (1 + a),),
    np.sin: (np.cos,),
    np.cos: (lambda a: -np.sin(a),),
    np.tan: (lambda a: np.cos(a) ** -2,),
    np.sinh: (np.cosh,),
    np.cosh: (np.sinh,),
    np.tanh: (lambda a: np.cosh(a) ** -2,),
    np.arcsin: (lambda a: ((1 - a) * (1 + a)) ** -0.5,),
    np.arctan: (lambda a: 1 / (1 + a * a),),
    np.arcsinh: (lambda a: 1 / np.hypot(1, a),),
    np.arctanh: (lambda a: 1 / ((1 - a) * (1 + a)),),
    special.expit: (lambda a: special.expit(a) * special.expit(-a),),
    special.erf: (lambda a: 2 / np.sqrt(np.pi) * np.exp(-a * a),),
}
_PIECEWISE_CONSTANT = {np.sign, np.less, np.less_equal, np.greater, np.greater_equal}


class _Dual(NDArrayOperatorsMixin):
    def __init__(self, value: Any, slope: Any) -> None:
        self.value, self.slope = value, slope

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        values = [_value(x) for x in inputs]
        if ufunc in _PIECEWISE_CONSTANT:
            return ufunc(*values)
        if method != "__call__" or options or ufunc not in _PARTIALS:
            raise TypeError(f"no rule for this use of {ufunc.__name__}")
        terms = zip(_PARTIALS[ufunc], inputs, strict=True)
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
