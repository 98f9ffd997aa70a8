"""Second-order Runge–Kutta–Chebyshev steps: explicit, and stable up to 0.65 stages² / stiffness."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled
from rhoflow.fem.flux.scheme import Scheme, State

_DAMPING = 2 / 13


def count_stages(step: float, stiffness: float) -> int:
    return max(2, 1 + int(math.sqrt(1 + 1.54 * step * stiffness)))


@lru_cache(maxsize=256)
def _coefficients(stages: int) -> list[tuple[float, ...]]:
    """For each stage j: D_j = μ D_(j−1) + ν D_(j−2) + Δt (a F_(j−1) + b F_0), where D = Y − Y_0;
    and the weight of F_(j−1) in the whole step. From Sommeijer, Shampine and Verwer (1997).
    """
    w0 = 1 + _DAMPING / stages**2
    values, slopes, bends = [1, w0], [0.0, 1.0], [0.0, 0.0]
    for _ in range(stages - 1):
        bends.append(4 * slopes[-1] + 2 * w0 * bends[-1] - bends[-2])
        slopes.append(2 * values[-1] + 2 * w0 * slopes[-1] - slopes[-2])
        values.append(2 * w0 * values[-1] - values[-2])
    w1 = slopes[-1] / bends[-1]
    b = [bends[max(j, 2)] / slopes[max(j, 2)] ** 2 for j in range(stages + 1)]
    rows = [(0.0, 0.0, 0.0, b[1] * w1)]
    for j in range(2, stages + 1):
        newest = 2 * b[j] * w1 / b[j - 1]
        first = -(1 - b[j - 1] * values[j - 1]) * newest
        rows.append((2 * b[j] * w0 / b[j - 1], -b[j] / b[j - 2], newest, first))
    influence = [0.0] * (stages - 1) + [1.0]  # of each D_j on the last
    for j in range(stages - 1, 0, -1):
        influence[j - 1] += rows[j][0] * influence[j]
        if j > 1:
            influence[j - 2] += rows[j][1] * influence[j]
    weights = [row[2] * share for row, share in zip(rows, influence, strict=True)]
    weights[0] = 1 - math.fsum(weights[1:])
    return [(*row, weight) for row, weight in zip(rows, weights, strict=True)]


def _stage_times(rows: list[tuple[float, ...]]) -> Iterator[float]:
    """As shares of the step: the stages of t′ = 1."""
    newer = older = 0.0
    for mu, nu, newest, first, _ in rows:
        newer, older = mu * newer + nu * older + newest + first, newer
        yield newer


class ChebyshevStepper:
    order = 2

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._work = np.empty((5, scheme.space.size))
        self._inverse_volumes = 1 / scheme.space.volumes

    def transfers(self, start: State, step: float, stiffness: float) -> Array:
        """The mass that crosses each edge in one step."""
        scheme, space, density = self._scheme, self._scheme.space, start.density
        self._work[:4] = 0
        newer, older, first_inflows, inflows, stage = self._work
        transfers, rows = np.zeros(len(start.flux)), _coefficients(count_stages(step, stiffness))
        scheme.add_known(start.flux, first_inflows, transfers, step * rows[0][-1])
        times = scheme.depends_on_time and _stage_times(rows)
        for row, following in pairwise(rows):
            if times:
                scheme.set_time(start.t + step * next(times))
            arrays = (first_inflows, inflows, newer, older, stage)
            _advance(self._inverse_volumes, density, step, row, *arrays)
            newer, older = older, newer
            space.update_ghosts(stage)
            scheme.add_flows(stage, inflows, transfers, step * following[-1])
        return transfers

    def defect(self, transfers: Array, start: State, end: State, step: float) -> Array:
        """The local error of `transfers`."""
        return _trapezoid_defect(transfers, start.flux, end.flux, step)


@compiled
def _trapezoid_defect(transfers: Array, first: Array, last: Array, step: float) -> Array:
    defect = np.empty(len(transfers))
    for edge in range(len(transfers)):
        defect[edge] = 0.5 * (transfers[edge] - 0.5 * step * (first[edge] + last[edge]))
    return defect


@compiled
def _advance(
    inverse_volumes: Array,
    density: Array,
    step: float,
    row: tuple[float, ...],
    first_inflows: Array,
    inflows: Array,
    newer: Array,
    older: Array,
    stage: Array,
) -> None:
    """One stage. The new increment overwrites `older`, and `inflows` are cleared for the next."""
    mu, nu, newest, first, _ = row
    for node in range(len(density)):
        rate = (newest * inflows[node] + first * first_inflows[node]) * inverse_volumes[node]
        increment = mu * newer[node] + nu * older[node] + step * rate
        older[node], stage[node], inflows[node] = increment, density[node] + increment, 0.0
