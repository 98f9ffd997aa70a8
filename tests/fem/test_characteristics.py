"""In 2D and 3D, flows that nothing smooths are followed by weighted points."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import NdBSpline
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from solving import resumed, run_script, solve

import rhoflow as rf
from rhoflow.fem.characteristics.pairs import Pairs, Radial
from rhoflow.fem.characteristics.parcels import Source
from rhoflow.fem.characteristics.proximal import proximal
from rhoflow.fem.characteristics.walls import MeshWalls, Walls
from rhoflow.fem.energy.splines import values_and_slopes

V, W = rf.Potential, rf.Interaction
BELL = "8/pi*exp(-8*r**2)"
UNIT = rf.Box([(0, 1), (0, 1)])


def square(half, dim=2, **options):
    return rf.Box([(-half, half)] * dim, **options)


def check(domain, energy, start, t, tolerance=1e-2, **exact):
    """Each diagnostic is within its error bar, and that within the tolerance."""
    result = rf.solve(rf.GradientFlow(domain, energy), start, [t], tolerance=tolerance)
    assert max(mesh["energy_rise"] for mesh in result.meshes) < 1e-12
    assert result.meshes[-1]["nodes_move"]
    assert result.reached <= tolerance
    for name, value in exact.items():
        assert abs(result.diagnostics[name][1] - value) <= result.diagnostics[f"{name}_error"][1]
    return result


@pytest.mark.parametrize(
    ("domain", "potential", "start", "t", "exact"),
    [
        (rf.Box([(-2, 3), (-1, 1)]), "5*y**2 - x", BELL, 1, {"mean_x": 1}),
        (UNIT, "x + y/2", 1, 1, {"mean_x": 0, "mean_y": 1 / 8}),
        (square(2), "abs(x - y) + (x + y)/10", BELL, 2, {"mean_x": -0.2}),
        (square(2), lambda x, y: abs(x - y) + (x + y) / 10, BELL, 2, {"mean_y": -0.2}),
        (square(3), "50*(x - y)**2 + 1e-6*(x + y)", BELL, 3e5, {"mean_x": -0.3}),
        (square(1), "(x**2 - 1/4)**2 + 0.013*x + y**2", 1, 30, {"mean_x": -0.013007}),
        (square(3), "-0.25*log(r)", BELL, 1, {"variance": 1 / 8 + 1 / 2}),
        (square(3, 3), "-0.25*log(r)", BELL, 1, {"variance": 3 / 16 + 1 / 2}),
    ],
)
def test_potentials_carry_the_mass_at_their_force(domain, potential, start, t, exact):
    check(domain, V(potential), start, t, **exact)


def test_mass_follows_a_well_that_moves():
    columns = rf.solve(
        rf.GradientFlow(square(3), V("((x - t)**2 + y**2)/2")), BELL, [1]
    ).diagnostics
    assert abs(columns["mean_x"][1] - np.exp(-1)) <= columns["mean_x_error"][1] < 1e-3


def test_mass_slides_round_a_curved_kink_and_then_rests_for_nothing():
    flow = rf.GradientFlow(square(2), V("abs(r - 1) + 0.3*x"))
    result = rf.solve(flow, "exp(-1e4*x**2 - 100*(y - 1)**2)", [2, 1e12], tolerance=0.3)
    assert result.diagnostics["mean_x"][1:] == pytest.approx([-np.tanh(0.6), -1], abs=1e-4)
    assert result.meshes[-1]["steps"] < 600


def test_mass_slides_round_a_ball_and_a_hole():
    result = check(rf.Ball([0, 0], 1), V("x"), "exp(-200*(x**2 + (y - 1)**2))", 4, tolerance=0.1)
    assert result.diagnostics["mean_y"][1] == pytest.approx(1 / np.cosh(4), rel=0.05)

    plate = rf.Mesh(Path(__file__).parents[2] / "meshes" / "plate_with_holes.msh")
    start = "exp(-4e4*((x - 0.4)**2 + (y + 0.2)**2))"  # above the hole of radius 0.2 at (0.3, −0.5)
    result = check(plate, V("y"), start, 0.6, tolerance=0.3)
    assert result.diagnostics["mean_x"][1] == pytest.approx(0.5, abs=1e-3)
    delay = 0.2 * (np.log(1 / np.tan(np.pi / 12)) - np.cos(np.pi / 6))
    assert result.diagnostics["mean_y"][1] == pytest.approx(-0.8 + delay, abs=1e-3)


def test_a_table_is_followed_through_its_kinks():
    x, y = np.meshgrid([-2, 0, 2], [-2, -1, 2])
    table = np.column_stack([x.ravel(), y.ravel(), (abs(x) + 0.2 * y).ravel()])
    check(square(2), V(table), BELL, 2, mean_y=-0.4, variance=1 / 16)


def test_a_strip_along_a_wall_may_go_its_own_way():
    with pytest.raises(rf.ToleranceNotMet) as caught:  # even the first run must see it
        rf.solve(rf.GradientFlow(square(1), V("-abs(x - 0.99)")), 1, [3], max_nodes=2000)
    assert caught.value.solution.diagnostics["mean_x"][1] > -0.9999


def test_a_thin_barrier_is_not_leapt():
    barrier = V("x + 3*exp(-((x - 0.137)/0.02)**2)")
    result = check(square(1), barrier, "exp(-200*((x - 0.6)**2 + y**2))", 5, tolerance=0.1)
    assert 0.137 < result.diagnostics["mean_x"][1] < 0.2


def test_a_point_mass_forms_and_moves_at_the_force():
    check(square(2), W("r") + V("0.2*x"), BELL, 3, mean_x=-0.6, variance=0)


def test_every_step_has_the_mass_and_the_energy_of_its_points():
    solve(rf.GradientFlow(UNIT, V("abs(x - y) + x") + W("r**2/2")), 1, [0.3], tolerance=0.1)


def test_a_swarm_spreads_to_a_disc():
    result = check(square(2), W("r**2/2 - log(r)"), BELL, 10, variance=0.5, free_energy=3 / 8)
    assert result.density()([[0, 0], [0.3, 0.4], [1.5, 0]]) == pytest.approx(
        [1 / np.pi, 1 / np.pi, 0], abs=0.02
    )


def test_a_ring_forms():
    check(square(2), W("r**4/4 - r**2/2"), BELL, 20, variance=1 / 3, free_energy=-1 / 12)


def test_two_clusters_creep_together_and_merge():
    start = "exp(-1e4*((abs(x) - 2.5)**2 + y**2))*1e4/(2*pi)"
    flow = rf.GradientFlow(square(3), W("-exp(-r**2/2)"))
    result = rf.solve(flow, start, [5000, 1e9], tolerance=1e-2)
    gap = solve_ivp(lambda t, r: -r * np.exp(-(r**2) / 2), [0, 5000], [5], rtol=1e-9).y[0, -1]
    assert result.diagnostics["variance"][1:] == pytest.approx([gap**2 / 4, 0], abs=0.01)


def test_a_general_kernel_and_a_coefficient_in_time():
    energy = W("(x - xp)**2/2 + (y - yp)**2") + W("t*r**2")
    columns = rf.solve(rf.GradientFlow(square(2), energy), BELL, [0.5], tolerance=1e-2).diagnostics
    exact = (np.exp(-1.5) + np.exp(-2.5)) / 16
    assert abs(columns["variance"][1] - exact) <= columns["variance_error"][1] < 1e-2 * exact


def test_mass_crosses_a_periodic_seam():
    box, start = square(np.pi, periodic=[True, False]), "exp(-1e4*(x - 2)**2 - y**2)"
    result = check(box, V("-cos(x + 2)"), start, 3, tolerance=0.1)
    lag = 2 * np.arctan(np.tan(np.pi - 2) * np.exp(-3))
    assert result.diagnostics["mean_x"][1] == pytest.approx(-2 - lag, abs=1e-3)


@pytest.mark.parametrize("unit", ["w1*tanh(w2*x1)", "max(w1*x1 + w2, 0)"])
def test_a_network_agrees_with_plain_gradient_descent(unit):
    x = np.linspace(-2, 2, 8)
    y = np.abs(np.sin(x)) + x / 4
    net = rf.TwoLayerNetwork(square(3), unit=unit, data=(x, y))
    result = rf.solve(net, "abs(x - 0.2) < 0.5 and abs(y - 0.3) < 0.5", [2], tolerance=1e-2)
    a, b = (np.indices((40, 40)).reshape(2, -1, 1) + 0.5) / 40 - [[[0.3]], [[0.2]]]
    for _ in range(401):
        if "tanh" in unit:
            values, slopes = a * np.tanh(b * x), (np.tanh(b * x), a * x / np.cosh(b * x) ** 2)
        else:
            values, slopes = (a * x + b).clip(0), ((a * x + b > 0) * x, a * x + b > 0)
        misses = values.mean(axis=0) - y
        a, b = (
            w - 0.005 / 8 * slope @ misses[:, None] for w, slope in zip((a, b), slopes, strict=True)
        )
    assert result.meshes[-1]["nodes_move"]
    assert result.diagnostics["risk"][1] == pytest.approx(np.mean(misses**2), rel=1e-2)


def test_bumps_take_points_once_a_mesh_has_had_its_allowance(monkeypatch):
    net = rf.BumpNetwork(square(1), "2 + sin(2*x)*cos(y)", delta=0.35)
    on_mesh = rf.solve(net, "exp(-4.5*r**2)", [0.5])
    assert not on_mesh.meshes[-1]["nodes_move"]
    monkeypatch.setattr("rhoflow.fem.characteristics.ladder._ALLOWANCE", {2: 1})
    on_points = rf.solve(net, "exp(-4.5*r**2)", [0.5])
    assert on_points.meshes[-1]["nodes_move"]
    # From linear elements at a tolerance of 1e-4.
    assert on_points.diagnostics["risk"] == pytest.approx([0.261662, 0.072635], rel=5e-4)


def test_the_density_is_smooth_and_can_be_started_from():
    flow = rf.GradientFlow(square(2), V("x**2/2 - x + y**2/4"))
    first = rf.solve(flow, BELL, [0.5], tolerance=1e-2)
    exact = "8/pi*exp(0.75 - 8*(e*(x - 1 + exp(-0.5))**2 + sqrt(e)*y**2))"
    assert rf.l1(first.density(), rf.Density(flow.domain, exact, h=0.01)) < 5e-3
    assert first.drift_potential() == pytest.approx(flow.potentials[0](first.density().points))
    second = rf.solve(flow, first.density(), [0.5], tolerance=1e-2).diagnostics
    assert second["mean_x"][1] == pytest.approx(1 - np.exp(-1), abs=1e-4)
    assert second["variance"][1] == pytest.approx((np.exp(-2) + np.exp(-1)) / 16, rel=2e-3)


@pytest.mark.parametrize(
    ("energy", "options"),
    [
        (V("(x > 0.5)/100"), {}),
        (V("x/100"), {"degree": 1}),
        (rf.Poisson(), {}),
        (W("-10*log(r)"), {}),
    ],
)
def test_other_flows_keep_a_fixed_mesh(energy, options):
    result = rf.solve(rf.GradientFlow(UNIT, energy), "1 + x", [0.01], tolerance=0.1, **options)
    assert not result.meshes[-1]["nodes_move"]


def test_a_resumed_run_is_the_same_to_the_bit():
    flow = rf.GradientFlow(square(2), W("r") + V("abs(x)"))
    result, journal = resumed(20, flow, BELL, [0.2, 3], tolerance=0.1)
    whole = rf.solve(flow, BELL, [0.2, 3], tolerance=0.1)
    assert journal.calls > 60
    assert all(np.array_equal(result.diagnostics[k], row) for k, row in whole.diagnostics.items())


def test_ranks_share_a_result_and_store_it(tmp_path):
    script = """
        import sys
        import numpy as np
        from mpi4py import MPI
        import rhoflow as rf

        flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Potential("x + y/2"))
        seen = []
        def watch(step):
            seen.append(MPI.COMM_WORLD.allreduce(step.values @ step.volumes))
        shared = rf.solve(flow, 1, [0.5], tolerance=3e-2, callback=watch)
        alone = rf.solve(flow, 1, [0.5], tolerance=3e-2, comm=MPI.COMM_SELF)
        assert np.allclose(seen, 1)
        assert np.array_equal(shared.diagnostics["variance"], alone.diagnostics["variance"])
        assert np.allclose(shared.drift_gradient(), [1, 0.5])
        rf.save(sys.argv[1], shared)
        assert np.array_equal(rf.load(sys.argv[1]).pde.density().values, alone.density().values)
    """
    done = run_script(tmp_path, 2, script, tmp_path / "out")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dim", [2, 3])
def test_any_parcels_keep_the_mean_and_the_covariance(dim):
    ball, generator = rf.Ball([0] * dim, 1), np.random.default_rng(dim)
    parcels = Source(rf.GradientFlow(ball, V("x")).start("1 + x"), ball, 1e-3).whole
    for _ in range(5):
        parcels = parcels.refined(generator.random((len(parcels), dim)), 2 * len(parcels))
    points, shares = parcels.points.reshape(-1, dim), parcels.moments[0].repeat(2**dim) / 2**dim
    assert shares @ points == pytest.approx(np.eye(dim)[0] / (dim + 2), abs=1e-5)
    assert (shares * points.T) @ points == pytest.approx(np.eye(dim) / (dim + 2), abs=1e-5)


@pytest.mark.parametrize("dim", [2, 3])
def test_a_points_step_is_the_least_that_scipy_finds(dim):
    generator = np.random.default_rng(dim)
    slopes, levels = generator.normal(size=(6, dim)), 0.3 * generator.normal(size=6)
    anchors, cells = 1.5 * generator.normal(size=(12, dim)), np.zeros(12, np.int64)

    def landscape(at):
        heights = at @ slopes.T + levels
        return heights.max(axis=1), slopes[heights.argmax(axis=1)]

    walls = Walls(square(1, dim))
    found, _, doubts = proximal(landscape, walls, anchors, 2.0, anchors, cells, 1e-6, 1e-15)
    assert not doubts.any()
    above = {"type": "ineq", "fun": lambda z: z[-1] - slopes @ z[:-1] - levels}
    for point, anchor in zip(found, anchors, strict=True):
        least = minimize(
            lambda z, a=anchor: z[-1] + ((z[:-1] - a) ** 2).sum() / 4, np.eye(dim + 1)[-1],
            bounds=[(-1, 1)] * dim + [(None, None)], constraints=above, tol=1e-13,
        )  # fmt: skip
        assert point == pytest.approx(least.x[:-1], abs=1e-5)


def test_a_walk_ends_at_the_nearest_point_of_a_mesh(unstructured):
    generator = np.random.default_rng(0)
    for dim in 2, 3:
        walls = MeshWalls(unstructured(dim), 0)
        cells, targets = (
            walls.enter(generator.random((200, dim)))[1],
            generator.normal(size=(200, dim)),
        )
        assert walls.reach(targets, cells) == pytest.approx(targets.clip(0, 1), abs=1e-7)


def test_compiled_sums_match_numpy_and_scipy():
    generator = np.random.default_rng(1)
    points, masses = generator.uniform(-1, 1, (40, 3)), generator.random(40)
    pairs = Pairs(Radial(lambda r: np.exp(-r) * r**2, square(1, 3)), 9)
    r, gaps = cdist(points, points), points[:, None] - points
    energy, _, slopes = pairs(points, masses, 0.0)
    assert energy == pytest.approx(masses @ (np.exp(-r) * r**2) @ masses / 2)
    assert slopes == pytest.approx(np.einsum("ij,j,ijd->id", np.exp(-r) * (2 - r), masses, gaps))
    assert pairs.potential(points, points, masses, 0.0) == pytest.approx(
        (np.exp(-r) * r**2) @ masses
    )

    block, places = generator.normal(size=(7, 7)), generator.uniform(1, 5, (20, 2))
    spline = NdBSpline((np.arange(-2.0, 9),) * 2, block, 3)
    values, slopes = values_and_slopes(block, places)
    assert values == pytest.approx(spline(places))
    assert slopes[:, 1] == pytest.approx(spline(places, nu=(0, 1)))


def test_a_light_peak_far_out_keeps_its_share_of_the_variance():
    far = "1e5*exp(-((x - 1.2)**2 + (y - 1.2)**2 + (z - 1.2)**2)/2e-6)"
    flow = rf.GradientFlow(rf.Box([(-2, 2)] * 3), V("-r**2/2"))
    columns = rf.solve(flow, f"1e6*exp(-r**2/2e-4) + {far}", [0.4]).diagnostics
    share = 1e-4 / (1 + 1e-4)
    variance = 3 * ((1 - share) * (1e-4 + share * 1.2**2) + share * 1e-6)
    assert abs(columns["variance"][1] - variance * np.exp(0.8)) < columns["variance_error"][1]


def test_a_pit_that_all_points_would_miss_is_refused():
    """It catches 3e-4 of the mass, which adds a fifth to the variance."""
    pit = "0.008*exp(-((x - 0.83)**2 + (y - 0.41)**2)/4e-6)"
    with pytest.raises(rf.InputError, match="pits so thin"):
        rf.solve(rf.GradientFlow(square(3), V(f"r**2/2 - {pit}")), "exp(-2*r**2)", [3])
