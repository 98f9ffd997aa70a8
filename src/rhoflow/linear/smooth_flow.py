"""The flow for a loss with a Lipschitz gradient, integrated in its dual form by LSODA."""

import warnings

import numpy as np
from scipy import sparse
from scipy.integrate import BDF, LSODA, OdeSolver

from rhoflow.errors import SolverError
from rhoflow.linear.arrays import EPSILON, Array, largest
from rhoflow.linear.corrector import LinearisedCorrector
from rhoflow.linear.dual_system import DualSystem
from rhoflow.linear.problem import Problem
from rhoflow.linear.projection import DualPoint

_MOST_STEPS = 200_000
_SAFETY = 0.1
_SLACK = 20.0


class SmoothFlow:
    """Integrates in stages, each with the tolerance on the dual that its weights call for."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self._problem, self._map = problem, problem.reparametrisation
        self._system = DualSystem(problem)
        self._tolerance = _SAFETY * tolerance
        self._relative_tolerance = self._tolerance / 2
        self._peak = largest(problem.start)
        self._method = LSODA
        # Linearised corrections pay when the Jacobian is much smaller than A, and A is not tiny.
        shape = problem.A.shape
        self._linearise = max(shape) > 4 * min(shape) > 100 and not sparse.issparse(problem.A)
        self._steps = self._jacobians = 0
        self._next_review = 0.0

    @np.errstate(all="ignore")
    def run(self, times: Array) -> Array:
        """The weights at positive, increasing times."""
        duals: list[Array] = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lsoda")  # failures are raised below
            now = self._stage(0.0, times, duals, self._first_precision(times[0]))
            while len(duals) < len(times):
                now = self._stage(now, times, duals, self._precision(self._system.weights))
        return np.array([self._map.h_inverse(dual) for dual in duals])

    def _stage(self, begin: float, times: Array, duals: list[Array], precision: float) -> float:
        """Add rows until the settings no longer suit, and return the time reached."""
        due = times[len(duals) :] - begin
        solver = self._solver(due, precision)
        states: list[Array] = []
        self._jacobians = 0
        while len(states) < len(due):
            solver.step()
            self._steps += 1
            if solver.status == "failed" and isinstance(solver, BDF):
                self._method = LSODA
                break
            if solver.status == "failed" or self._steps > _MOST_STEPS:
                raise _failure(begin + solver.t, solver.status == "failed")
            if solver.t >= due[len(states)]:
                passed = due[len(states) : np.searchsorted(due, solver.t, side="right")]
                states.extend(solver.dense_output()(passed).T)
            if self._steps % 48 == 0 and self._system.is_at_rest(solver.y):
                states.extend([solver.y] * (len(due) - len(states)))
            if self._steps % 12 == 0 and self._is_too_loose(solver.y, precision):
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
        return self._method(
            velocity,
            0.0,
            np.zeros_like(system.leverage),
            due[-1],
            rtol=max(self._relative_tolerance, 100 * EPSILON),
            atol=precision / system.leverage,
            jac=jacobian,
            # Near a rest point LSODA's own first step would be far too long.
            first_step=min(due[0] / 100, np.sqrt(self._tolerance) / system.fastest_rate(1)),
        )

    def _precision(self, weights: Array) -> float:
        """The error in the dual that moves no weight by more than the tolerance."""
        self._peak = max(self._peak, largest(weights))
        allowed = self._tolerance * max(largest(weights), 1e-3 * self._peak)
        mobility = self._map.mobility(weights)
        rounding = self._system.rounding(weights, mobility)
        if _SAFETY * rounding > allowed:
            raise SolverError(
                f"rounding limits weights of size {largest(weights):.1e} to an accuracy of "
                f"{rounding:.1e}: loosen the tolerance, or scale y to be of order one"
            )
        return np.fmax(max(allowed, 30 * rounding) / mobility.max(), 1e-150)

    def _first_precision(self, first_time: float) -> float:
        """The start may be zero, so judge by where its velocity leads before the first save."""
        problem, base = self._problem, self._system.base
        outputs = problem.A @ problem.start
        force = problem.force(outputs)
        ray = -(problem.A.T @ force)
        rise = force @ (outputs - problem.target)
        first = min(first_time, rise / (ray**2 @ self._map.mobility(problem.start)))
        step = DualPoint(base, problem.start).descend(self._map, ray, rise, first)
        ahead = self._map.h_inverse(base + min(step, first_time) * ray)
        return self._precision(ahead if np.isfinite(ahead).all() else problem.start)

    def _is_too_loose(self, state: Array, precision: float) -> bool:
        wanted = _SLACK * self._precision(self._system.weights)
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
