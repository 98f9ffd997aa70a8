"""Steady states, their rates and their branches, against exact and independent results."""

import json
import math

import numpy as np
import pytest
import random_steady_states
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import i0, i1, jnp_zeros
from solving import run_script

import rhoflow as rf

CIRCLE = rf.Box([(0, 2 * math.pi)], periodic=True)


def line(half, energy):
    return rf.GradientFlow(rf.Box([(-half, half)]), energy)


def kuramoto(tau):
    return rf.GradientFlow(CIRCLE, rf.Entropy(tau) + rf.Interaction("-cos(r)"))


def desai_zwanzig(tau, tilt=0.0):
    wells = rf.Potential(f"x**4/4 - x**2/2 - {tilt}*x")
    return line(3, rf.Entropy(tau) + wells + rf.Interaction("r**2/2"))


def moment(power, tau, pull):
    """Of Desai and Zwanzig's density, when its mean and the tilt add up to `pull`."""

    def integral(n):
        return quad(lambda x: x**n * math.exp((pull * x - x**4 / 4) / tau), -3, 3)[0]

    return integral(power) / integral(0)


def assert_rates(rest, exact, tolerance):
    assert np.all(np.abs(rest.rates - exact) <= rest.rate_errors + 1e-9)
    assert np.all(rest.rate_errors <= tolerance * np.maximum(np.abs(exact), 1))


def assert_value(rest, name, exact):
    assert abs(rest.diagnostics[name][0] - exact) <= rest.diagnostics[f"{name}_error"][0] + 1e-9


def test_ornstein_uhlenbeck_has_its_spectrum_with_every_copy():
    flow = rf.GradientFlow(
        rf.Box([(-7, 7), (-5, 5)]), rf.Entropy(1) + rf.Potential("x**2/2 + y**2")
    )
    rest = rf.steady_state(flow, mass=2, rates=5)
    assert_rates(rest, [1, 2, 2, 3, 3], 1e-3)
    assert_value(rest, "variance", 1.5)
    assert rest.is_stable and not rest.is_symmetry.any()
    density = rest.density()
    shift = density.points[:, 0] * density.values * math.sqrt(math.pi / 2)
    misses = [density.mesh.nodal_volumes @ np.abs(rest.mode(0) - s * shift) for s in (1, -1)]
    assert min(misses) < 0.03


def test_the_rate_over_a_high_barrier_keeps_its_digits():
    tau = 0.03

    def weight(sign, low, high):
        return quad(lambda x: math.exp(sign * (x * x - 1) ** 2 / tau), low, high, epsrel=1e-12)[0]

    flow = line(2, rf.Entropy(tau) + rf.Potential("(x**2 - 1)**2"))
    exact = tau / weight(1, 0, 1) / weight(-1, 0, 2)
    for tolerance in (1e-3, 1e-5):
        rest = rf.steady_state(flow, rates=1, rate_tolerance=tolerance)
        assert abs(rest.rates[0] - exact) <= rest.rate_errors[0] <= tolerance * exact


def test_heat_on_a_disc_decays_at_bessel_zeros():
    rest = rf.steady_state(rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(1)), rates=5)
    assert_rates(rest, [jnp_zeros(n, 1)[0] ** 2 for n in (1, 1, 2, 2, 0)], 1e-3)


@pytest.mark.parametrize("m", [2, 3])
def test_a_compact_support_has_barenblatts_profile_and_rates(m):
    flow = line(3, rf.PorousMedium(m) + rf.Potential("x**2/2"))
    rest = rf.steady_state(flow, mass=1, rates=3)

    def profile(x, edge):
        return ((m - 1) / (2 * m) * np.maximum(edge**2 - x**2, 0)) ** (1 / (m - 1))

    edge = brentq(lambda a: quad(profile, -a, a, (a,))[0] - 1, 0.1, 3)
    x = np.linspace(-3, 3, 20001)
    miss = np.trapezoid(np.abs(rest.density()(x[:, None]) - profile(x, edge)), x)
    assert miss <= rest.diagnostics["density_error"][0] <= 1e-3
    n = np.arange(1, 4)
    assert_rates(rest, n + (m - 1) * n * (n - 1) / 2, 1e-2)


def test_each_well_keeps_the_mass_that_the_flow_leaves_in_it():
    flow = line(2, rf.PorousMedium(2, 0.1) + rf.Potential("(x**2 - 1)**2"))
    rest = rf.steady_state(
        flow, "(abs(x - 1) < 0.5) * 3 + (abs(x + 1) < 0.5)", mass=1, rates=0, tolerance=1e-2
    )
    density = rest.density()
    masses = density.mesh.nodal_volumes * density.values
    assert masses[density.points[:, 0] > 0].sum() == pytest.approx(0.75, abs=5e-3)
    lone = rf.steady_state(flow, "abs(x - 1) < 0.5", mass=1, rates=0, tolerance=1e-2).density()
    assert not lone.values[lone.points[:, 0] < 0].any()


def test_a_free_cluster_stays_where_it_started_and_its_shift_is_marked():
    flow = line(7, rf.Entropy(0.5) + rf.Interaction("r**2/2"))
    rest = rf.steady_state(flow, "exp(-(x - 1)**2/2)", mass=1, rates=3)
    assert rest.diagnostics["mean_x"][0] == pytest.approx(1, abs=1e-3)
    assert rest.is_symmetry.tolist() == [True, False, False] and rest.is_stable
    assert_rates(rest, [0, 2, 3], 1e-3)


def test_a_weak_potential_is_no_symmetry():
    flow = line(7, rf.Entropy(0.5) + rf.Interaction("r**2/2") + rf.Potential("0.01*x**2/2"))
    rest = rf.steady_state(flow, "exp(-x**2)", mass=1, rates=1)
    assert not rest.is_symmetry.any()
    assert rest.rates[0] == pytest.approx(0.01, rel=1e-2)


def test_a_steady_start_is_kept_although_unstable_and_a_nudged_one_leaves():
    even = rf.steady_state(kuramoto(0.3), mass=1, rates=4)
    assert_rates(even, [-0.2, -0.2, 1.2, 1.2], 1e-3)
    assert not even.is_stable
    rest = rf.steady_state(kuramoto(0.3), "1 + 1e-3*cos(x - 1)", mass=1, rates=2)
    assert_value(rest, "order_x", brentq(lambda q: i1(q / 0.3) / i0(q / 0.3) - q, 0.1, 1))
    assert rest.diagnostics["mean_x"][0] == pytest.approx(1, abs=1e-2)
    assert rest.is_stable and rest.is_symmetry.tolist() == [True, False]


def test_a_symmetric_start_ends_on_the_saddle_and_a_result_stays_there():
    saddle = rf.steady_state(desai_zwanzig(0.3), "exp(-x**2)", mass=1, rates=1)
    assert_value(saddle, "variance", moment(2, 0.3, 0))
    assert saddle.rates[0] < 0
    assert not rf.steady_state(desai_zwanzig(0.3), saddle.density(), rates=0).is_stable


def test_a_network_rests_where_solve_ends_and_gets_there_at_the_slowest_rate():
    net = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - exp(x - 1)", delta=0.3, tau=0.05)
    rest = rf.steady_state(net, rates=1, tolerance=1e-5)
    pde = rf.solve(net, 1, [2, 3], tolerance=1e-5)
    gaps = pde.diagnostics["mean_x"][1:] - rest.diagnostics["mean_x"]
    assert math.log(gaps[0] / gaps[1]) == pytest.approx(rest.rates[0], rel=1e-2)


def test_poisson_first_tilts_an_even_density_on_a_disc():
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(1) + rf.Poisson(-1))
    rest = rf.steady_state(flow, 4, rates=3)
    assert_rates(rest, [jnp_zeros(n, 1)[0] ** 2 - 4 for n in (1, 1, 2)], 1e-3)
    assert not rest.is_stable


def test_birth_and_death_add_to_every_rate_of_heat():
    flow = rf.GradientFlow(rf.Box([(0, math.pi)]), rf.Entropy(0.5), birth_death=3)
    assert_rates(rf.steady_state(flow, rates=2), [0.5 * (1 + 3), 0.5 * (4 + 3)], 1e-3)


def test_a_saturating_flow_rests_as_fermi_and_dirac_say():
    mixing = rf.InternalEnergy("rho*log(rho) + (1 - rho)*log(1 - rho)")
    box, mobility = rf.Box([(-1, 1)]), "rho*(1 - rho)"
    rest = rf.steady_state(
        rf.GradientFlow(box, mixing + rf.Potential("5*x"), mobility=mobility), 0.5
    )
    density = rest.density()
    assert density.values == pytest.approx(1 / (1 + np.exp(5 * density.points[:, 0])), abs=1e-4)
    level = rf.steady_state(rf.GradientFlow(box, mixing, mobility=mobility), 0.9, rates=1)
    assert_rates(level, [math.pi**2 / 4], 1e-3)


def test_fast_diffusion_has_no_front():
    flow = line(4, rf.PorousMedium(0.5) + rf.Potential("x**2/2"))
    density = rf.steady_state(flow, quad(lambda x: (1 + x * x / 2) ** -2, -4, 4)[0] / 8).density()
    assert density.values == pytest.approx((1 + density.points[:, 0] ** 2 / 2) ** -2, rel=1e-3)


def test_keller_segel_above_the_critical_mass_has_none():
    energy = rf.Entropy(1) + rf.Interaction("log(r)/(2*pi)")
    flow = rf.GradientFlow(rf.Box([(-2, 2)] * 2), energy)
    with pytest.raises(rf.NoSteadyState, match=r"no steady state.*blows up"):
        rf.steady_state(flow, "exp(-2*r**2)", mass=60, max_nodes=3000)


def test_a_tolerance_out_of_reach_keeps_the_best_state():
    flow = line(3, rf.PorousMedium(2) + rf.Potential("x**2/2"))
    with pytest.raises(rf.ToleranceNotMet, match="within 100 nodes") as caught:
        rf.steady_state(flow, mass=1, tolerance=1e-9, max_nodes=100)
    assert caught.value.solution.rates[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: rf.steady_state(line(1, rf.Potential("x"))), "need entropy or pressure"),
        (lambda: rf.steady_state(line(1, rf.Entropy("1 + t"))), "depends on t"),
        (lambda: rf.steady_state(kuramoto(1), rates=-1), "rates must be at least 0"),
        (lambda: rf.steady_state(kuramoto(1), rates=1).mode(1), "no mode 1"),
        (lambda: rf.branch(kuramoto, between=(1, 1)), "two different numbers"),
        (lambda: rf.branch(kuramoto(1), between=(1, 2)), "must be a function"),
        (lambda: rf.branch(kuramoto, between=(1, 0)), "need entropy or pressure"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(rf.InputError, match=message):
        call()


@pytest.mark.parametrize("start, between", [(1, (0.7, 0.35)), ("1 + cos(x)", (0.35, 0.7))])
def test_kuramoto_synchronises_below_half_its_coupling(start, between):
    diagram = rf.branch(kuramoto, start, between=between, mass=1, points=8)
    assert diagram.bifurcations == pytest.approx([0.5], abs=1e-4) and not diagram.folds
    table = diagram.table
    tau, order, is_plain = table["parameter"], table["order_x"], table["kind"] == ""
    assert order == pytest.approx(i1(order / tau) / i0(order / tau), abs=1e-4)
    assert order.max() > 0.65
    assert np.array_equal(table["stable"][is_plain], ((tau > 0.5) | (order > 0.01))[is_plain])
    assert not table["stable"].all()


def test_desai_zwanzigs_pitchfork_obeys_its_self_consistency_equation():
    diagram = rf.branch(desai_zwanzig, between=(0.6, 0.3), mass=1, points=6)
    critical = brentq(lambda tau: moment(2, tau, 0) - tau, 0.3, 0.6)
    assert diagram.bifurcations == pytest.approx([critical], abs=diagram.bifurcation_errors[0])
    table = diagram.table
    for tau, mean in zip(table["parameter"], table["mean_x"], strict=True):
        assert mean == pytest.approx(moment(1, tau, mean), abs=1e-4)
    top = brentq(lambda mean: moment(1, 0.3, mean) - mean, 0.1, 2)
    ends = np.sort(table["mean_x"][table["parameter"] == 0.3])
    assert ends == pytest.approx([-top, 0, top], abs=1e-4)
    assert diagram.density(len(table["branch"]) - 1).mass == pytest.approx(1)


def test_a_branch_turns_at_its_folds():
    diagram = rf.branch(
        lambda tilt: desai_zwanzig(0.3, tilt), between=(-0.2, 0.2), mass=1, points=8
    )
    pull = brentq(lambda b: moment(2, 0.3, b) - moment(1, 0.3, b) ** 2 - 0.3, 0, 1)
    tilt = moment(1, 0.3, pull) - pull
    assert diagram.folds == pytest.approx([tilt, -tilt], abs=1e-4) and not diagram.bifurcations
    is_plain = diagram.table["kind"] == ""
    is_outer = np.abs(diagram.table["mean_x"]) > moment(1, 0.3, pull)
    assert np.array_equal(diagram.table["stable"][is_plain], is_outer[is_plain])


def test_the_domain_may_change_along_a_branch():
    def flow_at(length):
        return rf.GradientFlow(rf.Box([(0, length)]), rf.Entropy(1) + rf.Potential("x"))

    table = rf.branch(flow_at, between=(1, 3), mass=1, points=4).table
    lengths = table["parameter"]
    assert table["mean_x"] == pytest.approx(1 - lengths / np.expm1(lengths), abs=1e-6)


RANKS = """
    import json
    import rhoflow as rf
    from mpi4py import MPI

    circle = rf.Box([(0, 6.283185307179586)], periodic=True)
    kuramoto = lambda tau: rf.GradientFlow(circle, rf.Entropy(tau) + rf.Interaction("-cos(r)"))
    wells = rf.PorousMedium(2, 0.1) + rf.Potential("(x**2 - 1)**2")
    disc = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(1) + rf.Potential("x"))
    found = []
    for flow, start, options in [
        (kuramoto(0.3), "1 + cos(x)", {}),
        (rf.GradientFlow(rf.Box([(-2, 2)]), wells), "(2 + x)*exp(-9*(x**2 - 1)**2)", {"h": 0.05}),
        (disc, 1, {"h": 0.7, "degree": 3}),
    ]:
        rest = rf.steady_state(flow, start, mass=1, rates=2, **options)
        found += [*rest.rates, *rest.diagnostics["variance"], abs(rest.mode(1)).max()]
    box, pressure = rf.Box([(-3, 3)]), rf.InternalEnergy("(a + b)**2/2")
    sides = {"a": rf.Potential("(x - 0.5)**2"), "b": rf.Potential("(x + 0.5)**2")}
    pair = rf.System(box, sides, {("a", "b"): pressure})
    found += [*rf.steady_state(pair, mass=1, rates=2, h=0.5, degree=3).rates]
    diagram = rf.branch(kuramoto, between=(0.6, 0.45), mass=1, points=4, h=1, degree=6)
    found += [*diagram.bifurcations, diagram.table["order_x"][-1]]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
"""


def test_two_ranks_find_the_same(tmp_path):
    serial, parallel = (json.loads(run_script(tmp_path, ranks, RANKS).stdout) for ranks in (1, 2))
    assert parallel == pytest.approx(serial, rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("mass", [0.2, 0.3])
def test_mass_stays_in_the_higher_well_behind_a_dry_ridge(mass):
    flow = line(2, rf.PorousMedium(2) + rf.Potential("4*(x**2 - 1)**2 + x"))
    rest = rf.steady_state(flow, "max(0, 0.04 - (x - 1)**2)", mass=mass, rates=0)
    x = np.linspace(0.1, 2, 20001)
    ground = 4 * (x**2 - 1) ** 2 + x
    level = brentq(lambda c: np.trapezoid((c - ground).clip(0) / 2, x) - mass, 0, 4)
    mean = np.average(x, weights=(level - ground).clip(0))
    assert rest.diagnostics["mean_x"][0] == pytest.approx(mean, abs=2e-4)


def test_a_bifurcation_whose_eigenvalue_is_linear_in_the_parameter_is_sharp():
    diagram = rf.branch(
        lambda s: line(0.5, rf.Entropy(1) + rf.Poisson(-s)),
        between=(1, 45), mass=1, points=10, max_branches=1,
    )  # fmt: skip
    assert diagram.bifurcations == pytest.approx([math.pi**2, 4 * math.pi**2], abs=1e-5)
    assert max(diagram.bifurcation_errors) < 1e-2


@pytest.mark.parametrize("mass", [2.3, 3, 6])
def test_a_spike_that_only_the_mesh_holds_up_is_no_steady_state(mass):
    cells = line(3, rf.Entropy(1) + rf.Interaction("log(r)"))  # the critical mass is 2
    with pytest.raises(rf.NoSteadyState, match="blows up"):
        rf.steady_state(cells, "exp(-x**2)", mass=mass, max_nodes=2000)


def test_a_branch_goes_on_while_its_well_brims_over_and_empties():
    diagram = rf.branch(
        lambda tilt: line(2, rf.PorousMedium(2) + rf.Potential(f"4*(x**2 - 1)**2 + {tilt}*x")),
        "max(0, 0.04 - (x - 1)**2)", between=(3, 7), mass=0.2, points=4, tolerance=1e-2,
    )  # fmt: skip
    table, x = diagram.table, np.linspace(-2, 2, 40001)
    assert not diagram.notes and table["parameter"][-1] == 7

    def pool(ground, mass):
        level = brentq(lambda top: np.trapezoid((top - ground).clip(0), x) / 2 - mass, -20, 9)
        return (level - ground).clip(0) * (mass > 0)

    for tilt, mean, error in zip(
        table["parameter"], table["mean_x"], table["mean_x_error"], strict=True
    ):
        ground = 4 * (x**2 - 1) ** 2 + tilt * x
        crest = np.argmax(np.where((x > 0) & (x < 3**-0.5), ground, -np.inf))
        high, low = (np.where(side, ground, 99) for side in (x > x[crest], x <= x[crest]))
        kept = min(np.trapezoid((ground[crest] - high).clip(0), x) / 2, 0.2)
        exact = np.average(x, weights=pool(high, kept) + pool(low, 0.2 - kept))
        assert mean == pytest.approx(exact, abs=error + 1e-7)


@pytest.mark.parametrize("seed", [25, 26, 50, 74, 76, 8, 9, 10, 14])
def test_random_states_are_within_their_tolerances_and_error_bars(seed):
    _, tolerance, found = random_steady_states.misses(seed)
    for name, (miss, bar) in found.items():
        assert miss <= min(bar, tolerance), name


DROPLET = rf.PorousMedium(2, 0.1) + rf.Interaction("-exp(-r**2/2)/sqrt(2*pi)")


def test_a_force_far_below_the_meshs_errors_still_places_a_droplet():
    flow = line(4, DROPLET + rf.Potential("1e-7*(x - 1)**2"))
    assert_value(rf.steady_state(flow, "exp(-x**2)", mass=1, rates=0, tolerance=1e-2), "mean_x", 1)


def test_distant_droplets_end_as_one():
    start = "(abs(x - 3) < 1) + 3*(abs(x + 3) < 1)"
    rest = rf.steady_state(line(6, DROPLET), start, mass=1, rates=0, tolerance=1e-2)
    assert_value(rest, "mean_x", -1.5)
    assert rest.diagnostics["variance"][0] == pytest.approx(0.237, abs=2e-3)


def test_keller_segel_just_below_its_critical_mass_has_the_variance_and_rates_of_its_moments():
    flow = line(6, rf.Entropy(1) + rf.Potential("x**2/2") + rf.Interaction("log(r)"))
    rest = rf.steady_state(flow, "exp(-x**2)", mass=1.8, rates=2, tolerance=1e-2)
    assert_value(rest, "variance", 1 - 1.8 / 2)
    assert_rates(rest, [1, 2], 1e-2)


def test_a_full_block_relaxes_as_the_room_above_it_does():
    """With ρ(1 − ρ) and entropy, 1 − ρ flows as a porous medium where it is small."""
    flow = rf.GradientFlow(
        rf.Box([(-1, 1)]), rf.Entropy(1) + rf.Potential("-x**2/2"), mobility="rho*(1 - rho)"
    )
    rest = rf.steady_state(flow, 1 - 1e-4, rates=2)
    assert rest.rates == pytest.approx([1, 3], rel=1e-2)


def test_births_speed_up_a_compact_support():
    """The shift's δμ is x, for which births add α ρ x to the flux's divergence."""
    energy = rf.PorousMedium(2) + rf.Potential("x**2/2")
    flow = rf.GradientFlow(rf.Box([(-3, 3)]), energy, birth_death=0.05)
    rest = rf.steady_state(flow, mass=1, rates=1)
    edge = 3 ** (1 / 3)
    assert rest.rates[0] == pytest.approx(1 + 0.05 * edge**2 / 5, abs=rest.rate_errors[0] + 1e-4)
    assert rest.rate_errors[0] < 1e-2


def magnet(tau, field=0):
    """It orders below τ = 1/3."""
    return line(1, rf.Entropy(tau) + rf.Interaction("-x*xp") + rf.Potential(f"-{field}*x"))


def test_a_bifurcation_is_sharp_at_the_end_of_a_wide_range():
    diagram = rf.branch(magnet, between=(10, 0.1), mass=1, points=10, max_branches=1)
    assert abs(diagram.bifurcations[0] - 1 / 3) < diagram.bifurcation_errors[0] < 1e-3 / 3


def test_a_step_does_not_leap_the_gap_of_an_imperfect_pitchfork():
    diagram = rf.branch(lambda tau: magnet(tau, 1e-4), between=(0.6, 0.1), mass=1, points=15)
    assert not diagram.bifurcations and diagram.table["stable"].all()
    assert (np.diff(diagram.table["mean_x"]) > 0).all()


def test_a_steady_start_is_kept_though_the_first_mesh_would_tip_it():
    flow = rf.GradientFlow(CIRCLE, rf.Entropy(0.1) + rf.Interaction("-cos(12*r)"))
    rest = rf.steady_state(flow, 1, mass=1, rates=2)
    assert rest.rates == pytest.approx([144 * (0.1 - 0.5)] * 2, rel=1e-3)


def test_a_density_that_falls_into_a_pole_is_named():
    with pytest.raises(rf.SolverError, match=r"gathers into a point at \(0\)"):
        rf.steady_state(line(1, rf.Entropy(0.5) + rf.Potential("log(abs(x))")), rates=0)
