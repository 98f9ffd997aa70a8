"""Elements of degree above 1: their tables, their loops against plain NumPy, and their orders."""

import basix
import numpy as np
import pytest
from mesh_makers import four_quadrilaterals
from scipy.special import j0, jn_zeros
from solving import order, radius, solve

import rhoflow as rf
from rhoflow.core.parallel import WORLD
from rhoflow.fem.accuracy.comparison import l1_gap, sliced_gap
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.high_order import SMOOTH, HighOrderFlux
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan, SpectralPlan
from rhoflow.fem.stepping import exponential
from rhoflow.fem.stepping.positivity import Mover
from rhoflow.mesh import lobatto
from rhoflow.mesh.spectral import jacobians

DOMAINS = {
    "line": rf.Box([(0, 2)]),
    "oblong": rf.Box([(0, 1), (0, 2)]),
    "brick": rf.Box([(0, 1), (0, 2), (-1, 0)]),
    "disc": rf.Ball([0, 1], 1),
    "ball": rf.Ball([0, 0, 0], 1),
}


def uneven_plan(domain, degree, count=2, seed=0):
    blocks = domain.cubes()
    cuts = blocks.even_cuts(np.full(len(blocks.lengths), count))
    cuts += (cuts % 1 > 0) * np.random.default_rng(seed).uniform(-0.3, 0.3, len(cuts)) / count
    return SpectralPlan(domain, blocks, cuts, degree)


@pytest.fixture(params=DOMAINS)
def space(request):
    domain = DOMAINS[request.param]
    return Space(uneven_plan(domain, *[(6, 5), (5, 2), (3, 1)][domain.dim - 1]), WORLD)


def inflows(space, fluxes):
    ends = (np.bincount(end, fluxes, space.size) for end in (space.heads, space.tails))
    return np.subtract(*ends)


def mean_error(density, domain, exact):
    points = domain.sample(np.random.default_rng(0), 3000)
    return np.abs(density(points) - exact(points)).mean()


@pytest.mark.parametrize("degree", [2, 5, 12])
def test_the_tables_are_those_of_basix(degree):
    interval, places = basix.CellType.interval, np.linspace(0, 1, 7)
    element = basix.create_element(
        basix.ElementFamily.P, interval, degree, basix.LagrangeVariant.gll_warped
    )
    points, sort = lobatto.lobatto_rule(degree)[0], element.points[:, 0].argsort()
    assert points == pytest.approx(element.points[sort, 0], abs=1e-14)
    values = element.tabulate(0, places[:, None])[0, :, sort, 0].T
    assert lobatto.basis(degree, places) == pytest.approx(values, abs=1e-12)
    slopes = element.tabulate(1, points[:, None])[1, :, sort, 0].T
    assert lobatto.derivative_matrix(degree) == pytest.approx(slopes, abs=1e-10)


@pytest.mark.parametrize("seed", range(9))
def test_lifted_polynomials_are_nowhere_negative_and_keep_their_mass(seed):
    generator, dim, degree = np.random.default_rng(seed), 1 + seed % 3, 2 + seed // 2
    values = generator.random((20, (degree + 1) ** dim)) ** np.geomspace(0.01, 30, 20)[:, None]
    weights = np.tile(lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim), (20, 1))
    lifted = lobatto.without_dips(degree, dim, values, weights)
    dense = [lobatto.basis(degree, np.linspace(0, 1, 41))] * dim
    assert lobatto.along(dense, values).min() < -1e-3
    assert lobatto.along(dense, lifted).min() > -1e-13
    assert (weights * lifted).sum(axis=1) == pytest.approx((weights * values).sum(axis=1))
    assert np.array_equal(lifted[0], values[0])


def entropy(space, tau):
    return DiscreteEnergy(rf.GradientFlow(space.plan.domain, rf.Entropy(tau)), space)


def test_the_flux_is_the_weak_form(space):
    density, potential = np.random.default_rng(0).uniform(1, 2, (2, space.size))
    found, summed = np.ones(len(space.tails)), np.zeros(space.size)
    assert not HighOrderFlux(space, entropy(space, 0.3)).add(density, potential, found, 0.5, summed)

    degree, dim, elements = space.degree, space.dim, space.elements
    maps = jacobians(degree, space.points[elements])
    reference = lobatto.slopes(degree, dim, np.eye(elements.shape[1]))
    gradients = np.einsum("iqa,eqad->eiqd", reference, np.linalg.inv(maps))
    weights = lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim) * np.abs(np.linalg.det(maps))
    slopes = np.einsum("ei,eiqd->eqd", (potential + 0.3 * np.log(density))[elements], gradients)
    loads = np.einsum("eq,eqd,eiqd->ei", weights * density[elements], slopes, gradients)
    assert summed == pytest.approx(-space.assemble(loads), abs=1e-10)
    assert inflows(space, 2 * (found - 1)) == pytest.approx(summed, abs=1e-10)


def test_logarithms_and_shares():
    space = Space(uneven_plan(DOMAINS["line"], 4, 40), WORLD)
    flux, density = (
        HighOrderFlux(space, entropy(space, 1.0)),
        np.geomspace(1e-300, 1e300, space.size),
    )
    assert flux.chemical(density, 0 * density) == pytest.approx(np.log(density), rel=1e-15)

    density = np.random.default_rng(1).random(space.size) ** 2
    assert flux.add(density, 0 * density, np.zeros(len(space.tails)), 1.0)
    influences = lobatto.derivative_matrix(4).T ** 2 * lobatto.lobatto_rule(4)[1]
    own = density[space.elements]
    evenness = (SMOOTH * own * influences.sum(axis=1) / (own @ influences.T)).min(axis=1).clip(0, 1)
    assert evenness.min() < 0.1
    assert flux.smooth.ravel() == pytest.approx(evenness**2 * (3 - 2 * evenness))


@pytest.mark.parametrize("tau", [0, 0.01, 1])
def test_any_density_dissipates_and_empty_nodes_send_nothing(space, tau):
    generator = np.random.default_rng(1)
    scheme = Scheme(
        space, DiscreteEnergy(rf.GradientFlow(space.plan.domain, rf.Entropy(tau)), space)
    )
    for power in np.geomspace(0.1, 10, 8):
        density = generator.random(space.size) ** power * (generator.random(space.size) < 0.99)
        potential = space.points @ generator.normal(size=space.dim)
        rates = inflows(space, scheme(density, potential))
        assert rates[density == 0].min(initial=0) >= 0
        assert rates @ (potential + tau * np.log(density + 1e-300)) < 0


def test_the_linearisation_is_exact_and_the_stiffness_bounds_it(space):
    energy = rf.Entropy(0.1) + rf.PorousMedium(3, 0.1) + rf.Interaction("x*xp")
    scheme = Scheme(space, DiscreteEnergy(rf.GradientFlow(space.plan.domain, energy), space))
    density, change = np.exp(space.points[:, 0] / 2), np.random.default_rng(5).random(space.size)
    ahead, behind = (scheme.state(density + nudge * change).flux for nudge in (1e-6, -1e-6))
    state = scheme.state(density)
    jacobian, wanted = scheme.linearised(density, state.potential, 1.0), (ahead - behind) / 2e-6
    assert jacobian.flux_change(change) == pytest.approx(wanted, abs=1e-6 * np.abs(wanted).max())
    for _ in range(200):
        change = inflows(space, jacobian.flux_change(change / np.abs(change).max())) / space.volumes
    assert np.abs(change).max() <= scheme.rates(state)[0] <= 3 * np.abs(change).max()


def test_exponential_weights():
    sizes, weights = np.geomspace(0.05, 1e6, 60), np.empty((6, 60))
    exponential._find_weights(sizes / 2, 2.0, weights)
    for row, z in ((1, -sizes / 2), (3, -sizes)):
        assert weights[row] == pytest.approx(np.expm1(z) / z, rel=1e-12)
        assert weights[row + 1] == pytest.approx((np.expm1(z) - z) / z**2, rel=1e-11)
    assert weights[5] == pytest.approx((np.expm1(z) - z - z**2 / 2) / z**3, rel=1e-10)


def test_exponential_steps_have_fourth_order():
    flow = rf.GradientFlow(DOMAINS["oblong"], rf.Entropy(0.01) + rf.PorousMedium(2, 0.002))
    space, ends = Space(uneven_plan(flow.domain, 3), WORLD), []
    scheme = Scheme(space, DiscreteEnergy(flow, space))
    stepper = exponential.ExponentialStepper(scheme, Mover(space))
    for count in (8, 16, 32):
        state = scheme.state(2 + np.cos(np.pi * space.points[:, 0]))
        assert stepper.prepare(state, 0)
        for _ in range(count):
            state = stepper.attempt(state, 1 / count)[0]
        ends.append(state.density)
    assert order(np.abs(np.diff(ends, axis=0)).max(axis=1)) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("name", DOMAINS)
def test_gaps_between_meshes(name):
    domain = DOMAINS[name]
    plans = uneven_plan(domain, 4, 2), uneven_plan(domain, 5, 3, seed=1)
    old, new = (plan.build().points - domain.bounds[:, 0] for plan in plans)
    exact = 0.1 * domain.measure * domain.extents[0] / 2
    assert l1_gap(*plans)(1 + old[:, 0], 1 + 1.1 * new[:, 0]) == pytest.approx(exact, rel=1e-4)


def test_the_sliced_gap_of_a_shift_is_its_length():
    plans = [MeshPlan(rf.Box([(-1, 1)] * 2), h) for h in (0.05, 0.03)]
    old, new = (plan.build().points for plan in plans)
    bells = [np.exp(-20 * radius(at) ** 2) * 20 / np.pi for at in (old, new - [0.1, -0.1])]
    assert sliced_gap(*plans)(*bells) == pytest.approx(0.1 * np.sqrt(2), rel=1e-3)


@pytest.mark.parametrize(("dim", "degree", "bound"), [(2, 4, 1e-6), (2, 5, 1e-7), (3, 4, 1e-5)])
def test_order_on_unstructured_meshes(tmp_path, dim, degree, bound):
    """Drift and diffusion that keep e^(−V) + e^(−x/2) times a cosine's shape, on skewed cells."""
    from mesh_makers import unstructured_cube, unstructured_square

    make = unstructured_square if dim == 2 else unstructured_cube
    domain, t = rf.Mesh(make(tmp_path / "mesh.msh", 0.5 if dim == 2 else 2)), 0.02
    flow = rf.GradientFlow(domain, rf.Entropy(1) + rf.Potential("x"))

    def exact(t):
        def density(x):
            wave = np.pi * np.cos(np.pi * x[:, 0]) - np.sin(np.pi * x[:, 0]) / 2
            decay = np.exp(-(2 * np.pi**2 + 1 / 4) * t - x[:, 0] / 2) * np.cos(np.pi * x[:, 1])
            return np.exp(-x[:, 0]) + wave * decay / 8

        return density

    errors, widest = [], domain.cubes().lengths.max()
    for refine in (1, 2):
        result = solve(
            flow, lambda *x: exact(0)(np.column_stack(x)), [t], degree=degree,
            h=widest / refine, step_tolerance=bound / 10,
        )  # fmt: skip
        errors.append(mean_error(result.density(), domain, exact(t)))
    assert errors[-1] < bound
    assert order(errors) > degree + 0.5


def test_order_on_a_disc_with_its_curved_wall():
    wave, disc = jn_zeros(1, 1)[0], rf.Ball([0, 0], 1)
    flow, errors = rf.GradientFlow(disc, rf.Entropy(0.1)), []
    for h in (0.28, 0.14):
        result = solve(
            flow,
            lambda x, y: 1 + j0(wave * np.hypot(x, y)),
            [0.1],
            h=h,
            degree=4,
            step_tolerance=1e-8,
        )
        decayed = lambda x: 1 + np.exp(-0.01 * wave**2) * j0(wave * radius(x))  # noqa: E731
        errors.append(mean_error(result.density(), disc, decayed))
    assert errors[-1] < 1e-6
    assert order(errors) > 4.5


@pytest.mark.parametrize("tau", [1, 0.02])
@pytest.mark.parametrize("name", ["oblong", "disc", "brick"])
def test_a_gibbs_state_is_kept_to_round_off(name, tau):
    potential = "x + y**2/2 + sin(3*x*y)/4"
    flow = rf.GradientFlow(DOMAINS[name], rf.Entropy(tau) + rf.Potential(potential))
    h = 0.1 if name == "oblong" else 0.5  # on wider elements, its start would be averaged
    result = solve(flow, f"exp(-({potential})/{tau})", [1, 10], h=h, degree=4)
    first, last = result.density(0).values, result.density().values
    assert np.abs(last - first).max() < 1e-12 * first.max()


def test_mass_slides_along_the_walls_of_skewed_elements(unstructured):
    flow = rf.GradientFlow(unstructured(2), rf.Potential("x + y/2"))
    columns = solve(flow, 1, [1], degree=4, step_tolerance=1e-2).diagnostics
    assert columns["mean_y"][1] == pytest.approx(1 / 8, abs=3e-3)
    assert columns["mean_x"][1] < 5e-3


def test_a_file_of_quadrilaterals_gets_the_default_tolerance(tmp_path):
    domain = rf.Mesh(four_quadrilaterals(tmp_path / "four.msh"))
    low, width = domain.bounds[0, 0], domain.extents[0]
    wave = lambda x: np.cos(np.pi * (x - low) / width)  # noqa: E731
    result = solve(rf.GradientFlow(domain, rf.Entropy(0.1)), lambda x, y: 1 + wave(x), [1])
    decay = np.exp(-0.1 * (np.pi / width) ** 2)
    error = mean_error(result.density(), domain, lambda x: 1 + decay * wave(x[:, 0]))
    assert error <= result.diagnostics["density_error"][1] <= 1e-3


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
def test_the_density_is_within_its_estimate_and_its_tolerance(tolerance):
    box = rf.Box([(-6, 6)] * 2)
    flow = rf.GradientFlow(box, rf.Entropy(1) + rf.Potential("r**2/2"))
    result = solve(flow, "exp(-r**2/1.5)", [0.3, 10], tolerance=tolerance, mass=1)
    for t, estimate in zip(result.times[1:], result.diagnostics["density_error"][1:], strict=True):
        variance = 1 - 0.25 * np.exp(-2 * t)
        bell = lambda x, v=variance: np.exp(-(radius(x) ** 2) / (2 * v)) / (2 * np.pi * v)  # noqa: E731
        assert box.measure * mean_error(result.density(t), box, bell) <= estimate <= tolerance


def test_the_density_tolerance_can_be_set_alone():
    flow = rf.GradientFlow(rf.Box([(-1, 1)] * 2), rf.PorousMedium(2))
    loose = solve(flow, "max(0.2 - r**2, 0)", [0.1], tolerance=1e-2, density_tolerance=0.1)
    assert 1e-3 < loose.diagnostics["density_error"][1] <= 0.1
    with pytest.raises(
        rf.ToleranceNotMet, match=r"density_tolerance 1e-05 .* in density at t = 0\.1"
    ):
        rf.solve(flow, "max(0.2 - r**2, 0)", [0.1], density_tolerance=1e-5, max_nodes=20_000)


@pytest.mark.parametrize("name", ["line", "disc"])
def test_the_reported_moments_are_those_of_the_lifted_density(name):
    flow, options = rf.GradientFlow(DOMAINS[name], rf.PorousMedium(2)), {"h": 0.4, "degree": 5}
    result = solve(flow, "max(0.6 - x, 0)", [0.05], step_tolerance=1e-2, **options)
    density, (points, weights) = (
        result.density(),
        flow.domain.quadrature(400 if name == "disc" else 40_000),
    )
    nodal = density.mesh.nodal_volumes * density.values @ density.points[:, 0] / density.mass
    integral = weights * density(points) @ points[:, 0] / density.mass
    assert abs(result.diagnostics["mean_x"][1] - integral) < 0.1 * abs(nodal - integral)


def test_a_vacuum_stays_empty_and_no_point_is_negative():
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), rf.PorousMedium(2))
    density = solve(
        flow, "max(0.1 - r**2, 0)", [0.1], h=0.15, degree=4, step_tolerance=1e-2
    ).density()
    points = flow.domain.sample(np.random.default_rng(0), 5000)
    assert density.mesh.interpolate(density.values, points).min() < 0
    assert density.mesh.evaluate(density.polynomials, *density.mesh.find(points)[:2]).min() > -1e-15
    assert density(points[radius(points) > 0.8]).max() < 1e-50


@pytest.mark.parametrize("name", ["line", "oblong", "disc"])
def test_all_three_kinds_of_step_agree(name):
    energy = rf.Entropy(0.05) + rf.PorousMedium(2, 0.05) + rf.Interaction("exp(-4*r**2)/3")
    flow, options = rf.GradientFlow(DOMAINS[name], energy), {"h": 0.5, "degree": 4}
    auto, *others = (
        solve(flow, "2 + cos(pi*x)", [0.05], method=method, step_tolerance=1e-4, **options)
        for method in ("auto", "explicit", "implicit")
    )
    assert (auto.meshes[0]["exponential_steps"] > 0) == flow.domain.is_box
    for other in others:
        assert other.density().values == pytest.approx(auto.density().values, abs=1e-4)


def test_rest_is_free_and_a_slow_escape_is_no_rest():
    wells = rf.Entropy(0.015) + rf.Potential("4*(x**2 - 1/4)**2")
    result = solve(
        rf.GradientFlow(rf.Box([(-1, 1)]), wells),
        "exp(-50*(x - 0.5)**2)",
        [1e9],
        h=0.1,
        degree=6,
        step_tolerance=1e-3,
    )
    assert abs(result.diagnostics["mean_x"][1]) < 1e-3
    flow = rf.GradientFlow(rf.Box([(-3, 3)]), rf.Entropy(0.5) + rf.Potential("x**2/2"))
    assert (
        solve(flow, "exp(-(x - 1)**2)", [1, 1e12], h=1, degree=6, step_tolerance=1e-3).meshes[0][
            "steps"
        ]
        < 1000
    )


@pytest.mark.parametrize("degree", [0, 2.5, 13])
def test_a_bad_degree_is_refused(degree):
    with pytest.raises(rf.InputError, match="degree must be"):
        rf.solve(rf.GradientFlow(DOMAINS["line"], rf.Entropy(1)), 1, [1], h=0.5, degree=degree)
