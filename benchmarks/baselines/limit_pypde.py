"""The limit PDE in py-pde, by its adaptive Euler steps on the numba backend."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pde

from baselines.problem import NU, TIMES, Grid, Outcome

# ∇·(ρ∇u) written with Laplacians is conservative, and has the compact stencil.
RATE = "(laplace(rho*(rho - f)) + rho*laplace(rho - f) - (rho - f)*laplace(rho))"
FIRST_STEP = 1e-4
EARLY_LOOKS = (0.1, 0.2, 0.3, 0.4, 0.75, 1.5)  # when the density is at its lowest


@cache
def _compiled(
    tau: float, cells: int, tolerance: float
) -> tuple[Grid, pde.ScalarField, pde.EulerSolver, Callable]:
    """py-pde compiles anew for each grid and each process, which is left out of its time."""
    grid, mesh = Grid(cells), pde.CartesianGrid([[-1, 1]] * 2, cells)
    equation = pde.PDE(
        {"rho": f"{RATE}*{NU / 2}" + (f" + {tau}*laplace(rho)" if tau else "")},
        bc={"derivative": 0},
        consts={"f": pde.ScalarField(mesh, grid.target)},
    )
    solver = pde.EulerSolver(equation, backend="numba", adaptive=True, tolerance=tolerance)
    start = pde.ScalarField(mesh, grid.start)
    advance = solver.make_stepper(start, FIRST_STEP)
    advance(start.copy(), 0.0, FIRST_STEP)
    return grid, start, solver, advance


def prepare(tau: float, cells: int, tolerance: float) -> None:
    _compiled(tau, cells, tolerance)


def solve(tau: float, cells: int, tolerance: float) -> Outcome:
    grid, start, solver, advance = _compiled(tau, cells, tolerance)
    solver.info["dt"] = FIRST_STEP
    density, t, risks, lowest = start.copy(), 0.0, [], math.inf
    for stop in sorted(TIMES + EARLY_LOOKS):
        t = advance(density, t, stop)
        lowest = min(lowest, density.data.min())
        if stop in TIMES:
            risks.append(grid.risk(density.data))
    return Outcome(np.array(risks), lowest)
