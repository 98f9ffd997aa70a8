"""Progress with the time remaining: one changing line on a terminal, a few lines in a log."""

import sys
import time

from rhoflow.cli.ranks import say

_LONGEST_LOG_SILENCE = 600.0


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class ProgressLine:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._task, self._next_line = "", 0.0
        self._began = self._last_seen = time.monotonic()
        self._first = (self._began, 0.0)  # a resumed task does not start from 0

    def __call__(self, task: str, fraction: float) -> None:
        now = time.monotonic()
        if task != self._task:
            self.close()
            self._task, self._first = task, (now, fraction)
            self._began, self._next_line = self._last_seen, now + (0.2 if self._is_terminal else 1)
        self._last_seen, (since, first) = now, self._first
        if now < self._next_line or not first < fraction < 1:
            return
        left = duration((now - since) * (1 - fraction) / (fraction - first))
        self._show(f"{task}: {fraction:.0%}, about {left} left", "")
        pause = min(max(2, (now - since) / 2), _LONGEST_LOG_SILENCE)
        self._next_line = now + (0.2 if self._is_terminal else pause)

    def close(self) -> None:
        if self._task:
            self._show(f"{self._task}: {duration(self._last_seen - self._began)}", "\n")
        self._task = ""

    def _show(self, text: str, end: str) -> None:
        say(f"\r{text}\x1b[K{end}" if self._is_terminal else f"{text}\n", sys.stderr)
