"""The compiled loops against plain NumPy."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.transport.arcs import balancing_shifts
from rhoflow.transport.distance import Standardised
from rhoflow.transport.laguerre import find_cells
from rhoflow.transport.laplacian import solve_laplacian
from rhoflow.transport.tree import cheapest, spatial_order


def powers(points, sites, potentials):
    return ((points[:, None] - sites) ** 2).sum(axis=2) - potentials


@pytest.mark.parametrize("dim", [2, 4, 8])
@pytest.mark.parametrize("count", [1, 9, 700])
def test_the_search_finds_the_cheapest_sites(dim, count):
    rng = np.random.default_rng(0)
    points, sites = rng.normal(size=(50, dim)), rng.normal(size=(count, dim))
    sites = sites[spatial_order(sites)]
    potentials = 3 * sites[:, 0] + rng.random(count)
    found, values = cheapest(points, sites, potentials, 4)
    table = powers(points, sites, potentials)
    np.testing.assert_array_equal(found, table.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(values, np.sort(table, axis=1)[:, :4], atol=1e-12)


@pytest.mark.parametrize("bend", [-1000, 0.9, 1, 5])
@pytest.mark.parametrize("jitter", [0, 1e-12, 1])
def test_the_tree_misses_nothing_under_curved_potentials(bend, jitter):
    rng = np.random.default_rng(0)
    points, sites = rng.normal(size=(2, 1000, 2))
    sites = np.round(2 * sites) + jitter * rng.random(sites.shape)
    sites = sites[spatial_order(sites)]
    potentials = bend * (sites**2).sum(axis=1) + 0.01 * rng.random(1000)
    least = np.sort(powers(points, sites, potentials), axis=1)[:, :4]
    np.testing.assert_allclose(cheapest(points, sites, potentials, 4)[1], least, atol=1e-11)


def test_the_shifts_balance_the_smoothed_flows():
    rng = np.random.default_rng(0)
    i, j = np.indices((6, 6)).reshape(2, -1) + np.array([[0], [6]])
    masses, costs = rng.dirichlet(np.full(6, 5), 2).ravel(), 0.1 * rng.random(36)
    shifts = balancing_shifts(i, j, costs, masses, np.full(12, 2.0))
    flows = np.minimum(masses[i], masses[j]) * (shifts[i] + shifts[j] - costs).clip(0) / (0.05 * 2)
    np.testing.assert_allclose(np.bincount(np.r_[i, j], np.r_[flows, flows]), masses, rtol=0.05)


@pytest.mark.parametrize("dim", [2, 3])
def test_cell_integrals_match_quadrature_and_faces_are_their_derivatives(dim):
    rng = np.random.default_rng(0)
    density = Standardised.of(rf.Density(rf.Ball([0] * dim, 1), "1 + x + y**2", h=0.5)).measure
    sites, potentials = rng.uniform(-1, 1, (30, dim)), 0.4 * rng.random(30)
    cells = find_cells(sites, potentials, density.box)
    held = cells.integrate(density)
    assert cells.is_empty.any()
    assert held.masses.sum() == pytest.approx(1, abs=1e-13)

    atoms = density.refined(100_000).barycentres()
    owners = powers(atoms.points, sites, potentials).argmin(axis=1)
    offsets = atoms.points - sites[owners]
    for k, column in enumerate([1, (offsets**2).sum(axis=1), *offsets.T]):
        sums = np.bincount(owners, atoms.masses * column, 30)
        np.testing.assert_allclose(held.moments[:, k], sums, atol=1e-3)
    lowest = powers(cells.vertices, sites, potentials).min(axis=1)
    np.testing.assert_allclose(cells.lowest, lowest, atol=1e-12)

    i = held.masses.argmax()
    entries = slice(cells.starts[i], cells.starts[i + 1])
    j = cells.neighbours[entries]
    raised = find_cells(sites, potentials + 1e-7 * (np.arange(30) == i), density.box, cells)
    lost = (held.masses - raised.integrate(density).masses)[j] / 1e-7
    gaps = np.linalg.norm(sites[j] - sites[i], axis=1)
    np.testing.assert_allclose(held.faces[entries] / (2 * gaps), lost, atol=1e-6)


def test_the_laplacian_is_solved_whatever_the_contrast():
    rng = np.random.default_rng(0)
    i = np.tile(np.arange(300), 3)
    j = (i + np.repeat([1, 7, 40], 300)) % 300
    weights, load = 10 ** rng.uniform(-4, 4, 900), rng.normal(size=300)
    load -= load.mean()
    x = solve_laplacian(300, (i, j), weights, load, 1e-9)
    flows = weights * (x[i] - x[j])
    np.testing.assert_allclose(np.bincount(i, flows) - np.bincount(j, flows), load, atol=1e-6)
