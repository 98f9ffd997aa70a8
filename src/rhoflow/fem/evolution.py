"""One run on one mesh, from the start or from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.blow_up import CollapseWatch
from rhoflow.fem.diagnostics import Diagnostics, column_names
from rhoflow.fem.energy import DiscreteEnergy, Level, is_convolved
from rhoflow.fem.fluxes import Fluxes
from rhoflow.fem.initial import InitialDensity
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.space import Space
from rhoflow.fem.stepping import Integrator, StepControl
from rhoflow.fem.trapping import stranded_share, trapped_errors
from rhoflow.model.flow import GradientFlow, Start


@dataclass(frozen=True)
class Step:
    """What a callback sees after each accepted step. The arrays are this rank's own."""

    t: float
    mass: float
    min_density: float
    free_energy: float
    nodes: int  # tells the meshes of one solve apart
    points: Array  # this rank's nodes
    values: Array  # and the density at them


@dataclass(frozen=True)
class Job:
    """What every mesh of a solve shares."""

    flow: GradientFlow
    start: Start
    times: Array
    journal: Journal
    comm: MPI.Intracomm
    callback: Callable[[Step], Any] | None = None


class Evolution:
    """Collective. `ending` is None while running, then "done", "stopped", "blow-up" or "failed"."""

    def __init__(self, job: Job, plan: MeshPlan, control: StepControl, key: str) -> None:
        self._job, self._key = job, key
        self.space = Space(plan, job.comm, is_convolved(job.flow))
        self.energy = DiscreteEnergy(job.flow, self.space)
        self._fluxes = Fluxes(self.space, self.energy)
        self._diagnostics = Diagnostics(job.flow, self.space)
        self.ending: str | None = None
        self.failure, self.collapse_time = "", np.inf
        self._checkpoint_key = ""
        saved = job.comm.bcast(job.journal.load(key) if job.comm.rank == 0 else None)
        if saved:
            self.rows, self.trapped = list(saved["rows"]), list(saved["trapped"])
            if not np.array_equal(saved["rows"][:, 0], job.times[: len(self.rows)]):
                raise InputError("save must begin with the times that the earlier run has saved")
            self._checkpoint_key = str(saved["density"])
            self._tally = dict(zip(_TALLIES, saved["tally"].tolist(), strict=True))
            density, t, step = (
                self._load(self._checkpoint_key),
                float(saved["t"]),
                float(saved["step"]),
            )
            self._integrator = Integrator(self._fluxes, control, density, t, step)
            if len(self.rows) < len(job.times) and job.times[len(self.rows)] <= t:
                raise InputError(f"save cannot add a time before the checkpoint, at t = {t:.6g}")
        else:
            self.rows, self.trapped = [], []
            self._tally = dict.fromkeys(_TALLIES, 0.0) | {"lowest_density": np.inf}
            initial = InitialDensity(job.start, self.space)
            self._integrator = Integrator(self._fluxes, control, initial.values, 0.0, None)
            self._record(initial.level(self.energy))

    @property
    def t(self) -> float:
        return self._integrator.t

    @property
    def energy_size(self) -> float:
        return self._integrator.state.energy.size

    def stranded_share(self) -> float:
        return stranded_share(
            self.energy, self._job.flow.potentials, self._integrator.state, self.t
        )

    def run(self, on_checkpoint: Callable[[], None]) -> None:
        job, integrator = self._job, self._integrator
        watch = CollapseWatch(job.flow, self.energy, integrator.state.energy.mass)
        task = f"PDE on {self.space.node_count:,} nodes"
        try:
            while not self.ending and len(self.rows) < len(job.times):
                until, began = job.times[len(self.rows)], self.t
                before = integrator.state.energy.total
                try:
                    integrator.advance(until)
                except SolverError as error:
                    self.ending, self.failure = "failed", str(error)
                    break
                wants_stop, is_due, must_stop = self._after_step(before)
                if watch.must_end(integrator.state, self.t, self.t - began):
                    self.ending, self.collapse_time = "blow-up", watch.time
                    break
                if self.t == until or wants_stop:
                    self._record(integrator.state.energy)
                if wants_stop:
                    self.ending = "stopped"
                # Steps lengthen about in proportion to t, so this tracks the work done.
                job.journal.report(task, (self.t / job.times[-1]) ** 0.5)
                if is_due or must_stop:
                    self._checkpoint()
                    on_checkpoint()
                if must_stop:
                    raise Interrupted(f"stopped at t = {self.t:.6g}")
            if not self.ending:
                self.ending = "done"
                self._checkpoint()
        finally:
            integrator.close()

    def _after_step(self, energy_before: float) -> tuple[bool, bool, bool]:
        """Tally the checks, and agree between ranks on what the callback and the journal want."""
        job, space, state, tally = self._job, self.space, self._integrator.state, self._tally
        values = state.density[: space.owned]
        flags = np.array(
            [-values.min(initial=np.inf), job.journal.is_due(), job.journal.must_stop()]
        )
        if space.is_parallel:
            job.comm.Allreduce(MPI.IN_PLACE, flags, MPI.MAX)
        lowest, is_due, must_stop = flags.tolist()
        tally["steps"] += 1
        tally["lowest_density"] = min(tally["lowest_density"], -lowest)
        tally["mass_drift"] = max(tally["mass_drift"], abs(state.energy.mass / self.rows[0][1] - 1))
        tally["energy_rise"] = max(tally["energy_rise"], state.energy.total - energy_before)
        wants_stop = False
        if job.callback:
            step = Step(
                self.t, state.energy.mass, -lowest, state.energy.total, space.node_count,
                space.points[: space.owned].copy(), values.copy(),
            )  # fmt: skip
            wants_stop = bool(space.sum(int(_is_true(job.callback(step)))))
        return wants_stop, bool(is_due), bool(must_stop)

    def density_key(self, index: int) -> str:
        return f"{self._key}-saved-{index}"

    def density(self, index: int) -> Array:
        return self._load(self.density_key(index))

    def discard_densities(self) -> None:
        for index in range(len(self.rows)):
            self._job.journal.discard(self.density_key(index))

    def _load(self, key: str) -> Array:
        return self.space.from_block(self._job.journal.load_nodal(key, self._job.comm))

    def _store(self, key: str) -> None:
        block = self.space.to_block(self._integrator.state.density)
        self._job.journal.save_nodal(key, block, self._job.comm)

    def _record(self, energy: Level) -> None:
        self._store(self.density_key(len(self.rows)))
        state = self._integrator.state
        self.rows.append(self._diagnostics.row(self.t, state.density, energy))
        self.trapped.append(trapped_errors(self.space, state, self.energy.tau, self.t))

    def _checkpoint(self) -> None:
        """The new density is stored before the entry that names it, and the old one goes last."""
        job, old_key = self._job, self._checkpoint_key
        self._checkpoint_key = f"{self._key}-step-{self._tally['steps']:.0f}"
        if self._checkpoint_key == old_key:
            return
        self._store(self._checkpoint_key)
        if job.comm.rank == 0:
            entry = {"t": self.t, "step": self._integrator.step, "rows": np.array(self.rows)}
            entry |= {"density": self._checkpoint_key, "tally": np.array([*self._tally.values()])}
            job.journal.save(self._key, entry | {"trapped": np.array(self.trapped)})
        job.comm.Barrier()
        if old_key:
            job.journal.discard(old_key)

    def summary(self) -> dict[str, Any]:
        """This mesh's entry in `Solution.meshes`. Work before a resume counts in `steps` alone."""
        integrator = self._integrator
        solver = integrator.implicit and integrator.implicit.solver
        columns = zip(column_names(self._job.flow), np.transpose(self.rows), strict=True)
        return {
            **self._tally,
            "steps": int(self._tally["steps"]),
            "nodes": self.space.node_count,
            "cell_size": self.space.cell_size,
            "subdivisions": self.space.plan.subdivisions,
            "rejected_steps": integrator.rejections,
            "implicit_steps": integrator.implicit_steps,
            "flux_evaluations": self._fluxes.evaluations,
            "iterations_per_solve": solver.iterations / solver.solves if solver else 0.0,
            "diagnostics": {name: values.tolist() for name, values in columns},
        }


def _is_true(answer: Any) -> bool:
    """A callback that happens to return something, as `file.write` does, asks for nothing."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


_TALLIES = ("steps", "lowest_density", "mass_drift", "energy_rise")
