"""The viscous limit on a mesh of simplices: Lagrange elements, Crank–Nicolson, Newton and LU."""

import math
from collections.abc import Callable
from itertools import pairwise

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import NonlinearProblem
from mpi4py import MPI

from baselines.limit_dolfinx import NEWTON

Function = Callable[..., np.ndarray]


def solve(
    points: np.ndarray, cells: np.ndarray, target: Function, start: Function, tau: float,
    times: list[float], degree: int, steps: int,
) -> list[fem.Function]:  # fmt: skip
    dim = points.shape[1]
    shape = basix.ufl.element("Lagrange", ("triangle", "tetrahedron")[dim - 2], 1, shape=(dim,))
    domain = mesh.create_mesh(MPI.COMM_SELF, cells, shape, points)
    space = fem.functionspace(domain, ("Lagrange", degree))
    new, old, goal = (fem.Function(space) for _ in range(3))
    test, dx = ufl.TestFunction(space), ufl.dx(metadata={"quadrature_degree": 2 * degree})
    volumes = fem.assemble_vector(fem.form(test * dx)).array
    for function, formula in ((goal, target), (new, start)):
        function.interpolate(lambda x, formula=formula: formula(*x[:dim]))
        function.x.array[:] /= volumes @ function.x.array
    frequency, weight, heat = (fem.Constant(domain, float(c)) for c in (1, 1 / volumes.sum(), tau))

    def flux(density: fem.Function) -> ufl.core.expr.Expr:
        return weight * density * ufl.grad(density - goal) + heat * ufl.grad(density)

    transport = ufl.dot((flux(new) + flux(old)) / 2, ufl.grad(test))
    options = NEWTON | {"pc_factor_mat_solver_type": "petsc" if dim == 2 else "mumps"}
    residual = (frequency * (new - old) * test + transport) * dx
    newton = NonlinearProblem(residual, new, petsc_options_prefix="mesh_", petsc_options=options)
    marks, densities = times[0] / 20 + np.array([0, *times]), []
    for begin, end in pairwise(marks):
        count = max(1, round(steps * math.log(end / begin) / math.log(marks[-1] / marks[0])))
        for dt in np.diff(np.geomspace(begin, end, count + 1)).tolist():
            old.x.array[:], frequency.value = new.x.array, 1 / dt
            newton.solve()
        densities.append(new.copy())
    return densities
