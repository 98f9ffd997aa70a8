"""Signals that ask a job to checkpoint and stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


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


@contextmanager
def catching_stop_signals() -> Iterator[StopRequest]:
    """Enter this after PETSc is imported, since PETSc replaces the handlers."""
    request, is_main = StopRequest(), threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, request.make) for number in _STOP_SIGNALS if is_main}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
