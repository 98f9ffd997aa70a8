"""Callables and data as functions of position."""

import math

import mesh_makers as make
import meshio
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import rhoflow as rf
from rhoflow.core.quadrature import lattice
from rhoflow.fields.field import as_field

SQUARE = rf.Box([(0, 1)] * 2)
GRID = lattice([np.linspace(0, 1, 5)] * 2)


def linear(points):
    return 9 + points @ np.arange(1.0, points.shape[1] + 1)


def rows(points):
    return np.column_stack([points, linear(points)])


def in_place(x):
    x[0] += 9
    return x[0] + 2 * x[1]


@pytest.mark.parametrize(
    "source",
    [
        "9 + x + 2*y",
        "9 + x1 + 2*x[1]",
        lambda x, y: 9 + x + 2 * y,
        lambda x, y, z=0: 9 + x + 2 * y + z,
        lambda *x: 9 + sum(k * axis for k, axis in enumerate(x, 1)),
        lambda x: 9 + x[0] + 2 * x[1],
        lambda x: 9 + x[:, 0] + 2 * x[:, 1],
        lambda x: 9 + x[..., :1] + 2 * x[..., 1:],
        linear,
        in_place,
        lambda x, y: math.fsum([9, x, 2 * y]),
        lambda x: 9 + np.sum(np.ravel(x)[-2:] * [1, 2]),
        lambda x, y: 9 + x + 2 * y if x >= 0 else 0,
        np.vectorize(lambda x, y: 9 + x + 2 * y),
        RegularGridInterpolator([(0, 1)] * 2, [[9.0, 11], [10, 12]]),
    ],
)
@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_convention_gives_the_same_values(source, count):
    points = SQUARE.sample(np.random.default_rng(1), count)
    assert as_field(source, SQUARE, "f")(points) == pytest.approx(linear(points))


@pytest.mark.parametrize("source", [np.exp, math.exp, lambda x: np.exp(x[0]), "e^x"])
def test_conventions_on_a_line(source):
    assert as_field(source, rf.Box([(0, 1)]), "f")(GRID[:, :1]) == pytest.approx(np.exp(GRID[:, 0]))


def test_a_function_that_compares_its_point_is_not_taken_for_a_constant():
    def step(x):
        return 1.0 if np.linalg.norm(np.asarray(x, float)) < 0.5 else 0.1

    expected = np.where(np.linalg.norm(GRID, axis=1) < 0.5, 1, 0.1)
    assert as_field(step, SQUARE, "f")(GRID) == pytest.approx(expected)


@pytest.mark.parametrize("source", [2, np.array(2.0), "2", lambda x: 2, lambda x, y: 2.0])
def test_constants(source):
    assert as_field(source, SQUARE, "f")(GRID).tolist() == [2] * 25


def test_a_narrow_bump_written_for_one_point_is_not_taken_for_a_constant():
    field = as_field(lambda x: max(0, 1 - 1e4 * np.sum((x - 0.5) ** 2)), SQUARE, "f")
    assert field(GRID).sum() == 1


def test_random_perturbations_are_allowed():
    generator = np.random.default_rng(0)
    assert as_field(lambda x: generator.random(x.shape[1]), SQUARE, "f")(GRID).std() > 0.1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda x, y, z: x, "takes 3 arguments"),
        (lambda x: x, "one number per point"),
        (lambda x: None, "one number per point"),
        (lambda x: x[2], "IndexError"),
        (lambda x, y: x + np.linalg.norm([x, y]), "depends on the other points"),
        (lambda x, y: 1j * x, "complex"),
        ("log(x - 0.1)", r"NaN at \(0, 0\)"),
        ("x - 0.5", "non-negative"),
        ("z", "z is unknown"),
        (None, "must be a formula"),
        ("absent.csv", "no such file"),
        (np.ones(25), "mesh file"),
        (np.ones((25, 4)), "4 columns"),
        (rows(GRID) * [1, 1, -1], "non-negative"),
        (rows(GRID / 2), "do not cover"),
        (rows(np.random.default_rng(0).random((200, 2)) * [1, 0.5]), "do not cover"),
        (rows(GRID + 5), "do not cover"),
        (rows(GRID[::6]), "do not span"),
        (rows(GRID[:5]), "do not span"),
        (np.vstack([rows(GRID), [0, 0, 1]]), "rows 1 and 26 give different values"),
    ],
)
def test_bad_sources_are_refused_by_name(source, cause):
    with pytest.raises(rf.InputError, match=f"^start.*{cause}"):
        as_field(source, SQUARE, "start", is_density=True)(GRID)


@pytest.mark.parametrize(
    "maker",
    [
        make.interval,
        make.mixed_square,
        make.square_in_two_groups,
        make.curved_ball_with_tag_gaps,
        lambda path: make.annulus(path, ElementOrder=3, **make.QUADS),
        lambda path: make.ball(path, h=0.8, **make.HEXAHEDRA),
    ],
)
def test_nodal_values_reproduce_linear_data_on_refined_and_scaled_meshes(tmp_path, maker):
    domain = rf.Mesh(maker(tmp_path / "a.msh"), refine=1)
    nodes = meshio.gmsh.read(tmp_path / "a.msh").points[:, : domain.dim]
    np.savetxt(tmp_path / "values.csv", linear(nodes))
    points = np.vstack([domain.mesh().points, domain.sample(np.random.default_rng(0), 200)])
    for factor in (1, 0.5):
        field = as_field(str(tmp_path / "values.csv"), domain.scaled(factor), "f")
        moved = domain.centroid + factor * (points - domain.centroid)
        assert field(moved) == pytest.approx(linear(points), rel=1e-13)


def test_nodal_values_are_met_at_every_node_of_a_curved_mesh(tmp_path):
    domain = rf.Mesh(make.disc(tmp_path / "a.msh", ElementOrder=2))
    values = np.random.default_rng(0).random(len(domain.nodes)).round()
    field = as_field(values, domain, "f", is_density=True)
    assert field(domain.nodes) == pytest.approx(values)
    assert field(domain.mesh(None, 5).points).min() == 0
    with pytest.raises(rf.InputError, match=f"has {len(values)} nodes"):
        as_field(values[1:], domain, "f")


def test_nodal_values_follow_the_listing_and_not_the_tags(tmp_path):
    nodes = "4\n9 0 1 0\n5 7 7 0\n2 0 0 0\n4 1 0 0"
    (tmp_path / "a.msh").write_text(
        f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{nodes}\n$EndNodes\n"
        "$Elements\n1\n1 2 2 0 1 2 4 9\n$EndElements\n"
    )
    field = as_field(np.array([1, 2, 3, 4]), rf.Mesh(tmp_path / "a.msh"), "f")
    assert field(np.array([[0.0, 0], [1, 0], [0, 1]])).tolist() == [3, 4, 1]


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.parametrize("is_grid", [True, False])
def test_rows_reproduce_linear_data_in_any_order(dim, is_grid):
    generator, box = np.random.default_rng(0), rf.Box([(0, 1)] * dim)
    points = lattice([np.array([0, 0.3, 1])] * dim)
    extra = points[:2] if is_grid else box.sample(generator, 40)
    field = as_field(rows(generator.permutation(np.vstack([points, extra]))), box, "f")
    probes = np.vstack([box.sample(generator, 100), box.mesh().points])
    assert field(probes) == pytest.approx(linear(probes), rel=1e-12)


def test_rows_that_stop_short_of_the_wall_give_the_nearest_value():
    centres = lattice([np.arange(0.125, 1, 0.25)] * 2)
    for points in (centres, np.vstack([centres, [0.5, 0.5]])):
        assert as_field(rows(points), SQUARE, "f")(GRID[:1]) == pytest.approx(9.375)


def test_named_columns_may_come_in_any_order(tmp_path):
    table = np.column_stack([rows(GRID)[:, ::-1], np.zeros(25)])
    np.savetxt(tmp_path / "a.dat", table, header="rho Y X z")
    assert as_field(tmp_path / "a.dat", SQUARE, "f")(GRID) == pytest.approx(linear(GRID))


@pytest.mark.parametrize("stretch", [(30, 1), (1, 1e-6)])
def test_scattered_rows_do_not_depend_on_the_unit_of_an_axis(stretch):
    generator = np.random.default_rng(0)
    points, probes = generator.random((2000, 2)), generator.random((500, 2))

    def wave(at):
        return 1.5 + np.sin(3 * at[:, 0]) * np.cos(4 * at[:, 1]) / 2

    square, box = (
        as_field(np.column_stack([points * by, wave(points)]), rf.Box([(0, b) for b in by]), "f")
        for by in ((1, 1), stretch)
    )
    assert box(probes * stretch) == pytest.approx(square(probes), rel=1e-9)
    assert np.abs(box(probes * stretch) - wave(probes)).max() < 0.04
    assert box.spacing == pytest.approx(np.array(stretch) / 2000**0.5, rel=0.01)


@pytest.mark.parametrize("points", [GRID, np.random.default_rng(0).random((400, 2))])
def test_cover_is_judged_along_each_axis(points):
    box = rf.Box([(0, 1000), (0, 1)])
    assert as_field(rows(points * [1000, 1]), box, "f")(np.array([[500, 0.5]])) == pytest.approx(
        510
    )
    for height in 0.001, 0.5:
        with pytest.raises(rf.InputError, match=r"do not cover.*along axis 2"):
            as_field(rows(points * [1000, height]), box, "f")


def test_only_data_have_a_spacing():
    field = as_field(rows(lattice([np.array([0, 0.1, 1]), np.array([0, 1])])), SQUARE, "f")
    assert as_field(field, SQUARE, "g").spacing.tolist() == [0.1, 1]
    assert as_field("x", SQUARE, "f").spacing is None


def test_numbered_nodal_values_must_be_in_order(tmp_path):
    domain = rf.Mesh(make.interval(tmp_path / "a.msh"))
    table = np.column_stack([np.arange(len(domain.nodes)), linear(domain.nodes)])
    np.savetxt(tmp_path / "a.txt", table, header="node value")
    assert as_field(tmp_path / "a.txt", domain, "f")(domain.nodes) == pytest.approx(table[:, 1])
    np.savetxt(tmp_path / "a.txt", table[::-1], header="node value")
    with pytest.raises(rf.InputError, match="do not rise"):
        as_field(tmp_path / "a.txt", domain, "f")
