"""Flows with known solutions: bounds on the error, and on the order where there is one."""

import numpy as np
import pytest
from solving import l1_error, order, radius, solve, solve_linear

import rhoflow as rf

REFINEMENTS = {1: (0, 1), 2: (2, 3), 3: (1, 2)}


def domains(unstructured, dim, half, refinements=None):
    """Two meshes, the second twice as fine, as (domain, h)."""
    if dim == 1:
        return [(rf.Box([(-half, half)]), half / cells) for cells in (100, 200)]
    return [(unstructured(dim, refine, half), None) for refine in refinements or REFINEMENTS[dim]]


def barenblatt(dim, m, t, height):
    beta = 1 / (dim * (m - 1) + 2)

    def density(points):
        parabola = height - beta * (m - 1) * radius(points) ** 2 / (2 * m * t ** (2 * beta))
        return t ** (-dim * beta) * parabola.clip(0) ** (1 / (m - 1))

    return density


@pytest.mark.parametrize(
    ("dim", "m", "bound", "least_order"),
    [
        (1, 2, 1e-4, 1.4),
        (1, 1.5, 1e-4, 1.8),
        (1, 3, 1e-3, 1),
        (2, 2, 2e-3, 1.4),
        (2, 1.5, 2e-3, 1.7),
        (3, 2, 6e-2, 1.4),
    ],
)
def test_barenblatt(unstructured, dim, m, bound, least_order):
    beta = 1 / (dim * (m - 1) + 2)
    height = beta * (m - 1) / (2 * m) * 0.65**2  # the front starts at radius 0.65
    errors = []
    for domain, h in domains(unstructured, dim, 1):
        start = barenblatt(dim, m, 1, height)
        flow = rf.GradientFlow(domain, rf.PorousMedium(m))
        result = solve_linear(
            flow, lambda *x, f=start: f(np.column_stack([a.ravel() for a in x])), [1], h=h
        )
        assert result.diagnostics["min_density"][-1] < 1e-50  # the vacuum stays empty
        density = result.density()
        errors.append(l1_error(density, barenblatt(dim, m, 2, height)) / density.mass)
    assert errors[-1] < bound
    assert order(errors) > least_order


@pytest.mark.parametrize(("dim", "bound"), [(1, 2e-4), (2, 4e-3), (3, 4e-2)])
def test_ornstein_uhlenbeck(unstructured, dim, bound):
    theta, tau, t = 1.5, 0.3, 0.4
    mean = 0.3 * np.exp(-theta * t) * np.eye(dim)[0]
    variance = tau / theta + (0.15 - tau / theta) * np.exp(-2 * theta * t)
    errors = []
    for domain, h in domains(unstructured, dim, 2.2):
        flow = rf.GradientFlow(domain, rf.Entropy(tau) + rf.Potential(f"{theta}*r**2/2"))
        result = solve_linear(flow, "exp(-(r**2 - 0.6*x)/0.3)", [t], h=h, mass=1)
        errors.append(
            l1_error(
                result.density(),
                lambda x: (
                    np.exp(-(radius(x - mean) ** 2) / (2 * variance))
                    / (2 * np.pi * variance) ** (dim / 2)
                ),
            )
        )
    assert errors[-1] < bound
    assert order(errors) == pytest.approx(2, abs=0.2)
    assert result.diagnostics["mean_x"][-1] == pytest.approx(mean[0], abs=bound / 4)
    assert result.diagnostics["variance"][-1] == pytest.approx(dim * variance, rel=bound)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("tau", [1, 0.02])
def test_gibbs_state_is_kept_to_round_off(unstructured, dim, tau):
    potential = "x + y**2/2 + sin(3*x*y)/4"
    flow = rf.GradientFlow(unstructured(dim), rf.Entropy(tau) + rf.Potential(potential))
    result = solve_linear(flow, f"exp(-({potential})/{tau})", [1, 10])
    first, last = result.density(0).values, result.density().values
    assert np.abs(last - first).max() < 1e-12 * first.max()


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_relaxation_to_the_gibbs_state(unstructured, dim):
    meshes = [
        (unstructured(dim, k), None) if dim > 1 else (rf.Box([(0, 1)]), 0.1 / 2**k) for k in (0, 1)
    ]
    errors = []
    for domain, h in meshes:
        flow = rf.GradientFlow(domain, rf.Entropy(1) + rf.Potential("x"))
        result = solve_linear(flow, 1, [3], h=h, step_tolerance=1e-2)
        errors.append(result.diagnostics["free_energy"][-1] + np.log(1 - 1 / np.e))
    assert result.diagnostics["mean_x"][-1] == pytest.approx(0.418023, abs=1e-4)
    assert abs(errors[-1]) < 1e-3
    assert order(errors) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("dim", [2, 3])
def test_quadratic_interaction_on_a_uniform_density(unstructured, dim):
    errors = []
    for refine in (0, 1):
        flow = rf.GradientFlow(unstructured(dim, refine), rf.Interaction("r**2/2"))
        result = solve_linear(flow, 1, [1e-3])
        exact = radius(result.mesh_at(0).points - 0.5) ** 2 / 2 + dim / 24
        assert np.ptp(result.drift_potential(0) - exact) < 1e-6
        errors.append(result.diagnostics["free_energy"][0] - dim / 24)
    assert abs(errors[-1]) < dim * 1e-3
    assert order(errors) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("dim", "energy", "bound"), [(1, 3 / 8 + np.log(2) / 4, 2e-3), (2, 3 / 8, 5e-2)]
)
def test_swarm_ends_as_a_semicircle_or_a_disc(unstructured, dim, energy, bound):
    times, errors = np.array([0.25, 1, 5]), []
    for domain, h in domains(unstructured, dim, 1.6, (2, 3)):
        flow = rf.GradientFlow(domain, rf.Interaction("r**2/2 - log(r)"))
        result = solve_linear(
            flow,
            "max(1 - r**2/0.64, 0)**2",
            times,
            h=h,
            mass=1,
            step_tolerance=1e-3 if dim > 1 else None,
        )
        variance = result.diagnostics["variance"]
        errors.append(np.abs(variance[1:] - 0.5 - (variance[0] - 0.5) * np.exp(-2 * times)).max())
    assert errors[-1] < 1e-3
    assert order(errors) > 1.4
    assert result.diagnostics["free_energy"][-1] == pytest.approx(energy, abs=3e-4)
    final = {
        1: lambda x: np.sqrt((2 - x[:, 0] ** 2).clip(0)) / np.pi,
        2: lambda x: (radius(x) < 1) / np.pi,
    }
    assert l1_error(result.density(), final[dim]) < bound


def keller_segel(domain):
    return rf.GradientFlow(domain, rf.Entropy(1) + rf.Interaction("log(r)/(2*pi)"))


@pytest.mark.parametrize("mass", [4 * np.pi, 12 * np.pi])
def test_keller_segel_second_moment(unstructured, mass):
    errors = []
    for domain, _ in domains(unstructured, 2, 2.5):
        variance = solve_linear(
            keller_segel(domain), "exp(-3*r**2)", [0.03], mass=mass
        ).diagnostics["variance"]
        errors.append(np.diff(variance)[0] / 0.03 - 4 * (1 - mass / (8 * np.pi)))
    assert abs(errors[-1]) < 0.02
    assert order(errors) > 1.6


@pytest.mark.parametrize("h", [None, 0.04])
def test_keller_segel_blows_up_above_the_critical_mass(h):
    flow = keller_segel(rf.Box([(-2, 2), (-2, 2)]))
    with pytest.raises(rf.BlowUp, match=r"blows up near t = 0\.0") as caught:
        rf.solve(flow, "exp(-4*r**2)", [0.01, 0.02, 1], mass=16 * np.pi, h=h)
    assert 0.02 < caught.value.time < 1 / 16  # when the variance, 1/4 − 4t, would vanish
    kept = caught.value.solution
    assert kept.times.tolist() == [0, 0.01, 0.02]
    assert kept.diagnostics["variance"] == pytest.approx(0.25 - 4 * kept.times, rel=1e-2)
    assert kept.density(0.02).mass == pytest.approx(16 * np.pi)


def test_a_narrow_peak_below_the_critical_mass_is_no_blow_up():
    flow = keller_segel(rf.Box([(-1, 1), (-1, 1)]))
    result = solve(flow, "exp(-100*r**2)", [0.01], mass=7 * np.pi, tolerance=2e-2)
    assert result.diagnostics["variance"][-1] == pytest.approx(0.015, rel=2e-2)


def test_a_collapse_that_pressure_stops_is_no_blow_up():
    flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.PorousMedium(2, 0.01) + rf.Interaction("log(r)"))
    solve_linear(
        flow, "exp(-8*x**2)", [0.3], mass=1, h=0.05
    )  # its peak is narrower than these cells
    result = solve_linear(flow, "exp(-8*x**2)", [0.3], mass=1, h=0.002, step_tolerance=1e-2)
    # The virial balance at rest: ∫ρ² = 1/(2c), so that F's pressure term is 1/2.
    density = result.density()
    assert density.mesh.nodal_volumes @ density.values**2 == pytest.approx(50, rel=2e-2)


def test_a_point_mass_is_carried_on_only_while_nothing_pulls_it():
    def run(potential):
        energy = rf.Interaction("r") + rf.Potential(potential)
        flow = rf.GradientFlow(rf.Box([(-1, 1)]), energy)
        return solve_linear(flow, "exp(-(x - 0.3)**2/0.02)", [0.05, 50], mass=1, h=0.01).diagnostics

    assert run("(x - 0.3)**2")["mean_x"] == pytest.approx(0.3, abs=5e-3)
    with pytest.raises(rf.SolverError, match="holds mass in place") as caught:
        run("x/100")  # the mesh leaves it at 0.3, and does not take it to −0.2
    assert caught.value.solution.diagnostics["mean_x"][1] == pytest.approx(0.2995, abs=1e-4)


def test_a_porous_exponent_near_one_is_the_heat_equation():
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.PorousMedium(1.001, 0.05))
    variance = solve(flow, "1.5*max(1 - 4*x**2, 0)", [1]).diagnostics["variance"]
    assert variance == pytest.approx([0.05, 0.15], rel=2e-3)


def test_riesz_energy_of_a_ball():
    flow = rf.GradientFlow(rf.Ball([0, 0, 0], 1), rf.Interaction("1/r"))
    errors = [rf.free_energy(flow, 3 / (4 * np.pi), h=h) - 3 / 5 for h in (1 / 8, 1 / 16)]
    assert abs(errors[-1]) < 2e-3
    assert order(errors) > 1.7


@pytest.mark.parametrize("power", [-0.9, -0.5, 1])
def test_power_law_energy_on_an_interval(power):
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Interaction(f"r**{power}"))
    exact = 1 / ((power + 1) * (power + 2))
    errors = [rf.free_energy(flow, 1, h=h) / exact - 1 for h in (1 / 200, 1 / 400)]
    assert abs(errors[-1]) < 2e-3
    assert order(errors) > min(2 + power, 2) - 0.15  # the density's jump at the ends sets it
