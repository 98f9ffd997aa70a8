import numpy as np
import pytest
from numba import njit
from scipy import optimize, stats

import rhoflow as rf
from rhoflow.core.lanes import empty_rows, store
from rhoflow.particles.sgd.noise import make_noise, normal, uniform
from rhoflow.particles.sgd.polytope import make_polytope, project_point
from rhoflow.particles.sgd.walls import diffuse, make_walls


@njit
def draw(noise, normals, uniforms):
    for row in range(len(normals)):
        store(normals, row, normal(noise))
        store(uniforms, row, uniform(noise))


def test_random_numbers_have_their_laws_and_are_uncorrelated():
    normals, uniforms = empty_rows(2**17), empty_rows(2**17)
    draw(make_noise(np.random.default_rng(0)), normals, uniforms)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-3
    assert (np.abs(normals) > 4).sum() == pytest.approx(2 * stats.norm.sf(4) * 2**20, abs=33)
    for values in normals, normals**2 - 1, uniforms - 0.5:
        correlations = np.fft.irfft(np.abs(np.fft.rfft(values.ravel())) ** 2)
        assert np.abs(correlations[1:5000]).max() < 5 * correlations[0] / 2**10


def test_normals_are_the_box_muller_transform_of_splitmix64():
    noise, normals = make_noise(np.random.default_rng(0)), empty_rows(128)
    bits = (noise.counter + np.arange(1024, dtype=np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    draw(noise, normals, empty_rows(128))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    u, v = (((bits >> np.uint64(12)) + 0.5) / 2**52).reshape(2, -1)
    angles = 2 * np.pi * (v - 0.5)
    expected = np.sqrt(-2 * np.log(u)) * np.array([np.sin(angles), np.cos(angles)])
    assert np.abs(normals[::-1].ravel() - expected.ravel()).max() < 1e-13


@njit
def diffuse_all(walls, rows, noise, sigma, steps):
    for block in range(len(rows)):
        diffuse(walls, rows, block, noise, sigma, steps)


@pytest.mark.parametrize(("gap", "steps"), [(0, 1), (0, 2), (0, 50), (1.5, 7), (4, 100)])
def test_a_jump_beside_a_wall_has_the_law_of_single_steps(gap, steps):
    generator, rows = np.random.default_rng(steps), empty_rows(10_000)
    rows[:] = -gap
    diffuse_all(
        make_walls(rf.Box([(-1000, 0)]), len(rows)), rows, make_noise(generator), 1.0, steps
    )
    expected = np.full(rows.size, -float(gap))
    for _ in range(steps):
        expected = np.minimum(expected + generator.standard_normal(rows.size), 0)
    assert stats.ks_2samp(rows.ravel().round(9), expected.round(9)).pvalue > 1e-3
    if not gap:  # Sparre Andersen's theorem
        on_wall = stats.binom.pmf(steps, 2 * steps, 0.5)
        assert (rows > -1e-12).mean() == pytest.approx(on_wall, abs=0.006)


@njit
def project(polytope):
    project_point(polytope, np.arange(len(polytope.offsets)))


@pytest.mark.parametrize("seed", range(9))
def test_projection_meets_the_conditions_for_the_nearest_point(seed):
    generator, dim = np.random.default_rng(seed), 2 + seed % 3
    normals = generator.standard_normal((10 ** (1 + seed // 6), dim)) * [8, 1, 1, 1][:dim]
    normals = np.vstack([normals, normals[:3]])  # repeated faces
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    offsets = generator.uniform(0.9, 1, len(normals))
    if seed % 2:  # many faces through one vertex
        offsets = np.where(normals[:, 0] > 0, normals[:, 0], offsets)
    polytope = make_polytope(normals, offsets, size=10)
    for point in generator.standard_normal((200, dim)) * 4:
        polytope.point[:] = point
        project(polytope)
        slack = offsets - normals @ polytope.point
        assert slack.min() > -1e-11
        cone = np.vstack([normals[slack < 1e-10], np.zeros(dim)])
        assert optimize.nnls(cone.T, point - polytope.point)[1] < 1e-9
