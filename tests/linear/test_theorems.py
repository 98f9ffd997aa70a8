import numpy as np
import pytest
from linear.linear_cases import BUILT_IN, assert_close, each, problem
from scipy import optimize

from rhoflow import linear
from rhoflow.errors import InputError

TIMES = np.geomspace(1e-3, 1, 12)


@pytest.mark.parametrize("p", [1.2, 1.5, 1.9])
def test_lp_bound_holds_and_closes_as_the_start_shrinks(p):
    for seed in range(4):
        A, y, _ = problem(seed=seed)
        least = np.linalg.norm(linear.lp_minimiser(A, y, p), p)
        for alpha in linear.lp_largest_start(A, y, p) * np.array([1, 1e-2, 1e-20]):
            norm = np.linalg.norm(linear.limit(A, y, linear.Power(p), alpha), p)
            bound = linear.lp_bound(A, y, p, alpha)
            assert least * (1 - 1e-12) <= norm <= bound * (1 + 1e-12)
        assert bound == pytest.approx(least, rel=1e-3)


def test_lp_bound_and_its_condition_on_a_solvable_case():
    A, y, least = [[1, 1]], 2, 2 ** (2 / 3)
    assert linear.lp_largest_start(A, y, 1.5) == pytest.approx(1 / 4)
    assert linear.lp_bound(A, y, 1.5, 0.01) == pytest.approx(1.4 * least)
    with pytest.raises(InputError, match=r"at most 0\.25"):
        linear.lp_bound(A, y, 1.5, 0.26)
    with pytest.raises(InputError, match="no weights fit"):
        linear.lp_bound([[1], [1]], [1, 2], 1.5, 0.01)


@each(BUILT_IN)
@pytest.mark.parametrize("q", [2, 3])
def test_loss_decays_like_one_over_t_and_solutions_come_nearer(rho, q):
    A, y, solution = problem()
    result = linear.flow(A, y, rho, 0.05, TIMES, loss=linear.PowerLoss(q))
    bound = linear.sublinear_rate_bound(result, linear.limit(A, y, rho, 0.05))
    assert 0.05 < (result.loss / bound).max() <= 1
    assert (bound <= linear.sublinear_rate_bound(result, solution)).all()
    assert (np.diff(result.bregman_to(solution)) <= 1e-10).all()


@pytest.mark.parametrize("rho", [linear.Sinh(), linear.Tanh()], ids=str)
def test_loss_decays_exponentially(rho):
    A, y, _ = problem()
    result = linear.flow(A, y, rho, 0, TIMES)
    bound = linear.linear_rate_bound(result, A, mobility=rho.mobility(result.weights).min())
    assert (result.loss <= bound).all() and bound[-1] < 0.1 * bound[0]


def test_the_exponential_rate_is_sharp_and_ignores_zero_singular_values():
    A = [[1, 0, 0], [1, 0, 0]]
    result = linear.flow(A, [1, 1], linear.Identity(), 0, TIMES)
    assert linear.linear_rate_bound(result, A, mobility=1) == pytest.approx(result.loss, rel=1e-5)


@pytest.mark.parametrize(
    ("rho", "g", "value"),
    [
        (linear.Sinh(), linear.g_sinh, 0.5 * np.arctan(0.5) - np.log(1.25) / 2),
        (linear.Tanh(), linear.g_tanh, np.log(3) / 4),
    ],
)
def test_trigonometric_flows_minimise_their_regulariser(rho, g, value):
    assert g([0.5, -0.5, 0]) == pytest.approx(2 * value)
    A, y, solution = problem()
    best = optimize.minimize(
        g,
        solution,
        constraints=optimize.LinearConstraint(A, y, y),
        bounds=[(-0.99, 0.99)] * 8,
        method="SLSQP",
        tol=1e-14,
    )
    assert_close(linear.flow(A, y, rho, 0, [1e3]).weights[-1], best.x, 1e-6)
