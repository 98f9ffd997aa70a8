"""Euler–Maruyama steps of dX = −∇Ψ dt + √(2τ) dB, reflected at the walls."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError
from rhoflow.model.flow import GradientFlow
from rhoflow.particles.ensemble.replica import Dynamics
from rhoflow.particles.langevin.reflection import reflection_in

_CHUNK_NANOSECONDS = 3e7


class Diffusion(Dynamics):
    def __init__(self, flow: GradientFlow, step: float, step_nanoseconds: float) -> None:
        """`step_nanoseconds` is a guess from the sizes, and sets how often a run can stop."""
        self.step, self.sigma = step, math.sqrt(2 * flow.tau * step)
        self.reflection = reflection_in(flow.domain, mirrors=flow.tau > 0)
        self.chunk_steps = math.ceil(_CHUNK_NANOSECONDS / (5e4 + step_nanoseconds))
        self.settings = {"domain": str(flow.domain.bounds.tolist()), "tau": flow.tau}

    @abstractmethod
    def gradient(self, positions: Array, t: float) -> Array:
        """∇Ψ at the particles."""

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        positions = self.reflection.enter(positions)
        for start, stop in zip([first, *stops], stops, strict=False):
            for k in range(start, stop):
                with np.errstate(all="ignore"):
                    displacements = -self.step * self.gradient(positions, k * self.step)
                    if self.sigma:
                        displacements += self.sigma * generator.standard_normal(positions.shape)
                    if not math.isfinite(np.vdot(displacements, displacements)):
                        raise SolverError(
                            f"the particles overflowed at t = {k * self.step:g}; use a smaller step"
                        )
                positions = self.reflection.move(positions, displacements)
            yield positions
