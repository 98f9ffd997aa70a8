"""The slowest eigenvalues of the flow, linearised at rest: a weighted Laplacian times the Hessian.

Only the Laplacian is a matrix. Its Cholesky factors precondition the shifted operator, whose
inverse has the slowest rates as its largest eigenvalues.
"""

from typing import Any, NamedTuple

import numpy as np
from petsc4py import PETSc
from scipy import sparse

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.cell_means import cell_means
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.krylov import destroying, gmres, rightmost
from rhoflow.fem.steady.stability import Hessian
from rhoflow.fem.steady.symmetries import Symmetries

_PRECISION = 1e-7  # of an eigenvector's residual; a rate's own error is about its square
_MARGIN = 0.2  # the least eigenvalue of the preconditioned operator, once the shift is far enough
_MARGINAL = 1e4  # a mixing that stands for a curvature of 1e-8
_FLOOR = 1e-2  # of the rate that a mode's local terms alone would give it


class Modes(NamedTuple):
    rates: Array
    sizes: Array  # what an error in each is relative to
    modes: Array  # rows of nodal values, each with ∫|δρ| equal to the mass
    is_symmetry: np.ndarray
    dissipation: Array  # the modes' mean M |∇δμ|², of integral 1: where a mesh decides the rates


def slowest_rates(
    state: Balance, gradients: Gradients, symmetries: Symmetries, count: int
) -> Modes:
    """Collective."""
    space = state.space
    if not count:
        nothing = np.empty(0)
        return Modes(nothing, nothing, nothing, nothing > 0, np.zeros(space.size))
    means = cell_means(state, gradients)
    if means.mixing is not None and space.max(means.mixing.max(initial=0)) > _MARGINAL:
        raise InputError(
            "at this steady state the energy is on the edge of being convex, so that some mixtures "
            "of the species never relax and there is no slowest rate. Use rates=0"
        )
    mobility = state.energy.mobilities(means.density) * (means.density > 0)
    hessian = Hessian(state, np.empty((0, space.size)), means)
    count = min(count, hessian.freedoms)
    laplacian = gradients.laplacian(mobility)
    with destroying() as held:
        inverse = _Inverse(hessian, laplacian, _typical_rate(state, mobility), held)
        while not inverse.is_below_spectrum():
            inverse.use_shift(4 * inverse.shift)
        values, rows = _largest_pairs(inverse, count)
        rates = 1 / values - inverse.shift
        images = np.array([row + hessian.coupling(row) for row in rows])
        # The Laplacian's inverse extends δμ to nodes with no mass, and keeps far tails smooth.
        chemicals = [
            inverse.solve(rate * row + inverse.shift * image)
            for rate, row, image in zip(rates, rows, images, strict=True)
        ]
    curvatures = space.sum((rows * images).sum(axis=1))
    # Differences of δμ keep their relative accuracy when a high barrier makes a rate tiny.
    entries, dissipation = laplacian.tocoo(), np.zeros(space.size)
    for k, chemical in enumerate(chemicals):
        if abs(rates[k]) < 0.1 * inverse.shift and curvatures[k] > _MARGIN and not inverse.grows:
            drops = chemical[entries.row] - chemical[entries.col]
            rates[k] = -space.sum(entries.data @ drops**2) / 2 / curvatures[k]
        if abs(curvatures[k]) > _FLOOR:
            losses = mobility * (gradients.at_nodes(chemical) ** 2).sum(axis=1)
            dissipation += losses / (space.integrate(losses) + 1e-300) / count

    is_symmetry = np.zeros(count, bool)
    if len(symmetries.slopes):
        moves = [hessian.allowed(hessian.driven(slope)) for slope in symmetries.slopes]
        overlaps = space.sum(rows @ hessian.orthonormal(np.array(moves)).T)
        is_symmetry = ((overlaps**2).sum(axis=1) > 0.8) & (np.abs(curvatures) < _MARGIN)
    sizes = np.where(np.abs(curvatures) > _FLOOR, np.abs(rates), _FLOOR * inverse.shift)
    if state.energy.nonlocal_terms:  # whose iterations leave an error that no mesh lowers
        sizes = np.maximum(sizes, _PRECISION * inverse.shift * np.abs(curvatures))
    modes = np.array([hessian.density_change(row) for row in rows])
    for mode in modes:
        top, bottom = (space.max(side.max(initial=0)) for side in (mode, -mode))
        mode *= (1 if top >= bottom else -1) * state.mass / space.integrate(np.abs(mode))
    order = np.argsort(np.where(is_symmetry, 0, rates), kind="stable")
    return Modes(rates[order], sizes[order], modes[order], is_symmetry[order], dissipation)


def _typical_rate(state: Balance, mobility: Array) -> float:
    """That of diffusion across the density."""
    spread = sum(state.space.integrate(x * state.response(x)) for x in state.space.points.T)
    return state.space.integrate(mobility) / max(
        spread, 1e-12 * state.space.cell_size**2 * state.mass / state.temperature
    )


class _Inverse:
    """Of the linearised flow's operator plus `shift`."""

    def __init__(
        self, hessian: Hessian, laplacian: sparse.csr_array, shift: float, held: Any
    ) -> None:
        self.hessian, self._space, self._held = hessian, hessian.space, held
        space = self._space
        entries = laplacian.tocoo()
        nodes = space.global_nodes.astype(PETSc.IntType)
        self._matrix = held(PETSc.Mat().createAIJ(((space.owned, None),) * 2, comm=space.comm))
        own, self._capacities = np.arange(space.owned), hessian.capacities().tocoo()
        self._matrix.setPreallocationCOO(
            nodes[np.concatenate([entries.row, self._capacities.row, own])],
            nodes[np.concatenate([entries.col, self._capacities.col, own])],
        )
        self._matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._entries, self._diagonal = entries.data, laplacian.diagonal()
        state = hessian.state
        alphas = np.array([[law.energy.birth_death] for law in state.law.members])
        self.grows = bool(alphas.any())
        masses = space.split(space.volumes * state.density)
        self._deaths = alphas * masses[:, : space.single.owned]  # a row for each species
        self._right, self._found = map(held, self._matrix.createVecs())
        self._factors = held(PETSc.PC().create(space.comm))
        self._factors.setType("cholesky")
        self._factors.setFactorSolverType("mumps" if space.is_parallel else "cholmod")
        self.use_shift(shift)

    def use_shift(self, shift: float) -> None:
        self.shift, masses = shift, self._capacities.diagonal()
        idle = np.where(self._diagonal > 0, 1e-13 * self._diagonal, 1)  # for nodes with no mass
        added = np.where(masses > 0, 0, idle) + self._deaths.ravel()
        self._matrix.setValuesCOO(
            np.concatenate([self._entries, shift * self._capacities.data, added])
        )
        self._factors.setOperators(self._matrix)
        self._factors.setUp()
        if self.grows:  # births are of rank one for each species: Sherman and Morrison
            born = self._applied(self._deaths.ravel())
            spare = self._dying(1 - born)
            self._births = born.reshape(self._deaths.shape) / np.where(spare, spare, 1)

    def _dying(self, values: Array) -> Array:
        weighted = self._deaths * values.reshape(self._deaths.shape)
        return self._space.sum(weighted.sum(axis=1, keepdims=True))

    def _applied(self, masses: Array) -> Array:
        self._right.array[:] = masses
        self._factors.apply(self._right, self._found)
        return self._found.array_r.copy()

    def _factored(self, vector: Array) -> Array:
        found = self._applied(self.hessian.masses(vector))
        return found + (self._births * self._dying(found)).ravel() if self.grows else found

    def solve(self, vector: Array) -> Array:
        """With the local terms alone, as a change in μ at every node."""
        return self._space.extend(self._factored(vector))

    def _local(self, vector: Array) -> Array:
        return self.hessian.allowed(self.hessian.driven(self._factored(vector)))

    def _preconditioned(self, vector: Array) -> Array:
        coupled = self.hessian.coupling(vector)
        return vector + coupled - self.shift * self._local(coupled)

    def is_below_spectrum(self) -> bool:
        """The preconditioned operator is singular at each shift that cancels a rate."""
        hessian = self.hessian
        if hessian.state.law.is_convex or not hessian.state.energy.nonlocal_terms:
            return True
        value = rightmost(
            self._space.comm, lambda y: -self._preconditioned(y), hessian.guess(0), 1, 0.02
        )[0][0]
        return bool(-value > _MARGIN)

    def __call__(self, vector: Array) -> Array:
        right = self._local(self.hessian.allowed(vector))
        if not self.hessian.state.energy.nonlocal_terms:
            return right
        return gmres(self._space.comm, self._preconditioned, right, _PRECISION / 10)


def _largest_pairs(inverse: _Inverse, count: int) -> tuple[Array, Array]:
    """One Krylov space holds one copy of each eigenvalue. So the search goes on beyond what has
    been found, until it brings nothing that belongs among the first `count`."""
    hessian, space = inverse.hessian, inverse.hessian.space
    values, basis = rightmost(space.comm, inverse, hessian.guess(0), count, _PRECISION)
    while True:
        guess, last = hessian.guess(len(values)), np.sort(values)[-count]
        value, row = rightmost(space.comm, inverse, guess, 1, 1e-3, basis)
        if value[0] <= last * (1 + _PRECISION):
            break
        value, row = rightmost(space.comm, inverse, row[0], 1, _PRECISION, basis)
        values, basis = np.append(values, value), np.vstack([basis, row])
    images = np.array([inverse(row) for row in basis])
    values, vectors = np.linalg.eig(space.sum(basis @ images.T))
    order = np.argsort(-values.real)[:count]
    # A double eigenvalue may come as a conjugate pair, whose two parts span its plane.
    rows = (vectors.real + vectors.imag)[:, order].T @ images
    return values.real[order], rows / np.sqrt(space.sum((rows**2).sum(axis=1)))[:, None]
