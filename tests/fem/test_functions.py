"""`solution.function` is the density itself, on a whole DOLFINx mesh."""

import copy

import pytest
from solving import run_script

import rhoflow as rf

SCRIPT = """
    import numpy as np, rhoflow as rf, ufl
    from dolfinx import fem

    def integral(form):
        return mesh.comm.allreduce(fem.assemble_scalar(fem.form(form)))

    line, disc, ball = rf.Box([(0, 1)]), rf.Ball([0, 0], 1), rf.Ball([0, 0, 0], 1)
    for domain, h, degree, walls, seams in [
        (line, 1, 3, 2, 0), (line, 0.5, 3, 2, 1), (line, 0.1, 3, 2, 9), (line, 0.1, 1, 2, 9),
        (rf.Box([(0, 1), (0, 2)]), 1, 3, 6, 1), (disc, 2, 4, 2 * np.pi, None),
        (ball, 2, 3, None, None), (ball, 0.5, 1, None, None),
    ]:
        flow = rf.GradientFlow(domain, rf.Entropy(1))
        start = "1e-3 + exp(-9*(r - 0.3)**2 + x)" if degree > 1 else "2 + x"
        pde = rf.solve(flow, start, [1e-4], h=h, degree=degree, step_tolerance=1e-2)
        density, function = pde.density(0), pde.function(0)
        space, mesh = function.function_space, function.function_space.mesh
        if degree > 1:
            places = np.random.default_rng(0).uniform(0.05, 0.95, (4, domain.dim))
            cells = np.arange(len(space.dofmap.list), dtype=np.int32)  # the ghosts too
            row = ufl.as_vector([*ufl.SpatialCoordinate(mesh), function])
            rows = fem.Expression(row, places).eval(mesh, cells).reshape(-1, domain.dim + 1)
            assert not len(rows) or np.allclose(density(rows[:, :-1]), rows[:, -1], 0, 1e-10)
        if domain.is_box or degree == 1:
            assert abs(integral(function * ufl.dx) / density.mass - 1) < 1e-12, (domain, h)
        if walls:
            assert abs(integral(1 * ufl.ds(mesh)) - walls) < 1e-4, (domain, h)
        if seams is not None:
            assert abs(integral(1 * ufl.dS(mesh)) - seams) < 1e-12, (domain, h)
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_values_and_integrals(tmp_path, ranks):
    process = run_script(tmp_path, ranks, SCRIPT)
    assert process.returncode == 0, process.stderr


def test_thousands_of_kept_solutions_each_give_a_function():
    """MPI has about 2,000 communicators, and each DOLFINx mesh takes several."""
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1))
    solution = rf.solve(flow, 2, [1e-3], h=0.5, degree=2)
    for each in [copy.copy(solution) for _ in range(2100)]:
        assert each.function().x.array == pytest.approx(2)
