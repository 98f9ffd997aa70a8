"""Two densities, and the geodesics of plans."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.mesh.meshes import SimplexMesh


def cube(dim, profile, h):
    return rf.Density(rf.Box([(-1, 1)] * dim), profile, h=h)


def turned(density):
    """The density rotated, so that nothing lies along the axes."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(density.dim,) * 2))[0]
    mesh = SimplexMesh(density.points @ rotation, density.mesh.simplices)
    return rf.Density.on_mesh(mesh, density.values)


@pytest.mark.parametrize(
    ("dim", "profile", "tolerance"),
    [(2, "1 + x", 1e-2), (2, "max(0, abs(x) - 0.5)", 2e-3), (3, "1 + x", 0.1)],
)
def test_profiles_along_one_direction_match_the_line(dim, profile, tolerance):
    exact = rf.w2(cube(1, profile, 0.25), cube(1, "1", 0.4))
    distance = rf.w2(turned(cube(dim, profile, 0.25)), turned(cube(dim, "1", 0.4)), tolerance)
    assert distance.lower <= exact <= distance.upper <= (1 + tolerance) * distance.lower
    assert distance == pytest.approx(exact, rel=tolerance / 2)


@pytest.mark.parametrize("tolerance", [None, 1e-6])
def test_one_function_on_two_meshes_is_within_the_floor(tolerance):
    a = cube(2, "2 + x", 0.1)
    distance = rf.w2(a, cube(2, "2 + x", 0.3), tolerance)
    assert distance.lower == 0 and distance < 1e-4
    assert distance.upper <= 0.02 * rf.w2(a, [[1 / 6, 0]])


def test_a_tolerance_within_reach_is_met_under_the_floor():
    profile = "1 + 0.12 * (abs(x) - 0.5)"  # 0.013 spreads from uniform
    exact = rf.w2(cube(1, profile, 0.25), cube(1, "1", 0.4))
    distance = rf.w2(cube(2, profile, 0.25), cube(2, "1", 0.4), tolerance=0.6)
    assert distance.lower <= exact <= distance.upper <= 1.6 * distance.lower


def test_a_tolerance_out_of_reach_is_refused_with_a_remedy():
    with pytest.raises(rf.InputError, match="use a tolerance of"):
        rf.w2(cube(2, "2 + x", 0.5), cube(2, "1", 0.5), tolerance=1e-7)


@pytest.mark.parametrize("dim", [1, 2])
def test_the_geodesic_between_gaussians_is_gaussian(dim):
    box = rf.Box([(-1, 1)] * dim)

    def gaussian(s, h):
        centre, widths = 0.2 * s, np.array([0.1 + 0.1 * s, 0.2 - 0.08 * s])
        exponents = f"((x - {centre})/{widths[0]})**2", f"(y/{widths[1]})**2"
        return rf.Density(box, f"exp(-({'+'.join(exponents[:dim])})/2)", h=h)

    plan = rf.transport_plan(gaussian(0, 0.02), gaussian(1, 0.025))
    assert plan.distance == pytest.approx(np.linalg.norm([0.2, 0.1, 0.08][: dim + 1]), rel=2e-3)
    for s in (0, 0.5, 1):
        found, exact = plan.density(s, box, h=0.025), gaussian(s, 0.025)
        assert found.mass == pytest.approx(1)
        assert found.mesh.nodal_volumes @ np.abs(found.values - exact.values / exact.mass) < 0.02


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_plan_from_a_cloud_to_a_density_has_its_marginal_and_its_cost(dim):
    points = 5 + np.random.default_rng(0).random((20, dim))
    plan = rf.transport_plan(points, cube(dim, "2 + x", 0.5))
    assert rf.w2(plan.interpolate(0), points) < 1e-6
    assert plan.masses @ plan.targets[:, 0] == pytest.approx(1 / 6, abs=1e-3)
    cost = plan.masses @ ((plan.sources - plan.targets) ** 2).sum(axis=1)
    assert cost**0.5 == pytest.approx(plan.distance, rel=1e-3)


def test_a_geodesic_has_constant_speed():
    a, b = np.random.default_rng(0).normal(size=(2, 300, 2))
    plan = rf.transport_plan(a, b)
    assert rf.w2(plan.interpolate(0.2), plan.interpolate(0.7)) == pytest.approx(plan.distance / 2)


def test_a_plan_refuses_what_it_cannot_give():
    plan = rf.transport_plan(cube(1, "1", 0.5), [4, 5])
    with pytest.raises(rf.InputError, match="between 0 and 1"):
        plan.interpolate(1.5)
    with pytest.raises(rf.InputError, match="outside the domain"):
        plan.density(0.5, rf.Box([(-1, 1)]))
    with pytest.raises(rf.InputError, match="two clouds"):
        _ = plan.matrix
