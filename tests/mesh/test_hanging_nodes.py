"""A density on elements that do not meet face to face. Their inner faces are not walls."""

import numpy as np
import pytest
from commands import ROOT
from hanging import refined_near
from mpi4py import MPI

import rhoflow as rf
from rhoflow.fem.space.functions import as_function, function_space
from rhoflow.mesh.spectral import CurvedElements
from rhoflow.plotting.densities import density_picture

SQUARE, CUBE = rf.Box([(-1, 1)] * 2), rf.Box([(-1, 1)] * 3)
DISC, BALL = rf.Ball([0, 0], 1), rf.Ball([0, 0, 0], 1)


def density_on(domain, function, degree, centre=0.4, **options):
    mesh = refined_near(domain, centre, degree, **options)
    assert mesh.hanging.nnz
    return rf.Density.on_mesh(mesh, function(mesh.points))


def bowl(points):
    return 1 + points[:, 0] ** 2


@pytest.mark.parametrize(
    ("domain", "degree"), [(SQUARE, 3), (DISC, 2), (DISC, 4), (CUBE, 2), (BALL, 2), (BALL, 3)]
)
def test_points_are_found_up_to_the_inner_faces(domain, degree):
    generator, dim = np.random.default_rng(degree), domain.dim
    mesh = density_on(domain, bowl, degree, across=1 + 2 * domain.is_box).mesh
    elements = generator.integers(len(mesh.elements), size=4000)
    places = generator.random((4000, dim))
    places[::2, 0], places[1::4, -1] = places[::2, 0].round(), places[1::4, -1].round()
    points = mesh.place(elements, places)
    found, at, outside = mesh.find(points)
    assert not outside.any() and mesh.place(found, at) == pytest.approx(points, abs=1e-8)

    points += 1e-4 * generator.normal(size=points.shape)
    depths, values = domain.depth(points), rf.Density.on_mesh(mesh, 2 + mesh.points[:, 0])(points)
    assert values[depths > 0.05] == pytest.approx(2 + points[depths > 0.05, 0])
    assert not mesh.find(points[depths > 0.05], reach=0)[2].any()


def test_a_point_beyond_a_wall_takes_the_nearest_place_on_it():
    mesh = density_on(SQUARE, bowl, 3, centre=0.9).mesh
    points = np.random.default_rng(0).uniform(-3, 3, (500, 2))
    elements, places, outside = mesh.find(points)
    assert mesh.place(elements, places) == pytest.approx(points.clip(-1, 1))
    assert np.array_equal(outside > 0, np.abs(points).max(axis=1) > 1)


def test_a_single_interval():
    mesh = CurvedElements(np.array([[3.0], [2.2], [1.0]]), np.array([[0, 1, 2]]), 2)
    _, places, outside = mesh.find(np.array([[2.2], [0.0]]))
    assert places[:, 0] == pytest.approx([0.5, 1]) and (outside > 0).tolist() == [False, True]


def test_holes_in_a_mesh_file_stay_empty():
    plate = rf.Mesh(ROOT / "meshes/plate_with_holes.msh")
    mesh = refined_near(plate, plate.centroid, 2, across=1, levels=1)
    points = plate.bounds[:, 0] + plate.extents * np.random.default_rng(0).random((2000, 2))
    values = rf.Density.on_mesh(mesh, np.ones(mesh.node_count))(points)
    assert 0 < np.mean(values == 0) < 0.5 and np.mean((values > 0) != plate.contains(points)) < 2e-3


def test_thin_curved_elements_far_from_the_origin():
    cubes, generator = DISC.cubes(), np.random.default_rng(0)
    mesh = cubes.mesh(np.r_[0, 1, 3 - np.logspace(0, -5, 8), 3], 6)
    mesh = CurvedElements(mesh.points + 1e3, mesh.elements, 6)
    elements = generator.integers(len(mesh.elements), size=2000)
    places = generator.uniform(0.01, 0.99, (2000, 2))
    found, at, outside = mesh.find(mesh.place(elements, places))
    assert np.array_equal(found, elements) and not outside.any()
    assert at == pytest.approx(places, abs=1e-5)


@pytest.mark.parametrize("domain", [DISC, BALL])
def test_pictures_have_no_holes(domain):
    density = density_on(domain, lambda points: 2 + points[:, 0], 2, across=1)
    picture = density_picture(density, ("z", 0.3))
    x, *others = np.meshgrid(*picture.axes, indexing="ij")
    radii = np.sqrt(x**2 + sum(each**2 for each in others))
    assert picture.values[radii < 0.95] == pytest.approx(2 + x[radii < 0.95])
    assert np.isnan(picture.values[radii > 1.02]).all()


@pytest.mark.parametrize("domain", [SQUARE, CUBE])
def test_distances_geodesics_and_samples(domain):
    density = density_on(domain, bowl, 3, centre=0.7, across=3, levels=1, nearness=1)
    step = 0.5 * np.eye(domain.dim)[0]
    assert density.mass == pytest.approx(domain.measure * 4 / 3)
    draws = density.sample(np.random.default_rng(0), 20_000)
    assert (draws**2).mean(axis=0) == pytest.approx([0.4, 1 / 3, 1 / 3][: domain.dim], abs=0.01)
    assert rf.w2(density, [step]) ** 2 == pytest.approx(0.65 + (domain.dim - 1) / 3, 1e-3)
    if domain.dim == 2:
        moved = rf.Density(rf.Box([(-0.5, 1.5), (-1, 1)]), "1 + (x - 0.5)**2", h=0.1)
        plan = rf.transport_plan(density, moved, 1e-2)
        halfway = plan.interpolate(0.5)
        assert plan.distance == pytest.approx(0.5, 1e-2)
        assert halfway.weights @ halfway.points == pytest.approx(step / 2, abs=1e-3)
        assert rf.l1(density, rf.Density(domain, 1)) == pytest.approx(4 / 3)


def test_periodic_sides_need_not_match():
    torus = rf.Box([(-1, 1)] * 2, periodic=True)
    density = density_on(
        torus, lambda points: 2 + np.cos(np.pi * points[:, 0]), 4, centre=0.9, across=4
    )
    points = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    assert density(points) == pytest.approx(2 + np.cos(np.pi * points[:, 0]), abs=5e-3)
    assert density.mesh.joined(density.values) == pytest.approx(density.values)
    assert rf.w2(density, [[1, 0]]) ** 2 == pytest.approx(2 / 3 + 1 / np.pi**2, 1e-3)


def peak(variance):
    def values(points):
        return np.exp(-((points - 0.3) ** 2).sum(axis=1) / (2 * variance)) / (2 * np.pi * variance)

    return values


def test_a_narrow_peak_has_its_free_energy():
    density = density_on(SQUARE, peak(1e-4), 4, centre=0.3, levels=7, nearness=5)
    for energy, exact, error in [
        (rf.Entropy(1) + rf.Potential("x"), 0.3 - np.log(2 * np.pi * np.e * 1e-4), 1e-5),
        (rf.Interaction("log(r)"), (np.log(4e-4) - np.euler_gamma) / 4, 1e-2),
    ]:
        assert rf.free_energy(rf.GradientFlow(SQUARE, energy), density) == pytest.approx(
            exact, error
        )


def test_a_narrow_peak_starts_another_run():
    density = density_on(SQUARE, peak(4e-4), 4, centre=0.3, levels=5, nearness=5)
    pde = rf.solve(rf.GradientFlow(SQUARE, rf.Entropy(1)), density, [2e-3], tolerance=1e-2)
    assert pde.diagnostics["variance"] == pytest.approx([8e-4, 8.8e-3], 1e-2)
    assert pde.diagnostics["mean_x"] == pytest.approx(0.3, 1e-3)


@pytest.mark.parametrize(("domain", "degree"), [(SQUARE, 2), (DISC, 3), (CUBE, 4)])
def test_it_is_a_dolfinx_function(domain, degree):
    """Nodes that coincide are merged, so one may be a corner and lie inside another's edge."""
    mesh = refined_near(domain, 0.7, degree, across=4, levels=1, nearness=1)
    points, nodes = np.unique(mesh.points.round(12), axis=0, return_inverse=True)
    density = rf.Density.on_mesh(CurvedElements(points, nodes[mesh.elements], degree), bowl(points))
    space = function_space(MPI.COMM_SELF, density.mesh)
    function = as_function(space, density.mesh, density.values)
    assert len(function.x.array) == density.mesh.elements.size
    assert function.x.array == pytest.approx(bowl(space.tabulate_dof_coordinates()))
