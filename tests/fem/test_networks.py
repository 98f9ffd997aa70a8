"""The bump network's PDEs against independent solutions, and the error estimates' promise."""

import numpy as np
import pytest
from references import REFERENCES, START
from scipy.integrate import solve_ivp
from solving import order, solve

import rhoflow as rf

LINE, SQUARE = rf.Box([(-1, 1)]), rf.Box([(-1, 1), (-1, 1)])
TIGHT = ["limit-1d", "limit-1d-viscous", "limit-2d", "limit-2d-viscous", "nonlocal-1d-viscous"]


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [(name, tolerance) for name in REFERENCES for tolerance in (1e-2, None)]
    + [(name, 1e-4) for name in TIGHT],
)
def test_risk_is_within_the_tolerance_and_twice_the_estimate(name, tolerance):
    case = REFERENCES[name]
    result = solve(case.network(), START, list(case.risks), tolerance=tolerance)
    exact = np.array(list(case.risks.values()))
    errors = np.abs(result.diagnostics["risk"][1:] - exact)
    assert (errors <= (tolerance or 1e-3) * exact).all()
    assert (errors <= 2 * result.diagnostics["risk_error"][1:] + case.accuracy * exact).all()


@pytest.mark.parametrize(
    ("name", "h"),
    [("limit-2d", 1 / 16), ("limit-2d-viscous", 1 / 16), ("nonlocal-1d-viscous", 1 / 320)],
)
def test_risk_converges_at_second_order(name, h):
    case = REFERENCES[name]
    risks = [
        solve(case.network(), START, [1], h=size).diagnostics["risk"][1] for size in (h, h / 2)
    ]
    errors = np.array(risks) / case.risks[1] - 1
    assert abs(errors[-1]) < 1e-3
    assert order(errors) == pytest.approx(2, abs=0.1)


def lagrangian_risk(profile, target, delta, t, projection):
    """The flow at τ = 0 on [−1, 1] by weighted particles, with Ω integrated by midpoints."""
    x = (np.arange(400) + 0.5) / 200 - 1
    height = 1 / (2 * delta * profile((np.arange(4000) + 0.5) / 4000).mean())
    f = target(x) / (2 * target(x).mean())
    sources = (np.arange(300) + 0.5) / 150 - 1
    masses = np.exp(-4.5 * sources**2) / np.exp(-4.5 * sources**2).sum()

    def bumps(w):
        return height * profile(np.minimum(np.abs(x - w[:, None]) / delta, 1))

    def velocity(_, w):
        inside = w.clip(delta - 1, 1 - delta) if projection else w
        speed = (bumps(inside + 1e-6) - bumps(inside - 1e-6)) @ (f - masses @ bumps(inside)) / 8e-4
        return speed * (~((np.abs(w) >= 1 - delta) & (speed * w > 0)) if projection else 1)

    w = solve_ivp(velocity, (0, t), (1 - delta) * sources, "RK23", rtol=1e-5, atol=1e-5).y[:, -1]
    return np.mean((f - masses @ bumps(w.clip(delta - 1, 1 - delta) if projection else w)) ** 2)


@pytest.mark.parametrize("projection", [True, False])
@pytest.mark.parametrize(
    "target", [lambda x: 2 + x, lambda x: 1 + (x > 0.23)], ids=["line", "step"]
)
def test_a_replaced_kernel_agrees_with_particles(projection, target):
    def profile(r):
        return (1 - r**2) ** 3

    network = rf.BumpNetwork(LINE, target, delta=0.3, kernel=profile, projection=projection)
    risk = solve(network, START, [0.4]).diagnostics["risk"][1]
    assert risk == pytest.approx(lagrangian_risk(profile, target, 0.3, 0.4, projection), rel=2e-3)


def test_without_projection_the_risk_falls_further():
    network = rf.BumpNetwork(LINE, "1 - exp(x - 1)", delta=0.2, projection=False)
    assert solve(network, START, [5], h=0.01).diagnostics["risk"][1] == pytest.approx(
        0.0012, abs=5e-5
    )


@pytest.mark.parametrize(("delta", "tau"), [(0, 0), (0.3, 0), (0.3, 0.05)])
def test_an_unstructured_mesh_agrees_with_the_box(unstructured, delta, tau):
    def columns(domain):
        network = rf.BumpNetwork(domain, "2 + x - y**2", delta=delta, tau=tau)
        return solve(network, START, [1], tolerance=2e-3).diagnostics

    on_box, on_mesh = columns(SQUARE), columns(unstructured(2, half=1))
    for name in ("risk", "variance", "mean_x"):
        allowed = on_box[f"{name}_error"] + on_mesh[f"{name}_error"]
        assert (np.abs(on_box[name] - on_mesh[name]) <= allowed).all()


def test_moving_and_stretching_the_domain_only_rescales():
    def risks(low, side):
        x = f"(x - {low})/{side}"
        network = rf.BumpNetwork(rf.Box([(low, low + side)]), f"2 + sin(4*{x})", delta=side / 8)
        return solve(network, f"1 + {x}", [0.05 * side**4]).diagnostics["risk"] * side**2

    assert risks(100, 20) == pytest.approx(risks(0, 1), rel=1e-4)


@pytest.mark.parametrize("domain", [rf.Ball([0, 0, 0], 1), rf.Box([(-1, 1)] * 3)], ids=repr)
def test_initial_risk_in_three_dimensions_agrees_with_direct_quadrature(domain):
    network = rf.BumpNetwork(domain, "3 + x - y**2", delta=0.4, tau=0.01)
    result = solve(network, START, [0.05], h=0.12)
    density, (points, weights) = result.density(), domain.quadrature(24)
    masses = density.mesh.nodal_volumes * density.values
    fit = network.bump(np.linalg.norm(points[:, None] - density.points, axis=2)) @ masses
    direct = weights @ (network.target(points) - fit) ** 2 / domain.measure
    assert result.diagnostics["risk"][1] == pytest.approx(direct, rel=3e-3)


def test_a_mesh_too_coarse_for_delta_is_refined():
    case = REFERENCES["nonlocal-1d"]
    result = solve(case.network(), START, [0.1], h=0.4)
    assert result.meshes[0]["cell_size"] <= case.delta / 2
    assert any("too coarse" in note for note in result.notes)
    assert result.diagnostics["risk"][1] == pytest.approx(case.risks[0.1], rel=1e-2)
