"""Clouds and densities from data, and densities as the starts of later runs."""

import numpy as np
import pytest

import rhoflow as rf

ENERGY = rf.Entropy(0.1) + rf.Potential("r**2/2")


def variance_at(t, dim=1):
    return dim * (0.1 + 0.4 * np.exp(-2 * t))


def test_a_cloud_reads_its_weights_and_axes_by_their_headings():
    rows = np.array([(3, 1, 0), (1, 4, 2)], [("weight", float), ("y", float), ("x", float)])
    cloud = rf.Cloud(rows)
    assert (cloud.points.tolist(), cloud.weights.tolist()) == ([[0, 1], [2, 4]], [0.75, 0.25])
    with pytest.raises(rf.InputError, match="column of weights"):
        rf.Cloud(rows, [1, 1])


def test_a_density_keeps_every_pixel_of_a_large_image():
    pixels = np.zeros((400, 400))
    pixels[101, 204] = 400**2
    assert rf.Density(rf.Box([(0, 1)] * 2), pixels).mass == pytest.approx(1)


def test_twenty_restarts_add_nothing_and_carry_their_errors():
    flow, start, errors = rf.GradientFlow(rf.Box([(-5, 5)]), ENERGY), "exp(-x**2)", []
    for _ in range(20):
        pde = rf.solve(flow, start, [0.05])
        start = pde.density()
        errors.append([pde.diagnostics["density_error"][-1], rf.w2(start, [0]).error])
    miss = abs(pde.diagnostics["variance"][-1] - variance_at(1))
    assert miss < min(pde.diagnostics["variance_error"][-1], 1e-3 * variance_at(1))
    assert (np.diff(errors, axis=0)[:, 0] > 0).all() and errors[-1][1] > 3 * errors[0][1]
    assert abs(rf.w2(start, [0]) - variance_at(1) ** 0.5) < errors[-1][1]


@pytest.mark.parametrize(
    ("first", "options", "second"),
    [
        (rf.Box([(-4, 4)]), {"h": 0.01}, rf.Box([(-4, 4)])),
        (rf.Box([(-4, 4)]), {"h": 1, "degree": 9}, rf.Box([(-5, 7)])),
        (rf.Box([(-4, 4)] * 2), {}, rf.Ball([0, 0], 3.5)),
        (rf.Ball([0, 0], 3.5), {}, rf.Box([(-4, 4)] * 2)),
    ],
)
def test_a_stored_result_restarts_on_other_meshes_and_domains(first, options, second, tmp_path):
    earlier = rf.solve(rf.GradientFlow(first, ENERGY), "exp(-r**2)", [0.2], **options)
    start = rf.save(tmp_path, earlier).density()
    pde = rf.solve(rf.GradientFlow(second, ENERGY), start, [0.1])
    found = {name: row[-1] for name, row in pde.diagnostics.items()}
    assert found["mass"] == pytest.approx(start.mass, rel=1e-12)
    assert found["variance"] == pytest.approx(variance_at(0.3, first.dim), rel=1e-3)
    assert found["density_error"] > start.errors.get("density_error", 0)


def test_a_restart_in_a_wider_box_begins_at_the_old_wall():
    earlier = rf.solve(rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1)), 1, [0.1]).density()
    pde = rf.solve(
        rf.GradientFlow(rf.Box([(-1, 2.3)]), rf.Entropy(1)), earlier, [0.02], tolerance=0.01
    )
    assert pde.diagnostics["variance"] == pytest.approx([1 / 12, 1 / 12 + 0.04], rel=0.01)
