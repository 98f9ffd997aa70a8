"""MPI conventions shared by the solvers."""

import fcntl
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import NoReturn

import numpy as np
from mpi4py import MPI

from rhoflow.errors import InputError, SolverError

WORLD = MPI.COMM_WORLD
_LAUNCHER_PATIENCE = 5.0  # seconds


@contextmanager
def together(comm: MPI.Intracomm) -> Iterator[None]:
    """Collective: bad input met by any rank inside the block is raised on every rank.

    The block must not communicate, since a rank that fails leaves it early.
    """
    failure: Exception | None = None
    try:
        yield
    except (InputError, SolverError, OSError) as error:
        failure = error
    failures = comm.allgather(failure) if comm.allreduce(failure is not None) else [None]
    if first := next(filter(None, failures), None):
        raise first


def block_bounds(count: int, ranks: int) -> np.ndarray:
    """Where each rank's share of `count` items starts, and where the last one ends."""
    return np.arange(ranks + 1) * count // ranks


def _end_all_ranks(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
    """An uncaught exception on one rank would leave the others waiting for ever."""
    is_shared = isinstance(error, InputError | SolverError)
    if is_shared and WORLD.rank > 0:
        time.sleep(2)  # rank 0 has probably met the same error, and one report is enough
    _report_exception(kind, error, traceback)
    abort(WORLD, 2 if isinstance(error, InputError) else 1)


def abort(comm: MPI.Intracomm, status: int) -> NoReturn:
    """End every rank, once the launcher has read this one's output. It drops whatever is unread."""
    deadline = time.monotonic() + _LAUNCHER_PATIENCE
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # not a pipe, or its reader has gone
            stream.flush()
            while _has_unread(stream.fileno()) and time.monotonic() < deadline:
                time.sleep(0.01)
    time.sleep(0.2)  # for the launcher to pass it on
    comm.Abort(status)


def _has_unread(pipe: int) -> bool:
    return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


if WORLD.size > 1:
    _report_exception, sys.excepthook = sys.excepthook, _end_all_ranks
