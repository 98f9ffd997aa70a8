"""What runs have in common whose nodes keep their masses and move, on a line or in space."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import block_bounds, together
from rhoflow.errors import SolverError
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.run.evolution import Evolution, Job
from rhoflow.fem.space.graph import Space
from rhoflow.fem.stepping.integrator import StepControl

GAMMA = 1 - math.sqrt(0.5)  # the share of a step that each stage of Alexander's method spans
_MOST_REJECTIONS = 200


class Rejected(Exception):
    """A step that cannot be taken, and why."""


class PointState(NamedTuple):
    x: Array  # the positions, and all else that a resumed run needs
    energy: Level
    work: float = 0.0


class PointStepper(ABC):
    _aim = 0.85  # of the longest step that would be accurate enough
    _growth = math.inf  # the most by which the next step may be longer
    t: float
    step: float
    state: PointState
    rejections: int

    @abstractmethod
    def _attempt(self, step: float, end: float) -> float:
        """The step over the longest that would be accurate enough. If that is at most 1, `state`
        is now the one at the `end`."""

    @abstractmethod
    def dissipation(self) -> float: ...

    def advance(self, until: float) -> None:
        """Take one accepted step, the first of equal ones that would land on `until`."""
        growth = 4.0
        for _ in range(_MOST_REJECTIONS):
            parts = math.ceil((until - self.t) / self.step * (1 - 1e-9))
            step, factor = (until - self.t) / parts, 0.3
            end = until if parts == 1 else self.t + step
            if end == self.t:
                reason = "the step fell below round-off"
                break
            try:
                with np.errstate(all="ignore"):
                    error = self._attempt(step, end)
                factor, reason = self._aim / (error + 1e-9), "the error stayed above the tolerance"
                if error <= 1:
                    self.t, growth = end, min(growth, self._growth)
                    self.step = min(min(factor, factor**0.5) * step, max(growth * step, self.step))
                    return
            except Rejected as rejection:
                reason = str(rejection)
            self.step, growth = max(0.1, factor) * step, 1.0
            self.rejections += 1
        raise SolverError(f"the solver stopped at t = {self.t:.6g}: {reason}, at Δt = {step:.2g}")


class _SharedStepper:
    """Collective. Rank 0 takes the steps, so they are the same on any number of ranks."""

    t: float
    step: float
    state: PointState
    rejections: int

    def __init__(self, job: Job, stepper: PointStepper) -> None:
        self._comm, self._stepper = job.comm, stepper
        self._share()

    def advance(self, until: float) -> None:
        with together(self._comm):
            if self._comm.rank == 0:
                self._stepper.advance(until)
        self._share()

    def _share(self) -> None:
        stepper = self._stepper
        now = stepper.t, stepper.step, stepper.state, stepper.rejections
        self.t, self.step, self.state, self.rejections = (
            self._comm.bcast(now) if self._comm.size > 1 else now
        )

    def close(self) -> None: ...


class PointRun(Evolution, ABC):
    """Collective. What it stores for each time is its state's `x`, which every rank has `kept`."""

    nodes_move = True
    _energy: Any

    @abstractmethod
    def _stepper(
        self, control: StepControl, x: Array | None, t: float, step: float | None
    ) -> PointStepper: ...

    @abstractmethod
    def _widest(self) -> float:
        """The largest distance between neighbours."""

    def _begin(self, control: StepControl, x: Array | None, t: float, step: float | None) -> None:
        self._own_stepper = self._stepper(control, x, t, step)
        self.integrator = _SharedStepper(self.job, self._own_stepper)  # type: ignore[assignment]
        self.kept = [self.load(self.density_key(index)) for index in range(len(self.rows))]
        if not self.rows:
            self._save(self.state.energy)

    def _save(self, level: Level, projection: Array | None = None) -> None:
        self.kept.append(self.x.copy())
        super()._save(level, projection)

    @property
    def x(self) -> Array:
        return self.state.x  # type: ignore[attr-defined]

    def dissipation(self) -> float:
        comm = self.job.comm
        with together(comm):
            found = self._own_stepper.dissipation() if comm.rank == 0 else None
        return comm.bcast(found)

    def work(self) -> dict[str, Any]:
        return {
            "nodes": self.node_count,
            "cell_size": self._widest(),
            "degree": 1,
            "rejected_steps": self.integrator.rejections,
            "flux_evaluations": self.job.comm.bcast(self._energy.evaluations),
        }

    def _own(self, values: Array) -> Array:
        comm = self.job.comm
        return values[slice(*block_bounds(len(values), comm.size)[comm.rank :][:2])].copy()

    def load(self, key: str) -> Array:
        comm = self.job.comm
        return np.concatenate(comm.allgather(self.job.journal.load_nodal(key, comm)))

    def store(self, key: str) -> None:
        self.job.journal.save_nodal(key, self._own(self.x), self.job.comm)

    def discard_densities(self) -> None:
        """They are small, and a resumed run compares them again."""

    def space_at(self, index: int) -> Space:
        return Space(self.plan_at(index), self.job.comm, needs_walls=False)
