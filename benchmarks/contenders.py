"""Timed runs of rhoflow and of the scripts in baselines/ on the reference problems."""

import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from references import REFERENCES, START

import rhoflow as rf


class Run(NamedTuple):
    seconds: float
    risks: np.ndarray
    case: str
    lowest_density: float
    mesh: str

    @property
    def error(self) -> float:
        """The worst relative error of the risk."""
        return np.abs(self.risks / list(REFERENCES[self.case].risks.values()) - 1).max()


def best_time(job: Callable[[], Any]) -> tuple[float, Any]:
    """Short jobs are repeated, which also leaves out what they compile on the first go."""
    seconds: list[float] = []
    while len(seconds) < 7 and sum(seconds) < (5 if len(seconds) < 2 else 0.5):
        begin = time.process_time()
        result = job()
        seconds.append(time.process_time() - begin)
    return min(seconds), result


def solve(case: str, **options: Any) -> Any:
    reference = REFERENCES[case]
    return rf.solve(reference.network(), START, list(reference.risks), **options)


@cache
def ours(case: str, **options: float) -> Run:
    seconds, solution = best_time(lambda: solve(case, **options))
    risks, lowest = solution.diagnostics["risk"][1:], solution.diagnostics["min_density"].min()
    return Run(seconds, risks, case, lowest, f"{solution.meshes[-1]['nodes']:,} nodes")


class Script(NamedTuple):
    name: str
    module: str
    library: str | None = None  # one that the environment lacks

    @property
    def is_installed(self) -> bool:
        return self.library is None or find_spec(self.library) is not None


@cache
def theirs(script: Script, case: str, settings: tuple[float, ...]) -> Run:
    """`settings` are the arguments of the script's `solve`, after τ."""
    module = import_module(f"baselines.{script.module}")
    arguments = (REFERENCES[case].tau, *settings)
    if hasattr(module, "prepare"):
        module.prepare(*arguments)
    seconds, outcome = best_time(lambda: module.solve(*arguments))
    return Run(seconds, outcome.risks, case, outcome.lowest_density, f"{settings[0]}²")


def theirs_extrapolated(script: Script, case: str, settings: tuple[float, ...]) -> Run:
    """Richardson's rule, from a run at `settings` and one with twice the cells and steps."""
    coarse = theirs(script, case, settings)
    fine = theirs(script, case, tuple(2 * count for count in settings))
    return fine._replace(
        seconds=coarse.seconds + fine.seconds,
        risks=(4 * fine.risks - coarse.risks) / 3,
        mesh=f"{coarse.mesh} and {fine.mesh}",
    )
