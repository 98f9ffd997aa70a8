"""The size and the temperature of each step, and the time that the steps add up to."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices, number
from rhoflow.errors import InputError
from rhoflow.fields.callables import from_callable
from rhoflow.fields.formulas import Formula

MAX_STEPS = 10**11
_MAX_STAGES = 200_000
_STAGE_CHANGE = 0.01
_STAGE_PROBES = 4096

_Rule = Callable[[Array, Array], Array]  # of the times and the numbers of some steps


class Stage(NamedTuple):
    """The steps from `first` up to `end`, which begin at the time `t`."""

    first: int
    end: int
    t: float
    step: float
    tau: float


class Clock:
    """`step` and `tau` are numbers, formulas in the time t and the step's number k, or functions
    of t. They are held at their means over stages in which neither changes by more than 1%.

    The stages do not depend on `end`, so a run can be extended.
    """

    def __init__(self, step: Any, tau: Any, end: float) -> None:
        self._sources = {"step": step, "tau": tau}
        self._rules = [_rule("step", step, end, above=0), _rule("tau", tau, end, at_least=0)]
        self.is_noisy = _varies(tau) or tau > 0
        is_constant = not (_varies(step) or _varies(tau))
        stages = [Stage(0, MAX_STEPS, 0.0, step, tau)] if is_constant else self._cut(end)
        last = stages[-1]
        if last.first + (end - last.t) / last.step > MAX_STEPS:
            raise InputError(
                f"step = {self.setting('step')} would take more than {MAX_STEPS:.0e} steps to "
                f"reach t = {end:g}; use a larger step"
            )
        self._firsts = np.array([stage.first for stage in stages], np.int64)
        self._times, self._steps, self._taus = np.array([s[2:] for s in stages], float).T
        self.first_step = float(self._steps[0])

    def _cut(self, end: float) -> list[Stage]:
        stages: list[Stage] = []
        first, t, length = 0, 0.0, 1
        while t < end * (1 - 1e-12) and first <= MAX_STEPS:
            if len(stages) == _MAX_STAGES:
                raise InputError(
                    f"step or tau has changed by 1% more than {_MAX_STAGES:,} times by t = {t:g}; "
                    "use a schedule that varies more slowly"
                )
            step, tau = (float(rule(np.array([t]), np.array([first]))[0]) for rule in self._rules)
            number(f"step at t = {t:g}", step, above=0)
            number(f"tau at t = {t:g}", tau, at_least=0)
            stride = 1 + 2 * length // _STAGE_PROBES
            offsets = np.arange(0.0, 2 * length, stride)
            ahead = np.array([rule(t + step * offsets, first + offsets) for rule in self._rules])
            is_alike = (np.abs(ahead - ahead[:, :1]) <= _STAGE_CHANGE * ahead[:, :1]).all(axis=0)
            count = len(offsets) if is_alike.all() else max(int(is_alike.argmin()), 1)
            length = int(offsets[count - 1]) + 1
            step, tau = (ahead[:, 0] + (ahead[:, :count] - ahead[:, :1]).mean(axis=1)).tolist()
            stages.append(Stage(first, first + length, t, step, tau))
            first, t = first + length, t + length * step
        return stages

    def at_temperature(self, tau: Any, end: float) -> "Clock":
        return Clock(self._sources["step"], tau, end)

    def setting(self, name: str) -> float | str:
        """What tells this "step" or "tau" from another, when a run is resumed."""
        if not callable(source := self._sources[name]):
            return source if isinstance(source, str) else float(source)
        times = np.r_[0, np.geomspace(1e-6, 1e6, 200)]
        values = np.nan_to_num(self._rules[name == "tau"](times, times), posinf=0, neginf=0)
        return f"a function with checksum {np.arcsinh(1e6 * values).sum():.9g}"

    def nearest_steps(self, times: Array) -> Indices:
        at = self._times.searchsorted(times, "right") - 1
        rest = np.floor((times - self._times[at]) / self._steps[at] + 0.5)
        return self._firsts[at] + rest.astype(np.int64)

    def time_of(self, steps: Any) -> Array:
        at = self._firsts.searchsorted(steps, "right") - 1
        return self._times[at] + (steps - self._firsts[at]) * self._steps[at]

    def stages(self, first: int, end: int) -> Iterator[Stage]:
        at = int(self._firsts.searchsorted(first, "right")) - 1
        while first < end:
            stop = end if at + 1 == len(self._firsts) else min(end, int(self._firsts[at + 1]))
            step = float(self._steps[at])
            t = float(self._times[at] + (first - self._firsts[at]) * step)
            yield Stage(first, stop, t, step, float(self._taus[at]))
            first, at = stop, at + 1


def _varies(source: Any) -> bool:
    return isinstance(source, str) or callable(source)


def _rule(name: str, source: Any, end: float, **bounds: float) -> _Rule:
    if isinstance(source, str):
        formula = Formula(source, name)
        formula.require_variables(["t", "k"])
        return lambda t, k: formula(t=t, k=k.astype(float)) + np.zeros(len(t))
    if not callable(source):
        value = number(name, source, **bounds)
        return lambda t, k: np.full(len(t), value)
    function = from_callable(source, end * np.array([[0.1], [0.3], [0.6], [0.9]]), name)

    def rule(t: Array, k: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.ravel(function(t[:, None])).astype(float)
        except (ValueError, ArithmeticError):  # it need not be defined beyond the run's end
            halves = zip(np.array_split(t, 2), np.array_split(k, 2), strict=True)
            return np.concatenate([rule(*half) for half in halves]) if len(t) > 1 else t * np.nan

    return rule
