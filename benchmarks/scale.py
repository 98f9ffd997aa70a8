"""The solver on large meshes and several ranks. Each measurement has a process of its own."""

import json
import resource
import subprocess
import sys
import time

import numpy as np
from references import CONCAVE_2D, START
from tabulating import show, table

STEP = 0.004  # about what the step control takes early in a run on 10⁵ nodes


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(dim, nodes, method="explicit", delta=0.0, kernel=None, step=STEP, steps=8, ball=False):
    """Steps of a fixed size, after the same on a tiny mesh has loaded all compiled code."""
    from mpi4py import MPI

    import rhoflow as rf
    from rhoflow.fem.energy.discrete import DiscreteEnergy, is_convolved
    from rhoflow.fem.flux.scheme import Scheme
    from rhoflow.fem.run.initial import InitialDensity
    from rhoflow.fem.space.exchange import Exchange
    from rhoflow.fem.space.graph import Space
    from rhoflow.fem.space.plan import MeshPlan
    from rhoflow.fem.stepping.chebyshev import count_stages
    from rhoflow.fem.stepping.integrator import Integrator, StepControl

    received = {"halo": 0, "grid": 0}

    class Counting(MPI.Intracomm):
        def Alltoallv(self, sent, wanted):
            received["grid"] += (sum(wanted[1]) - wanted[1][self.rank]) * wanted[0].itemsize
            super().Alltoallv(sent, wanted)

    def counted_pull(self, *arguments, pull=Exchange.pull):
        rows = pull(self, *arguments)
        received["halo"] += rows.nbytes
        return rows

    Exchange.pull, comm = counted_pull, MPI.COMM_WORLD
    domain = rf.Ball([0] * dim, 1) if ball else rf.Box([(-1, 1)] * dim)
    if kernel:
        problem = rf.GradientFlow(domain, rf.Entropy(0.01) + rf.Interaction(kernel))
    else:
        problem = rf.BumpNetwork(
            domain, CONCAVE_2D if dim == 2 else "4 - r**2", delta=delta, tau=0.01
        )
    flow = problem.flow
    for count in (5**dim, nodes):
        before, began = peak_bytes(), time.perf_counter()
        h = (flow.domain.measure / count) ** (1 / dim) * (1.08 if ball else 1)
        space = Space(MeshPlan(flow.domain, h), comm, is_convolved(flow))
        space.comm = Counting(comm)  # which the convolution keeps
        energy, space.comm = DiscreteEnergy(flow, space), comm
        fluxes = Scheme(space, energy)
        density = InitialDensity(problem.start(START), space).values
        integrator = Integrator(fluxes, StepControl(1e3, method), density, 0.0, step)
        set_up, seconds = time.perf_counter() - began, []
        for _ in range(steps):
            received.update(halo=0, grid=0)
            fluxes.evaluations, until, began = 0, integrator.t + step, time.perf_counter()
            while integrator.t < until:
                integrator.advance(until)
            seconds.append(time.perf_counter() - began)
    implicit = integrator.implicit and integrator.implicit.solver
    found = {
        "nodes": space.node_count,
        "set_up": set_up,
        "step": np.mean(seconds),
        "evaluations": fluxes.evaluations,
        "stages": count_stages(step, integrator._stiffness),
        "iterations": implicit.iterations / implicit.solves if implicit else 0,
        "bytes": space.max(peak_bytes() - before),
        "received": space.max(sum(received.values())) / fluxes.evaluations,
    }
    if comm.rank == 0:
        print(json.dumps(found))


def run(ranks=1, **options):
    command = ["mpirun", "-n", str(ranks), sys.executable, __file__, json.dumps(options)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def growth():
    rows = []
    for dim, delta, method in np.ndindex(2, 2, 2):
        options = {"dim": dim + 2, "delta": delta * 0.2, "method": ("explicit", "implicit")[method]}
        small, large = run(nodes=1e5, **options), run(nodes=1e6, **options)
        tenfold = 10 * small["nodes"] / large["nodes"] * large["step"] / small["step"]
        work = "iterations" if method else "evaluations"
        rows.append([
            f"{dim + 2}D, δ = {options['delta']:g}, {options['method']}", f"{large['set_up']:.1f}",
            f"{small['step']:.3g}", f"{large['step']:.3g}", f"{tenfold:.1f}",
            f"{small[work]:.3g} → {large[work]:.3g}",
            f"{large['bytes'] / large['nodes'] / 1e3:.2f}",
        ])  # fmt: skip
    header = ["case", "set-up at 10⁶, s", "step at 10⁵, s", "step at 10⁶, s", "ratio"]
    return table([*header, "stages, or iterations a solve", "kB a node"], rows)


def crossover():
    rows = []
    for dim, nodes in ((1, 1e3), (1, 1e4), (2, 1e4), (2, 1e5), (3, 1e5)):
        explicit, implicit = (
            run(dim=dim, nodes=nodes, method=m, step=0.05, steps=3)
            for m in ("explicit", "implicit")
        )
        stages = implicit["step"] / explicit["step"] * explicit["evaluations"]
        rows.append(
            [f"{dim}D", f"{explicit['nodes']:,}", f"{stages:.0f}", f"{implicit['iterations']:.1f}"]
        )
    return table(
        ["", "nodes", "explicit stages that cost one implicit step", "iterations a solve"], rows
    )


def kernels():
    rows = []
    for dim, kernel in [
        (2, k) for k in ("exp(-4*r**2)", "max(1 - 25*r**2, 0)**3", "-log(r)", "r")
    ] + [(3, "1/r")]:
        sizes = [
            run(dim=dim, nodes=nodes, kernel=kernel, step=1e-4, ball=True) for nodes in (1e4, 1e5)
        ]
        rows.append(
            [
                f"{dim}D `{kernel}`",
                *(f"{size['bytes'] / size['nodes'] / 1e3:.2f}" for size in sizes),
            ]
        )
    return table(["kernel, on a ball", "kB a node at 10⁴", "at 10⁵"], rows)


def speed_up():
    rows = []
    for delta in (0, 0.2):
        options = {"dim": 2, "nodes": 250_000, "delta": delta, "steps": 20}
        rounds = [[run(ranks, **options)["step"] for ranks in (1, 2)] for _ in range(5)]
        one, two = np.min(rounds, axis=0)
        rows.append([f"2D, δ = {delta}", f"{one:.3f}", f"{two:.3f}", f"{one / two:.2f}"])
    return table(["250,000 nodes", "step on 1 rank, s", "on 2, s", "speed-up"], rows)


def traffic():
    rows = []
    for dim, ball, delta in [
        (2, 0, 0),
        (2, 0, 0.2),
        (3, 0, 0),
        (3, 0, 0.2),
        (2, 1, 0.2),
        (3, 1, 0.2),
    ]:
        options = {"dim": dim, "ball": ball, "delta": delta, "step": 1e-6, "steps": 1}
        found = [run(ranks, nodes=250_000, **options) for ranks in (2, 4, 8)]
        sizes = np.array([[each["bytes"] / 1e6, each["received"] / 1e3] for each in found]).T
        name = f"{dim}D {('box', 'ball')[ball]}, δ = {delta}"
        rows.append([name, *(", ".join(f"{size:.0f}" for size in row) for row in sizes)])
    return table(["about 250,000 nodes", "MB held on 2, 4, 8 ranks", "kB received"], rows)


PARTS = {
    "A million nodes": growth,
    "Explicit against implicit": crossover,
    "Memory by kernel": kernels,
    "Two ranks": speed_up,
    "The busiest rank, for one evaluation of the flux": traffic,
}

if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("{"):
        measure(**json.loads(sys.argv[1]))
    else:
        for title, part in PARTS.items():
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                show({title: part()})
