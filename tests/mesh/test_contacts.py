"""Parts that touch or overlap are joined or refused, and parts that are apart stay so."""

import dataclasses
import re
from contextlib import nullcontext

import mesh_makers as make
import numpy as np
import pytest
from scipy.optimize import linprog

import rhoflow as rf
from rhoflow.mesh.contacts import Walls
from rhoflow.mesh.meshes import GridMesh
from rhoflow.mesh.readers.archive import pack_mesh
from rhoflow.mesh.simplices import barycentric_gradients

SIMPLEX = {1: "line", 2: "triangle", 3: "tetra"}
CONTACT = "touch or overlap near|overlapping .* near"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "part.msh"


def cube(dim, cells, shift=0.0, size=1.0):
    grid = GridMesh([np.linspace(0, size, cells + 1)] * dim)
    return grid.points + shift, grid.simplices


def read(path, parts, mapping=None, kind=None):
    starts = np.cumsum([0] + [len(points) for points, _ in parts])
    points = np.vstack([points for points, _ in parts])
    cells = np.vstack([cells + start for (_, cells), start in zip(parts, starts, strict=False)])
    points = points if mapping is None else points @ mapping
    return rf.Mesh(make.write_cells(path, points, **{kind or SIMPLEX[points.shape[1]]: cells}))


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("scales", [(1, 1, 1), (1e-9,) * 3, (1e9,) * 3, (1e-5, 1, 1), (1, 1e-5, 1)])
def test_two_cubes_at_any_scale_slant_and_stretch(path, dim, scales):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    mapping, along = np.diag(scales[:dim]) @ rotation, np.eye(dim)[0]
    first = cube(dim, 2)
    for gap, nodes_across in [(0, 5), (1e-8, 5), (-1e-8, 5), (1e-5, 6)]:
        mesh = read(path, [first, cube(dim, 2, (1 + gap) * along)], mapping).mesh()
        assert mesh.node_count == nodes_across * 3 ** (dim - 1)
    overlapping = [cube(dim, 3, 0.9 * along), cube(dim, 1, 0.11, 0.1), cube(dim, 3)]
    unmatched = [cube(dim, 4, along), cube(dim, 3, along), cube(dim, 2, along * 0.7 + 0.3)]
    for second in overlapping + (dim > 1) * [*unmatched, cube(dim, 2, 1)]:
        with pytest.raises(rf.InputError, match=CONTACT):
            read(path, [first, second], mapping)


def test_the_place_is_on_the_contact(path):
    with pytest.raises(rf.InputError) as refusal:
        read(path, [cube(2, 5), cube(2, 2, [1, 0.5], 0.25)])
    x, y = map(float, re.search(r"near \((.*?), (.*?)\)", str(refusal.value)).groups())
    assert x == 1 and 0.4 <= y <= 0.8


def test_hexahedra_that_share_no_nodes_become_one_mesh(path):
    grid, generator = GridMesh([np.arange(4.0)] * 3), np.random.default_rng(0)
    points = grid.points[grid.cells[:, [0, 1, 3, 2, 4, 5, 7, 6]]].reshape(-1, 3)
    order = generator.permutation(len(points))
    domain = read(path, [(points[order], order.argsort().reshape(-1, 8))], kind="hexahedron")
    assert (domain.mesh().node_count, len(domain.mesh().boundary[0])) == (64, 6 * 9 * 2)
    assert rf.Density(domain, domain.nodes[:, 0]).mass == pytest.approx(27 * 1.5)


def test_a_hanging_node_and_a_slit_are_refused(path):
    kite = [(0, 0), (0, 2), (-1, 1), (1, 1), (0, 1)]
    with pytest.raises(rf.InputError, match=r"touch or overlap near \(0, "):
        rf.Mesh(make.write_cells(path, kite, triangle=[[0, 1, 2], [0, 3, 4], [4, 3, 1]]))
    fan = [(0, 0), (1, 0), (-1, 1), (-1, -1), (1, 0)]
    with pytest.raises(rf.InputError, match=r"touches itself near \(1, 0\)"):
        rf.Mesh(make.write_cells(path, fan, triangle=[[0, 1, 2], [0, 2, 3], [0, 3, 4]]))


@pytest.mark.parametrize(("radius", "is_apart"), [(0.5, False), (0.4, True)])
def test_a_disc_in_a_ring(path, radius, is_apart):
    with make.gmsh_model(path, 0.2, MeshSizeMin=0, ElementOrder=2) as shapes:
        shapes.cut([(2, shapes.addDisk(0, 0, 0, 1, 1))], [(2, shapes.addDisk(0, 0, 0, 0.5, 0.5))])
        shapes.rotate([(2, shapes.addDisk(0, 0, 0, radius, radius))], 0, 0, 0, 0, 0, 1, 0.1)
    if is_apart:
        assert rf.Mesh(path).measure == pytest.approx(np.pi * (0.75 + radius**2), rel=1e-4)
    else:
        with pytest.raises(rf.InputError, match=CONTACT):
            rf.Mesh(path)


def test_a_frame_that_lies_over_the_rim_of_a_hole(path):
    def frame(*steps):
        grid = GridMesh([np.r_[-np.array(steps[::-1]), steps]] * 2)
        centers = grid.points[grid.simplices].mean(axis=1)
        return grid.points, grid.simplices[np.abs(centers).max(axis=1) > steps[0]]

    with pytest.raises(rf.InputError, match=CONTACT):
        read(path, [frame(1.0, 2.0), frame(1.9, 3.0)])
    assert read(path, [frame(1.0, 2.0), frame(2.5, 3.0)]).measure == pytest.approx(12 + 11)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_random_simplices_are_refused_when_a_linear_program_finds_a_common_point(dim):
    generator, outcomes = np.random.default_rng(dim), set()
    for _ in range(100):
        vertices = generator.normal(size=(2, dim + 1, dim))
        slopes = barycentric_gradients(vertices)
        offsets = 1 / (dim + 1) - np.einsum("nkd,nd->nk", slopes, vertices.mean(axis=1))
        rows = np.c_[-slopes.reshape(-1, dim), np.ones(2 * dim + 2)]
        depth = -linprog(-np.eye(dim + 1)[-1], rows, offsets.ravel(), bounds=(None, None)).fun
        if 0 < depth < 2e-3:  # only the rims of their facets meet
            continue
        walls = Walls(vertices.reshape(-1, dim), np.arange(2 * dim + 2).reshape(2, -1))
        outcomes.add(depth > 0)
        with pytest.raises(rf.InputError) if depth > 0 else nullcontext():
            walls.refuse_contacts()
    assert outcomes == {False, True}


def test_a_stored_mesh_is_taken_as_its_run_used_it(path):
    (block,) = read(path, [cube(1, 1)]).blocks
    cells = dataclasses.replace(block, nodes=np.array([[0, 1], [2, 3]]))
    path.with_suffix(".npz").write_bytes(pack_mesh(np.array([[0.0], [1], [1], [2]]), [cells]))
    assert rf.Mesh(path.with_suffix(".npz")).mesh().node_count == 4
