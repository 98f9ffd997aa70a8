"""One run on moving nodes, which presents each saved density on a line mesh of its own."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import block_bounds, together
from rhoflow.domains.box import Box
from rhoflow.fem.accuracy.estimates import VARIANCE_FLOOR
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving import profiles
from rhoflow.fem.moving.energy import Laws, NodeEnergy
from rhoflow.fem.moving.labels import Source
from rhoflow.fem.moving.stepping import Stepper
from rhoflow.fem.run.evolution import Evolution, Job
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import LinePlan
from rhoflow.fem.stepping.integrator import StepControl


@dataclass(frozen=True)
class MovingPlan:
    domain: Box
    laws: Laws
    source: Source
    levels: Array  # the share of the mass to the left of each cell's edges

    degree = subdivisions = 1
    bytes_per_node = 2000

    @property
    def nodes(self) -> int:
        return len(self.levels) - 1


class _State(NamedTuple):
    x: Array
    energy: Level
    work: float = 0.0


class _SharedStepper:
    """Collective. Rank 0 takes the steps, since a line of nodes is too little work to share."""

    t: float
    step: float
    state: _State
    rejections: int

    def __init__(self, job: Job, stepper: Stepper) -> None:
        self._comm, self._stepper = job.comm, stepper
        self._share()

    def advance(self, until: float) -> None:
        with together(self._comm):
            if self._comm.rank == 0:
                self._stepper.advance(until)
        self._share()

    def _share(self) -> None:
        stepper = self._stepper
        now = (
            stepper.t,
            stepper.step,
            _State(stepper.forces.x, stepper.forces.level),
            stepper.rejections,
        )
        self.t, self.step, self.state, self.rejections = (
            self._comm.bcast(now) if self._comm.size > 1 else now
        )

    def dissipation(self) -> float:
        return self._comm.bcast(self._stepper.dissipation() if self._comm.rank == 0 else None)

    def close(self) -> None: ...


class MovingRun(Evolution):
    """Collective. What it stores for each time are the nodes' positions."""

    nodes_move = True

    def _prepare(self, plan: MovingPlan) -> None:  # type: ignore[override]
        self._plan, self._walls = plan, (plan.laws.low, plan.laws.high)
        self._start, self.masses = plan.source.nodes(plan.levels)
        with together(self.job.comm):
            self._energy = NodeEnergy(plan.laws, self.masses)
        self.names = ["t", "mass", "min_density", "free_energy", "mean_x", "variance"]
        self.names += ["risk"] * bool(plan.laws.misfit) + ["max_density", "dissipation"]
        # Errors of this width are small beside those of the nodes, and fall as fast.
        self._narrowest = 4 / plan.nodes**2 * np.sqrt(plan.source.variance)
        self._shown: tuple[int, profiles.Profile] | None = None

    def _begin(self, control: StepControl, x: Array | None, t: float, step: float | None) -> None:
        x = self._start if x is None else x
        least_spread = np.sqrt(VARIANCE_FLOOR * self._plan.source.variance)
        stepper = Stepper(self._energy, control.tolerance, least_spread, x, t, step)
        self.integrator = _SharedStepper(self.job, stepper)  # type: ignore[assignment]
        self._positions = [self.load(self.density_key(index)) for index in range(len(self.rows))]
        if not self.rows:
            self._save(self.state.energy)

    def _save(self, level: Level, projection: Array | None = None) -> None:
        self._positions.append(self.x.copy())
        super()._save(level, projection)

    @property
    def x(self) -> Array:
        return self.state.x  # type: ignore[attr-defined]

    def _row(self, level: Level, projection: Array | None = None) -> Array:
        shares = self.masses / level.mass
        mean = shares @ self.x
        risks = [self._energy.risk(self.x)] if self._plan.laws.misfit else []
        values, variance = self._profile(self.x).values, shares @ (self.x - mean) ** 2
        first = [self.t, level.mass, values.min(), level.total]
        last = [values.max(), cast(_SharedStepper, self.integrator).dissipation()]
        return np.array([*first, mean, variance, *risks, *last])

    def _profile(self, x: Array) -> profiles.Profile:
        if not self.job.flow.has_pressure:
            x = profiles.apart(x, self.masses, *self._walls, self._narrowest)
        return profiles.profile(x, self.masses, *self._walls)

    def profile(self, index: int) -> profiles.Profile:
        return self._profile(self._positions[index])

    @property
    def node_count(self) -> int:
        return self._plan.nodes

    def _volumes(self) -> Array:
        edges = np.r_[self._walls[0], (self.x[:-1] + self.x[1:]) / 2, self._walls[1]]
        return np.maximum(np.diff(edges), self._narrowest * self.masses / self._energy.mass)

    def lowest(self) -> float:
        """No node's mass changes, so the density could turn negative only if two crossed."""
        return float(min((self.x[1:] - self.x[:-1]).min(), 0))

    def own_nodes(self) -> tuple[Array, Array, Array]:
        volumes = self._volumes()
        points, values, volumes = map(self._own, (self.x[:, None], self.masses / volumes, volumes))
        return points, values, volumes

    def work(self) -> dict[str, Any]:
        return {
            "nodes": self.node_count,
            "cell_size": float(np.diff(self.x).max()),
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

    def _on_line(self, index: int) -> profiles.Profile:
        """With the knots that make its mesh, and with all the mass, to the last digits."""
        if not self._shown or self._shown[0] != index:
            knots, values = profiles.filled(self.profile(index))
            values *= self._energy.mass / np.trapezoid(values, knots)
            self._shown = index, profiles.Profile(knots, values)
        return self._shown[1]

    def plan_at(self, index: int) -> LinePlan:
        return LinePlan(self._plan.domain, axis=self._on_line(index).knots)

    def space_at(self, index: int) -> Space:
        return Space(self.plan_at(index), self.job.comm, needs_walls=False)

    def block(self, index: int) -> Array:
        return self._own(self._on_line(index).values)

    def potential(self, index: int) -> Array:
        whole = self._energy.potential(self._positions[index], *self._on_line(index))
        return whole[self.space_at(index).labels]
