"""Birth and death, for the PDE and for particles."""

import numpy as np
import pytest
from solving import l1_error, solve

import rhoflow as rf
from rhoflow.particles.ensemble.renewal import parents

WIDE = rf.Box([(-7, 5)])


def gaussian(mean, variance):
    return lambda at: (
        np.exp(-((at[:, 0] - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    )


def test_a_gaussian_on_a_slope_keeps_its_variance_and_gains_speed():
    flow = rf.GradientFlow(WIDE, rf.Potential("x"), birth_death=2)
    columns = solve(flow, "exp(-2*x**2)", [1], mass=1).diagnostics
    assert columns["mean_x"][-1] == pytest.approx(-1.5, abs=5e-4)
    assert columns["variance"][-1] == pytest.approx(0.25, rel=1e-3)
    assert columns["dissipation"] == pytest.approx(1.5, rel=1e-2)


def moments(t, tau, alpha):
    """Of a Gaussian in V = x²/2, from the mean 1 and the variance 1/4."""
    from scipy.integrate import solve_ivp

    def rates(t, state):
        mean, variance = state
        return [-mean * (1 + alpha * variance), (tau - variance) * (2 + alpha * variance)]

    return solve_ivp(rates, (0, t), [1, 0.25], rtol=1e-10).y[:, -1]


@pytest.mark.parametrize("method", ["explicit", "implicit"])
def test_a_gaussian_in_a_well_with_entropy(method):
    flow = rf.GradientFlow(WIDE, rf.Entropy(0.5) + rf.Potential("x**2/2"), birth_death=3)
    pde = solve(flow, "exp(-2*(x - 1)**2)", [0.5, 50], mass=1, tolerance=1e-4, method=method)
    for t in pde.times[1:]:
        assert l1_error(pde.density(t), gaussian(*moments(t, 0.5, 3))) < 1e-4


def test_mass_crosses_a_barrier_that_transport_cannot():
    energy = rf.Entropy(0.05) + rf.Potential("2*(x**2 - 1)**2")
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), energy, birth_death="20*(t > 1)")
    means = solve(flow, "exp(-20*(x - 1)**2) + 0.01*exp(-20*(x + 1)**2)", [1, 20]).diagnostics[
        "mean_x"
    ]
    assert means[1] > 0.95 and abs(means[2]) < 1e-3


def test_an_energy_with_a_ceiling_holds_births_below_it():
    energy = rf.InternalEnergy("0.1*(rho*log(rho) + (1 - rho)*log(1 - rho))") + rf.Potential("x")
    flow = rf.GradientFlow(rf.Box([(0, 1)]), energy, mobility="rho*(1 - rho)", birth_death=5)
    density = solve(flow, 0.5, [0.3, 20]).density()
    assert l1_error(density, lambda at: 1 / (1 + np.exp(10 * at[:, 0] - 5))) < 5e-4


def test_particles_on_a_slope_gain_the_same_speed():
    flow = rf.GradientFlow(WIDE, rf.Potential("x"), birth_death=2)
    points = rf.langevin(flow, "exp(-2*x**2)", [1], particles=20_000, step=0.01).particles(t=1)
    assert (points.mean(), points.var()) == pytest.approx((-1.5, 0.25), abs=0.015)


def test_noisy_particles_follow_the_gaussian():
    energy = rf.Entropy(0.5) + rf.Potential("x**2/2")
    flow = rf.GradientFlow(WIDE, energy, birth_death=3)
    runs = rf.langevin(flow, "exp(-2*(x - 1)**2)", [0.4], particles=6000, step=0.005, mass=1)
    points = runs.particles(t=0.4)
    assert (points.mean(), points.var()) == pytest.approx(moments(0.4, 0.5, 3), abs=0.03)


@pytest.mark.parametrize("tau", [0, 0.01])
def test_neurons_follow_their_pde(tau):
    start, means = "exp(-4*(x + 0.5)**2)", []
    for rate in 0, 6:
        net = rf.BumpNetwork(rf.Box([(-1, 1)]), "1.1 + x", delta=0.3, tau=tau, birth_death=rate)
        means.append(rf.solve(net, start, [0.5], h=0.02).diagnostics["mean_x"][-1])
    neurons = rf.sgd(net, start, [0.5], neurons=4000, step=2e-5).particles(t=0.5)
    assert abs(neurons.mean() - means[1]) < 0.1 * (means[1] - means[0])


def test_offspring_are_in_proportion_to_the_weights_and_few_die():
    generator, weights = np.random.default_rng(0), np.array([1.1, 0.2, 1.0, 2.3, 0.4])
    draws = np.array([parents(weights, generator) for _ in range(2000)])
    assert np.bincount(draws.ravel()) / 2000 == pytest.approx(weights, abs=0.04)
    assert (draws[:, [0, 2, 3]] == [0, 2, 3]).all()
