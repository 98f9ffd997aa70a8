"""The Hessian of the free energy at rest, measured against that of its local terms.

A change δρ is written as y = δρ √(w/s), with w the nodes' volumes and s = ∂ρ/∂μ. The Hessian is
then the identity plus a compact symmetric operator, and its eigenvalues have no units.
"""

import numpy as np
from scipy import sparse

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.cell_means import CellMeans
from rhoflow.fem.steady.krylov import rightmost, scattered

_LIFT = 0.05  # SLEPc's tolerance is relative, so eigenvalues near 0 are moved off it


class Hessian:
    """Collective. It acts on changes that keep the parts' masses and the `pins`' integrals."""

    def __init__(self, state: Balance, pins: Array, means: CellMeans | None = None) -> None:
        """`means` take the place of the state's own slopes."""
        self.state, self.space, self._own = state, state.space, slice(state.space.owned)
        self._volumes, local = self.space.volumes[self._own], means or state
        self._roots = np.sqrt(self._volumes * local.slopes[self._own])
        self._mixing = None if local.mixing is None else local.mixing[: self.space.single.owned]
        members = np.equal.outer(np.arange(state.parts.count), state.parts.numbers)
        self._fixed = self.orthonormal(np.array([*map(self.driven, [*members, *pins])]))
        self.freedoms = int(self.space.sum(np.count_nonzero(self._roots))) - len(self._fixed)

    def _mixed(self, vector: Array) -> Array:
        if self._mixing is None:
            return vector
        rows = vector.reshape(self._mixing.shape[1], len(self._mixing))
        return np.einsum("nkj,jn->kn", self._mixing, rows).ravel()

    def driven(self, chemical: Array) -> Array:
        """The y at which the local terms change μ by these nodal values."""
        return self._mixed(self._roots * chemical[self._own])

    def masses(self, vector: Array) -> Array:
        """The change in the owned nodes' masses."""
        return self._roots * self._mixed(vector)

    def capacities(self) -> sparse.csr_array:
        """The matrix of `masses` after `driven`."""
        roots = sparse.diags_array(self._roots)
        if self._mixing is None:
            return (roots @ roots).tocsr()
        blocks = (self._mixing @ self._mixing).transpose(1, 2, 0)
        squares = sparse.block_array([[*map(sparse.diags_array, row)] for row in blocks])
        return (roots @ squares @ roots).tocsr()

    def orthonormal(self, rows: Array) -> Array:
        values, vectors = np.linalg.eigh(self.space.sum(rows @ rows.T))
        return (vectors / np.sqrt(values)).T @ rows

    def allowed(self, vector: Array) -> Array:
        return vector - self.space.sum(self._fixed @ vector) @ self._fixed

    def guess(self, seed: int) -> Array:
        return self.allowed(self._roots * scattered(self.space.labels[self._own], seed))

    def density_change(self, vector: Array) -> Array:
        return self.space.extend(self.masses(vector) / self._volumes)

    def field_change(self, vector: Array) -> Array:
        return self.state.energy.nonlocal_change(self.state.density, self.density_change(vector))

    def coupling(self, vector: Array) -> Array:
        """The Hessian less the identity."""
        if not self.state.energy.nonlocal_terms:
            return np.zeros_like(vector)
        return self.allowed(self.driven(self.field_change(self.allowed(vector))))

    def lowest(self, at_least: int = 1) -> tuple[Array, Array]:
        """All the negative eigenvalues and one more, with their vectors as rows.

        They are found one at a time, since one Krylov space holds only one copy of each.
        """
        if self.state.law.is_convex or not self.state.energy.nonlocal_terms:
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
