"""The flow, integrated in its dual form by SciPy's LSODA."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.integrate import BDF, LSODA, OdeSolver

from rhoflow.errors import SolverError
from rhoflow.linear.flows.corrector import LinearisedCorrector
from rhoflow.linear.flows.dual_system import DualSystem
from rhoflow.linear.flows.sharp_force import SharpForce
from rhoflow.linear.numerics.arrays import EPSILON, Array, largest
from rhoflow.linear.numerics.roots import step_for_rise
from rhoflow.linear.problem import Problem

_MOST_STEPS = 200_000
_SAFETY = 0.1
_SLACK = 20.0
_ERRORS_PER_WIDTH = 30  # the solver must resolve the width within which a sharp force is rounded


class Integrator:
    """Integrates in stages, each with the tolerance on the dual that its weights call for.

    The flow is taken to have ended once its weights satisfy `has_arrived`.
    """

    def __init__(
        self, problem: Problem, tolerance: float, has_arrived: Callable[[Array], bool] | None = None
    ) -> None:
        self._problem, self._map = problem, problem.reparametrisation
        self._tolerance, self._has_arrived = _SAFETY * tolerance, has_arrived
        exponents = problem.force_exponents()
        is_sharp = problem.is_separable and bool((exponents < 0.995).any())
        self._is_flat = bool((exponents > 1.05).any())
        self._sharp = SharpForce(problem, np.fmin(exponents, 1), tolerance) if is_sharp else None
        self._system = DualSystem(problem, self._sharp or problem.force)
        self._relative_tolerance = 0.0 if is_sharp else self._tolerance / 2
        self.stopped_at: float | None = None
        self._peak = largest(problem.start)
        self._method = LSODA
        # Linearised corrections pay when the Jacobian is much smaller than A, and A is not tiny.
        shape = problem.A.shape
        is_oblong = max(shape) > 4 * min(shape) > 100
        self._linearise = is_oblong and not is_sharp and not sparse.issparse(problem.A)
        self._steps = self._jacobians = 0
        self._next_review = 0.0

    @np.errstate(all="ignore")
    def run(self, times: Array) -> Array:
        """The weights at positive, increasing times."""
        duals: list[Array] = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lsoda")  # failures are raised below
            now = self._stage(0.0, times, duals, self._first_weights(times[0]))
            while len(duals) < len(times):
                now = self._stage(now, times, duals, self._system.weights)
        return np.array([self._map.h_inverse(dual) for dual in duals])

    def _stage(self, begin: float, times: Array, duals: list[Array], typical: Array) -> float:
        """Add rows until the settings no longer suit, and return the time reached."""
        due = times[len(duals) :] - begin
        precision, width = self._settings(typical)
        if self._sharp:
            self._sharp.width = width
        solver = self._solver(due, precision)
        states: list[Array] = []
        self._jacobians = 0
        while len(states) < len(due):
            solver.step()
            self._steps += 1
            failed = solver.status == "failed"
            is_stuck = failed and isinstance(solver, LSODA) and begin + solver.t == begin
            if is_stuck or self._steps > _MOST_STEPS:
                raise _failure(begin + solver.t, is_stuck)
            if failed:  # a long step can meet a sudden change, which a fresh start gets past
                self._method = LSODA
                break
            if solver.t >= due[len(states)]:
                passed = due[len(states) : np.searchsorted(due, solver.t, side="right")]
                states.extend(solver.dense_output()(passed).T)
            if self._has_ended(begin + solver.t, solver.y):
                states.extend([solver.y] * (len(due) - len(states)))
            if self._needs_new_settings(solver.y, precision):
                break
            if self._has_entered_long_run(begin + solver.t):
                self._system.stop_drift()
                break
            if self._changes_method(solver):
                break
        if states:
            duals.extend(self._system.dual(np.array(states)))
        if len(states) < len(due):
            self._system.rebase(solver.y)
        return begin + solver.t

    def _solver(self, due: Array, precision: float) -> OdeSolver:
        system = self._system
        velocity, jacobian = lambda t, x: system.velocity(x), lambda t, x: system.jacobian(x)
        if self._method is LSODA and self._linearise:
            corrector = LinearisedCorrector(system.velocity, system.jacobian)
            velocity, jacobian = corrector.velocity, corrector.jacobian
        # LSODA's own first step would be far too long near a rest point, or in a constant force.
        time_scale = np.fmin(1 / system.fastest_rate(1), system.push()[2])
        return self._method(
            velocity,
            0.0,
            np.zeros_like(system.leverage),
            due[-1],
            rtol=max(self._relative_tolerance, 100 * EPSILON),
            atol=precision / system.leverage,
            jac=jacobian,
            first_step=min(due[0] / 100, np.sqrt(self._tolerance) * time_scale),
        )

    def _has_ended(self, time: float, state: Array) -> bool:
        weights = self._system.weights
        if self._sharp and self._sharp.has_vanished(weights):
            self.stopped_at = time + self._sharp.time_left(weights)
            return True
        if self._has_arrived and self._has_arrived(weights):
            return True
        return self._steps % 48 == 0 and self._system.is_at_rest(state)

    def _settings(self, weights: Array) -> tuple[float, float]:
        """The dual error that moves no weight beyond the tolerance, and a sharp force's width."""
        self._peak = max(self._peak, largest(weights))
        allowed = self._tolerance * max(largest(weights), 1e-3 * self._peak)
        mobility = self._map.mobility(weights)
        rounding = self._system.rounding(weights, mobility)
        if _SAFETY * rounding > allowed:
            raise SolverError(
                f"rounding limits weights of size {largest(weights):.1e} to an accuracy of "
                f"{rounding:.1e}: loosen the tolerance, or scale y to be of order one"
            )
        width = 0.0
        if self._is_flat:  # a loss like r⁴ does not damp errors as large as the residual
            problem = self._problem
            left = largest((problem.A @ weights - problem.target) / problem.row_norms)
            allowed = min(allowed, max(1e-4 * left, EPSILON * largest(weights)))
        if self._sharp:
            width = self._sharp.suitable_width(weights, allowed, rounding)
            allowed = width / _ERRORS_PER_WIDTH
        return np.fmax(max(allowed, 30 * rounding) / mobility.max(), 1e-150), max(width, 1e-150)

    def _first_weights(self, first_time: float) -> Array:
        """The start may be zero, so judge by where its velocity leads before the first save."""
        problem, base = self._problem, self._system.base
        ray, rise, time = self._system.push()
        first = min(first_time, time)
        step = step_for_rise(self._map.h_inverse, base, problem.start, ray, rise, first)
        ahead = self._map.h_inverse(base + min(step, first_time) * ray)
        return ahead if np.isfinite(ahead).all() else problem.start

    def _needs_new_settings(self, state: Array, precision: float) -> bool:
        if self._steps % (3 if self._sharp else 12):
            return False
        wanted, width = self._settings(self._system.weights)
        if self._sharp:
            changes = np.array([wanted / precision, width / self._sharp.width])
            return bool(changes.min() < 1 / 5 or changes.max() > _SLACK)
        wanted *= _SLACK
        if self._relative_tolerance * largest(state * self._system.leverage) > wanted:
            self._relative_tolerance /= 100
            return True
        return precision > wanted

    def _has_entered_long_run(self, time: float) -> bool:
        """True once, when the flow has lasted 100,000 of its shortest relaxation times."""
        if time < self._next_review:
            return False
        rate = self._system.fastest_rate(1)
        entered = time * rate > 1e5
        self._next_review = np.inf if entered else np.clip(1e5 / rate, 10 * time, 1e6 * time)
        return entered

    def _changes_method(self, solver: OdeSolver) -> bool:
        """Switch away from a method that is struggling in its known way."""
        if isinstance(solver, BDF):
            # Near a rest point BDF mistakes rounding noise for divergence.
            self._method = LSODA if solver.njev > 100 else BDF
            return self._method is LSODA
        if self._steps % 1024:
            return False
        jacobians, self._jacobians = solver.njev - self._jacobians, solver.njev
        if self._linearise and jacobians > 100:
            self._linearise = False  # so stiff a flow needs exact corrections
            return True
        # LSODA can keep to explicit steps at their stability limit when its errors are tiny.
        if jacobians == 0 and solver.step_size * self._system.fastest_rate(8) > 0.3:
            self._method = BDF
        return self._method is BDF


def _failure(time: float, collapsed: bool) -> SolverError:
    reason = "its step size collapsed" if collapsed else f"it took {_MOST_STEPS:,} steps"
    return SolverError(
        f"the flow failed at t = {time:.6g}: {reason}. Check that the loss and the link are "
        "smooth along the way, or try a looser tolerance or an earlier last time"
    )
