"""Run a tiny job of each kind, so that numba's cache holds every kernel."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import rhoflow as rf
from rhoflow.domains.domain import Domain

ROOT = Path(__file__).parents[1]
START, SAVE = "exp(-r**2)", [0.01]


def solve_flows(domain: Domain, h: float | None) -> None:
    smooth = rf.Entropy(0.1) + rf.Potential("x") + rf.Interaction("r**2/2")
    for energy in (smooth, rf.PorousMedium(2) + rf.Potential("x"), rf.Interaction("-log(r)")):
        for method in ("explicit", "implicit"):
            for degree in (1, 3 if h else 2):
                flow = rf.GradientFlow(domain, energy)
                rf.solve(flow, START, SAVE, h=h and h * degree, degree=degree, method=method)
    flow = rf.GradientFlow(domain, smooth)
    for particles, batch in (20, None), (20, 5), (20_000, None):  # the last are summed on a grid
        rf.langevin(flow, START, save=SAVE, particles=particles, step=0.01, batch=batch)
    rf.nonlinear_dynamics(rf.solve(flow, START, SAVE, h=h, degree=1), particles=20, step=1e-3)
    rf.solve(flow, START, SAVE, tolerance=0.1)  # which also compares meshes


def train_network(domain: Domain, h: float | None) -> None:
    network = rf.BumpNetwork(domain, "4 - r**2", delta=0.4, tau=0.01)
    particles = rf.sgd(network, START, save=SAVE, neurons=200, step=1e-3).particles(SAVE[0], 0)
    rf.sgd(network, START, save=SAVE, neurons=20, step=1e-3, batch=2)
    for degree in (1, 3):
        density = rf.solve(network, START, SAVE, h=h, degree=degree).density()
        density(particles)
        rf.transport_plan(density, particles, tolerance=0.1)
        rf.w2(density, rf.Density(domain, "2 + x", h=h), tolerance=0.5)


def solve_other_equations(domain: Domain, h: float | None) -> None:
    well = rf.Entropy(0.1) + rf.Potential("x")
    flows = [
        rf.GradientFlow(domain, well + rf.Poisson(), mobility="rho*(2 - rho)"),
        rf.GradientFlow(domain, well + rf.InternalEnergy("(1 + t)*rho**3"), birth_death=1),
        rf.System(domain, {"a": well, "b": well}, {("a", "b"): rf.Interaction("exp(-r**2)")}),
    ]
    for flow, method, degree in product(flows, ("explicit", "implicit"), (1, 3)):
        rf.solve(flow, START, SAVE, h=h and h * degree, degree=degree, method=method)
    rf.steady_state(rf.GradientFlow(domain, well), rates=1, tolerance=0.1)


def train_other_networks() -> None:
    torus, x = rf.Box([(-1, 1)] * 2, periodic=True), np.linspace(-1, 1, 10)
    rf.sgd(rf.BumpNetwork(torus, 1, delta=0.4), START, SAVE, neurons=20, step=1e-3)
    network = rf.TwoLayerNetwork(rf.Box([(-1, 1)] * 2), "tanh", (x, x), tau=0.1)
    rf.sgd(network, START, SAVE, neurons=20, step=1e-3)
    rf.solve(network, START, SAVE, tolerance=0.1)


def main() -> None:
    for dim, h in [(1, 0.1), (2, 0.25), (3, 0.5)]:
        for domain in (rf.Box([(-1, 1)] * dim), rf.Ball([0] * dim, 1)):
            solve_flows(domain, h)
            solve_other_equations(domain, h)
            train_network(domain, h)
    for dim in (2, 3, 10):
        rf.w2(*np.random.default_rng(0).random((2, 2000, dim)))
    train_other_networks()
    for energy in (rf.PorousMedium(1.5), rf.Potential("5*x")):  # only fronts call on the limiters
        flow = rf.GradientFlow(rf.Box([(-1, 1)]), energy)
        rf.solve(flow, "r < 0.3", [1], h=0.2, method="implicit", step_tolerance=0.1)
    for kernel in ("r**2/2", "-log(r)"):  # nodes move, by splines and by pairs
        flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Potential("x") + rf.Interaction(kernel))
        rf.solve(flow, START, SAVE, tolerance=0.1).drift_potential()
    for domain in rf.Box([(-1.5, 1.5)] * 2), rf.Ball([0, 0], 1.5):  # elements are halved
        flow = rf.GradientFlow(domain, rf.PorousMedium(3))
        rf.solve(flow, "max(1 - r**2, 0)**0.5", [0.05], tolerance=0.01)
    flow = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Potential("x") + rf.Interaction("r"))
    rf.solve(flow, START, SAVE, tolerance=0.1).drift_potential()  # by characteristics
    solve_flows(rf.Mesh(ROOT / "meshes" / "plate_with_holes.msh"), None)
    train_network(rf.Mesh(ROOT / "meshes" / "polygon.msh"), None)
    with tempfile.TemporaryDirectory() as folder:
        short = ["time.save=[0.01]", "solver.tolerance=0.01", "sgd.replicas=1"]
        rf.run(ROOT / "examples" / "concave_2d.toml", Path(folder), settings=short)


if __name__ == "__main__":
    main()
