import numpy as np
import pytest
from linear.linear_cases import ALL, BUILT_IN, assert_close, each, problem
from matplotlib.figure import Figure
from scipy import optimize, sparse
from scipy.integrate import BDF, solve_ivp

from rhoflow import linear
from rhoflow.errors import SolverError
from rhoflow.linear.flows import integrator
from rhoflow.linear.links import LINKS
from rhoflow.linear.problem import Problem

METRIC = np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2]])
CUBIC = linear.Link(lambda v: -v - v**3)
LOSSES = {
    "q-1.5": linear.PowerLoss(1.5),
    "q-3": linear.PowerLoss(3),
    "cosh": linear.Loss(lambda z, y: np.cosh(z - y) - 1),
    "own-sharp": linear.Loss(lambda z, y: np.abs(z - y) ** 1.3 + (z - y) ** 2),
    "coupled": linear.Loss(
        lambda z, y: (z - y) @ METRIC @ (z - y), lambda z, y: 2 * METRIC @ (z - y)
    ),
}


def integrate_directly(A, rho, start, times, force):
    """w′ = −∇L(w) as the paper writes it, given the gradient of L in the outputs."""
    first = rho.inverse(np.full(A.shape[1], start))

    def velocity(t, flat):
        w = flat.reshape(first.shape)
        return -(rho.derivative(w) * (A.T @ force(A @ rho(w)))).ravel()

    span = (0, times[-1])
    result = solve_ivp(velocity, span, first.ravel(), "DOP853", times, rtol=1e-12, atol=1e-14)
    return np.array([rho(flat.reshape(first.shape)) for flat in result.y.T])


@each(ALL)
def test_dual_form_agrees_with_direct_integration(rho):
    A, y, _ = problem()
    times = [0.01, 0.05, 0.2]
    expected = integrate_directly(A, rho, 0.3, times, lambda v: 2 * (v - y))
    assert_close(linear.flow(A, y, rho, 0.3, times).weights[1:], expected, 3e-7)


@pytest.mark.parametrize("q", [1.3, 2, 3])
def test_links_and_losses_agree_with_direct_integration(q):
    A, outputs, _ = problem()
    y, times = np.exp(outputs), [0.02, 0.1, 0.2]

    def force(v):
        return np.exp(v) * q * np.sign(np.exp(v) - y) * np.abs(np.exp(v) - y) ** (q - 1)

    expected = integrate_directly(A, linear.Sinh(), 0.0, times, force)
    result = linear.flow(A, y, linear.Sinh(), 0, times, link="exp", loss=linear.PowerLoss(q))
    assert_close(result.weights[1:], expected, 3e-7)


@pytest.mark.parametrize("shape", [(30, 200), (200, 30), (5, 5)])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_error_follows_the_tolerance_on_the_exact_linear_flow(shape, tolerance):
    A, y, _ = problem(*shape)
    times = np.geomspace(1e-3, 100, 11)
    U, values, V = np.linalg.svd(A, full_matrices=False)
    exact = -np.expm1(-2 * np.outer(times, values**2)) * (y @ U / values) @ V
    weights = linear.flow(A, y, linear.Identity(), 0, times, tolerance=tolerance).weights[1:]
    assert_close(weights, exact, tolerance)


def test_linearised_corrections_keep_the_accuracy_on_a_nonlinear_flow():
    A, y, _ = problem(30, 200)
    rho, times = linear.SignedHadamard(2, 1e-6), np.linspace(0.002, 0.05, 8)
    expected = integrate_directly(A, rho, 0.0, times, lambda v: 2 * (v - y))
    assert_close(linear.flow(A, y, rho, 0, times).weights[1:], expected, 1e-6)


def test_a_weight_passes_through_zero_at_the_exact_time():
    # For p = 1.5, s = sign(w̃)√|w̃| obeys s′ = −(16/9)(s|s| + 1).
    times = np.linspace(0.1, 2, 20)
    phase = np.pi / 4 - 16 / 9 * times
    s = np.where(phase > 0, np.tan(phase), np.tanh(phase))
    weights = linear.flow([[1]], -1, linear.Power(1.5), 1, times).weights[1:, 0]
    assert_close(weights, s * np.abs(s), 1e-7)


def assert_ends_at_limit(A, y, rho, start, end=1e9, **model):
    weights = linear.flow(A, y, rho, start, [end], tolerance=1e-4, **model).weights[-1]
    assert_close(weights, linear.limit(A, y, rho, start, **model), 1e-7)


@each(ALL)
@pytest.mark.parametrize("loss", [linear.SquaredLoss(), LOSSES["q-1.5"]], ids=str)
def test_every_reparametrisation_ends_at_its_limit(rho, loss):
    assert_ends_at_limit(*problem(2)[:2], rho, 0.05, loss=loss)


@pytest.mark.parametrize("loss", [None, *LOSSES.values()], ids=["squared", *LOSSES])
@pytest.mark.parametrize("link", [*LINKS.values(), CUBIC], ids=[*LINKS, "own"])
def test_every_link_and_loss_ends_at_the_same_limit(link, loss):
    A, outputs, _ = problem()
    A, outputs, rho = A / 3, outputs / 3, linear.Power(1.5)
    y = link.function(outputs)
    # Only a cubic loss is too flat at its minimum to damp the integration error.
    tolerance = 1e-7 if loss is LOSSES["q-3"] else 1e-4
    end = linear.flow(A, y, rho, 0.01, [1e10], link=link, loss=loss, tolerance=tolerance).weights[
        -1
    ]
    assert_close(end, linear.limit(A, outputs, rho, 0.01), 1e-7)
    assert_close(end, linear.limit(A, y, rho, 0.01, link=link, loss=loss), 1e-7)


@pytest.mark.parametrize("q", [1.5, 2, 3])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(4, 7), (7, 4)])
def test_rank_deficient_inconsistent_flows_end_at_their_limit(q, kind, shape):
    rng = np.random.default_rng(4)
    A = kind(rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])))
    y = rng.normal(size=shape[0])
    assert_ends_at_limit(A, y, linear.Sinh(), 0, end=1e12, loss=linear.PowerLoss(q))


@pytest.mark.parametrize("size", [1e-9, 1e3])
def test_small_and_large_data(size):
    A, y, _ = problem()
    assert_ends_at_limit(A, size * y, linear.Sinh(), 0)


def test_hadamard_flow_solves_non_negative_least_squares():
    A = np.abs(problem(10, 6)[0])
    y = A @ [1, -1, 2, -0.5, 0.5, 1]
    end = linear.flow(A, y, linear.Hadamard(), 1e-3, [1e4]).weights[-1]
    assert_close(end, optimize.nnls(A, y)[0], 1e-7)


def test_figure_1a_stops_when_its_loss_vanishes():
    rho = linear.Power(1.2)
    result = linear.flow([[-0.7, 1]], 2, rho, rho(1e-4), [1, 2, 1e9], loss=linear.PowerLoss(1.1))
    assert result.stopped_at == pytest.approx(1.7133692, abs=1e-7)
    assert result.weights[-1] == pytest.approx([-0.18611210, 1.86972153], abs=1e-8)
    assert result.loss[1] > 0.1 and result.loss[2] == result.loss[3] < 1e-9
    assert "stopped at t = 1.71337" in repr(result)


@pytest.mark.parametrize("q", [1.1, 1.5])
def test_residuals_vanish_one_by_one_at_their_exact_times(q):
    y, times = np.array([0.3, -1, 2]), np.linspace(0.25, 2.5, 10)
    result = linear.flow(np.eye(3), y, linear.Identity(), 0, times, loss=linear.PowerLoss(q))
    left = np.maximum(np.abs(y) ** (2 - q) - q * (2 - q) * times[:, None], 0) ** (1 / (2 - q))
    assert_close(result.weights[1:], y - np.sign(y) * left, 3e-7)
    assert result.stopped_at == pytest.approx(2 ** (2 - q) / (q * (2 - q)), rel=1e-6)


@pytest.mark.parametrize(("shape", "q"), [((12, 30), 1.01), ((12, 4), 1.1)])
def test_coupled_residuals_slide_along_zero_as_descent_does(shape, q):
    A, y, _ = problem(*shape)
    model = (A, y, linear.Power(1.5), 1e-2)
    result = linear.flow(*model, [0.03, 10], loss=linear.PowerLoss(q), tolerance=1e-5)
    descent = linear.gradient_descent(*model, [0.03], loss=linear.PowerLoss(q), step=5e-6)
    assert_close(result.weights[1], descent.weights[1], 1e-3)
    assert_close(result.weights[2], linear.limit(*model), 1e-8)
    assert 0.03 < result.stopped_at < 10


@pytest.mark.parametrize("q", [1.5, 2])
@pytest.mark.parametrize("start", [0, 0.5])
def test_a_start_that_fits_stays(q, start):
    result = linear.flow(
        [[1, 1]], 2 * start, linear.Sinh(), start, [1, 1e9], loss=linear.PowerLoss(q)
    )
    np.testing.assert_allclose(result.weights, start, atol=1e-15)


def test_failures_raise(monkeypatch):
    A, y, _ = problem()
    with pytest.raises(SolverError, match="rounding"):
        linear.flow(A, 1e12 * y, linear.Sinh(), 0, [1])
    with pytest.raises(SolverError, match="diverged at step"):
        linear.gradient_descent(A, y, linear.Sinh(), 0, [100], step=1)
    with pytest.raises(SolverError):
        linear.flow([[1]], 1, linear.Sinh(), 800, [1], link="exp")
    monkeypatch.setattr(integrator, "_MOST_STEPS", 5)
    with pytest.raises(SolverError, match="failed at t = "):
        linear.flow(A, y, linear.Sinh(), 0, [1])


@each(BUILT_IN)
def test_gradient_descent_tends_to_the_flow_at_first_order(rho):
    model = (*problem()[:2], rho, 0.3, [0.1])
    exact = linear.flow(*model).weights
    errors = [
        np.abs(linear.gradient_descent(*model, step=step).weights - exact).max()
        for step in (1e-3, 5e-4)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(1, abs=0.05)


def test_gradient_descent_reports_the_times_of_its_iterates():
    result = linear.gradient_descent([[1]], 1, linear.Identity(), 0, [0.11, 0.29], step=0.1)
    assert result.times == pytest.approx([0, 0.1, 0.3])
    assert result.weights[:, 0] == pytest.approx([0, 0.2, 1 - 0.8**3])


@pytest.mark.parametrize("save", [[0.1, 1], [0, 0.1, 1]])
def test_trajectory_has_a_row_for_zero_and_each_saved_time(save):
    A, y, _ = problem()
    result = linear.flow(A, y, linear.Identity(), start=0.5, save=save)
    assert result.times.tolist() == [0, 0.1, 1]
    assert result.weights[0].tolist() == [0.5] * 8
    assert result.loss == pytest.approx(((result.weights @ A.T - y) ** 2).sum(axis=1))
    assert result.bregman == pytest.approx(((result.weights - 0.5) ** 2).sum(axis=1) / 2)
    assert repr(result).startswith("Trajectory(Identity(), 8 weights at 3 times from 0 to 1, loss")


def test_plot_draws_each_weight():
    result = linear.flow(*problem()[:2], linear.Sinh(), 0, np.geomspace(1e-3, 10, 9))
    ax = result.plot(Figure().subplots())
    drawn = sorted(line.get_ydata()[-1] for line in ax.lines)
    assert drawn == sorted(result.weights[-1])
    assert ax.get_xscale() == "symlog" and "time" in ax.get_xlabel()


def test_the_stiff_fallback_agrees_and_comes_to_rest():
    A, y, _ = problem()
    rho, times = linear.Power(1.5), np.array([0.1, 1, 1e9])
    stiff = integrator.Integrator(Problem(A, y, rho, 0.01), 1e-7)
    stiff._method = BDF
    assert_close(stiff.run(times), linear.flow(A, y, rho, 0.01, times).weights[1:], 3e-7)


def test_a_flow_comes_to_rest_where_some_rows_of_the_loss_are_concave():
    rng = np.random.default_rng(1)
    A = rng.normal(size=(20, 4))
    y, wells = np.sign(A @ rng.normal(size=4)), linear.Loss(lambda z, y: (z**2 - y**2) ** 2)
    z = A @ linear.flow(A, y, linear.Power(1.2), 1e-4, [1e14], loss=wells).weights[-1]
    assert (3 * z**2 < 1).any()
    np.testing.assert_allclose((z * (z**2 - 1)) @ A, 0, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 2), (5, 5), (12, 4)])
def test_a_very_flat_loss_is_followed_to_its_end(shape):
    A, y, _ = problem(*shape)
    assert_ends_at_limit(A, y, linear.Power(1.8), 0.01, end=1e60, loss=linear.PowerLoss(6))


def test_only_a_loss_that_reaches_zero_has_a_stopping_time():
    model = ([[1]], 1, linear.Identity(), -3, [10])
    hinge = linear.Loss(lambda z, y: np.maximum(1 - y * z, 0) ** 1.5)
    capped = linear.Loss(lambda z, y: np.minimum(abs(z - y), 2) ** 1.5)
    assert linear.flow(*model, loss=hinge).stopped_at == pytest.approx(8 / 3, rel=1e-5)
    assert linear.flow(*model, loss=capped).stopped_at is None
