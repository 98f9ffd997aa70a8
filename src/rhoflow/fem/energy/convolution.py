"""Interactions that are convolutions: spread the masses, filter on the grid, and gather."""

from abc import abstractmethod
from functools import reduce

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule, lattice
from rhoflow.domains.ball import sphere_area
from rhoflow.fem.energy.slab_fft import SlabFFT
from rhoflow.fem.energy.spline_grid import SplineGrid, Window
from rhoflow.fem.space.graph import Space
from rhoflow.model.energies import Nodes, Term
from rhoflow.model.kernels import RadialKernel


class Coupling(Term):
    """½ ∫ρ Cρ, with C a symmetric linear map from the owned nodes' masses to a potential."""

    is_checked = True

    def __init__(self, space: Space) -> None:
        self.space = space

    @abstractmethod
    def __call__(self, masses: Array) -> Array: ...

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return self.hessian(density, density, nodes)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self(self.space.volumes[: self.space.owned] * change[: self.space.owned])

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return nodes.integrate(density * derivative) / 2


class Convolution(Coupling):
    def __init__(self, space: Space, grid: SplineGrid) -> None:
        super().__init__(space)
        self.use(grid)
        self.symbol: Array  # what multiplies the spectrum of the spread masses
        self.rate_per_density = self.rate_per_mass = np.inf
        self._slab = np.zeros(0)

    def use(self, grid: SplineGrid) -> None:
        space = self.space
        self.grid, self._window = grid, Window(grid, space.points[: space.owned], bool(space.grid))

    def __call__(self, masses: Array) -> Array:
        self._slab = self._window.spread(masses)
        return self.at_nodes(self.filter(self._slab))

    def at_nodes(self, slab: Array) -> Array:
        return self.space.extend(self._window.gather(slab))

    def filter(self, slab: Array) -> Array:
        return self.convolve(slab, self.symbol)

    def convolve(self, slab: Array, symbol: Array) -> Array:
        spectrum = self.grid.fft.forward(slab)
        spectrum *= symbol
        return self.grid.fft.backward(spectrum)

    def wavenumbers(self) -> Array:
        squares = map(np.square, map(np.divide, self.grid.angles(), self.grid.spacing))
        return np.sqrt(reduce(np.add, squares))

    def spline_symbol(self) -> Array:
        return reduce(
            np.multiply, [np.sinc(angle / (2 * np.pi)) ** 4 for angle in self.grid.angles()]
        )

    def bound_rates(self, transform: Array) -> None:
        """From the kernel's Fourier transform on the local spectrum."""
        rates = np.abs(transform) * self.wavenumbers() ** 2
        self.rate_per_density = self.space.max(rates.max(initial=0))

    def stiffness(self, mass: float) -> float:
        density = self.space.max(self._slab.max(initial=0)) / self.grid.cell_volume
        return min(density * self.rate_per_density, mass * self.rate_per_mass)


class RadialConvolution(Convolution):
    """Any integrable W(r), by the trapezoidal rule with a corrected weight at r = 0."""

    def __init__(self, space: Space, kernel: RadialKernel) -> None:
        domain = space.plan.domain
        spacing = space.spacing * _coarsening(
            kernel, space.spacing.max(), 2 if space.degree == 1 else 4
        )
        # Four more points keep the sharpening stencil clear of the periodic wrap.
        padding = domain.extents + 4 * spacing
        # Nodes on a curved wall can lie a little outside the domain's own bounds.
        margin = space.max(np.abs(space.sites - space.sites.clip(*domain.bounds.T)).max(initial=0))
        super().__init__(
            space, SplineGrid(space.comm, domain, spacing, margin, padding + 2 * margin)
        )
        transform, spacing = self._transform(kernel), self.grid.spacing
        # The start of the series for 1 / spline symbol², which unlike it amplifies no noise.
        squares = [np.sin(angle / 2) ** 2 for angle in self.grid.angles()]
        sharpening = [1 + 4 / 3 * square + 62 / 45 * square**2 for square in squares]
        self.symbol = transform * reduce(np.multiply, sharpening)
        self.bound_rates(self.symbol * self.spline_symbol() ** 2 * self.grid.cell_volume)
        radii = np.arange(0.5, kernel.reach / spacing.min() + 2) * spacing.min()
        slopes = np.diff(kernel(radii), prepend=kernel(radii[0] / 2)) / spacing.min()
        bend = max(np.abs(np.diff(slopes, prepend=0)).max(), kernel.crease)
        self.rate_per_mass = 4 * bend / spacing.min()

    def _transform(self, kernel: RadialKernel) -> Array:
        grid, period = self.grid, self.grid.fft.period
        fft = SlabFFT(self.space.comm, period, period)
        axes = zip(grid.slab_axes(fft), period[-grid.dim :], grid.spacing, strict=True)
        squares = [(np.minimum(at, count - at) * step) ** 2 for at, count, step in axes]
        radii = np.sqrt(reduce(np.add.outer, squares)).reshape(-1, *period[1:])
        samples = np.empty_like(radii)
        for row, distances in enumerate(radii):
            samples[row] = _extended(kernel, distances)
        samples[radii == 0] = _central_value(kernel, grid.spacing)
        return fft.forward(samples).real


def _coarsening(kernel: RadialKernel, h: float, order: int) -> int:
    """How many cells a grid spacing may span, with an error far below the mesh's own."""
    for factor in (16, 8, 4, 3, 2):
        step = factor * h
        values = kernel(np.abs(np.arange(-8, 2 * kernel.reach / step + 1)) * step / 2)
        error = np.abs(np.diff(values, 4)).max(initial=0)  # about the spline's error, times 25
        error = max(error, kernel.crease * step)
        if step < kernel.reach / 24 and error < (h / kernel.reach) ** order * np.ptp(values):
            fine = kernel(np.arange(2 * kernel.reach / h) * h / 2)  # nothing hides between samples
            if np.abs(np.diff(fine, 4)).max() <= error + 1e-14 * np.abs(fine).max():
                return factor
    return 1


def _extended(kernel: RadialKernel, distances: Array) -> Array:
    """The kernel, continued as a parabola past the largest distance in the domain."""
    step = 1e-3 * kernel.reach
    near, middle, far = kernel(kernel.reach - step * np.arange(3.0))
    beyond = np.maximum(distances - kernel.reach, 0) / step
    bend = near - 2 * middle + far
    return kernel(np.minimum(distances, kernel.reach)) + beyond * (
        near - middle + bend * (1 + beyond) / 2
    )


def _central_value(kernel: RadialKernel, spacing: Array) -> float:
    """The value at r = 0 with which the grid integrates W times a smooth cut-off exactly.

    The cut-off is flat at 0 to eighth order, so that the value does not depend on it.
    """
    dim, width = len(spacing), 3.5 * spacing.max()

    def damped(radii: Array) -> Array:
        u = (radii / width) ** 2
        return _extended(kernel, radii) * np.exp(-u) * (1 + u + u**2 / 2 + u**3 / 6)

    def shells_from(inner: Array, growth: float, count: int) -> Array:
        radii, weights = (np.outer(inner, each) for each in interval_rule(1, growth, count))
        values = damped(radii.ravel()).reshape(radii.shape) * radii ** (dim - 1)
        return sphere_area(dim) * (weights * values).sum(axis=1)

    shells = shells_from(width / 2.0 ** np.arange(1, 25), 2, 16)
    ratio = shells[-1] / shells[-2] if shells[-2] else 0  # the rest is a geometric series
    integral = (
        shells_from(np.array([width]), 7, 256)[0] + sum(shells) + shells[-1] * ratio / (1 - ratio)
    )
    axes = [step * np.arange(-(7 * width // step), 7 * width // step + 1) for step in spacing]
    radii = np.linalg.norm(lattice(axes), axis=1)
    return float(integral / spacing.prod() - damped(radii[radii > 0]).sum())
