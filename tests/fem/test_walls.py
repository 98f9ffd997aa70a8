"""Mass that piles up on a wall or a ridge slides at the speed of the force along it."""

import numpy as np
import pytest
from mesh_makers import disc
from solving import order, solve_linear

import rhoflow as rf


def slide(domain, potential, t, tau=0, **options):
    flow = rf.GradientFlow(domain, rf.Potential(potential) + rf.Entropy(tau))
    columns = solve_linear(flow, 1, [t], step_tolerance=1e-3, **options).diagnostics
    return {name: values[-1] for name, values in columns.items()}


@pytest.mark.parametrize("tau", [0, 1e-5])
def test_sliding_along_a_wall_of_triangles(unstructured, tau):
    ends = [slide(unstructured(2, refine), "x + y/2", 1, tau) for refine in (2, 3)]
    errors = [end["mean_y"] - 1 / 8 for end in ends]
    assert abs(errors[-1]) < 1e-3
    assert order(errors) > 1
    assert ends[-1]["mean_x"] < 1e-3


def test_sliding_along_a_wall_of_a_box():
    assert slide(rf.Box([(0, 1), (0, 1)]), "x + y/2", 1, h=0.025)["mean_y"] == pytest.approx(
        1 / 8, abs=1e-3
    )


@pytest.mark.parametrize("potential", ["x/2 + y/2 + 3*z", "x/2 + 2*y + 3*z"], ids=["face", "ridge"])
def test_sliding_on_tetrahedra(unstructured, potential):
    errors = [slide(unstructured(3, refine), potential, 1)["mean_x"] - 1 / 8 for refine in (1, 2)]
    assert abs(errors[-1]) < 4e-3
    assert order(errors) > 0.9


def test_a_pile_leaves_a_wall_when_the_force_turns(unstructured):
    # Everything is pressed onto x = 0 where y > 1/2, slides down, and is then carried to x = 1.
    end = slide(unstructured(2, 1), "6*x*(y - 0.5) + 4*y*(1.2 - x)**2 + y", 3)
    assert end["mean_x"] > 0.99
    assert end["mean_y"] < 0.01


def test_noise_lifts_mass_off_a_wall(unstructured):
    flow = rf.GradientFlow(unstructured(2), rf.Entropy(1) + rf.Potential("x"))
    result = solve_linear(flow, "exp(-1e4*x)", [3], mass=1)
    assert result.diagnostics["mean_x"][-1] == pytest.approx(0.418023, abs=1e-3)


def test_sliding_round_a_disc_agrees_between_unlike_meshes(tmp_path):
    generated = slide(rf.Ball([0, 0], 1), "x", 1.5, h=0.025)
    from_file = rf.Mesh(disc(tmp_path / "disc.msh", 0.025))
    from_file = from_file.scaled(2 / from_file.extents[0])
    assert slide(from_file, "x", 1.5)["variance"] == pytest.approx(generated["variance"], rel=1e-2)


def valley(potential, domain):
    flow = rf.GradientFlow(domain, rf.Potential(potential))
    return solve_linear(flow, "exp(-20*r**2)", [2], h=0.05, step_tolerance=1e-3).diagnostics[
        "mean_x"
    ][-1]


def test_a_kinked_valley_slides_along_a_box_and_is_refused_across_a_mesh():
    square, ball = rf.Box([(-1, 1)] * 2), rf.Ball([0, 0], 1)
    assert valley("abs(y) + 0.2*x", square) == pytest.approx(-0.4, abs=1e-3)
    assert valley("abs(x - 0.113) + abs(y + 0.21)", ball) == pytest.approx(0.113, abs=0.05)
    for potential, domain in [("abs(y - 0.37*x) + 0.2*x", square), ("abs(y) + 0.2*x", ball)]:
        with pytest.raises(rf.SolverError, match="holds mass in place") as failure:
            valley(potential, domain)
        assert failure.value.solution.times.tolist() == [0, 2]


def test_a_smooth_valley_and_a_warm_one_are_not_refused():
    def potential(x, y):
        assert np.abs([x, y]).max() <= 1
        return 5 * y**2 + 0.2 * x

    solve_linear(rf.GradientFlow(rf.Box([(-1, 1)] * 2), rf.Potential(potential)), 1, [1], h=0.05)
    warm = rf.Entropy(0.1) + rf.Potential("5*abs(x) + y**2")
    settled = solve_linear(rf.GradientFlow(rf.Ball([0, 0], 1), warm), 1, [10], h=0.05)
    assert settled.diagnostics["variance"][-1] == pytest.approx(0.0508, rel=0.03)
