"""Is the true error within the tolerance, and within twice the estimate?

The nine reference cases are checked against their independent risks, and four problems against
exact solutions. The others are checked in every diagnostic against the same solver at half the
smallest estimate that any run reached, with up to twice the default limit on nodes. The truth's own
doubt is allowed for: its stated accuracy, or half its estimate.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from problems import EXACT, HELD_OUT, PROBLEMS
from references import REFERENCES, START
from tabulating import show, table

import rhoflow as rf
from rhoflow.fem.accuracy.refinement import MAX_NODES

TOLERANCES = (1e-2, 1e-3, 1e-4)


def attempt(problem, start, times, tolerance, max_nodes=None):
    try:
        return rf.solve(problem, start, times, tolerance=tolerance, max_nodes=max_nodes), True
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
            limit = 2 * MAX_NODES[problem.domain.dim]
            tightest = attempt(problem, start, times, tightest.reached / 2, limit)[0]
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


def named_row(name):
    if name in REFERENCES:
        case = REFERENCES[name]
        risks = np.array(list(case.risks.values()))
        known = {"risk": risks}, {"risk": case.accuracy * risks}
        return row(name, case.network(), START, list(case.risks), *known)
    if name in EXACT:
        problem, start, times, formulas = EXACT[name]
        truth = {column: exact(np.array(times)) for column, exact in formulas.items()}
        return row(name, problem, start, times, truth, dict.fromkeys(truth, 0))
    return row(name, *(PROBLEMS | HELD_OUT)[name]())


def tables(chosen=()):
    groups = {
        "True error over its estimate, and nodes": [*REFERENCES, *PROBLEMS],
        "The same on problems that the estimator was not fitted to": [*EXACT, *HELD_OUT],
    }
    header = ["problem", *(f"tolerance {tolerance:.0e}" for tolerance in TOLERANCES)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        return {
            title: table(header, pool.map(named_row, wanted))
            for title, names in groups.items()
            if (wanted := [name for name in names if name in chosen or not chosen])
        }


if __name__ == "__main__":
    show(tables(sys.argv[1:]))
