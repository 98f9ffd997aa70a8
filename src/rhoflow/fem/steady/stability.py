"""The Hessian of the free energy at rest, measured against that of its local terms.

A change δρ is written as y = δρ √(w/s), with w the nodes' volumes and s = ∂ρ/∂μ. The Hessian is
then the identity plus a compact symmetric operator, and its eigenvalues have no units.
"""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.krylov import rightmost, scattered

_LIFT = 0.05  # SLEPc's tolerance is relative, so eigenvalues near 0 are moved off it


class Hessian:
    """Collective. It acts on changes that keep the parts' masses and the `pins`' integrals."""

    def __init__(self, state: Balance, pins: Array, slopes: Array | None = None) -> None:
        self.state, self.space, self._own = state, state.space, slice(state.space.owned)
        self._volumes = self.space.volumes[self._own]
        self.roots = np.sqrt(
            self._volumes * (state.slopes if slopes is None else slopes)[self._own]
        )
        members = np.equal.outer(np.arange(state.parts.count), state.parts.numbers)
        self._fixed = self.orthonormal(self.roots * np.vstack([members, pins])[:, self._own])

    def orthonormal(self, rows: Array) -> Array:
        values, vectors = np.linalg.eigh(self.space.sum(rows @ rows.T))
        return (vectors / np.sqrt(values)).T @ rows

    def allowed(self, vector: Array) -> Array:
        return vector - self.space.sum(self._fixed @ vector) @ self._fixed

    def guess(self, seed: int) -> Array:
        return self.allowed(self.roots * scattered(self.space.labels[self._own], seed))

    def density_change(self, vector: Array) -> Array:
        return self.space.extend(self.roots * vector / self._volumes)

    def field_change(self, vector: Array) -> Array:
        return self.state.energy.nonlocal_change(self.state.density, self.density_change(vector))

    def coupling(self, vector: Array) -> Array:
        """The Hessian less the identity."""
        if not self.state.energy.nonlocal_terms:
            return np.zeros_like(vector)
        return self.allowed(self.roots * self.field_change(self.allowed(vector))[self._own])

    def lowest(self, at_least: int = 1) -> tuple[Array, Array]:
        """All the negative eigenvalues and one more, with their vectors as rows.

        They are found one at a time, since one Krylov space holds only one copy of each.
        """
        if self.state.law.is_convex:
            return np.ones(at_least), np.zeros((at_least, self.space.owned))
        values: list[float] = []
        rows = np.empty((0, self.space.owned))

        def negated(vector: Array) -> Array:  # with the known vectors sent to the far end
            known = self.space.sum(rows @ vector) * (1 - np.array(values))
            return -self.coupling(vector) - (1 + _LIFT) * vector - known @ rows

        while len(values) < at_least or values[-1] < 0:
            # Only the range of the coupling can hold one below 1, and those near 1 are crowded.
            guess = self.coupling(plain := self.guess(len(values))) + 1e-9 * plain
            found, basis = rightmost(self.space.comm, negated, guess, 1, 0.03)
            if -found[0] < 0.5:
                found, basis = rightmost(self.space.comm, negated, basis[0], 1, 1e-5)
            values, rows = [*values, -found[0] - _LIFT], np.vstack([rows, basis])
        return np.array(values), rows
