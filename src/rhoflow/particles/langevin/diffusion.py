"""Euler–Maruyama steps of dX = −∇Ψ dt + √(2τ) dB, reflected at the walls."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError, SolverError
from rhoflow.fields.field import Field
from rhoflow.model.flow import GradientFlow
from rhoflow.particles.ensemble.clock import Clock
from rhoflow.particles.ensemble.replica import Dynamics
from rhoflow.particles.langevin.reflection import reflection_in

_CHUNK_NANOSECONDS = 3e7


def _refuse_jumps(potential: Field, domain: Domain) -> None:
    """A particle would not feel one at a seam, and would run downhill for ever."""
    for axis, low, high in domain.periods.spans if potential.spacing is None else ():
        points = np.array([domain.sample(np.random.default_rng(0), 200)] * 3)
        points[:2, :, axis] = np.array([[low], [high]])
        on_seam = domain.contains(points[0])
        first, last, inside = (potential(each) for each in (*points[:2, on_seam], points[2]))
        if (abs(first - last) > 0.01 * np.ptp(inside) + 1e-12 * abs(first)).any():
            raise InputError(
                f"particles need a potential that is periodic, but it jumps by up to "
                f"{abs(first - last).max():.3g} between the ends of axis {axis + 1}"
            )


class Diffusion(Dynamics):
    def __init__(self, flow: GradientFlow, clock: Clock, step_nanoseconds: float) -> None:
        """`step_nanoseconds` is a guess from the sizes, and sets how often a run can stop."""
        self.clock = clock
        moving = [field for term in flow.terms if term.depends_on_time for field in term.fields]
        for potential in flow.potentials + moving:
            _refuse_jumps(potential, flow.domain)
        self.reflection = reflection_in(flow.domain, mirrors=clock.is_noisy)
        self.chunk_steps = math.ceil(_CHUNK_NANOSECONDS / (5e4 + step_nanoseconds))
        self.settings = {"domain": str(flow.domain.bounds.tolist())}

    @abstractmethod
    def gradient(
        self, positions: Array, t: float, step: float, generator: np.random.Generator
    ) -> Array:
        """∇Ψ at the particles."""

    def renewed(self, positions: Array, steps: int, generator: np.random.Generator) -> Array:
        """After so many steps, and any births and deaths."""
        return positions

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        positions = self.reflection.enter(positions)
        for start, stop in zip([first, *stops], stops, strict=False):
            for stage in self.clock.stages(start, stop):
                for k in range(stage.first, stage.end):
                    t = float(self.clock.time_of(k))
                    positions = self._step(positions, t, stage.step, stage.tau, generator)
                    positions = self.renewed(positions, k + 1, generator)
            yield positions

    def _step(
        self, positions: Array, t: float, step: float, tau: float, generator: np.random.Generator
    ) -> Array:
        with np.errstate(all="ignore"):
            displacements = -step * self.gradient(positions, t, step, generator)
            if tau:
                sigma = math.sqrt(2 * tau * step)
                displacements += sigma * generator.standard_normal(positions.shape)
            if not math.isfinite(np.vdot(displacements, displacements)):
                raise SolverError(f"the particles overflowed at t = {t:g}; use a smaller step")
        return self.reflection.move(positions, displacements)
