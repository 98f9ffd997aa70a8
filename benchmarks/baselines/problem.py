"""The paper's problem on [-1, 1]²."""

from typing import NamedTuple

import numpy as np

TIMES = (0.5, 1.0, 2.0, 5.0, 10.0)
NU = 0.25  # one over the square's area
DELTA = 0.2


class Outcome(NamedTuple):
    risks: np.ndarray  # at TIMES
    lowest_density: float


def _convex_part(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.logaddexp(2.5127 * x - 2.4490 * y, 0.0596 * x + 1.9908 * y)


_PEAK = _convex_part(np.array(1.0), np.array(-1.0))
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(100)
_INTEGRAL = _WEIGHTS @ (_PEAK - _convex_part(_POINTS[:, None], _POINTS)) @ _WEIGHTS


def target(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (_PEAK - _convex_part(x, y)) / _INTEGRAL


def bell(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The initial density, up to a factor."""
    return np.exp(-4.5 * (x * x + y * y))


def bump(distance: np.ndarray) -> np.ndarray:
    """The kernel, up to a factor."""
    s = distance / DELTA
    return np.where(s < 1, 1 - s**2 - 2 * s**3 + 2 * s**4, 0.0)


def cell_centres(cells: int) -> np.ndarray:
    return (2 * np.arange(cells) + 1) / cells - 1


class Grid:
    """Square cells, with the target and the start at their centres, each of discrete mass 1."""

    def __init__(self, cells: int) -> None:
        x = cell_centres(cells)
        self.cell_area = (2 / cells) ** 2
        self.target, self.start = (
            values / (values.sum() * self.cell_area)
            for values in (target(x[:, None], x), bell(x[:, None], x))
        )

    def risk(self, density: np.ndarray) -> float:
        return NU * self.cell_area * np.sum((density.reshape(self.target.shape) - self.target) ** 2)
