"""W₂ by the nearest image, against exact values and POT's dense solver."""

import numpy as np
import ot
import pytest

import rhoflow as rf

RING, TORUS = rf.Box([(0, 1)], True), rf.Box([(0, 1), (0, 1)], True)


def dense(box, a, b):
    periods, vectors = np.where(box.periodic, box.extents, 1e9), a.points[:, None] - b.points
    costs = ((vectors - periods * np.round(vectors / periods)) ** 2).sum(axis=2)
    return ot.emd2(a.weights, b.weights, costs, numItermax=10**8) ** 0.5, costs


@pytest.mark.parametrize("count", [1, 7, 300])
@pytest.mark.parametrize("periodic", [[True], [True, True], [False, True], [True, False, True]])
def test_clouds_agree_with_the_dense_problem(periodic, count):
    box, generator = (
        rf.Box([(2, 3), (-1, 1), (0, 1)][: len(periodic)], periodic),
        np.random.default_rng(count),
    )
    a, b = (
        rf.Cloud(generator.normal(centre, 0.3, (n, box.dim)), generator.random(n))
        for centre, n in ((0.1, count), (4.7, count + 20))
    )
    exact, costs = dense(box, a, b)
    plan = rf.transport_plan(a, b, domain=box)
    assert plan.distance.lower - 1e-13 <= exact <= plan.distance.upper + 1e-13
    assert plan.distance == pytest.approx(exact, rel=1e-9)
    assert (plan.matrix.toarray() * costs).sum() == pytest.approx(exact**2)
    assert rf.w2(a, plan.interpolate(0.25), domain=box) == pytest.approx(exact / 4)


@pytest.mark.parametrize("box", [RING, TORUS, rf.Box([(0, 1)] * 3, True)], ids=repr)
def test_a_lattice_is_as_far_from_even_wherever_it_lies(box):
    points = (np.indices([4] * box.dim).reshape(box.dim, -1).T + 0.03) / 4
    distance = rf.w2(rf.Density(box, 1, h=0.25), points)
    assert distance.lower <= (box.dim / 12) ** 0.5 / 4 <= distance.upper < 1.001 * distance.lower


@pytest.mark.parametrize("periodic", [[True], [True, True], [True, False]])
@pytest.mark.parametrize("density", ["exp(9*cos(2*pi*x))", "1.1 + sin(2*pi*x)"])
def test_a_density_and_a_cloud_do_not_see_the_seam(periodic, density):
    boxes = [rf.Box([(low, low + 1), (0, 1)][: len(periodic)], periodic) for low in (0, 0.625)]
    cloud = rf.Cloud(np.random.default_rng(0).normal(0.8, 0.2, (60, len(periodic))))
    densities = [rf.Density(box, density, h=1 / 32) for box in boxes]
    one, other = (rf.w2(each, cloud) for each in densities)
    assert one.lower <= other.upper and other.lower <= one.upper < 1.0001 * one.lower
    mesh = densities[0].mesh
    nodes = rf.Cloud(mesh.points, mesh.nodal_volumes * densities[0].values)
    assert one == pytest.approx(dense(boxes[0], nodes, cloud)[0], rel=0.01)


@pytest.mark.parametrize("box", [RING, TORUS], ids=repr)
def test_a_peak_goes_the_short_way_round(box):
    other = rf.Box(box.bounds - 0.3, True)
    a, b = (
        rf.Density(where, rf.Gaussian(centre, 0.04), h=0.02)
        for where, centre in ((box, 0.06), (other, 0.86))
    )
    distance = rf.w2(a, b)
    # The far tails go the other way round, which saves a millionth.
    assert distance.lower <= 0.2 * box.dim**0.5 <= distance.upper + 1e-6
    assert distance.upper < 1.011 * distance.lower


@pytest.mark.parametrize("periodic", [[True, True], [True, False]])
def test_densities_that_vary_along_one_axis_are_as_far_as_on_the_circle(periodic):
    formulas, box = (
        ("1 + sin(2*pi*x)", "exp(cos(2*pi*x))"),
        rf.Box([(0, 1)] * len(periodic), periodic),
    )
    exact, found = (rf.w2(*(rf.Density(at, f, h=0.1) for f in formulas)) for at in (RING, box))
    assert found.lower <= exact <= found.upper < 1.02 * found.lower


def test_a_result_brings_its_periods_and_its_error():
    pde = rf.solve(rf.GradientFlow(RING, rf.Entropy(1)), "1 + cos(2*pi*x - 1)/100", [0.01])
    distance = rf.w2(pde.density(), rf.Density(RING, 1))
    assert distance == pytest.approx(np.exp(-0.04 * np.pi**2) / (200 * np.pi * 2**0.5), rel=3e-3)
    assert 0 < distance.error < 1e-5
    with pytest.raises(rf.InputError, match="different periodic axes"):
        rf.w2(pde.density(), rf.Density(rf.Box([(0, 1)]), 1))
