import numpy as np
import pytest
from linear.linear_cases import BUILT_IN, assert_close, each, problem
from scipy import sparse

from rhoflow import linear
from rhoflow.errors import InputError


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_small_batches_follow_the_flow_and_a_full_one_is_plain_descent(kind):
    A, y, _ = problem(6)
    model = (kind(A), y, linear.Sinh(), 0, [0.05])

    def end(**options):
        return linear.gradient_descent(*model, step=1e-4, **options).weights[-1]

    assert_close(end(batch=6), end(), 1e-12)
    assert_close(end(batch=2), linear.flow(*model).weights[-1], 0.1)
    assert (end(batch=2) == end(batch=2)).all() and (end(batch=2) != end(batch=2, seed=1)).all()


@pytest.mark.parametrize("batch", [None, 1])
def test_label_noise_gives_the_exact_stationary_variance(batch):
    # w ← w − 0.5 (w − the mean of the batch's noise)
    times = np.arange(1, 4001) / 8
    path = linear.gradient_descent(
        [[1], [1]], [0, 0], linear.Identity(), 0, times, step=1 / 8, batch=batch, label_noise=3
    )
    assert path.weights.var() == pytest.approx(3 / (batch or 2), rel=0.1)


@each(BUILT_IN)
def test_parameters_give_the_weights(rho):
    model = (*problem()[:2], rho, 0.3, [0.05, 0.1])
    for path in linear.flow(*model), linear.gradient_descent(*model, step=0.01, batch=2):
        assert_close(rho(path.parameters), path.weights, 1e-12)


def test_the_flow_conserves_uv_and_descent_shrinks_it():
    model = ([[1]], 1, linear.SignedHadamard(2, 0.25), 0, [0.1])
    u, v = linear.flow(*model).parameters
    assert u * v == pytest.approx(0.25) and u[1] > u[0]
    u, v = linear.gradient_descent(*model, step=0.1).parameters
    assert [u[1, 0], v[1, 0]] == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "at least 1"),
        ({"batch": 3}, "more than the 2 rows"),
        ({"label_noise": -1}, "label_noise must be at least 0"),
        ({"label_noise": 1, "loss": linear.LogisticLoss()}, "spoil the labels"),
        (
            {
                "batch": 1,
                "loss": linear.Loss(
                    lambda z, y: sum(z - y) ** 2 + sum((z - y) ** 2),
                    lambda z, y: 2 * (sum(z - y) + z - y),
                ),
            },
            "couples",
        ),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        linear.gradient_descent(np.eye(2), [1, -1], linear.Sinh(), 0, [1], step=0.1, **options)
