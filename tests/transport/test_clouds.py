import numpy as np
import ot
import pytest

import rhoflow as rf


@pytest.mark.parametrize("dim", [1, 2, 3, 9])
@pytest.mark.parametrize("sizes", [(400, 400), (700, 90), (3, 5000)])
@pytest.mark.parametrize("kind", ["plain", "weighted", "lattice", "clusters"])
def test_distance_and_plan_agree_with_the_dense_solver(dim, sizes, kind):
    rng = np.random.default_rng(dim)
    x, y = rng.random((sizes[0], dim)), rng.normal(size=(sizes[1], dim))
    if kind == "lattice":  # duplicates and ties
        x, y = np.round(3 * x), np.round(2 * y)
    if kind == "clusters":  # of very unequal spacing
        x, y = np.round(2 * x) + 1e-3 * x, y**3
    weights = [rng.random(n) ** 20 * (np.arange(n) != 1) for n in sizes]
    a, b = map(rf.Cloud, (x, y), weights if kind == "weighted" else (None, None))
    costs = ot.dist(x, y)
    exact = ot.emd2(a.weights, b.weights, costs, numItermax=10**9) ** 0.5

    distance, matrix = rf.w2(a, b), rf.transport_plan(a, b).matrix
    assert distance == pytest.approx(exact, rel=1e-11)
    assert distance.lower <= distance <= distance.upper <= (1 + 1e-9) * distance.lower
    np.testing.assert_allclose(matrix.sum(axis=1), a.weights, atol=sum(sizes) * 2.0**-52)
    np.testing.assert_allclose(matrix.sum(axis=0), b.weights, atol=sum(sizes) * 2.0**-52)
    assert (matrix * costs).sum() == pytest.approx(exact**2, rel=1e-10)


def test_a_tiny_perturbation_is_resolved():
    rng = np.random.default_rng(0)
    points, noise = rng.random((1000, 2)), 1e-9 * rng.normal(size=(1000, 2))
    assert rf.w2(points, points + noise) == pytest.approx(np.linalg.norm(noise) / 1000**0.5, 1e-6)


def test_a_weightless_outlier_stays_within_the_bounds():
    distance = rf.w2(rf.Cloud([[0, 0], [1e20, 0]], [1, 1e-40]), [[0, 1]])
    assert distance.lower <= 2**0.5 <= distance.upper


@pytest.mark.parametrize("seed", range(4))
def test_a_far_light_point_does_not_stall_the_search(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 200, 2))
    far = rf.Cloud(np.r_[y, [[1e6, 1e6]]], np.r_[np.ones(200), 2e-12])
    assert rf.w2(x, far) ** 2 == pytest.approx(rf.w2(x, y) ** 2 + 0.02, abs=1e-4)


def test_sixty_thousand_points_need_no_dense_matrix():
    x = np.random.default_rng(0).random((60_000, 2))
    y = x + 0.3 * x**2 + 0.1 * x[:, ::-1]  # the gradient of a convex function, so optimal
    distance = rf.w2(x, y[::-1])
    assert distance == pytest.approx(np.linalg.norm(x - y) / 60_000**0.5, rel=1e-10)
