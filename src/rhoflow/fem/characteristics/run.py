"""One run of weighted points, which presents each saved density on a mesh like any other."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import together
from rhoflow.domains.domain import Domain
from rhoflow.fem.accuracy.estimates import VARIANCE_FLOOR
from rhoflow.fem.accuracy.resolution import finer_plans
from rhoflow.fem.characteristics.energy import Laws, PointEnergy
from rhoflow.fem.characteristics.parcels import Parcels
from rhoflow.fem.characteristics.pictures import even_axis, graded_axis, projected
from rhoflow.fem.characteristics.shapes import Neighbours, Shapes
from rhoflow.fem.characteristics.stepping import Stepper, Swarm
from rhoflow.fem.characteristics.walls import MeshWalls, Walls
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.moving.points import PointRun
from rhoflow.fem.run.diagnostics import column_names
from rhoflow.fem.space.plan import GridPlan, MeshPlan
from rhoflow.fem.stepping.integrator import StepControl
from rhoflow.model.measures import Cloud

_CELLS_PER_SPREAD = {2: 13, 3: 4.5}  # in the first run's meshes
_GRAINS_PER_NODE = {2: 30, 3: 27}
_MOST_GRAINS = 4e6


@dataclass(frozen=True)
class PointPlan:
    laws: Laws
    parcels: Parcels
    level: int  # the number of runs before

    degree = subdivisions = 1
    bytes_per_node = 2500

    @property
    def domain(self) -> Domain:
        return self.laws.domain

    @property
    def nodes(self) -> int:
        return len(self.parcels) * 2**self.domain.dim


class CharacteristicRun(PointRun):
    """Collective. What it stores for each time is a packed `Swarm`."""

    def _prepare(self, plan: PointPlan) -> None:  # type: ignore[override]
        self.plan, self._domain, self._source = plan, plan.domain, plan.parcels.source
        corners = 2**self._domain.dim
        self.masses = (self._source.mass / corners * plan.parcels.moments[0]).repeat(corners)
        if self.job.nudge:
            centres = plan.parcels.moments[1].repeat(corners, axis=0)
            self.masses = self.masses * self.job.nudges(self.key, centres, self.masses)
        with together(self.job.comm):
            self._energy = PointEnergy(plan.laws, self.job.flow, plan.level)
            has_cells = self._domain.has_own_mesh
            self._walls = MeshWalls(self._domain, plan.level) if has_cells else Walls(self._domain)
        self.names, self._neighbours = column_names(self.job.flow), Neighbours(plan.parcels)
        self._least_spread = math.sqrt(VARIANCE_FLOOR * self._source.variances.sum())
        self._shown, self.grains = lru_cache(1)(self._show), lru_cache(2)(self._grains)

    def _stepper(self, control: StepControl, x: Array | None, t: float, step: float | None) -> Any:
        dim, pairs, self.mass_error = self._domain.dim, self._energy.pairs, self._source.mass_error
        with together(self.job.comm):
            if x is None:
                x, cells = self._walls.enter(self.plan.parcels.points.reshape(-1, dim))
                core = pairs[0].core_for(x, self.masses) if pairs else 0.0
                swarm = Swarm(x, 0 * x, cells, np.arange(len(x)), 0 * x, core)
            else:
                swarm = Swarm.unpacked(x, dim)
            given = self._energy, self._walls, self.masses, control.tolerance, self._least_spread
            return Stepper(*given, swarm, t, step)

    def points(self, index: int | None = None) -> Array:
        """At a saved time, or now. They run on across periodic seams."""
        return self._swarm(index).points

    def _swarm(self, index: int | None) -> Swarm:
        return Swarm.unpacked(self.x if index is None else self.kept[index], self._domain.dim)

    def shapes(self, index: int | None = None) -> Shapes:
        return self._neighbours.shapes(self.points(index))

    def tears(self) -> Array:
        """Of the parcels, beyond what the jostling of points within their cores explains."""
        tears = self.shapes().tears
        return tears * (tears > 4 * self._swarm(None).core)

    def share_on_walls(self, index: int) -> float:
        swarm, axes = self._swarm(index), 1e-8 * np.diag(self._domain.extents)
        misses = sum(
            np.abs(self._walls.reach(swarm.x + nudge, swarm.cells.copy()) - swarm.x - nudge).sum(1)
            for nudge in np.r_[axes, -axes]
        )
        return float(self.masses @ (misses > axes.max() / 100)[swarm.bodies] / self.masses.sum())

    def variance(self) -> float:
        shares, periods = self.masses / self.masses.sum(), self._domain.periods
        points = self.points()
        centre = periods.mean_from(shares @ points, shares @ periods.phases(points))
        return float(shares @ (periods.chords(points - centre) ** 2).sum(axis=1))

    def _volumes(self) -> Array:
        """Each point's part of its parcel, which a pile does not quite leave without any."""
        axes, dim = self.shapes().axes, self._domain.dim
        squares = np.linalg.eigvalsh(axes @ axes.mT).clip((1e-4 * self._least_spread) ** 2)
        return np.sqrt((3 * squares).prod(axis=1)).repeat(2**dim)

    def _row(self, level: Level, projection: Array | None = None) -> Array:
        periods, shares, points = self._domain.periods, self.masses / level.mass, self.points()
        phases, volumes = shares @ periods.phases(points), self._volumes()
        mean, values = periods.mean_from(shares @ points, phases), self.masses / volumes
        lowest = values.min() * (volumes.sum() > 0.99 * self._domain.measure)
        risks = [
            term.risk_factor * max(level.parts[0], 0)
            for term in self.job.flow.terms
            if term.risk_size
        ]
        first = [self.t, level.mass, lowest, level.total, *mean, self.variance()]
        return np.array([*first, *np.abs(phases), *risks, values.max(), self.dissipation()])

    @property
    def node_count(self) -> int:
        return self.plan.nodes

    def lowest(self) -> float:
        """No point's mass changes."""
        return 0.0

    def own_nodes(self) -> tuple[Array, Array, Array]:
        points, volumes = self._domain.periods.wrap(self.points()), self._volumes()
        return self._own(points), self._own(self.masses / volumes), self._own(volumes)

    def _widest(self) -> float:
        return float(np.sqrt(3) * np.linalg.norm(self.shapes().axes, axis=2).max())

    def _grains(self, count: float) -> tuple[Indices, Array, Array]:
        """The start in about so many grains: the parcel, the place in it and the mass of each."""
        parcels = self.plan.parcels
        points, masses, atoms = self._source.sample(parcels.atoms, count)
        homes = parcels.homes[atoms]
        offsets = points - parcels.moments[1][homes]
        return homes, np.einsum("nkd,nd->nk", parcels.inverses[homes], offsets), masses

    def cloud(self, index: int, count: float) -> Cloud:
        """A saved density, as about so many grains."""
        homes, places, masses = self.grains(count)
        return Cloud(self._domain.periods.wrap(self.shapes(index).images(homes, places)), masses)

    @cached_property
    def _resolution(self) -> float:
        """The cells to a standard deviation, which grow in number with each run."""
        dim = self._domain.dim
        finest = (_MOST_GRAINS / _GRAINS_PER_NODE[dim]) ** (1 / dim) / 5
        return min(_CELLS_PER_SPREAD[dim] * 1.5 ** (self.plan.level / dim), finest)

    @property
    def _shown_nodes(self) -> float:
        return (5 * self._resolution) ** self._domain.dim

    def blur(self, index: int) -> float:
        """About how far a saved density's mesh moves the mass that lies thinner than its cells."""
        width = (self._domain.measure / self._shown_nodes) ** (1 / self._domain.dim)
        if self._domain.is_box:
            width = math.sqrt(self.columns()["variance"][index]) + self._least_spread / 10
            width /= self._resolution
        axes = self.shapes(index).axes
        is_thin = np.linalg.eigvalsh(axes @ axes.mT)[:, 0] < (width / 100) ** 2
        return float(self.plan.parcels.moments[0] @ is_thin) * width / 3

    def _show(self, index: int) -> tuple[MeshPlan, Array]:
        """Collective."""
        domain, resolution, shown = self._domain, self._resolution, None
        with together(self.job.comm):
            if self.job.comm.rank == 0:
                cloud = self.cloud(index, _GRAINS_PER_NODE[domain.dim] * self._shown_nodes)
                graininess = 0.6 * self._swarm(index).core
                cut = even_axis if graininess else graded_axis
                least = graininess or self._least_spread / 10
                sides = enumerate(domain.bounds if domain.is_box else ())
                axes = [cut(cloud, axis, ends, resolution, least) for axis, ends in sides]
                values = projected(cloud, self._mesh(axes).build(), graininess)
                shown = axes, self._source.mass * values
        axes, values = self.job.comm.bcast(shown)
        return self._mesh(axes), values

    def _mesh(self, axes: list[Array]) -> MeshPlan:
        if axes:
            return GridPlan(self._domain, axes=axes)
        plans = finer_plans(MeshPlan(self._domain))
        return next(plan for plan in plans if plan.nodes > self._shown_nodes)

    def plan_at(self, index: int) -> MeshPlan:
        return self._shown(index)[0]

    def block(self, index: int) -> Array:
        return self._own(self._shown(index)[1])

    def potential(self, index: int) -> Array:
        swarm, sites = self._swarm(index), self.space_at(index).sites
        masses = np.bincount(swarm.bodies, self.masses)
        with together(self.job.comm):
            return self._energy.potential(sites, swarm.x, masses, swarm.core, self.rows[index][0])
