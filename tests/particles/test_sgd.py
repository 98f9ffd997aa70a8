import pickle
import subprocess
import sys
from dataclasses import asdict

import mesh_makers
import numpy as np
import pytest
from scipy import stats

import rhoflow as rf
from rhoflow.domains.ball import sphere_area

LINE, SQUARE = rf.Box([(-1, 1)]), rf.Box([(-1, 1)] * 2)
START = "exp(-4.5*r**2)"
NET = rf.BumpNetwork(LINE, "5 - 5*exp(x - 1)", delta=0.2)


def train(net=NET, **options):
    return rf.sgd(net, START, **{"save": [0.5, 1], "neurons": 50, "step": 1e-4, **options})


def test_result():
    runs = train(replicas=3)
    assert runs.times.tolist() == [0, 0.5, 1]
    assert runs.particles(t=0.5, replica=2).shape == (50, 1)
    assert runs.risk.shape == (3, 3)
    assert (np.diff(runs.risk, axis=0) < 0).all()
    assert "3 replicas of 50 particles in 1D" in repr(runs)
    for ask, fault in ({"t": 0.7}, "not saved"), ({"replica": 3}, "below 3"):
        with pytest.raises(rf.InputError, match=fault):
            runs.particles(**ask)


def test_a_replica_depends_on_the_seed_and_its_index_only():
    few, many, other = train(replicas=2), train(replicas=3, save=[0.123, 1]), train(seed=1)
    assert np.array_equal(few.particles(1, 1), many.particles(1, 1))
    assert not np.allclose(few.particles(1, 1), few.particles(1, 0))
    assert not np.allclose(few.particles(1, 1), other.particles(1, 0))


def test_saved_times_stand_for_the_nearest_step():
    with pytest.warns(UserWarning, match="0 and 4e-05 round to the same step"):
        runs, exact = train(save=[4e-5, 0.09996, 0.10004]), train(save=[0.1])
    assert np.array_equal(runs.particles(4e-5), runs.particles(0))
    assert np.array_equal(runs.particles(0.09996), exact.particles())
    assert np.array_equal(runs.particles(0.10004), exact.particles())


def test_the_law_does_not_depend_on_the_saved_times():
    net = rf.BumpNetwork(LINE, "1", delta=0.05, tau=0.5)
    moves = []
    for save in [0.01], np.linspace(0, 0.01, 300):
        runs = train(net, save=save, neurons=5000, step=1e-6)
        moves.append((runs.particles() - runs.particles(0)).ravel())
    assert stats.ks_2samp(*moves).pvalue > 1e-3


def test_paths():
    runs = train(paths=7, path_points=10, replicas=2)
    assert runs.path_times == pytest.approx(np.linspace(0, 1, 21))
    assert np.array_equal(runs.paths(1)[3], train(save=[0.15], replicas=2).particles(0.15, 1)[:7])
    with pytest.raises(rf.InputError, match="no paths"):
        train().paths()


@pytest.mark.parametrize("kernel", ["1 - r**2 - 2*r**3 + 2*r**4", "(1 - r**2)**3"])
def test_predictions_are_in_the_users_units(kernel):
    net = rf.BumpNetwork(SQUARE, "30 - 10*r**2", delta=0.3, kernel=kernel)
    runs, points = train(net, neurons=300), np.random.default_rng(0).uniform(-1.5, 1.5, (500, 2))
    distances = np.linalg.norm(points[:, None] - runs.particles(0.5), axis=2)
    expected = net.bump(distances).mean(axis=1) * 280 / 3
    assert runs.predict(points, t=0.5) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("domain", "options", "resolution", "error"),
    [
        (LINE, {"delta": 0.05}, 400_000, 1e-6),
        (LINE, {"delta": 0.2, "projection": False}, 400_000, 1e-6),
        (SQUARE, {"delta": 0.2}, 1000, 1e-5),
        (SQUARE, {"delta": 1 / 3, "projection": False}, 1000, 1e-5),
        (rf.Ball([0, 0], 1), {"delta": 0.2}, 1000, 1e-5),
        (rf.Box([(-1, 1)] * 3), {"delta": 0.5}, 144, 1e-4),
    ],
    ids=str,
)
def test_risk_against_a_much_finer_rule(domain, options, resolution, error):
    net = rf.BumpNetwork(domain, "4 - r**2", **options)
    runs, (points, weights) = train(net, save=[20], neurons=200), domain.quadrature(resolution)
    misfit = net.target(points) - runs.predict(points) / net.target_scale
    assert runs.risk[-1, 0] == pytest.approx(weights @ misfit**2 / domain.measure, rel=error)


@pytest.mark.parametrize(("dim", "delta"), [(2, 1e-4), (4, 0.1), (6, 0.3)])
def test_risk_of_bumps_too_small_for_a_grid(dim, delta):
    net = rf.BumpNetwork(rf.Box([(-1, 1)] * dim), "1", delta=delta)
    runs = rf.sgd(net, "1", save=[1e-30], neurons=3, step=1e-30)
    r = np.linspace(0, delta, 20_001)
    square = np.trapezoid(sphere_area(dim) * r ** (dim - 1) * net.bump(r) ** 2, r)
    assert runs.risk[0, 0] == pytest.approx((square / 3 - 2.0**-dim) / 2**dim, rel=1e-4)


def test_risk_on_a_mesh_equals_that_on_the_same_box(tmp_path):
    mesh = rf.Mesh(mesh_makers.unstructured_square(tmp_path / "square.msh"))
    net = rf.BumpNetwork(mesh, "3 - r**2", delta=0.1)
    runs = train(net, neurons=500, step=1e-5)
    points, weights = rf.Box([(0, 1)] * 2).quadrature(800)
    misfit = net.target(points) - runs.predict(points) / net.target_scale
    assert runs.risk[-1, 0] == pytest.approx(weights @ misfit**2, rel=1e-5)
    assert np.abs(runs.particles() - 0.5).max() == pytest.approx(0.4, abs=1e-12)


def test_label_noise_is_in_the_users_units():
    def spread(scale, label_noise):
        net = rf.BumpNetwork(LINE, f"{scale}", delta=0.2)
        runs = train(net, save=[0.01], neurons=1, step=1e-6, label_noise=label_noise, replicas=200)
        return (runs.positions[1] - runs.positions[0]).std()

    r = np.linspace(0, 0.2, 2001)
    slope_square = np.trapezoid(np.gradient(NET.bump(r), r) ** 2, r)  # its mean over [−1, 1]
    assert spread(7, 14 * 50) == pytest.approx(50 * np.sqrt(1e-8 * slope_square), rel=0.15)


def test_every_form_of_a_data_set(tmp_path):
    x = np.linspace(-1, 1, 400)
    rows, net = np.column_stack([x, 30 - 20 * x**2]), rf.BumpNetwork(LINE, delta=0.1)
    np.savetxt(tmp_path / "data.csv", rows, delimiter=",", header="x,y", comments="")
    runs = train(net, data=rows, save=[5], neurons=200)
    for data in (x, rows[:, 1]), [x[:, None], rows[:, 1:]], rows.tolist(), tmp_path / "data.csv":
        assert np.array_equal(train(net, data=data, save=[5], neurons=200).risk, runs.risk)
    misfit = (runs.predict(x) - rows[:, 1]) / runs.scale
    assert runs.scale == pytest.approx(60 - 40 / 3, rel=0.005)
    assert runs.risk[-1, 0] == pytest.approx((misfit**2).mean())
    assert runs.predict([0, 0.5]) == pytest.approx([30, 25], rel=0.05)


@pytest.mark.parametrize("start", [1, START])
@pytest.mark.parametrize(
    ("inputs", "probes"),
    [(stats.truncnorm(-2.5, 2.5, scale=0.4), [0, 0.4, 0.8]), (stats.uniform(0.2, 0.6), [0.3, 0.8])],
)
def test_labels_are_learned_from_uneven_inputs(start, inputs, probes):
    x, net = inputs.rvs(3000, random_state=0), rf.BumpNetwork(LINE, delta=0.1)
    runs = rf.sgd(net, start, [40], neurons=400, step=1e-4, data=(x, 700 * (1 - x**2)))
    assert runs.predict(probes) / 700 == pytest.approx(1 - np.square(probes), abs=0.02)


@pytest.mark.parametrize(("dim", "delta", "step"), [(2, 0.25, 2e-4), (5, 0.5, 2e-4)])
def test_labels_are_learned_from_uneven_inputs_in_more_dimensions(dim, delta, step):
    points = stats.truncnorm(-5, 5, scale=0.2).rvs((4000, dim), random_state=0)
    labels = 3 + 10 * (points**2).sum(axis=1)
    net = rf.BumpNetwork(rf.Box([(-1, 1)] * dim), delta=delta, projection=False)
    data = points[500:], labels[500:]
    runs = rf.sgd(net, 1, [30], neurons=3000, step=step, data=data)
    assert np.abs(runs.predict(points[:500]) / labels[:500] - 1).mean() < 0.1


def test_a_result_is_rebuilt_from_arrays_without_numba_or_mpi(tmp_path):
    runs = train()
    np.savez(tmp_path / "runs.npz", **asdict(runs))
    script = """
import sys, numpy, rhoflow
runs = rhoflow.SGDRuns(**numpy.load(sys.argv[1]))
print(runs, runs.particles().shape, {"numba", "mpi4py"} & set(sys.modules))"""
    command = [sys.executable, "-c", script, tmp_path / "runs.npz"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert output.strip() == f"{runs} (50, 1) set()"
    for copy in rf.SGDRuns(**np.load(tmp_path / "runs.npz")), pickle.loads(pickle.dumps(runs)):
        assert copy.predict([0.1]) == runs.predict([0.1])


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"net": NET.with_delta(0)}, "delta > 0"),
        ({"net": NET.flow}, "must be a BumpNetwork"),
        ({"net": rf.BumpNetwork(LINE, delta=0.1)}, "target, or data"),
        ({"neurons": 0}, "neurons must be at least 1"),
        ({"neurons": 2.5}, "whole number"),
        ({"neurons": 1e13}, "GB of memory"),
        ({"replicas": 1e9}, "replicas must be at most"),
        ({"step": 0}, "step must be greater"),
        ({"step": 1e-300}, "larger step"),
        ({"seed": -1}, "seed"),
        ({"paths": 51}, "more than the 50"),
        ({"label_noise": -1}, "label_noise"),
        ({"save": [1, 0.5]}, "increasing"),
        ({"data": np.ones((5, 3))}, "2 columns"),
        ({"data": np.ones((0, 2))}, "empty"),
        ({"data": ([0, 0.1], [1, 2, 3])}, "2 points"),
        ({"data": ([0, 0.1], [1, np.nan])}, "NaN"),
        ({"data": ([0, 3], [1, 2])}, "outside the domain"),
        ({"data": ([0, 0.1], [1, -2])}, "positive mean"),
        ({"data": "missing.csv"}, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(options, fault):
    with pytest.raises(rf.InputError, match=fault):
        train(**options)


@pytest.mark.parametrize("tau", [0, 0.1])
@pytest.mark.parametrize("domain", [SQUARE, rf.Ball([0, 0], 1)], ids=str)
def test_huge_steps_stay_inside_or_are_reported(domain, tau):
    net = rf.BumpNetwork(domain, "1", delta=0.2, tau=tau)
    assert net.neuron_domain.contains(train(net, step=1e3, save=[1e6]).particles()).all()
    with pytest.raises(rf.SolverError, match="smaller step"):
        train(net, step=1e306, save=[1e308])


@pytest.mark.parametrize(("tau", "projection"), [(0, True), (0, False), (0.02, True), (0.1, False)])
@pytest.mark.parametrize(("dim", "delta", "step"), [(1, 0.2, 2e-5), (2, 0.4, 5e-5)])
def test_sgd_follows_its_pde(dim, delta, step, tau, projection):
    domain, times = rf.Box([(-1, 1)] * dim), [0.5, 2]
    net = rf.BumpNetwork(domain, "3 - r**2 + x/2", delta=delta, tau=tau, projection=projection)
    pde = rf.solve(net, START, save=times, h=0.01 if dim == 1 else 0.04)
    runs = train(net, save=times, neurons=4000, step=step, replicas=4)
    expected, errors = pde.diagnostics["risk"], stats.sem(runs.risk, axis=1)
    assert (np.abs(runs.risk.mean(axis=1) - expected) < 0.02 * expected + 3 * errors).all()
    assert (errors < 0.05 * expected).all()
    variance = runs.positions.var(axis=2).sum(axis=2).mean(axis=1)
    assert variance == pytest.approx(pde.diagnostics["variance"], rel=0.03)


def test_save_may_be_positional_as_in_solve():
    assert rf.sgd(NET, START, [0.01], neurons=5, step=1e-3).times.tolist() == [0, 0.01]
    flow = rf.GradientFlow(LINE, rf.Entropy(0.1))
    assert rf.langevin(flow, START, [0.01], particles=5, step=1e-3).times.tolist() == [0, 0.01]


def test_an_unprojected_start_is_drawn_however_little_of_the_domain_it_fills():
    net = rf.BumpNetwork(rf.Box([(-1, 1)] * 8), delta=0.9, projection=False)
    runs = rf.sgd(net, 1, data=(np.zeros((1, 8)), [1]), save=[1e-3], neurons=500, step=1e-3)
    assert np.abs(runs.particles(t=0)).max() <= 0.1
    assert runs.particles(t=0).var() == pytest.approx(0.1**2 / 3, rel=0.05)
