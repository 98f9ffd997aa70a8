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
