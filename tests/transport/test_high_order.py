"""Distances to a PDE's density of high order, against exact values, and their errors."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import rhoflow as rf
from rhoflow.model.gaps import smooth_gap


def held(domain, formula, h, degree=4):
    """The formula on elements of high order."""
    flow = rf.GradientFlow(domain, rf.Entropy(1))
    return rf.solve(flow, formula, [1e-9], h=h, degree=degree).density(0)


def test_the_bounds_on_a_line_hold_for_the_polynomial():
    """The quantile of 4x³ is the fourth root, and ∫(q^¼ − q)² = 1/9."""
    line = rf.Box([(0, 1)])
    cubic, uniform = held(line, "x**3", h=0.5, degree=5), rf.Density(line, 1, h=1)
    distance = rf.w2(cubic, uniform)
    assert distance.lower <= 1 / 3 <= distance.upper < distance.lower + 1e-9
    halfway = rf.transport_plan(cubic, uniform).interpolate(0.5)
    assert halfway.weights @ halfway.points[:, 0] == pytest.approx(0.65, abs=1e-8)


@pytest.mark.parametrize("dim", [2, 3])
def test_a_product_against_a_row_of_points(dim):
    """The density 3x² gives its first half, up to 2^(−1/3), to the first point."""
    density = held(rf.Box([(0, 1)] * dim), "x**2", h=1)
    cut, points = 2 ** (-1 / 3), np.pad([[0.5], [1]], [(0, 0), (0, dim - 1)], constant_values=0.5)
    along = sum(
        integrate.quad(lambda x, to: 3 * x**2 * (x - to) ** 2, *span, args=to)[0]
        for span, to in (((0, cut), 0.5), ((cut, 1), 1))
    )
    miss = abs(rf.w2(density, points) - np.sqrt(along + (dim - 1) / 12))
    assert miss < min(density.linear_pieces().left_out, 1e-5)


def test_a_curved_wall_keeps_its_moments_and_its_samples():
    density = held(rf.Ball([0, 0], 1), "1 + x", h=0.7, degree=6)
    assert rf.w2(density, [[1, 0]]) == pytest.approx(1, abs=1e-6)  # 1/2 − 2/4 + 1
    points = density.sample(np.random.default_rng(0), 20_000)
    squares = (points**2).sum(axis=1)
    assert squares.max() < 1 + 1e-6 and stats.kstest(squares, "uniform").pvalue > 0.01
    assert points[:, 0].mean() == pytest.approx(0.25, abs=0.01)
    assert density(points) == pytest.approx(1 + points[:, 0], abs=1e-6)


def test_a_tolerance_asks_for_finer_pieces():
    density = held(rf.Ball([0, 0], 1), "exp(-3*r**2)", h=0.7)
    coarse, fine = density.linear_pieces(), density.linear_pieces(1)
    assert fine.left_out < coarse.left_out / 3 and fine.values.min() >= 0
    moves = [len(rf.transport_plan(density, [[0, 0]], each).masses) for each in (0.1, 1e-6)]
    assert moves[1] > moves[0]


@pytest.mark.parametrize(("dim", "tau"), [(1, 0.1), (1, 0), (2, 0.1), (2, 0)])
def test_the_error_covers_that_of_the_pde(dim, tau):
    """Under V = r²/2 a Gaussian stays one, with variance τ + (σ₀² − τ) exp(−2t)."""
    box = rf.Box([(-3, 3)] * dim)
    flow = rf.GradientFlow(box, rf.Entropy(tau) + rf.Potential("r**2/2"))
    density = rf.solve(flow, "exp(-2*r**2)", [0.5], tolerance=0.02).density()
    variance = tau + (0.25 - tau) / np.e
    exact = held(box, f"exp(-r**2/2/{variance})", h=0.5, degree=8)
    generator = np.random.default_rng(0)
    for points in (np.zeros((1, dim)), density.sample(generator, 200), exact.sample(generator, 30)):
        distance = rf.w2(density, points)
        assert abs(distance - rf.w2(exact, points)) < distance.error < 0.15


def test_the_error_does_not_vanish_where_two_meshes_agree_by_chance():
    line = rf.Box([(-3, 3)])
    fine, coarse = (rf.Density(line, f"exp(-4*(x - {shift})**2)") for shift in (0.01, -0.01))
    result = rf.Density.on_mesh(fine.mesh, fine.values, {}, lambda: coarse, 1.0)
    assert rf.w2(result, [0]).error == pytest.approx(0.02, rel=1e-3)


def test_the_smooth_gap_is_w2_for_a_small_stretch():
    box = rf.Box([(-5, 5)] * 2)
    a, b = (rf.Density(box, f"exp(-(x/{width})**2/2 - y**2)") for width in (1, 1.01))
    assert smooth_gap(a, b) == pytest.approx(0.01, rel=0.01)


def test_the_error_is_zero_without_a_pde_and_unknown_without_a_tolerance():
    line = rf.Box([(0, 1)])
    assert rf.w2(rf.Density(line, "x"), [0.5]).error == rf.w2([0], [1]).error == 0
    assert np.isnan(rf.w2([0.5], held(line, "x", h=0.5)).error)
    distance = rf.w2(rf.solve(rf.GradientFlow(line, rf.Entropy(1)), "x", [0.1]).density(), [0.5])
    assert "errors" not in vars(distance)  # nothing is spent on it until it is asked for
    assert pickle.loads(pickle.dumps(distance)).error == distance.error > 0


def test_l1_across_meshes_and_domains():
    square, disc = rf.Box([(-1, 1)] * 2), held(rf.Ball([0, 0], 1), "1 + x", h=0.7, degree=6)
    assert rf.l1(disc, disc) < 1e-12
    assert rf.l1(disc, rf.Density(square, "1 + x")) == pytest.approx(4 - np.pi, rel=3e-3)
    assert rf.l1(held(square, "3*x**2", h=1), rf.Density(square, 1)) == pytest.approx(
        16 / 27**0.5, rel=1e-4
    )
    with pytest.raises(rf.InputError, match="b must be a Density"):
        rf.l1(disc, "1")
    with pytest.raises(rf.InputError, match="unequal dimensions"):
        rf.l1(disc, rf.Density(rf.Box([(0, 1)]), 1))
