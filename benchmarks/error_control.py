"""Is the true error within the tolerance, and within twice the estimate?

The nine reference cases are checked against their independent risks. The others are checked in
every diagnostic against the same solver at half the smallest estimate that any run reached.
The truth's own doubt is allowed for: its stated accuracy, or half its estimate. To keep this to ten
minutes, meshes are held to fewer nodes than by default.
"""

import sys

import numpy as np
from problems import PROBLEMS
from references import REFERENCES, START
from tabulating import show, table

import rhoflow as rf

TOLERANCES = (1e-2, 1e-3, 1e-4)
MAX_NODES = {1: 4_200, 2: 70_000, 3: 130_000}


def attempt(problem, start, times, tolerance, allowance=1):
    limit = allowance * MAX_NODES[problem.domain.dim]
    try:
        return rf.solve(problem, start, times, tolerance=tolerance, max_nodes=limit), True
    except rf.ToleranceNotMet as failure:
        return failure.solution, False


def judge(solution, truth, doubts):
    """The worst error against the estimate, beyond the truth's own doubt."""
    columns = solution.diagnostics
    return max(
        (
            (np.abs(columns[name][-len(exact) :] - exact) - doubts[name]).clip(0)
            / columns[f"{name}_error"][-len(exact) :]
        ).max()
        for name, exact in truth.items()
    )


def row(name, problem, start, times, truth=None, doubts=None):
    runs = [attempt(problem, start, times, tolerance) for tolerance in TOLERANCES]
    if truth is None:
        tightest, is_met = runs[-1]
        if is_met:
            tightest = attempt(problem, start, times, tightest.reached / 2, allowance=3)[0]
        names = [name[:-6] for name in tightest.diagnostics if name.endswith("_error")]
        truth = {name: tightest.diagnostics[name] for name in names}
        doubts = {name: tightest.diagnostics[f"{name}_error"] / 2 for name in names}
    cells = [
        f"{judge(run, truth, doubts):.2f} on {run.meshes[-1]['nodes']:,}"
        if is_met
        else f"says it reached {run.reached:.1e}"
        for run, is_met in runs
    ]
    print(name, cells, file=sys.stderr, flush=True)
    return [name, *cells]


def tables(chosen=()):
    rows = []
    for name, case in REFERENCES.items():
        if name in chosen or not chosen:
            risks = np.array(list(case.risks.values()))
            known = {"risk": risks}, {"risk": case.accuracy * risks}
            rows.append(row(name, case.network(), START, list(case.risks), *known))
    rows += [row(name, *make()) for name, make in PROBLEMS.items() if name in chosen or not chosen]
    header = ["problem", *(f"tolerance {tolerance:.0e}" for tolerance in TOLERANCES)]
    return {"True error over its estimate, and nodes": table(header, rows)}


if __name__ == "__main__":
    show(tables(sys.argv[1:]))
