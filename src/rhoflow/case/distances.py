"""W₂ from every replica to the PDE, shared over ranks."""

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import together
from rhoflow.core.tasks import share_out
from rhoflow.errors import InputError, SolverError
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.ensembles import write_ensemble
from rhoflow.storage.solution import StoredSolution


def store_with_distances(
    runs: Runs, tolerance: float | None, journal: DiskJournal, comm: MPI.Intracomm
) -> SolverError | None:
    """Collective. The particles are kept even if W₂ fails, and that failure is returned."""
    values, failure = None, None
    if journal.densities.count:
        try:
            with together(comm):
                pde = StoredSolution(journal.directory, lambda: None)
            values = _distances(pde, runs, tolerance, journal, comm)
        except (InputError, SolverError) as error:
            failure = SolverError(f"W2 could not be measured: {error}")
    with together(comm):
        if comm.rank == 0:
            write_ensemble(journal.writer, journal.directory, runs, values)
    return failure


def _distances(
    pde: StoredSolution, runs: Runs, tolerance: float | None, journal: Journal, comm: MPI.Intracomm
) -> Array:
    """Collective: (times, replicas) distances. Each rank reads `pde` on its own."""
    from rhoflow.transport.distance import w2

    def distance(at: tuple[int, ...]) -> float:
        return float(w2(pde.density(pde.times[at[0]]), runs.positions[at], tolerance))

    key, shape = f"w2-{pde.mesh_name}", runs.positions.shape[:2]
    pairs = list(np.ndindex(shape))
    return share_out(distance, pairs, task="W2", key=key, journal=journal, comm=comm).reshape(shape)
