"""What every domain promises, and meshes beside the boxes and balls that they stand for."""

import mesh_makers as make
import numpy as np
import pytest
from scipy.optimize import nnls

import rhoflow as rf
from rhoflow.mesh.simplices import simplex_volumes

MAKERS = {
    "interval": make.interval,
    "square": make.unstructured_square,
    "cube": make.unstructured_cube,
    "disc": lambda path: make.disc(path, ElementOrder=2),
    "ball": make.curved_ball_with_tag_gaps,
    "cylinder": make.cylinder,
    "annulus": lambda path: make.annulus(path, ElementOrder=2),
    "l_shape": make.clockwise_l_shape,
}
SHAPES = {
    "box1": rf.Box([(0, 1)]),
    "box2": rf.Box([(-1, 1), (2, 3)]),
    "box3": rf.Box([(0, 1), (0, 2), (0, 3)]),
    "ball2": rf.Ball([1, 2], 2),
    "ball3": rf.Ball([0, 0, 1], 0.5),
}
CONVEX = [*SHAPES, "interval", "square", "cube", "disc", "ball", "cylinder"]


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    meshes = {name: rf.Mesh(maker(folder / f"{name}.msh")) for name, maker in MAKERS.items()}
    return meshes | SHAPES


def points_around(domain, count=500):
    steps = np.random.default_rng(0).uniform(-1, 1, (count, domain.dim))
    return domain.centroid + steps * domain.extents


@pytest.mark.parametrize("name", [*MAKERS, *SHAPES])
def test_meshes_quadrature_and_samples_agree(domains, name):
    domain = domains[name]
    assert domain.is_convex == (name in CONVEX)
    mesh = domain.mesh(None, 3)
    assert mesh.volumes.sum() == pytest.approx(domain.measure, rel=1e-12)
    assert domain.count_nodes(None, 3) == pytest.approx(mesh.node_count, rel=0.1)
    assert domain.contains(mesh.points).all()

    points, weights = domain.quadrature(16)
    assert weights.min() > 0
    assert weights.sum() == pytest.approx(domain.measure, rel=1e-12)
    assert weights @ points / domain.measure == pytest.approx(domain.centroid, abs=1e-6)
    assert len(domain.quadrature(64)[1]) > len(weights)

    samples = domain.sample(np.random.default_rng(0), 20_000)
    assert domain.contains(samples).all()
    assert (domain.bounds[:, 0] <= samples.min(axis=0)).all()
    assert (domain.bounds[:, 1] >= samples.max(axis=0)).all()
    squares = (samples**2).sum(axis=1)
    mean = weights @ (points**2).sum(axis=1) / domain.measure
    assert squares.mean() == pytest.approx(mean, abs=4 * squares.std() / np.sqrt(len(squares)))

    half = domain.scaled(0.5)
    assert half.mesh(None, 2).volumes.sum() == pytest.approx(domain.measure / 2**domain.dim)
    assert half.centroid == pytest.approx(domain.centroid)


@pytest.mark.parametrize("name", CONVEX)
def test_projection_and_shrinking(domains, name):
    domain = domains[name]
    points = points_around(domain)
    feet, is_inside = domain.nearest(points), domain.depth(points) >= 0
    assert domain.contains(feet).all()
    assert feet[is_inside] == pytest.approx(points[is_inside])
    assert np.einsum("nd,nmd->nm", points - feet, feet - feet[:, None]).max() < 1e-12
    shrunk = domain.scaled(domain.shrink_factor(0.2))
    depths = domain.depth(shrunk.nearest(points))
    assert depths.min() == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "twin", "error"),
    [
        ("interval", rf.Box([(0, 1)]), 1e-12),
        ("square", rf.Box([(0, 1)] * 2), 1e-12),
        ("cube", rf.Box([(0, 1)] * 3), 1e-12),
        ("disc", rf.Ball([0, 0], 1), 2e-4),
        ("ball", rf.Ball([0, 0, 0], 1), 2e-2),
    ],
)
def test_a_mesh_is_like_the_shape_it_stands_for(domains, name, twin, error):
    domain, points = domains[name], points_around(twin)
    assert domain.depth(points) == pytest.approx(twin.depth(points), abs=error)
    assert domain.bounds == pytest.approx(twin.bounds, abs=error)
    normals, offsets = domain.halfspaces
    assert np.linalg.norm(normals, axis=1) == pytest.approx(1)
    assert (offsets - points @ normals.T).min(axis=1) == pytest.approx(domain.depth(points))
    assert isinstance(twin, rf.Ball) or len(offsets) == 2 * domain.dim


def test_projection_onto_a_mesh_meets_the_optimality_conditions(domains):
    domain = domains["cylinder"]
    (normals, offsets), points = domain.halfspaces, points_around(domain, 100)
    for point, foot in zip(points, domain.nearest(points), strict=True):
        is_active = offsets - normals @ foot < 1e-10
        cone = np.vstack([normals[is_active], np.zeros(3)])
        assert nnls(cone.T, point - foot)[1] < 1e-9


def test_contains_follows_curved_walls_and_holes(domains):
    points = points_around(domains["annulus"], 20_000)
    depths = 0.25 - np.abs(np.linalg.norm(points, axis=1) - 0.75)
    is_clear = np.abs(depths) > 3e-4
    assert np.array_equal(domains["annulus"].contains(points)[is_clear], depths[is_clear] > 0)


def test_refinement_puts_nodes_on_the_curved_wall(domains):
    mesh = domains["disc"].mesh(None, 5)
    assert np.linalg.norm(mesh.points[mesh.boundary[0]], axis=-1) == pytest.approx(1, abs=3e-5)
    assert mesh.volumes == pytest.approx(simplex_volumes(mesh.points[mesh.cells]), rel=0.06)


def test_samples_are_uniform_within_a_curved_cell(tmp_path):
    corners_and_middles = [(0, 0), (1, 0), (0, 1), (0.5, 0), (0.9, 0.9), (0, 0.5)]
    domain = rf.Mesh(
        make.write_cells(tmp_path / "a.msh", corners_and_middles, triangle6=[range(6)])
    )
    assert domain.measure == pytest.approx(0.5 + 2 / 3 * 0.8)
    samples = domain.sample(np.random.default_rng(0), 100_000)
    assert (samples.sum(axis=1) < 1).mean() == pytest.approx(0.5 / domain.measure, abs=0.006)


def test_h_refine_and_subdivisions_multiply(tmp_path):
    source = make.four_quadrilaterals(tmp_path / "a.msh")
    domain = rf.Mesh(source, refine=1)
    assert len(domain.mesh(None, 3).cells) == len(domain.mesh(10, 3).cells) == 8 * 6**2
    assert 0.05 < domain.mesh(0.1).cell_size <= 0.1
    assert len(domain.mesh(0.1, 2).cells) == 4 * len(domain.mesh(0.1).cells)
    with pytest.raises(rf.InputError, match="GB of memory"):
        rf.Density(rf.Mesh(source, refine=25), 1)


def test_the_fingerprint_follows_the_geometry_and_not_the_name(tmp_path):
    first, second = (make.disc(tmp_path / name, ElementOrder=2) for name in ("a.msh", "b.msh"))
    assert rf.Mesh(first).fingerprint == rf.Mesh(second).fingerprint
    others = [rf.Mesh(first, 1), rf.Mesh(first).scaled(0.9), rf.Mesh(make.disc(second))]
    assert len({mesh.fingerprint for mesh in [rf.Mesh(first), *others]}) == 4


def test_small_holes_dents_and_slits_are_not_convex(tmp_path):
    path = tmp_path / "a.msh"
    with make.gmsh_model(path, 0.3) as shapes:  # so thin that every node lies on the hull
        plate, hole = shapes.addBox(0, 0, 0, 1, 1, 0.02), shapes.addBox(0.5, 0.5, 0, 0.05, 0.05, 1)
        shapes.cut([(3, plate)], [(3, hole)])
    assert not rf.Mesh(path).is_convex
    dented = [(0, 0), (0.5, 1e-3), (1, 0), (0.5, 1)]
    assert not rf.Mesh(make.write_cells(path, dented, triangle=[[0, 1, 3], [1, 2, 3]])).is_convex
    slit = [(0, 0), (1, 0), (1, 1), (0, 1e-5), (1 - 1e-5, 1), (0, 1)]
    assert not rf.Mesh(make.write_cells(path, slit, triangle=[[0, 1, 2], [3, 4, 5]])).is_convex


def test_walls_rounded_to_six_digits_are_still_convex(domains, tmp_path):
    mesh = domains["cube"].mesh()
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    points = (mesh.points @ rotation).round(6)
    assert rf.Mesh(make.write_cells(tmp_path / "a.msh", points, tetra=mesh.cells)).is_convex


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_units_do_not_matter(domains, tmp_path, scale, shift):
    mesh = domains["square"].mesh()
    points = scale * mesh.points + shift
    domain = rf.Mesh(make.write_cells(tmp_path / "a.msh", points, triangle=mesh.cells))
    assert domain.measure / scale**2 == pytest.approx(1)
    assert domain.is_convex
    assert domain.shrink_factor(0.1 * scale) == pytest.approx(0.8)
    inside_and_outside = scale * np.array([[0.5, 0.999], [0.5, 1.001]]) + shift
    assert domain.contains(inside_and_outside).tolist() == [True, False]


def test_a_dilated_square_has_steiners_area(domains):
    for core in (rf.Box([(0, 1)] * 2), domains["square"]):
        rounded = core.dilated(0.2)
        assert rounded.measure == pytest.approx(1 + 4 * 0.2 + np.pi * 0.2**2, rel=1e-4)
        assert rounded.mesh(0.05).volumes.sum() == pytest.approx(rounded.measure, rel=2e-3)


@pytest.mark.parametrize("radius", [1e-6, 0.2, 30])
def test_a_dilations_outer_nodes_lie_on_its_wall(domains, radius):
    for core in (rf.Box([(0, 1), (5, 5.1), (0, 3)]), domains["square"]):
        mesh = core.dilated(radius).mesh(subdivisions=3)
        rim = mesh.points[np.unique(mesh.boundary[0])]
        assert np.linalg.norm(rim - core.nearest(rim), axis=1) == pytest.approx(radius, abs=1e-12)


def test_a_ball_in_four_dimensions():
    ball = rf.Ball([0] * 4, 1)
    assert ball.integrate(lambda points: points[:, 3] ** 2) == pytest.approx(np.pi**2 / 12)


@pytest.mark.parametrize(
    "build",
    [
        lambda: rf.Box([(1, 0)]),
        lambda: rf.Box([(0, 1, 2)]),
        lambda: rf.Box([(0, np.nan)]),
        lambda: rf.Ball([0, 0], 0),
        lambda: rf.Ball([], 1),
        lambda: rf.GradientFlow("disc.msh", rf.Entropy()),
    ],
)
def test_bad_domains(build):
    with pytest.raises(rf.InputError):
        build()
