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
from rhoflow.transport.distance import w2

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
    """Collective. The solver's tolerance governs the risk but not the density, whose mesh may be
    far too coarse for W₂. So the densities come from a ladder of meshes of their own."""

    def __init__(self, network: Network, setup: Setup) -> None:
        self.network, self._setup = network, setup
        self._name = "PDE" + f" for delta = {network.delta:g}" * bool(network.delta)
        self._h = 2 * self._solve_for_risk(setup.tolerance).mesh.cell_size
        self.fine = self._densities()
        self.refine()

    def _solve(self, **options: Any) -> Solution:
        setup = self._setup
        journal = setup.journal_for("pde", delta=self.network.delta, **options)
        return solve(
            self.network, setup.start, setup.times, comm=setup.comm, journal=journal, **options
        )

    def _solve_for_risk(self, tolerance: float) -> Solution:
        self._setup.progress(f"{self._name}, to tolerance {tolerance:.1g}")
        try:
            solution = self._solve(tolerance=tolerance, max_nodes=self._setup.max_nodes)
            self._tolerance = tolerance
        except ToleranceNotMet as failure:  # its error is still known, and goes in the tables
            solution, self._tolerance = failure.solution, 0.0
        self.risk, self.risk_error = (solution.diagnostics[name] for name in ("risk", "risk_error"))
        return solution

    def tighten(self, allowed: Array) -> bool:
        """Solve again if the risk's error is above what is allowed, and can still be lowered."""
        if self._tolerance <= _TIGHTEST_TOLERANCE or not (self.risk_error > allowed)[1:].any():
            return False
        needed = float((allowed / self.risk.clip(1e-300))[1:].min())
        self._solve_for_risk(max(min(needed, self._tolerance / 2), _TIGHTEST_TOLERANCE))
        return True

    def _densities(self) -> History:
        self._setup.progress(f"{self._name}, with h = {self._h:.3g}")
        solution = self._solve(h=self._h)
        return [solution.density(t) for t in self._setup.times]

    @property
    def nodes(self) -> int:
        return self.fine[0].mesh.node_count

    @property
    def can_refine(self) -> bool:
        return self.nodes * 2**self.network.domain.dim <= self._setup.max_nodes

    def refine(self) -> None:
        self.coarse, self.ratio = self.fine, 1.0
        while self.ratio < 1.4:  # a mesh that was too coarse for δ is finer than its h says
            self._h /= 2
            self.fine = self._densities()
            self.ratio = (self.nodes / len(self.coarse[0].values)) ** (1 / self.fine[0].dim)


def resolve(
    references: list[Reference], measure: Callable[..., Array], risk_gaps: Array, setup: Setup
) -> Array:
    """Collective: refine until the PDEs' errors are small beside the distances and the gaps in the
    risk. Returns the distances' error by time.

    `measure` takes a history for each reference and returns (times, samples) distances.
    """
    while True:
        fine = [reference.fine for reference in references]
        values, errors = measure(*fine), []
        for k, reference in enumerate(references):
            if reference.network.domain.dim == 1:  # where W₂ between two meshes is exact and quick
                change = np.array(list(map(w2, reference.coarse, reference.fine)))
            else:
                coarse = measure(*fine[:k], reference.coarse, *fine[k + 1 :])
                change = np.abs(coarse - values).max(axis=1)
            # First order is all that a pile on a wall allows.
            errors.append(change / (min(reference.ratio, 2) - 1))
        allowed = setup.pde_error * values.min(axis=1) / len(references)
        rough = [
            reference
            for reference, error in zip(references, errors, strict=True)
            if reference.can_refine and (error > allowed).any()
        ]
        for reference in rough:
            reference.refine()
        allowed = setup.pde_error * risk_gaps / len(references)
        were_tightened = [reference.tighten(allowed) for reference in references]
        if not rough and not any(were_tightened):
            return np.sum(errors, axis=0)
