"""The solver on large meshes and several ranks. Each measurement has a process of its own."""

import json
import resource
import subprocess
import sys
import time

from references import CONCAVE_2D, START
from tabulating import show, table

TIMES = [0.5]
# The dimension, δ, the elements along a side, and their degree.
CASES = [(3, 0.3, 8, 7), (3, 0.3, 15, 7), (2, 0.2, 80, 7)]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(dim, delta, options, times):
    """A whole solve, after the same on a tiny mesh has loaded all compiled code."""
    import rhoflow as rf

    box = rf.Box([(-1, 1)] * dim)
    network = rf.BumpNetwork(box, CONCAVE_2D if dim == 2 else "4 - r**2", delta=delta, tau=0.01)
    rf.solve(network, START, [1e-3], h=1, degree=options["degree"])
    before, began = peak_bytes(), time.perf_counter()
    solution = rf.solve(network, START, times, **options)
    space, mesh = solution.space, solution.meshes[-1]
    seconds, memory = space.max(time.perf_counter() - began), space.max(peak_bytes() - before)
    if space.comm.rank == 0:
        found = {
            "seconds": seconds,
            "bytes": memory,
            "nodes": mesh["nodes"],
            "steps": mesh["steps"],
        }
        print(json.dumps(found))


def run(ranks, *arguments):
    command = ["mpirun", "-n", str(ranks), sys.executable, __file__, json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def rows():
    for dim, delta, across, degree in CASES:
        options = {"h": 2 * (1 - delta) / across, "degree": degree, "step_tolerance": 1e-4}
        one, two = (run(ranks, dim, delta, options, TIMES) for ranks in (1, 2))
        yield [
            f"{dim}D, δ = {delta:g}, degree {degree}", f"{one['nodes']:,}", one["steps"],
            f"{one['seconds']:.1f}", f"{one['bytes'] / one['nodes'] / 1e3:.2f}",
            f"{two['seconds']:.1f}", f"{one['seconds'] / two['seconds']:.2f}",
            f"{two['bytes'] / one['bytes']:.0%}",
        ]  # fmt: skip


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*json.loads(sys.argv[1]))
    else:
        header = ["case", "nodes", "steps", "seconds", "kB a node", "on 2 ranks", "speed-up"]
        show({"Whole solves": table([*header, "memory of each rank"], rows())})
