"""What `plot` draws is the result itself, on a scale that shows it."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import rhoflow as rf
from rhoflow.core.quadrature import lattice
from rhoflow.mesh.meshes import SimplexMesh
from rhoflow.mesh.spectral import SpectralGrid
from rhoflow.plotting.densities import bumps_picture, density_picture, fit_picture

MESHES = Path(__file__).parents[2] / "meshes"
BELL = "exp(-4.5*r**2)"


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def network():
    return rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - exp(x - 1)", delta=0.2)


@pytest.fixture(scope="module")
def pde(network):
    return rf.solve(network, BELL, [1, 5])


@pytest.mark.parametrize(
    ("domain", "plane"),
    [
        (lambda: rf.Box([(0, 3), (-1, 0)]), "z"),
        (lambda: rf.Ball([1, 2], 0.5), "z"),
        (lambda: rf.Mesh(MESHES / "plate_with_holes.msh"), "z"),
        (lambda: rf.Box([(0, 1), (0, 2), (0, 3)]), ("y", 2)),
        (lambda: rf.Mesh(MESHES / "bracket.msh"), "x"),
    ],
)
def test_pixels_agree_with_evaluation_at_points_and_leave_holes_empty(domain, plane):
    density = rf.Density(domain(), "2 + sin(3*x + r)", h=0.4)
    picture = density_picture(density, plane)
    expected = density(lattice(picture.axes)[::7])
    assert (expected > 0).mean() > 0.1
    assert np.nan_to_num(picture.values.ravel()[::7]) == pytest.approx(expected, abs=1e-7)


def test_an_image_has_x_across_and_y_up(ax):
    rf.Density(rf.Box([(0, 4), (10, 12)]), "x + 10*(y - 10)", h=1).plot(ax)
    (image,) = ax.images
    assert image.origin == "lower"
    assert image.get_extent() == pytest.approx([0, 4, 10, 12], abs=0.01)
    assert image.get_array()[[0, 0, -1], [0, -1, 0]].tolist() == pytest.approx([0, 4, 20])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")


def test_a_slice_passes_through_the_mass_and_says_where(ax):
    rf.Density(rf.Box([(0, 1)] * 3), "exp(-200*(y - 0.8)**2)", h=0.05).plot(ax, plane="y")
    assert ax.get_title() == "Density, y = 0.8"
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "z")
    assert ax.images[0].get_array().min() == pytest.approx(1)


def test_a_slice_does_not_fall_between_two_parts_of_a_mesh():
    corners = np.vstack([np.zeros(3), np.eye(3)])
    mesh = SimplexMesh(np.vstack([corners, corners + 3]), np.arange(8).reshape(2, 4))
    picture = density_picture(rf.Density.on_mesh(mesh, np.ones(8)), "z")
    assert np.isfinite(picture.values).sum() > 100


@pytest.mark.parametrize(
    ("formula", "least", "most"),
    [
        ("1 + 500*(x > 0.99)", 1, 2),  # a pile on a wall
        ("1 + 500*(r < 0.03)", 1, 2),  # a spike
        ("exp(-100*r**2)", 0.98, 1.01),  # a narrow bell in a vacuum is shown whole
        ("500*(x > 0.99)", 400, 501),  # and so is a pile that is all there is
    ],
)
def test_the_colour_scale_shows_the_bulk_and_marks_what_it_cuts(ax, formula, least, most):
    density = rf.Density(rf.Box([(-1, 1)] * 2), formula, h=0.02)
    (image,) = density.plot(ax).images
    low, high = image.get_clim()
    assert low == 0 and least <= high <= most
    is_cut = most < density.values.max()
    assert (image.colorbar.extend == "max") == is_cut
    assert ("up to 501" in image.colorbar.ax.get_ylabel()) == is_cut


def test_a_pile_on_a_line_runs_off_the_scale_with_a_note(ax, pde):
    pde.plot(ax)
    peak = pde.density().values.max()
    assert ax.get_ylim()[1] < peak / 2
    assert [text.get_text() for text in ax.texts] == [f"off the scale: up to {peak:.3g}"]


def test_the_drawn_fit_and_target_have_the_solvers_risk(ax, pde):
    pde.plot(ax, "target")
    pde.plot(ax, "fit", t=1, lw=3, c="red")
    (x, target), (_, fit) = (line.get_data() for line in ax.lines)
    assert np.trapezoid((target - fit) ** 2, x) / 2 == pytest.approx(
        pde.diagnostics["risk"][1], 0.01
    )
    assert [text.get_text() for text in ax.get_legend().texts] == ["target", "fit, t = 1"]
    assert (ax.lines[1].get_linewidth(), ax.lines[1].get_color()) == (3, "red")


@pytest.mark.parametrize(("dim", "error"), [(1, 1e-4), (2, 3e-3), (3, 0.06)])
def test_the_fit_is_the_sum_of_the_bumps(dim, error):
    network = rf.BumpNetwork(rf.Ball([0] * dim, 1), "1", delta=0.4, projection=False)
    centres = network.neuron_domain.sample(np.random.default_rng(0), 40)
    picture = bumps_picture(network, centres, np.full(40, 1 / 40), ("z", 0.2))
    points, values = lattice(picture.axes)[::5], picture.values.ravel()[::5]
    exact = network.bump(np.linalg.norm(points[:, None] - centres, axis=2)).mean(axis=1)
    assert np.array_equal(np.isfinite(values), np.linalg.norm(points, axis=1) <= 1 + 1e-12)
    assert np.nanmax(np.abs(values - exact)) < error * exact.max()


def test_error_bars_are_the_estimates(ax, pde):
    pde.plot(ax, "risk")
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert ends.mean(axis=1) == pytest.approx(pde.diagnostics["risk"])
    assert np.diff(ends)[:, 0] / 2 == pytest.approx(pde.diagnostics["risk_error"])


def test_an_ensemble_draws_its_band_its_particles_and_its_paths(network):
    runs = rf.sgd(network, BELL, save=[0.1], neurons=50, step=1e-3, replicas=3, paths=4)
    risk, particles, paths = Figure().subplots(3)
    assert runs.plot(risk, "risk").lines[0].get_ydata() == pytest.approx(runs.risk.mean(axis=1))
    band = risk.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (runs.risk.min(), runs.risk.max())
    heights, edges, _ = runs.plot(particles, replica=2).patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert edges[0] == runs.particles(replica=2).min()
    assert len(runs.plot(paths, "paths").lines) == 4


def test_without_axes_a_new_figure_is_made(pde):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    first, second = pde.plot(), pde.plot(show="free_energy")
    assert first.figure is not second.figure and second.get_ylabel() == "free energy"
    pyplot.close("all")


def test_bad_requests_are_refused(ax, pde):
    cube = rf.Density(rf.Box([(0, 1)] * 3), "1", h=0.5)
    with pytest.raises(rf.InputError, match="show must be one of density, fit, target"):
        pde.plot(ax, "loss")
    with pytest.raises(rf.InputError, match="not saved"):
        pde.plot(ax, t=2)
    with pytest.raises(rf.InputError, match="between z = 0 and 1"):
        cube.plot(ax, plane=("z", 2))
    for plane in ("xy", 0.5, ("w", 0), {"z": 0.5}):
        with pytest.raises(rf.InputError, match="plane must be"):
            cube.plot(ax, plane=plane)


@pytest.mark.parametrize("domain", [rf.Box([(-1, 1)]), rf.Box([(-1, 1)] * 2), rf.Ball([0, 0], 1)])
def test_a_density_of_high_order_is_drawn_between_its_nodes(domain):
    flow = rf.GradientFlow(domain, rf.Entropy(1))
    picture = density_picture(rf.solve(flow, "2 + cos(2*x)", [1e-6], h=1, degree=6).density(0))
    points, values = lattice(picture.axes), picture.values.ravel()
    assert np.isfinite(values[domain.depth(points) > 1e-4]).all()
    assert np.isnan(values[domain.depth(points) < -1e-4]).all()
    assert np.nanmax(np.abs(values - 2 - np.cos(2 * points[:, 0]))) < 1e-3


def test_the_fit_does_not_show_the_nodes():
    network = rf.BumpNetwork(rf.Box([(-1, 1)]), "1", delta=0.05, projection=False)
    mesh = SpectralGrid([np.array([-1.0, 0, 1])], 4)
    picture = fit_picture(network, rf.Density.on_mesh(mesh, np.full(9, 0.5)))
    assert picture.values[np.abs(picture.axes[0]) < 0.9] == pytest.approx(0.5, 2e-3)


def test_the_density_error_is_drawn(ax, pde):
    (line,) = pde.plot(ax, "density_error").lines
    assert np.array_equal(line.get_ydata(), pde.diagnostics["density_error"])
    assert line.get_label() == "estimate"
