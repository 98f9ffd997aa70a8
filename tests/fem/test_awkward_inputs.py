"""Thin plates, and potentials with poles."""

import mesh_makers as make
import numpy as np
import pytest
from scipy.special import jnp_zeros, jv
from solving import run_script

import rhoflow as rf


def plate(path, thickness, outline="rectangle", tilt=0.0, h=0.012, **options):
    with make.gmsh_model(path, h, **options) as shapes:
        if outline == "disc":
            shapes.addCylinder(0, 0, 0, 0, 0, thickness, 0.02)
        else:
            shapes.addBox(0, 0, 0, 0.04, 0.02, thickness)
        shapes.rotate([(3, 1)], 0, 0, 0, 1, 0, 0, tilt)
    return rf.Mesh(path)


@pytest.mark.parametrize("tilt", [0, 0.7])
def test_heat_runs_along_a_thin_plate_of_tetrahedra(tmp_path, tilt):
    flow = rf.GradientFlow(plate(tmp_path / "plate.msh", 1e-5, tilt=tilt), rf.Entropy(1))
    result = rf.solve(flow, "1 + cos(pi*x/0.04)/2", [1e-4])
    density, amplitude = result.density(), np.exp(-1e-4 * (np.pi / 0.04) ** 2) / 2
    exact = 1 + amplitude * np.cos(np.pi * density.points[:, 0] / 0.04)
    assert density.values == pytest.approx(exact, rel=3e-4)
    assert density.mass == pytest.approx(0.04 * 0.02 * 1e-5)
    assert density(flow.domain.centroid[None]) == pytest.approx(1, rel=3e-4)


def test_a_thin_disc_keeps_its_curved_rim(tmp_path):
    domain = plate(tmp_path / "disc.msh", 1e-4, "disc", ElementOrder=2)
    wave = jnp_zeros(0, 1)[0] / 0.02

    def mode(x):
        return jv(0, wave * np.hypot(x[0], x[1]))

    flow = rf.GradientFlow(domain, rf.Entropy(1))
    density = rf.solve(
        flow, lambda x: 2 + mode(x), [wave**-2], degree=3, step_tolerance=1e-3
    ).density()
    assert density.mesh.nodal_volumes.sum() == pytest.approx(domain.measure, rel=1e-4)
    assert density.values == pytest.approx(2 + mode(density.points.T) / np.e, rel=2e-3)


def test_a_thin_wedge_is_not_taken_for_a_plate(tmp_path):
    points = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1e-3)]
    domain = rf.Mesh(make.write_cells(tmp_path / "wedge.msh", points, tetra=[range(4)]))
    assert len(domain.cubes().corners) == 4
    mesh = domain.cubes().mesh(domain.cubes().even_cuts(np.ones(4, int)), 2)
    assert mesh.nodal_volumes.sum() == pytest.approx(1e-3 / 6)


@pytest.mark.parametrize(("dim", "strength"), [(1, -0.25), (1, 0.25), (2, -0.25), (2, 0.5)])
def test_a_logarithmic_pole_gives_a_power_of_the_radius(dim, strength):
    domain = rf.Box([(-1, 1)]) if dim == 1 else rf.Ball([0, 0], 1)
    flow = rf.GradientFlow(domain, rf.Entropy(1) + rf.Potential(f"{strength}*log(r)"))
    columns = rf.solve(flow, 1, [10], mass=1, tolerance=3e-3).diagnostics
    exact = (dim - strength) / (dim + 2 - strength)
    assert abs(columns["variance"][1] - exact) < columns["variance_error"][1] < 3e-3 * exact


@pytest.mark.parametrize(("dim", "potential"), [(1, "1/x"), (1, "1/r**2"), (2, "1/abs(x)")])
def test_a_pole_that_is_not_integrable_is_refused(dim, potential):
    flow = rf.GradientFlow(rf.Box([(-1, 1)] * dim), rf.Entropy(1) + rf.Potential(potential))
    with pytest.raises(rf.InputError, match=r"must be finite or integrable, .* at \(0"):
        rf.solve(flow, 1, [1], h=0.25)


def test_ranks_give_a_pole_one_value(tmp_path):
    script = """
        import rhoflow as rf
        from mpi4py import MPI

        flow = rf.GradientFlow(rf.Box([(-1, 1)] * 2), rf.Entropy(1) + rf.Potential("0.1/r"))
        whole, alone = (
            rf.solve(flow, 1, [0.1], h=0.25, comm=comm).density().values
            for comm in (MPI.COMM_WORLD, MPI.COMM_SELF)
        )
        assert abs(whole - alone).max() < 1e-10 and whole.argmin() == 40
    """
    done = run_script(tmp_path, 2, script)
    assert done.returncode == 0, done.stderr
