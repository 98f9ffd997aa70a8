"""Smooth couplings that need no sum over pairs, in the same forms that a mesh gives them.

For points with masses, each returns its energy, and δF/δρ with its gradient `at` some places.
Its `size`, times the square of the mass, sets the round-off in that energy.
"""

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.differences import differentiate
from rhoflow.domains.domain import Domain
from rhoflow.fem.energy.low_rank import factorise
from rhoflow.fem.energy.smoothing import SmoothedMisfit
from rhoflow.fem.energy.spline_grid import SplineGrid
from rhoflow.fem.energy.splines import ScatteredSplines, values_and_slopes
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan
from rhoflow.model.kernels import PairKernel
from rhoflow.model.terms import Misfit


class Bumps:
    """A bump network's misfit, on a grid of splines that is finer for each `level`."""

    def __init__(self, misfit: Misfit, domain: Domain, level: int) -> None:
        assert misfit.bump
        self.size = misfit.risk_size
        h = misfit.width / 4 / 2 ** (level / domain.dim)
        space = Space(MeshPlan(domain, h), MPI.COMM_SELF, True, needs_walls=False)
        self._misfit, self._periods = SmoothedMisfit(space, misfit, misfit.bump), domain.periods

    def _places(self, grid: SplineGrid, points: Array) -> Array:
        """A curved wall may reach a hair beyond the mesh that the grid was made for."""
        return grid.places(self._periods.wrap(points)).clip(1, np.array(grid.slab_shape) - 2.000001)

    def __call__(self, points: Array, masses: Array, at: Array) -> tuple[float, Array, Array]:
        misfit, (whole, attraction) = self._misfit, self._misfit.attraction
        grid = misfit.grid
        loads = ScatteredSplines(self._places(grid, points), grid.slab_shape).spread(masses)
        first = np.round(whole.places(grid.origin)).astype(int)
        attraction = attraction[tuple(map(slice, first, first + grid.slab_shape))]
        field = misfit.filter(loads) + attraction
        values, slopes = values_and_slopes(field, self._places(grid, at))
        energy = misfit.constant + np.vdot(loads, field + attraction) / 2
        return float(energy), values, slopes / grid.spacing


class Factorised:
    """A general U(x, x′), through its landmarks."""

    def __init__(self, kernel: PairKernel, domain: Domain) -> None:
        self._kernel, self._domain = kernel, domain
        self._landmarks, self._basis, self._signs = factorise(kernel, domain)
        self.size = float(np.abs(self._columns(self._landmarks)).max())
        self._havens = domain.centroid[None], domain.extents.min(keepdims=True) / 8

    def _columns(self, points: Array) -> Array:
        return self._kernel.matrix(self._domain.periods.wrap(points), self._landmarks)

    def __call__(self, points: Array, masses: Array, at: Array) -> tuple[float, Array, Array]:
        loads = masses @ self._columns(points) @ self._basis
        weights, at = self._basis @ (self._signs * loads), self._domain.periods.wrap(at)
        slopes = differentiate(lambda places: self._columns(places) @ weights, at, self._havens)
        return float(self._signs @ loads**2) / 2, self._columns(at) @ weights, slopes
