"""Meshes that change during a run."""

import json
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI
from scipy.special import eval_legendre
from solving import l1_error, resumed, run_script, solve

import rhoflow as rf
from rhoflow.fem.accuracy.comparison import l1_gap
from rhoflow.fem.accuracy.indicator import Indicator
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.high_order import SMOOTH, tables
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.edge_blocks import net_inflows
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import SpectralPlan
from rhoflow.fem.space.transfer import transferred
from rhoflow.mesh import lobatto

SQUARE, CUBE, DISC = rf.Box([(-1, 1)] * 2), rf.Box([(-1, 1)] * 3), rf.Ball([0, 0], 1)
WIDE = rf.Box([(-1.6, 1.6)] * 2)
DOMAINS = [(SQUARE, 2), (SQUARE, 5), (CUBE, 2), (CUBE, 3), (DISC, 3), (rf.Ball([0, 0, 0], 1), 2)]


def even(domain, degree, across=2):
    blocks = domain.cubes()
    return SpectralPlan(
        domain, blocks, blocks.even_cuts(np.full(len(blocks.lengths), across)), degree
    )


def halved_at_random(plan, seed, rounds=2):
    generator = np.random.default_rng(seed)
    for _ in range(rounds):
        forest = plan.forest
        chosen = np.isin(range(len(forest.levels)), generator.choice(len(forest.levels), 2))
        shifts = generator.normal(size=forest.leaves[:, 2:].shape)
        plan = replace(plan, leaves=forest.refined(forest.levels + chosen, shifts / 3).leaves)
    return plan


def cut_at_random(plan, seed):
    generator, families = np.random.default_rng(seed), len(plan.blocks.lengths)
    inner = np.arange(families)[:, None] + generator.uniform(0.1, 0.9, (families, 2))
    return replace(plan, cuts=np.sort(np.r_[: families + 1, inner.ravel()]))


def space_of(plan):
    return Space(plan, MPI.COMM_SELF, needs_walls=False)


def barenblatt(m):
    rate = 1 / (2 * m)
    height = rate * (m - 1) / (2 * m)

    def exact(points, t):
        inside = 1 - (points**2).sum(axis=1) / (1 + t) ** (2 * rate)
        return (height * inside.clip(0)) ** (1 / (m - 1)) / (1 + t) ** (2 * rate)

    return f"max({height}*(1 - r**2), 0)**{1 / (m - 1)}", exact


def relative_error(density, exact, domain):
    points, weights = domain.quadrature(200)
    return weights @ np.abs(density(points) - exact(points)) / (weights @ exact(points))


@pytest.mark.parametrize(("domain", "degree"), DOMAINS, ids=repr)
def test_a_forest_fills_its_domain_and_its_polynomials_are_continuous(domain, degree):
    plan = halved_at_random(even(domain, degree), degree)
    mesh, space = plan.build(), space_of(plan)
    assert space.volumes.min() > 0
    assert space.volumes.sum() == pytest.approx(
        domain.measure, rel=1e-12 if domain.is_box else 3e-3
    )
    values = space.completed(np.random.default_rng(0).random(space.size))
    hung = slice(space.size, space.size + 40)
    for nudge in np.random.default_rng(1).normal(size=(3, domain.dim)):
        beside = mesh.interpolate(values, mesh.points[hung] + 1e-9 * nudge)
        assert beside == pytest.approx(values[hung], abs=1e-5)


@pytest.mark.parametrize(("domain", "degree"), DOMAINS, ids=repr)
def test_fluxes_on_a_forest_dissipate_and_keep_a_gibbs_state(domain, degree):
    space = space_of(halved_at_random(even(domain, degree), 3))
    flow = rf.GradientFlow(domain, rf.Entropy(1) + rf.Potential("sin(x + 2*y)/2"))
    scheme = Scheme(space, DiscreteEnergy(flow, space))
    gibbs = np.exp(-np.sin(space.points[:, :2] @ [1, 2]) / 2)
    assert np.abs(scheme.state(gibbs).flux).max() < 1e-12
    for power in 0.2, 3, 30:
        state = scheme.state(np.random.default_rng(0).random(space.size) ** power)
        gains = net_inflows(space.graph, state.flux, space.size)
        assert gains @ scheme.energy.chemical(state.density, state.potential) < 0
        assert np.abs(gains[space.size :]).sum() + abs(gains.sum()) < 1e-12 * np.abs(gains).sum()


@pytest.mark.parametrize("domain", [SQUARE, CUBE], ids=repr)
def test_the_weak_form_is_exact_across_hanging_nodes(domain):
    """With ρ = 1 and μ = x³y, the gains weighed with φ = xy² are −∫∇μ·∇φ."""
    space = space_of(halved_at_random(even(domain, 5), 1))
    flow = rf.GradientFlow(domain, rf.Potential("x**3*y + x*y**2"))
    scheme, (x, y) = Scheme(space, DiscreteEnergy(flow, space)), space.points.T[:2]
    gains = net_inflows(space.graph, scheme.state(np.ones(space.size)).flux, space.size)
    assert gains @ (x * y**2) == pytest.approx(-(1 / 5 + 4 / 9) * domain.measure, rel=1e-12)


@pytest.mark.parametrize(("domain", "degree"), DOMAINS, ids=repr)
@pytest.mark.parametrize("changed", [halved_at_random, cut_at_random])
def test_moving_a_density_keeps_its_mass_and_sign(domain, degree, changed):
    old, new = (space_of(changed(even(domain, degree), seed)) for seed in (1, 2))
    squares = (old.points**2).sum(axis=1)
    noise = np.random.default_rng(0).random(old.size) ** 8
    for density in noise, (0.5 - squares).clip(0), np.exp(-30 * squares):
        moved = transferred(old, density, new)
        assert moved.min() >= 0
        assert new.integrate(moved) == pytest.approx(old.integrate(density), rel=1e-13)
    assert moved.min() > 0 or old.hanging
    if domain.is_box:
        before, after = (3 + at[:, 0] ** 2 * at[:, 1] ** degree for at in (old.points, new.points))
        assert transferred(old, before, new) == pytest.approx(after, rel=1e-10)
        gap = l1_gap(old.plan, new.plan)(old.completed(before), new.completed(after + 1))
        assert gap == pytest.approx(domain.measure)


@pytest.mark.parametrize("degree", [2, 3, 6])
def test_the_indicator_against_numpy(degree):
    space = space_of(even(SQUARE, degree, 3))
    values = np.random.default_rng(degree).random(space.size) ** 2
    places, weights = lobatto.lobatto_rule(degree)
    squares, pair = values[space.elements].reshape(9, degree + 1, degree + 1), 1 + (degree > 3)
    lines = np.stack([squares.mT, squares], axis=1)
    basis = eval_legendre(np.arange(degree + 1), 2 * places[:, None] - 1)
    modes = np.abs(lines @ np.linalg.inv(basis).T) / np.sqrt(2 * np.arange(degree + 1) + 1)
    high, low = (modes[..., ::-1][..., k : k + pair].sum(axis=3) @ weights for k in (0, pair))
    decays = np.minimum(high / (low if pair > 1 else low.max(axis=1, keepdims=True)), 1) ** (
        1 / pair
    )
    evenness = np.minimum(SMOOTH * lines / (lines @ tables(degree)[2].T), 1).min(axis=3)
    shares = (places[1:-1] - places[:-2]) / (places[2:] - places[:-2])
    bends = np.abs((1 - shares) * lines[..., :-2] + shares * lines[..., 2:] - lines[..., 1:-1])
    rough = (bends @ weights[1:-1] / 6 * (1 - evenness**2 * (3 - 2 * evenness))) @ weights
    found = Indicator(space).shortfalls(values, values) * 9 / 4
    assert found[0] == pytest.approx(high * decays + rough)
    assert found[2] == pytest.approx(rough)


def test_a_front_takes_a_fraction_of_an_even_mesh():
    start, exact = barenblatt(3)
    flow = rf.GradientFlow(WIDE, rf.PorousMedium(3))
    result = solve(flow, start, [0.5, 3], tolerance=5e-3)
    errors = [
        relative_error(result.density(t), lambda at, t=t: exact(at, t), WIDE) for t in (0.5, 3)
    ]
    assert (errors <= result.diagnostics["density_error"][1:]).all()
    last = result.meshes[-1]
    assert last["mesh_changes"] > 1 and last["mass_drift"] < 1e-12 and last["lowest_density"] >= 0
    assert last["remeshing_energy_rise"] < 5e-3 * result.diagnostics["free_energy"][0]
    assert result.density(0.5).values.min() >= 0
    assert result.density(0.5).mass == pytest.approx(result.diagnostics["mass"][0], rel=1e-12)
    as_large = rf.solve(
        flow, start, [3], h=6.4 / last["nodes"] ** 0.5, degree=2, step_tolerance=1e-3
    )
    assert relative_error(as_large.density(), lambda at: exact(at, 3), WIDE) > 2 * errors[-1]


def test_a_narrow_start_spreads_onto_a_coarser_mesh():
    flow = rf.GradientFlow(rf.Box([(-5, 5)] * 2), rf.Entropy(1) + rf.Potential("r**2/2"))
    result = solve(flow, "exp(-r**2/0.0018)", [0.4], mass=1)
    variance = 1 - (1 - 0.03**2) * np.exp(-0.8)
    assert result.diagnostics["variance"][1] == pytest.approx(2 * variance, rel=1e-3)
    assert result.density().mesh.node_count < result.density(0).mesh.node_count / 1.5
    points = result.density(0).points
    assert result.drift_potential(0) == pytest.approx((points**2).sum(axis=1) / 2)


def test_a_narrow_peak_carries_its_mesh_along():
    flow = rf.GradientFlow(rf.Box([(0, 10)]), rf.Entropy(1e-3) + rf.Potential("(x - 5)**2/2"))
    result = solve(flow, "exp(-500*(x - 1)**2)", [1], mass=1, tolerance=1e-2)
    mean = 5 - 4 / np.e

    def exact(at):
        return np.exp(-500 * (at[:, 0] - mean) ** 2) * (500 / np.pi) ** 0.5

    assert l1_error(result.density(), exact) < 1e-2
    assert np.mean(np.abs(result.density().points - mean) < 0.5) > 0.3


def test_species_share_a_mesh_that_follows_both():
    start, exact = barenblatt(2)
    pair = rf.System(WIDE, {"a": rf.PorousMedium(2), "b": rf.PorousMedium(2, 0.25)})
    result = rf.solve(pair, start, [2], tolerance=3e-3)
    assert result["a"].meshes[-1]["degree"] == 2 and result["a"].meshes[-1]["mesh_changes"]
    for name, t in ("a", 2), ("b", 0.5):
        assert relative_error(result[name].density(), lambda at, t=t: exact(at, t), WIDE) < 3e-3


@pytest.mark.parametrize(
    ("problem", "start"),
    [
        (rf.GradientFlow(WIDE, rf.PorousMedium(3)), barenblatt(3)[0]),
        (rf.System(rf.Box([(-3, 3)]), {"a": rf.Entropy(1), "b": rf.Entropy(2)}), "exp(-1e4*x**2)"),
    ],
    ids=["front", "species"],
)
def test_a_resumed_run_takes_the_same_meshes(problem, start):
    arguments = problem, start, [0.05, 0.3]
    whole, (result, journal) = (
        rf.solve(*arguments, tolerance=1e-2),
        resumed(19, *arguments, tolerance=1e-2),
    )
    if isinstance(problem, rf.System):
        whole, result = whole["b"], result["b"]
    assert journal.calls > 38 and result.meshes[-1]["mesh_changes"]
    for t in whole.times:
        assert np.array_equal(whole.density(t).values, result.density(t).values)


def test_ranks_follow_a_front_alike(tmp_path):
    script = """
        import json
        import rhoflow as rf
        from mpi4py import MPI

        found = []
        for domain in rf.Box([(-1.5, 1.5)] * 2), rf.Ball([0, 0], 1.5):
            flow = rf.GradientFlow(domain, rf.PorousMedium(3) + rf.Potential("x/5"))
            is_mine = MPI.COMM_WORLD.rank == len(found)
            for comm in [MPI.COMM_WORLD] + [MPI.COMM_SELF] * is_mine:
                pde = rf.solve(flow, "max(1 - r**2, 0)**0.5", [0.05], tolerance=1e-2, comm=comm)
                density = pde.density()
                row = [repr(domain), pde.meshes[-1]["degree"], density.mass, density.spread]
                print(json.dumps([*row, pde.meshes[-1]["nodes"]]) + "\\n", end="")
            found.append(domain)
    """
    done = run_script(tmp_path, 2, script)
    rows = sorted(map(json.loads, done.stdout.splitlines()))
    assert len(rows) == 6, done.stderr
    for row in rows:
        first = next(each for each in rows if each[0] == row[0])
        assert row[1] == 2 and row[2:] == pytest.approx(first[2:], rel=1e-6)


@pytest.mark.parametrize("offset", [0, 1e-3])
def test_an_unstable_flow_is_named_unless_its_start_decides(offset):
    energy = rf.Entropy(0.2) + rf.Potential("x**4/4 - x**2/2") + rf.Interaction("r**2/2")
    arguments = rf.GradientFlow(rf.Box([(-3, 3)]), energy), f"exp(-(x - {offset})**2)", [2, 200]
    if offset:
        assert rf.solve(*arguments, mass=1).diagnostics["mean_x"][2] == pytest.approx(0.85148, 1e-3)
        return
    with pytest.raises(
        rf.ToleranceNotMet, match=r"after t = \d+, because the flow is unstable"
    ) as info:
        rf.solve(*arguments, mass=1)
    columns = info.value.solution.diagnostics
    assert abs(columns["mean_x"][1]) < columns["mean_x_error"][1] < 1e-3
    assert np.isnan(columns["mean_x_error"][2])
