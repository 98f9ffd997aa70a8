import tracemalloc

import numpy as np
import pytest
from linear.linear_cases import ALL, assert_close, each, problem
from scipy import linalg, optimize, sparse

from rhoflow import linear
from rhoflow.errors import InputError


def assert_optimal(A, y, rho, start, weights):
    """The KKT conditions, which characterise the Bregman projection."""
    assert_close(A @ weights, y, 1e-10)
    gradient = rho.h(weights) - rho.h(np.full_like(weights, start))
    basis = linalg.orth(A.T)
    assert_close(basis @ (basis.T @ gradient), gradient, 1e-10)


@pytest.mark.parametrize(
    ("p", "A", "from_parameters", "from_weights", "minimiser"),
    [
        (
            1.2,
            [[-0.7, 1]],
            (-0.18611210, 1.86972153),
            (-0.04271019, 1.97010287),
            (-0.30075632, 1.78947058),
        ),
        (
            1.8,
            [[-0.7, -1]],
            (-0.88417832, -1.38107517),
            (-0.88408922, -1.38113755),
            (-0.88424863, -1.38102596),
        ),
    ],
)
def test_limits_of_figure_1(p, A, from_parameters, from_weights, minimiser):
    rho = linear.Power(p)
    assert linear.limit(A, 2, rho, rho(1e-4)) == pytest.approx(from_parameters, abs=1e-8)
    assert linear.limit(A, 2, rho, 1e-4) == pytest.approx(from_weights, abs=1e-8)
    assert linear.lp_minimiser(A, 2, p) == pytest.approx(minimiser, abs=1e-8)


@each(ALL)
def test_kkt_conditions_on_random_problems(rho):
    rng = np.random.default_rng(2)
    for seed in range(6):
        A, y, _ = problem(rng.integers(1, 8), seed=seed)
        start = 10 ** rng.uniform(-4, -0.5)
        assert_optimal(A, y, rho, start, linear.limit(A, y, rho, start))


@pytest.mark.parametrize(
    ("rho", "start", "size", "rows"),
    [
        (linear.Power(1.01), 1e-8, 1, 40),
        (linear.Power(1.5), 1e-4, 1e9, 40),
        (linear.Power(1.2), 1e-4, 1, 160),
        (linear.Sinh(), 0, 1e-9, 40),
        (linear.Sinh(), 0, 1e7, 40),
        (linear.Hadamard(2), 1e-40, 1, 40),
        (linear.Hadamard(3), 1e-12, 1, 40),
        (linear.SignedHadamard(2, 1e-50), 0, 1, 40),
    ],
)
def test_kkt_conditions_at_extreme_scales(rho, start, size, rows):
    A, y, _ = problem(rows, 300)
    assert_optimal(A, size * y, rho, start, linear.limit(A, size * y, rho, start))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(("rows", "columns", "rank"), [(4, 9, 4), (6, 9, 3), (9, 4, 4), (9, 5, 2)])
def test_any_shape_and_rank_with_inconsistent_data(kind, rows, columns, rank):
    rng = np.random.default_rng(3)
    A = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns))
    y = rng.normal(size=rows)
    nearest = np.linalg.pinv(A) @ y
    assert_close(linear.limit(kind(A), y, linear.Identity(), 0), nearest, 1e-11)
    weights = linear.limit(kind(A), y, linear.Power(1.3), 1e-3)
    assert_optimal(A, A @ nearest, linear.Power(1.3), 1e-3, weights)


def test_ill_conditioned_and_badly_scaled_rows_change_nothing():
    A, y, _ = problem(5, 20)
    expected = linear.limit(A, y, linear.Sinh(), 0)
    for mixing, tolerance in [(linalg.hilbert(5), 1e-9), (np.diag(np.logspace(-12, 12, 5)), 1e-12)]:
        assert_close(linear.limit(mixing @ A, mixing @ y, linear.Sinh(), 0), expected, tolerance)


@pytest.mark.parametrize("columns", [3, 8])
def test_tiny_rows_survive_beside_dependent_ones(columns):
    A, y, _ = problem(3, columns)
    mixing = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1e-17]])
    expected = linear.limit(A, y, linear.Sinh(), 0)
    assert_close(linear.limit(mixing @ A, mixing @ y, linear.Sinh(), 0), expected, 1e-10)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_a_zero_matrix_leaves_the_start(shape):
    weights = linear.limit(np.zeros(shape), np.ones(shape[0]), linear.Sinh(), 0.5)
    assert weights.tolist() == [0.5] * shape[1]


@pytest.mark.parametrize("q", [1.1, 1.5, 4])
def test_inconsistent_data_are_fitted_in_the_given_loss(q):
    y = np.array([0.0, 1.0, 5.0, 5.5])
    level = optimize.brentq(lambda v: np.sign(v - y) @ np.abs(v - y) ** (q - 1), 0, 6, xtol=1e-14)
    weights = linear.limit(np.ones((4, 2)), y, linear.Sinh(), 0, loss=linear.PowerLoss(q))
    assert_close(weights, [level / 2] * 2, 1e-10)


def test_inconsistent_data_with_a_link_have_no_defined_limit():
    with pytest.raises(InputError, match="not defined"):
        linear.limit(np.ones((2, 3)), [1, 2], linear.Sinh(), 0, link="exp")


@pytest.mark.parametrize("depth", [2, 3])
def test_hadamard_limit_on_the_boundary_of_the_orthant(depth):
    A = np.abs(problem(30, 100)[0])
    truth = np.r_[0.5, 1, 2, np.zeros(97)]
    assert_close(linear.limit(A, A @ truth, linear.Hadamard(depth), 1e-3), truth, 1e-9)


@pytest.mark.parametrize(
    ("rho", "A", "y"),
    [
        (linear.Tanh(), [[1, 1]], 2.5),
        (linear.Tanh(), [[1, 1]], 2),
        (linear.Tanh(), [[1, 1], [1, -1]], [1.5, 1.5]),
        (linear.Tanh(), [[1], [1]], [1, 3]),
        (linear.Custom(np.tanh), [[1, 1]], 2.5),
        (linear.Hadamard(), [[1, 2]], -1),
        (linear.Hadamard(3), [[1, 2, 1], [1, 0, -1]], [1, 2]),
    ],
)
def test_infeasible_problems_say_so(rho, A, y):
    with pytest.raises(InputError, match="infeasible"):
        linear.limit(A, y, rho, 0.1)


def test_barely_feasible_tanh():
    assert_close(linear.limit([[1, 1]], 2 - 2e-8, linear.Tanh(), 0), [1 - 1e-8] * 2, 1e-12)


@pytest.mark.parametrize("call", [linear.limit, lambda *given: linear.flow(*given, [1e-6])])
def test_a_wide_matrix_is_not_copied(call):
    A, y, _ = problem(100, 80_000)
    tracemalloc.start()
    call(A, y, linear.Sinh(), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * A.nbytes


def hinge(power):
    return linear.Loss(lambda z, y: np.maximum(1 - y * z, 0) ** power)


def end_of_descent(A, y, rho, start, force, steps=4000, step=5e-3):
    """Fourth-order Runge–Kutta steps on the parameters, with the force written out by hand."""

    def velocity(w):
        return -rho.derivative(w) * (force(A @ rho(w)) @ A)

    w = rho.inverse(np.full(A.shape[1], start))
    for _ in range(steps):
        a = velocity(w)
        b = velocity(w + step / 2 * a)
        c = velocity(w + step / 2 * b)
        w = w + step / 6 * (a + 2 * b + 2 * c + velocity(w + step * c))
    return rho(w)


def test_the_squared_hinge_ends_short_of_the_interpolant():
    A, y = np.array([[1.0, 0, 0.5], [3, 1, 1], [0, -1, 1]]), np.array([1.0, 1, -1])
    expected = end_of_descent(A, y, linear.Sinh(), 0.0, lambda z: -2 * y * np.maximum(1 - y * z, 0))
    assert_close(linear.limit(A, y, linear.Sinh(), 0, loss=hinge(2)), expected, 1e-5)
    assert np.abs(linear.limit(A, y, linear.Sinh(), 0) - expected).max() > 0.5


@pytest.mark.parametrize("power", [1.5, 2, 3])
@pytest.mark.parametrize("shape", [(6, 15), (15, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_one_sided_losses_end_where_their_flows_do(power, shape, seed):
    A = problem(*shape, seed)[0] + 1
    y = np.where(np.arange(shape[0]) % 3, 1.0, -1.0)
    model = (A, y, linear.SignedHadamard(2, 0.1), 0)
    end = linear.flow(*model, [1e12], loss=hinge(power), tolerance=1e-9).weights[-1]
    assert_close(linear.limit(*model, loss=hinge(power)), end, 3e-6)


@pytest.mark.parametrize(
    ("model", "start", "end"),
    [
        ({"loss": linear.Loss(lambda z, y: np.maximum(abs(z - y) - 1e-4, 0) ** 2)}, 0, 1 - 1e-4),
        ({"loss": linear.Loss(lambda z, y: np.minimum((z - y) ** 2, 4))}, 5, 5),
        ({"loss": linear.Loss(lambda z, y: np.minimum((z - y) ** 2, 4))}, 2, 1),
        ({"loss": linear.Loss(lambda z, y: 1 - np.cos(z - y))}, 6, 1 + 2 * np.pi),
        ({"loss": linear.Loss(lambda z, y: (z - y) ** 10)}, 0, 1),
        (
            {"link": linear.Link(lambda v: 2 * np.sin(v), inverse=lambda y: np.arcsin(y / 2))},
            3,
            5 * np.pi / 6,
        ),
        ({"link": linear.Link(lambda v: np.maximum(v, 0))}, -3, -3),
    ],
    ids=["dead zone", "plateau", "off the plateau", "second well", "flat", "periodic link", "relu"],
)
def test_own_losses_and_links_end_at_their_own_rest_points(model, start, end):
    assert linear.limit([[1]], 1, linear.Identity(), start, **model) == pytest.approx(end, abs=1e-7)


def test_a_line_of_best_fits_is_entered_at_its_near_end():
    huber = linear.Loss(lambda z, y: np.where(abs(z - y) < 1, (z - y) ** 2, 2 * abs(z - y) - 1))
    ends = [
        linear.limit([[1], [1]], [0, 10], linear.Identity(), s, loss=huber) for s in (-5, 4, 20)
    ]
    assert np.ravel(ends) == pytest.approx([1, 4, 9], abs=1e-6)


def test_a_flow_that_runs_off_has_no_limit():
    fading = linear.Loss(lambda z, y: (z - y) ** 2 * np.exp(-((z - y) ** 2)))
    with pytest.raises(InputError, match="no limit"):
        linear.limit([[1]], 1, linear.Identity(), 3, loss=fading)


def test_own_convex_losses_keep_the_precision_of_the_projection():
    A, y, _ = problem()
    norm = linear.Loss(
        lambda z, y: np.linalg.norm(z - y) ** 1.5,
        lambda z, y: 1.5 * (z - y) / np.linalg.norm(z - y) ** 0.5,
    )
    for loss in norm, linear.Loss(lambda z, y: np.cosh(z - y) - 1):
        assert_optimal(A, y, linear.Sinh(), 0, linear.limit(A, y, linear.Sinh(), 0, loss=loss))


@pytest.mark.parametrize("width", [0.01, 0.3, 3])
def test_a_loss_that_ignores_small_residuals_stops_at_their_edge(width):
    tube = linear.Loss(lambda z, y: np.maximum(np.abs(z - y) - width, 0) ** 2)
    A, y, end = [[1, 1]], [2], [max(2 - width, 0) / 2] * 2
    assert linear.limit(A, y, linear.Sinh(), 0, loss=tube) == pytest.approx(end, abs=1e-5)
    path = linear.flow(A, y, linear.Sinh(), 0, [100], loss=tube)
    assert path.weights[-1] == pytest.approx(end, abs=1e-5)
