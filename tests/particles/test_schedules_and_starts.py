import math

import numpy as np
import pytest
from scipy import stats

import rhoflow as rf
from rhoflow.particles.ensemble.clock import Clock

WIDE = rf.Box([(-5, 5)] * 100)


def drawn(domain, start, count, **options):
    flow = rf.GradientFlow(domain, rf.Entropy(0))
    return rf.langevin(flow, start, [1], particles=count, step=1, **options).particles(t=0)


@pytest.mark.parametrize("step", ["1e-6/(1 + t)", lambda t: 1e-6 / math.fsum([1, t])])
def test_a_falling_step_takes_the_right_number_of_steps_in_few_stages(step):
    clock, times = Clock(step, 0, 3), np.array([0.5, 3])
    steps = clock.nearest_steps(times)
    assert steps == pytest.approx(1e6 * (times + times**2 / 2), rel=1e-4)
    assert clock.time_of(steps) == pytest.approx(times, abs=1e-6)
    assert len(stages := list(clock.stages(0, steps[-1]))) < 200
    assert stages == list(Clock(step, 0, 10).stages(0, steps[-1]))


@pytest.mark.parametrize(
    ("step", "tau", "message"),
    [
        ("0.1*(t < 0.5)", 0, "step at t = 0.5 must be greater"),
        ("1/(10 + k)**2", 0, "would take more than"),
        (0.1, "0.25 - t", "tau at t = 0.3 must be at least 0"),
        ("x", 0, "it may use t, k"),
    ],
)
def test_bad_schedules_are_named(step, tau, message):
    with pytest.raises(rf.InputError, match=message):
        Clock(step, tau, 2)


def test_langevin_follows_a_temperature_and_a_step():
    flow = rf.GradientFlow(rf.Box([(-9, 9)]), rf.Potential("x**2/2"))
    options = {"particles": 20_000, "step": "0.002*(1 + t)", "tau": lambda t: 0.5 * np.exp(-t)}
    runs = rf.langevin(flow, rf.Gaussian(0, 0.5), [1], **options)
    variance = np.exp(-1) - 0.75 * np.exp(-2)
    assert 2 * runs.potential_energy[:, 0] == pytest.approx([0.25, variance], rel=0.03)


def test_clouds_keep_their_order_and_their_weights():
    points, box = np.random.default_rng(0).random((50, 2)), rf.Box([(0, 1)] * 2)
    assert np.array_equal(drawn(box, rf.Cloud(points), 50), points)
    weighted = drawn(box, rf.Cloud(points[:2], [1, 3]), 40)
    assert np.array_equal(weighted, points[:2].repeat([10, 30], axis=0))
    with pytest.raises(rf.InputError, match=r"50 point\(s\) outside"):
        drawn(box, rf.Cloud(points + 1), 50)
    with pytest.raises(rf.InputError, match="1D, but the domain is 2D"):
        drawn(box, rf.Cloud([0.5]), 50)


def test_each_replica_continues_its_own_in_an_earlier_run():
    net, options = rf.BumpNetwork(rf.Box([(-1, 1)]), "2 + x", delta=0.2), {"neurons": 30}
    first = rf.sgd(net, rf.Gaussian(0, 2), [0.1], step=1e-3, replicas=2, **options)
    assert 0.7 < np.abs(first.positions[0]).max() < 0.8
    second = rf.sgd(net, first, [0.1], step=1e-3, replicas=3, **options)
    assert np.array_equal(second.positions[0], first.positions[-1, [0, 1, 0]])


def test_a_gaussian_is_cut_off_at_the_walls():
    points = drawn(rf.Box([(0.5, 1)] * 40), rf.Gaussian(0, 0.2), 100)
    assert stats.kstest(points.ravel(), stats.truncnorm(2.5, 5, scale=0.2).cdf).pvalue > 1e-3
    assert np.linalg.norm(drawn(rf.Ball([0, 0], 1), rf.Gaussian(), 500), axis=1).max() <= 1
    with pytest.raises(rf.InputError, match="lies outside"):
        drawn(rf.Ball([0, 0], 1), rf.Sphere(0, 2), 5)


def radii(points):
    return np.linalg.norm(points, axis=1)


@pytest.mark.parametrize(
    ("domain", "density", "statistic", "law"),
    [
        (WIDE, "exp(-2*r**2)", np.ravel, stats.norm(0, 0.5)),
        (rf.Box([(-5, 5)] * 30), "exp(-20*r)", radii, stats.gamma(30, scale=1 / 20)),
        (
            rf.Box([(-5, 5)] * 40),
            "exp(-2*r**2 - 2*x*y + 6*x)",
            lambda p: p[:, 0],
            stats.norm(2, 3**-0.5),
        ),
        (rf.Ball([0] * 60, 9), "exp(-2*r**2)", radii, stats.chi(60, scale=0.5)),
        (
            rf.Box([(-5, 5)] * 20),
            lambda x: np.exp(-5 * abs(x - 1).sum(0)),
            np.ravel,
            stats.laplace(1, 0.2),
        ),
    ],
)
def test_narrow_densities_in_many_dimensions(domain, density, statistic, law):
    assert stats.kstest(statistic(drawn(domain, density, 1000)), law.cdf).pvalue > 1e-3
