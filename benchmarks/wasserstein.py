"""Time rf.w2 beside pysdot and dense ot.emd2, and measure its memory.

    ./run python benchmarks/wasserstein.py [--full]

Times are CPU times, and rhoflow's include its bounds. pysdot takes the density's mean on each
cell, stops when each mass is within 0.1%, and runs with the faster of its two linear solvers.
ot.emd2 takes the nodes as atoms; its time leaves out the cost matrix. --full adds the dense
problems that take minutes, as far as they fit in memory.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import ot
from tabulating import show, table

import rhoflow as rf
from rhoflow.core.limits import machine_memory

DENSE_BYTES_PER_ARC = 50
DENSE_ARCS = 3e7  # without --full
Timing = tuple[float, float]  # seconds, and the distance


def timed(job: Callable[[], float], repeats: int = 1) -> Timing:
    seconds = []
    for _ in range(repeats):
        begin = time.process_time()
        distance = job()
        seconds.append(time.process_time() - begin)
    return min(seconds), distance


def problem(cells: int, particles: int, dim: int = 2) -> tuple[rf.Density, np.ndarray]:
    density = rf.Density(rf.Box([(-1, 1)] * dim), "3 - x**2 - y**2", h=2 / cells)
    return density, density.sample(np.random.default_rng(0), particles)


def with_pysdot(density: rf.Density, points: np.ndarray, solver: str) -> float:
    from pysdot import OptimalTransport
    from pysdot.domain_types import ScaledImage

    means = density.values[density.mesh.cells].mean(axis=1) / density.mass
    image = ScaledImage([-1, -1], [1, 1], means.reshape(round(len(means) ** 0.5), -1).T)
    masses = np.full(len(points), 1 / len(points))
    transport = OptimalTransport(
        points, 0 * masses, image, masses, obj_max_dw=0, obj_max_dm=1e-3 * masses[0],
        linear_solver=solver,
    )  # fmt: skip
    transport.adjust_weights()
    return transport.pd.second_order_moments().sum() ** 0.5


def time_dense(a: rf.Cloud, b: rf.Cloud, full: bool) -> Timing | None:
    limit = machine_memory() / DENSE_BYTES_PER_ARC if full else DENSE_ARCS
    if len(a.points) * len(b.points) > limit:
        return None
    costs = ot.dist(a.points, b.points)
    return timed(lambda: ot.emd2(a.weights, b.weights, costs, numItermax=10**12) ** 0.5)


def row(name: str, a: object, b: object, *peers: Timing | None, repeats: int = 3) -> list[str]:
    seconds, distance = timed(partial(rf.w2, a, b), repeats)
    cells = [name, f"{seconds:.3f}", f"{(distance.upper - distance.lower) / distance:.0e}"]
    for peer in peers:
        if peer is None:
            cells += ["not run", "", ""]
        else:
            error = abs(peer[1] / distance - 1)
            cells += [f"{peer[0]:.2f}", f"{peer[0] / seconds:.1f}×", f"{error:.0e}"]
    return cells


def header(title: str, *peers: str) -> list[str]:
    columns = [title, "rhoflow, s", "width"]
    for peer in peers:
        columns += [f"{peer}, s", "speed-up", "its error"]
    return columns


def large_job(kind: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the whole process in MB."""
    density, points = problem(256, 100_000)
    other = density if kind == "a 256² density" else density.sample(np.random.default_rng(1), 10**5)
    seconds = timed(partial(rf.w2, other, points))[0]
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def memory_table() -> str:
    rows = []
    for kind in ("a 256² density", "100,000 others"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(large_job, [kind])
        rows.append([kind, f"{seconds:.1f}", f"{megabytes:.0f}"])
    return table(["100,000 particles against", "rhoflow, s", "peak memory, MB"], rows)


def density_cloud_table(full: bool) -> str:
    rows, solvers = [], ["Scipy", "Petsc"] if find_spec("pysdot") else []
    for cells, particles in [(64, 2000), (128, 2000), (256, 2000), (64, 20_000), (256, 20_000)]:
        density, points = problem(cells, particles)
        runs = [timed(partial(with_pysdot, density, points, solver), 2) for solver in solvers]
        nodes = rf.Cloud(density.points, density.values * density.mesh.nodal_volumes)
        dense = time_dense(nodes, rf.Cloud(points), full)
        name = f"{cells}², {particles:,}"
        rows.append(row(name, density, points, min(runs, default=None), dense))
    note = "CPU seconds. The width is that of rhoflow's bounds, relative to the distance."
    if not solvers:
        note += " pysdot is not installed, and is skipped."
    return f"{table(header('mesh, particles', 'pysdot', 'ot.emd2'), rows)}\n\n{note}"


def clouds_table(full: bool) -> str:
    rows, generator = [], np.random.default_rng(0)
    for dim, law in [(2, "uniform"), (2, "normal"), (3, "normal"), (10, "normal")]:
        a = rf.Cloud(generator.uniform(size=(5000, dim)))
        b = rf.Cloud(getattr(generator, law)(size=(5000, dim)))
        rows.append(row(f"{dim}D, uniform against {law}", a, b, time_dense(a, b, full)))
    return table(header("two clouds of 5,000", "ot.emd2"), rows)


def peerless_table() -> str:
    rows = [row("24³, 2,000 particles", *problem(24, 2000, dim=3), repeats=1)]
    for dim, cells in [(2, 100), (3, 24)]:
        other = rf.Density(rf.Box([(-1, 1)] * dim), "2 + x", h=2.6 / cells)
        name = f"two {dim}D densities, {cells} cells across"
        rows.append(row(name, problem(cells, 1, dim)[0], other, repeats=1))
    return table(header("default tolerance"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    for dim in (2, 3):  # compile
        density, points = problem(4, 200, dim)
        rf.w2(density, points), rf.w2(points, points**3)

    # First, since a process inherits the peak memory of the one that starts it.
    show({"W₂ on large inputs": memory_table()})
    show({"W₂ from a density to particles": density_cloud_table(full)})
    show({"W₂ between clouds": clouds_table(full)})
    show({"W₂ in 3D, and between densities": peerless_table()})


if __name__ == "__main__":
    main()
