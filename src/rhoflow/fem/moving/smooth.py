"""Smooth interactions and a network's misfit, as a quadratic form in quintic B-splines."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import solve_banded
from scipy.sparse import csr_array

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled_sums
from rhoflow.core.quadrature import interval_rule
from rhoflow.fem.moving.tables import refined_knots
from rhoflow.model.kernels import Bump, Kernel, RadialKernel
from rhoflow.model.terms import Misfit

# The six B-splines on a cell, as polynomials in the place within it, lowest power first.
_PIECES = np.array([
    [1, -5, 10, -10, 5, -1], [26, -50, 20, 20, -20, 5], [66, 0, -60, 0, 30, -10],
    [26, 50, 20, -20, -20, 10], [1, 5, 10, 10, 5, -5], [0, 0, 0, 0, 0, 1],
]) / 120  # fmt: skip


class Form(NamedTuple):
    """constant + linear · q + ½ q · matrix q, where q holds the mass that each spline sees."""

    constant: float
    linear: Array
    matrix: Array


class Splines:
    def __init__(self, low: float, high: float, cells: int) -> None:
        self.low, self.spacing, self.size = low, (high - low) / cells, cells + 5
        places = np.sort(np.r_[: cells + 1, 0.5, 1.5, cells - 1.5, cells - 0.5])
        self._points = np.minimum(low + self.spacing * places, high)
        rows = BSpline.design_matrix(places, np.arange(-5.0, cells + 6), 5).tocoo()
        self._bands = np.zeros((11, self.size))
        self._bands[5 + rows.row - rows.col, rows.col] = rows.data

    def _fit(self, values: Array) -> Array:
        return solve_banded((5, 5), self._bands, values, check_finite=False)

    def _fit_both(self, values: Array) -> Array:
        matrix = self._fit(self._fit(values).T)
        return (matrix + matrix.T) / 2

    def at(self, x: Array) -> tuple[Indices, Array]:
        """Each point's first spline, and its six splines' values, slopes and curvatures."""
        return _evaluate(x, self.low, 1 / self.spacing, self.size - 6)

    def interaction(self, kernel: Kernel, kink: float) -> Form:
        """Of the kernel less `kink` times the distance."""
        values = _pairs(kernel, self._points) - kink * _distances(self._points)
        return Form(0.0, np.zeros(self.size), self._fit_both(values))

    def error(self, kernel: Kernel, kink: float) -> float:
        """Of `interaction`, midway between its points, against the kernel's range."""
        middles = (self._points[:-1] + self._points[1:]) / 2
        firsts, weights = self.at(middles)
        columns = (firsts[:, None] + np.arange(6)).ravel()
        rows = csr_array((weights[:, 0].ravel(), columns, 6 * np.arange(len(middles) + 1)))
        exact = _pairs(kernel, middles)
        fitted = rows @ (rows @ self.interaction(kernel, kink).matrix).T + kink * _distances(
            middles
        )
        return float(
            np.abs(fitted - exact).max() / (np.ptp(exact) + 1e-3 * abs(exact).max() + 1e-300)
        )

    def misfit(self, misfit: Misfit, bump: Bump) -> Form:
        """One rule serves all three parts, so that their errors cancel where the fit is good."""
        (low, high), points = misfit.domain.bounds[0], self._points
        target: Callable[[Array], Array] = lambda z: misfit.target(z[:, None])  # noqa: E731
        cuts = [points - bump.delta, points, points + bump.delta, np.linspace(low, high, 65)]
        if not misfit.target_is_smooth:
            cuts.append(refined_knots(target, np.linspace(low, high, 1025), 1e-5)[0])
        edges = np.unique(np.concatenate(cuts).clip(low, high))
        places, shares = interval_rule(0, 1, 3)
        z = (edges[:-1, None] + np.outer(np.diff(edges), places)).ravel()
        weights, values = np.outer(np.diff(edges), shares).ravel(), target(z)
        values, roots = values / (weights @ values), np.sqrt(weights / (high - low))
        firsts, ends = np.searchsorted(z, [points - bump.delta, points + bump.delta])
        starts = np.r_[0, (ends - firsts).cumsum()]
        columns = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(ends - firsts)
        entries = bump(np.abs(z[columns] - points.repeat(ends - firsts))) * roots[columns]
        bumps, values = csr_array((entries, columns, starts), (self.size, len(z))), roots * values
        matrix = self._fit_both((bumps @ bumps.T).toarray())
        return Form(float(values @ values) / 2, -self._fit(bumps @ values), matrix)


def _distances(points: Array) -> Array:
    return np.abs(points[:, None] - points)


def _pairs(kernel: Kernel, points: Array) -> Array:
    if isinstance(kernel, RadialKernel):
        return kernel(_distances(points))
    return kernel.matrix(points[:, None], points[:, None])


@compiled_sums
def _evaluate(x: Array, low: float, scale: float, last: int) -> tuple[Indices, Array]:
    firsts, weights = np.empty(len(x), np.int64), np.empty((len(x), 3, 6))
    for i in range(len(x)):
        place = (x[i] - low) * scale
        firsts[i] = min(max(int(place), 0), last)
        p = place - firsts[i]
        for k in range(6):
            a, b, c = _PIECES[k, 0], _PIECES[k, 1], _PIECES[k, 2]
            d, e, f = _PIECES[k, 3], _PIECES[k, 4], _PIECES[k, 5]
            weights[i, 0, k] = a + p * (b + p * (c + p * (d + p * (e + p * f))))
            weights[i, 1, k] = (b + p * (2 * c + p * (3 * d + p * (4 * e + p * 5 * f)))) * scale
            weights[i, 2, k] = (2 * c + p * (6 * d + p * (12 * e + p * 20 * f))) * scale**2
    return firsts, weights


@compiled_sums
def spread(firsts: Indices, weights: Array, order: int, amounts: Array, size: int) -> Array:
    """The sum over the points of their amounts times the splines' derivatives of this order."""
    loads = np.zeros(size)
    for i in range(len(firsts)):
        for k in range(6):
            loads[firsts[i] + k] += amounts[i] * weights[i, order, k]
    return loads


@compiled_sums
def gather(firsts: Indices, weights: Array, order: int, coefficients: Array) -> Array:
    """A spline's derivative of this order at the points."""
    out = np.zeros(len(firsts))
    for i in range(len(firsts)):
        for k in range(6):
            out[i] += coefficients[firsts[i] + k] * weights[i, order, k]
    return out


@compiled_sums
def add_form(
    firsts: Indices, weights: Array, masses: Array, linear: Array, matrix: Array, out: Array
) -> tuple[float, float]:
    """A form without its constant, and the size of its terms. It adds to the gradient and the
    diagonal in `out`."""
    loads = spread(firsts, weights, 0, masses, len(linear))
    field = matrix @ loads + linear
    out[0, :-1] += masses * gather(firsts, weights, 1, field)
    out[1, :-1] += masses * gather(firsts, weights, 2, field)
    return loads @ (field + linear) / 2, loads @ (np.abs(field) + np.abs(linear))
