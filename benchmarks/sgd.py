"""Time per SGD step: rhoflow beside loops over all neurons in numba and in JAX.

rhoflow's time is that of a whole `rf.sgd` call: drawing the start and the samples, evaluating the
target, and the risk. The peers are handed their start and their samples for nothing. All start from
the same trained network, in double precision, with compilation aside.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from numba import njit
from tabulating import show, table

import rhoflow as rf

STEP = 1e-5
TARGETS = {1: "1 - exp(x - 1)", 2: "3 - x**2 - y**2"}
START = "exp(-4.5*r**2)"
CASES = [(1, 200, delta) for delta in (0.05, 0.1, 0.2)]
CASES += [(2, 2000, delta) for delta in (0.1, 0.2, 1 / 3)]


@njit(fastmath=True, error_model="numpy")
def numba_loop(w, points, labels, delta, height, wall, sigma, generator):
    """As one would write it: neurons in rows, skipping those out of reach."""
    count, dim = w.shape
    slopes = np.empty(count)
    for k in range(len(labels)):
        output = 0.0
        for i in range(count):
            square = 0.0
            for axis in range(dim):
                square += (points[k, axis] - w[i, axis]) ** 2
            slopes[i] = 0.0
            if square < delta**2:
                t = math.sqrt(square) / delta
                output += 1 + t * t * (t * (2 * t - 2) - 1)
                slopes[i] = t * (8 * t - 6) - 2
        pull = STEP * height / delta**2 * (height * output / count - labels[k])
        for i in range(count):
            if sigma or slopes[i]:
                for axis in range(dim):
                    moved = w[i, axis] + pull * slopes[i] * (points[k, axis] - w[i, axis])
                    if sigma:
                        moved += sigma * generator.standard_normal()
                    w[i, axis] = min(max(moved, -wall), wall)
    return w


@njit(fastmath=True, error_model="numpy")
def numba_vector_loop(neurons, points, labels, delta, height, wall, sigma, generator):
    """Tuned so that every loop vectorises: one array per axis, and no branches."""
    w = neurons.T.copy()
    dim, count = w.shape
    work = np.zeros(count)
    for k in range(len(labels)):
        for axis in range(dim):
            x, kept = points[k, axis], 1.0 if axis else 0.0
            for i in range(count):
                work[i] = kept * work[i] + (x - w[axis, i]) ** 2
        output = 0.0
        for i in range(count):
            t = min(math.sqrt(work[i]) / delta, 1.0)
            output += 1 + t * t * (t * (2 * t - 2) - 1)
            work[i] = t * (8 * t - 6) - 2
        pull = STEP * height / delta**2 * (height * output / count - labels[k])
        for axis in range(dim):
            x = points[k, axis]
            if sigma:
                for i in range(count):
                    moved = w[axis, i] + pull * work[i] * (x - w[axis, i])
                    w[axis, i] = min(max(moved + sigma * generator.standard_normal(), -wall), wall)
            else:
                for i in range(count):
                    moved = w[axis, i] + pull * work[i] * (x - w[axis, i])
                    w[axis, i] = min(max(moved, -wall), wall)
    return w.T


def jax_scan(delta, height, wall, sigma):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def step(w, sample):
        x, y, key = sample
        offsets = x[:, None] - w
        t = jnp.minimum(jnp.sqrt((offsets**2).sum(axis=0)) / delta, 1)
        output = height * (1 + t * t * (t * (2 * t - 2) - 1)).mean()
        w += STEP * height / delta**2 * (output - y) * (t * (8 * t - 6) - 2) * offsets
        if sigma:
            w += sigma * jax.random.normal(key, w.shape)
        return w.clip(-wall, wall), None

    @jax.jit
    def train(w, points, labels):
        keys = jax.random.split(jax.random.key(0), len(labels)) if sigma else None
        return jax.lax.scan(step, w.T, (points, labels, keys))[0].T

    return lambda *arrays: np.asarray(train(*arrays))


def nanoseconds(run: Callable[[], object], steps: int) -> float:
    run()
    best = math.inf
    for _ in range(3):
        start = time.process_time()
        run()
        best = min(best, time.process_time() - start)
    return best / steps * 1e9


def measure(dim: int, neurons: int, delta: float, tau: float) -> list[float]:
    network = rf.BumpNetwork(rf.Box([(-1, 1)] * dim), TARGETS[dim], delta=delta, tau=tau)
    steps = 500_000 if tau else 3_000_000
    ours = partial(rf.sgd, network, START, neurons=neurons, step=STEP)
    times = [nanoseconds(partial(ours, save=[steps * STEP]), steps)]

    steps = (8_000_000 if tau else 50_000_000) // (neurons * dim)
    generator = np.random.Generator(np.random.SFC64(0))
    w, points = ours(save=[5]).particles(), network.domain.sample(generator, steps)
    samples = points, network.target(points)
    constants = delta, network.bump.height, 1 - delta, math.sqrt(2 * STEP * tau)
    peers = [
        lambda: numba_loop(w.copy(), *samples, *constants, generator),
        lambda: numba_vector_loop(w, *samples, *constants, generator),
    ]
    if find_spec("jax"):
        peers.append(partial(jax_scan(*constants), w, *samples))
    if not tau:
        results = [peer() for peer in peers]
        assert np.ptp(results, axis=0).max() < 1e-6, "the peers disagree"
    return times + [nanoseconds(peer, steps) for peer in peers]


def main() -> None:
    rows = []
    for dim, neurons, delta in CASES:
        for tau in (0, 0.01):
            ours, loop, tuned, *scan = measure(dim, neurons, delta, tau)
            best = min([loop, *scan])
            cells = [dim, neurons, f"{delta:.2g}", tau, f"{ours:,.0f}", f"{loop:,.0f}"]
            cells += [f"{scan[0]:,.0f}" if scan else "skipped", f"{best / ours:.1f}×"]
            cells += [f"{tuned:,.0f}", f"{min(best, tuned) / ours:.1f}×"]
            rows.append(cells)
    header = ["d", "N", "δ", "τ", "rhoflow", "numba loop", "JAX scan", "ratio"]
    header += ["tuned numba loop", "ratio"]
    note = (
        "CPU nanoseconds per step. The ratios are against the faster of the numba loop and JAX, "
        "and against the fastest of all three peers."
    )
    if not find_spec("jax"):
        note += " JAX is not installed, so it is skipped."
    show({"SGD against loops over all neurons": f"{table(header, rows)}\n\n{note}"})


if __name__ == "__main__":
    main()
