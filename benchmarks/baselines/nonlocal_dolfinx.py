"""The δ-PDE in plain DOLFINx: Q2 with an assembled kernel matrix, and the implicit midpoint rule.

Newton's systems are solved by GMRES, with the factorised local terms as preconditioner.
"""

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres, splu
from scipy.spatial import cKDTree

from baselines.problem import DELTA, NU, Outcome, bell, bump, target
from baselines.stepping import march

QUADRATURE_DEGREE = 5
ORDERING = "MMD_AT_PLUS_A"
dx = ufl.dx(metadata={"quadrature_degree": QUADRATURE_DEGREE})


def _square(half_width: float, cells: int) -> mesh.Mesh:
    corners, counts = [[-half_width] * 2, [half_width] * 2], [round(cells * half_width)] * 2
    return mesh.create_rectangle(MPI.COMM_SELF, corners, counts, mesh.CellType.quadrilateral)


def _matrix(form: fem.Form) -> sparse.csc_matrix:
    return fem.assemble_matrix(form).to_scipy().tocsc()


def _smoothing(
    space: fem.FunctionSpace, whole: mesh.Mesh
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """The matrix that gives K∗ρ at the Gauss points of `whole`; those points; their weights."""
    gauss = basix.ufl.quadrature_element("quadrilateral", degree=QUADRATURE_DEGREE)
    sources, sinks = fem.functionspace(space.mesh, gauss), fem.functionspace(whole, gauss)
    points = sinks.tabulate_dof_coordinates()[:, :2]
    weights = fem.assemble_vector(fem.form(ufl.TestFunction(sinks) * dx)).array.copy()
    kernel = cKDTree(points).sparse_distance_matrix(
        cKDTree(sources.tabulate_dof_coordinates()[:, :2]), DELTA, output_type="coo_matrix"
    )
    kernel.data = bump(kernel.data)
    kernel = kernel.tocsr()
    masses = _matrix(fem.form(ufl.TrialFunction(space) * ufl.TestFunction(sources) * dx))
    return kernel @ (sparse.diags(1 / (kernel.T @ weights)) @ masses), points, weights


def solve(tau: float, cells: int, steps: int) -> Outcome:
    """`cells` must be a multiple of 5, for both squares to have cells of one size."""
    space = fem.functionspace(_square(1 - DELTA, cells), ("Lagrange", 2))
    smoothing, points, weights = _smoothing(space, _square(1.0, cells))
    goal = target(*points.T)
    interaction = (smoothing.T @ sparse.diags(weights) @ smoothing).tocsr()
    attraction = smoothing.T @ (weights * goal)

    trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
    midpoint, potential = fem.Function(space), fem.Function(space)
    flux = trial * ufl.grad(potential) + tau * ufl.grad(trial)
    transport = fem.form(ufl.dot(flux, ufl.grad(test)) * dx)
    mobility = fem.form(midpoint * ufl.dot(ufl.grad(trial), ufl.grad(test)) * dx)
    mass = _matrix(fem.form(trial * test * dx))
    project = splu(mass, ORDERING).solve
    midpoint.interpolate(lambda x: bell(*x[:2] / (1 - DELTA)))
    unknown = midpoint.x.array

    def advance(density: np.ndarray, dt: float) -> np.ndarray:
        unknown[:], precondition = density, None

        def jacobian(change: np.ndarray) -> np.ndarray:
            return precondition(local @ change + coupling @ project(interaction @ change))

        for _ in range(60):
            potential.x.array[:] = NU * project(interaction @ unknown - attraction)
            local, coupling = mass + dt / 2 * _matrix(transport), NU * dt / 2 * _matrix(mobility)
            precondition = precondition or splu(local, ORDERING).solve
            residual = precondition(local @ unknown - mass @ density)
            operator = LinearOperator(local.shape, jacobian, dtype=float)
            correction = gmres(operator, residual, rtol=1e-3, restart=60)[0]
            unknown[:] -= correction
            if np.abs(correction).max() < 1e-4:
                return 2 * unknown - density
        raise FloatingPointError("Newton's iteration diverged")

    def risk(density: np.ndarray) -> float:
        return NU * weights @ (smoothing @ density - goal) ** 2

    return march(advance, unknown / np.sum(mass @ unknown), steps, risk)
