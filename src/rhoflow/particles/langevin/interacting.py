"""Interacting Langevin particles, whose mean-field limit is a gradient flow."""

from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.energies import Misfit, PorousMedium
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.kernels import PairKernel, RadialKernel
from rhoflow.particles.ensemble.replica import checksum
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.langevin.diffusion import Diffusion
from rhoflow.particles.langevin.forces import RadialForces, differentiate, pair_sums
from rhoflow.particles.sampling.sampler import Sampler

MAX_INTERACTING = {RadialKernel: 200_000, PairKernel: 20_000}


def langevin(
    flow: GradientFlow,
    start: Any,
    save: Any,
    *,
    particles: int,
    step: float,
    replicas: int = 1,
    seed: int = 0,
    mass: float | None = None,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> Runs:
    """Collective: dX_i = −∇V dt − (M/N) Σ_j ∇U(X_i, X_j) dt + √(2τ) dB_i, reflected at the walls.

    M is `mass`, or else the mass of the density `start`. The other keywords are those of `sgd`.
    """
    with together(comm):
        _refuse_other_energies(flow)
        schedule = Schedule(
            "particles", particles, flow.domain.dim, save, step, replicas, seed, paths, path_points
        )
        dynamics = _Langevin(flow, flow.start(start, mass), schedule)
    return run_ensemble(dynamics, schedule, comm, journal)[0]


def _refuse_other_energies(flow: Any) -> None:
    if not isinstance(flow, GradientFlow) or flow.terms(Misfit):
        raise InputError("langevin needs a GradientFlow; a network's particles come from sgd")
    if any(term.coefficient for term in flow.terms(PorousMedium)):
        raise InputError(
            "langevin cannot take a porous-medium term, which needs the density at each particle; "
            "replace it by a narrow repulsive Interaction, or use nonlinear_dynamics"
        )


class _Langevin(Diffusion):
    task = "Langevin"

    def __init__(self, flow: GradientFlow, start: Start, schedule: Schedule) -> None:
        self.count, self.potentials = schedule.count, flow.potentials
        for kernel in flow.kernels:
            if self.count > MAX_INTERACTING[type(kernel)]:
                raise InputError(
                    f"this interaction is summed over all pairs, for at most "
                    f"{MAX_INTERACTING[type(kernel)]:,} particles; use fewer, and more replicas"
                )
        radial = [kernel for kernel in flow.kernels if isinstance(kernel, RadialKernel)]
        self.general = [kernel for kernel in flow.kernels if isinstance(kernel, PairKernel)]
        cost_of_pair = bool(radial) + 100 * len(self.general)
        super().__init__(flow, schedule.step, self.count * (100 + self.count * cost_of_pair))
        self.sampler = Sampler(start.density, flow.domain)
        self.weight = (start.mass or self.sampler.mass()) / self.count if flow.kernels else 0.0
        # In one step, no pair may close or open by more than its own distance.
        self.radial = RadialForces(radial, 0.5 / (self.weight * self.step)) if radial else None
        probes = self.reflection.enter(self.sampler.probes())
        self.settings["start"] = checksum(probes)
        self.settings["energy or mass"] = checksum(self.gradient(probes, 0.0))

    def draw_start(self, generator: np.random.Generator) -> Array:
        return self.sampler.draw(generator, self.count)

    def gradient(self, positions: Array, t: float) -> Array:
        def potential(points: Array) -> Array:
            terms = [field(points) for field in self.potentials]
            terms += [self.weight * pair_sums(kernel, points, positions) for kernel in self.general]
            return sum(terms[1:], terms[0])

        gradient = self.weight * self.radial(positions) if self.radial else np.zeros_like(positions)
        if self.potentials or self.general:
            gradient += differentiate(potential, positions, self.reflection.havens())
        return gradient
