"""A crowd, Keller–Segel and an annealed well: the time to a density error of 1e-4, beside peers.

    python benchmarks/wider_family.py [problem ...] [--error 1e-4] [--seconds 60]

The error is the L¹ distance over the mass from rhoflow's solution at a hundredth of that error,
which each peer confirms by converging to it. Each peer gets the fastest cells and steps that a
search finds. rhoflow is given the error as its tolerance, and its time includes its own estimate.
"""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
from baselines.family import Outcome, Problem, start, with_dolfinx, with_fipy, with_pypde
from tabulating import show, table

import rhoflow as rf

PROBLEMS = {
    "crowd": Problem(tau=0.05, cooling=0, crowding=1, strength=0, well=3, swing=0, end=1),
    "keller-segel": Problem(tau=0.05, cooling=0, crowding=0, strength=-2, well=0, swing=0, end=1),
    "annealed": Problem(tau=0.1, cooling=2, crowding=0, strength=0, well=4, swing=0.2, end=1),
}
PEERS = {
    "py-pde": ("pde", with_pypde, 32),
    "FiPy": ("fipy", with_fipy, 32),
    "DOLFINx": ("dolfinx", with_dolfinx, 6),
}
GROWTH = 2**0.5


def flow_of(problem: Problem) -> rf.GradientFlow:
    tau = f"{problem.tau}/(1 + {problem.cooling}*t)" if problem.cooling else problem.tau
    mixing = rf.InternalEnergy(f"{tau}*(rho*log(rho) + (1 - rho)*log(1 - rho))")
    energy = mixing if problem.crowding else rf.Entropy(tau)
    centre = f"0.5 - {problem.swing}*sin(6*t)" if problem.swing else "0.5"
    energy += rf.Potential(f"{problem.well}*((x - {centre})**2 + (y - 0.5)**2)/2")
    if problem.strength:
        energy += rf.Poisson(problem.strength, screening=1)
    mobility = "rho*(1 - rho)" if problem.crowding else "rho"
    return rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), energy, mobility=mobility)


def with_rhoflow(problem: Problem, tolerance: float) -> rf.Density:
    return rf.solve(flow_of(problem), start, [problem.end], tolerance=tolerance).density()


def seconds_of(call: Callable[[], object]) -> tuple[float, object]:
    began, result = time.perf_counter(), call()
    return time.perf_counter() - began - getattr(result, "compiling", 0), result


def fastest(
    solve: Callable[[int, int], Outcome], cells: int, exact: rf.Density, goal: float, limit: float
) -> tuple[float, float, str]:
    """Refines the cells or the steps, whichever gains more, and then tries fewer of each.
    Returns the error, the seconds and the sizes."""

    @cache
    def trial(finer: int, shorter: int) -> tuple[float, float, str]:
        sizes = round(cells * GROWTH**finer), round(12 * GROWTH**shorter)
        try:
            seconds, outcome = seconds_of(partial(solve, *sizes))
        except RuntimeError:  # a peer's density left the formulas' range on too coarse a mesh
            return np.inf, limit / 2 * GROWTH ** (finer + shorter), "it failed"
        error = outcome.weights @ np.abs(outcome.density - exact(outcome.points)) / exact.mass
        return error, seconds, f"{sizes[0]} cells, {sizes[1]} steps"

    with suppress(RuntimeError):
        solve(cells, 2)  # compiles
    at = (0, 0)
    while trial(*at)[0] > goal and trial(*at)[1] < limit:
        at = min((at[0] + 1, at[1]), (at[0], at[1] + 2), key=lambda each: trial(*each)[0])
    while cheaper := [e for e in ((at[0] - 1, at[1]), (at[0], at[1] - 1)) if trial(*e)[0] <= goal]:
        at = min(cheaper, key=lambda each: trial(*each)[1])
    error, seconds, sizes = trial(*at)
    return error, seconds, sizes + " (gave up)" * bool(error > goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=", ".join(PROBLEMS))
    parser.add_argument("--error", type=float, default=1e-4)
    parser.add_argument("--seconds", type=float, default=60, help="at which a peer's search ends")
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    rows = []
    for name in arguments.problems or PROBLEMS:
        problem = PROBLEMS[name]
        exact = with_rhoflow(problem, arguments.error / 100)
        runs = [seconds_of(partial(with_rhoflow, problem, arguments.error)) for _ in range(3)]
        seconds, density = min(runs, key=lambda run: run[0])
        error = exact.mesh.nodal_volumes @ np.abs(density(exact.points) - exact.values) / exact.mass
        nodes = f"{len(density.values):,} nodes"
        rows.append([name, "**rhoflow**", nodes, f"{error:.1e}", f"{seconds:.3g}", ""])
        for peer in arguments.peers:
            module, solve, cells = PEERS[peer]
            if not find_spec(module):
                rows.append(["", peer, "not installed", "", "", ""])
                continue
            error, own, sizes = fastest(
                partial(solve, problem), cells, exact, arguments.error, arguments.seconds
            )
            rows.append(["", peer, sizes, f"{error:.1e}", f"{own:.3g}", f"{own / seconds:.2g}×"])
            print(name, *rows[-1], file=sys.stderr)
    header = ["problem", "solver", "mesh", "error", "seconds", "÷ rhoflow's"]
    show({f"To a density error of {arguments.error:.0e}": table(header, rows)})


if __name__ == "__main__":
    main()
