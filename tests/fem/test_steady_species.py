"""Steady states, rates and branches of several species, against exact results."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq

import rhoflow as rf

LINE, CIRCLE = rf.Box([(-8, 8)]), rf.Box([(0, 2 * math.pi)], periodic=True)
SPRING = {("a", "b"): rf.Interaction("r**2/2")}


def oscillators(tau):
    """Each is drawn only to the other. With masses 1 and 4 they gather below tau = 1."""
    heat = rf.Entropy(tau)
    return rf.System(CIRCLE, {"a": heat, "b": heat}, {("a", "b"): rf.Interaction("-cos(r)")})


def test_two_gaussians_on_a_spring_rest_at_their_centre_of_mass():
    pair = rf.System(LINE, {"a": rf.Entropy(1), "b": rf.Entropy(0.5)}, SPRING)
    starts = {"a": "exp(-(x - 1)**2)", "b": "exp(-(x + 1)**2)"}
    rest = rf.steady_state(pair, starts, mass={"a": 1, "b": 2.5}, rates=4)
    for name, variance in ("a", 0.4), ("b", 0.5):
        assert rest[name].diagnostics["variance"][0] == pytest.approx(variance, rel=1e-3)
        assert rest[name].diagnostics["mean_x"][0] == pytest.approx(-1.5 / 3.5, abs=1e-3)
    assert rest.rates == pytest.approx([0, 2, 3, 3.5], rel=1e-3)
    assert rest.is_symmetry.tolist() == [True, False, False, False]
    assert np.abs(rest["a"].mode(1)).max() < 1e-3 * np.abs(rest["b"].mode(1)).max()


def test_one_species_may_have_a_front_and_the_other_births():
    born = rf.GradientFlow(LINE, rf.Entropy(1) + rf.Potential("x**2/2"), birth_death=0.5)
    pair = rf.System(LINE, {"a": born, "b": rf.PorousMedium(2) + rf.Potential("x**2/2")})
    rest = rf.steady_state(pair, "exp(-x**2)", mass=1, rates=4)
    assert rest.rates == pytest.approx([1, 1.5, 2.5, 3], rel=1e-2)
    assert rest["b"].diagnostics["variance"][0] == pytest.approx(3 ** (2 / 3) / 5, rel=1e-3)


def test_an_even_pair_is_kept_though_unstable():
    rest = rf.steady_state(oscillators(0.7), mass={"a": 1, "b": 4}, rates=4)
    assert rest.rates == pytest.approx([-0.3, -0.3, 1.7, 1.7], rel=1e-3)
    assert not rest.is_stable


def test_a_pair_has_its_transition(tmp_path):
    diagram = rf.branch(oscillators, between=(1.2, 0.9), mass={"a": 1, "b": 4}, points=4)
    assert diagram.bifurcations == pytest.approx([1], abs=1e-4)
    assert diagram.table["a.order_x"][-1] > diagram.table["b.order_x"][-1] > 0.1
    assert diagram.density(0)["b"].mass == pytest.approx(4)
    assert rf.save(tmp_path / "pair", diagram).diagram.quantities[:2] == ["a.order_x", "b.order_x"]


def test_a_case_with_species_has_a_steady_state_and_a_diagram(tmp_path):
    own = {"energy": {"entropy": 1}, "initial": {"density": 1, "mass": 1}}
    case = {
        "domain": {"box": [[0, 2 * math.pi]], "periodic": True},
        "species": {"a": own, "b": own},
        "couplings": {"a": {"b": {"interaction": "-cos(r)"}}},
    }
    results = rf.run(case | {"steady": {"rates": 1}}, tmp_path / "rest")
    assert results["b"].pde.rates == pytest.approx([0.5], rel=1e-3)
    case["couplings"]["a"]["b"]["interaction"] = "-K*cos(r)"
    case["branch"] = {"parameter": "K", "between": [1.5, 2.6], "points": 4, "max_branches": 1}
    assert rf.run(case, tmp_path / "diagram").diagram.bifurcations == pytest.approx([2], abs=1e-3)


def test_a_pair_on_a_spring_meets_a_tolerance_of_1e_9():
    pair = rf.System(LINE, {"a": rf.Entropy(1), "b": rf.Entropy(0.5)}, SPRING)
    starts = {"a": "exp(-(x - 1)**2)", "b": "exp(-(x + 1)**2)"}
    rest = rf.steady_state(pair, starts, mass={"a": 1, "b": 2.5}, rates=2, tolerance=1e-9)
    assert rest["a"].diagnostics["mean_x"][0] == pytest.approx(-1.5 / 3.5, abs=1e-10)
    assert rest.rates == pytest.approx([0, 2], abs=2e-9)


def test_cross_diffusion_gives_an_even_mixture_the_rates_of_its_diffusion_matrix():
    species = {"a": rf.Entropy(1), "b": rf.Entropy(2), "c": rf.Entropy(1.5)}
    couplings = {("a", "b"): rf.InternalEnergy("a*b"), ("b", "c"): rf.InternalEnergy("b*b*c")}
    a, b, c = 0.6, 0.3, 0.9
    system = rf.System(rf.Box([(0, math.pi)]), species, couplings)
    rest = rf.steady_state(system, {"a": a, "b": b, "c": c}, rates=4)
    matrix = [[1, a, 0], [b, 2 + 2 * b * c, 2 * b * b], [0, 2 * b * c, 1.5]]
    assert rest.rates == pytest.approx(
        np.sort(np.outer([1, 4], np.linalg.eigvals(matrix)), None)[:4]
    )


def test_cross_diffusion_delays_a_pairs_transition():
    def pair(pull):
        coupling = rf.InternalEnergy("a*b") + rf.Interaction(f"-{pull}*cos(r)")
        return rf.System(CIRCLE, {"a": rf.Entropy(1), "b": rf.Entropy(1)}, {("a", "b"): coupling})

    diagram = rf.branch(pair, 0.5, between=(0.88, 0.98), points=4, h=1.5, degree=6)
    assert diagram.bifurcations == pytest.approx([3 / math.pi], abs=1e-4)
    assert diagram.table["a.order_x"].max() > 0.1


def packed(a, b):
    wells = {"a": rf.Potential(a), "b": rf.Potential(b)}
    return rf.System(rf.Box([(-3, 3)]), wells, {("a", "b"): rf.InternalEnergy("(a + b)**2/2")})


def test_species_with_one_pressure_rest_side_by_side():
    rest = rf.steady_state(packed("(x - 0.5)**2/2", "(x + 0.5)**2/2"), mass=1, rates=1)
    x = np.linspace(-3, 3, 60000)

    def profile(level):
        return (level - (x - 0.5) ** 2 / 2).clip(0) * (x > 0)

    exact = profile(brentq(lambda level: np.trapezoid(profile(level), x) - 1, 0, 3))
    miss = np.trapezoid(np.abs(rest["a"].density()(x[:, None]) - exact), x)
    assert miss <= rest["a"].diagnostics["density_error"][0] <= 1e-3
    assert rest.rates[0] == pytest.approx(1, abs=rest.rate_errors[0])  # both shift as one


def test_species_that_nothing_sorts_are_refused():
    with pytest.raises(rf.InputError, match="any way of mixing them is steady"):
        rf.steady_state(packed("x**2", "x**2"))


@pytest.mark.parametrize(
    ("b", "coupling", "message"),
    [
        (rf.Entropy(1), rf.InternalEnergy("2*a*b"), "not convex"),
        (rf.Entropy(1), rf.InternalEnergy("a*b"), "edge of being convex"),
        (rf.Potential("x"), rf.Interaction("r**2"), "species b: .* entropy or pressure"),
        (rf.Entropy(1), rf.Interaction("t*r**2"), "depends on t"),
    ],
)
def test_what_cannot_rest_is_refused_by_name(b, coupling, message):
    with pytest.raises(rf.InputError, match=message):
        rf.steady_state(rf.System(LINE, {"a": rf.Entropy(1), "b": b}, {("a", "b"): coupling}))
