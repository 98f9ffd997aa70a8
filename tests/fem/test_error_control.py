import numpy as np
import pytest
from solving import solve

import rhoflow as rf
from rhoflow.fem.accuracy.estimates import SAFETY
from rhoflow.fem.stepping.feedback import largest_gain

HEAT = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Entropy(0.1))
WAVE = "1 + cos(pi*x)/2"


def exact_mean(times):
    return 0.5 - np.exp(-0.1 * np.pi**2 * times) / np.pi**2


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-4])
def test_moments_of_a_moving_gaussian_meet_the_tolerance(tolerance):
    flow = rf.GradientFlow(rf.Box([(-4, 4)]), rf.Entropy(0.2) + rf.Potential("x**2/2"))
    result = solve(flow, "exp(-20*(x - 1)**2)", [0.1, 1, 3], tolerance=tolerance, mass=1)
    columns, t = result.diagnostics, result.times
    mean, variance = np.exp(-t), 0.2 - 0.175 * np.exp(-2 * t)
    energy = (mean**2 + variance) / 2 - 0.1 * np.log(2 * np.pi * np.e * variance)
    for name, exact, scale in [
        ("mean_x", mean, np.sqrt(variance)),
        ("variance", variance, variance),
        ("free_energy", energy, np.abs(energy).max()),
    ]:
        assert (np.abs(columns[name] - exact) <= 2 * columns[f"{name}_error"]).all()
        assert (columns[f"{name}_error"] <= 1.001 * tolerance * scale).all()


def test_one_mesh_says_that_it_has_no_estimate():
    result = solve(HEAT, WAVE, [1], h=0.1)
    assert [mesh["nodes"] for mesh in result.meshes] == [121]
    assert result.reached is None
    assert np.isnan(result.diagnostics["variance_error"]).all()
    assert any("not estimated" in note for note in result.notes)


def test_a_cell_size_with_a_tolerance_gives_both():
    result = solve(HEAT, WAVE, [1], h=0.02, tolerance=1e-2)
    assert result.meshes[-1]["cell_size"] <= 0.02
    errors = np.abs(result.diagnostics["mean_x"] - exact_mean(result.times))
    assert (errors <= result.diagnostics["mean_x_error"]).all()


def test_a_tolerance_out_of_reach_keeps_the_best_result():
    with pytest.raises(rf.ToleranceNotMet, match="1e-12 is out of reach") as caught:
        rf.solve(HEAT, WAVE, [1], tolerance=1e-12, max_nodes=50_000)
    best = caught.value.solution
    assert 1e-12 < best.reached < 1e-3
    assert best.diagnostics["mean_x"] == pytest.approx(exact_mean(best.times), abs=best.reached)


def test_a_peak_that_coarse_meshes_miss_is_found():
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1e-3))
    result = solve(flow, "1 + 100*exp(-((x - 0.3071)/0.002)**2)", [0.1])
    assert result.diagnostics["mass"][0] == pytest.approx(1 + 0.2 * np.sqrt(np.pi), rel=1e-6)


def test_an_indicator_has_its_own_mass_and_energy():
    flow = rf.GradientFlow(rf.Box([(-1, 1), (-1, 1)]), rf.PorousMedium(2))
    columns = solve(flow, "2*(r < 0.43)", [0.01], h=0.04).diagnostics
    assert columns["mass"][0] == pytest.approx(2 * np.pi * 0.43**2, rel=1e-4)
    assert columns["free_energy"][0] == pytest.approx(4 * np.pi * 0.43**2, rel=1e-4)


def test_a_thin_wall_layer_is_resolved_by_grading():
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1e-3) + rf.Potential("x"))
    result = solve(flow, "exp(-100*x)", [1], mass=1)
    assert result.diagnostics["free_energy"][1] == pytest.approx(-1e-3 * np.log(1e-3), rel=1e-3)
    spacings = np.diff(result.mesh.points[:, 0])
    assert spacings[0] < spacings[-1] / 20


@pytest.mark.parametrize("h", [None, 0.05])
def test_a_callback_ends_the_run(h):
    result = rf.solve(HEAT, WAVE, [0.1, 5], h=h, callback=lambda step: step.t > 0.5)
    assert result.times[:2].tolist() == [0, 0.1]
    assert 0.5 < result.times[2] < 1
    assert result.diagnostics["mean_x"] == pytest.approx(exact_mean(result.times), abs=3e-4)
    assert (result.reached is None) == bool(h)


def test_a_ball_is_graded_towards_its_wall():
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(5e-3) + rf.Potential("-r**2/2"))
    result = solve(flow, "r**8", [4], mass=1)
    # The Gibbs state has Z = 2πτ e^(1/2τ), and 1 − r² is exponential with mean 2τ.
    exact = -0.5 - 5e-3 * np.log(1e-2 * np.pi)
    assert result.diagnostics["free_energy"][1] == pytest.approx(exact, rel=1e-4)
    assert result.diagnostics["variance"][1] == pytest.approx(1 - 1e-2, rel=1e-4)
    assert result.meshes[-1]["nodes"] < 10_000


def test_a_thin_barrier_is_found():
    barrier = rf.Potential("x + 3*exp(-((x - 0.137)/0.004)**2)")
    flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Entropy(0.1) + barrier)
    result = solve(flow, "exp(-100*(x - 0.6)**2)", [5], tolerance=1e-2)
    assert result.diagnostics["mean_x"][1] == pytest.approx(0.245, abs=0.01)  # a layer τ wide on it


def test_escape_from_a_well_follows_kramers_rate():
    flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Entropy(0.02) + rf.Potential("4*(x**2 - 1/4)**2"))
    result = solve(flow, "exp(-50*(x - 0.5)**2)", [1e5, 2e5])
    rate = -np.diff(np.log(result.diagnostics["mean_x"]))[1] / 1e5
    assert rate == pytest.approx(np.sqrt(8 * 4) / np.pi * np.exp(-0.25 / 0.02), rel=0.05)
    assert result.meshes[-1]["steps"] < 2000


@pytest.mark.parametrize("h", [0.1, 0.02, 0.007])
def test_a_pile_keeps_its_mass_on_another_mesh(h):
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Potential("x"))
    first = solve(flow, 1, [0.5], h=0.02, step_tolerance=1e-2)
    second = solve(flow, first.density(), [1e-6], h=h)
    assert second.diagnostics["mass"][0] == pytest.approx(1, rel=1e-12)
    assert second.diagnostics["mean_x"][0] == pytest.approx(1 / 8, abs=0.015)


def test_only_true_stops_a_run():
    assert rf.solve(HEAT, WAVE, [1], h=0.1, callback=lambda step: 12).times[-1] == 1


@pytest.mark.parametrize("answer", [None, "2", False, np.nan, np.ones(2)], ids=repr)
def test_a_criterion_must_return_a_number(answer):
    with pytest.raises(rf.InputError, match="criterion must return one number"):
        rf.solve(HEAT, WAVE, [0.1], tolerance=0.01, criterion=lambda solution: answer)


@pytest.mark.parametrize(
    ("tau", "potential", "start", "t", "name", "exact"),
    [
        (1e-3, "50*x**2", "exp(-10*x**2)", 10, "variance", 1e-5),
        (0, "(x**2 - 1/4)**2 + 0.013*x", 1, 30, "mean_x", -0.013007),
        (1e-3, "50*(x - y)**2 + (x + y)/50", "exp(-20*r**2)", 3, "mean_x", -0.06),
        (0, "abs(x - y) + (x + y)/10", "exp(-20*r**2)", 2, "mean_x", -0.2),
    ],
)
def test_mass_held_on_shared_nodes_is_not_taken_for_convergence(
    tau, potential, start, t, name, exact
):
    dim = 1 + ("y" in potential)
    flow = rf.GradientFlow(rf.Box([(-1, 1)] * dim), rf.Entropy(tau) + rf.Potential(potential))
    try:
        options = {"max_nodes": {1: 1100, 2: 17_000}[dim], "degree": None if tau or dim == 1 else 1}
        result = rf.solve(flow, start, [t], tolerance=1e-2, **options)
        assert result.reached <= 1e-2
    except rf.ToleranceNotMet as failure:
        assert dim == 2
        result = failure.solution
    error, bar = abs(result.diagnostics[name][1] - exact), result.diagnostics[f"{name}_error"][1]
    assert error <= 1.1 * bar
    assert result.reached <= 1e-2 or bar <= 1.5 * SAFETY * error


@pytest.mark.parametrize(
    ("potential", "start", "t", "name", "least"),
    [("1e-6*x", "exp(-x**2)", 1e6, "mean_x", 0.99), (0, "abs(abs(x) - 3) < 1", 1e5, "variance", 1)],
)
def test_bumps_that_a_fixed_mesh_pins_are_refused(potential, start, t, name, least):
    energy = rf.PorousMedium(2, 0.1) + rf.Interaction("-exp(-r**2/2)/sqrt(2*pi)")
    flow = rf.GradientFlow(rf.Box([(-6, 6)]), energy + rf.Potential(potential))
    with pytest.raises(rf.ToleranceNotMet, match="holds mass in place") as caught:
        rf.solve(flow, start, [t], mass=1, tolerance=1e-2, degree=1, max_nodes=300)
    assert least < caught.value.solution.diagnostics[f"{name}_error"][1] < 2 * least


@pytest.mark.parametrize(
    ("domain", "start", "potential", "pushes"),
    [
        ([(-9, 9)], "abs(abs(abs(x) - 3) - 3) < 0.5", "x**3/36 - 2*x", True),
        ([(-9, 9)], "abs(abs(abs(x) - 3) - 3) < 0.5", "0", False),
        ([(-6, 6), (-2, 2)], "(abs(x) - 3.5)**2 + y**2 < 0.5", "x*y", True),
    ],
)
def test_clusters_are_checked_one_by_one(domain, start, potential, pushes):
    """These forces would move neither the mean nor the variance."""
    energy = rf.PorousMedium(2, 0.05) + rf.Interaction("-max(1 - r**2/4, 0)**3")
    flow = rf.GradientFlow(rf.Box(domain), energy + rf.Potential(f"1e-7*({potential})"))
    result = rf.solve(flow, start, [1e6], mass=1, h=0.25, step_tolerance=0.02)
    lag = result.meshes[-1]["lags"][1][-1]
    assert 0.1 < lag < 2 if pushes else lag < 1e-3
    if len(domain) == 1 and pushes:
        with pytest.raises(rf.ToleranceNotMet, match=r"in density .* holds mass in place"):
            rf.solve(flow, start, [1e6], mass=1, tolerance=0.05, degree=1, max_nodes=2500)


@pytest.mark.parametrize(
    ("seed", "energy"), [(0, -0.3675754), (1e-10, -0.535028), (1e-12, -0.535028)]
)
def test_a_faint_seed_of_an_instability_is_not_taken_for_rest(seed, energy):
    """The energies are those of the even state, and of the root of Kuramoto's equation."""
    line = rf.Box([(-np.pi, np.pi)])
    flow = rf.GradientFlow(line, rf.Entropy(0.2) + rf.Interaction("-cos(x - xp)"))
    result = rf.solve(flow, f"1 + {seed}*cos(x)", [200], mass=1)
    assert result.diagnostics["free_energy"][1] == pytest.approx(energy, rel=1e-4)


@pytest.mark.parametrize("species", [1, 2])
def test_the_gain_of_an_even_state_is_its_coupling_over_its_temperature(species):
    circle, pull = rf.Box([(0, 2 * np.pi)], periodic=True), rf.Interaction("-cos(r)")
    problem = rf.GradientFlow(circle, rf.Entropy(0.2) + pull)
    if species == 2:
        problem = rf.System(circle, dict.fromkeys("ab", rf.Entropy(0.2)), {("a", "b"): pull})
    run = rf.solve(problem, 1, [1e-3], mass=1, h=0.5, degree=5).run
    assert largest_gain(run.scheme, run.state.density) == pytest.approx(0.5 / 0.2, rel=1e-4)


def test_mass_leaks_over_a_high_barrier_at_kramers_rate():
    tau, x = 0.06, np.linspace(0, 2, 20001)
    heights = (x**2 - 1) ** 2 / tau
    time = np.trapezoid(np.exp(-heights), x) * np.trapezoid(np.exp(heights) * (x < 1), x) / tau
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.Entropy(tau) + rf.Potential("(x**2 - 1)**2"))
    columns = rf.solve(flow, "exp(-100*(x - 1)**2)", [time], mass=1).diagnostics
    mean = np.average(x, weights=np.exp(-heights)) / np.e
    assert abs(columns["mean_x"][1] - mean) < 1e-3 * columns["variance"][1] ** 0.5


def test_a_well_that_has_yet_to_fill_is_not_taken_for_rest():
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.Entropy(0.02) + rf.Potential("(x**2 - 1)**2"))
    with pytest.raises(rf.SolverError, match="not at rest, but far slower"):
        rf.solve(flow, "exp(-100*(x - 1)**2)", [3e22], mass=1)


def test_a_true_steady_state_passes_the_balance_at_any_time():
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.Entropy(0.1) + rf.Potential("(x - 0.3)**2 + x/3"))
    result = rf.solve(flow, "exp(-x**2)", [1e9], degree=1, tolerance=1e-2)
    assert np.abs(result.meshes[-1]["lags"]).max() < 1e-3


def test_a_moving_jump_converges_slowly_and_the_estimate_allows_for_it():
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Interaction("r**2/2"))
    result = solve(flow, 1, [0.5, 1], tolerance=5e-3, degree=1)
    errors = np.abs(result.diagnostics["variance"] - np.exp(-2 * result.times) / 6)
    assert (errors <= result.diagnostics["variance_error"]).all()


def test_the_first_energy_of_a_narrow_peak_under_a_singular_kernel_has_a_true_bar():
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.Entropy(1) + rf.Interaction("-log(r)/10"))
    result = rf.solve(flow, "exp(-(x/1e-4)**2)", [0.1], mass=1, tolerance=3e-3)
    mean_log = np.log(1e-4) - (np.euler_gamma + np.log(2)) / 2  # of the distance between two points
    exact, columns = -np.log(np.pi * np.e * 1e-8) / 2 - mean_log / 20, result.diagnostics
    error = abs(columns["free_energy"][0] - exact)
    assert error < columns["free_energy_error"][0] < 5 * error
    assert any("free energy at t = 0" in note for note in result.notes)
    assert columns["variance"][1] == pytest.approx(0.21, rel=3e-3)
