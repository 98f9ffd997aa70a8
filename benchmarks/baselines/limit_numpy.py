"""The limit PDE by the paper's scheme: central differences and forward Euler, in NumPy."""

import math
from itertools import pairwise

import numpy as np

from baselines.central import CentralDifferences
from baselines.problem import NU, TIMES, Grid, Outcome

STABLE_SHARE = 0.95  # of the largest stable step


def solve(tau: float, cells: int) -> Outcome:
    grid = Grid(cells)
    differences = CentralDifferences(cells, grid.cell_area, tau)
    density, risks, lowest = grid.start, [], math.inf
    for t, end in pairwise([0.0, *TIMES]):
        while end - t > 1e-13:
            dt = min(end - t, STABLE_SHARE * grid.cell_area / (4 * (NU * density.max() + tau)))
            density += dt * differences.rate(density, density - grid.target, NU)
            t, lowest = t + dt, min(lowest, density.min())
        risks.append(grid.risk(density))
    return Outcome(np.array(risks), lowest)
