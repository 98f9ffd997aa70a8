"""A PDE solution, refined until its own error is small beside what is measured against it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.core.tasks import share_out
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fem.solve import solve
from rhoflow.model.measures import Density
from rhoflow.model.networks import Network
from rhoflow.model.solution import Solution

Item = TypeVar("Item")
History = list[Density]  # one for each time

_TIGHTEST_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Setup:
    """What every part of a study shares."""

    start: Any
    times: Array
    tolerance: float
    pde_error: float
    max_nodes: int
    comm: MPI.Intracomm
    progress: Callable[[str], None]
    journal: Journal

    def share_out(
        self,
        function: Callable[[Item], Any],
        items: Sequence[Item],
        data: list[Array],
        width: int = 1,
    ) -> Array:
        """Collective: a row of results for each item. They are stored under a digest of the
        `data` that determine them, so a resumed study cannot take one batch for another."""
        digest = hashlib.sha256()
        for array in data:
            digest.update(np.ascontiguousarray(array).data)
        return share_out(
            function, items, task="W2", key=digest.hexdigest()[:32], journal=self.journal,
            comm=self.comm, width=width,
        )  # fmt: skip

    def journal_for(self, task: str, **settings: float) -> Journal:
        """Settings that differ only by round-off, as on other ranks, name the same journal."""
        words = [f"{name}-{value:.9g}" for name, value in settings.items()]
        return self.journal.part("-".join([task, *words]))


class Reference:
    """Collective. Each solve has a journal of its own, so a resumed study retraces its steps."""

    def __init__(self, network: Network, setup: Setup) -> None:
        self.network, self._setup, self._solves = network, setup, 0
        self.densities: History = []
        self._solve_for_risk(setup.tolerance)

    def _history(self, solution: Solution) -> History:
        return [solution.density(t) for t in self._setup.times]

    def _solve(
        self, purpose: str, tolerance: float, criterion: Callable[[Solution], float] | None = None
    ) -> tuple[Solution, bool]:
        """The solution, and whether it met the tolerance."""
        setup, delta = self._setup, self.network.delta
        setup.progress("PDE" + f" for delta = {delta:g}" * bool(delta) + f", {purpose}")
        self._solves += 1
        journal = setup.journal_for("pde", delta=delta, tolerance=tolerance, solve=self._solves)
        try:
            return solve(
                self.network, setup.start, setup.times, tolerance=tolerance,
                density_tolerance=setup.tolerance, max_nodes=setup.max_nodes, criterion=criterion,
                comm=setup.comm, journal=journal,
            ), True  # fmt: skip
        except ToleranceNotMet as failure:  # its error is still known, and goes in the tables
            return failure.solution, False

    def _solve_for_risk(self, tolerance: float) -> None:
        solution, is_met = self._solve(f"to tolerance {tolerance:.1g}", tolerance)
        self._tolerance, columns = tolerance * is_met, solution.diagnostics
        self.risk, self.risk_error = columns["risk"], columns["risk_error"]
        self.quadrature = solution.meshes[-1].get("quadrature", self.network.quadrature)
        if not self.densities or solution.mesh.node_count > len(self.densities[-1].values):
            self.densities = self._history(solution)

    def tighten(self, allowed: Array) -> bool:
        """Solve again if the risk's error is above what is allowed, and can still be lowered."""
        if self._tolerance <= _TIGHTEST_TOLERANCE or not (self.risk_error > allowed)[1:].any():
            return False
        needed = float((allowed / self.risk.clip(1e-300))[1:].min())
        self._solve_for_risk(max(min(needed, self._tolerance / 2), _TIGHTEST_TOLERANCE))
        return True

    def refine(self, excess: Callable[[History], float]) -> None:
        """Until `excess`, the error of the distances over what is allowed, is at most 1."""
        if self._tolerance and excess(self.densities) > 1:
            solution, _ = self._solve(
                "as finely as W2 needs", self._tolerance, lambda each: excess(self._history(each))
            )
            self.densities = self._history(solution)


def tighten(references: list[Reference], risk_gaps: Array, setup: Setup) -> None:
    """Collective: until the errors of the risks are small beside the gaps in the risk."""
    for reference in references:
        while reference.tighten(setup.pde_error * risk_gaps / len(references)):
            pass
