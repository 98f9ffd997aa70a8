"""W₂ from every replica to the PDE, shared over ranks."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.core.tasks import share_out
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.ensembles import write_ensemble
from rhoflow.storage.solution import StoredSolution

_ERROR_SHARE = 0.02  # of W₂, that the PDE's own error may have


def store_with_distances(
    runs: Runs,
    tolerance: float | None,
    journal: DiskJournal,
    comm: MPI.Intracomm,
    solve_until: Callable[[Callable[[Any], float]], Any] | None = None,
) -> SolverError | None:
    """Collective. The particles are kept even if W₂ fails, and that failure is returned.

    `solve_until` takes a criterion, and carries on with the stored PDE's refinement.
    """

    def store(distances: Array | None) -> None:
        with together(comm):
            if comm.rank == 0:
                write_ensemble(journal.writer, journal.directory, runs, distances)

    def excess(solution: Any = None) -> float:
        if solution:
            journal.densities.write(solution)
        store(distances := _distances(runs, tolerance, journal, comm))
        return float((distances[1] / distances[0].clip(1e-300)).max()) / _ERROR_SHARE

    if not journal.densities.count:
        store(None)
        return None
    try:
        if excess() > 1 and solve_until:
            try:
                solution = solve_until(excess)
            except ToleranceNotMet as failure:  # its errors are known, though they rose again
                solution = failure.solution
            if (reached := excess(solution) * _ERROR_SHARE) > _ERROR_SHARE:
                solution.notes.append(
                    f"The PDE's own error may move W2 by up to {reached:.1%}. To bring that under "
                    f"{_ERROR_SHARE:.0%} takes more nodes: raise solver.max_nodes, and resume."
                )
                journal.densities.write(solution)
    except (InputError, SolverError) as error:
        store(None)
        return SolverError(f"W2 could not be measured: {error}")
    return None


def _distances(
    runs: Runs, tolerance: float | None, journal: DiskJournal, comm: MPI.Intracomm
) -> Array:
    """Collective: W₂ and its error, by time and replica. Each rank reads the PDE on its own."""
    from rhoflow.transport.distance import w2

    with together(comm):
        pde = StoredSolution(journal.directory, lambda: None)
    density = lru_cache(1)(pde.density)  # a time's replicas share its pieces

    def row(at: tuple[int, ...]) -> list[float]:
        distance = w2(density(pde.times[at[0]]), runs.positions[at], tolerance)
        return [distance, distance.error]

    key, shape = f"w2-with-errors-{pde.mesh_name}", runs.positions.shape[:2]
    pairs = list(np.ndindex(shape))
    rows = share_out(row, pairs, task="W2", key=key, journal=journal, comm=comm, width=2)
    return rows.T.reshape(2, *shape)
