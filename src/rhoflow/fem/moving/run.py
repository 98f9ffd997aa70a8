"""One run on moving nodes, which presents each saved density on a line mesh of its own."""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.domains.box import Box
from rhoflow.fem.accuracy.estimates import VARIANCE_FLOOR
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving import profiles
from rhoflow.fem.moving.energy import Laws, NodeEnergy
from rhoflow.fem.moving.labels import Source
from rhoflow.fem.moving.points import PointRun
from rhoflow.fem.moving.stepping import Stepper
from rhoflow.fem.run.diagnostics import column_names
from rhoflow.fem.space.plan import GridPlan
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


class MovingRun(PointRun):
    """Collective. What it stores for each time are the nodes' positions."""

    def _prepare(self, plan: MovingPlan) -> None:  # type: ignore[override]
        self._plan, self._walls = plan, (plan.laws.low, plan.laws.high)
        self._start, self.masses = plan.source.nodes(plan.levels)
        if self.job.nudge:
            self.masses = self.masses * self.job.nudges(self.key, self._start[:, None], self.masses)
        with together(self.job.comm):
            self._energy = NodeEnergy(plan.laws, self.masses)
        self.names = column_names(self.job.flow)
        # Errors of this width are small beside those of the nodes, and fall as fast.
        self._narrowest = 4 / plan.nodes**2 * np.sqrt(plan.source.variance)
        self._shown: tuple[int, profiles.Profile] | None = None

    def _stepper(
        self, control: StepControl, x: Array | None, t: float, step: float | None
    ) -> Stepper:
        x = self._start if x is None else x
        least_spread = np.sqrt(VARIANCE_FLOOR * self._plan.source.variance)
        return Stepper(self._energy, control.tolerance, least_spread, x, t, step)

    def _row(self, level: Level, projection: Array | None = None) -> Array:
        shares = self.masses / level.mass
        mean = shares @ self.x
        risks = [self._energy.risk(self.x)] if self._plan.laws.misfit else []
        values, variance = self._profile(self.x).values, shares @ (self.x - mean) ** 2
        first = [self.t, level.mass, values.min(), level.total]
        last = [values.max(), self.dissipation()]
        return np.array([*first, mean, variance, *risks, *last])

    def _profile(self, x: Array) -> profiles.Profile:
        if not self.job.flow.has_pressure:
            x = profiles.apart(x, self.masses, *self._walls, self._narrowest)
        return profiles.profile(x, self.masses, *self._walls)

    def profile(self, index: int) -> profiles.Profile:
        return self._profile(self.kept[index])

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

    def _widest(self) -> float:
        return float(np.diff(self.x).max())

    def _on_line(self, index: int) -> profiles.Profile:
        """With the knots that make its mesh, and with all the mass, to the last digits."""
        if not self._shown or self._shown[0] != index:
            knots, values = profiles.filled(self.profile(index))
            values *= self._energy.mass / np.trapezoid(values, knots)
            self._shown = index, profiles.Profile(knots, values)
        return self._shown[1]

    def plan_at(self, index: int) -> GridPlan:
        return GridPlan(self._plan.domain, axes=[self._on_line(index).knots])

    def block(self, index: int) -> Array:
        return self._own(self._on_line(index).values)

    def potential(self, index: int) -> Array:
        whole = self._energy.potential(self.kept[index], *self._on_line(index))
        return whole[self.space_at(index).labels]
