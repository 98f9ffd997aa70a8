"""A bump network on [−1, 1]^d by spectral elements, with steps and sizes fixed in advance.

Where a line of an element nears a vacuum, a two-point flux takes over. The bump acts through a
Fourier series. There is no estimate of any error, and no guard on the sign or the energy.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import pairwise

import numba
import numpy as np
from numpy.polynomial import legendre
from scipy.special import j0

from baselines.stepping import chebyshev_weights

Function = Callable[..., np.ndarray]


class Line:
    """The elements along one axis, which is the same for all."""

    def __init__(self, edges: np.ndarray, degree: int) -> None:
        top = legendre.Legendre.basis(degree)
        local = np.r_[-1, np.sort(top.deriv().roots().real), 1]
        rule = 2 / (degree * (degree + 1) * top(local) ** 2)
        self._to_modes = np.linalg.inv(legendre.legvander(local, degree))
        slopes = legendre.legvander(local, degree - 1) @ legendre.legder(self._to_modes)
        self.edges, self.degree, halves = edges, degree, np.diff(edges) / 2
        rows = degree * np.arange(len(halves))[:, None] + np.arange(degree + 1)
        self.points = np.empty(rows.max() + 1)
        self.points[rows] = edges[:-1, None] + halves[:, None] * (1 + local)
        self.weights = np.bincount(rows.ravel(), np.outer(halves, rule).ravel())
        matrix = np.zeros((len(self.points),) * 2)
        blocks = (slopes.T * rule) @ slopes / halves[:, None, None]
        np.add.at(matrix, (rows[:, :, None], rows[:, None]), blocks)
        roots = np.sqrt(self.weights)
        self.stiffest = np.linalg.eigvalsh(matrix / roots / roots[:, None])[-1]
        to_edges = (slopes.T * rule).cumsum(axis=0)[:-1].copy()
        self.tables = slopes, to_edges, 1 / np.diff(local), 1 / halves, 1 / self.weights

    def to_places(self, places: np.ndarray) -> np.ndarray:
        held = np.searchsorted(self.edges[1:-1], places)
        local = 2 * (places - self.edges[held]) / np.diff(self.edges)[held] - 1
        matrix = np.zeros((len(places), len(self.points)))
        columns = self.degree * held[:, None] + np.arange(self.degree + 1)
        values = legendre.legvander(local, self.degree) @ self._to_modes
        np.put_along_axis(matrix, columns, values, axis=1)
        return matrix


@numba.njit(fastmath=True, error_model="numpy")
def _down_columns(density, potential, chemical, tau, slopes, to_edges, closeness, scales, inverse):
    """The rate of change from the fluxes along the first of two axes."""
    degree, width = len(closeness), density.shape[1]
    rates, pushes = np.zeros_like(density), np.empty((degree + 1, width))
    least, most, flux = np.empty(width), np.empty(width), np.empty(width)
    for element in range(len(scales)):
        first, scale = degree * element, scales[element]
        for c in range(width):
            least[c], most[c] = 1e300, 1e-300
        for q in range(degree + 1):
            for c in range(width):
                pushes[q, c] = 0.0
            for j in range(degree + 1):
                slope = scale * slopes[q, j]
                for c in range(width):
                    pushes[q, c] += slope * chemical[first + j, c]
            for c in range(width):
                own = max(density[first + q, c], 0.0)
                pushes[q, c] *= own
                least[c], most[c] = min(least[c], own), max(most[c], own)
        shares, any_share = least, 0.0
        for c in range(width):
            shares[c] = max(1 - 20 * least[c] / most[c], 0.0) ** 2
            any_share += shares[c]
        for edge in range(degree):
            tail, head = first + edge, first + edge + 1
            for c in range(width):
                flux[c] = 0.0
            for q in range(degree + 1):
                weight = to_edges[edge, q]
                for c in range(width):
                    flux[c] += weight * pushes[q, c]
            weight = scale * closeness[edge]
            for c in range(width if any_share else 0):
                a, b = max(density[tail, c], 0.0), max(density[head, c], 0.0)
                drop = potential[tail, c] - potential[head, c]
                mobility = min((a + b) / 2, 2 * (a if drop > 0 else b))
                flux[c] += shares[c] * (weight * (mobility * drop + tau * (a - b)) - flux[c])
            out, into = inverse[tail], inverse[head]
            for c in range(width):
                rates[tail, c] -= out * flux[c]
                rates[head, c] += into * flux[c]
    return rates


@numba.njit(fastmath=True)
def _combine(start, newer, older, rate, first_rate, a, b, c, d):
    return start + a * (newer - start) + b * (older - start) + c * rate + d * first_rate


def on_all_axes(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    for _ in range(dim := values.ndim):
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return values.reshape((len(matrix),) * dim)


def _network(line: Line, target: Function, dim: int, delta: float, modes: int) -> tuple:
    """Functions for Ψ and the risk, and the bump's fastest rate for a unit of density."""
    weight, (places, rule) = 0.5**dim, legendre.leggauss(2 * modes + 20)
    values = target(*np.ix_(*[places] * dim))
    integral = on_all_axes(rule[None], values).item()
    if not delta:
        goal = target(*np.ix_(*[line.points] * dim)) / integral
        volumes = reduce(np.multiply.outer, [line.weights] * dim)
        return (
            lambda rho: weight * (rho - goal),
            lambda rho: weight * np.sum(volumes * (rho - goal) ** 2),
            0,
        )

    def waves(at: np.ndarray) -> np.ndarray:
        angles = np.pi * np.outer(np.arange(1, modes + 1), at)
        return np.vstack([np.full(len(at), 0.5**0.5), np.cos(angles), np.sin(angles)])

    squares = (np.pi * np.r_[: modes + 1, 1 : modes + 1]) ** 2
    lengths = np.sqrt(reduce(np.add.outer, [squares] * dim))
    distinct, where = np.unique(lengths.round(9), return_inverse=True)
    radii, shells = legendre.leggauss(48)
    radii = (radii + 1) / 2
    shells *= (1 - radii**2 - 2 * radii**3 + 2 * radii**4) * radii ** (dim - 1)
    phases = delta * np.outer(distinct, radii)
    symbol = ((j0(phases) if dim == 2 else np.sinc(phases / np.pi)) @ shells / shells.sum())[where]
    goal = on_all_axes(waves(places) * rule, values) / integral
    beyond = on_all_axes(rule[None], values**2).item() / integral**2 - np.sum(goal**2)
    spread, gather = waves(line.points) * line.weights, waves(line.points).T.copy()

    def gap(rho: np.ndarray) -> np.ndarray:
        return symbol * on_all_axes(spread, rho) - goal

    return (
        lambda rho: on_all_axes(gather, weight * symbol * gap(rho)),
        lambda rho: weight * (beyond + np.sum(gap(rho) ** 2)),
        weight * np.max((lengths * symbol) ** 2),
    )


def solve(
    target: Function, start: Function, dim: int, delta: float, tau: float, times: list[float],
    elements: int, degree: int, steps: int, layers: int = 0, modes: int = 24,
) -> tuple[Line, list[np.ndarray], list[float]]:  # fmt: skip
    """Each of the `layers` cuts the outermost element at a third of its width."""
    near_wall = 1 - 2 / elements / 3.0 ** np.arange(1, layers + 1)
    edges = np.sort(np.r_[np.linspace(-1, 1, elements + 1), near_wall, -near_wall])
    line = Line((1 - delta) * edges, degree)
    potential, risk, bump_rate = _network(line, target, dim, delta, modes)
    rho = start(*np.ix_(*[line.points / (1 - delta)] * dim))
    rho /= on_all_axes(line.weights[None], rho).item()
    laplacian, bump_rate = 1.05 * dim * line.stiffest, 1.5 * bump_rate * rho.max()

    def rate(rho: np.ndarray) -> np.ndarray:
        fields = [rho, psi := potential(rho)]
        fields += [psi + tau * np.log(np.maximum(rho, 1e-300))] if tau else []
        for axis in range(dim):
            turned = [
                np.ascontiguousarray(f.swapaxes(0, axis)).reshape(len(rho), -1) for f in fields
            ]
            part = _down_columns(turned[0], turned[1], turned[-1], float(tau), *line.tables)
            if axis == 0:
                total = part.reshape(rho.shape)
            else:
                total += part.reshape(rho.shape).swapaxes(0, axis)
        return total

    marks, densities = times[0] / 5 + np.array([0, *times]), []
    for begin, end in pairwise(marks):
        count = max(1, round(steps * math.log(end / begin) / math.log(marks[-1] / marks[0])))
        for dt in np.diff(np.geomspace(begin, end, count + 1)).tolist():
            others = 0.7 * laplacian**0.5 + bump_rate if delta else laplacian * rho.max() / 2**dim
            stages = max(2, 1 + int(math.sqrt(1 + 1.54 * dt * (tau * laplacian + others))))
            (opening, rows), first = chebyshev_weights(stages), rate(rho)
            older, newer = rho, rho + opening * dt * first
            for a, b, c, d in rows:
                stage = _combine(rho, newer, older, rate(newer), first, a, b, c * dt, d * dt)
                older, newer = newer, stage
            rho = newer
        densities.append(rho)
    return line, densities, [risk(rho) for rho in densities]
