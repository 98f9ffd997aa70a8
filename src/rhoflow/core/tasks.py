"""Many independent computations, shared over ranks and kept in a journal."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.core.parallel import together

Item = TypeVar("Item")

_ROUND_SECONDS = 2.0  # between meetings of the ranks


def share_out(
    function: Callable[[Item], Any],
    items: Sequence[Item],
    *,
    task: str,
    key: str,
    journal: Journal,
    comm: MPI.Intracomm,
    width: int = 1,
) -> Array:
    """Collective: a row for each item, of the `width` numbers that the function gives for it.

    Rows that the journal holds under `key` are not computed again. More items may follow them.
    """
    values = np.full((len(items), width), np.nan)
    with together(comm):
        saved = journal.load(key) if comm.rank == 0 else None
    if saved := comm.bcast(saved):
        values.flat[: saved["values"].size] = saved["values"]
    is_pending = np.isnan(values).all(axis=1)
    while len(pending := np.flatnonzero(is_pending)):
        found, deadline = {}, time.monotonic() + _ROUND_SECONDS
        with together(comm):
            for index in pending[comm.rank :: comm.size].tolist():
                found[index] = function(items[index])
                left = max(len(pending) - len(found) * comm.size, 0)
                journal.report(task, 1 - left / len(items))
                if time.monotonic() > deadline or journal.must_stop():
                    break
        shares, stops = zip(*comm.allgather((found, journal.must_stop())), strict=True)
        for share in shares:
            for index, row in share.items():
                values[index], is_pending[index] = row, False
        with together(comm):
            if comm.rank == 0 and (not is_pending.any() or any(stops) or journal.is_due()):
                journal.save(key, {"values": values})
        if any(stops) and is_pending.any():
            raise Interrupted(f"stopped while measuring {task}")
    return values
