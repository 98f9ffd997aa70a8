"""All that a formula may contain."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np


def _special(name: str) -> Callable[..., Any]:
    def call(value: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(value)

    return call


def _as_number(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: 1.0 * test(*values)


_UNARY = "sin cos tan sinh cosh tanh exp expm1 log log1p log2 log10 sqrt cbrt abs sign floor ceil"
_INVERSE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Each function with its number of arguments; 0 is two or more.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY.split()},
    **{arc + name: (getattr(np, "arc" + name), 1) for name in _INVERSE for arc in ("a", "arc")},
    **{name: (_special(name), 1) for name in ("erf", "erfc")},
    **dict.fromkeys(("min", "minimum"), (np.minimum, 0)),
    **dict.fromkeys(("max", "maximum"), (np.maximum, 0)),
    **dict.fromkeys(("atan2", "arctan2"), (np.arctan2, 2)),
    "relu": (lambda value: np.maximum(value, 0.0), 1),
    "sigmoid": (_special("expit"), 1),
    "softplus": (lambda value: np.logaddexp(value, 0.0), 1),
    "ln": (np.log, 1),
    **dict.fromkeys(("absolute", "fabs"), (np.abs, 1)),
    **dict.fromkeys(("pow", "power"), (np.power, 2)),
    "square": (np.square, 1),
    "mod": (np.mod, 2),
    "hypot": (np.hypot, 0),
    "logaddexp": (np.logaddexp, 0),
    "heaviside": (np.heaviside, 2),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
CONSTANTS = {"pi": np.pi, "π": np.pi, "e": np.e}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: lambda base, exponent: base**exponent,  # the operator has NumPy's fast squares
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    **dict.fromkeys((ast.Not, ast.Invert), _as_number(np.logical_not)),
    ast.Eq: _as_number(np.equal),
    ast.NotEq: _as_number(np.not_equal),
    ast.Lt: _as_number(np.less),
    ast.LtE: _as_number(np.less_equal),
    ast.Gt: _as_number(np.greater),
    ast.GtE: _as_number(np.greater_equal),
    ast.And: _as_number(np.logical_and),
    ast.Or: _as_number(np.logical_or),
}
# Each way that people write things, with Python's. As `and`, & binds more loosely than <.
SPELLINGS = {
    r"#.*": "",
    r"\s+": " ",
    r"\b(np|numpy|math|ufl)\.(?=[a-z])": "",
    r"&&?": " and ",
    r"\|\|?": " or ",
    r"\^": "**",
    "²": "**2 ",
    "³": "**3 ",
    "[−–]": "-",
    "[×·⋅]": "*",
    "≤": "<=",
    "≥": ">=",
    r"(?<=\w)['′]": "p",
}
# What to say about text that does not parse: the first that matches.
HINTS = {
    r"\A\s*\Z": "it is empty",
    r"\|[^|<>]*\|": "write abs(x) for |x|",
    r"(?<![<>=!])=(?!=)": "give only the right-hand side, without =",
    r"[{}\\]": "write exp(-x**2), not LaTeX",
    r"[\w)][ ]*[a-zA-Zπ(]|\)[ ]*\d": "write products as 2*x, and calls as sin(x)",
}
