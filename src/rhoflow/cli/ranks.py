"""One message and one exit status, on any number of ranks. MPI starts only if it is needed."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_PATIENCE = 5.0  # seconds for the other ranks to meet the same error

_everyone: Any = None  # a communicator of its own, since a failure may leave others in mid-call


def join() -> None:
    global _everyone
    if any(name in os.environ for name in _LAUNCHER_VARIABLES):
        from mpi4py import MPI

        _everyone = MPI.COMM_WORLD.Dup()


def is_first() -> bool:
    return _everyone is None or _everyone.rank == 0


def say(text: str, stream: Any = None) -> None:
    """Print on rank 0. A reader that has gone away must not end the run."""
    stream = stream or sys.stdout
    if is_first():
        try:
            print(text, end="", file=stream, flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def end(status: int, message: str, is_collective: bool) -> int:
    """Report a failure. If other ranks have not met it too, they are waiting and must be ended."""
    line = f"rhoflow: {' '.join(message.split())}\n"
    if _everyone is None or not is_collective or _all_arrive():
        say(line, sys.stderr)
        return status
    from rhoflow.core.parallel import abort

    with suppress(OSError):
        print(line, end="", file=sys.stderr, flush=True)
    return abort(_everyone, status)


def _all_arrive() -> bool:
    # Later ranks wait longer, so that of several that failed only one reports.
    request, deadline = (
        _everyone.Ibarrier(),
        time.monotonic() + _PATIENCE + min(_everyone.rank, 8) / 2,
    )
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
