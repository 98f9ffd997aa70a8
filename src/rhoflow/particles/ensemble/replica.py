"""One replica of a particle system: its random streams, its records and its checkpoints.

Steps are taken in chunks of a fixed length, each with its own random stream. The positions at the
start of a chunk are therefore the whole state, and saving them disturbs nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.journal import Journal
from rhoflow.errors import InputError, SolverError
from rhoflow.particles.ensemble.schedule import Schedule

# Settings that a run, or its checkpoint from version 0.1.0, may leave out.
_USUAL: dict[str, float | str] = {
    "batch": 1, "holdout": "none", "birth_death": 0.0, "potential": "none",
}  # fmt: skip


def checksum(values: Array) -> str:
    """Tells arrays apart, but not by the round-off of another processor."""
    return f"checksum {np.abs(values.ravel()) @ np.linspace(1, 2, values.size):.6g}"


class Dynamics(ABC):
    task: str  # its name in progress reports
    chunk_steps: int
    score_count = 0
    settings: dict[str, float | str]  # beside the schedule's, what a resumed run must keep

    @abstractmethod
    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        """The (N, d) positions at t = 0."""

    @abstractmethod
    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        """From the start of a chunk at step `first`, the positions at each stop in that chunk.

        What is yielded at a stop must not depend on the stops after it.
        """

    def score(self, positions: Array, t: float) -> list[float]:
        """The numbers to keep for a saved time."""
        return []


class Replica:
    """Fills in its `saved` positions, their `scores`, and its `paths`."""

    def __init__(
        self,
        dynamics: Dynamics,
        schedule: Schedule,
        index: int,
        records: tuple[Array, Array, Array],
        journal: Journal,
    ) -> None:
        self.dynamics, self.schedule, self.index = dynamics, schedule, index
        self.saved, self.scores, self.paths = records
        self.journal, self.key = journal, f"replica-{index}"
        self.settings = _USUAL | schedule.settings() | dynamics.settings | {"task": dynamics.task}
        self.chunk = 0  # the next to be run, from `self.positions`
        self.recorded = -1  # the step up to which the records are filled in
        if not self._resume():
            self.positions = dynamics.draw_start(self._generator(0), index)
            self._record(0, self.positions)
            self._is_in_journal = False

    @property
    def is_finished(self) -> bool:
        return bool(self.recorded >= self.schedule.stops[-1])

    def _generator(self, stream: int) -> np.random.Generator:
        seeds = np.random.SeedSequence(self.schedule.seed, spawn_key=(self.index, stream))
        return np.random.Generator(np.random.SFC64(seeds))

    def run_chunk(self) -> None:
        """A last, partial chunk leaves the state alone, so that an extended run takes it again."""
        first, all_stops = self.chunk * self.dynamics.chunk_steps, self.schedule.stops
        boundary = first + self.dynamics.chunk_steps
        end = min(boundary, all_stops[-1])
        stops = np.append(all_stops[slice(*all_stops.searchsorted([first + 1, end]))], end)
        generator = self._generator(1 + self.chunk)
        states = self.dynamics.advance(self.positions.copy(), first, stops, generator)
        for stop, positions in zip(stops, states, strict=True):
            if not np.isfinite(positions).all():
                raise SolverError(
                    f"the {self.schedule.noun} overflowed by t = "
                    f"{self.schedule.clock.time_of(stop):g}; use a smaller step"
                )
            if stop > self.recorded:
                self._record(int(stop), positions)
        if end == boundary:
            self.chunk, self.positions = self.chunk + 1, positions
        self._is_in_journal = False

    def _record(self, step: int, positions: Array) -> None:
        saves = slice(*self.schedule.saved_steps.searchsorted([step, step + 1]))
        if saves.start < saves.stop:
            self.saved[saves] = positions
            self.scores[saves] = self.dynamics.score(positions, self.schedule.times[saves.start])
        marks = slice(*self.schedule.path_steps.searchsorted([step, step + 1]))
        self.paths[marks] = positions[: self.schedule.paths]
        self.recorded = step

    def _count_records(self) -> tuple[int, int]:
        saves = self.schedule.saved_steps.searchsorted(self.recorded, "right")
        return int(saves), int(self.schedule.path_steps.searchsorted(self.recorded, "right"))

    def save(self) -> None:
        if self._is_in_journal:
            return
        saves, marks = self._count_records()
        state = {
            "chunk": self.chunk,
            "recorded": self.recorded,
            "t": float(self.schedule.clock.time_of(self.recorded + 0.5)),  # the latest it rounds
            "positions": self.positions,
            "saved_steps": self.schedule.saved_steps[:saves],
            "path_steps": self.schedule.path_steps[:marks],
            "saved": self.saved[:saves],
            "scores": self.scores[:saves],
            "path_positions": self.paths[:marks],
        }
        self.journal.save(self.key, state | self.settings)
        self._is_in_journal = True

    def _resume(self) -> bool:
        state = self.journal.load(self.key)
        if state is None:
            return False
        for name, value in self.settings.items():
            if (stored := state.get(name, _USUAL.get(name))) != value:
                raise InputError(f"cannot resume with a changed {name}: {value}, not {stored}")
        self.chunk, self.recorded = int(state["chunk"]), int(state["recorded"])
        saves, marks = self._count_records()
        for name, count in ("saved_steps", saves), ("path_steps", marks):
            stored = state[name][state[name] <= self.schedule.stops[-1]]
            if not np.array_equal(stored, getattr(self.schedule, name)[:count]):
                raise InputError(
                    "cannot resume with other times in save up to t = "
                    f"{self.schedule.clock.time_of(self.recorded):g}; only later times may be added"
                )
        self.positions = np.array(state["positions"], float, order="C")
        self.saved[:saves] = state["saved"][:saves]
        if state["scores"].ndim == 2:
            self.scores[:saves] = state["scores"][:saves]
        else:  # version 0.1.0 kept one score
            self.scores[:saves] = [
                *map(self.dynamics.score, self.saved[:saves], self.schedule.times)
            ]
        self.paths[:marks] = state["path_positions"][:marks]
        self._is_in_journal = True
        return True
