"""Adaptive time steps that keep the mass, the sign of the density and the fall of the energy."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled_sums
from rhoflow.errors import SolverError
from rhoflow.fem.flux.scheme import Scheme, State
from rhoflow.fem.space.modes import has_modes
from rhoflow.fem.stepping.chebyshev import ChebyshevStepper, count_stages
from rhoflow.fem.stepping.exponential import ExponentialStepper
from rhoflow.fem.stepping.feedback import Poise, poise_of
from rhoflow.fem.stepping.linear_solver import LinearSolveFailed
from rhoflow.fem.stepping.rosenbrock import RosenbrockStepper

# Explicit stages that cost as much as two implicit steps, which are about half as long.
CROSSOVER = {1: 150, 2: 550, 3: 300}
_HIGH_ORDER_COST = 4  # the assembled matrix then only preconditions, and iterations are many
ROUND_OFF = 2e-14
_COURANT = 1.5  # Chebyshev stages add stability for diffusion, and none for drift
_MAX_REJECTIONS = 40
_SEED = 1e-7  # of the idle transport: so little still counts where it would grow
_MOST_IDLE_STEPS, _HOPELESS = 3000, 1e6  # steps that have been taken, and that are still to come
_TREMBLING, _STEPS_TO_REST = 8, 20  # stages, with fewer of which steps have not stalled yet
_RUNGS_PER_OCTAVE = 32
_TOO_SLOW = (
    "the flow is not at rest, but far slower than its steps can grow to follow. Save earlier times "
    "only, or use steady_state"
)


class Stepper(Protocol):
    order: int

    def transfers(self, start: State, step: float, stiffness: float) -> Array:
        """The mass that crosses each edge in one step."""

    def defect(self, transfers: Array, start: State, end: State, step: float) -> Array:
        """The local error of `transfers`."""


@dataclass(frozen=True)
class StepControl:
    tolerance: float  # on a step's error in the transport, against the transport itself
    method: str = "auto"
    petsc_options: dict[str, Any] = field(default_factory=dict)
    is_compared: bool = False  # with a run that has another tolerance


class Integrator:
    """Collective. Its whole state is `t`, `step`, `caution` and the density, so that it resumes
    exactly."""

    def __init__(
        self, scheme: Scheme, control: StepControl, density: Array, t: float, step: float | None
    ) -> None:
        self._scheme, self._control, self._space = scheme, control, scheme.space
        self._mover, self._explicit = scheme.mover(), ChebyshevStepper(scheme)
        self.implicit: RosenbrockStepper | None = None
        self._exponential = None
        if control.method == "auto" and has_modes(self._space) and not scheme.energy.flow.grows:
            self._exponential = ExponentialStepper(scheme, self._mover)
        scheme.set_time(t)
        self.t, self.state = t, scheme.state(density)
        self.stiffness, self._drift = scheme.rates(self.state)
        if not math.isfinite(self.stiffness + self.state.energy.total):
            raise SolverError(f"the free energy overflows at t = {t:.6g}")
        self.step = step or _rung(1 / max(self.stiffness, 1e-100))
        # Transport this small is controlled absolutely, so steps grow near a steady state.
        reach = 1e-6 * float(self._space.plan.domain.extents.max())
        if scheme.contracts and control.is_compared:  # no small error can grow, or go unseen
            reach = max(reach, self._space.shortest_edge() / 100)
        self._idle = self._floor = reach * self.state.energy.mass
        self._idle_steps = 0
        self._lengths = scheme.lengths
        self.caution = 1.0  # times the stiffness, whose bound can fall short in a steep layer
        self.latest = 0.0, 0.0  # the last step's error, and what its tolerance is relative to
        self.rejections = self.implicit_steps = self.exponential_steps = 0

    def advance(self, until: float) -> None:
        """Take one accepted step, the first of equal ones that would land on `until`."""
        scheme, is_idle = self._scheme, self._is_idle(until)
        poise = poise_of(scheme, self.state.density) if is_idle else Poise.STABLE
        self._floor = self._idle * (_SEED if poise is Poise.UNSTABLE else 1)
        if is_idle and scheme.energy.is_plain and scheme.is_at_rest(self.state, poise.value):
            self.latest = 0.0, 0.0
            self.t = until  # longer steps would only magnify round-off
            return
        self._idle_steps += is_idle
        if self._idle_steps > _MOST_IDLE_STEPS and until - self.t > _HOPELESS * self.step:
            raise SolverError(f"the solver stopped at t = {self.t:.6g}: {_TOO_SLOW}")
        growth, longest = 4.0, math.inf
        stepper: Any = self._exponential
        is_exponential = bool(stepper and stepper.prepare(self.state, self.t))
        if not is_exponential:
            self.stiffness, self._drift = self._scheme.rates(self.state)
        for tries in range(_MAX_REJECTIONS):
            if not is_exponential:
                # Explicit steps can keep a front at rest trembling, and then never grow.
                reach = until - self.t if is_idle and not tries and self._scheme.has_fronts else 0
                stepper, longest = self._choose(min(self.step, until - self.t), reach)
            parts = math.ceil((until - self.t) / min(self.step, longest) * (1 - 1e-9))
            step = (until - self.t) / parts
            if parts > 1 and self.t + step == self.t:
                reason = _TOO_SLOW if is_idle else "the step fell below round-off"
                raise SolverError(f"the solver stopped at t = {self.t:.6g}: {reason}")
            end = until if parts == 1 else self.t + step
            state, factor, reason = self._attempt(stepper, step, end)
            if not reason:
                self.exponential_steps += is_exponential
                self.t, self.state, self.caution = end, state, max(self.caution / 1.01, 1.0)
                # `self.step` is what accuracy would allow. It creeps up behind a Courant limit, and
                # is not lowered by an easy step that a saved time cut short.
                ceiling = (1.05 if longest < self.step else growth) * self.step
                self.step = _rung(max(min(factor * step, ceiling), self.step * (factor > 1e3)))
                return
            if stepper is self._explicit and factor < 0.6 and not tries:  # as if it were unstable
                self.caution = min(1.25 * self.caution, 2.0)
            # A fast transient's error stays the same until a step is about as short as it is.
            self.step, growth = _rung(min(max(factor, 0.1), 0.9 if tries < 4 else 0.2) * step), 1.0
            self.rejections += 1
        raise SolverError(f"the solver stopped at t = {self.t:.6g}: {reason}, at Δt = {step:.2g}")

    def _is_idle(self, until: float) -> bool:
        """Several steps are left, and each moves next to nothing."""
        if until - self.t < 4 * self.step:
            return False
        speed = self._space.sum(_transport(self._lengths, self.state.flux, self.state.flux)[1])
        return bool(speed * self.step < self._idle)

    def _attempt(
        self, stepper: Stepper | ExponentialStepper, step: float, end: float
    ) -> tuple[State, float, str]:
        """The new state, the factor that the step could change by, and any reason to reject it."""
        old = self.state
        try:
            with np.errstate(all="ignore"):
                new, error, transport = (
                    stepper.attempt(old, step, end)
                    if isinstance(stepper, ExponentialStepper)
                    else self._transfer(stepper, step, end)
                )
        except LinearSolveFailed as failure:
            return old, 0.25, str(failure)
        self.latest = error, transport + self._floor
        error /= self._control.tolerance * (transport + self._floor)
        factor = 0.9 * (error + 1e-12) ** (-1 / stepper.order) if error < 1e9 else 0
        if not error <= 1:
            return old, factor, "the error stayed above the tolerance"
        if not new.energy.total - old.energy.total - new.work <= ROUND_OFF * new.energy.size:
            return old, 0.5, "the free energy rose"
        return new, factor, ""

    def _transfer(self, stepper: Stepper, step: float, end: float) -> tuple[State, float, float]:
        """The new state, its error, and the size of its change, both as mass times distance."""
        transfers = stepper.transfers(self.state, step, self.caution * self.stiffness)
        new = self._scheme.state_after(
            self.state, self._mover.move(self.state.density, transfers), end
        )
        defect = stepper.defect(transfers, self.state, new, step)
        return new, *self._space.sum(_transport(self._lengths, defect, transfers)).tolist()

    def _choose(self, step: float, reach: float) -> tuple[Stepper, float]:
        """The cheaper way to cover `step`, and the longest step that is stable for it. Implicit
        steps are expected to cover the `reach` in a few dozen."""
        longest = _rung(_COURANT / max(self._drift, 1e-100))
        stages = count_stages(min(step, longest), self.stiffness) * max(step / longest, 1)
        if stages > _TREMBLING:
            stages *= max(reach / step / _STEPS_TO_REST, 1)
        method = self._control.method
        crossover = CROSSOVER[self._space.dim] * (
            1 if self._space.degree == 1 else _HIGH_ORDER_COST
        )
        if method == "explicit" or (method == "auto" and stages <= crossover):
            return self._explicit, longest
        self.implicit = self.implicit or RosenbrockStepper(
            self._scheme, self._control.petsc_options
        )
        self.implicit_steps += 1
        return self.implicit, math.inf

    def close(self) -> None:
        if self._exponential:
            self._exponential.close()
        if self.implicit:
            self.implicit.solver.close()


def _rung(step: float) -> float:
    """Steps come from a fixed ladder, so that round-off between rank counts does not alter them."""
    return 2 ** (math.floor(_RUNGS_PER_OCTAVE * math.log2(step) + 0.381966) / _RUNGS_PER_OCTAVE)


@compiled_sums
def _transport(lengths: Array, defect: Array, transfers: Array) -> Array:
    """Mass times distance, which bounds W₁, for the error and for the step itself."""
    error = transport = 0.0
    for edge in range(len(lengths)):
        error += lengths[edge] * abs(defect[edge])
        transport += lengths[edge] * abs(transfers[edge])
    return np.array([error, transport])
