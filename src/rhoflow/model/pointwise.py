"""Formulas in the density itself: their derivatives, and the densities at which they hold."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fields.expressions import Graph, Program
from rhoflow.fields.formula_words import CONSTANTS
from rhoflow.fields.formulas import Formula

# Logarithms and negative powers are taken no nearer than this to 0, and to a ceiling.
VACUUM, LEAST_ROOM = 1e-100, 1e-14
TRIAL_DENSITIES = 10 ** (np.arange(-12 * 32, 12 * 32 + 1) / 32)


def is_steep(derivative: Callable[[float], Array], usual: float = 1.0) -> bool:
    """Whether an energy's derivative still changes next to a vacuum, as log ρ does."""
    lowest, low, middle = map(derivative, (VACUUM, VACUUM**0.5, usual))
    return not np.all(np.abs(low - lowest) <= 1e-9 * np.abs(middle - low))


class DensityFormula:
    """A formula in the densities with these `names`, and in t if it `may_change`."""

    def __init__(
        self, text: str, name: str, names: Sequence[str] = ("rho",), may_change: bool = False
    ) -> None:
        if not isinstance(text, str):
            raise InputError(f"{name} must be a formula in {', '.join(names)}, not {text!r}")
        if taken := set(names) & {"t", *CONSTANTS}:
            raise InputError(
                f"{min(taken)} has its own meaning in a formula; give that species another name"
            )
        formula, self._graph = Formula(text.replace("ρ", "rho"), name), Graph()
        formula.require_variables([*names, *["t"] * may_change])
        self.depends_on_time = "t" in formula.variables
        symbols = {each: self._graph.variable(("d", k)) for k, each in enumerate(names)}
        result = formula.of_symbols(symbols | {"t": self._graph.variable(("t", 0))})
        self._symbols: dict[tuple[int, ...], Any] = {(): self._graph.symbol(result)}
        self._programs: dict[tuple[int, ...], Program] = {}

    def _program(self, by: tuple[int, ...]) -> Program:
        if by not in self._programs:
            if by:
                self._program(by[:-1])
                slopes = self._graph.gradient(self._symbols[by[:-1]], "d")
                self._symbols[by] = slopes.get(("d", by[-1]), self._graph.symbol(0))
            self._programs[by] = Program([self._symbols[by]])
        return self._programs[by]

    def __call__(self, *densities: Array, by: tuple[int, ...] = (), t: Any = 0.0) -> Array:
        """Differentiated `by` the densities with these numbers."""
        known = {("d", k): each for k, each in enumerate(densities)}
        (values,) = self._program(by)(known | {("t", 0): np.float64(t)})
        return values if np.ndim(values) else np.full(np.shape(densities[0]), values)

    def is_constant(self, by: tuple[int, ...]) -> bool:
        return not self._program(by).names


def inside(density: Array, ceiling: float) -> Array:
    return np.minimum(np.maximum(density, VACUUM), ceiling * (1 - LEAST_ROOM))


def boundary(holds: Callable[[float], bool], good: float, bad: float) -> float:
    """The first number on the way from `good` to `bad` for which a test fails."""
    while (middle := (good + bad) / 2) not in (good, bad):
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return bad


def first_failure(holds: Callable[[Array], np.ndarray]) -> float:
    """The least density at which a test fails: 0 if it does at once, and inf if never."""
    passed = holds(TRIAL_DENSITIES)
    if passed.all() or not passed[0]:
        return math.inf if passed[0] else 0.0
    good, bad = TRIAL_DENSITIES[passed.argmin() - 1 :][:2].tolist()
    return boundary(lambda density: holds(np.array([density]))[0], good, bad)
