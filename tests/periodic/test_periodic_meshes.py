"""Gmsh meshes whose opposite sides are marked periodic."""

import json

import gmsh
import mesh_makers as make
import numpy as np
import pytest
from commands import run
from solving import run_script

import rhoflow as rf


def write_cell(path, dim=2, axes=(0,), size=0.15, hole=0, **options):
    """The unit square or cube."""
    with make.gmsh_model(path, size, **options) as shapes:
        shapes.addRectangle(0, 0, 0, 1, 1) if dim == 2 else shapes.addBox(0, 0, 0, 1, 1, 1)
        if hole:
            shapes.cut([(2, 1)], [(2, shapes.addDisk(0.5, 0.5, 0, hole, hole))])
        shapes.synchronize()
        for axis in axes:
            step, matrix = np.eye(3)[axis], np.eye(4)
            matrix[axis, 3] = 1
            low, high = (
                gmsh.model.getEntitiesInBoundingBox(*at - 0.01, *at + 1.01 - step, dim - 1)[0][1]
                for at in (0 * step, step)
            )
            gmsh.model.mesh.setPeriodic(dim - 1, [high], [low], matrix.ravel())
    return path


@pytest.mark.parametrize(
    ("version", "binary", "order"), [(2.2, 0, 1), (2.2, 1, 2), (4.1, 0, 2), (4.1, 1, 1)]
)
def test_every_format_says_which_axes_are_periodic(tmp_path, version, binary, order):
    options = {"MshFileVersion": version, "Binary": binary, "ElementOrder": order}
    path = write_cell(tmp_path / "cell.msh", axes=[1], size=0.3, **options)
    assert rf.Mesh(path).periodic.tolist() == [False, True]


def test_a_side_that_is_partly_periodic_is_refused(tmp_path):
    (tmp_path / "half.geo").write_text(
        'SetFactory("OpenCASCADE"); Rectangle(1) = {0, 0, 0, 1, 1}; Rectangle(2) = {0, 1, 0, 1, 1};'
        "Periodic Curve {2} = {4} Translate {1, 0, 0};"
    )
    with pytest.raises(rf.InputError, match="only a part"):
        rf.Mesh(tmp_path / "half.geo")


@pytest.mark.parametrize(
    ("dim", "axes", "size", "options", "error"),
    [
        (2, [0, 1], 0.2, {"tolerance": 1e-3}, 2e-3),
        (2, [0], 0.05, {"degree": 1, "step_tolerance": 1e-3}, 1e-2),
        (3, [0, 1, 2], 0.22, {"degree": 2, "step_tolerance": 1e-2}, 2e-2),
    ],
)
def test_heat_damps_a_wave_across_the_seams(tmp_path, dim, axes, size, options, error):
    cell = rf.Mesh(write_cell(tmp_path / "cell.msh", dim, axes, size))
    flow, wave = rf.GradientFlow(cell, rf.Entropy(1)), 2 * np.pi * cell.periodic
    pde = rf.solve(flow, lambda x: 1 + np.sin(wave @ x) / 2, [0.005], **options)
    points = cell.sample(np.random.default_rng(0), 100) - 2 * cell.periodic
    exact = 1 + np.exp(-0.005 * wave @ wave) * np.sin(points @ wave) / 2
    assert pde.density()(points) == pytest.approx(exact, abs=error)
    assert pde.meshes[-1]["mass_drift"] < 1e-12


def test_a_pile_slides_along_a_wall_and_through_the_seam(tmp_path):
    """The drift along x has an exact solution of its own."""
    cell = rf.Mesh(write_cell(tmp_path / "cell.msh", size=0.04))
    flow = rf.GradientFlow(cell, rf.Potential("4*y - cos(2*pi*(x - 0.2))/(4*pi**2)"))
    pde = rf.solve(flow, "1 + cos(2*pi*(x - 0.9))", [1], degree=1)
    angles = (np.arange(1000) + 0.5) / 1000 * 2 * np.pi - np.pi
    ends = np.exp(2j * np.arctan(np.tan(angles / 2) / np.e) + 0.4j * np.pi)
    exact = np.mean((1 + np.cos(angles + 0.6 * np.pi)) * ends)
    found = pde.diagnostics["order_x"][-1] * np.exp(2j * np.pi * pde.diagnostics["mean_x"][-1])
    assert found == pytest.approx(exact, abs=0.015)
    assert pde.meshes[-1]["mass_drift"] < 1e-12 and pde.diagnostics["mean_y"][-1] < 0.01


def test_a_porous_cell_is_stored_with_its_seams_and_particles_cross_them(tmp_path):
    path = write_cell(tmp_path / "cell.msh", axes=[0, 1], size=0.1, hole=0.25)
    case = {
        "domain": {"mesh": str(path)},
        "energy": {"entropy": 0.2, "interaction": "-exp(-20*r**2)/4"},
        "initial": {"density": "exp(3*sin(2*pi*x + 1))", "mass": 1},
        "time": {"save": [0.1]},
        "solver": {"degree": 1},
        "sgd": {"particles": 3000, "step": 0.005},
    }
    run(case, tmp_path / "out")
    results = rf.load(tmp_path / "out")
    found = results.diagnostics["order_x"] * np.exp(2j * np.pi * results.diagnostics["mean_x"])
    assert np.exp(2j * np.pi * results.sgd.positions[..., 0]).mean(axis=(1, 2)) == pytest.approx(
        found, abs=0.035
    )
    assert results.pde.problem.domain.periodic.all()
    assert results.density()([[1.1, -0.2]]) == pytest.approx(results.density()([[0.1, 0.8]]))
    with pytest.raises(rf.InputError, match="not supported on a periodic mesh"):
        rf.BumpNetwork(rf.Mesh(path), delta=0.1)


RANKS = """
    import json, sys
    import rhoflow as rf
    from mpi4py import MPI

    cell, found = rf.Mesh(sys.argv[1]), []
    fall = rf.Potential("y + sin(2*pi*x)/9") + rf.Interaction("r/9")
    for energy, degree in (fall, 1), (fall + rf.Entropy(0.1), 2):
        flow = rf.GradientFlow(cell, energy)
        pde = rf.solve(flow, "1 + x", [0.3], degree=degree, step_tolerance=1e-2)
        assert pde.meshes[-1]["mass_drift"] < 1e-12
        found += pde.density().values.tolist()
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
"""


def test_two_ranks_give_the_same_density(tmp_path):
    path = write_cell(tmp_path / "cell.msh", size=0.25, hole=0.2)
    processes = [run_script(tmp_path, ranks, RANKS, path) for ranks in (1, 2)]
    assert [process.stderr for process in processes] == ["", ""]
    serial, parallel = (json.loads(process.stdout) for process in processes)
    assert parallel == pytest.approx(serial, abs=1e-7)
