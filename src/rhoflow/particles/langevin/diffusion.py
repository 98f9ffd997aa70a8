"""Euler–Maruyama steps of dX = −∇Ψ dt + √(2τ) dB, reflected at the walls."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError
from rhoflow.model.flow import GradientFlow
from rhoflow.particles.ensemble.clock import Clock
from rhoflow.particles.ensemble.replica import Dynamics
from rhoflow.particles.langevin.reflection import reflection_in

_CHUNK_NANOSECONDS = 3e7


class Diffusion(Dynamics):
    def __init__(self, flow: GradientFlow, clock: Clock, step_nanoseconds: float) -> None:
        """`step_nanoseconds` is a guess from the sizes, and sets how often a run can stop."""
        self.clock = clock
        self.reflection = reflection_in(flow.domain, mirrors=clock.is_noisy)
        self.chunk_steps = math.ceil(_CHUNK_NANOSECONDS / (5e4 + step_nanoseconds))
        self.settings = {"domain": str(flow.domain.bounds.tolist())}

    @abstractmethod
    def gradient(
        self, positions: Array, t: float, step: float, generator: np.random.Generator
    ) -> Array:
        """∇Ψ at the particles."""

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        positions = self.reflection.enter(positions)
        for start, stop in zip([first, *stops], stops, strict=False):
            for stage in self.clock.stages(start, stop):
                for k in range(stage.first, stage.end):
                    t = float(self.clock.time_of(k))
                    positions = self._step(positions, t, stage.step, stage.tau, generator)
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
