"""The δ-PDE by central differences and FFT convolutions, in NumPy."""

import numpy as np
from scipy.fft import irfft2, rfft2

from baselines.central import CentralDifferences
from baselines.problem import DELTA, NU, Outcome, bell, bump, cell_centres, target
from baselines.stepping import march_chebyshev


def solve(tau: float, cells: int, steps: int) -> Outcome:
    """`cells` must be a multiple of 10, for the shrunken square to end on cell faces."""
    h, x = 2 / cells, cell_centres(cells)
    margin = round(DELTA / h)
    inside = np.s_[margin:-margin, margin:-margin]
    shrunken = x[margin:-margin] / (1 - DELTA)
    goal, start = target(x[:, None], x), bell(shrunken[:, None], shrunken)
    start /= start.sum() * h**2

    offsets = h * np.abs(np.fft.fftfreq(cells, 1 / cells))
    kernel = bump(np.hypot(offsets[:, None], offsets))
    symbol = rfft2(kernel / kernel.sum()).real
    squared_symbol, smoothed_goal = symbol**2, irfft2(symbol * rfft2(goal))[inside]
    padded, differences = np.zeros((cells, cells)), CentralDifferences(len(start), h**2, tau)

    def convolve(density: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
        padded[inside] = density  # the margin is as wide as the bump, so nothing wraps around
        return irfft2(multiplier * rfft2(padded))

    def rate(density: np.ndarray) -> np.ndarray:
        misfit = convolve(density, squared_symbol)[inside] - smoothed_goal
        return differences.rate(density, misfit, NU)

    def risk(density: np.ndarray) -> float:
        return NU * h**2 * np.sum((convolve(density, symbol) - goal) ** 2)

    return march_chebyshev(rate, lambda rho: 8 * tau / h**2 + 60 * rho.max(), start, steps, risk)
