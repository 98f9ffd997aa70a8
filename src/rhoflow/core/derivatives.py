"""The derivatives of NumPy's entrywise functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

# One partial derivative per argument. They use only ufuncs, so they can be differentiated again.
PARTIALS: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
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
    special.erfc: (lambda a: -2 / np.sqrt(np.pi) * np.exp(-a * a),),
    np.log2: (lambda a: 1 / (np.log(2) * a),),
    np.log10: (lambda a: 1 / (np.log(10) * a),),
    np.arccos: (lambda a: -(((1 - a) * (1 + a)) ** -0.5),),
    np.arccosh: (lambda a: ((a - 1) * (a + 1)) ** -0.5,),
    np.arctan2: (lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)),
    np.mod: (lambda a, b: 1.0, lambda a, b: -np.floor(a / b)),
}
PIECEWISE_CONSTANT = {
    *(np.sign, np.floor, np.ceil, np.heaviside, np.logical_and, np.logical_or, np.logical_not),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
}
