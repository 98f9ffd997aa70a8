"""The forces on Langevin particles, from the terms of a flow."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, number, whole_number
from rhoflow.core.differences import differentiate
from rhoflow.errors import InputError
from rhoflow.fields.field import Field
from rhoflow.model.energies import Term
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import Kernel, PairKernel, RadialKernel
from rhoflow.particles.ensemble.renewal import Renewal
from rhoflow.particles.ensemble.replica import checksum
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.langevin.diffusion import Diffusion
from rhoflow.particles.langevin.forces import RadialForces, pair_energy, pair_sums
from rhoflow.particles.langevin.grid_sums import GridSums
from rhoflow.particles.sampling.starts import density_source, direct_source

MAX_INTERACTING = {RadialKernel: 200_000, PairKernel: 20_000}
_NANOSECONDS_A_PAIR = 0.5
_STEPS_BETWEEN_RENEWALS = 8


class _Forces:
    """The `Particles` that terms see."""

    def __init__(self) -> None:
        self.potentials: list[Field] = []
        self.kernels: list[Kernel] = []
        self.others: list[Callable[[Array, float], Array]] = []
        self.add_potential, self.add_kernel = self.potentials.append, self.kernels.append
        self.moving: list[Callable[[float], Field]] = []
        self.timed: list[tuple[Term, Callable[[float], float]]] = []
        self.add_force, self.add_moving = self.others.append, self.moving.append

    def add_timed(self, term: Term, coefficient: Callable[[float], float]) -> None:
        self.timed.append((term, coefficient))


class Langevin(Diffusion):
    task, score_count = "Langevin", 2

    def __init__(
        self, flow: GradientFlow, start: Any, mass: Any, batch: Any, schedule: Schedule
    ) -> None:
        if flow.mobility:
            raise InputError(
                "langevin cannot take a mobility, which needs the density at each particle"
            )
        forces: Any = _Forces()
        for term in flow.terms:
            term.act_on(forces)
        self.count, self.potentials, self.others = schedule.count, forces.potentials, forces.others
        self.moving, self.batch = forces.moving, self.count
        self.timed = [
            (coefficient, Langevin(GradientFlow(flow.domain, term), start, mass, batch, schedule))
            for term, coefficient in forces.timed
        ]
        if batch is not None:
            self.batch = min(whole_number("batch", batch, at_least=2), self.count)
        self.radial = [kernel for kernel in forces.kernels if isinstance(kernel, RadialKernel)]
        self.general = [kernel for kernel in forces.kernels if isinstance(kernel, PairKernel)]
        self.grid = None
        if self.radial and not any(kernel.crease for kernel in self.radial):
            domain = flow.domain
            self.grid = GridSums(self._profile, domain.diameter, domain.dim, domain.periods)
        if source := direct_source(start, flow.domain):
            mass = None if mass is None else number("mass", mass, above=0)
        else:
            given = flow.start(start, mass)
            source, mass = density_source(given.density, flow.domain), given.mass
        self.source = source
        spread = np.ptp(source.probes(), axis=0)
        for kernel in forces.kernels:
            is_gridded = kernel.is_radial and self._uses_grid(spread)
            if self.count > MAX_INTERACTING[type(kernel)] and not is_gridded:
                raise InputError(
                    f"this interaction is summed over all pairs, for at most "
                    f"{MAX_INTERACTING[type(kernel)]:,} particles; use fewer, and more replicas"
                )
        cost_of_pair = bool(self.radial) + 100 * len(self.general)
        super().__init__(flow, schedule.clock, self.count * (100 + self.batch * cost_of_pair))
        self.use_walls_of(self)
        self.chunk_steps = min([self.chunk_steps, *(part.chunk_steps for _, part in self.timed)])
        self.renewal = None
        if flow.grows:
            if self.others:
                raise InputError("langevin cannot take birth_death with a term of your own")
            self.renewal = Renewal(
                flow.birth_death, flow.domain, self.clock, _STEPS_BETWEEN_RENEWALS
            )
            self.settings["birth_death"] = flow.birth_death.source
        has_energy = forces.kernels or self.others or self.potentials or self.moving or self.timed
        self.mass = (mass or source.mass()) if has_energy else 0.0
        self._pair_forces = lru_cache(2)(self._tabulate)
        self.settings["start"] = checksum(self.reflection.enter(source.probes()))
        self.settings["batch"] = 1 if self.batch == self.count else self.batch
        probes = self.reflection.enter(source.probes()[:8])
        pushes = self._gradient(probes, 0.0, self.clock.first_step, probes, self.mass / self.count)
        self.settings["energy or mass"] = checksum(pushes)

    def use_walls_of(self, other: Diffusion) -> None:
        """To give forces on the particles of another run, whose walls know where each one is."""
        self.reflection = other.reflection
        for _, part in self.timed:
            part.use_walls_of(other)

    def _fields(self, t: float) -> list[Field]:
        return self.potentials + [potential(t) for potential in self.moving]

    def _values(self, positions: Array, t: float, sources: Array) -> Array:
        """δF/δρ at the particles, without the entropy."""
        sums = self._grid_sums(positions) if sources is positions else None
        paired = self.general if sums else self.general + self.radial
        pairs = sum(pair_sums(kernel, positions, sources) for kernel in paired)
        values = np.zeros(len(positions)) + self.mass / len(sources) * (
            pairs + (sums[0] if sums else 0)
        )
        values += sum(field(positions) for field in self._fields(t))
        return values + sum(c(t) * part._values(positions, t, sources) for c, part in self.timed)

    def _sources(self, positions: Array, generator: np.random.Generator) -> Array:
        if self.batch == self.count:
            return positions
        return positions[generator.choice(self.count, self.batch, replace=False)]

    def renewed(self, positions: Array, steps: int, generator: np.random.Generator) -> Array:
        if not self.renewal or steps % self.renewal.stride:
            return positions
        t = float(self.clock.time_of(steps))
        values = self._values(positions, t, self._sources(positions, generator))
        return self.reflection.enter(self.renewal(positions, values, steps, generator))

    def _profile(self, distances: Array) -> Array:
        return np.sum([kernel(distances) for kernel in self.radial], axis=0)

    def _uses_grid(self, extents: Array) -> bool:
        pairs = _NANOSECONDS_A_PAIR * self.count**2
        return self.grid is not None and self.grid.nanoseconds(self.count, extents) < pairs

    def _grid_sums(self, positions: Array) -> tuple[Array, Array] | None:
        """None where a sum over the pairs is cheaper."""
        if not self.grid or len(positions) < self.count:
            return None
        extents = np.array([np.ptp(coordinates) for coordinates in positions.T])
        return self.grid(positions) if self._uses_grid(extents) else None

    def _tabulate(self, doublings: int) -> RadialForces:
        """In one step, no pair may close or open by more than its own distance."""
        longest = self.clock.first_step * 2.0**doublings
        return RadialForces(self.radial, 0.5 / (self.mass / self.batch * longest))

    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        return self.source.draw(generator, self.count, replica)

    def score(self, positions: Array, t: float) -> list[float]:
        weight, sums = self.mass / self.count, self._grid_sums(positions)
        paired = self.general if sums else self.general + self.radial
        pairs = sum(pair_energy(kernel, positions) for kernel in paired)
        if sums:
            pairs += (sums[0].sum() - self.count * self._profile(np.zeros(1))[0]) / 2
        try:
            potential: float = sum(field(positions).sum() for field in self._fields(t))
        except InputError:  # such as log(x) at a particle on the wall, where its force is finite
            potential = math.nan
        timed = sum(c(t) * part.score(positions, t)[1] for c, part in self.timed)
        return [weight * potential, weight**2 * pairs + timed]

    def gradient(
        self, positions: Array, t: float, step: float, generator: np.random.Generator
    ) -> Array:
        sources = self._sources(positions, generator)
        return self._gradient(positions, t, step, sources, self.mass / self.batch)

    def _radial_sums(self, positions: Array, step: float, sources: Array) -> Array:
        if sources is positions and (sums := self._grid_sums(positions)):
            return sums[1]
        forces = self._pair_forces(math.ceil(math.log2(step / self.clock.first_step)))
        return (
            forces(positions) if sources is positions else forces.from_sources(positions, sources)
        )

    def _gradient(
        self, positions: Array, t: float, step: float, sources: Array, weight: float
    ) -> Array:
        fields = self._fields(t)

        def potential(points: Array) -> Array:
            terms = [field(points) for field in fields]
            terms += [weight * pair_sums(kernel, points, sources) for kernel in self.general]
            return sum(terms[1:], terms[0])

        gradient = np.zeros_like(positions)
        if self.radial:
            gradient += weight * self._radial_sums(positions, step, sources)
        for coefficient, part in self.timed:
            gradient += coefficient(t) * part._gradient(positions, t, step, sources, weight)
        if fields or self.general:
            gradient += differentiate(potential, positions, self.reflection.havens())
        for force in self.others:
            if np.shape(pushes := force(positions.copy(), self.mass)) != positions.shape:
                raise InputError(
                    f"a term's force must have the positions' shape, {positions.shape}"
                )
            gradient -= pushes
        return gradient
