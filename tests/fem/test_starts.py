"""No peak, pixel or barrier of the data is missed."""

import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import rhoflow as rf
from rhoflow.fem.run.initial import InitialDensity
from rhoflow.fem.solve import first_mesh
from rhoflow.fem.space.graph import Space

ROOT = Path(__file__).parents[2]
SQUARE, DISC = rf.Box([(0, 1), (0, 1)]), rf.Ball([0, 0], 1)
PEAK = "exp(-((x - 0.3137)**2 + (y - 0.61)**2)/5e-7)/(pi*5e-7)"


def heat(domain):
    return rf.GradientFlow(domain, rf.Entropy(1))


def one_pixel():
    x, y = np.indices((257, 257)).reshape(2, -1)
    return np.column_stack([x / 256, y / 256, 1 + 256**2 * ((x == 77) & (y == 150))])


def scattered_peak():
    """A pyramid of mass 1, among rows that are far apart."""
    around = [0.3137, 0.61] + 1e-4 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    points = np.vstack(
        [around, np.random.default_rng(0).random((300, 2)), np.indices((2, 2)).reshape(2, -1).T]
    )
    return np.column_stack([points, 1 + 1.5e8 * (np.arange(len(points)) == 0)])


def first_plan(flow, start, degree=None):
    return first_mesh(flow, flow.start(start), None, degree, False, MPI.COMM_SELF)[0]


@pytest.mark.parametrize(
    ("start", "place"), [(f"1 + {PEAK}", 0.3137), (one_pixel(), 77 / 256)], ids=["formula", "pixel"]
)
def test_a_peak_beside_a_constant_diffuses(start, place):
    columns = rf.solve(heat(SQUARE), start, [0.01]).diagnostics
    waves = np.pi * np.arange(1, 60, 2)
    later = 0.5 - 2 * (np.cos(waves * place) * np.exp(-0.01 * waves**2) / waves**2).sum()
    assert columns["mass"] == pytest.approx(2, abs=1e-6)
    assert columns["mean_x"][0] == pytest.approx((0.5 + place) / 2, abs=1e-6)
    assert columns["mean_x"][1] == pytest.approx(later, abs=2e-4)


@pytest.mark.parametrize(
    ("domain", "start", "options"),
    [
        (SQUARE, f"1 + {PEAK}", {"h": 0.1}),
        (SQUARE, scattered_peak(), {"h": 0.25, "degree": 4}),
        (DISC, f"1/pi + {PEAK}", {"h": 0.4, "degree": 6}),
        (rf.Mesh(ROOT / "meshes/disc.msh"), f"1/pi + {PEAK}", {}),
        (rf.Box([(0, 1), (0, 1)], periodic=True), f"1 + {PEAK}", {"h": 0.25, "degree": 3}),
    ],
    ids=["linear", "scattered", "curved", "triangles", "periodic"],
)
def test_a_mesh_too_coarse_for_a_peak_holds_its_mass(domain, start, options):
    density = rf.solve(heat(domain), start, [1e-6], **options).density(0)
    is_near = np.linalg.norm(density.points - [0.3137, 0.61], axis=1) < 0.2
    excess = density.mesh.nodal_volumes * (density.values - 1 / domain.measure)
    assert density.values.min() >= 0
    assert excess[is_near].sum() == pytest.approx(1, abs=0.05)
    assert excess.sum() == pytest.approx(1, abs=5e-3)
    assert excess @ density.points == pytest.approx([0.3137, 0.61], abs=2e-3)


@pytest.mark.parametrize("start", [f"1 + {PEAK}", one_pixel(), scattered_peak()], ids=range(3))
def test_particles_are_drawn_from_a_peak(start):
    runs = rf.langevin(heat(SQUARE), start, [1e-6], particles=4000, step=1e-6)
    is_near = np.linalg.norm(runs.particles(t=0) - [0.31, 0.6], axis=-1) < 0.03
    assert is_near.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("dim", "width"), [(1, 1e-3), (2, 0.03)])
def test_ornstein_uhlenbeck_from_a_narrow_gaussian(dim, width):
    flow = rf.GradientFlow(rf.Box([(-5, 5)] * dim), rf.Entropy(1) + rf.Potential("r**2/2"))
    columns = rf.solve(flow, rf.Gaussian(0, width), [0.4]).diagnostics
    variances = np.array([width**2, 1 - (1 - width**2) * np.exp(-0.8)])
    energies = dim / 2 * (variances - np.log(2 * np.pi * np.e * variances))
    assert columns["variance"] == pytest.approx(dim * variances, rel=1e-3)
    assert columns["free_energy"] == pytest.approx(energies, abs=1e-3 * energies[0])


@pytest.mark.parametrize("kind", ["noise", "shape"])
def test_heat_from_an_image_follows_the_cosine_series(kind):
    centres, places = (np.arange(64) + 0.5) / 64, (np.arange(6400) + 0.5) / 6400
    pixels = 1.0 * (np.hypot(centres - 0.4, centres[:, None] - 0.55) < 0.3)
    if kind == "noise":
        pixels = np.random.default_rng(0).random((64, 64))
    waves, (points, weights) = np.pi * np.arange(40), SQUARE.quadrature(64)
    hats = np.array([np.interp(places, centres, row) for row in np.eye(64)])
    modes = hats @ np.cos(np.outer(places, waves)) / 6400 * np.where(waves > 0, 2, 1)
    modes *= np.exp(-0.005 * waves**2)
    along_x, along_y = (np.cos(np.outer(axis, waves)) @ modes.T for axis in points.T)
    exact = ((along_x @ pixels[::-1].T) * along_y).sum(axis=1)
    result = rf.solve(heat(SQUARE), pixels, [0.005])
    density = result.density()
    assert abs(density.mass - pixels.mean()) <= result.diagnostics["mass_error"][1] < 1e-9
    assert weights @ abs(density(points) - exact) < 1e-3 * pixels.mean()


def test_a_front_is_integrated_as_it_was_given():
    flow = rf.GradientFlow(rf.Box([(-2, 2), (-2, 2)]), rf.PorousMedium(4))
    columns = rf.solve(flow, "max(1 - r**2, 0)**(1/3)", [1e-6], h=1, degree=4).diagnostics
    found = [columns[name][0] for name in ("mass", "variance", "free_energy")]
    assert found == pytest.approx([0.75 * np.pi, 3 / 7, np.pi / 7], rel=1e-5)


def test_nodal_values_keep_the_moments_of_a_jump_and_those_of_a_smooth_start_are_its_own():
    flow = heat(rf.Box([(0, 1)]))
    space = Space(first_plan(flow, 1), MPI.COMM_SELF)
    x = space.points[:, 0]
    masses = space.volumes * InitialDensity(flow.start("0.23 < x < 0.61"), space).values
    assert masses.min() == 0
    for power in (1, 2, 3):
        assert masses @ x ** (power - 1) == pytest.approx((0.61**power - 0.23**power) / power, 1e-6)
    ratios = InitialDensity(flow.start("exp(-40*x**2)"), space).values / np.exp(-40 * x**2)
    assert np.ptp(ratios) < 1e-12


@pytest.mark.parametrize("kind", ["formula", "wall", "table", "target"])
def test_the_first_mesh_is_fine_across_a_barrier_and_nowhere_else(kind):
    x, y = np.meshgrid(np.linspace(0, 1, 10001), [0, 1])
    table = np.column_stack([x.ravel(), y.ravel(), (1 + x + 0.3 * (abs(x - 0.137) < 1e-5)).ravel()])
    sources = {
        "formula": "50*x + exp(-((x - 0.137)/5e-5)**2)",
        "wall": "y + (abs(x - 0.137) < 1e-4)",
    }
    flow = rf.GradientFlow(SQUARE, rf.Entropy(0.1) + rf.Potential(sources.get(kind, table)))
    if kind == "target":
        flow = rf.BumpNetwork(SQUARE, table, delta=0, tau=0.1).flow
    across, along = first_plan(flow, 1).build().axes
    assert (abs(across - 0.137) < 1e-4).sum() >= 3
    assert len(across) < 250
    assert len(along) == len(first_plan(heat(SQUARE), 1).build().axes[1])


def test_moving_nodes_find_a_peak():
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Potential("x"))
    columns = rf.solve(flow, "1 + exp(-(x - 0.3137)**2/5e-15)/sqrt(pi*5e-15)", [1e-3]).diagnostics
    assert [columns["mass"][0], columns["mean_x"][0]] == pytest.approx([2, 0.8137 / 2], 1e-4)


def test_a_target_is_scaled_by_an_integral_that_counts_its_peak():
    assert rf.BumpNetwork(SQUARE, f"1 + {PEAK}", delta=0).target_scale == pytest.approx(2, 1e-6)


def test_a_barrier_too_thin_to_follow_is_refused():
    flow = rf.GradientFlow(SQUARE, rf.Entropy(0.1) + rf.Potential("abs(x - y) < 2e-4"))
    with pytest.raises(rf.InputError, match="potential has peaks or pits so thin"):
        rf.solve(flow, 1, [1])


def test_the_first_mesh_is_fine_at_the_peak_of_each_species():
    pair = rf.System(rf.Box([(0, 1)]), {"a": rf.Entropy(1), "b": rf.Entropy(1)})
    starts = {"a": rf.Gaussian(0.21, 1e-4), "b": rf.Gaussian(0.77, 1e-4)}
    plan = first_mesh(pair.flow, pair.start(starts, None), None, None, False, MPI.COMM_SELF)[0]
    assert ((abs(plan.build().points - [0.21, 0.77]) < 1e-4).sum(axis=0) >= 2).all()


def test_a_pole_and_a_long_side_ask_for_no_nodes():
    pole = rf.GradientFlow(SQUARE, rf.Entropy(1) + rf.Potential("-log(hypot(x - 0.2, y - 0.3))"))
    assert first_plan(pole, 1).nodes == first_plan(heat(SQUARE), 1).nodes
    strip = rf.GradientFlow(rf.Box([(0, 1000), (-1, 1)]), rf.Entropy(1) + rf.Potential("5*y**2"))
    assert first_plan(strip, "exp(-8*y**2)").nodes < 500


@pytest.mark.parametrize("seed", [2, 3, 6, 7, 11, 12, 14])
def test_random_problems_are_within_their_tolerance(seed, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from random_problems import draw, judge

    problem = draw(seed)
    solution = rf.solve(problem.flow, problem.start, problem.times, tolerance=problem.tolerance)
    assert judge(problem, solution).error <= problem.tolerance


@pytest.mark.parametrize("seed", range(7))
def test_random_problems_of_the_other_equations_are_too(seed, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from random_problems import draw_wider, judge, solution_of

    problem = draw_wider(seed)
    problem.tolerance = 1e-3
    assert judge(problem, solution_of(problem)).error <= problem.tolerance


@pytest.mark.parametrize("counts", [(3001,), (230, 97)])
def test_a_noisy_table_with_many_knots_in_each_element_is_integrated_exactly(counts):
    generator = np.random.default_rng(0)
    axes = [np.r_[0, np.sort(generator.random(count)) ** 2, 1] for count in counts]
    values = generator.random([len(axis) for axis in axes])
    rows = np.column_stack(
        [*(at.ravel() for at in np.meshgrid(*axes, indexing="ij")), values.ravel()]
    )
    flow = heat(rf.Box([(0, 1)] * len(counts)))
    columns = rf.solve(flow, rows, [1e-6], h=0.34, degree=4).diagnostics
    for axis in axes[:0:-1]:
        values = np.trapezoid(values, axis)
    x, a, b = axes[0], values[:-1], values[1:]
    moment = np.diff(x) @ (a * (2 * x[:-1] + x[1:]) + b * (x[:-1] + 2 * x[1:])) / 6
    assert columns["mass"][0] == pytest.approx(np.trapezoid(values, x), rel=1e-12)
    assert columns["mass"][0] * columns["mean_x"][0] == pytest.approx(moment, rel=1e-9)
