"""W₂ from every replica to the PDE, shared over ranks."""

import time

import numpy as np
from mpi4py import MPI

from rhoflow.journal import Interrupted, Journal
from rhoflow.model.checks import Array
from rhoflow.model.solution import Solution
from rhoflow.parallel import together
from rhoflow.particles.runs import Runs
from rhoflow.transport.distance import w2

_ROUND_SECONDS = 2.0  # between meetings of the ranks


def distances(
    pde: Solution, runs: Runs, tolerance: float | None, journal: Journal, comm: MPI.Intracomm
) -> Array:
    """Collective: (times, replicas) distances. Each rank reads `pde` on its own."""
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
                found[index, replica] = float(
                    w2(density, runs.positions[index, replica], tolerance)
                )
                journal.report(
                    "W2", min(1, 1 - (len(pending) - len(found) * comm.size) / values.size)
                )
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
