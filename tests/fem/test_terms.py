"""Terms defined outside the package, and arithmetic with terms."""

import numpy as np
import pytest
from scipy.special import xlogy
from solving import solve

import rhoflow as rf

LINE = rf.Box([(-3, 3)])


class Cubic(rf.Term):
    is_local = True

    def value(self, density, nodes):
        return nodes.integrate(density**3) / 2

    def derivative(self, density, nodes):
        return 1.5 * density**2

    def stored(self):
        return {"porous_medium": {"exponent": 3, "coefficient": 1}}


class SquaredMean(rf.Term):
    """½ (∫xρ)², which pulls all the mass back at the rate 1."""

    def value(self, density, nodes):
        return nodes.integrate(nodes.points[:, 0] * density) ** 2 / 2

    def derivative(self, density, nodes):
        return nodes.points[:, 0] * nodes.integrate(nodes.points[:, 0] * density)

    def force(self, positions, mass):
        return np.full_like(positions, -mass * positions.mean())


def test_a_local_term_of_a_users_own(tmp_path):
    own, built_in = (
        solve(rf.GradientFlow(LINE, rf.Entropy(0.1) + term), "exp(-x**2)", [0.5], h=0.5, degree=4)
        for term in (Cubic(), rf.PorousMedium(3))
    )
    assert own.density().values == pytest.approx(built_in.density().values, abs=1e-6)
    assert "PorousMedium(exponent=3" in repr(rf.save(tmp_path / "own", own).pde.problem)


@pytest.mark.parametrize("method", ["auto", "explicit", "implicit"])
def test_a_nonlocal_term_of_a_users_own(method):
    flow = rf.GradientFlow(LINE, rf.Entropy(0.05) + 2 * SquaredMean())
    columns = solve(flow, "exp(-8*(x - 0.5)**2)", [0.5], mass=1, method=method).diagnostics
    assert columns["mean_x"][1] == pytest.approx(0.5 / np.e, abs=4e-4)
    assert columns["variance"][1] == pytest.approx(1 / 16 + 0.05, rel=1e-3)


def test_its_particles_and_its_stored_form(tmp_path):
    flow = rf.GradientFlow(LINE, 2 * SquaredMean() + rf.Entropy(0))
    runs = rf.langevin(flow, "exp(-8*(x - 0.5)**2)", [0.5], particles=50, step=1e-3, mass=1)
    assert runs.particles(0.5).mean() == pytest.approx(runs.particles(0).mean() / np.e, rel=2e-3)
    results = rf.save(tmp_path / "own", rf.solve(flow, "2 + x/3", [0.1], h=0.2))
    assert results.density().mass == pytest.approx(12)
    with pytest.raises(rf.InputError, match="was a Python object"):
        _ = results.pde.problem
    with pytest.raises(rf.InputError, match=r"Cubic\(\) has no force"):
        rf.langevin(rf.GradientFlow(LINE, Cubic()), 1, [1], particles=5, step=0.1)


def test_incomplete_and_inconsistent_terms_are_refused():
    class Empty(rf.Term):
        pass

    class Wrong(Cubic):
        def derivative(self, density, nodes):
            return density**2

    for term, message in ((Empty(), "must define derivative"), (Wrong(), "does not match")):
        with pytest.raises(rf.InputError, match=message):
            rf.solve(rf.GradientFlow(LINE, rf.Entropy(0.1) + term), "4 + x", [1])
    with pytest.raises(rf.InputError, match="must derive from Term"):
        type("Warm", (rf.Entropy,), {})


class Mixing(rf.Term):
    is_local = True

    def value(self, density, nodes):
        return nodes.integrate(xlogy(density, density))

    def derivative(self, density, nodes):
        return np.log(density) + 1


@pytest.mark.parametrize("start", ["exp(-4*x**2)", "max(0, 1 - x**2)"])
def test_a_term_whose_derivative_is_unbounded_at_a_vacuum(start):
    flow = rf.GradientFlow(LINE, 0.1 * Mixing() + rf.Potential("x**2/2"))
    first, last = rf.solve(flow, start, [0.5]).diagnostics["variance"]
    assert last == pytest.approx(0.1 + (first - 0.1) / np.e, rel=1e-3)


@pytest.mark.parametrize("name", ["tau", "width", "stiffness", "ceiling", "on"])
def test_a_term_that_uses_a_name_of_the_solver_is_refused(name):
    term = SquaredMean()
    setattr(term, name, 0.5)
    for each in term, type("Named", (SquaredMean,), {name: 0.5})():
        with pytest.raises(rf.InputError, match=f"rename its `{name}`"):
            rf.GradientFlow(LINE, each)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"value": lambda self, density, nodes: density}, "must be one number"),
        ({"derivative": lambda self, density, nodes: list(density)}, "must be an array"),
        ({"is_local": True}, "is_local must be False"),
    ],
)
def test_a_term_of_the_wrong_form_is_refused(members, message):
    with pytest.raises(rf.InputError, match=message):
        rf.solve(rf.GradientFlow(LINE, type("Odd", (SquaredMean,), members)()), 1, [1], h=1)


def test_terms_scale_and_subtract(tmp_path):
    energy = rf.Entropy(0.5) + rf.Potential("x") + rf.Interaction("r**2") + rf.PorousMedium(2, 0.1)
    plain = (
        rf.Entropy(0.75) + rf.Potential("2*x") + rf.Interaction("r**2") + rf.PorousMedium(2, 0.2)
    )
    combined = 2 * energy - rf.Entropy(0.5) / 2 - rf.Interaction("r**2")
    found, wanted = (
        solve(rf.GradientFlow(LINE, each), "exp(-x**2)", [0.1], h=0.1) for each in (combined, plain)
    )
    assert found.density().values == pytest.approx(wanted.density().values, abs=1e-5)
    stored = rf.save(tmp_path / "scaled", found).pde.problem
    assert rf.free_energy(stored, "4 + x") == pytest.approx(rf.free_energy(wanted.problem, "4 + x"))


def test_backward_diffusion_is_refused():
    with pytest.raises(rf.InputError, match="entropies must add up to at least 0"):
        rf.GradientFlow(LINE, rf.Entropy(1) - rf.Entropy(2))
    with pytest.raises(rf.InputError, match="ill-posed"):
        rf.solve(rf.GradientFlow(LINE, rf.PorousMedium(3) - rf.PorousMedium(2)), 0.5, [1])


def test_terms_added_to_a_network(tmp_path):
    """At rest ρ = f − V / ν₀ + a constant, and the risk leaves the potential out."""
    network = rf.BumpNetwork(rf.Box([(0, 1)]), "1", delta=0) + rf.Potential("x/2")
    result = solve(network, 1, [5], h=0.5, degree=4)
    assert result.density()([0, 1]) == pytest.approx([1.25, 0.75], abs=1e-5)
    assert result.diagnostics["risk"][1] == pytest.approx(1 / 48, rel=1e-4)
    assert "Potential('x/2')" in repr(rf.save(tmp_path / "added", result).pde.problem)
    assert (network + rf.Entropy(0.1)).with_delta(0.1).flow.tau == 0.1
