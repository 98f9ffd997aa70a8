"""One run, from the start or from a checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal, State
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.flux import scheme
from rhoflow.fem.flux.birth_death import GrowingScheme
from rhoflow.fem.run.bounds import below_ceiling, within_bounds
from rhoflow.fem.run.diagnostics import Diagnostics
from rhoflow.fem.run.initial import InitialDensity
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import Plan, SpectralPlan
from rhoflow.fem.space.transfer import transferred
from rhoflow.fem.stepping.integrator import Integrator, StepControl
from rhoflow.model.flow import GradientFlow, Start

_STEP_COUNTS = ("rejected_steps", "implicit_steps", "exponential_steps")
_COUNTS = (*_STEP_COUNTS, "flux_evaluations", "iterations", "solves")


@dataclass(frozen=True)
class Job:
    """What every mesh of a solve shares."""

    flow: GradientFlow
    start: Start
    times: Array
    journal: Journal
    comm: MPI.Intracomm
    callback: Callable[[Any], Any] | None = None
    tolerance: float = 1e-4  # that the start's integrals must be well within
    nudge: float = 0.0  # the share by which the start is changed, to see what that does

    def nudges(self, key: str, points: Array, masses: Array, total: Any = np.asarray) -> Array:
        """Factors on the start's `masses`, from waves of many lengths that the `key` picks. `total`
        sums over the ranks."""
        mass, generator = total(masses.sum()), np.random.default_rng(list(key.encode()))
        offsets = points - total(masses @ points) / mass
        spreads = np.sqrt(total(masses @ offsets**2) / mass) + 1e-100
        waves = generator.normal(size=(len(spreads), 12)) * np.geomspace(0.5, 8, 12)
        changes = np.cos(offsets / spreads @ waves + generator.uniform(0, 7, 12)).sum(axis=1) / 3
        return 1 + self.nudge * (changes - total(masses @ changes) / mass)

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

    def after_remeshing(self, run: "Evolution") -> None: ...

    def at_end(self, run: "Evolution") -> None:
        """After the last saved time."""

    def memory(self) -> State:
        """What a checkpoint must keep for it."""
        return {}

    def restore(self, memory: State) -> None: ...


class Evolution:
    """Collective. `ending` is None while running, then "done", "stopped", "blow-up" or "failed"."""

    nodes_move = False

    def __init__(self, job: Job, plan: Plan, control: StepControl, key: str) -> None:
        self.job, self.key, self._control = job, key, control
        self.saved = job.recall(key)
        # The meshes of the saved times, as far as they are not the present one.
        self._earlier: list[SpectralPlan] = []
        self._visited: tuple[Space, DiscreteEnergy] | None = None
        self._past_work = dict.fromkeys(_COUNTS, 0)
        self.mesh_changes, self._most_nodes, self._rise = 0, 0, 0.0
        self._restore_meshes(plan, self.saved or {})
        self.observers: Sequence[Observer] = ()
        self.ending: str | None = None
        self.failure = ""
        self.rows: list[Array] = []
        self.mass_error = float((self.saved or {}).get("mass_error", 0))  # of the start's integral
        if saved := self.saved:
            lacking = len(self.names) - saved["rows"].shape[1]  # in format 1
            rows = np.pad(saved["rows"], [(0, 0), (0, lacking)], constant_values=np.nan)
            self.rows, t = list(rows), float(saved["t"])
            if not np.array_equal(saved["rows"][:, 0], job.times[: len(self.rows)]):
                raise InputError("save must begin with the times that the earlier run has saved")
            if len(self.rows) < len(job.times) and job.times[len(self.rows)] <= t:
                raise InputError(f"save cannot add a time before the checkpoint, at t = {t:.6g}")
            self._begin(control, self.load(str(saved["density"])), t, float(saved["step"]))
            self.integrator.caution = float(saved.get("caution", 1))
        else:
            self._begin(control, None, 0.0, None)
        self.before, self.t_before = self.state, self.t  # at the start of the latest step

    def _restore_meshes(self, plan: Plan, kept: State) -> None:
        if "remeshing" not in kept:
            self._prepare(plan)
            return
        assert isinstance(plan, SpectralPlan)
        changes, nodes, self._rise = kept["remeshing"].tolist()
        self.mesh_changes, self._most_nodes = int(changes), int(nodes)
        known = {name: plan.with_arrays(f"{name}.", kept) for name in set(kept["meshes"].tolist())}
        *self._earlier, present = (known[name] for name in kept["meshes"].tolist())
        self._prepare(replace(present))

    def mesh_memory(self) -> State:
        """What a checkpoint must keep of its meshes."""
        if not self.mesh_changes:
            return {}
        plans = [*self._earlier, cast(SpectralPlan, self.space.plan)]
        kept = {"meshes": np.array([plan.fingerprint for plan in plans])}
        for plan in plans:
            kept |= plan.arrays(f"{plan.fingerprint}.")
        return kept | {"remeshing": np.array([self.mesh_changes, self._most_nodes, self._rise])}

    def _prepare(self, plan: Plan) -> None:
        self.space = self.job.space(plan)
        self.energy = DiscreteEnergy(self.job.flow, self.space)
        kind = GrowingScheme if self.job.flow.grows else scheme.Scheme
        self.scheme = kind(self.space, self.energy)
        self.diagnostics = Diagnostics(self.job.flow, self.space)
        self.names = self.diagnostics.names

    def _begin(
        self, control: StepControl, density: Array | None, t: float, step: float | None
    ) -> None:
        """From a checkpoint's density, or else from the start."""
        if density is not None:
            self.integrator = Integrator(self.scheme, control, density, t, step)
            return
        initial = InitialDensity(self.job.start, self.space, self.job.tolerance)
        self.mass_error = initial.mass_error
        density = within_bounds(initial, self.energy)
        if self.job.nudge:
            space = self.space
            masses = density * space.volumes * (np.arange(space.size) < space.owned)
            density = density * self.job.nudges(self.key, space.sites, masses, space.sum)
            density = below_ceiling(space, density, self.energy.ceiling)
        self.energy.check(density)
        self.integrator = Integrator(self.scheme, control, density, t, step)
        level = self.state.energy
        if density is not initial.values:
            level = self.energy.potential_and_level(initial.values)[1]
        self._save(initial.level(self.job.flow, level), initial.projection)

    def take_again_on(self, plan: SpectralPlan) -> None:
        """Undo the latest step, and go on from there on another mesh. No other observer sees it."""
        state, t, step = (
            self.before,
            self.t_before,
            min(self.t - self.t_before, self.integrator.step),
        )
        self._past_work, self.mesh_changes = self._counts(), self.mesh_changes + 1
        self.integrator.close()
        if t:
            self._most_nodes = max(self._most_nodes, self.node_count)
            self._begin(self._control, self._carry(state, plan), t, step)
            self._rise = max(self._rise, self.state.energy.total - state.energy.total)
        else:  # the start itself has more detail than the old mesh kept
            self._prepare(plan)
            self.rows = []
            self._begin(self._control, None, 0.0, None)
        self.before = self.state
        for observer in self.observers:
            observer.after_remeshing(self)

    def _carry(self, state: scheme.State, plan: SpectralPlan) -> Array:
        """Prepares the new mesh, and returns the state's density on it."""
        old = self._leave()
        self._prepare(plan)
        density = transferred(old, state.density, self.space)
        return below_ceiling(self.space, density, plan.ceiling)

    def _leave(self) -> Space:
        unbuilt = replace(cast(SpectralPlan, self.space.plan))
        self._earlier += [unbuilt] * (len(self.rows) - len(self._earlier))
        return self.space

    def species(self) -> list["Evolution"]:
        """The run of each density, at this one's time."""
        return [self]

    @property
    def t(self) -> float:
        return self.integrator.t

    @property
    def state(self) -> scheme.State:
        return self.integrator.state

    def run(self, observers: Sequence[Observer]) -> None:
        self.observers, times = observers, self.job.times
        turns = self.job.flow.turning_times(times[-1])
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
                if not self.nodes_move and self.energy.convexity:
                    self.energy.convexity.require_at(self.state.density, self.t)
                for observer in observers:
                    if self.ending in (None, "stopped") and self.t > self.t_before:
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

    def rest_at(self, density: Array) -> None:
        """Forget the way here: a steady density becomes the only saved one, at t = 0."""
        self.integrator.t, self.integrator.state = 0.0, self.scheme.state(density)
        self.before, self.rows = self.state, []
        self._save(self.state.energy)

    def _save(self, level: Level, projection: Array | None = None) -> None:
        self.store(self.density_key(len(self.rows)))
        self.rows.append(self._row(level, projection))

    def _row(self, level: Level, projection: Array | None = None) -> Array:
        self.scheme.set_time(self.t)
        dissipation = self.scheme.dissipation(self.state)
        return self.diagnostics.row(self.t, self.state.density, level, dissipation, projection)

    @property
    def node_count(self) -> int:
        return self.space.unknowns

    def lowest(self) -> float:
        return -self.space.max(-float(self.state.density[: self.space.owned].min(initial=np.inf)))

    def own_nodes(self) -> tuple[Array, Array, Array]:
        """Copies of this rank's points, the density at them, and their weights."""
        space, own = self.space, slice(self.space.owned)
        return space.points[own].copy(), self.state.density[own].copy(), space.volumes[own].copy()

    def work(self) -> dict[str, Any]:
        """The size of its largest mesh, and counts of what was done since any resume."""
        counts = self._counts()
        iterations, solves = counts.pop("iterations"), counts.pop("solves")
        return {
            "nodes": max(self.node_count, self._most_nodes),
            "cell_size": self.space.cell_size,
            "degree": self.space.degree,
            "mesh_changes": self.mesh_changes,
            "remeshing_energy_rise": self._rise,
            **counts,
            "iterations_per_solve": iterations / solves if solves else 0.0,
        }

    def _counts(self) -> dict[str, int]:
        integrator = self.integrator
        solver = integrator.implicit and integrator.implicit.solver
        steps = integrator.rejections, integrator.implicit_steps, integrator.exponential_steps
        solves = (solver.iterations, solver.solves) if solver else (0, 0)
        own = zip(_COUNTS, (*steps, self.scheme.evaluations, *solves), strict=True)
        return {name: self._past_work[name] + count for name, count in own}

    def columns(self) -> dict[str, Array]:
        return dict(zip(self.names, np.transpose(self.rows), strict=True))

    @property
    def spread(self) -> float:
        """The largest standard deviation at a saved time."""
        rows = (row for name, row in self.columns().items() if name.endswith("variance"))
        return float(max(row.max() for row in rows)) ** 0.5 + 1e-100

    def plan_at(self, index: int) -> Plan:
        """That of the mesh which holds a saved density."""
        return self._earlier[index] if index < len(self._earlier) else self.space.plan

    def space_at(self, index: int) -> Space:
        return self._visit(index)[0]

    def _visit(self, index: int) -> tuple[Space, DiscreteEnergy]:
        if index >= len(self._earlier):
            return self.space, self.energy
        if (
            not self._visited
            or self._visited[0].plan.fingerprint != self._earlier[index].fingerprint
        ):
            space = self.job.space(replace(self._earlier[index]))
            self._visited = space, DiscreteEnergy(self.job.flow, space)
        return self._visited

    def density_key(self, index: int) -> str:
        return f"{self.key}-saved-{index}"

    def density(self, index: int) -> Array:
        return self.space_at(index).from_block(self.block(index))

    def block(self, index: int) -> Array:
        """This rank's `block_bounds` share of a saved density."""
        return self.job.journal.load_nodal(self.density_key(index), self.job.comm)

    def potential(self, index: int) -> Array:
        """Ψ of a saved density, at this rank's nodes of its `space_at`."""
        energy = self._visit(index)[1]
        energy.set_time(self.rows[index][0] * self.job.flow.depends_on_time)
        return energy.potential(self.density(index))

    def discard_densities(self) -> None:
        for index in range(len(self.rows)):
            self.discard(self.density_key(index))

    def discard(self, key: str) -> None:
        self.job.journal.discard(key)

    def load(self, key: str) -> Array:
        return self.space.from_block(self.job.journal.load_nodal(key, self.job.comm))

    def store(self, key: str) -> None:
        self.job.journal.save_nodal(
            key, self.space.density_block(self.state.density), self.job.comm
        )
