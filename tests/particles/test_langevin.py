import mesh_makers
import numpy as np
import pytest
from scipy import stats

import rhoflow as rf
from rhoflow.model.kernels import RadialKernel
from rhoflow.particles.langevin.forces import RadialForces
from rhoflow.particles.langevin.grid_sums import GridSums

UNIT_SQUARE, WIDE = rf.Box([(0, 1)] * 2), rf.Ball([0, 0], 6)


def test_ornstein_uhlenbeck():
    flow = rf.GradientFlow(rf.Box([(-6, 6)] * 4), rf.Entropy(0.5) + rf.Potential("r**2"))
    start = "exp(-50*((x1 - 1)**2 + x2**2 + x3**2 + x4**2))"
    points = rf.langevin(flow, start, save=[0.5], particles=5000, step=5e-3).particles()
    points[:, 0] -= np.exp(-1)
    law = stats.norm(0, np.sqrt(0.25 + (0.01 - 0.25) * np.exp(-2)))
    assert stats.kstest(points.ravel(), law.cdf).pvalue > 1e-3


def test_gibbs_state_between_walls():
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1) + rf.Potential("x"))
    runs = rf.langevin(flow, "1", save=np.linspace(0.5, 3, 11), particles=5000, step=2e-3)
    assert runs.positions[1:].mean() == pytest.approx(0.418023, abs=4e-3)


@pytest.mark.parametrize("shape", ["ball", "annulus", "clockwise_l_shape", "unstructured_cube"])
def test_gibbs_state_on_any_domain(shape, tmp_path):
    if shape == "ball":
        domain = rf.Ball([0, 0, 0], 1)
    else:
        options = {"ElementOrder": 2} if shape == "annulus" else {}
        domain = rf.Mesh(getattr(mesh_makers, shape)(tmp_path / "mesh.msh", **options))
    flow = rf.GradientFlow(domain, rf.Entropy(1) + rf.Potential("x + y/2"))
    points = rf.langevin(flow, "1", save=[3], particles=4000, step=1e-2).particles()
    assert domain.contains(points).all()
    uniform = domain.sample(np.random.default_rng(0), 40_000)
    weights = np.exp(-uniform[:, 0] - uniform[:, 1] / 2)
    gibbs = uniform[np.random.default_rng(1).random(40_000) < weights / weights.max()]
    for statistic in lambda p: p[:, 0], lambda p: p[:, 1], lambda p: (p**2).sum(axis=1):
        assert stats.ks_2samp(statistic(points), statistic(gibbs)).pvalue > 1e-3


def test_no_particle_jumps_a_gap(tmp_path):
    corners = np.array([(0, 0), (1, 0), (0, 1), (1.001, 0.001), (1.001, 1.001), (0.001, 1.001)])
    path = mesh_makers.write_cells(tmp_path / "two.msh", corners, triangle=[[0, 1, 2], [3, 4, 5]])
    flow = rf.GradientFlow(rf.Mesh(path), rf.Entropy(1))
    points = rf.langevin(flow, "x + y < 1", save=[1], particles=2000, step=0.1).particles()
    assert points.sum(axis=1).max() <= 1
    assert points.mean(axis=0) == pytest.approx([1 / 3, 1 / 3], abs=0.02)


@pytest.mark.parametrize("is_mesh", [False, True])
def test_sliding_along_a_wall(is_mesh, tmp_path):
    domain = (
        rf.Mesh(mesh_makers.unstructured_square(tmp_path / "m.msh")) if is_mesh else UNIT_SQUARE
    )
    flow = rf.GradientFlow(domain, rf.Potential("x + y/2 + 0*sqrt(x)"))  # NaN beyond the wall
    runs = rf.langevin(flow, "1", save=[1], particles=500, step=0.01)
    assert runs.particles() == pytest.approx((runs.particles(0) - [1, 0.5]).clip(0), abs=1e-6)


def test_pair_forces_against_numpy():
    points = WIDE.sample(np.random.default_rng(0), 201)
    points[1], points[3] = points[0], points[2] + 1e-5
    offsets = points[:, None] - points
    squares = (offsets**2).sum(axis=2)
    factors = 1 - 1 / np.where(squares > 0, squares, 1) - 2 * np.exp(-squares)
    kernels = [RadialKernel(formula, WIDE) for formula in ("r**2/2 - log(r)", "exp(-r**2)")]
    expected = (factors[..., None] * offsets).sum(axis=1)
    assert RadialForces(kernels, np.inf)(points) == pytest.approx(expected, rel=1e-5, abs=1e-3)


@pytest.mark.parametrize("dim", [1, 2])
def test_singular_repulsion(dim):
    flow = rf.GradientFlow(rf.Ball([0] * dim, 6), rf.Interaction("r**2/2 - log(r)"))
    runs = rf.langevin(flow, "r < 0.5", save=[0.3, 1, 4], particles=300, step=4e-3, mass=1)
    variance = runs.positions[:, 0].var(axis=1).sum(axis=1)
    assert variance == pytest.approx(0.5 + (variance[0] - 0.5) * np.exp(-2 * runs.times), rel=0.015)


def test_keller_segel_takes_its_mass_from_the_start():
    flow = rf.GradientFlow(WIDE, rf.Entropy(1) + rf.Interaction("log(r)/(2*pi)"))
    runs = rf.langevin(flow, "8*exp(-2*r**2)", save=[0.2], particles=400, step=2e-3, replicas=12)
    growth = np.diff((runs.positions**2).sum(axis=3).mean(axis=(1, 2)))
    assert growth == pytest.approx(0.2 * 4 * (1 - 0.5), rel=0.08)  # the mass is 4π


def test_a_general_kernel_equals_its_radial_form():
    results = [
        rf.langevin(
            rf.GradientFlow(UNIT_SQUARE, rf.Entropy(0.01) + rf.Interaction(kernel)),
            "1 + x",
            save=[0.2],
            particles=60,
            step=0.01,
        ).particles()
        for kernel in ("exp(-4*r**2)", "exp(-4*(x - xp)**2 - 4*(y - yp)**2)")
    ]
    assert results[0] == pytest.approx(results[1], abs=2e-5)


@pytest.mark.parametrize(
    ("flow", "particles", "fault"),
    [
        (rf.GradientFlow(UNIT_SQUARE, rf.PorousMedium()), 9, "porous-medium"),
        (rf.BumpNetwork(UNIT_SQUARE, "1", delta=0.1), 9, "sgd"),
        (rf.BumpNetwork(UNIT_SQUARE, "1", delta=0.1).flow, 9, "sgd"),
        (rf.GradientFlow(UNIT_SQUARE, rf.Interaction("r")), 10**6, "all pairs"),
        (rf.GradientFlow(UNIT_SQUARE, rf.Entropy()), 0, "particles must be"),
    ],
)
def test_refusals(flow, particles, fault):
    with pytest.raises(rf.InputError, match=fault):
        rf.langevin(flow, "1", save=[1], particles=particles, step=0.1)


@pytest.mark.parametrize("case", ["network", "limit", "swarm", "mesh"])
def test_nonlinear_dynamics_has_the_law_of_its_pde(case, tmp_path):
    line, options = rf.Box([(-1, 1)]), {"h": 0.02}
    if case == "swarm":
        energy = rf.Entropy(0.05) + rf.Interaction("r**2/2") + rf.Potential("x/2")
        problem, options = rf.GradientFlow(rf.Ball([0, 0], 1), energy), {"h": 0.06}
    elif case == "mesh":
        mesh = rf.Mesh(mesh_makers.clockwise_l_shape(tmp_path / "mesh.msh", h=0.08))
        problem = rf.GradientFlow(mesh, rf.Entropy(0.2) + rf.Potential("-x - y/2"))
        options = {"degree": 1}
    else:
        problem = rf.BumpNetwork(line, "1 - exp(x - 1)", delta=0.2 * (case == "network"), tau=0.05)
    pde = rf.solve(problem, "exp(-4.5*r**2)", save=np.linspace(0, 1, 21) ** 2, **options)
    runs = rf.nonlinear_dynamics(pde, particles=3000, step=5e-3, save=[0.25, 1])
    for t in runs.times:
        expected = pde.density(t).sample(np.random.default_rng(0), 30_000)
        for axis in range(expected.shape[1]):
            assert stats.ks_2samp(runs.particles(t)[:, axis], expected[:, axis]).pvalue > 1e-3
    with pytest.raises(rf.InputError, match="last time"):
        rf.nonlinear_dynamics(pde, particles=9, step=0.1, save=[2])


@pytest.mark.parametrize("domain", [rf.Box([(-1, 1)] * 2), rf.Ball([0, 0], 1)])
def test_nonlinear_dynamics_feels_the_drift_of_high_order(domain):
    """Under V = (x⁴ + y⁴)/4, each coordinate follows x' = −x³."""
    flow = rf.GradientFlow(domain, rf.PorousMedium(2, 1e-12) + rf.Potential("(x**4 + y**4)/4"))
    pde = rf.solve(flow, 1, save=[0.01], h=1, degree=8)
    start, end = rf.nonlinear_dynamics(pde, particles=300, step=0.01).positions[:, 0]
    assert (start - end) / 0.01 == pytest.approx(start**3, abs=2e-4)


def sums_over_pairs(points, profile, slope):
    gaps = points[:, None] - points
    r = np.linalg.norm(gaps, axis=2)
    return profile(r).sum(axis=1), (gaps * (slope(r) / r.clip(1e-99))[..., None]).sum(axis=1)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize(
    ("profile", "slope"),
    [
        (lambda r: np.exp(-8 * r**2), lambda r: -16 * r * np.exp(-8 * r**2)),
        (lambda r: r**4 / 4 - r**2 / 2, lambda r: r**3 - r),
        (lambda r: np.sqrt(r**2 + 0.25), lambda r: r / np.sqrt(r**2 + 0.25)),
    ],
)
def test_sums_on_a_grid_match_those_over_pairs(dim, profile, slope):
    points = np.random.default_rng(dim).random((300, dim)) * [1, 0.5, 0.8][:dim]
    found = GridSums(profile, dim**0.5, dim)(points)
    for grid, pairs in zip(found, sums_over_pairs(points, profile, slope), strict=True):
        assert np.abs(grid - pairs).max() < 1e-4 * np.abs(pairs).max()


@pytest.mark.parametrize("periodic", [False, [True, False], True], ids=str)
def test_a_short_range_kernel_does_not_reach_round_the_grid(periodic):
    box = rf.Box([(0, 4), (0, 3)], periodic=periodic)
    points = np.r_[box.sample(np.random.default_rng(0), 400), [[0, 0], [3.99, 0], [0, 2.99]]]
    gaps = box.periods.shortest(points[:, None] - points)
    bells = np.exp(-12 * (gaps**2).sum(axis=2))
    values, slopes = GridSums(lambda r: 5 + np.exp(-12 * r**2), 5, 2, box.periods)(points)
    assert values == pytest.approx((5 + bells).sum(axis=1), abs=1e-4)
    assert slopes == pytest.approx(-24 * (gaps * bells[..., None]).sum(axis=1), abs=1e-3)


@pytest.mark.parametrize(
    "kernel", ["r", "r**2/2 - log(r)", "exp(-r)", "r**2 + exp(-1e8*r**2)", "max(1 - r, 0)**2"]
)
def test_no_grid_is_used_for_a_rough_kernel(kernel):
    assert GridSums(RadialKernel(kernel, UNIT_SQUARE), 2**0.5, 2).spacing is None


@pytest.mark.parametrize(
    ("count", "kernel", "batch"),
    [(300_000, "r**2/2", None), (50, "(x - xp)**2/2 + (y - yp)**2/2", None), (400, "r**2/2", 20)],
)
def test_a_quadratic_interaction_contracts_a_cloud_and_reports_its_energy(count, kernel, batch):
    flow = rf.GradientFlow(WIDE, rf.Interaction(kernel) + rf.Potential("x/100"))
    points = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    runs = rf.langevin(
        flow, rf.Cloud(points), [0.1], particles=count, step=0.05, mass=2, batch=batch
    )
    assert runs.interaction_energy[:, 0] == pytest.approx(
        2 * points.var(axis=0).sum() * np.array([1, 0.9**4]), rel=1e-5
    )
    assert runs.potential_energy[0, 0] == pytest.approx(points[:, 0].mean() / 50)
