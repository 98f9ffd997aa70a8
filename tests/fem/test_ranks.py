"""Any number of ranks gives the serial answer, and a failure on one ends them all."""

import json

import numpy as np
import pytest
from mesh_makers import four_quadrilaterals
from solving import run_script

CASES = """
    import json, sys
    import numpy as np
    import rhoflow as rf
    from mpi4py import MPI

    square, cube, tiny = map(rf.Mesh, sys.argv[1:4])
    line, box = rf.Box([(-1, 1)]), rf.Box([(-1, 1), (0, 1)])
    Flow, Network, bell = rf.GradientFlow, rf.BumpNetwork, "exp(-4.5*r**2)"
    fall = rf.Potential("x + y/2") + rf.Entropy(1e-3)
    disc, clump = rf.Ball([0, 0], 1), rf.Entropy(1) + rf.Interaction("r")
    brick = rf.Box([(-1, 1)] * 3)
    cases = {
        "tiny": (Flow(tiny, fall + rf.Interaction("r")), 1, {}),
        "table": (Flow(square, fall), 1 + square.nodes @ [1, 2], {}),
        "line": (Network(line, "2 + x", delta=0.2, tau=0.01), bell, {"h": 0.02}),
        "adaptive": (Network(box, "2 + x*y", delta=0.3, tau=0.03), bell, {"tolerance": 0.02}),
        "step": (Network(box, "1 + (x > y)", delta=0.25), bell, {"h": 0.05}),
        "free": (Network(disc, "2 + x", delta=0.3, projection=False), bell, {"h": 0.1}),
        "skin": (Network(disc, "2 + x", delta=0.3, tau=0.01), 1, {"tolerance": 0.03}),
        "ridges": (Flow(cube, rf.Potential("x/2 + 2*y + 3*z") + rf.Interaction("0.1/r")), 1, {}),
        "front": (Flow(cube, rf.PorousMedium(2, 0.1) + rf.Interaction("x*xp")), "r < 0.6", {}),
        "curved": (Flow(disc, fall), "exp(-3*r**2)", {"h": 0.5, "degree": 4}),
        "skewed": (Flow(square, rf.PorousMedium(2, 0.1)), "max(0.5 - r, 0)", {"degree": 2}),
        "brick": (Network(brick, "3 + x*z", delta=0.3, tau=0.05), bell, {"h": 0.5, "degree": 5}),
        "spectral": (Flow(box, clump), bell, {"h": 0.5, "degree": 4, "method": "implicit"}),
        "implicit": (Flow(square, fall + rf.PorousMedium(2, 0.1)), bell, {"method": "implicit"}),
        "implicit line": (Flow(line, clump), bell, {"h": 0.02, "method": "implicit"}),
    }
    found = {}
    for name in sys.argv[4:] or cases:
        problem, start, options = cases[name]
        options = options if "tolerance" in options else {"degree": 1} | options
        result = rf.solve(problem, start, [0.4], step_tolerance=5e-3, **options)
        density, mesh = result.density(), result.meshes[-1]
        if mesh["degree"] == 1 and problem.domain is not disc:  # whose wall values are scaled
            function = result.function()
            nodes = function.function_space.tabulate_dof_coordinates()[:, : problem.domain.dim]
            assert np.allclose(function.x.array, density.mesh.interpolate(density.values, nodes))
        assert mesh["mass_drift"] < 1e-12 and mesh["lowest_density"] >= 0
        found[name] = {k: v.tolist() for k, v in result.diagnostics.items() if "error" not in k}
        found[name]["density"] = (density.values / density.values.max()).tolist()
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def run_cases(unstructured, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    meshes = (*unstructured.paths.values(), four_quadrilaterals(folder / "tiny.msh"))

    def run(ranks, *names):
        process = run_script(folder, ranks, CASES, *meshes, *names)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    return run


@pytest.fixture(scope="module")
def serial(run_cases):
    return run_cases(1)


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        (2, []),
        (3, ["table", "line", "step", "ridges", "front", "adaptive", "curved"]),
        (4, ["table", "brick"]),
        (5, ["tiny"]),
    ],
)
def test_ranks_agree(serial, run_cases, ranks, names):
    for name, columns in run_cases(ranks, *names).items():
        for column, values in columns.items():
            assert values == pytest.approx(serial[name][column], rel=1e-6, abs=1e-7), (name, column)


def test_nodal_values_follow_the_files_order(serial):
    first = [serial["table"][name][0] for name in ("mass", "mean_x", "mean_y")]
    assert np.allclose(first, [2.5, 8 / 15, 17 / 30], rtol=1e-12)


@pytest.mark.parametrize(
    ("potential", "callback", "message", "status"),
    [
        ("sqrt(1.99 - x - y)", "None", "potential must be finite", 2),
        ("x", "lambda step: 1 / (MPI.COMM_WORLD.rank - 1) and False", "ZeroDivisionError", 1),
    ],
)
def test_a_failure_on_one_rank_ends_all_with_one_message(
    tmp_path, potential, callback, message, status
):
    script = f"""
        import rhoflow as rf
        from mpi4py import MPI
        flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Potential("{potential}"))
        rf.solve(flow, 1, [1], h=0.1, callback={callback})
    """
    process = run_script(tmp_path, 3, script)
    assert process.returncode == status
    assert process.stderr.count(message) == 1


def test_functions_live_on_whole_dolfinx_meshes(tmp_path):
    """A facet between two ranks is no wall, and DOLFINx can build other spaces on the mesh."""
    script = """
        import numpy as np, rhoflow as rf, ufl
        from dolfinx import fem
        for domain, area in [
            (rf.Box([(0, 1), (0, 2)]), 6), (rf.Box([(0, 1)] * 3), 6),
            (rf.Ball([0, 0], 1), 2 * np.pi), (rf.Ball([0, 0, 0], 1), 4 * np.pi),
        ]:
            density = rf.solve(rf.GradientFlow(domain, rf.Entropy(1)), 1, [1e-3], h=0.1).function()
            mesh = density.function_space.mesh
            quadratic = fem.Function(fem.functionspace(mesh, ("Lagrange", 2)))
            quadratic.interpolate(density)
            found, mass = (
                mesh.comm.allreduce(fem.assemble_scalar(fem.form(form)))
                for form in (1 * ufl.ds(mesh), quadratic * ufl.dx)
            )
            assert abs(found / area - 1) < 5e-3, (domain, found)
            assert abs(mass / domain.measure - 1) < 1e-4, (domain, mass)
    """
    process = run_script(tmp_path, 3, script)
    assert process.returncode == 0, process.stderr


def test_ranks_agree_on_a_graded_mesh_that_is_nearly_empty(tmp_path):
    script = """
        import rhoflow as rf
        from mpi4py import MPI
        energy = sum([rf.Entropy(0.3), rf.Potential("0.35*x**2 + 0.95*y**2")])
        flow = rf.GradientFlow(rf.Box([(-4, 5), (-3, 3)]), energy)
        start = "exp(-(x - 1.3)**2/0.18 - (y + 0.4)**2/0.1)"
        alone, shared = (
            rf.solve(flow, start, [0.4, 1.5], mass=1, comm=comm).diagnostics["variance"]
            for comm in (MPI.COMM_SELF, MPI.COMM_WORLD)
        )
        assert abs(shared / alone - 1).max() < 1e-9, (alone, shared)
    """
    process = run_script(tmp_path, 2, script)
    assert process.returncode == 0, process.stderr
