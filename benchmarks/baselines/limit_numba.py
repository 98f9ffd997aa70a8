"""The limit PDE at τ = 0 by second-order upwind finite volumes in numba, which keep ρ ≥ 0."""

import numpy as np
from numba import njit

from baselines.problem import NU, Grid, Outcome
from baselines.stepping import march_chebyshev


@njit(cache=True, fastmath=True)
def _rate_along_rows(density: np.ndarray, target: np.ndarray, scale: float) -> np.ndarray:
    """The part of ∂ρ/∂t from the first axis. The loops run over the second, so they vectorise."""
    rows, columns = density.shape
    half_jumps, rate = np.empty_like(density), np.zeros_like(density)
    for i in range(rows):
        below, above = max(i - 1, 0), min(i + 1, rows - 1)
        weight = 0.5 / (above - below)
        for j in range(columns):
            cap = abs(density[i, j])
            half_jumps[i, j] = min(max(weight * (density[above, j] - density[below, j]), -cap), cap)
    for i in range(rows - 1):
        for j in range(columns):
            near, far = density[i, j], density[i + 1, j]
            speed = scale * (near - target[i, j] - far + target[i + 1, j])
            outward, inward = near + half_jumps[i, j], far - half_jumps[i + 1, j]
            flux = max(speed, 0.0) * outward + min(speed, 0.0) * inward
            rate[i, j] -= flux
            rate[i + 1, j] += flux
    return rate


def solve(tau: float, cells: int, steps: int) -> Outcome:
    if tau:
        raise ValueError("this scheme has no linear diffusion")
    grid = Grid(cells)
    scale, transposed_target = NU / grid.cell_area, grid.target.T.copy()

    def rate(density: np.ndarray) -> np.ndarray:
        total = _rate_along_rows(density, grid.target, scale)
        total += _rate_along_rows(density.T.copy(), transposed_target, scale).T
        return total

    return march_chebyshev(rate, lambda rho: 8.4 * scale * rho.max(), grid.start, steps, grid.risk)
