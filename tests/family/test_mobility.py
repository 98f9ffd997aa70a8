"""Mobilities other than ρ, and the ceilings that they set."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit
from solving import l1_error, solve

import rhoflow as rf

LINE, CROWDED = rf.Box([(0, 1)]), "rho*(1 - rho)"
MIXING = rf.InternalEnergy("rho*log(rho) + (1 - rho)*log(1 - rho)")


def assert_below(pde, ceiling):
    points = pde.problem.domain.sample(np.random.default_rng(0), 3000)
    for t in pde.times:
        density = pde.density(t)
        assert max(density.values.max(), density(points).max()) <= ceiling
        assert density.mesh.degree == 1 or density.polynomials.max() <= ceiling * (1 + 1e-14)


@pytest.mark.parametrize(("tau", "start"), [(0.1, 0.4), (0.03, "1.0*(x > 0.6)")])
def test_a_crowd_ends_as_fermi_and_dirac_say(tau, start):
    flow = rf.GradientFlow(LINE, tau * MIXING + rf.Potential("x"), mobility=CROWDED)
    pde = solve(flow, start, [0.3, 1, 40])
    level = brentq(lambda c: quad(lambda x: expit((c - x) / tau), 0, 1)[0] - 0.4, -1, 2)
    assert l1_error(pde.density(), lambda at: expit((level - at[:, 0]) / tau)) < 4e-4
    assert_below(pde, 1)


@pytest.mark.parametrize("method", ["explicit", "implicit"])
def test_mixing_with_a_crowded_mobility_is_the_heat_equation(method):
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), MIXING, mobility=CROWDED)
    pde = solve(flow, "0.5 + 0.5*cos(pi*x)*cos(pi*y)", [0.03], tolerance=1e-4, method=method)
    wave = 0.5 * np.exp(-0.06 * np.pi**2)
    assert l1_error(pde.density(), lambda at: 0.5 + wave * np.cos(np.pi * at).prod(axis=1)) < 5e-5


def test_a_jam_dissolves_in_a_fan_and_forms_behind_a_shock():
    flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Potential("-x"), mobility=CROWDED)
    fan = solve(flow, "1.0*(x < 0)", [0.5], h=0.005)
    assert l1_error(fan.density(), lambda at: np.clip(0.5 - at[:, 0], 0, 1)) < 4e-3
    jam = solve(flow, 0.3, [1], h=0.005)
    assert (
        l1_error(jam.density(), lambda at: 0.3 * (at[:, 0] > -0.3) + 0.7 * (at[:, 0] > 0.7)) < 6e-3
    )
    assert_below(jam, 1)


@pytest.mark.parametrize(
    ("options", "mobility"),
    [({"h": 0.15}, "rho*(2 - rho)**2"), ({"h": 0.5, "degree": 4}, "rho*(2 - rho)")],
)
def test_attraction_does_not_pass_the_ceiling_on_a_disc(options, mobility):
    energy = rf.Entropy(0.01) + rf.Poisson(-5) + rf.Potential("x")
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), energy, mobility=mobility)
    pde = solve(flow, "2*(r < 0.6)", [0.1, 0.3], step_tolerance=1e-2, **options)
    assert flow.ceiling == pytest.approx(2, rel=1e-14)
    assert pde.diagnostics["max_density"][-1] > 1.8
    assert_below(pde, flow.ceiling)


def test_a_power_of_the_density_turns_entropy_into_a_porous_medium():
    flows = [
        rf.GradientFlow(LINE, rf.Entropy(2), mobility="rho**2"),
        rf.GradientFlow(LINE, rf.PorousMedium(2)),
    ]
    given, known = (solve(flow, "max(1 - 9*x**2, 0)", [0.03]).density() for flow in flows)
    assert l1_error(given, known) < 2e-3 * known.mass


@pytest.mark.parametrize(
    ("options", "start", "message"),
    [
        ({"mobility": "1 + rho"}, 1, "must vanish at rho = 0"),
        ({"mobility": "-rho"}, 1, "must be positive"),
        ({"mobility": "rho*t"}, 1, "t is unknown"),
        ({"mobility": CROWDED}, "1.5*x", "reaches 1.5, above the ceiling of 1"),
        ({"mobility": CROWDED, "birth_death": 1}, 0.5, "past the mobility's ceiling"),
    ],
)
def test_refusals(options, start, message):
    with pytest.raises(rf.InputError, match=message):
        rf.solve(rf.GradientFlow(LINE, rf.Entropy(1), **options), start, [1])


def test_points_are_above_any_ceiling():
    crowd = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1), mobility="rho*(1 - rho)")
    with pytest.raises(rf.InputError, match="denser than the ceiling of 1"):
        rf.solve(crowd, rf.Cloud([[0.5]]), [0.1], mass=0.1)
