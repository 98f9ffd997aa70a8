"""Coefficients and potentials that depend on t."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from solving import l1_error

import rhoflow as rf

WIDE = rf.Box([(-5, 5)])
ANNEALED = rf.Entropy("0.3/log(e + t)") + rf.Potential("(x - sin(t))**2/2")


def annealed_moments(times):
    def rates(t, state):
        return [np.sin(t) - state[0], 0.6 / np.log(np.e + t) - 2 * state[1]]

    return solve_ivp(rates, (0, times[-1]), [1, 0.25], t_eval=times, rtol=1e-10, atol=1e-12).y


@pytest.mark.parametrize("method", ["auto", "explicit", "implicit"])
def test_a_gaussian_follows_a_moving_well_as_it_cools(method):
    flow = rf.GradientFlow(WIDE, ANNEALED)
    pde = rf.solve(flow, "exp(-2*(x - 1)**2)", [1, 4], mass=1, tolerance=1e-4, method=method)
    for t, mean, variance in zip(pde.times, *annealed_moments(pde.times), strict=True):
        peak = (2 * np.pi * variance) ** -0.5
        exact = peak * np.exp(-((pde.mesh_at(t).points[:, 0] - mean) ** 2) / (2 * variance))
        assert l1_error(pde.density(t), lambda _, exact=exact: exact) < 1e-4
    entropy = -0.3 / np.log(np.e + t) * np.log(2 * np.pi * np.e * variance) / 2
    energy = entropy + (variance + (mean - np.sin(t)) ** 2) / 2
    assert pde.diagnostics["free_energy"][-1] == pytest.approx(energy, abs=1e-4)
    record = pde.meshes[-1]
    assert record["energy_rise"] < 1e-13 and record["mass_drift"] < 1e-12


@pytest.mark.parametrize(
    ("changing", "steady"),
    [
        (rf.Entropy("0.2*t"), rf.Entropy(0.1)),
        (2 * rf.PorousMedium(3, "0.1*t"), rf.PorousMedium(3, 0.1)),
        (rf.InternalEnergy("0.2*t*rho**2"), rf.PorousMedium(2, 0.1)),
        (rf.Entropy("0.2*t") - rf.Poisson("2*t"), rf.Entropy(0.1) + rf.Poisson(-1)),
        (
            rf.Entropy("0.2*t") + rf.Interaction("t*(r**2 + x*xp) - exp(-r**2)*t/0.5"),
            rf.Entropy(0.1) + rf.Interaction("(r**2 + x*xp)/2 - exp(-r**2)"),
        ),
    ],
)
def test_a_factor_on_the_whole_energy_only_changes_the_clock(changing, steady):
    flows = [rf.GradientFlow(rf.Box([(0, 1)]), energy) for energy in (changing, steady)]
    given, known = (rf.solve(flow, "1 + cos(3*x)/2", [1], tolerance=1e-4) for flow in flows)
    assert l1_error(given.density(), known.density()) < 2e-4
    assert given.diagnostics["free_energy"][1] == pytest.approx(
        2 * known.diagnostics["free_energy"][1], abs=1e-4
    )


@pytest.mark.parametrize("shift", ["1.0*(8 < t < 8.2)", "exp(-(20*(t - 8))**2)"])
def test_long_steps_at_rest_do_not_miss_a_pulse(shift):
    flow = rf.GradientFlow(WIDE, rf.Entropy(0.5) + rf.Potential(f"(x - {shift})**2/2"))
    mean = rf.solve(flow, "exp(-x**2)", [9]).diagnostics["mean_x"][-1]
    exact = np.exp(0.2) - 1 if "<" in shift else np.sqrt(np.pi) / 20 * np.exp(1 / 1600)
    assert mean == pytest.approx(exact / np.e, abs=7e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rf.Entropy("1 - t"), "entropy at t = 1.* must be at least 0"),
        (lambda: rf.Entropy("t*x"), "x is unknown"),
        (lambda: rf.Entropy(1) - rf.Entropy("t"), "add up to at least 0, not .* at t = 1"),
        (lambda: rf.Interaction("exp(-t*r)"), "only through the coefficients"),
        (lambda: rf.InternalEnergy("(1 - t)*rho**2"), "not convex .* at t = 1"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(rf.InputError, match=message):
        rf.solve(rf.GradientFlow(rf.Box([(0, 1)]), build()), "1 + x", [2])


def test_particles_follow_the_moving_well_too():
    flow = rf.GradientFlow(WIDE, ANNEALED)
    points = rf.langevin(flow, "exp(-2*(x - 1)**2)", [3], particles=5000, step=0.01).particles(t=3)
    assert (points.mean(), points.var()) == pytest.approx(annealed_moments([3])[:, 0], abs=0.02)


@pytest.mark.parametrize("birth_death", [0, 2])
def test_particles_draw_together_as_their_attraction_grows(birth_death):
    flow = rf.GradientFlow(WIDE, rf.Interaction("t*r**2/2"), birth_death=birth_death)
    runs = rf.langevin(flow, "exp(-x**2)", [1], particles=3000, step=0.01, mass=1)
    # 1/variance + α/2 grows as exp(t²).
    exact = 1 / ((1 / runs.particles(t=0).var() + birth_death / 2) * np.e - birth_death / 2)
    assert runs.particles(t=1).var() == pytest.approx(exact, rel=0.05)
    assert runs.interaction_energy[1, 0] == pytest.approx(runs.particles(t=1).var() / 2, rel=1e-3)


def test_sgd_takes_an_annealed_entropy_and_refuses_a_moving_potential():
    net = rf.BumpNetwork(rf.Box([(-1, 1)]), "2 + x", delta=0.3)
    options = {"start": 1, "save": [0.05], "neurons": 20, "step": 1e-3}
    added, given = rf.sgd(net + rf.Entropy("t"), **options), rf.sgd(net, tau="t", **options)
    assert np.array_equal(added.positions, given.positions)
    with pytest.raises(rf.InputError, match="added Potential"):
        rf.sgd(net + rf.Potential("t*x"), **options)
