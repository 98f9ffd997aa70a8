import numpy as np
import pytest

import rhoflow as rf
from rhoflow.core.quadrature import lattice
from rhoflow.mesh.meshes import GridMesh

SQUARE = rf.Box([(-1, 1)] * 2)
WIDTH = {2: 1e-5, 3: 1e-3}


def assert_brackets(distance, exact, width):
    assert distance.lower <= exact <= distance.upper
    assert distance.upper - distance.lower <= width * exact


@pytest.mark.parametrize(("dim", "k"), [(2, 1), (2, 4), (2, 31), (3, 1), (3, 4)])
def test_the_uniform_cube_against_its_cell_centres(dim, k):
    uniform = rf.Density(rf.Box([(0, 1)] * dim), "1", h=0.125)
    centres = lattice([(np.arange(k) + 0.5) / k] * dim)
    assert_brackets(rf.w2(centres, uniform), (dim / 12) ** 0.5 / k, WIDTH[dim])


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("profile", ["2 + x", "max(0, abs(x) - 0.5)", "max(1e-300, x)"])
@pytest.mark.parametrize("tolerance", [None, 1e-8])
def test_products_add_up_their_axes(dim, profile, tolerance):
    rng = np.random.default_rng(dim)
    axes = [rf.Cloud(rng.uniform(-2, 2, 6), rng.random(6) ** 3) for _ in range(dim)]
    points = lattice([axis.points[:, 0] for axis in axes])
    cloud = rf.Cloud(points, lattice([axis.weights for axis in axes]).prod(axis=1))
    lines = [rf.Density(rf.Box([(-1, 1)]), f, h=0.25) for f in (profile, "1", "1")]
    exact = np.linalg.norm(list(map(rf.w2, lines, axes)))
    density = rf.Density(rf.Box([(-1, 1)] * dim), profile, h=0.25)
    assert_brackets(rf.w2(density, cloud, tolerance), exact, tolerance or WIDTH[dim])


def piled_on_walls(sharpness):
    """A third of the mass on the boundary nodes of a graded mesh, round a vacuum."""
    mesh = GridMesh([np.tanh(sharpness * np.linspace(-1, 1, 33)) / np.tanh(sharpness)] * 2)
    inner = (0.5 - (mesh.points**2).sum(axis=1)).clip(0)
    wall = (np.abs(mesh.points).max(axis=1) == 1) * (1 + mesh.points[:, 0])
    values = 2 * inner / (mesh.nodal_volumes @ inner) + wall / (mesh.nodal_volumes @ wall)
    return rf.Density.on_mesh(mesh, values)


DENSITIES = {
    "piled": lambda: piled_on_walls(3),
    "thinly piled": lambda: piled_on_walls(6),
    "peak": lambda: rf.Density(SQUARE, "exp(-400*(x**2 + y**2))", h=0.04),
    "islands": lambda: rf.Density(SQUARE, "max(0, sin(5*x)*sin(5*y) - 0.5)", h=0.05),
    "disc": lambda: rf.Density(rf.Ball([0, 0], 1), "exp(20*(x**2 + y**2))", h=0.1),
}
CLOUDS = {
    "sample": lambda sample, u: np.where(np.abs(sample) > 0.99, np.sign(sample), sample),
    "outside": lambda sample, u: 3 * u + 1,
    "walls and corners": lambda sample, u: (3 * u).clip(-1, 1),
    "collinear": lambda sample, u: u[:, :1] * [1, 2],
    "clusters": lambda sample, u: u[np.arange(len(u)) % 5] + 1e-6 * u,
    "near duplicates": lambda sample, u: (
        np.round(3 * u) / 3 + np.logspace(-16, -5, len(u))[:, None] * u
    ),
    "uneven weights": lambda sample, u: rf.Cloud(u, np.logspace(-30, 0, len(u))),
}


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("density", DENSITIES)
def test_hard_cases_converge_to_the_value_that_sampling_gives(density, cloud):
    rng, density = np.random.default_rng(0), DENSITIES[density]()
    cloud = CLOUDS[cloud](density.sample(rng, 200), rng.uniform(-1, 1, (200, 2)))
    distance = rf.w2(density, cloud)
    assert 0 <= distance.upper - distance.lower <= 1e-5 * distance
    sample = density.sample(rng, 4000)
    assert abs(rf.w2(sample, cloud) - distance) <= rf.w2(sample[:2000], sample[2000:])


@pytest.mark.parametrize("dim", [2, 3])
def test_loose_bounds_hold_the_tight_ones(dim):
    density = rf.Density(rf.Ball([0] * dim, 1), "max(0, x + y)", h=0.3)
    points = density.sample(np.random.default_rng(0), 150)
    exact = rf.w2(density, points, 1e-8)
    for tolerance in (1, 1e-1, 1e-3):
        assert_brackets(rf.w2(density, points, tolerance), exact, 2 * tolerance)
