"""Telling the user how each table and image was understood."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rhoflow.cli.ranks import say
from rhoflow.core.logs import READINGS


class _SayOnce(logging.Handler):
    """A job may read one file several times, as a study does for each delta."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (line := record.getMessage()) not in self._said:
            self._said.add(line)
            say(f"{line}\n")


@contextmanager
def saying_what_is_read() -> Iterator[None]:
    handler, level = _SayOnce(), READINGS.level
    READINGS.addHandler(handler)
    READINGS.setLevel(logging.INFO)
    try:
        yield
    finally:
        READINGS.removeHandler(handler)
        READINGS.setLevel(level)
