"""Where a running job keeps its state, and how it learns that it must stop."""

from typing import Any

from mpi4py import MPI

from rhoflow.core.checks import Array

State = dict[str, Any]  # numbers, strings and NumPy arrays


class Interrupted(Exception):  # not a failure: the state is saved
    """A run or a study wrote a checkpoint and stopped, on SIGTERM, SIGINT or SIGUSR1.

    Call `run` or `study` again with `resume=True` to continue. Under MPI, every rank raises it.

    Examples
    --------
    >>> import signal
    >>> case = {
    ...     "domain": {"box": [[0, 1]], "h": 0.1},
    ...     "energy": {"entropy": 1},
    ...     "initial": {"density": "2*x"},
    ...     "time": {"save": [1]},
    ... }
    >>> try:
    ...     rf.run(case, "heat", progress=lambda *_: signal.raise_signal(signal.SIGUSR1))
    ... except rf.Interrupted:
    ...     print(rf.load("heat").status)
    interrupted
    """


class Journal:
    """Keeps everything in memory. The storage layer's subclass keeps it on disk.

    Keys are short names made of letters, digits and hyphens. A job that is handed a journal with
    saved state carries on from that state.
    """

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}

    def part(self, name: str) -> "Journal":
        """A journal for one of a job's several solves, whose keys are apart from all others'."""
        return Journal()

    def is_due(self) -> bool:
        """Whether this rank wants a checkpoint now. Cheap; true until `save` is next called."""
        return False

    def must_stop(self) -> bool:
        """Whether this rank was told to save its state and raise `Interrupted`."""
        return False

    def report(self, task: str, fraction: float) -> None:
        """Progress, from 0 to 1, of this rank's part of the named task. Cheap."""

    def publish(self, solution: Any) -> None:
        """Collective: the best PDE result so far, offered at each checkpoint."""

    def save(self, key: str, state: State) -> None:
        """Replace an entry, all at once. Only the calling rank takes part."""
        self._entries[key] = state

    def load(self, key: str) -> State | None:
        return self._entries.get(key)

    def save_nodal(self, key: str, block: Array, comm: MPI.Intracomm) -> None:
        """Collective: store an array of which each rank holds its `block_bounds` share."""
        self._entries[key] = block

    def load_nodal(self, key: str, comm: MPI.Intracomm) -> Array:
        """Collective: this rank's `block_bounds` share of an array."""
        return self._entries[key]

    def discard(self, key: str) -> None:
        """Drop an entry if it exists. Every rank may call this."""
        self._entries.pop(key, None)
