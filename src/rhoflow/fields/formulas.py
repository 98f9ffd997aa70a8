"""Formulas: parsed against an allow-list and evaluated on arrays, never executed."""

import ast
import copy
import difflib
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fields.formula_words import CONSTANTS, FUNCTIONS, HINTS, OPERATORS, SPELLINGS

MAX_LENGTH = 20_000
MAX_DEPTH = 200


_Node = Callable[[Mapping[str, Any]], Any]
_Operation = Callable[[Iterator[Any]], Any]  # operands come one at a time, which bounds the memory


def _apply(function: Callable[..., Any]) -> _Operation:
    return lambda values: function(*values)


def _fold(steps: list[Callable[..., Any]]) -> _Operation:
    def fold(values: Iterator[Any]) -> Any:
        result = next(values)
        for step, value in zip(steps, values, strict=True):
            result = step(result, value)
        return result

    return fold


def _chain(tests: list[Callable[..., Any]]) -> _Operation:
    """a < b < c."""
    return lambda values: math.prod(
        test(*pair) for test, pair in zip(tests, itertools.pairwise(values), strict=True)
    )


class Formula:
    """An expression in named variables. `name` says where it came from, for messages."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.variables: set[str] = set()
        if len(text) > MAX_LENGTH:
            raise self._refusal(f"it is longer than {MAX_LENGTH:,} characters")
        for spelling, replacement in SPELLINGS.items():
            text = re.sub(spelling, replacement, text)
        self._source = text.strip()
        self._uses = 0  # of variables so far, which tells the parts that are constant
        with np.errstate(all="ignore"):
            self.tree = self._parse()
            self._evaluate = self._build(self.tree, 0)

    def require_variables(self, allowed: list[str]) -> None:
        if unknown := sorted(self.variables.difference(allowed)):
            if unknown[0] in FUNCTIONS:
                raise self._refusal(f"{unknown[0]} is a function; write {unknown[0]}(...)")
            raise self._refusal(f"{unknown[0][:40]} is unknown; it may use {', '.join(allowed)}")

    def __call__(self, **variables: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._evaluate(variables), dtype=float)

    def given(self, **values: Any) -> "Formula":
        """The formula in its other variables."""
        rest = copy.copy(self)
        rest.variables = self.variables - values.keys()
        rest._evaluate = lambda variables: self._evaluate({**variables, **values})
        return rest

    def of_symbols(self, variables: Mapping[str, Any]) -> Any:
        """The result for objects that take NumPy's functions, but are not arrays."""
        return self._evaluate(variables)

    def _refusal(self, reason: str) -> InputError:
        shown = self.text if len(self.text) <= 70 else self.text[:67] + "..."
        return InputError(f"{self.name} = {shown!r}: {reason}")

    def _parse(self) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._source, mode="eval").body
        except (RecursionError, MemoryError):
            raise self._refusal("it has too many terms, or is nested too deep") from None
        except (SyntaxError, ValueError) as error:
            hints = (hint for pattern, hint in HINTS.items() if re.search(pattern, self.text))
            if "nested" in str(error):
                raise self._refusal(f"it is nested more than {MAX_DEPTH} deep") from None
            if self._source.count("(") != self._source.count(")"):
                raise self._refusal("its parentheses do not match") from None
            hint = next(hints, "look for a missing or a stray sign")
            raise self._refusal(f"it cannot be parsed; {hint}") from None

    def _build(self, node: ast.expr, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise self._refusal(f"it is nested more than {MAX_DEPTH} deep")
        match node:
            case ast.Constant(value=int() | float() as value):
                return self._constant(value if abs(value) < 1e308 else np.inf, node)
            case ast.Name(id=name) if name in CONSTANTS:
                return self._constant(CONSTANTS[name], node)
            case ast.Name(id=name):
                return self._variable(name)
            case ast.Subscript(ast.Name(id="x" | "xp" as name), ast.Constant(value=int() as axis)):
                return self._variable(f"x{min(axis, MAX_LENGTH) + 1}{name[1:]}")  # as in DOLFINx
        uses = self._uses
        function, operands = self._operation(node)
        parts = [self._build(operand, depth + 1) for operand in operands]

        def evaluate(variables: Mapping[str, Any]) -> Any:
            return function(part(variables) for part in parts)

        return evaluate if self._uses > uses else self._constant(evaluate({}), node)

    def _variable(self, name: str) -> _Node:
        self.variables.add(name)
        self._uses += 1
        return lambda variables: variables[name]

    def _constant(self, value: float, node: ast.expr) -> _Node:
        if not np.isfinite(constant := np.float64(value)):
            part = self._source.encode()[node.col_offset : node.end_col_offset].decode()
            raise self._refusal(f"{part[:40]} is not a finite number")
        return lambda _: constant

    def _operation(self, node: ast.expr) -> tuple[_Operation, list[ast.expr]]:
        match node:
            case ast.BinOp() if type(node.op) in OPERATORS:
                steps, operands = [], []  # a long sum is one loop, not a deep tree
                while isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
                    steps.append(OPERATORS[type(node.op)])
                    operands.append(node.right)
                    node = node.left
                return _fold(steps[::-1]), [node, *operands[::-1]]
            case ast.UnaryOp(op, operand):
                if isinstance(op, ast.Not | ast.Invert):
                    self._require_conditions([operand])
                return _apply(OPERATORS[type(op)]), [operand]
            case ast.BoolOp(op, operands):
                self._require_conditions(operands)
                return _fold([OPERATORS[type(op)]] * (len(operands) - 1)), operands
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return _chain([OPERATORS[type(op)] for op in ops]), [left, *others]
            case ast.IfExp(test, body, otherwise):
                return _apply(np.where), [test, body, otherwise]
            case ast.Call(ast.Name(id=name), arguments, []):
                return self._call(name, arguments)
            case ast.Call(ast.BinOp() | ast.Constant() | ast.UnaryOp() | ast.Call()):
                raise self._refusal("write products with *, as in 2*(x + 1)")
            case ast.Tuple():
                raise self._refusal("it has a stray comma; write decimals as 0.5")
        raise self._refusal("only numbers, variables, arithmetic and named functions are allowed")

    def _call(self, name: str, arguments: list[ast.expr]) -> tuple[_Operation, list[ast.expr]]:
        if name not in FUNCTIONS:
            close = difflib.get_close_matches(name.lower(), FUNCTIONS, 1)
            hint = f"did you mean {close[0]}?" if close else "write products with *"
            raise self._refusal(f"the function {name[:40]} is unknown; {hint}")
        function, count = FUNCTIONS[name]
        if name == "heaviside" and len(arguments) == 1:
            arguments = [*arguments, ast.Constant(0.5)]
        if count == 0 and len(arguments) >= 2:
            return _fold([function] * (len(arguments) - 1)), arguments
        if not arguments or len(arguments) != count:
            raise self._refusal(f"{name} takes {count or '2 or more'} argument(s)")
        return _apply(function), arguments

    def _require_conditions(self, operands: list[ast.expr]) -> None:
        """1 + (x < 0) & (y < 0) would be 0 or 1, which nobody means."""
        for operand in operands:
            kind = operand.op if isinstance(operand, ast.UnaryOp) else operand
            if not isinstance(kind, ast.Compare | ast.BoolOp | ast.Not | ast.Invert):
                raise self._refusal(
                    "&, | and not apply to comparisons only; add parentheses, as in "
                    "2*((x < 0) & (y < 0))"
                )
