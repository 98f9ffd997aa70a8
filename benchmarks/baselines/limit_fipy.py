"""The limit PDE in FiPy, by the implicit midpoint rule with an extrapolated mobility."""

import math
import os

import numpy as np

from baselines.problem import NU, Grid, Outcome
from baselines.stepping import march


def solve(tau: float, cells: int, steps: int) -> Outcome:
    os.environ.setdefault("FIPY_SOLVERS", "scipy")  # its fastest here; read on import
    import fipy

    grid = Grid(cells)
    mesh = fipy.Grid2D(dx=2 / cells, dy=2 / cells, nx=cells, ny=cells)
    start = grid.start.ravel()
    unknown = fipy.CellVariable(mesh, value=start, hasOld=True)
    mobility = fipy.CellVariable(mesh, value=start)
    slope = fipy.CellVariable(mesh, value=grid.target.ravel()).faceGrad.value
    velocity = fipy.FaceVariable(mesh, rank=1, value=NU * slope * mesh.interiorFaces.value)
    # The same face mobility in both terms keeps the target steady.
    diffusion = fipy.DiffusionTerm(NU * mobility.faceValue + tau)
    equation = fipy.TransientTerm() == diffusion - (mobility.faceValue * velocity).divergence
    solver = fipy.LinearLUSolver(tolerance=1e-12)
    earlier, earlier_dt = start, math.inf

    def advance(density: np.ndarray, dt: float) -> np.ndarray:
        nonlocal earlier, earlier_dt
        unknown.value = density
        unknown.updateOld()
        mobility.value = density + (density - earlier) * (dt / 2 / earlier_dt)
        equation.sweep(var=unknown, dt=dt / 2, solver=solver)
        earlier, earlier_dt = density, dt
        return 2 * unknown.value - density

    return march(advance, start, steps, grid.risk)
