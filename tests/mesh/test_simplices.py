"""Quadrature on simplices, their subdivision, and finding points among them."""

import itertools
import math

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.core.quadrature import interval_rule, simplex_rule
from rhoflow.mesh.meshes import GridMesh, SimplexMesh
from rhoflow.mesh.simplices import (
    barycentric_gradients,
    determinants,
    neighbours_of,
    row_keys,
    simplex_volumes,
)
from rhoflow.mesh.subdivision import subdivide


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_simplex_rules_are_exact_to_their_degree(dim, count):
    points, weights = simplex_rule(dim, count)
    for powers in itertools.product(range(2 * count), repeat=dim):
        if sum(powers) < 2 * count:
            exact = math.prod(map(math.factorial, [dim, *powers])) / math.factorial(
                dim + sum(powers)
            )
            assert weights @ (points[:, 1:] ** powers).prod(axis=1) == pytest.approx(exact)


def test_interval_rule():
    points, weights = interval_rule(1, 3, 20)
    assert weights @ np.exp(points) == pytest.approx(np.e**3 - np.e, rel=1e-14)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("parts", [1, 2, 3, 5])
def test_subdivision_is_even_and_conforming_in_any_vertex_order(dim, parts):
    grid = GridMesh([np.arange(3.0)] * dim)
    coarse = np.random.default_rng(0).permuted(grid.simplices, axis=1)
    cells, parents, weights = subdivide(coarse, parts)
    mesh = SimplexMesh(np.einsum("nk,nkd->nd", weights, grid.points[coarse[parents]]), cells)
    assert mesh.node_count == (2 * parts + 1) ** dim
    assert np.array_equal(mesh.points[: grid.node_count], grid.points)
    assert mesh.volumes == pytest.approx(2**dim / len(cells))
    assert simplex_volumes(mesh.points[mesh.boundary[0]]).sum() == pytest.approx(dim * 2**dim)


@pytest.mark.parametrize("size", range(5))
def test_determinants_agree_with_lapack(size):
    matrices = np.random.default_rng(0).normal(size=(5, 7, size, size))
    assert determinants(matrices) == pytest.approx(np.linalg.det(matrices), abs=1e-13)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_neighbour_shares_all_but_the_opposite_vertex(dim):
    cells = GridMesh([np.arange(4.0)] * dim).simplices
    cells = np.random.default_rng(0).permuted(cells, axis=1)
    for (cell, k), neighbour in np.ndenumerate(neighbours_of(cells)):
        holders = np.isin(cells, np.delete(cells[cell], k)).sum(axis=1) == dim
        assert set(np.flatnonzero(holders)) == {cell, neighbour} - {-1}


def test_row_keys_do_not_overflow():
    rows = np.random.default_rng(0).choice([0, 5, 2**31 - 1, 2**40], (500, 4))
    ranks = np.unique(rows, axis=0, return_inverse=True)[1]
    assert np.array_equal(np.unique(row_keys(rows), return_inverse=True)[1], ranks)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_points_are_found_in_a_strongly_graded_and_slanted_mesh(dim):
    generator = np.random.default_rng(0)
    grid = GridMesh([np.r_[0, np.geomspace(1e-7, 1, 400)], *[np.linspace(0, 1, 4)] * (dim - 1)])
    rotation = np.linalg.qr(generator.normal(size=(dim, dim)))[0]
    mesh = SimplexMesh(grid.points @ rotation, grid.simplices)
    points = generator.uniform(-0.2, 1.2, (600, dim))
    points[:400, 0] = 10 ** generator.uniform(-7, 0, 400)
    nodes, weights, outside = mesh.locate(points @ rotation)
    found = np.einsum("nk,nkd->nd", weights, grid.points[nodes])
    assert found == pytest.approx(points.clip(0, 1), abs=1e-7)
    is_inside = (points == points.clip(0, 1)).all(axis=1)
    assert found[is_inside, 0] == pytest.approx(points[is_inside, 0], abs=1e-13)
    assert np.array_equal(outside < 1e-9, is_inside)
    on_edges = mesh.points[mesh.cells[:: dim**3, :2]].mean(axis=1)
    assert mesh.locate(on_edges)[2].max() < 1e-9


def test_nodes_are_found_and_no_points_are_no_trouble():
    mesh = rf.Ball([0, 0, 0], 1).mesh(0.3)
    values = np.random.default_rng(0).random(mesh.node_count)
    assert mesh.interpolate(values, mesh.points) == pytest.approx(values)
    assert mesh.interpolate(values, np.empty((0, 3))).shape == (0,)


@pytest.mark.parametrize(("order", "dim"), [(1, 1), (2, 2), (3, 3), (1, 2), (1, 3), (2, 3)])
def test_barycentric_gradients_recover_a_linear_function_along_the_simplex(order, dim):
    generator = np.random.default_rng(0)
    vertices = generator.normal(size=(20, order + 1, dim))
    slopes = np.einsum("k,nkd->nd", generator.normal(size=order), np.diff(vertices, axis=1))
    values = 3 + np.einsum("nkd,nd->nk", vertices, slopes)
    assert np.einsum("nk,nkd->nd", values, barycentric_gradients(vertices)) == pytest.approx(slopes)
