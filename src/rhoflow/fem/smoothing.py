"""The network's misfit for δ > 0, as a constant, a potential and an interaction."""

import itertools

import numpy as np

from rhoflow.fem.convolution import Convolution
from rhoflow.fem.space import Space
from rhoflow.fem.spline_grid import SplineGrid
from rhoflow.model.checks import Array
from rhoflow.model.energies import Misfit
from rhoflow.model.kernels import Bump
from rhoflow.model.quadrature import lattice
from rhoflow.parallel import together


class SmoothedMisfit(Convolution):
    """(ν₀/2) ∫_Ω (f − K∗ρ)² = `constant` + ∫ `potential` ρ + ½ ∫ρ (this coupling) ρ."""

    def __init__(self, space: Space, misfit: Misfit, bump: Bump) -> None:
        self._misfit, domain, delta = misfit, misfit.domain, bump.delta
        h = (space.plan.domain.measure / space.plan.nodes) ** (1 / space.dim)
        if space.grid:
            h = float((space.plan.domain.extents / (np.array(space.grid.shape) - 1)).max())
        # The splines' error is of fourth order and Ω's edge on the grid of second, so these
        # spacings make the convolution converge at the mesh's own rate.
        step = np.sqrt(h * bump.width / 8) if misfit.bumps_stay_inside else min(h, bump.width / 4)
        spacing = domain.extents / np.ceil(domain.extents / step * (1 - 1e-9))
        margin = delta / 2 if misfit.bumps_stay_inside else delta
        super().__init__(space, SplineGrid(space.comm, domain.bounds, spacing, margin, 0 * spacing))

        weight, volume = 1 / domain.measure, self.grid.cell_volume
        transform = bump.symbol(self.wavenumbers())
        self.bound_rates(weight * transform**2)
        smoothing = transform / self.spline_symbol()
        with together(space.comm):
            if misfit.bumps_stay_inside:  # ∫_Ω (K∗ρ)² is the integral over all space
                self.symbol, self._cover = weight / volume * smoothing**2, None
                target, averaging = self._tapered_target(margin, int(np.clip(step / h, 2, 4)))
                self.constant = weight * misfit.target_square / 2 * (space.comm.rank == 0)
            else:
                values, depths = self._sample(np.zeros(space.dim))
                cover = np.clip(0.5 + depths / spacing.mean(), 0, 1)
                self.symbol, self._cover = smoothing, weight / volume * cover
                target, averaging = cover * values, np.ones(1)
                self.constant = weight * volume / 2 * float((target * values).sum())
        self.constant = space.sum(self.constant)
        self.potential = -weight * self.window.gather(self.convolve(target, smoothing / averaging))

    def filter(self, slab: Array) -> Array:
        fit = super().filter(slab)
        return fit if self._cover is None else super().filter(self._cover * fit)

    def _sample(self, shift: Array) -> tuple[Array, Array]:
        """The target, held at its boundary value outside Ω, and the depth in Ω, on the slab."""
        grid, domain = self.grid, self._misfit.domain
        points = grid.origin + grid.spacing * (lattice(grid.slab_axes(grid.fft)) + shift)
        values = self._misfit.target(domain.nearest(points))
        return values.reshape(grid.slab_shape), domain.depth(points).reshape(grid.slab_shape)

    def _tapered_target(self, margin: float, samples: int) -> tuple[Array, Array]:
        """Cell means of the target, faded out where no bump reaches; and the mean's symbol."""
        shifts = (np.arange(samples) + 0.5) / samples - 0.5
        total = np.zeros(self.grid.slab_shape)
        for shift in itertools.product(shifts, repeat=self.grid.dim):
            values, depths = self._sample(np.array(shift))
            outside = np.clip(-depths / (margin + 2 * self.grid.spacing.min()), 0, 1)
            total += values * (1 - outside**3 * (10 - 15 * outside + 6 * outside**2))
        averaging = np.ones(1)
        for angle in self.grid.angles():
            averaging = averaging * np.cos(angle[..., None] * shifts).sum(axis=-1)
        return total, averaging
