"""Signals that ask a job to stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
_TAKEN_BY_PETSC = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE)


class StopRequest:
    def __init__(self) -> None:
        self._made_at = math.inf

    def __bool__(self) -> bool:
        return self._made_at < math.inf

    def make(self, number: int, _: Any) -> None:
        self._made_at = min(self._made_at, time.monotonic())
        # A launcher may deliver one signal twice; a later Ctrl-C means now.
        if number == signal.SIGINT and time.monotonic() > self._made_at + 1:
            raise KeyboardInterrupt


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def catching_stop_signals() -> Iterator[StopRequest]:
    """Blocks may nest, and then share one request. MPI takes SIGUSR1 as it starts, so enter a
    block after that."""
    outer = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    request = outer if isinstance(outer, StopRequest) else StopRequest()
    earlier = {n: signal.signal(n, request.make) for n in _STOP_SIGNALS if _is_main_thread()}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)


def start_petsc() -> None:
    """PETSc would answer a request to end, or a closed pipe, with a crash report. Python still
    knows the handlers that PETSc replaced, so they can be put back."""
    import_module("petsc4py.PETSc")
    for number in _TAKEN_BY_PETSC if _is_main_thread() else ():
        signal.signal(number, signal.getsignal(number) or signal.SIG_DFL)


def stop_at_once() -> None:
    """For the rest of a `catching_stop_signals` block, in work that has no checkpoint to write."""
    if _is_main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
