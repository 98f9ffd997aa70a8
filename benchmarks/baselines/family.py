"""∂ρ/∂t = τ(t)Δρ + ∇·(ρ(1 − cρ)∇(V + sφ)) on the unit square, with −Δφ + φ = ρ, in other codes.

V is k((x − a(t))² + (y − ½)²)/2. Each solver returns points, their weights, and the last density.
"""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    tau: float
    cooling: float  # τ(t) = tau / (1 + cooling t)
    crowding: float  # c
    strength: float  # s
    well: float  # k
    swing: float  # a(t) = ½ + swing sin(6t)
    end: float

    def temperature(self, t: float) -> float:
        return self.tau / (1 + self.cooling * t)

    def centre(self, t: float) -> float:
        return 0.5 + self.swing * math.sin(6 * t)


class Outcome(NamedTuple):
    points: np.ndarray
    weights: np.ndarray
    density: np.ndarray
    compiling: float = 0.0  # seconds, which are left out of its time


def start(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 0.4 + 0.3 * np.cos(np.pi * x) * np.cos(np.pi * y) + 0.05 * np.cos(np.pi * y)


def with_pypde(problem: Problem, cells: int, steps: int) -> Outcome:
    """Its compiled Laplacian, and adaptive steps as accurate as `steps` of second order."""
    import pde

    grid = pde.CartesianGrid([[0, 1]] * 2, cells)
    points = grid.cell_coords.reshape(-1, 2)
    density, began = (
        pde.ScalarField(grid, start(*points.T).reshape(grid.shape)),
        time.perf_counter(),
    )
    laplace = grid.make_operator("laplace", {"derivative": 0}, backend="numba")
    laplace(density.data)
    solve_field = _cosine_solver(cells)
    x, y = grid.cell_coords.transpose(2, 0, 1)

    def rate(t: float, values: np.ndarray) -> np.ndarray:
        rho = values.reshape(grid.shape)
        potential = problem.well / 2 * ((x - problem.centre(t)) ** 2 + (y - 0.5) ** 2)
        if problem.strength:
            potential = potential + problem.strength * solve_field(rho)
        mobility = rho * (1 - problem.crowding * rho)
        # Written with Laplacians, the divergence is conservative and has the compact stencil.
        drift = laplace(mobility * potential) + mobility * laplace(potential)
        drift -= potential * laplace(mobility)
        return problem.temperature(t) * laplace(rho) + drift / 2

    class Flow(pde.PDEBase):
        def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
            return pde.ScalarField(grid, rate(t, state.data))

    compiling = time.perf_counter() - began
    options = {"solver": "scipy", "method": "RK23", "rtol": steps**-2.0, "atol": 0.1 * steps**-2.0}
    last = Flow().solve(density, problem.end, tracker=None, backend="numpy", **options)
    return Outcome(points, np.full(cells**2, cells**-2.0), last.data.ravel(), compiling)


def _cosine_solver(cells: int) -> Callable[[np.ndarray], np.ndarray]:
    """Far faster than py-pde's own Poisson solver, which also has no screening."""
    from scipy.fft import dctn, idctn

    values = (2 * cells * np.sin(np.pi / 2 / cells * np.arange(cells))) ** 2
    divisors = 1 + np.add.outer(values, values)
    return lambda density: idctn(dctn(density) / divisors)


def with_fipy(problem: Problem, cells: int, steps: int) -> Outcome:
    """The implicit midpoint rule, with the drift of an extrapolated density."""
    os.environ.setdefault("FIPY_SOLVERS", "scipy")  # its fastest here; read on import
    import fipy

    mesh = fipy.Grid2D(dx=1 / cells, dy=1 / cells, nx=cells, ny=cells)
    (x, y), dt, tau = mesh.cellCenters.value, problem.end / steps, fipy.Variable(1.0)
    density = earlier = start(x, y)
    unknown = fipy.CellVariable(mesh, value=density, hasOld=True)
    middle, field, potential = (fipy.CellVariable(mesh, value=0.0) for _ in range(3))
    velocity = (1 - problem.crowding * middle.faceValue) * potential.faceGrad * mesh.interiorFaces
    drift = fipy.CentralDifferenceConvectionTerm(velocity)
    equation = fipy.TransientTerm() == fipy.DiffusionTerm(tau) + drift
    poisson = fipy.DiffusionTerm(1.0) - fipy.ImplicitSourceTerm(1.0) + middle == 0
    solver = fipy.LinearLUSolver(tolerance=1e-12)
    for t in dt * (np.arange(steps) + 0.5):
        middle.value, unknown.value = 1.5 * density - 0.5 * earlier, density
        unknown.updateOld()
        if problem.strength:
            poisson.solve(var=field, solver=solver)
        well = problem.well / 2 * ((x - problem.centre(t)) ** 2 + (y - 0.5) ** 2)
        potential.value, tau.value = well + problem.strength * field.value, problem.temperature(t)
        equation.sweep(var=unknown, dt=dt / 2, solver=solver)
        earlier, density = density, 2 * unknown.value - density
    return Outcome(np.column_stack([x, y]), mesh.cellVolumes, density)


def with_dolfinx(problem: Problem, cells: int, steps: int) -> Outcome:
    """As its tutorial would: Q2, the implicit midpoint rule, Newton and LU."""
    import basix.ufl
    import ufl
    from dolfinx import fem, mesh
    from dolfinx.fem.petsc import NonlinearProblem
    from mpi4py import MPI

    from baselines.limit_dolfinx import NEWTON

    square = mesh.create_unit_square(MPI.COMM_SELF, cells, cells, mesh.CellType.quadrilateral)
    count = 2 if problem.strength else 1
    space = fem.functionspace(
        square, basix.ufl.element("Lagrange", "quadrilateral", 2, shape=(count,))
    )
    new, old, test = fem.Function(space), fem.Function(space), ufl.TestFunction(space)
    new.interpolate(lambda x: np.array([start(x[0], x[1])] * count))
    frequency, tau, centre = (fem.Constant(square, 1.0) for _ in range(3))
    rho, (x, y) = (new[0] + old[0]) / 2, ufl.SpatialCoordinate(square)
    potential = problem.well / 2 * ((x - centre) ** 2 + (y - 0.5) ** 2)
    residual = frequency * (new[0] - old[0]) * test[0]
    if problem.strength:
        potential += problem.strength * new[1]
        residual += ufl.dot(ufl.grad(new[1]), ufl.grad(test[1])) + (new[1] - rho) * test[1]
    flux = tau * ufl.grad(rho) + rho * (1 - problem.crowding * rho) * ufl.grad(potential)
    form = (residual + ufl.dot(flux, ufl.grad(test[0]))) * ufl.dx(metadata={"quadrature_degree": 5})
    newton = NonlinearProblem(form, new, petsc_options_prefix="family_", petsc_options=NEWTON)
    times = problem.end * np.linspace(0, 1, steps + 1) ** 1.5  # shorter while layers form on walls
    for dt, t in zip(np.diff(times), (times[1:] + times[:-1]) / 2, strict=True):
        old.x.array[:], frequency.value = new.x.array, 1 / dt
        tau.value, centre.value = problem.temperature(t), problem.centre(t)
        newton.solve()
    places, weights = basix.make_quadrature(basix.CellType.quadrilateral, 7)
    every = np.arange(cells**2, dtype=np.int32)
    at = [fem.Expression(each, places).eval(square, every).ravel() for each in (x, y, new[0])]
    return Outcome(np.column_stack(at[:2]), np.tile(weights, cells**2) / cells**2, at[2])
