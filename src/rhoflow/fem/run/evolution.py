"""One run on one mesh, from the start or from a checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal, State
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.flux import scheme
from rhoflow.fem.flux.birth_death import GrowingScheme
from rhoflow.fem.run.bounds import within_bounds
from rhoflow.fem.run.diagnostics import Diagnostics
from rhoflow.fem.run.initial import InitialDensity
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.stepping.integrator import Integrator, StepControl
from rhoflow.model.flow import GradientFlow, Start


@dataclass(frozen=True)
class Job:
    """What every mesh of a solve shares."""

    flow: GradientFlow
    start: Start
    times: Array
    journal: Journal
    comm: MPI.Intracomm
    callback: Callable[[Any], Any] | None = None

    def recall(self, key: str) -> State | None:
        """Collective."""
        return self.comm.bcast(self.journal.load(key) if self.comm.rank == 0 else None)

    def remember(self, key: str, entry: State) -> None:
        """Collective: rank 0's entry."""
        if self.comm.rank == 0:
            self.journal.save(key, entry)
        self.comm.Barrier()

    def space(self, plan: Plan) -> Space:
        """Pressure keeps mass from piling up on walls, unless the cells are too coarse for it."""
        flow = self.flow
        has_piles = (plan.degree == 1 or not flow.has_pressure) and not flow.is_singular
        return Space(plan, self.comm, flow.is_convolved, has_piles)


class Observer:
    """Sees a run after each accepted step, and may end it. All its methods are collective."""

    def after_step(self, run: "Evolution") -> None: ...

    def after_saving(self, run: "Evolution") -> None:
        """At t = 0 and at each saved time."""

    def at_end(self, run: "Evolution") -> None:
        """After the last saved time."""

    def memory(self) -> State:
        """What a checkpoint must keep for it."""
        return {}

    def restore(self, memory: State) -> None: ...


class Evolution:
    """Collective. `ending` is None while running, then "done", "stopped", "blow-up" or "failed"."""

    def __init__(self, job: Job, plan: Plan, control: StepControl, key: str) -> None:
        self.job, self.key, self.space = job, key, job.space(plan)
        self.energy = DiscreteEnergy(job.flow, self.space)
        self.scheme = (GrowingScheme if job.flow.grows else scheme.Scheme)(self.space, self.energy)
        self.diagnostics = Diagnostics(job.flow, self.space)
        self.observers: Sequence[Observer] = ()
        self.ending: str | None = None
        self.failure = ""
        self.rows: list[Array] = []
        self.saved = job.recall(key)
        if saved := self.saved:
            lacking = len(self.diagnostics.names) - saved["rows"].shape[1]  # in format 1
            rows = np.pad(saved["rows"], [(0, 0), (0, lacking)], constant_values=np.nan)
            self.rows, t = list(rows), float(saved["t"])
            if not np.array_equal(saved["rows"][:, 0], job.times[: len(self.rows)]):
                raise InputError("save must begin with the times that the earlier run has saved")
            if len(self.rows) < len(job.times) and job.times[len(self.rows)] <= t:
                raise InputError(f"save cannot add a time before the checkpoint, at t = {t:.6g}")
            density = self.load(str(saved["density"]))
            self.integrator = Integrator(self.scheme, control, density, t, float(saved["step"]))
        else:
            initial = InitialDensity(job.start, self.space)
            density = within_bounds(initial, self.energy)
            self.energy.check(density)
            self.integrator = Integrator(self.scheme, control, density, 0.0, None)
            level = self.state.energy
            if density is not initial.values:
                level = self.energy.potential_and_level(initial.values)[1]
            self._save(initial.level(job.flow, level))
        self.before, self.t_before = self.state, self.t  # at the start of the latest step

    @property
    def t(self) -> float:
        return self.integrator.t

    @property
    def state(self) -> scheme.State:
        return self.integrator.state

    def run(self, observers: Sequence[Observer]) -> None:
        self.observers, times = observers, self.job.times
        turns, convexity = self.job.flow.turning_times(times[-1]), self.energy.convexity
        for observer in observers:
            observer.restore(self.saved) if self.saved else observer.after_saving(self)
        try:
            while not self.ending and len(self.rows) < len(times):
                self.before, self.t_before = self.state, self.t
                until = times[len(self.rows)]
                if len(turns):  # one that round-off parts from a saved time is that time
                    until = turns[(turns > self.t * 1.000001) & (turns < until * 0.999999)].min(
                        initial=until
                    )
                try:
                    self.integrator.advance(until)
                except SolverError as error:
                    self.ending, self.failure = "failed", str(error)
                if convexity:
                    convexity.require_at(self.state.density, self.t)
                for observer in observers:
                    if self.ending in (None, "stopped"):
                        observer.after_step(self)
        finally:
            self.before = self.state
            self.integrator.close()
        if not self.ending:
            self.ending = "done"
            for observer in observers:
                observer.at_end(self)

    def save(self) -> None:
        """Keep the density and the diagnostics of this moment."""
        self._save(self.state.energy)
        for observer in self.observers:
            observer.after_saving(self)

    def _save(self, level: Level) -> None:
        self.store(self.density_key(len(self.rows)))
        self.scheme.set_time(self.t)
        dissipation = self.scheme.dissipation(self.state)
        self.rows.append(self.diagnostics.row(self.t, self.state.density, level, dissipation))

    def columns(self) -> dict[str, Array]:
        return dict(zip(self.diagnostics.names, np.transpose(self.rows), strict=True))

    def density_key(self, index: int) -> str:
        return f"{self.key}-saved-{index}"

    def density(self, index: int) -> Array:
        return self.load(self.density_key(index))

    def block(self, index: int) -> Array:
        """This rank's `block_bounds` share of a saved density."""
        return self.job.journal.load_nodal(self.density_key(index), self.job.comm)

    def discard_densities(self) -> None:
        for index in range(len(self.rows)):
            self.job.journal.discard(self.density_key(index))

    def load(self, key: str) -> Array:
        return self.space.from_block(self.job.journal.load_nodal(key, self.job.comm))

    def store(self, key: str) -> None:
        self.job.journal.save_nodal(key, self.space.to_block(self.state.density), self.job.comm)
