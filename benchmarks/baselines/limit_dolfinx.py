"""The limit PDE as DOLFINx's tutorial would solve it: Q2, Crank–Nicolson, Newton and LU."""

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import NonlinearProblem
from mpi4py import MPI

from baselines.problem import NU, Outcome, bell, target
from baselines.stepping import march

NEWTON = {
    "snes_linesearch_type": "none",
    "snes_rtol": 1e-4,
    "snes_atol": 1e-11,
    "snes_max_it": 25,
    "snes_error_if_not_converged": True,
    "ksp_type": "preonly",
    "pc_type": "lu",
    "pc_factor_mat_solver_type": "petsc",
}


def solve(tau: float, cells: int, steps: int, clip: bool = False) -> Outcome:
    """At τ = 0 fine meshes need `clip`, which keeps the mobility from going negative."""
    square = mesh.create_rectangle(
        MPI.COMM_SELF, [[-1, -1], [1, 1]], [cells, cells], mesh.CellType.quadrilateral
    )
    space = fem.functionspace(square, ("Lagrange", 2))
    new, old, goal = fem.Function(space), fem.Function(space), fem.Function(space)
    test, dx = ufl.TestFunction(space), ufl.dx(metadata={"quadrature_degree": 5})
    volumes = fem.assemble_vector(fem.form(test * dx)).array
    for function, formula in ((goal, target), (new, bell)):
        function.interpolate(lambda x, formula=formula: formula(x[0], x[1]))
        function.x.array[:] /= volumes @ function.x.array
    frequency, temperature = fem.Constant(square, 1.0), fem.Constant(square, float(tau))

    def flux(density: fem.Function) -> ufl.core.expr.Expr:
        mobility = ufl.max_value(density, 0) if clip else density
        return NU * mobility * ufl.grad(density - goal) + temperature * ufl.grad(density)

    transport = ufl.dot((flux(new) + flux(old)) / 2, ufl.grad(test))
    residual = (frequency * (new - old) * test + transport) * dx
    newton = NonlinearProblem(residual, new, petsc_options_prefix="limit_", petsc_options=NEWTON)
    risk = fem.form(NU * (new - goal) ** 2 * dx)

    def advance(density: np.ndarray, dt: float) -> np.ndarray:
        old.x.array[:], frequency.value = density, 1 / dt
        newton.solve()
        return new.x.array

    return march(advance, new.x.array, steps, lambda _: fem.assemble_scalar(risk))
