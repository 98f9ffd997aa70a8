"""Each compiled loop, and the convolution, against plain NumPy."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

import rhoflow as rf
from rhoflow.core.parallel import WORLD
from rhoflow.core.quadrature import lattice
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.energy.spline_grid import SplineGrid, Window
from rhoflow.fem.flux import edge_flux
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.edge_blocks import in_blocks, net_inflows
from rhoflow.fem.space.functions import as_function, function_space
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan
from rhoflow.fem.stepping.positivity import Mover


@pytest.fixture(params=[2, 3, "box"])
def space(request, unstructured):
    if request.param == "box":  # long runs of edges, and more than one block
        return Space(MeshPlan(rf.Box([(0, 0.6), (0, 1)]), 0.05), WORLD)
    return Space(MeshPlan(unstructured(request.param)), WORLD)


def inflows(space, fluxes):
    return np.bincount(space.heads, fluxes, space.size) - np.bincount(
        space.tails, fluxes, space.size
    )


@pytest.mark.parametrize("space", [2, 3], indirect=True)
def test_edge_weights_are_the_stiffness_matrix_of_dolfinx(space):
    import ufl
    from dolfinx import fem

    functions = function_space(WORLD, mesh := space.plan.build())
    dofs = as_function(functions, mesh, np.arange(space.size, dtype=float)).x.array.argsort()[
        space.labels
    ]
    u, v = ufl.TrialFunction(functions), ufl.TestFunction(functions)
    matrix = fem.assemble_matrix(fem.form(ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx)).to_dense()
    assert space.weights == pytest.approx(-matrix[dofs[space.tails], dofs[space.heads]], abs=1e-12)
    assert space.volumes == pytest.approx(fem.assemble_vector(fem.form(v * ufl.dx)).array[dofs])
    assert space.dim == 2 or (space.weights < -1e-6).mean() > 0.1


@pytest.mark.parametrize("seed", range(20))
def test_blocks_cover_any_mixture_of_runs(seed):
    generator = np.random.default_rng(seed)
    lengths = generator.choice([1, 2, 11, 12, 40, 256, 600], seed)
    starts = generator.integers(400, size=(seed, 2, 1))
    runs = [start + np.arange(length) for start, length in zip(starts, lengths, strict=True)]
    tails, heads = np.hstack([np.empty((2, 0)), *runs]).astype(np.uint32)
    fluxes = generator.random(len(tails))
    found = net_inflows(in_blocks(tails, heads), fluxes, 1000)
    wanted = np.bincount(heads, fluxes, 1000) - np.bincount(tails, fluxes, 1000)
    assert found == pytest.approx(wanted, abs=1e-12)


def test_bernoulli():
    x = np.geomspace(1e-20, 128, 200)
    assert [edge_flux.bernoulli(value) for value in x] == pytest.approx(x / np.expm1(x), rel=1e-13)


@pytest.mark.parametrize("tau", [0, 0.3])
@pytest.mark.parametrize("is_upwind", [False, True])
def test_edge_fluxes(space, tau, is_upwind):
    density, potential = np.random.default_rng(0).random((2, space.size))
    gradient, found = NodalGradient(space.graph, space.points), np.empty(len(space.tails))
    gradients = gradient(density)[: space.dim * is_upwind]
    leaning = (gradients, gradient.vectors, gradient.spans_axis)
    arguments = (space.graph, space.weights, np.empty(0), density, potential, tau, *leaning)
    edge_flux.edge_fluxes(*arguments, found, np.empty(0), 0.0)

    drop = potential[space.tails] - potential[space.heads]
    sign, drop = np.sign(drop), np.abs(drop)
    source, sink = np.where(sign > 0, [space.tails, space.heads], [space.heads, space.tails])
    up, down = density[source], density[sink]
    mobility = (up + down) / 2
    if is_upwind:
        ratio = (2 * sign * (gradients[:, source] * gradient.vectors).sum(axis=0)) / (down - up) - 1
        mobility = up + (down - up) / 2 * np.minimum(2 * ratio, (2 + ratio) / 3).clip(0, 2)
    mobility = np.minimum(mobility, 2 * up)
    flux = mobility * drop
    if tau:
        peclet = drop / tau
        fitted = drop * (up / -np.expm1(-peclet) - down / np.expm1(peclet))
        share = (fitted / (up * drop)).clip(0, 1)
        excess = (1 / np.tanh(peclet / 2) - 2 / peclet) * drop
        flux = fitted + excess * (mobility - up) * share**2 * (2 - share)
    assert found == pytest.approx(space.weights * sign * flux, abs=1e-11)

    summed, totals = np.zeros(space.size), np.ones(len(found))
    edge_flux.edge_fluxes(*arguments, totals, summed, 0.5)
    assert totals == pytest.approx(1 + found / 2)
    assert summed == pytest.approx(inflows(space, found))


def test_nodal_gradients_are_exact_for_linear_values(space):
    slope = np.arange(1.0, space.dim + 1)
    assert (
        pytest.approx(np.tile(slope, (space.size, 1)))
        == NodalGradient(space.graph, space.points)(space.points @ slope).T
    )


@pytest.mark.parametrize("tau", [0, 0.01, 1])
def test_rough_densities_dissipate_and_empty_nodes_send_nothing(space, tau):
    generator = np.random.default_rng(1)
    flow = rf.GradientFlow(space.plan.domain, rf.Entropy(tau))
    fluxes = Scheme(space, DiscreteEnergy(flow, space))
    for _ in range(20):
        density = generator.random(space.size) ** 8 * (generator.random(space.size) < 0.8)
        potential = space.points @ generator.normal(size=space.dim) + 0.01 * generator.random(
            space.size
        )
        rates = inflows(space, fluxes(density, potential))
        assert rates[density == 0].min() >= 0
        assert rates @ (potential + tau * np.log(density + 1e-300)) < 0


def test_stiffness_bounds_the_spectral_radius(space):
    flow = rf.GradientFlow(space.plan.domain, rf.PorousMedium(3) + rf.Interaction("exp(-9*r**2)"))
    fluxes = Scheme(space, DiscreteEnergy(flow, space))

    def rate(density):
        flux = fluxes(density, fluxes.energy.potential(density))
        return inflows(space, flux) / space.volumes

    density = 1 + space.points[:, 0]
    jacobian = [(rate(density + 1e-7 * unit) - rate(density)) / 1e-7 for unit in np.eye(space.size)]
    radius = np.abs(np.linalg.eigvals(jacobian)).max()
    assert radius <= fluxes.rates(fluxes.state(density))[0] <= 5 * radius


def test_implicit_steps_use_the_jacobian_of_the_central_flux(space):
    """The pressure is weak, since near a strong one's balance they overstate it on purpose."""
    energy = rf.Entropy(0.1) + rf.PorousMedium(3, 0.1) + rf.Interaction("exp(-9*r**2)")
    fluxes = Scheme(space, DiscreteEnergy(rf.GradientFlow(space.plan.domain, energy), space))
    density, change = 1 + space.points[:, 0], np.random.default_rng(5).random(space.size)
    ahead, behind = (
        inflows(space, fluxes.central(nearby, fluxes.energy.potential(nearby)))
        for nearby in (density + 1e-6 * change, density - 1e-6 * change)
    )
    found = fluxes.linearised(density, fluxes.energy.potential(density), 0.5).flux_change(change)
    wanted = 0.5 * (ahead - behind) / 2e-6
    assert inflows(space, found) == pytest.approx(wanted, abs=1e-4 * np.abs(wanted).max())


def test_sums_over_neighbours(space):
    values, sums = np.random.default_rng(6).random(space.size), np.zeros(space.size)
    np.add.at(sums, np.r_[space.tails, space.heads], values[np.r_[space.heads, space.tails]])
    assert space.sum_neighbours(values) == pytest.approx(sums)


def test_the_mover_finds_the_largest_transfers_that_overdraw_nobody(space):
    generator = np.random.default_rng(2)
    density, heights = generator.random((2, space.size))
    density[density < 0.3] = 0
    wanted = 0.3 * space.volumes.mean() * (heights[space.tails] - heights[space.heads])
    donors, takers = np.where(wanted > 0, [space.tails, space.heads], [space.heads, space.tails])
    scales, sent = np.ones(space.size), np.bincount(donors, np.abs(wanted), space.size)
    for _ in range(100):
        received = np.bincount(takers, np.abs(wanted) * scales[donors], space.size)
        scales = np.minimum((density * space.volumes + received) / (sent + 1e-300), 1)
    assert scales.min() < 0.5

    transfers = wanted.copy()
    moved = Mover(space).move(density, transfers)
    assert transfers == pytest.approx(wanted * scales[donors], abs=1e-15)
    assert moved == pytest.approx(density + inflows(space, transfers) / space.volumes, abs=1e-12)
    assert moved.min() >= 0


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("is_lattice", [False, True])
def test_spreading_and_gathering(dim, is_lattice):
    generator = np.random.default_rng(3)
    points = generator.random((50, dim))
    if is_lattice:
        points = lattice([np.sort(generator.random(3 + axis)) for axis in range(dim)])
    masses = generator.random(len(points))
    grid = SplineGrid(WORLD, rf.Box([(0, 1)] * dim), np.full(dim, 0.2), 0, np.zeros(dim))
    indices = np.indices(grid.fft.shape[-dim:]).reshape(dim, -1).T
    spline = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    matrix = np.nan_to_num(spline((points[:, None] - grid.origin) / 0.2 - indices)).prod(axis=2)
    window, coefficients = Window(grid, points, is_lattice), generator.random(grid.slab_shape)
    assert window.spread(masses).ravel() == pytest.approx(masses @ matrix)
    assert window.gather(coefficients) == pytest.approx(matrix @ coefficients.ravel())


@pytest.mark.parametrize(
    ("kernel", "exact", "bound"),
    [
        ("exp(-2*r**2)", lambda r, _: np.exp(-2 * r**2), 2e-3),
        ("max(1 - r**2, 0)**4", lambda r, _: (1 - r**2).clip(0) ** 4, 5e-3),
        ("cos(x*xp) + exp(-r**2)", lambda r, xx: np.cos(xx) + np.exp(-(r**2)), 1e-7),
        (lambda x, xp: x[0] * xp[0], lambda _, xx: xx, 1e-12),
    ],
)
def test_interactions_against_the_dense_sum(space, kernel, exact, bound):
    density = np.random.default_rng(4).random(space.size)
    energy = DiscreteEnergy(rf.GradientFlow(space.plan.domain, rf.Interaction(kernel)), space)
    distances = np.linalg.norm(space.points[:, None] - space.points, axis=2)
    matrix = exact(distances, np.outer(space.points[:, 0], space.points[:, 0]))
    assert np.abs(energy.potential(density) - matrix @ (space.volumes * density)).max() < bound / 2


def test_a_general_kernel_of_high_rank_is_refused():
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), rf.Interaction("r*x*xp"))
    with pytest.raises(rf.InputError, match="too rough"):
        rf.solve(flow, 1, [1], h=0.2)
