"""Internal energies, fast diffusion and the Poisson term, against exact solutions."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from solving import l1_error, solve

import rhoflow as rf
from rhoflow.fem.energy import poisson

LINE = rf.Box([(0, 1)])


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("0.2*rho*log(rho)", rf.Entropy(0.2)),
        ("ρ^3/2", rf.PorousMedium(3)),
        ("rho**2 + 0.1*rho*log(rho)", rf.PorousMedium(2) + rf.Entropy(0.1)),
    ],
)
def test_a_formula_gives_what_the_built_in_term_does(formula, same):
    flows = [
        rf.GradientFlow(LINE, e + rf.Potential("x")) for e in (rf.InternalEnergy(formula), same)
    ]
    given, known = (
        solve(flow, "max(x - 0.2, 0)*1.25", [0.05, 0.2], tolerance=1e-3) for flow in flows
    )
    for t in given.times[1:]:
        assert l1_error(given.density(t), known.density(t)) < 2e-3 * 0.4
    energies = known.diagnostics["free_energy"]
    assert given.diagnostics["free_energy"] == pytest.approx(
        energies, abs=2e-3 * max(abs(energies))
    )


@pytest.mark.parametrize("energy", [rf.PorousMedium(0.5), rf.InternalEnergy("-2*sqrt(rho)")])
@pytest.mark.parametrize("start", ["exp(-8*x**2)", "0.5*(abs(x - 1) < 0.5)"])
def test_fast_diffusion_ends_with_heavy_tails(energy, start):
    flow = rf.GradientFlow(rf.Box([(-3, 3)]), energy + rf.Potential("x**2/2"))
    pde = solve(flow, start, [0.1, 30], mass=1)
    level = brentq(lambda c: quad(lambda x: (c + x**2 / 2) ** -2, -3, 3)[0] - 1, 0.1, 10)
    assert l1_error(pde.density(), lambda at: (level + at[:, 0] ** 2 / 2) ** -2) < 1e-3


def test_fast_diffusion_follows_barenblatt():
    m, beta = 0.8, 1 / 1.8

    def exact(x, t):
        return t**-beta * (1 - beta * (m - 1) * x**2 / (2 * m * t ** (2 * beta))) ** (1 / (m - 1))

    flow = rf.GradientFlow(rf.Box([(-25, 25)]), rf.PorousMedium(m))
    pde = solve(flow, lambda x: exact(x[0], 0.2), [0.8], tolerance=1e-4)
    assert l1_error(pde.density(), lambda at: exact(at[:, 0], 1)) < 1e-4 * pde.density().mass


def test_an_energy_is_refused_where_the_flow_meets_its_concave_part():
    energy = rf.InternalEnergy("rho**2 - rho**3/9")
    with pytest.raises(rf.InputError, match="not convex at densities above 3, and the start"):
        rf.solve(rf.GradientFlow(LINE, energy), "1 + 3*x", [1])
    with pytest.raises(rf.InputError, match=r"above 3, and at t = .* the flow reaches"):
        rf.solve(rf.GradientFlow(LINE, energy + rf.Potential("5*x")), 2, [1])
    well = rf.InternalEnergy("rho**2*(1 - rho)**2")
    with pytest.raises(rf.InputError, match=r"above 0\.2113 and below 0\.7887"):
        rf.solve(rf.GradientFlow(LINE, well), "1.0*(x < 0.5)", [1])
    assert solve(rf.GradientFlow(LINE, energy), "1 + x", [5]).density()(0.1) == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rf.InternalEnergy("x*rho"), "x is unknown"),
        (lambda: rf.InternalEnergy("log(rho - 1)"), "no value at small densities"),
        (lambda: rf.InternalEnergy("open(rho)"), "unknown"),
        (lambda: rf.InternalEnergy(2), "must be a formula in rho"),
        (lambda: rf.PorousMedium(0), "exponent"),
        (lambda: rf.Poisson(screening=-1), "screening"),
    ],
)
def test_bad_terms_are_refused(build, message):
    with pytest.raises(rf.InputError, match=message):
        rf.GradientFlow(LINE, build())


@pytest.mark.parametrize(
    ("domain", "options"),
    [
        (LINE, {"tolerance": 1e-6}),
        (LINE, {"h": 0.004}),
        (rf.Box([(0, 2)], periodic=True), {"tolerance": 1e-6}),
        (rf.Box([(0, 1), (0, 0.5)]), {"h": 0.25, "degree": 5, "method": "implicit"}),
        (rf.Box([(0, 1)] * 3), {"h": 0.5, "degree": 6}),
    ],
)
@pytest.mark.parametrize(("strength", "screening"), [(-1, 0), (3, 2)])
def test_a_mode_decays_at_its_rate_under_poisson(domain, options, strength, screening):
    flow = rf.GradientFlow(domain, rf.Entropy(0.3) + rf.Poisson(strength, screening))
    density = solve(flow, "2 + 1e-3*cos(pi*x)", [0.2], **options).density()
    ends = density(np.outer([0, 1], np.eye(domain.dim)[0]))
    rate = np.pi**2 * (0.3 + 2 * strength / (np.pi**2 + screening))
    assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(np.exp(-0.2 * rate), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "error"), [({"degree": 4, "h": 0.4}, 1e-5), ({"h": 0.05}, 5e-3)]
)
def test_poisson_on_a_disc_has_the_rate_of_its_bessel_mode(options, error):
    from scipy.special import j0, jn_zeros

    q = jn_zeros(1, 1)[0]
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(0.1) + rf.Poisson(2))
    pde = solve(flow, lambda x: 1 + 1e-4 * j0(q * np.hypot(*x)), [0.2], **options)
    gaps = pde.diagnostics["max_density"] - pde.diagnostics["min_density"]
    assert gaps[1] / gaps[0] == pytest.approx(np.exp(-0.2 * (0.1 * q**2 + 2)), abs=10 * error)


def test_multigrid_gives_the_energy_that_a_factorisation_does(monkeypatch):
    flow, wave = rf.GradientFlow(rf.Box([(0, 1)] * 3), rf.Poisson(1)), "1 + cos(pi*x)"
    direct = rf.free_energy(flow, wave, h=0.1)
    monkeypatch.setitem(poisson._MOST_FACTORISED, 3, 0)
    assert rf.free_energy(flow, wave, h=0.1) == pytest.approx(direct, rel=1e-12)
    assert direct == pytest.approx(1 / (4 * np.pi**2), rel=0.02)


def test_keller_segel_blows_up_in_a_corner_above_a_quarter_of_the_critical_mass():
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Entropy(1) + rf.Poisson(-1))
    calm = solve(flow, "exp(-20*r**2)", [0.1], mass=5, tolerance=1e-2)
    assert calm.diagnostics["max_density"][1] < calm.diagnostics["max_density"][0]
    with pytest.raises(rf.BlowUp) as failure:
        rf.solve(flow, "exp(-20*r**2)", [0.1], mass=12, tolerance=1e-2)
    # With its images the mass is M = 48, and the mean of r², 1/20, falls at about M/2π − 4.
    assert 0.3 < failure.value.time / (0.05 / (48 / (2 * np.pi) - 4)) < 1


def test_the_dissipation_and_the_peak_of_a_spreading_gaussian():
    flow = rf.GradientFlow(rf.Box([(-6, 6)]), rf.Entropy(0.5))
    columns = solve(flow, "exp(-x**2)", [0.5], mass=1, tolerance=1e-5).diagnostics
    variances = 0.5 + columns["t"]
    assert columns["dissipation"] == pytest.approx(0.25 / variances, rel=1e-3)
    assert columns["max_density"] == pytest.approx((2 * np.pi * variances) ** -0.5, rel=1e-2)
