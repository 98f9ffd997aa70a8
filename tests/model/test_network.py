"""Kernels, the bump network and measures."""

import mesh_makers as make
import numpy as np
import pytest

import rhoflow as rf
from rhoflow.model.kernels import DEFAULT_BUMP, Bump, PairKernel, interaction_kernel

SQUARE = rf.Box([(0, 1)] * 2)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("profile", [DEFAULT_BUMP, lambda r: (1 - r**2) ** 2])
def test_a_bump_has_unit_mass_and_its_symbol_is_its_transform(dim, profile):
    bump = Bump(profile, dim, 0.3)
    points, weights = rf.Ball([0] * dim, 0.3).quadrature(48)
    masses, wavenumbers = weights * bump(np.linalg.norm(points, axis=1)), np.array([0, 3.3, 21.7])
    assert masses.sum() == pytest.approx(1)
    transform = np.cos(np.outer(wavenumbers, points[:, 0])) @ masses
    assert bump.symbol(wavenumbers) == pytest.approx(transform, abs=1e-7)


@pytest.mark.parametrize(
    ("kernel", "is_unbounded", "can_blow_up"),
    [("r**2/2", False, False), ("r", False, False), ("log(r)", True, True), ("1/r", True, False)],
)
def test_singular_kernels_are_recognised(kernel, is_unbounded, can_blow_up):
    radial = interaction_kernel(kernel, SQUARE)
    assert (radial.is_unbounded, radial.can_blow_up) == (is_unbounded, can_blow_up)


@pytest.mark.parametrize(
    "source", ["x*x' + y*yp", "x[0]*xp[0] + x2*x2p", lambda x, xp: (x * xp).sum(axis=0)]
)
def test_pair_kernels(source):
    kernel, points = interaction_kernel(source, SQUARE), SQUARE.mesh().points
    assert isinstance(kernel, PairKernel)
    assert kernel.matrix(points[:3], points) == pytest.approx(points[:3] @ points.T)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: interaction_kernel("r**-2", SQUARE), "not integrable"),
        (lambda: interaction_kernel("1/(r - 0.51234)", SQUARE), "not integrable"),
        (lambda: interaction_kernel("x*yp", SQUARE), "not symmetric"),
        (lambda: rf.BumpNetwork(SQUARE, 1, delta=0.1, kernel="1 + r"), "fall to 0"),
        (lambda: rf.BumpNetwork(SQUARE, 1, delta=0.5), "too large"),
        (lambda: rf.BumpNetwork(SQUARE, 1, delta=-1), "delta"),
        (lambda: rf.BumpNetwork(SQUARE, "x - 0.5", delta=0.1), "positive integral"),
        (lambda: rf.PorousMedium(1), "exponent"),
        (lambda: rf.Entropy(np.nan), "entropy"),
        (lambda: rf.Density(SQUARE, 0), "zero mass"),
        (lambda: rf.Density(SQUARE, 1, h=1e-7), "GB of memory"),
        (lambda: rf.Cloud([[0, np.nan]]), "NaN"),
        (lambda: rf.Cloud([]), "empty"),
        (lambda: rf.Cloud([0, 1], [1, -1]), "negative"),
    ],
)
def test_refusals(build, cause):
    with pytest.raises(rf.InputError, match=cause):
        build()


def test_a_network_normalises_its_target_and_moves_its_start(tmp_path):
    for domain in (SQUARE, rf.Mesh(make.unstructured_square(tmp_path / "a.msh"))):
        network = rf.BumpNetwork(domain, "1 + x", delta=0.1)
        assert network.target_scale == pytest.approx(1.5)
        assert network.target_square == pytest.approx(7 / 3 / 1.5**2)
        assert network.neuron_domain.bounds == pytest.approx(np.array([[0.1, 0.9]] * 2))
        start = network.start("x").density(np.array([[0.1, 0.5], [0.9, 0.9]]))
        assert start == pytest.approx([0, 1])


def test_only_the_limit_runs_on_a_mesh_that_is_not_convex(tmp_path):
    domain = rf.Mesh(make.clockwise_l_shape(tmp_path / "a.msh"))
    assert rf.BumpNetwork(domain, 1, delta=0).target_scale == pytest.approx(3)
    with pytest.raises(rf.InputError, match="convex"):
        rf.BumpNetwork(domain, 1, delta=0.1)


def test_a_density_its_values_and_its_samples(tmp_path):
    mesh = rf.Mesh(make.unstructured_square(tmp_path / "a.msh"))
    for density in (
        rf.Density(SQUARE, "1 + x + 2*y", h=0.5),
        rf.Density(mesh, 1 + mesh.nodes @ [1, 2]),
    ):
        assert density.mass == pytest.approx(2.5)
        assert density([[0.3, 1], [0.3, 1.01]]) == pytest.approx([3.3, 0])
        samples = density.sample(np.random.default_rng(0), 100_000)
        assert samples.mean(axis=0) == pytest.approx([8 / 15, 17 / 30], abs=0.004)
        assert rf.Density(SQUARE, density, h=0.1).mass == pytest.approx(2.5)


def test_a_clouds_weights_sum_to_one():
    assert rf.Cloud([0, 1], [1, 3]).weights.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, xp: np.exp(-1e4 * np.sum((x - xp) ** 2)),
        lambda x, xp: x[0] * xp[0] + np.linalg.norm(x - xp),
        lambda r: np.sum(r**2),
    ],
)
def test_a_kernel_that_sums_over_all_its_points_is_refused(kernel):
    with pytest.raises(rf.InputError, match="check the axis"):
        interaction_kernel(kernel, SQUARE)


def test_a_density_is_not_squeezed_into_a_smaller_domain_unasked():
    wide = rf.Density(rf.Box([(0, 2), (0, 1)]), "1")
    flow = rf.GradientFlow(SQUARE, rf.Entropy())
    with pytest.raises(rf.InputError, match="50% of the initial density's mass lies outside"):
        flow.start(wide)
    assert flow.start(wide, mass=1).mass == 1
    within = rf.Density(rf.Box([(0, 2), (0, 1)]), "x < 0.9")
    assert flow.start(within).mass == within.mass
