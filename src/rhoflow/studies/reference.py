"""A PDE solution, refined until its own error is small beside what is measured against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fem.solve import solve
from rhoflow.model.measures import Density
from rhoflow.model.network import BumpNetwork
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

    def share_out(self, function: Callable[[Item], Any], items: Sequence[Item]) -> Array:
        """Collective: the function's value for each item, the ranks taking them in turn."""
        comm = self.comm
        with together(comm):
            own = [function(item) for item in items[comm.rank :: comm.size]]
        parts = comm.allgather(own)
        return np.array([parts[k % comm.size][k // comm.size] for k in range(len(items))])


class Reference:
    """Collective. The solver's tolerance governs the risk but not the density, whose mesh may be
    far too coarse for W₂. So the densities come from a ladder of meshes of their own."""

    def __init__(self, network: BumpNetwork, setup: Setup) -> None:
        self.network, self._setup = network, setup
        self._h = 2 * self._solve_for_risk(setup.tolerance).mesh.cell_size
        self.fine = self._densities()
        self.refine()

    def _solve(self, **options: Any) -> Solution:
        setup = self._setup
        return solve(self.network, setup.start, setup.times, comm=setup.comm, **options)

    def _solve_for_risk(self, tolerance: float) -> Solution:
        self._setup.progress(
            f"PDE for delta = {self.network.delta:g}, to tolerance {tolerance:.1g}"
        )
        try:
            solution = self._solve(tolerance=tolerance, max_nodes=self._setup.max_nodes)
            self._tolerance = tolerance
        except ToleranceNotMet as failure:  # its error is still known, and goes in the tables
            solution, self._tolerance = failure.solution, 0.0
        self.risk, self.risk_error = (solution.diagnostics[name] for name in ("risk", "risk_error"))
        return solution

    def resolve_risk(self, gaps: Array) -> None:
        """Tighten the tolerance until the risk's error is small beside these gaps."""
        while self._tolerance > _TIGHTEST_TOLERANCE:
            allowed = self._setup.pde_error * gaps
            if not (self.risk_error > allowed)[1:].any():
                return
            needed = float((allowed / self.risk.clip(1e-300))[1:].min())
            self._solve_for_risk(max(min(needed, self._tolerance / 2), _TIGHTEST_TOLERANCE))

    def _densities(self) -> History:
        self._setup.progress(f"PDE for delta = {self.network.delta:g}, with h = {self._h:.3g}")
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


def resolve_w2(references: list[Reference], measure: Callable[..., Array], setup: Setup) -> Array:
    """Collective: refine until the meshes hardly affect `measure`, and return its error by time.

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
        if not rough:
            return np.sum(errors, axis=0)
        for reference in rough:
            reference.refine()
