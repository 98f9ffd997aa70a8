"""Adaptive time steps that keep the mass, the sign of the density and the fall of the energy."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rhoflow.errors import SolverError
from rhoflow.fem.chebyshev import ChebyshevStepper, count_stages
from rhoflow.fem.compiling import compiled
from rhoflow.fem.energy import Level
from rhoflow.fem.fluxes import Fluxes
from rhoflow.fem.positivity import Mover
from rhoflow.fem.rosenbrock import LinearSolveFailed, RosenbrockStepper
from rhoflow.model.checks import Array

# Explicit stages that cost as much as one implicit step, by dimension.
CROSSOVER = {1: 100, 2: 400, 3: 400}
ROUND_OFF = 2e-14
_COURANT = 1.5  # Chebyshev stages add stability for diffusion, and none for drift
_MAX_REJECTIONS = 40
_RUNGS_PER_OCTAVE = 32


@dataclass(frozen=True)
class StepControl:
    tolerance: float  # on a step's error in the transport, against the transport itself
    method: str = "auto"
    petsc_options: dict[str, Any] = field(default_factory=dict)


class State(NamedTuple):
    density: Array
    potential: Array
    flux: Array
    energy: Level


class Integrator:
    """Collective. Its whole state is `t`, `step` and the density, so that it resumes exactly."""

    def __init__(
        self, fluxes: Fluxes, control: StepControl, density: Array, t: float, step: float | None
    ) -> None:
        self._fluxes, self._control, self._space = fluxes, control, fluxes.space
        self._mover, self._explicit = Mover(self._space), ChebyshevStepper(fluxes)
        self.implicit: RosenbrockStepper | None = None
        self.t, self.state = t, self._evaluate(density)
        self._measure_rates()
        if not math.isfinite(self._stiffness + self.state.energy.total):
            raise SolverError(f"the free energy overflows at t = {t:.6g}")
        self.step = step or _rung(1 / max(self._stiffness, 1e-100))
        # Transport this small is controlled absolutely, so steps grow near a steady state.
        self._idle = 1e-6 * self.state.energy.mass * self._space.plan.domain.extents.max()
        self.rejections = self.implicit_steps = 0

    def _evaluate(self, density: Array) -> State:
        fluxes = self._fluxes
        potential = fluxes.energy.potential(density)
        flux = fluxes(density, potential, np.empty(len(self._space.tails)))
        return State(density, potential, flux, fluxes.energy.level(density, potential))

    def _measure_rates(self) -> None:
        density, potential, flux, energy = self.state
        self._stiffness, self._drift = self._fluxes.rates(density, potential, flux, energy.mass)

    def advance(self, until: float) -> None:
        """Take one accepted step, the first of equal ones that would land on `until`."""
        growth = 4.0
        for _ in range(_MAX_REJECTIONS):
            if self.step * self._drift > _COURANT and self._is_explicit(self.step):
                self.step = _rung(_COURANT / self._drift)
            parts = math.ceil((until - self.t) / self.step * (1 - 1e-9))
            step = (until - self.t) / parts
            if parts > 1 and self.t + step == self.t:
                break
            try:
                with np.errstate(all="ignore"):
                    state, error = self._attempt(step)
            except LinearSolveFailed as failure:
                reason, factor = str(failure), 0.25
            else:
                factor = (
                    min(max(0.9 / math.sqrt(error + 1e-12), 0.1), growth) if error < 1e9 else 0.1
                )
                rise = state.energy.total - self.state.energy.total
                if not error <= 1:
                    reason = "the error stayed above the tolerance"
                elif not rise <= ROUND_OFF * state.energy.size:
                    reason, factor = "the free energy rose", 0.5
                else:
                    self.t, self.state = until if parts == 1 else self.t + step, state
                    self._measure_rates()
                    # A step cut short by a saved time says little against a longer one.
                    self.step = _rung(max(factor * step, self.step if factor == growth else 0))
                    return
            self.step, growth = _rung(factor * step), 1.0
            self.rejections += 1
        else:
            raise SolverError(
                f"the solver stopped at t = {self.t:.6g}: {reason}, even at Δt = {step:.2g}"
            )
        raise SolverError(f"the solver stopped at t = {self.t:.6g}: the step fell below round-off")

    def _attempt(self, step: float) -> tuple[State, float]:
        old, stepper = self.state, self._choose(step)
        transfers = stepper.transfers(old.density, old.flux, step, self._stiffness)
        state = self._evaluate(self._mover.move(old.density, transfers))
        defect = stepper.defect(transfers, old.flux, state.flux, step)
        error, transport = self._space.sum(_transport(self._fluxes.edge_lengths, defect, transfers))
        return state, float(error / (self._control.tolerance * (transport + self._idle)))

    def _is_explicit(self, step: float) -> bool:
        if self._control.method == "auto":
            return count_stages(step, self._stiffness) <= CROSSOVER[self._space.dim]
        return self._control.method == "explicit"

    def _choose(self, step: float) -> ChebyshevStepper | RosenbrockStepper:
        if self._is_explicit(step):
            return self._explicit
        self.implicit = self.implicit or RosenbrockStepper(
            self._fluxes, self._control.petsc_options
        )
        self.implicit_steps += 1
        return self.implicit

    def close(self) -> None:
        if self.implicit:
            self.implicit.close()


def _rung(step: float) -> float:
    """Steps come from a fixed ladder, so that round-off between rank counts does not alter them."""
    return 2 ** (math.floor(_RUNGS_PER_OCTAVE * math.log2(step) + 0.381966) / _RUNGS_PER_OCTAVE)


@compiled
def _transport(lengths: Array, defect: Array, transfers: Array) -> Array:
    """Mass times distance, which bounds W₁, for the error and for the step itself."""
    error = transport = 0.0
    for edge, length in enumerate(lengths):
        error += length * abs(defect[edge])
        transport += length * abs(transfers[edge])
    return np.array([error, transport])
