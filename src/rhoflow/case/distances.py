"""W₂ from every replica to the PDE, shared over ranks."""

import time

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.core.parallel import together
from rhoflow.errors import InputError, SolverError
from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.ensembles import write_ensemble
from rhoflow.storage.solution import StoredSolution

_ROUND_SECONDS = 2.0  # between meetings of the ranks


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
    pde: Solution, runs: Runs, tolerance: float | None, journal: Journal, comm: MPI.Intracomm
) -> Array:
    """Collective: (times, replicas) distances. Each rank reads `pde` on its own."""
    from rhoflow.transport.distance import w2

    key, values = f"w2-{pde.meshes[-1]['nodes']}", np.full(runs.positions.shape[:2], np.nan)
    with together(comm):
        saved = journal.load(key) if comm.rank == 0 else None
    if saved := comm.bcast(saved):
        values[: len(saved["values"])] = saved["values"]
    while len(pending := np.argwhere(np.isnan(values))):
        found, deadline = {}, time.monotonic() + _ROUND_SECONDS
        with together(comm):
            for index, replica in pending[comm.rank :: comm.size].tolist():
                density = pde.density(pde.times[index])
                particles = runs.positions[index, replica]
                found[index, replica] = float(w2(density, particles, tolerance))
                left = max(len(pending) - len(found) * comm.size, 0)
                journal.report("W2", 1 - left / values.size)
                if time.monotonic() > deadline or journal.must_stop():
                    break
        shares, stops = zip(*comm.allgather((found, journal.must_stop())), strict=True)
        for share in shares:
            for place, value in share.items():
                values[place] = value
        is_done = not np.isnan(values).any()
        with together(comm):
            if comm.rank == 0 and (is_done or any(stops) or journal.is_due()):
                journal.save(key, {"values": values})
        if any(stops) and not is_done:
            raise Interrupted("stopped while measuring W2")
    return values
