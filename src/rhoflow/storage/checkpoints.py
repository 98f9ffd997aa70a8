"""The journal that keeps a job's state on disk."""

import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal, State
from rhoflow.core.parallel import together
from rhoflow.core.signals import StopRequest
from rhoflow.storage.blocks import BlockWriter, read_block
from rhoflow.storage.densities import DensityWriter
from rhoflow.storage.files import read_arrays
from rhoflow.storage.layout import CHECKPOINTS

Progress = Callable[[str, float], None]


class DiskJournal(Journal):
    """Asks for a checkpoint every `interval` seconds. Construction is collective."""

    def __init__(
        self,
        directory: Path,
        blocks: BlockWriter,
        interval: float,
        progress: Progress | None,
        stop: StopRequest | None,
    ) -> None:
        self.directory, self.writer = directory, blocks.writer
        self._folder, self._blocks = directory / CHECKPOINTS, blocks
        self._interval, self._progress, self._stop = interval, progress, stop
        self._is_part = False
        self.densities = DensityWriter(directory, blocks)
        self._restart_clock()

    def _restart_clock(self) -> None:
        self._due_at = time.monotonic() + self._interval

    def part(self, name: str) -> "DiskJournal":
        part = copy.copy(self)
        part._folder, part._is_part = self._folder / name, True
        part._restart_clock()
        return part

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def must_stop(self) -> bool:
        return bool(self._stop)

    def report(self, task: str, fraction: float) -> None:
        if self._progress:
            self._progress(task, fraction)

    def publish(self, solution: Any) -> None:
        if not self._is_part:
            self.densities.write(solution, is_final=False)
        self._restart_clock()

    def save(self, key: str, state: State) -> None:
        self.writer.write_arrays(self._folder / f"{key}.npz", state)
        self._restart_clock()

    def load(self, key: str) -> State | None:
        path = self._folder / f"{key}.npz"
        return read_arrays(path) if path.exists() else None

    def save_nodal(self, key: str, block: Array, comm: MPI.Intracomm) -> None:
        self._blocks.write(self._folder / f"{key}.h5", block)

    def load_nodal(self, key: str, comm: MPI.Intracomm) -> Array:
        path = self._folder / f"{key}.h5"
        if not comm.bcast(comm.rank == 0 and path.exists()):
            raise KeyError(key)
        with together(comm):
            block = read_block(path, comm)
        return block

    def discard(self, key: str) -> None:
        if self._blocks.comm.rank == 0:
            for path in (self._folder / f"{key}.npz", self._folder / f"{key}.h5"):
                path.unlink(missing_ok=True)
                self.writer.unsynced.discard(path)
