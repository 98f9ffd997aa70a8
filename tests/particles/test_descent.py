"""The compiled SGD loop against a plain NumPy loop over all neurons."""

import mesh_makers
import numpy as np
import pytest
from scipy import stats

import rhoflow as rf
from rhoflow.particles.ensemble.networks import Lessons
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.sgd.training import BumpTraining

START = "exp(-2*r**2)"
SLOPES = {
    "1 - r**2 - 2*r**3 + 2*r**4": lambda t: -2 * t - 6 * t**2 + 8 * t**3,
    "cos(pi*r/2)**2": lambda t: -np.pi / 2 * np.sin(np.pi * t),
    "1 - r": lambda t: -np.ones_like(t),
}


def cube(dim):
    return rf.Box([(-1, 1)] * dim)


def training_of(net, neurons, step, batch=1):
    schedule = Schedule("neurons", neurons, net.domain.dim, [1], step, 1, 0, 0, 1, net.tau)
    return BumpTraining(net, START, schedule, Lessons(batch))


def plain_sgd(net, w, points, labels, step, slope, generator=None):
    """`w` is (N, d), or (replicas, N, d) with samples to match."""
    for x, y in zip(points, labels, strict=True):
        offsets = x[..., None, :] - w
        r = np.linalg.norm(offsets, axis=-1)
        residual = (y - net.bump(r).mean(axis=-1))[..., None]
        slopes = net.bump.height / net.delta * slope(r / net.delta) * (r < net.delta)
        w = w - step * (residual * slopes / r)[..., None] * offsets
        if net.tau:
            w += np.sqrt(2 * step * net.tau) * generator.standard_normal(w.shape)
        if net.projection or net.tau:
            w = net.neuron_domain.nearest(w.reshape(-1, w.shape[-1])).reshape(w.shape)
    return w


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    return {
        "polygon": rf.Mesh(mesh_makers.disc(folder / "polygon.msh", h=0.25)),
        "polyhedron": rf.Mesh(mesh_makers.ball(folder / "polyhedron.msh", h=0.7)),
    }


@pytest.mark.parametrize(
    ("domain", "step", "options"),
    [
        (cube(1), 1e-4, {"delta": 0.1}),
        (cube(1), 1e-3, {"delta": 0.2, "projection": False}),
        (cube(2), 1e-4, {"delta": 0.2}),
        (cube(2), 1e-3, {"delta": 0.3, "projection": False}),
        (rf.Box([(0, 0.7), (-3, 1)]), 1e-4, {"delta": 0.2}),
        (cube(3), 2e-3, {"delta": 0.4}),
        (cube(4), 5e-3, {"delta": 0.6}),
        (cube(5), 2e-2, {"delta": 0.8}),
        (rf.Ball([0.3], 1), 1e-3, {"delta": 0.2}),
        (rf.Ball([0.2, -0.1], 1), 1e-3, {"delta": 0.3}),
        (rf.Ball([0, 0, 0], 1), 1e-3, {"delta": 0.4}),
        ("polygon", 1e-3, {"delta": 0.3}),
        ("polyhedron", 1e-3, {"delta": 0.4}),
        (cube(2), 1e-3, {"delta": 0.3, "kernel": "cos(pi*r/2)**2"}),
        (cube(2), 1e-3, {"delta": 0.3, "kernel": "1 - r"}),
    ],
    ids=str,
)
def test_noiseless_steps_match_the_plain_loop(domain, step, options, meshes):
    net = rf.BumpNetwork(meshes.get(domain, domain), "exp(x)", **options)
    training, steps = training_of(net, 301, step), 1000
    start = training.draw_start(np.random.default_rng(1), 0)
    points, labels = training.draw_samples(np.random.default_rng(2))
    slope = SLOPES[options.get("kernel", next(iter(SLOPES)))]
    expected = plain_sgd(net, start, points[:steps], labels[:steps], step, slope)
    stops = np.array([1, 400, steps])
    *_, found = training.advance(start.copy(), 0, stops, np.random.default_rng(2))
    assert np.abs(expected - start).max() > net.delta / 4  # far enough to need new sorts
    assert np.abs(found - expected).max() < (1e-8 if "kernel" in options else 1e-11)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_match_the_plain_loop(seed):
    generator = np.random.default_rng(seed)
    dim, neurons = generator.integers(1, 5), int(10 ** generator.uniform(0, 3))
    domain = rf.Box(np.column_stack([-generator.uniform(0.5, 2, dim), np.ones(dim)]))
    delta, projection = generator.uniform(0.1, 0.7), generator.random() < 0.5
    net = rf.BumpNetwork(domain, "2 + sin(3*x)", delta=delta, projection=projection)
    step = delta ** (dim + 2) * 10 ** generator.uniform(-2, 0)  # up to jumps as long as δ
    training = training_of(net, neurons, step)
    start = training.draw_start(generator, 0)
    points, labels = training.draw_samples(np.random.default_rng(0))
    expected = plain_sgd(net, start, points[:40], labels[:40], step, next(iter(SLOPES.values())))
    (found,) = training.advance(start, 0, np.array([40]), np.random.default_rng(0))
    assert np.abs(found - expected).max() < 1e-9


@pytest.mark.parametrize(
    ("domain", "options"),
    [
        (cube(1), {"tau": 0.01}),
        (cube(2), {"tau": 0.005}),
        (cube(2), {"tau": 3}),
        (rf.Ball([0, 0], 1), {"tau": 0.01}),
        ("polygon", {"tau": 0.01}),
        (cube(2), {"tau": 0.3, "projection": False}),
        ("polygon", {"tau": 0.3, "projection": False}),
    ],
    ids=str,
)
def test_noisy_steps_match_the_plain_loop_in_law(domain, options, meshes):
    """With the samples fixed, so many neurons are as good as independent."""
    net = rf.BumpNetwork(meshes.get(domain, domain), "exp(x)", delta=0.3, **options)
    home, generator, steps, step = net.neuron_domain, np.random.default_rng(3), 250, 3e-4
    training = training_of(net, 4000, step)
    start = home.nearest(1.6 * home.sample(generator, 4000))  # many start on a wall
    points, labels = training.draw_samples(np.random.default_rng(4))
    slope = next(iter(SLOPES.values()))
    expected = plain_sgd(net, start, points[:steps], labels[:steps], step, slope, generator)
    *_, found = training.advance(start.copy(), 0, np.array([90, steps]), np.random.default_rng(4))
    assert home.depth(found).min() > -1e-12
    for statistic in home.depth, lambda w: (w - start)[:, 0], lambda w: (w - start)[:, -1] ** 2:
        assert stats.ks_2samp(*(statistic(w).round(10) for w in (found, expected))).pvalue > 1e-3
    on_wall = [(home.depth(w) < 1e-10).sum() for w in (found, expected)]
    assert on_wall[1] > 40
    assert abs(on_wall[0] - on_wall[1]) < 4 * np.sqrt(sum(on_wall))


@pytest.mark.parametrize(("domain", "batch"), [(cube(1), 1), (cube(2), 5), (rf.Ball([0, 0], 1), 8)])
def test_batches_and_a_schedule_match_the_plain_loop(domain, batch):
    net = rf.BumpNetwork(domain, "exp(x)", delta=0.3)
    training = training_of(net, 101, "1e-3*(2 + (-1)**k)", batch)
    w = start = training.draw_start(np.random.default_rng(1), 0)
    points, labels = training.draw_samples(np.random.default_rng(2))
    free = rf.BumpNetwork(domain, "exp(x)", delta=0.3, projection=False)
    slope = next(iter(SLOPES.values()))
    for k in range(200):
        step, rows = 1e-3 * (2 + (-1) ** k), range(k * batch, (k + 1) * batch)
        moves = [plain_sgd(free, w, points[[j]], labels[[j]], step, slope) for j in rows]
        w = net.neuron_domain.nearest(np.mean(moves, axis=0))
    *_, found = training.advance(start.copy(), 0, np.array([7, 200]), np.random.default_rng(2))
    assert np.abs(w - start).max() > 0.1
    assert np.abs(found - w).max() < 1e-10


@pytest.mark.parametrize("batch", [1, 4])
def test_far_from_the_data_neurons_diffuse_at_the_scheduled_temperature(batch):
    net, start = rf.BumpNetwork(rf.Box([(-9, 9)]), delta=0.1), rf.Cloud(np.zeros(4000))
    options = {"data": ([8.5], [1]), "step": 1e-3, "tau": "0.3*exp(-t)", "batch": batch}
    points = rf.sgd(net, start, [2], neurons=4000, **options).particles()
    assert stats.kstest(points.ravel(), stats.norm(0, (0.6 - 0.6 / np.e**2) ** 0.5).cdf)[1] > 1e-3
