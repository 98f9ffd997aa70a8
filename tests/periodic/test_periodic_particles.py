"""Particles and neurons on periodic axes, against plain NumPy and the PDE."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.model.kernels import RadialKernel
from rhoflow.particles.langevin.forces import RadialForces, pair_energy
from rhoflow.particles.langevin.grid_sums import GridSums

RING = rf.Box([(0, 2 * np.pi)], periodic=True)
TUBE = rf.Box([(1, 2), (0, 1)], [True, False])


def gaps(box, these, those):
    periods, vectors = np.where(box.periodic, box.extents, 1e9), these[:, None] - those
    return vectors - periods * np.round(vectors / periods)


def test_pair_sums_reach_the_nearest_image():
    points, kernel = TUBE.sample(np.random.default_rng(0), 50), RadialKernel("r**2/2", TUBE)
    forces, vectors = RadialForces([kernel], np.inf), gaps(TUBE, points, points)
    assert forces(points) == pytest.approx(vectors.sum(axis=1), abs=1e-6)
    assert forces.from_sources(points, points[:7]) == pytest.approx(vectors[:, :7].sum(1), abs=1e-6)
    assert pair_energy(kernel, points) == pytest.approx((vectors**2).sum() / 4)
    assert kernel.crease == pytest.approx(2 * TUBE.diameter, rel=1e-6)


def test_grid_sums_reach_the_nearest_image():
    points, kernel = TUBE.sample(np.random.default_rng(0), 300), RadialKernel("exp(-90*r**2)", TUBE)
    sums = GridSums(kernel, kernel.reach, 2, TUBE.periods)(points)[0]
    exact = kernel(np.linalg.norm(gaps(TUBE, points, points), axis=2)).sum(axis=1)
    assert not kernel.crease
    assert sums == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("is_interacting", [True, False])
def test_oscillators_follow_the_pde_across_the_seam(is_interacting):
    energy = rf.Entropy(0.3) + rf.Interaction("-cos(r)") + rf.Potential("sin(x)/2")
    flow, start = rf.GradientFlow(RING, energy), rf.Gaussian(0.3, 1)
    pde = rf.solve(flow, start, np.linspace(0.1, 2, 20))
    if is_interacting:
        runs = rf.langevin(flow, start, [2], particles=10_000, step=0.01)
    else:
        runs = rf.nonlinear_dynamics(pde, save=[2], particles=10_000, step=0.01)
    assert pde.diagnostics["mass"][0] == pytest.approx(1)
    assert pde.diagnostics["order_x"][0] == pytest.approx(np.exp(-0.5), rel=1e-4)
    phases = pde.diagnostics["order_x"] * np.exp(1j * pde.diagnostics["mean_x"])
    assert np.exp(1j * runs.positions).mean(axis=(1, 2, 3)) == pytest.approx(
        phases[[0, -1]], abs=0.03
    )
    assert runs.positions.min() >= 0 and runs.positions.max() <= 2 * np.pi


def test_particles_refuse_a_potential_that_jumps_at_a_seam():
    with pytest.raises(rf.InputError, match=r"jumps by up to 6\.28"):
        rf.langevin(rf.GradientFlow(RING, rf.Potential("x")), 1, [1], particles=5, step=0.1)


def test_walls_still_reflect_beside_a_periodic_axis():
    flow = rf.GradientFlow(TUBE, rf.Entropy(1) + rf.Potential("y"))
    x, y = rf.langevin(flow, rf.Cloud([[7.0, 0.5]]), [1], particles=4000, step=2e-3).particles().T
    assert (x.mean(), x.var(), y.mean()) == pytest.approx((1.5, 1 / 12, 0.418023), abs=0.015)


@pytest.mark.parametrize(
    "box", [rf.Box([(0, 1)], True), TUBE, rf.Box([(0, 1), (2, 3), (0, 0.8)], True)], ids=repr
)
def test_sgd_takes_the_steps_of_plain_numpy(box):
    """With a single row of data, there is no randomness."""
    net, row = rf.BumpNetwork(box, delta=0.4), np.where(box.periodic, box.bounds[:, 0] + 0.02, 0.5)
    neurons = net.neuron_domain.sample(np.random.default_rng(0), 60)
    runs = rf.sgd(net, rf.Cloud(neurons), [0.04], neurons=60, step=2e-4, data=([row], [3.0]))

    def output(points, centres):
        return net.bump(np.linalg.norm(gaps(box, points, centres), axis=2)).mean(axis=1)

    start = neurons
    for _ in range(200):
        vectors = gaps(box, row[None], neurons)[0]
        t = np.linalg.norm(vectors, axis=1, keepdims=True) / 0.4
        slopes = (t < 1) * net.bump.height * (8 * t**2 - 6 * t - 2) / 0.4**2 * vectors
        neurons = neurons - 2e-4 * slopes * (3 / runs.scale - output(row[None], neurons))
        neurons = net.neuron_domain.nearest(neurons)
    assert abs(neurons - start).max() > 1e-3
    assert runs.particles() == pytest.approx(neurons, abs=1e-10)
    points = 3 * box.sample(np.random.default_rng(1), 50)
    assert runs.predict(points) == pytest.approx(runs.scale * output(points, neurons))


def test_noisy_sgd_follows_the_pde():
    net = rf.BumpNetwork(TUBE, "1.2 + y*cos(2*pi*x + 0.3)", delta=0.25, tau=0.02)
    pde = rf.solve(net, 1, [0.1], tolerance=1e-2)
    runs = rf.sgd(net, 1, [0.1], neurons=3000, step=1e-5, batch=2)
    phase = pde.diagnostics["order_x"][-1] * np.exp(2j * np.pi * pde.diagnostics["mean_x"][-1])
    assert np.exp(2j * np.pi * runs.particles()[:, 0]).mean() == pytest.approx(phase, abs=0.02)
    assert runs.risk[-1, 0] == pytest.approx(pde.diagnostics["risk"][-1], rel=0.03)
