import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import isotonic_regression
from scipy.special import beta
from solving import resumed, run_script, solve

import rhoflow as rf
from rhoflow.fem.moving import newton, profiles, smooth, tables
from rhoflow.fem.moving.energy import Laws, NodeEnergy

ATTRACTION = rf.Interaction("-exp(-r**2/2)/sqrt(2*pi)")
BUMPS = rf.PorousMedium(2, 0.1) + ATTRACTION


def on(low, high, energy):
    return rf.GradientFlow(rf.Box([(low, high)]), energy)


def check(result, tolerance=1e-3, **exact):
    """At the last time, each value is within its estimate, and that within the tolerance."""
    assert result.meshes[-1]["nodes_move"]
    assert result.reached <= tolerance
    for name, value in exact.items():
        assert abs(result.diagnostics[name][-1] - value) <= result.diagnostics[f"{name}_error"][-1]


def l1_distance(density, exact):
    x = np.union1d(np.linspace(*density.points[[0, -1], 0], 200_001), density.points)
    return np.trapezoid(np.abs(np.interp(x, density.points[:, 0], density.values) - exact(x)), x)


def test_a_bump_drifts_at_the_speed_of_a_weak_force():
    flow = on(-6, 6, BUMPS + rf.Potential("1e-6*x"))
    check(solve(flow, "exp(-x**2)", [1e6], mass=1, tolerance=1e-2), 1e-2, mean_x=-1)


def test_distant_bumps_merge():
    result = solve(on(-6, 6, BUMPS), "abs(abs(x) - 3) < 1", [5e4, 1e5], mass=1, tolerance=1e-2)
    assert result.diagnostics["variance"][1] > 7
    assert result.diagnostics["variance"][2] == pytest.approx(0.237, abs=5e-4)


def test_a_pile_that_leaves_its_wall_has_no_width():
    net = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - exp(x - 1)", delta=0.1)
    result = rf.solve(net, "exp(-4.5*x**2)", [5])
    check(result, risk=0.0095203)  # by 8,000 characteristics; any fixed mesh gives 0.65% less
    assert result.diagnostics["density_error"][1] < 1e-3


@pytest.mark.parametrize(("m", "tolerance"), [(1.5, 1e-3), (2, 1e-5), (6, 1e-3), (100, 1e-4)])
def test_barenblatt_profiles(m, tolerance):
    rate, power = 1 / (m + 1), 1 / (m - 1)
    bend = rate * (m - 1) / (2 * m)
    top = (np.sqrt(bend) / beta(0.5, power + 1)) ** (1 / (power + 0.5))

    def exact(x, t):
        return t**-rate * np.maximum(top - bend * x**2 / t ** (2 * rate), 0) ** power

    flow = on(-8, 8, rf.PorousMedium(m))
    result = solve(flow, lambda x: exact(x[0], 1), [4], tolerance=tolerance)
    check(result, tolerance, variance=top / bend * 5 ** (2 * rate) / (2 * power + 3))
    error = l1_distance(result.density(), lambda x: exact(x, 5))
    assert error <= result.diagnostics["density_error"][1] <= min(tolerance, 6 * error)


def test_a_stiff_pressure_makes_a_plateau():
    flow = on(-2, 2, rf.PorousMedium(100) + rf.Potential("x**2/2"))
    result = solve(flow, "0.5*(abs(x - 0.5) < 1)", [5])
    edge = (beta(0.5, 100 / 99) * 0.495 ** (1 / 99)) ** (-99 / 101)
    check(result, mean_x=0.5 * np.exp(-5), variance=edge**2 / (2 / 99 + 3))


def test_a_kinked_repulsion_fills_an_interval_and_never_overshoots():
    result = solve(on(-2, 2, rf.Interaction("r**2/2 - r")), "exp(-x**2/2)", [10, 40], mass=1)
    check(result, variance=1 / 3, free_energy=-1 / 6)
    assert 0.4999 < result.density(10).values.max() <= 0.5


def test_a_logarithmic_repulsion_makes_a_semicircle():
    result = solve(on(-3, 3, rf.Interaction("r**2/2 - log(r)")), "exp(-4*x**2)", [10], mass=1)
    check(result, variance=0.5, free_energy=3 / 8 + np.log(2) / 4)
    assert l1_distance(result.density(), lambda x: np.sqrt((2 - x**2).clip(0)) / np.pi) < 2e-3


def test_a_point_mass_moves_at_the_force():
    flow = on(-3, 3, rf.Interaction("r") + rf.Potential("x/10"))
    result = solve(flow, "abs(x) < 0.5", [10])
    check(result, mean_x=-1, variance=0)
    assert result.diagnostics["dissipation"] == pytest.approx([1 / 3 + 0.01, 0.01], rel=1e-3)
    assert float(rf.w2(result.density(), [[-1.0]])) < 1e-3


def test_a_singular_potential_opens_a_vacuum():
    result = solve(on(-2, 2, rf.Potential("-0.25*log(r)")), "abs(x) < 1", [1])
    check(result, variance=1 / 3 + 0.5)  # x² grows by t / 2
    assert result.density()([[0.3]]) < 1e-2


def test_mass_comes_to_rest_in_a_kink():
    flow = on(-1, 1, rf.Potential("abs(x - 0.1)") + rf.PorousMedium(2, 0.1))
    check(solve(flow, 0.5, [1e6], tolerance=1e-2), 1e-2, mean_x=0.1, variance=1 / 30)


def test_a_thin_barrier_is_not_leapt():
    flow = on(-1, 1, rf.Potential("x + exp(-((x + 0.2)/0.004)**2)"))
    result = solve(flow, "x > 0.5", [5], tolerance=1e-2)
    assert result.diagnostics["mean_x"][1] == pytest.approx(-0.19, abs=0.005)


def test_a_result_with_a_pile_starts_another_run():
    flow = on(0, 1, rf.Potential("x"))
    check(solve(flow, solve(flow, 1, [0.25]).density(), [0.25]), mean_x=1 / 8)


def test_a_general_interaction_agrees_with_its_radial_form():
    flow = on(-2, 3, rf.Interaction("(x - xp)**2/2"))
    check(solve(flow, "abs(x - 0.5) < 0.5", [1]), mean_x=0.5, variance=np.exp(-2) / 12)


def test_the_drift_is_known_on_the_mesh():
    flow = on(0, 1, rf.Interaction("r + r**1.5") + rf.Potential("x") + rf.Interaction("r"))
    result = rf.solve(flow, 1, [0.01])
    x = result.density(0).points[:, 0]
    exact = x + x**2 + (1 - x) ** 2 + (x**2.5 + (1 - x) ** 2.5) / 2.5
    assert result.drift_potential(0) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("energy", "options"),
    [
        (rf.PorousMedium(2) + rf.Potential("(x > 0.5)/100"), {}),
        (rf.PorousMedium(2) + rf.Entropy(0.1), {}),
        (rf.PorousMedium(2), {"degree": 4}),
        (rf.PorousMedium(2), {"h": 0.1}),
    ],
)
def test_other_flows_keep_a_fixed_mesh(energy, options):
    result = rf.solve(on(0, 1, energy), "1 + x", [0.01], tolerance=3e-2, **options)
    assert not result.meshes[-1]["nodes_move"]


def test_a_resumed_run_is_the_same_to_the_bit():
    flow = on(-6, 6, BUMPS)
    result, journal = resumed(5, flow, "exp(-x**2)", [1, 3], tolerance=1e-2)
    whole = rf.solve(flow, "exp(-x**2)", [1, 3], tolerance=1e-2)
    assert journal.calls > 20
    assert np.array_equal(result.density().values, whole.density().values)
    assert all(np.array_equal(result.diagnostics[k], row) for k, row in whole.diagnostics.items())


def test_ranks_share_a_result_and_store_it(tmp_path):
    script = """
        import sys
        import numpy as np
        from mpi4py import MPI
        import rhoflow as rf

        flow = rf.GradientFlow(rf.Box([(-2, 2)]), rf.PorousMedium(3) + rf.Interaction("r**2/2"))
        seen = []
        def watch(step):
            seen.append(MPI.COMM_WORLD.allreduce(step.values @ step.volumes))
        shared = rf.solve(flow, "abs(x) < 0.5", [0.1, 1], callback=watch)
        alone = rf.solve(flow, "abs(x) < 0.5", [0.1, 1], comm=MPI.COMM_SELF)
        assert np.allclose(seen, 1)
        assert np.array_equal(shared.density().values, alone.density().values)
        assert shared.function().x.array.max(initial=0) <= alone.density().values.max()
        rf.save(sys.argv[1], shared)
        stored = rf.load(sys.argv[1]).pde
        assert np.array_equal(stored.density(0.1).values, alone.density(0.1).values)
    """
    done = run_script(tmp_path, 2, script, tmp_path / "out")
    assert done.returncode == 0, done.stderr


def test_the_gradient_and_newtons_move_follow_from_the_energy():
    generator = np.random.default_rng(0)
    net = rf.BumpNetwork(rf.Box([(-1, 1)]), "2 + x", delta=0.5, projection=False)
    terms = rf.PorousMedium(3) + rf.Potential("sin(x)") + rf.Interaction("-log(r)/10")
    masses, x = generator.uniform(0.05, 0.1, 12), np.linspace(-1, 1, 12)
    x += generator.uniform(-0.03, 0.03, 12)
    energy = NodeEnergy(Laws((net + terms + rf.Interaction("exp(-r)")).flow), masses)
    ahead, behind = ([energy.at(x + side * step) for step in np.eye(12)] for side in (1e-4, -1e-4))
    at = energy.at(x)
    slopes = [(a.level.total - b.level.total) / 2e-4 for a, b in zip(ahead, behind, strict=True)]
    assert at.gradient == pytest.approx(slopes, abs=1e-6)
    hessian = [(a.gradient - b.gradient) / 2e-4 for a, b in zip(ahead, behind, strict=True)]
    move, is_convex = newton.direction(
        x, at.gradient, masses, 0.1, at.diagonal, at.springs, at.firsts, at.weights,
        energy.form.matrix, energy.couplings, -1.5, 1.5, 0.0, 1e-10,
    )  # fmt: skip
    assert is_convex
    exact = np.linalg.solve(np.diag(masses / 0.1) + hessian, -at.gradient)
    assert move == pytest.approx(exact, abs=1e-5)


def test_compiled_loops_match_scipy_and_numpy():
    generator = np.random.default_rng(1)
    x, masses = generator.uniform(0, 1, (2, 50))
    pooled = isotonic_regression(x, weights=masses).x.clip(0.3, 0.6)
    assert newton.ordered(x, masses, np.zeros(51), 0.3, 0.6) == pytest.approx(pooled)

    splines, coefficients = smooth.Splines(0, 1, 8), generator.normal(size=13)
    spline = BSpline(np.arange(-5, 14) / 8, coefficients, 5)
    for order in range(3):
        assert smooth.gather(*splines.at(x), order, coefficients) == pytest.approx(spline(x, order))

    table, x = tables.tabulate(lambda x: np.sin(3 * x) + abs(x - 0.3), 0, 1), np.sort(x)
    values, slopes, _, _ = tables.look_up(table, x)
    assert values == pytest.approx(np.sin(3 * x) + abs(x - 0.3), abs=1e-9)
    assert slopes == pytest.approx(3 * np.cos(3 * x) + np.sign(x - 0.3), abs=1e-6)
    total, _ = tables.add_pairs(table, x, masses, np.zeros((4, 51)), np.zeros((50, 50)))
    r = x - x[:, None]
    assert total == pytest.approx(masses @ np.triu(np.sin(3 * r) + abs(r - 0.3), 1) @ masses)


@pytest.mark.parametrize("seed", range(20))
def test_any_nodes_give_a_density_with_their_mass(seed):
    generator = np.random.default_rng(seed)
    masses = generator.lognormal(0, 2, 30)
    x = np.sort(generator.uniform(-0.2, 1.2, 30).round(seed % 3 + 1).clip(0, 1))
    density = profiles.profile(profiles.apart(x, masses, 0, 1, 1e-3), masses, 0, 1)
    assert density.values.min() >= 0
    assert np.trapezoid(density.values, density.knots) == pytest.approx(masses.sum(), rel=1e-8)
