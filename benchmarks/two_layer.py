"""Time per SGD step of a ReLU network with 1,000 units and 100 inputs, beside a jitted JAX scan.

rhoflow's time is that of a whole `rf.sgd` call: drawing the start and the samples, keeping the
neurons in their box, and the risk. JAX is handed its start and its samples for nothing, has no
walls, and gets the faster of two ways to take the gradient. Both use double precision, with
compilation aside. Also timed: the PDE against its nodes and rows, and Langevin steps against N.
"""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from tabulating import show, table

import rhoflow as rf

NEURONS, INPUTS, ROWS, STEP = 1000, 100, 2000, 0.01
FORMULA = f"w1*max(0, {' + '.join(f'w{k + 2}*x{k + 1}' for k in range(INPUTS))})"


def seconds(run: Callable[[], object]) -> np.ndarray:
    """The least CPU time and wall time of two runs, after one more."""
    times = []
    for _ in range(3):
        start = np.array([time.process_time(), time.perf_counter()])
        run()
        times.append(np.array([time.process_time(), time.perf_counter()]) - start)
    return np.min(times[1:], axis=0)


def jax_scans(points: np.ndarray, labels: np.ndarray) -> list[Callable[..., np.ndarray]]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    points, labels = jnp.asarray(points), jnp.asarray(labels)

    def loss(parameters, x, y):
        outer, inner = parameters
        return NEURONS / 2 * jnp.mean((jax.nn.relu(x @ inner) @ outer / NEURONS - y) ** 2)

    def by_hand(parameters, x, y):
        outer, inner = parameters
        hidden = jnp.maximum(x @ inner, 0)
        gaps = (hidden @ outer / NEURONS - y) / len(y)
        return gaps @ hidden, x.T @ (gaps[:, None] * outer * (hidden > 0))

    def scan(gradient):
        def step(parameters, rows):
            slopes = gradient(parameters, points[rows], labels[rows])
            return tuple(p - STEP * slope for p, slope in zip(parameters, slopes, strict=True)), 0

        train = jax.jit(lambda w, rows: jax.lax.scan(step, (w[:, 0], w[:, 1:].T), rows)[0])
        return lambda w, rows: np.vstack(train(w, rows)).T

    return [scan(jax.grad(loss)), scan(by_hand)]


def sgd_rows() -> list[list[object]]:
    generator, box = np.random.default_rng(0), rf.Box([(-10, 10)] * (INPUTS + 1))
    points = generator.standard_normal((ROWS, INPUTS))
    labels, w = np.tanh(points[:, 0]), generator.normal(0, 0.3, (NEURONS, INPUTS + 1))
    ours = partial(rf.sgd, neurons=NEURONS, step=STEP)
    scans = jax_scans(points, labels) if find_spec("jax") else []
    small = rf.TwoLayerNetwork(box, "relu", (points[:8], labels[:8]))
    expected = ours(small, rf.Cloud(w), [20 * STEP], batch=8).particles()
    for scan in scans:
        assert np.abs(scan(w, np.tile(np.arange(8), (20, 1))) - expected).max() < 1e-12
    rows = []
    for batch, steps in (1, 20_000), (64, 4000):
        networks = [rf.TwoLayerNetwork(box, unit, (points, labels)) for unit in ("relu", FORMULA)]
        ready, formula = (
            seconds(partial(ours, net, rf.Gaussian(0, 0.3), [steps * STEP], batch=batch))
            for net in networks
        )
        chosen = generator.integers(ROWS, size=(steps, batch))
        peers = [seconds(partial(scan, w, chosen)) for scan in scans]
        for k, clock in enumerate(["CPU", "wall"]):
            peer = min((times[k] for times in peers), default=np.nan)
            cells = [f"{1e6 * each / steps:,.1f}" for each in (ready[k], formula[k], peer)]
            rows.append([batch, clock, *cells, f"{peer / ready[k]:.1f}×"])
    return rows


def pde_rows() -> list[list[object]]:
    rows = []
    for h, count in (0.1, 100), (0.1, 400), (0.1, 1600), (0.05, 100), (0.025, 100):
        x = np.linspace(-2, 2, count)
        net = rf.TwoLayerNetwork(
            rf.Box([(-3, 3)] * 2), "w1*relu(x1 - w2)", (x, np.sin(x)), tau=0.01
        )
        solve = partial(rf.solve, net, rf.Gaussian(0.3, 0.5), [0.5], h=h, method="explicit")
        mesh, cost = solve().meshes[-1], seconds(solve)[0]
        each = 1e9 * cost / (mesh["flux_evaluations"] * mesh["nodes"] * count)
        rows.append([f"{mesh['nodes']:,}", f"{count:,}", f"{cost:.2f}", f"{each:.2f}"])
    return rows


def langevin_rows() -> list[list[object]]:
    rows = []
    for dim in 1, 2, 3:
        energy = rf.Entropy(0.1) + rf.Interaction("-exp(-2*r**2)")
        run = partial(rf.langevin, rf.GradientFlow(rf.Box([(-3, 3)] * dim), energy), rf.Gaussian())
        costs = [seconds(partial(run, [0.1], particles=n, step=0.01))[0] for n in (10**4, 10**5)]
        rows.append([dim, *(f"{100 * cost:.1f}" for cost in costs)])
    return rows


def main() -> None:
    header = ["batch", "time", "ready unit", "formula", "JAX scan", "ratio"]
    note = "Microseconds a step." + " JAX is not installed." * (not find_spec("jax"))
    pde = ["nodes", "rows", "CPU s", "ns per node, row and evaluation"]
    show({
        "SGD of a ReLU network": f"{table(header, sgd_rows())}\n\n{note}",
        "The PDE of a ReLU network": table(pde, pde_rows()),
        "Langevin steps with a Gaussian kernel, in CPU ms": table(
            ["d", "N = 10,000", "N = 100,000"], langevin_rows()
        ),
    })  # fmt: skip


if __name__ == "__main__":
    main()
