"""Time grids, and second-order Runge–Kutta–Chebyshev steps."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from baselines.problem import TIMES, Outcome

Rate = Callable[[np.ndarray], np.ndarray]
Measure = Callable[[np.ndarray], float]


def march(
    advance: Callable[[np.ndarray, float], np.ndarray],
    density: np.ndarray,
    steps: int,
    risk: Measure,
) -> Outcome:
    """Take about `steps` steps that are even in log(t + 0.1) and land on the saved times."""
    marks = 0.1 + np.array([0, *TIMES])
    risks, lowest = [], math.inf
    for begin, end in pairwise(marks):
        count = max(1, round(steps * math.log(end / begin) / math.log(marks[-1] / marks[0])))
        for dt in np.diff(np.geomspace(begin, end, count + 1)).tolist():
            density = advance(density, dt)
            lowest = min(lowest, density.min())
        risks.append(risk(density))
    return Outcome(np.array(risks), lowest)


@cache
def chebyshev_weights(stages: int) -> tuple[float, list[tuple[float, float, float, float]]]:
    """Those of Sommeijer, Shampine and Verwer's RKC, for increments from the step's start."""
    shift = 1 + 2 / (13 * stages**2)
    value, slope, curvature = [1.0, shift], [0.0, 1.0], [0.0, 0.0]
    for _ in range(stages - 1):
        curvature.append(4 * slope[-1] + 2 * shift * curvature[-1] - curvature[-2])
        slope.append(2 * value[-1] + 2 * shift * slope[-1] - slope[-2])
        value.append(2 * shift * value[-1] - value[-2])
    stretch = slope[-1] / curvature[-1]
    b = [curvature[max(j, 2)] / slope[max(j, 2)] ** 2 for j in range(stages + 1)]
    rows = []
    for j in range(2, stages + 1):
        gain = 2 * b[j] / b[j - 1]
        lag = b[j - 1] * value[j - 1] - 1
        rows.append((gain * shift, -b[j] / b[j - 2], gain * stretch, gain * stretch * lag))
    return b[1] * stretch, rows


def march_chebyshev(
    rate: Rate, spectral_radius: Measure, start: np.ndarray, steps: int, risk: Measure
) -> Outcome:
    """`spectral_radius` bounds the Jacobian of `rate`, which must return a new array."""

    def advance(density: np.ndarray, dt: float) -> np.ndarray:
        if not np.abs(density).max() < 100:
            raise FloatingPointError("the steps are unstable")
        stages = max(2, 1 + int(math.sqrt(1 + 1.54 * dt * spectral_radius(density))))
        opening, rows = chebyshev_weights(stages)
        first_rate = rate(density)
        older, newer = np.zeros_like(density), opening * dt * first_rate
        for of_newer, of_older, of_rate, of_first_rate in rows:
            stage = rate(density + newer)
            stage *= of_rate * dt
            older *= of_older
            older += stage
            older += of_newer * newer
            older += of_first_rate * dt * first_rate
            older, newer = newer, older
        return density + newer

    return march(advance, start, steps, risk)
