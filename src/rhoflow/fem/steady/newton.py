"""Newton's method for the field that its own balanced density gives rise to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.space.graph import Space
from rhoflow.fem.steady.balance import Balance, LocalLaw
from rhoflow.fem.steady.krylov import gmres

_CONVERGED = 1e-10  # of the temperature
_ROUND_OFF = 1e-13  # of the field
_MOST_HALVINGS = 6
_NUDGE = 1e-6  # of a parameter


@dataclass(frozen=True)
class Plane:
    """Frees a parameter. Steps stay at right angles to the direction (`field`, `parameter`)."""

    law_at: Callable[[float], LocalLaw]
    start: float
    field: Array  # weights: a change in the field counts by its integral against them
    parameter: float


class Newton:
    """Collective. The density keeps the integrals against `pins` that `anchor` has, since along a
    symmetry nothing else would fix it.

    `pace` is the factor by which the first step cut the residual, which is small if the problem is
    nearly linear between the start and the result.
    """

    def __init__(self, space: Space, pins: Array, anchor: Array) -> None:
        self._pins, self._anchor, self._space = pins, anchor, space
        self.pace, self.steps, self.parameter, self.pinned = 0.0, 0, 0.0, len(pins)

    def solve(self, state: Balance, most_steps: int, plane: Plane | None = None) -> Balance | None:
        if not state.is_sound:
            return None
        law = state.law
        self.parameter = plane.start if plane else 0.0
        self._normalise_pins(state)
        is_minimum = law.is_convex and not plane  # so the energy shows progress from afar too
        residual = self._residual(state)
        for self.steps in range(most_steps + 1):
            size = self._size(residual)
            if size <= _CONVERGED * state.temperature + _ROUND_OFF * self._size(state.field):
                return state
            if self.steps == most_steps or not np.isfinite(size):
                break
            step, shift = self._step(state, residual, plane)
            for share in 0.5 ** np.arange(_MOST_HALVINGS * (5 if is_minimum else 1)):
                law = plane.law_at(self.parameter + share * shift) if plane else law
                trial = law.balance(state.parts, state.field + share * step, state.density)
                if not trial.is_sound:
                    return None
                misfit = self._residual(trial)
                ratio = self._size(misfit) / size
                if self.steps == 0 and share == 1:
                    self.pace = ratio
                fall = state.level.total - trial.level.total if is_minimum else 0
                is_clear = is_minimum and abs(fall) > _CONVERGED * state.level.size
                if fall > 0 if is_clear else ratio < 1 - 0.1 * share:
                    break
            else:
                # Terms whose derivatives are difference quotients stall a little above round-off.
                return state if size < 1e3 * _CONVERGED * state.temperature else None
            state, residual, self.parameter = trial, misfit, self.parameter + share * shift
        return None

    def _size(self, values: Array) -> float:
        return float(np.sqrt(self._space.integrate(values**2) / self._space.plan.domain.measure))

    def _integrals(self, rows: Array, values: Array) -> Array:
        space, own = self._space, slice(self._space.owned)
        return space.sum(rows[:, own] @ (space.volumes[own] * values[own]))

    def _normalise_pins(self, state: Balance) -> None:
        self._duals = self._pins
        if len(self._pins):
            responses = np.array([state.response(pin) for pin in self._pins])
            values, vectors = np.linalg.eigh([self._integrals(responses, g) for g in self._pins])
            scaling = (vectors / np.sqrt(values)).T
            self._pins, self._duals = scaling @ self._pins, scaling @ responses

    def _pinned(self, misfit: Array, moved: Array) -> Array:
        """A force along a pin is allowed, and its place is taken by how far the density moved."""
        if not len(self._pins):
            return misfit
        amounts = self._integrals(self._duals, misfit) + self._integrals(self._pins, moved)
        return misfit - amounts @ self._pins

    def _residual(self, state: Balance) -> Array:
        misfit = state.field - state.energy.nonlocal_potential(state.density)
        return self._pinned(misfit, state.density - self._anchor)

    def _step(self, state: Balance, residual: Array, plane: Plane | None) -> tuple[Array, float]:
        space, owned, energy = self._space, self._space.owned, state.energy

        def jacobian(own: Array) -> Array:
            change = space.extend(own)
            loss = state.response(change)
            if energy.nonlocal_terms:
                change = change + energy.nonlocal_change(state.density, loss)
            return self._pinned(change, -loss)[:owned]

        tolerance = float(np.clip(self._size(residual) / state.temperature, 1e-7, 1e-3))
        if not plane:
            return space.extend(gmres(space.comm, jacobian, -residual[:owned], tolerance)), 0.0

        # The parameter is one more unknown, on rank 0, in units that suit the field's entries.
        ahead = plane.law_at(self.parameter + _NUDGE).balance(
            state.parts, state.field, state.density
        )
        slope = (self._residual(ahead) - residual)[:owned] / _NUDGE
        extra, unit = int(space.comm.rank == 0), state.temperature * space.node_count**0.5

        def bordered(vector: Array) -> Array:
            own, shift = vector[:owned], space.sum(vector[owned:].sum()) / unit
            across = space.integrate(plane.field[:owned] * own) + plane.parameter * shift
            return np.append(jacobian(own) + shift * slope, [unit * across] * extra)

        found = gmres(space.comm, bordered, np.append(-residual[:owned], [0.0] * extra), tolerance)
        return space.extend(found[:owned]), space.sum(found[owned:].sum()) / unit
