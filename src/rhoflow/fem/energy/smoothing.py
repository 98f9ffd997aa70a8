"""The network's misfit for δ > 0, as a constant, a potential and an interaction."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from rhoflow.core.adaptive_quadrature import adaptive_rule
from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.core.quadrature import lattice
from rhoflow.fem.energy.convolution import Convolution, Coupling
from rhoflow.fem.energy.spline_grid import SplineGrid, Window
from rhoflow.fem.space.graph import Space
from rhoflow.model.energies import Nodes
from rhoflow.model.kernels import Bump
from rhoflow.model.terms import Misfit

_HALVINGS = {1: 30, 2: 7, 3: 3}  # of a grid cell in which the target is rough
_GREGORY = [3 / 8, 7 / 6, 23 / 24]  # the trapezoidal rule's end weights, corrected to third order
_TRAPEZOID = [1 / 2, 1, 1]  # which needs no correction along a periodic axis


class MisfitCoupling(Coupling):
    """(ν₀/2) ∫_Ω (f − K∗ρ)² = `constant` + ∫ `potential` ρ + ½ ∫ρ Cρ."""

    constant: float
    potential: Array

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return super().derivative(density, nodes) + self.potential

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return self.constant + nodes.integrate(density * (derivative + self.potential)) / 2


class SmoothedMisfit(MisfitCoupling, Convolution):
    def __init__(self, space: Space, misfit: Misfit, bump: Bump) -> None:
        self._misfit, domain = misfit, misfit.domain
        h = space.spacing.max()
        # The splines' error is of fourth order and that of Ω's edge on the grid of second, so these
        # spacings make the convolution converge at the mesh's own rate.
        if misfit.bumps_stay_inside:
            step = min(np.sqrt(h * bump.width / 6) if space.degree == 1 else h, bump.width / 5)
            self._margin = max(2 * step, bump.delta / 4)
        else:
            step, self._margin = h / 1.5, bump.delta
        spacing = domain.extents / np.ceil(domain.extents / step * (1 - 1e-9))
        super().__init__(space, SplineGrid(space.comm, domain, spacing, self._margin, 0 * spacing))

        weight, volume = 1 / domain.measure, self.grid.cell_volume
        transform = bump.symbol(self.wavenumbers())
        self.bound_rates(weight * transform**2)
        smoothing = transform / self.spline_symbol()
        self._cover: Array | None = None
        if misfit.bumps_stay_inside:  # ∫_Ω (K∗ρ)² is the integral over all space
            self.symbol = weight / volume * smoothing**2
        else:
            with together(space.comm):
                target, cover = self._sample_target()
            self.symbol, self._cover = smoothing, weight / volume * cover
        if misfit.bumps_stay_inside or not misfit.target_is_smooth:
            target, square = self._spread_target()
            smoothed = self.convolve(target / volume, smoothing / self.spline_symbol())
        else:  # one rule for all three terms, whose errors then cancel where the fit is good
            square = volume * space.sum((cover * target**2).sum())
            smoothed = self.convolve(cover * target, smoothing)
        self.constant, self.potential = weight * square / 2, -weight * self.at_nodes(smoothed)
        self.attraction = self.grid, -weight * smoothed  # `potential`, as splines
        if misfit.bumps_stay_inside:
            self.use(self.grid.cropped(space.sites))

    def filter(self, slab: Array) -> Array:
        fit = super().filter(slab)
        return fit if self._cover is None else super().filter(self._cover * fit)

    def _sample_target(self) -> tuple[Array, Array]:
        """The target on the slab, and the weights that integrate over Ω there."""
        grid, domain = self.grid, self._misfit.domain
        axes = grid.slab_axes(grid.fft)
        points = grid.origin + grid.spacing * lattice(axes)
        if domain.is_box:
            offsets = zip(
                axes, grid.origin - domain.centroid, grid.spacing, domain.extents, strict=True
            )
            steps_in = [
                length / 2 / step - abs(at + first / step) for at, first, step, length in offsets
            ]
            ends = [
                np.interp(steps.round(), range(-1, 4), [0, *(_TRAPEZOID if joins else _GREGORY), 1])
                for steps, joins in zip(steps_in, domain.periodic, strict=True)
            ]
            cover = reduce(np.multiply.outer, ends)
        else:
            cover = np.clip(0.5 + domain.depth(points) / grid.spacing.mean(), 0, 1)
        values = self._misfit.target(domain.nearest(points))
        return values.reshape(grid.slab_shape), cover.reshape(grid.slab_shape)

    def _spread_target(self) -> tuple[Array, float]:
        """The target spread like a density, and ∫f². If no bump sees past Ω, the target is
        continued there and faded out, since a jump at the wall rings through the spectrum."""
        grid, misfit, domain = self.grid, self._misfit, self._misfit.domain
        spare = 1 + domain.periodic  # along a periodic axis, the cells cover one period exactly
        axes = zip(grid.slab_axes(grid.fft), grid.fft.shape[-grid.dim :], spare, strict=True)
        corners = grid.origin + grid.spacing * lattice(
            [at[(at >= k) & (at < n - 1 - k)] for at, n, k in axes]
        )
        threshold = 1e-5 * np.sqrt(misfit.target_square / domain.measure)

        def rule(function: Callable[[Array], Array]) -> Iterator[tuple[Array, float, Array]]:
            depth = 0 if misfit.target_is_smooth else _HALVINGS[grid.dim]
            return adaptive_rule(function, corners, grid.spacing, threshold, depth)

        def faded(points: Array) -> Array:
            nearest = domain.nearest(points)
            distances = np.sqrt(np.einsum("pd,pd->p", points - nearest, points - nearest))
            out = np.minimum(distances / (self._margin + grid.spacing.min()), 1)
            return misfit.target(nearest) * (1 - out * out * out * (10 + out * (6 * out - 15)))

        def cut_off(points: Array) -> Array:
            return misfit.target(domain.nearest(points)) * domain.contains(points)

        window = Window(grid, np.vstack([corners[:1], corners[-1:]]) + grid.spacing / 2)
        batches = rule(faded if misfit.bumps_stay_inside else cut_off)
        slab = window.spread_others((at, weight * values) for at, weight, values in batches)
        if misfit.target_is_smooth:
            return slab, misfit.target_square
        # The risk is a small difference of large terms, so all must see the same rough target.
        with together(grid.comm):
            parts = [weight * np.array([f.sum(), f @ f]) for _, weight, f in rule(cut_off)]
        total, square = self.space.sum(np.sum(parts, axis=0))
        return slab / total, square / total**2
