"""What happens after each step, besides the next one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Interrupted, State
from rhoflow.fem.run.evolution import Evolution, Observer

_TALLIED = ("steps", "lowest_density", "mass_drift", "energy_rise")


@dataclass(frozen=True)
class Step:
    """What a callback sees after each accepted step. The arrays are this rank's own."""

    t: float
    mass: float
    min_density: float
    free_energy: float
    nodes: int  # of the present mesh
    points: Array  # this rank's nodes
    values: Array  # the density at them
    volumes: Array  # and their weights in an integral
    nodes_move: bool  # if so, each node keeps its mass, and the pressure acts between the nodes


class Tally(Observer):
    """The steps, their errors, and the worst that any did to the guarantees."""

    def __init__(self) -> None:
        self.steps, self.lowest_density, self.mass_drift, self.energy_rise = 0, np.inf, 0.0, 0.0
        self._sums = np.zeros(2)

    def record(self) -> dict[str, Any]:
        """`step_error` is the tolerance that the steps have met, on the whole."""
        error, transport = self._sums.tolist()
        known = {name: getattr(self, name) for name in _TALLIED}
        return known | ({"step_error": error / transport} if transport else {})

    def after_step(self, run: Evolution) -> None:
        level = run.state.energy
        self.steps += 1
        self._sums += getattr(run.integrator, "latest", 0)
        self.lowest_density = min(self.lowest_density, run.lowest())
        self.mass_drift = max(self.mass_drift, abs(level.mass / run.rows[0][1] - 1))
        rise = level.total - run.before.energy.total - run.state.work
        self.energy_rise = max(self.energy_rise, rise)

    def memory(self) -> State:
        return {
            "tally": np.array([getattr(self, name) for name in _TALLIED]),
            "sums": self._sums.copy(),
        }

    def restore(self, memory: State) -> None:
        steps, self.lowest_density, self.mass_drift, self.energy_rise = memory["tally"].tolist()
        self.steps, self._sums = int(steps), self._sums + memory.get("sums", 0)


class Callback(Observer):
    def __init__(self, function: Callable[[Step], Any]) -> None:
        self._function = function

    def after_step(self, run: Evolution) -> None:
        level = run.state.energy
        totals = run.t, level.mass, run.lowest(), level.total
        step = Step(*totals, run.node_count, *run.own_nodes(), run.nodes_move)
        # A callback that happens to return something, as `file.write` does, asks for nothing.
        answer = self._function(step)
        if run.job.comm.allreduce(int(isinstance(answer, bool | np.bool_) and answer)):
            run.ending = "stopped"


class Saving(Observer):
    def after_step(self, run: Evolution) -> None:
        if run.t == run.job.times[len(run.rows)] or run.ending == "stopped":
            run.save()


class Progress(Observer):
    def __init__(self, run: Evolution) -> None:
        self._task = f"PDE on {run.node_count:,} nodes"  # at first

    def after_step(self, run: Evolution) -> None:
        # Steps lengthen about in proportion to t, so this tracks the work done.
        run.job.journal.report(self._task, (run.t / run.job.times[-1]) ** 0.5)


class Checkpoints(Observer):
    """When the journal asks for one, and at the end."""

    def __init__(self, tally: Tally, publish: Callable[[], None]) -> None:
        self._tally, self._publish, self._density_key = tally, publish, ""

    def after_step(self, run: Evolution) -> None:
        journal = run.job.journal
        urgency, comm = 2 if journal.must_stop() else int(journal.is_due()), run.job.comm
        urgency = comm.allreduce(urgency, MPI.MAX) if comm.size > 1 else urgency
        if urgency:
            self.at_end(run)
            self._publish()
        if urgency == 2:
            raise Interrupted(f"stopped at t = {run.t:.6g}")

    def at_end(self, run: Evolution) -> None:
        """The new density is stored before the entry that names it, and the old one goes last."""
        job, old_key = run.job, self._density_key
        self._density_key = f"{run.key}-step-{self._tally.steps}"
        if self._density_key == old_key:
            return
        run.store(self._density_key)
        entry = {"t": run.t, "step": run.integrator.step, "rows": np.array(run.rows)}
        entry |= {"mass_error": run.mass_error} | run.mesh_memory()
        entry["caution"] = getattr(run.integrator, "caution", 1.0)
        for observer in run.observers:
            entry |= observer.memory()
        job.remember(run.key, entry)
        if old_key:
            run.discard(old_key)

    def memory(self) -> State:
        return {"density": self._density_key}

    def restore(self, memory: State) -> None:
        self._density_key = str(memory["density"])
