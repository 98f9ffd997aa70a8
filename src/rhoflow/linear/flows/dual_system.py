"""The flow as an equation for h(w̃), whose velocity is −Aᵀg for the force g on the outputs A w̃.

Unlike the equation for w, it has no rest point where ρ′ vanishes. The state is the change in h(w̃)
since a base point: for a wide A the M numbers λ in Aᵀλ, and for a tall A the change itself.
"""

import numpy as np

from rhoflow.linear.flows.sharp_force import SharpForce
from rhoflow.linear.numerics.arrays import EPSILON, Array, Function, dense, gram, largest
from rhoflow.linear.numerics.row_space import singular_system
from rhoflow.linear.problem import Problem

_OUT_OF_RANGE = 1e100
_length = np.hypot.reduce  # late in a logistic flow, the forces' squares underflow


class DualSystem:
    def __init__(self, problem: Problem, force: Function) -> None:
        self._force = force
        self._problem, self._map, self._A = problem, problem.reparametrisation, problem.A
        self._range: Array | None = None
        self.base = self._map.h(problem.start)
        self.weights = problem.start
        """The weights at the latest evaluation."""
        self.leverage = np.ones_like(problem.start) if problem.is_tall else problem.row_norms
        """The effect of each entry of the state on h(w̃)."""

    def dual(self, states: Array) -> Array:
        return self.base + (states if self._problem.is_tall else states @ self._A)

    def rebase(self, state: Array) -> None:
        self._outputs(state)
        self.base = self.dual(state)

    def stop_drift(self) -> None:
        """Confine the velocity to the span of A, for the long run.

        If y cannot be fitted the force never vanishes. Its other part would make λ grow for ever,
        and its rounding errors would add up in the null space.
        """
        if self._range is None:
            problem = self._problem
            values, vectors = singular_system(self._A, problem.row_norms)
            spanning = vectors if problem.is_tall else vectors * problem.row_norms[:, None]
            full_rank = len(values) == len(vectors)
            self._range = np.eye(len(values)) if full_rank else np.linalg.qr(spanning)[0]

    def velocity(self, state: Array) -> Array:
        velocity = -self._pull_back(self._force(self._outputs(state)))
        # Beyond the range of h, a huge velocity makes LSODA shorten its step; NaN would not.
        inside = velocity @ velocity < _OUT_OF_RANGE**2
        return velocity if inside else np.full_like(state, _OUT_OF_RANGE)

    def jacobian(self, state: Array) -> Array:
        problem, A = self._problem, self._A
        stiffness = self._stiffness(self._outputs(state))
        mobility = self._map.mobility(self.weights)
        if problem.is_tall and problem.is_separable:
            jacobian = gram(A.T, np.maximum(stiffness, 0)) * mobility
            if stiffness.min() < 0:  # a loss that is not convex
                jacobian -= gram(A.T, np.maximum(-stiffness, 0)) * mobility
        else:
            response = dense(A * mobility) if problem.is_tall else gram(A, mobility)
            forces = stiffness[:, None] * response if problem.is_separable else stiffness @ response
            jacobian = self._pull_back(forces)
        return -jacobian if np.isfinite(jacobian.sum()) else np.zeros_like(jacobian)

    def fastest_rate(self, iterations: int) -> float:
        """The Jacobian's largest eigenvalue at the latest evaluation, by power iteration."""
        A, mobility = self._A, self._map.mobility(self.weights)
        stiffness = self._stiffness(A @ self.weights)
        stiffness = stiffness if self._problem.is_separable else np.diagonal(stiffness)
        probe = np.cos(np.arange(A.shape[0]))
        for _ in range(iterations):
            probe = stiffness * (A @ (mobility * (A.T @ (probe / _length(probe)))))
        return np.nan_to_num(_length(probe))

    def push(self) -> tuple[Array, Array, float]:
        """The velocity of h(w̃), the force's work on the way to y, and how long that would take."""
        outputs = self._A @ self.weights
        force = self._force(outputs)
        ray, work = -(self._A.T @ force), np.abs(force) @ np.abs(outputs - self._problem.target)
        work = work or np.abs(force) @ np.abs(outputs)  # a margin loss pushes on beyond its target
        speed = _length(ray * np.sqrt(self._map.mobility(self.weights)))
        return ray, work, work / speed / speed

    def rounding(self, weights: Array, mobility: Array) -> float:
        """How far the weights move when h(w̃) is rounded."""
        return EPSILON * np.fmax.reduce(mobility * np.abs(self._map.h(weights)), initial=0.0)

    def is_at_rest(self, state: Array) -> bool:
        """Whether only rounding error is left to move the weights."""
        problem, outputs = self._problem, self._outputs(state)
        rounding = self.rounding(self.weights, self._map.mobility(self.weights))
        noise = 4 * problem.row_norms * (EPSILON * largest(self.weights) + rounding)
        force = self._force(outputs)
        if (np.abs(force) <= np.abs(self._force(outputs + noise) - force)).all():
            return True
        return largest(self._A.T @ force) < 50 * EPSILON * largest(force * problem.row_norms)

    def _outputs(self, state: Array) -> Array:
        self.weights = self._map.h_inverse(self.dual(state))
        return self._A @ self.weights

    def _pull_back(self, force: Array) -> Array:
        pull = self._A.T @ force if self._problem.is_tall else force
        return pull if self._range is None else self._range @ (self._range.T @ pull)

    def _stiffness(self, outputs: Array) -> Array:
        """The force's derivative by differences: a diagonal, or a matrix if rows are coupled."""
        problem, force = self._problem, self._force
        # Short steps: a slope borrowed from across a kink would let the flow drift along a plateau.
        scale = problem.output_scale(largest(self.weights)) + np.abs(outputs)
        relative = 1e-4 * np.abs(outputs - problem.target)
        if isinstance(force, SharpForce):
            steps = relative + 0.1 * force.width * problem.row_norms
        else:
            steps = np.clip(relative, 1e-14 * scale, 1e-9 * scale)
        shifts = [steps] if problem.is_separable else np.diag(steps)
        slopes = [force(outputs + shift) - force(outputs - shift) for shift in shifts]
        return (slopes[0] if problem.is_separable else np.transpose(slopes)) / (2 * steps)
