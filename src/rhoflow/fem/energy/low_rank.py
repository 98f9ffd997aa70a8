"""A general symmetric U(x, x′), factorised through a few landmark points."""

from functools import lru_cache

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.limits import require_memory
from rhoflow.core.parallel import together
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fem.energy.convolution import Coupling
from rhoflow.fem.space.graph import Space
from rhoflow.model.kernels import PairKernel

MAX_RANK = 600
ACCURACY = 1e-7  # of every entry, against the largest


@lru_cache(maxsize=4)
def factorise(kernel: PairKernel, domain: Domain) -> tuple[Array, Array, Array]:
    """Landmarks S, a matrix B and signs s, with U(x, x′) ≈ Σ_k s_k (U(x, S) B)_k (U(x′, S) B)_k."""
    from scipy.linalg import qr

    generator = np.random.default_rng(0)

    def scatter(count: int) -> Array:
        inside = domain.sample(generator, count)
        if not domain.is_convex:
            return inside
        return domain.nearest(domain.centroid + 1.2 * (inside - domain.centroid))  # walls too

    checks = scatter(400)
    exact = kernel.matrix(checks, checks)
    for count in (150, 600, 2400):
        points = scatter(count)
        sketch = kernel.matrix(points, points)
        if count > MAX_RANK:
            sketch = generator.standard_normal((MAX_RANK, count)) @ sketch
        triangle, order = qr(sketch, mode="r", pivoting=True)
        pivots = np.abs(np.diag(triangle))
        landmarks = points[order[: 1 + (pivots > 1e-4 * ACCURACY * pivots[0]).sum()]]
        values, vectors = np.linalg.eigh(kernel.matrix(landmarks, landmarks))
        kept = np.abs(values) > 1e-14 * np.abs(values).max()
        basis, signs = vectors[:, kept] / np.sqrt(np.abs(values[kept])), np.sign(values[kept])
        factor = kernel.matrix(checks, landmarks) @ basis
        error = np.abs(factor * signs @ factor.T - exact).max() / max(np.abs(exact).max(), 1e-300)
        if error <= ACCURACY:
            return landmarks, basis, signs
    raise InputError(
        f"interaction is too rough for a factorisation of rank {MAX_RANK} (relative error "
        f"{error:.1g}); write any part that depends only on r as an interaction of its own"
    )


class LowRank(Coupling):
    def __init__(self, space: Space, kernel: PairKernel) -> None:
        super().__init__(space)
        with together(space.comm):
            found = factorise(kernel, space.plan.domain) if space.comm.rank == 0 else None
        landmarks, basis, self._signs = space.comm.bcast(found)
        with together(space.comm):
            needed = 8 * space.size * len(landmarks)
            require_memory(needed, "the interaction's factors", "use a coarser mesh")
            self._factor = np.empty((space.size, len(self._signs)))
            for start in range(0, space.size, 2000):
                rows = slice(start, start + 2000)
                self._factor[rows] = kernel.matrix(space.sites[rows], landmarks) @ basis
        lengths = space.edge_lengths.clip(1e-300)
        squares = np.zeros(len(lengths))
        for column in self._factor.T:
            squares += ((column[space.heads] - column[space.tails]) / lengths) ** 2
        self._rate_per_mass = space.dim * space.max(squares.max(initial=0))

    def __call__(self, masses: Array) -> Array:
        return self._factor @ (self._signs * self.space.sum(masses @ self._factor[: len(masses)]))

    def stiffness(self, mass: float) -> float:
        return mass * self._rate_per_mass
