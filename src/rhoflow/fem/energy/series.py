"""The network's misfit on a box with high-order elements, by a Fourier series on the box itself.

The neurons stay δ from the walls, so bumps wrap round only along periodic axes. The series
converges faster than splines on a grid do, and on a few hundred nodes an axis its dense products
beat an FFT.
"""

import math
from functools import reduce

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.parallel import block_bounds, together
from rhoflow.core.quadrature import interval_rule, lattice
from rhoflow.fem.energy.smoothing import MisfitCoupling
from rhoflow.fem.space.graph import Space
from rhoflow.model.kernels import Bump
from rhoflow.model.terms import Misfit

_MOST_NODES_ACROSS = {1: 200, 2: 600, 3: 600}
_NODES_PER_WAVE = 2.4  # of the shortest, which the nodes must still integrate


def suits_series(space: Space, misfit: Misfit) -> bool:
    grid, is_plain = space.grid, misfit.bumps_stay_inside and misfit.target_is_smooth
    return bool(
        grid and is_plain and space.degree > 1 and max(grid.shape) <= _MOST_NODES_ACROSS[space.dim]
    )


def _along(matrices: list[Array], values: Array) -> Array:
    """Multiply along each axis. Each product moves its axis to the end, so none needs a copy."""
    for matrix in matrices:
        values = values.reshape(len(matrix), values.size // max(len(matrix), 1)).T @ matrix
    return values.ravel()


def _along_reversed(matrices: list[Array], values: Array) -> Array:
    """The transpose of `_along`."""
    for matrix in matrices[::-1]:
        values = matrix @ values.reshape(-1, matrix.shape[1]).T
    return values.ravel()


class SeriesMisfit(MisfitCoupling):
    def __init__(self, space: Space, misfit: Misfit, bump: Bump) -> None:
        super().__init__(space)
        assert space.grid and space.spans
        domain, weight = misfit.domain, 1 / misfit.domain.measure
        self._bounds, self._bump, self._weight = domain.bounds, bump, weight
        self._counts = np.ceil(domain.extents / (_NODES_PER_WAVE * space.spacing)).astype(int)
        own = [axis[span] for axis, span in zip(space.grid.axes, space.spans, strict=True)]
        self._bases = [self._basis(axis, at).T.copy() for axis, at in enumerate(own)]

        waves = [
            2 * np.pi / side * np.arange(n + 1)
            for side, n in zip(domain.extents, self._counts, strict=True)
        ]
        lengths = np.sqrt(reduce(np.add.outer, map(np.square, waves)))
        transform = bump.symbol(lengths)
        self._rate_per_density = weight * float(np.max((lengths * transform) ** 2))
        transform = transform[np.ix_(*(np.r_[: n + 1, 1 : n + 1] for n in self._counts))].ravel()
        self._transform, self._series_of_masses = transform, np.empty(0)
        self._symbol = weight * transform**2
        self.potential = self._at_nodes(-weight * transform * self._target_series(misfit))
        self.constant = weight * misfit.target_square / 2

    def _basis(self, axis: int, places: Array) -> Array:
        """(places, modes): orthonormal cosines, then sines."""
        (low, high), count = self._bounds[axis], self._counts[axis]
        angles = np.outer(places - low, 2 * np.pi / (high - low) * np.arange(1, count + 1))
        waves = [np.full((len(places), 1), math.sqrt(0.5)), np.cos(angles), np.sin(angles)]
        return math.sqrt(2 / (high - low)) * np.hstack(waves)

    def _target_series(self, misfit: Misfit) -> Array:
        """Each rank takes a slab of a Gauss rule."""
        comm = self.space.comm
        spans = zip(self._bounds, self._counts, strict=True)
        rules = [interval_rule(low, high, 2 * n + 16, order=2 * n + 16) for (low, high), n in spans]
        share = slice(*block_bounds(len(rules[0][0]), comm.size)[comm.rank : comm.rank + 2])
        rules[0] = rules[0][0][share], rules[0][1][share]
        with together(comm):
            values = misfit.target(lattice([places for places, _ in rules]))
        bases = [weights[:, None] * self._basis(k, at) for k, (at, weights) in enumerate(rules)]
        return self._series([each.T for each in bases], values)

    def _series(self, transposed: list[Array], masses: Array) -> Array:
        series = (
            _along_reversed(transposed, masses)
            if masses.size
            else np.zeros(math.prod(map(len, transposed)))
        )
        if self.space.is_parallel:
            self.space.comm.Allreduce(MPI.IN_PLACE, series)
        return series

    def _at_nodes(self, series: Array) -> Array:
        values = _along(self._bases, series) if self.space.owned else np.empty(0)
        return self.space.extend(values) if self.space.has_ghosts else values

    def __call__(self, masses: Array) -> Array:
        self._series_of_masses = self._series(self._bases, masses)
        return self._at_nodes(self._symbol * self._series_of_masses)

    def damping(self, wavenumbers: Array) -> Array:
        knots = np.linspace(0, 30 / self._bump.width, 300)
        rates = self._weight * (knots * self._bump.symbol(knots)) ** 2
        return np.interp(wavenumbers, knots, rates / self._rate_per_density, right=0)

    def stiffness(self, mass: float) -> float:
        """Bumps feel the density as they smooth it. A thin layer on a wall is far denser."""
        fit = self._at_nodes(self._transform * self._series_of_masses)
        return 2 * self._rate_per_density * self.space.max(fit.max(initial=0))
