"""Running replicas over MPI ranks, with progress, checkpoints and interruption."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.core.parallel import block_bounds, together
from rhoflow.particles.ensemble.consensus import Consensus
from rhoflow.particles.ensemble.replica import Dynamics, Replica
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule

_POLL_SECONDS = 0.05


def run_ensemble(
    dynamics: Dynamics, schedule: Schedule, comm: MPI.Intracomm, journal: Journal | None
) -> tuple[Runs, Array]:
    """Collective: all replicas and their (scores, times, replicas) scores, on every rank."""
    journal = Journal() if journal is None else journal
    replicas, dim = schedule.replicas, schedule.dim
    saved = np.empty((replicas, len(schedule.times), schedule.count, dim))
    scores = np.empty((replicas, len(schedule.times), dynamics.score_count))
    paths = np.empty((replicas, len(schedule.path_steps), schedule.paths, dim))
    bounds = block_bounds(replicas, comm.size)
    own = range(bounds[comm.rank], bounds[comm.rank + 1])
    queue = (Replica(dynamics, schedule, i, (saved[i], scores[i], paths[i]), journal) for i in own)

    def report(replicas_done: float) -> None:
        journal.report(dynamics.task, min(replicas_done / len(own), 1.0) if own else 1.0)

    consensus, is_complete = Consensus(comm), False
    with together(comm):
        try:
            is_complete = _work_through(queue, journal, consensus, report)
        finally:
            is_halted = consensus.leave(halts=not is_complete)
    if is_halted:
        raise Interrupted(f"{dynamics.task} stopped on request")
    report(len(own))
    for records in saved, scores, paths:
        counts = np.diff(bounds) * records[0].size
        comm.Allgatherv(MPI.IN_PLACE, [records, counts])
    path_times = schedule.clock.time_of(schedule.path_steps)
    return Runs(schedule.times, saved.swapaxes(0, 1), path_times, paths.swapaxes(0, 1)), scores.T


def _work_through(
    queue: Iterator[Replica],
    journal: Journal,
    consensus: Consensus,
    report: Callable[[float], None],
) -> bool:
    """Whether every replica was finished."""
    next_report = 0.0
    for done, replica in enumerate(queue):
        while not replica.is_finished:
            replica.run_chunk()
            if journal.must_stop() or consensus.is_halted():
                replica.save()
                return False
            if journal.is_due():
                replica.save()
            if time.monotonic() >= next_report:
                report(done + replica.recorded / replica.schedule.stops[-1])
                next_report = time.monotonic() + _POLL_SECONDS
        replica.save()
    return True
