"""Formulas: parsed against an allow-list and evaluated on arrays, never executed."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from rhoflow.errors import InputError
from rhoflow.model.checks import Array

MAX_LENGTH = 20_000
MAX_DEPTH = 200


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
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY.split()},
    **{arc + name: (getattr(np, "arc" + name), 1) for name in _INVERSE for arc in ("a", "arc")},
    **{name: (_special(name), 1) for name in ("erf", "erfc")},
    **dict.fromkeys(("min", "minimum"), (np.minimum, 0)),
    **dict.fromkeys(("max", "maximum"), (np.maximum, 0)),
    **dict.fromkeys(("atan2", "arctan2"), (np.arctan2, 2)),
    "ln": (np.log, 1),
    "pow": (np.power, 2),
    "hypot": (np.hypot, 0),
    "logaddexp": (np.logaddexp, 0),
    "heaviside": (lambda value: np.heaviside(value, 0.5), 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
_CONSTANTS = {"pi": np.pi, "π": np.pi, "e": np.e}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: lambda base, exponent: base**exponent,  # the operator has NumPy's fast squares
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: _as_number(np.logical_not),
    ast.Lt: _as_number(np.less),
    ast.LtE: _as_number(np.less_equal),
    ast.Gt: _as_number(np.greater),
    ast.GtE: _as_number(np.greater_equal),
    **dict.fromkeys((ast.And, ast.BitAnd), _as_number(np.logical_and)),
    **dict.fromkeys((ast.Or, ast.BitOr), _as_number(np.logical_or)),
}

_Node = Callable[[Mapping[str, Any]], Any]


class Formula:
    """An expression in named variables. `name` says where it came from, for messages."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.variables: set[str] = set()
        if len(text) > MAX_LENGTH:
            raise self._refusal(f"it is longer than {MAX_LENGTH:,} characters")
        source = " ".join(text.replace("^", "**").replace("−", "-").split())
        try:
            tree = ast.parse(re.sub(r"(?<=\w)['′]", "p", source), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal("it cannot be parsed; write products as 2*x") from None
        with np.errstate(all="ignore"):
            self._evaluate = self._build(tree.body, 0)

    def require_variables(self, allowed: list[str]) -> None:
        if unknown := sorted(self.variables.difference(allowed)):
            raise self._refusal(f"{unknown[0]} is unknown; it may use {', '.join(allowed)}")

    def __call__(self, **variables: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(variables), dtype=float)

    def _refusal(self, reason: str) -> InputError:
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        return InputError(f"{self.name} = {shown!r}: {reason}")

    def _build(self, node: ast.expr, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise self._refusal(f"it is nested more than {MAX_DEPTH} deep")
        match node:
            case ast.Constant(value=int() | float() as value):
                return self._constant(value if abs(value) < 1e308 else np.inf, node)
            case ast.Name(id=name) if name in _CONSTANTS:
                return self._constant(_CONSTANTS[name], node)
            case ast.Name(id=name):
                self.variables.add(name)
                return lambda variables: variables[name]
        function, operands = self._operation(node)
        parts = [self._build(operand, depth + 1) for operand in operands]

        def evaluate(variables: Mapping[str, Any]) -> Any:
            return function(*(part(variables) for part in parts))

        try:
            return self._constant(evaluate({}), node)
        except KeyError:  # it depends on a variable
            return evaluate

    def _constant(self, value: float, node: ast.expr) -> _Node:
        if not np.isfinite(constant := np.float64(value)):
            raise self._refusal(f"{ast.unparse(node)[:40]} is not a finite number")
        return lambda _: constant

    def _operation(self, node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], [operand]
            case ast.BoolOp(op, values):
                return lambda *values: reduce(_OPERATORS[type(op)], values), values
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                tests = [_OPERATORS[type(op)] for op in ops]
                return lambda *values: reduce(
                    np.multiply, map(lambda test, a, b: test(a, b), tests, values, values[1:])
                ), [left, *others]
            case ast.IfExp(test, body, otherwise):
                return np.where, [test, body, otherwise]
            case ast.Call(ast.Name(id=name), arguments, []):
                if name not in _FUNCTIONS:
                    raise self._refusal(f"the function {name} is unknown")
                function, count = _FUNCTIONS[name]
                if count == 0 and len(arguments) >= 2:
                    return lambda *values: reduce(function, values), arguments
                if not arguments or len(arguments) != count:
                    raise self._refusal(f"{name} takes {count or '2 or more'} argument(s)")
                return function, arguments
        raise self._refusal("only numbers, variables, arithmetic and named functions are allowed")
