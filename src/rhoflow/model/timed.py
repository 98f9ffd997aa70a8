"""Coefficients that change with the time t."""

import copy
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.domains.domain import Domain
from rhoflow.fields.formulas import Formula
from rhoflow.model.energies import Nodes, Particles, Scaled, Term

_SAMPLED_TIMES = 2048
_LARGEST_CHANGE = 0.25  # of a signal's range, within one time step


def mentions_time(source: Any) -> bool:
    return isinstance(source, str) and bool(re.search(r"\bt\b", source.partition("#")[0]))


class Coefficient:
    """A number, or a formula in t. Its bounds are checked at each time that it is asked for."""

    def __init__(self, name: str, source: Any, **bounds: float) -> None:
        self.name, self.source, self._bounds = name, source, bounds
        self.formula = Formula(source, name) if mentions_time(source) else None
        if self.formula:
            self.formula.require_variables(["t"])
        self(0.0)

    def __call__(self, t: float) -> float:
        if not self.formula:
            return number(self.name, self.source, **self._bounds)
        value = float(self.formula(t=np.float64(t)))  # type: ignore[arg-type]
        return number(f"{self.name} at t = {t:.6g}", value, **self._bounds)

    def signals(self, times: Array) -> Array:
        return np.atleast_2d(self.formula(t=times) if self.formula else 0 * times)


class Timed(Term):
    """A built-in term times a formula in t."""

    depends_on_time = is_checked = True
    is_convex = False

    def __init__(self, term: Any, coefficient: Coefficient) -> None:
        self._term, self._coefficient = term, coefficient
        self.is_local = self.is_singular = term.is_local
        self.is_convolved = term.is_convolved
        self.noise = coefficient.source if term.tau else None

    def __repr__(self) -> str:
        return repr(self._term.times(self._coefficient.source))

    def stored(self) -> dict[str, Any]:
        return self._term.times(self._coefficient.source).stored()

    def scaled(self, factor: float) -> Term:
        old = self._coefficient
        return Timed(self._term, Coefficient(old.name, f"{factor!r}*({old.source})"))

    def in_domain(self, domain: Domain) -> Term:
        return Timed(self._term.in_domain(domain), self._coefficient)

    def on(self, nodes: Nodes) -> Term:
        placed = copy.copy(self)
        placed._term = self._term.on(nodes)
        return placed

    def at(self, t: float) -> Term:
        return Scaled(self._term, self._coefficient(t))

    def signals(self, times: Array) -> Array:
        return self._coefficient.signals(times)

    def act_on(self, particles: Particles) -> None:
        if not self.noise:
            particles.add_timed(self._term, self._coefficient)


def total_noise(tau: float, terms: Iterable[Term]) -> float | str:
    """A constant temperature, plus those of the terms whose temperature is a formula in t."""
    noises = [f"({term.noise})" for term in terms if term.noise]
    return " + ".join([repr(float(tau)), *noises]) if noises else tau


def turning_times(sources: Iterable[Any], end: float) -> Array:
    """Times that steps must land on, so that none passes over a pulse or a whole swing unseen."""
    times, found = np.linspace(0, end, _SAMPLED_TIMES + 1), [np.empty(0)]
    for source in sources:
        signals = np.nan_to_num(source.signals(times), posinf=0, neginf=0)
        changes = np.abs(np.diff(signals)).max(axis=0) / (np.ptp(signals, axis=1).max() or 1)
        found.append(times[1:][np.diff(changes.cumsum() // _LARGEST_CHANGE, prepend=0) > 0])
    return np.unique(np.concatenate(found))
