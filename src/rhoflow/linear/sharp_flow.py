"""The flow for a loss like |r|^q with q < 2, whose gradient has an infinite slope at r = 0.

Residuals then slide along zero, and the loss vanishes in finite time. Steps that solve for the
weights chatter there. These implicit steps solve for s = sign(r)|r|^κ instead, where κ = q − 1:
both the residual and the force are smooth functions of s.
"""

from dataclasses import dataclass

import numpy as np

from rhoflow.errors import SolverError
from rhoflow.linear.arrays import Array, largest, signed_power
from rhoflow.linear.implicit_steps import BACKWARD_EULER, SDIRK4, Method, NewtonMatrix
from rhoflow.linear.problem import Problem

_VANISHED = 1e-10
_COMPLIANCE = 1e-12  # keeps the Newton matrix definite when the rows of A are dependent
_MOST_STEPS = 200_000


@dataclass(frozen=True)
class _State:
    dual: Array
    weights: Array
    residual: Array
    softened: Array  # s
    force: Array


class SharpFlow:
    """Adaptive steps on the dual, which end once every residual has vanished."""

    def __init__(self, problem: Problem, exponents: Array, tolerance: float) -> None:
        self._problem, self._map = problem, problem.reparametrisation
        self._exponents, self._tolerance = exponents, tolerance
        self._peak = largest(problem.start)
        self._scale = problem.output_scale(
            largest(problem.target / problem.row_norms) or self._peak
        )
        self._compliance = _COMPLIANCE * self._scale ** (1 - exponents)

    @np.errstate(all="ignore")
    def run(self, times: Array) -> tuple[Array, float | None]:
        """The weights at positive, increasing times, and when the loss vanished if it did."""
        problem = self._problem
        residual = problem.A @ problem.start - problem.target
        softened = signed_power(residual, self._exponents)
        force = self._gain(residual) * softened
        state = _State(self._map.h(problem.start), problem.start, residual, softened, force)
        rows: list[Array] = []
        now, size = 0.0, 1e-3 * min(times[0], self._time_left(state))
        for attempt in range(_MOST_STEPS):
            if len(rows) == len(times):
                return np.array(rows), None
            vanished = largest(state.residual / self._scale) <= _VANISHED
            if vanished or problem.is_balanced(state.force):
                rows += [state.weights] * (len(times) - len(rows))
                return np.array(rows), now + self._time_left(state) if vanished else None
            if now + size == now:
                break
            remaining = times[len(rows)] - now
            # SDIRK4 can lock into an oscillation about a zero residual, with steps as short as
            # the tolerance. Backward Euler cannot, and is accurate enough at that size.
            calming = attempt % 8 == 7
            step = min(size / 2 if calming else size, remaining)
            following, error = self._step(BACKWARD_EULER if calming else SDIRK4, state, step)
            if error <= 1:
                state, now = following, now + step
                self._peak = max(self._peak, largest(state.weights))
                if step >= remaining or now >= times[len(rows)]:
                    rows.append(state.weights)
                    continue
            if not calming:
                size = step * np.clip(0.85 * np.float64(error) ** -0.25, 0.2, 4.0)
        raise SolverError(
            f"the flow failed at t = {now:.6g} with steps of {size:.1e}: "
            "try a looser tolerance, or a loss that is less sharp at zero"
        )

    def _time_left(self, state: _State) -> float:
        """Exact while the loss falls like a power of the time left, as it does near the end."""
        exponent = self._exponents.min()
        dissipation = self._map.mobility(state.weights) @ (self._problem.A.T @ state.force) ** 2
        return float(np.nan_to_num(state.force @ state.residual / dissipation / (1 - exponent)))

    def _gain(self, residual: Array) -> Array:
        """force / s, which is continuous. Near zero, rounding would hide it."""
        target = self._problem.target
        outputs = target + np.copysign(np.maximum(np.abs(residual), 1e-7 * self._scale), residual)
        return self._problem.force(outputs) / signed_power(outputs - target, self._exponents)

    def _step(self, method: Method, state: _State, step: float) -> tuple[_State, float]:
        """The state after one step, and its error in units of the tolerance."""
        A, diagonal = self._problem.A, method.tableau[-1, -1]
        mobility = self._map.mobility(state.weights)
        matrix = NewtonMatrix(self._problem, diagonal * step * mobility)
        stage, forces, softest = state, [state.force], np.abs(state.softened)
        for index in range(1, len(method.tableau)):
            base = state.dual - step * (A.T @ (method.tableau[index, :index] @ forces))
            solved = self._solve_stage(base, diagonal * step, stage, matrix)
            if solved is None:
                return state, np.inf
            stage = solved
            forces.append(stage.force)
            softest = np.maximum(softest, np.abs(stage.softened))
        # The method damps errors in rows that are stiff throughout, so the estimate must too.
        if not matrix.factorise(self._residual_at(softest)[1] / self._gain(stage.residual)):
            return state, np.inf
        errors = []
        for combination in method.error_weights @ forces:
            estimate = matrix.of_weights(combination) / diagonal
            estimate -= matrix.of_weights(matrix.solve(A @ estimate))
            errors.append(largest(estimate) / self._weight_tolerance(stage.weights))
            errors.append(
                largest(A @ estimate / self._scale) / self._residual_tolerance(state.residual)
            )
        return stage, float(np.nan_to_num(np.max(errors), nan=np.inf))

    def _weight_tolerance(self, weights: Array) -> float:
        return self._tolerance * max(largest(weights), 1e-3 * self._peak, 1e-200)

    def _solve_stage(
        self, base: Array, step: float, guess: _State, matrix: NewtonMatrix
    ) -> _State | None:
        """Solve dual = base − step·Aᵀforce by Newton's method, or give None."""
        problem = self._problem
        softened, gain = guess.softened, self._gain(guess.residual)
        for _ in range(15):
            force = gain * softened
            dual = base - step * (problem.A.T @ force)
            weights = self._map.h_inverse(dual)
            residual = problem.A @ weights - problem.target
            implied, slope = self._residual_at(softened)
            defect, previous_gain, gain = residual - implied, gain, self._gain(residual)
            if not (np.isfinite(defect).all() and matrix.factorise(slope / gain)):
                return None
            change = matrix.solve(defect + slope * softened * (1 - previous_gain / gain))
            if largest(matrix.of_weights(change)) <= 0.01 * self._weight_tolerance(
                weights
            ) and largest(defect / self._scale) <= 0.01 * self._residual_tolerance(residual):
                return _State(dual, weights, residual, softened, force)
            tangent = (force + change) / gain
            softened = self._back_to_curve(
                tangent, implied + slope * (tangent - softened), matrix.diagonal * gain
            )
        return None

    def _residual_tolerance(self, residual: Array) -> float:
        """Following the residual down to zero is what locates the time at which it gets there."""
        return min(100 * self._tolerance, 0.01) * largest(residual / self._scale) + 1e-12

    def _residual_at(self, softened: Array) -> tuple[Array, Array]:
        """r(s) and its slope."""
        power = np.abs(softened) ** (1 / self._exponents - 1)
        return (power + self._compliance) * softened, power / self._exponents + self._compliance

    def _back_to_curve(self, softened: Array, residual: Array, coupling: Array) -> Array:
        """Move a point on a tangent of r(s) to the curve, keeping r + coupling·s.

        Keeping s alone, as Newton's method would, overshoots wildly on so steep a power.
        """
        kept = residual + coupling * softened
        most = np.abs(kept) ** self._exponents
        softened = softened.clip(-most, most)
        for _ in range(2):
            residual, slope = self._residual_at(softened)
            softened = softened - (residual + coupling * softened - kept) / (slope + coupling)
        return softened.clip(-most, most)
