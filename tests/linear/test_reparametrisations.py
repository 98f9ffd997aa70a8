import math

import numpy as np
import pytest
from linear.linear_cases import ALL, assert_close, each
from scipy import special

from rhoflow import linear
from rhoflow.errors import InputError
from rhoflow.linear.numerics import autodiff

POSITIVE = np.linspace(0.05, 0.9, 8)
SIGNED = np.array([-3, -0.7, -1e-3, -1e-9, 1e-12, 1e-4, 0.4, 2.5])


def slope(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


@each(ALL)
def test_h_and_H_follow_from_the_map(rho):
    w = rho.inverse(POSITIVE)
    np.testing.assert_allclose(rho(w), POSITIVE, rtol=1e-12)
    np.testing.assert_allclose(rho.h_inverse(rho.h(POSITIVE)), POSITIVE, rtol=1e-12)
    np.testing.assert_allclose(slope(rho.H, POSITIVE), rho.h(POSITIVE), rtol=1e-7)
    np.testing.assert_allclose(slope(rho.h, POSITIVE) * rho.mobility(POSITIVE), 1, rtol=1e-7)
    along = rho.derivative(w)
    np.testing.assert_allclose(
        slope(lambda t: rho(w + t * along), 0.0), rho.mobility(POSITIVE), rtol=1e-7
    )


@each(ALL)
def test_bregman_divergence_obeys_the_three_point_identity(rho):
    a, b, c = np.random.default_rng(1).uniform(0.05, 0.9, (3, 8))
    assert rho.bregman(a, a) == 0 < rho.bregman(a, b)
    gap = rho.bregman(a, b) + rho.bregman(b, c) - rho.bregman(a, c)
    assert gap == pytest.approx((rho.h(c) - rho.h(b)) @ (a - b), abs=1e-12)
    assert rho.potential([a, b]) == pytest.approx([rho.H(a).sum(), rho.H(b).sum()])


def test_divergences_extend_to_the_boundary():
    assert linear.Hadamard().bregman(0, 2) == pytest.approx(0.5)
    assert linear.Tanh().bregman(1, 0) == np.inf
    with pytest.raises(InputError, match="range of Tanh"):
        linear.Tanh().potential([2.0])


def test_tabulated_tanh_inverse_is_accurate_to_rounding():
    weights = np.r_[np.tanh(np.linspace(-17, 17, 20_000)), 1e-200]
    rho = linear.Tanh()
    np.testing.assert_allclose(rho.h_inverse(rho.h(weights)), weights, rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "known", "points"),
    [
        (np.sinh, linear.Sinh(), SIGNED * 100),
        (np.tanh, linear.Tanh(), SIGNED / 3.01),
        (lambda w: -np.sinh(w), linear.Sinh(), SIGNED),
        (lambda w: np.sign(w) * np.abs(w) ** (2 / 1.5), linear.Power(1.5), SIGNED),
        (lambda w: np.sign(w) * np.abs(w) ** (2 / 1.05), linear.Power(1.05), SIGNED),
    ],
)
def test_custom_maps_recover_the_closed_forms(function, known, points):
    rho = linear.Custom(function)
    np.testing.assert_allclose(rho.h(points), known.h(points), rtol=1e-10)
    np.testing.assert_allclose(rho.H(points), known.H(points), rtol=1e-10)
    np.testing.assert_allclose(rho.h_inverse(known.h(points)), points, rtol=1e-10)


def test_custom_maps_on_an_interval():
    cube = linear.Custom(lambda w: w**3, domain=(0, np.inf))
    expected = linear.Hadamard(3).bregman(POSITIVE, 1e-3)
    assert cube.bregman(POSITIVE, 1e-3) == pytest.approx(expected, rel=1e-11)
    tan = linear.Custom(np.tan, domain=(-np.pi / 2, np.pi / 2))
    expected = (np.arctan(SIGNED) + SIGNED / (1 + SIGNED**2)) / 2
    np.testing.assert_allclose(tan.h(SIGNED), expected, rtol=1e-11)


def test_a_given_derivative_may_be_noisy_in_the_tails():
    rho = linear.Custom(np.vectorize(math.tanh), lambda w: 1 - np.tanh(w) ** 2)
    np.testing.assert_allclose(rho.h(POSITIVE), linear.Tanh().h(POSITIVE), rtol=1e-11)


@pytest.mark.parametrize("point", [1.0, 0.37])
def test_a_stationary_point_away_from_zero_must_be_listed(point):
    def shifted(w):
        return linear.Power(1.5)(w - point)

    with pytest.raises(InputError, match=f"near {point:g}.*singular"):
        linear.Custom(shifted)
    rho = linear.Custom(shifted, singular=[point])
    expected = linear.Power(1.5).bregman(SIGNED, 0.1)
    assert rho.bregman(SIGNED, 0.1) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("regulariser", "options", "known", "points"),
    [
        (lambda z: z * np.arctan(z) - np.log1p(z**2) / 2, {}, linear.Sinh(), SIGNED),
        (lambda z: z * np.arctanh(z) / 2, {"domain": (-1, 1)}, linear.Tanh(), SIGNED),
        (lambda z: 0.75 * np.abs(z) ** 1.5, {}, linear.Power(1.5), SIGNED),
    ],
)
def test_design_in_reverse_recovers_the_papers_maps(regulariser, options, known, points):
    rho = linear.FromRegulariser(regulariser, **options)
    np.testing.assert_allclose(rho(points), known(points), rtol=1e-10)
    np.testing.assert_allclose(rho.derivative(points), known.derivative(points), rtol=1e-9)


def test_round_trip_from_regulariser_to_map_and_back():
    def elastic(z):
        return np.abs(z) ** 1.3 + z**2

    designed = linear.FromRegulariser(elastic)
    back = linear.Custom(designed, designed.derivative, domain=(-20, 20))
    np.testing.assert_allclose(back.H(SIGNED), elastic(SIGNED), rtol=1e-9)


def test_descent_on_a_designed_map_minimises_its_regulariser():
    A, y = np.array([[1, 2, 0, -1], [0, 1, 3, 1]]) / 3, [1, -0.5]
    rho = linear.FromRegulariser(np.cosh)
    end = linear.gradient_descent(A, y, rho, 0, [11], step=0.02).weights[-1]
    assert_close(A @ end, y, 1e-4)
    gradient = np.sinh(end)
    assert_close(np.linalg.pinv(A) @ A @ gradient, gradient, 2e-3)


def test_entropy_designs_the_square():
    rho = linear.FromRegulariser(lambda z: (z * np.log(z) - z) / 4, domain=(0, np.inf))
    np.testing.assert_allclose(rho(POSITIVE - 1), POSITIVE**2, rtol=1e-11)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: linear.Custom(np.sin), "monotone"),
        (lambda: linear.Custom(np.square), "monotone"),
        (lambda: linear.Custom(lambda w: w**3), "no flow can cross 0"),
        (lambda: linear.Custom(math.sinh), "NumPy array"),
        (lambda: linear.Custom("sinh"), "NumPy array"),
        (lambda: linear.Custom(special.ndtr), "pass its derivative"),
        (lambda: linear.Custom(np.sinh, domain=(1, 0)), "domain"),
        (lambda: linear.FromRegulariser(np.abs), "strictly convex"),
        (lambda: linear.FromRegulariser(np.cos), "strictly convex"),
        (lambda: linear.FromRegulariser(lambda z: -(z**2)), "concave"),
        (lambda: linear.FromRegulariser(lambda z: np.abs(z) + z**2), "kink"),
        (lambda: linear.FromRegulariser(lambda z: np.abs(z - 0.3) + z**2), "kink"),
        (lambda: linear.Custom(lambda w: w + np.sign(w)), "jump"),
    ],
)
def test_unusable_functions_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("ufunc", autodiff.PARTIALS, ids=lambda ufunc: ufunc.__name__)
def test_automatic_derivatives_match_differences(ufunc):
    def function(x):
        return np.where(x > 0.5, 2, x) * ufunc(
            *[x + 2 * (ufunc is np.arccosh), 0.4 + x**2 / 2][: ufunc.nin]
        )

    first = autodiff.differentiate(function)
    assert_close(first(POSITIVE), slope(function, POSITIVE), 1e-8)
    assert_close(autodiff.differentiate(first)(POSITIVE) + 1, slope(first, POSITIVE) + 1, 1e-7)
