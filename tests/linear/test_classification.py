import numpy as np
import pytest
from linear.linear_cases import assert_close, problem
from scipy import optimize, sparse
from scipy.special import expit

from rhoflow import linear
from rhoflow.errors import InputError

LOSSES = pytest.mark.parametrize("loss", [linear.LogisticLoss(), linear.ExponentialLoss()], ids=str)


def separable(rows=6, columns=10, seed=0):
    A, outputs, _ = problem(rows, columns, seed)
    return A, np.sign(outputs)


@pytest.mark.parametrize("start", [-3, 0, 1])
def test_one_weight_follows_the_exact_solutions(start):
    times = np.geomspace(0.1, 1e100, 12)
    model = ([[-1]], -1, linear.Identity(), start, times)
    w = linear.flow(*model, loss=linear.ExponentialLoss()).weights[1:, 0]
    assert w == pytest.approx(np.log(np.exp(start) + times), rel=3e-6, abs=1e-6)
    path = linear.flow(*model, loss=linear.LogisticLoss())
    w = path.weights[1:, 0]
    assert w + np.exp(w) == pytest.approx(start + np.exp(start) + times, rel=3e-4, abs=1e-6)
    assert path.loss[1:] == pytest.approx(np.log1p(np.exp(-w)))


@LOSSES
@pytest.mark.parametrize(("rho", "p"), [(linear.Identity(), 2), (linear.Power(1.5), 1.5)])
@pytest.mark.parametrize("shape", [(6, 10), (20, 3)])
def test_the_weights_grow_along_the_widest_margin(loss, rho, p, shape):
    A, y = separable(*shape)
    early, late = linear.flow(A, y, rho, 0.01, [1e150, 1e200], loss=loss).weights[1:]
    growth = late - early
    # The weights grow like log t, so even now the direction is still settling.
    assert_close(growth / np.linalg.norm(growth, p), linear.max_margin(A, y, p), 0.02)


def test_a_diagonal_network_tends_to_the_widest_l1_margin():
    A, y = np.array([[4, 1, 1], [1, -4, 1]]), [1, -1]
    # Both margins are 17/8 here, and (5, 3)/8 of the rows bounds every other choice by that.
    widest = np.array([3, 5, 0]) / 8
    assert_close(linear.max_margin(A, y, 1), widest, 1e-9)
    rho = linear.SignedHadamard(2, 0.1)
    end = linear.flow(A, y, rho, 0, [1e200], loss=linear.LogisticLoss()).weights[-1]
    assert_close(end / np.abs(end).sum(), widest, 0.01)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("p", [1.2, 2])
@pytest.mark.parametrize("size", [1e-8, 1, 1e8])
def test_max_margin_agrees_with_the_primal_problem(kind, p, size):
    A, y = separable(12, 5)
    best = optimize.minimize(
        lambda w: np.sum(np.abs(w) ** p),
        np.ones(5),
        constraints=optimize.LinearConstraint(y[:, None] * A, 1),
        tol=1e-14,
    ).x
    assert_close(linear.max_margin(kind(size * A), y, p), best / np.linalg.norm(best, p), 1e-5)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_overlapping_classes_have_a_finite_limit(kind):
    A, y = separable(40, 3)
    y[:8] *= -1
    best = optimize.root(lambda w: (y * expit(-y * (A @ w))) @ A, np.zeros(3), tol=1e-13).x
    assert_close(linear.limit(kind(A), y, linear.Sinh(), 0, loss=linear.LogisticLoss()), best, 1e-8)
    with pytest.raises(InputError, match="no margin"):
        linear.max_margin(kind(A), y)


@LOSSES
@pytest.mark.parametrize("data", [separable(), ([[1, 0], [1, 0], [0, 1]], [1, -1, 1])])
def test_wholly_or_partly_separable_classes_have_no_limit(loss, data):
    with pytest.raises(InputError, match="no minimum"):
        linear.limit(*data, linear.Identity(), 0, loss=loss)


@LOSSES
def test_other_labels_and_links_are_refused(loss):
    with pytest.raises(InputError, match=r"labels of −1 and 1, but y\[1\] = 0"):
        linear.flow(np.eye(2), [1, 0], linear.Identity(), 0, [1], loss=loss)
    with pytest.raises(InputError, match="leave out the link"):
        linear.flow(np.eye(2), [1, -1], linear.Identity(), 0, [1], loss=loss, link="logistic")
