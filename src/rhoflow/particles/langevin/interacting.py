"""Interacting Langevin particles, whose mean-field limit is a gradient flow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.fields.field import Field
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.kernels import Kernel, PairKernel, RadialKernel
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

    Parameters
    ----------
    flow
        A `GradientFlow`. Each of its terms gives a force, or the noise.
    start
        The density from which the particles are drawn.
    save
        The times at which to keep them.
    particles
        Their number, N.
    step
        The time step.
    replicas, seed
        How many independent runs to make, and the seed of their random numbers.
    mass
        M. By default it is the mass of `start`.
    paths, path_points
        How many particles' paths to record, and at how many times.
    comm
        The ranks that share the replicas.
    journal
        Where checkpoints go. `run` supplies one.

    Returns
    -------
    Runs

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-3, 3)]), rf.Entropy(0.1) + rf.Potential("x**2/2"))
    >>> rf.langevin(flow, 1, [1], particles=100, step=0.01).particles(t=1).shape
    (100, 1)
    """
    with together(comm):
        if not isinstance(flow, GradientFlow):
            raise InputError("langevin needs a GradientFlow; a network's particles come from sgd")
        schedule = Schedule(
            "particles", particles, flow.domain.dim, save, step, replicas, seed, paths, path_points
        )
        dynamics = _Langevin(flow, flow.start(start, mass), schedule)
    return run_ensemble(dynamics, schedule, comm, journal)[0]


class _Forces:
    """The `Particles` that terms see."""

    def __init__(self) -> None:
        self.potentials: list[Field] = []
        self.kernels: list[Kernel] = []
        self.others: list[Callable[[Array, float], Array]] = []
        self.add_potential, self.add_kernel = self.potentials.append, self.kernels.append
        self.add_force = self.others.append


class _Langevin(Diffusion):
    task = "Langevin"

    def __init__(self, flow: GradientFlow, start: Start, schedule: Schedule) -> None:
        forces: Any = _Forces()
        for term in flow.terms:
            term.act_on(forces)
        self.count, self.potentials, self.others = schedule.count, forces.potentials, forces.others
        for kernel in forces.kernels:
            if self.count > MAX_INTERACTING[type(kernel)]:
                raise InputError(
                    f"this interaction is summed over all pairs, for at most "
                    f"{MAX_INTERACTING[type(kernel)]:,} particles; use fewer, and more replicas"
                )
        radial = [kernel for kernel in forces.kernels if isinstance(kernel, RadialKernel)]
        self.general = [kernel for kernel in forces.kernels if isinstance(kernel, PairKernel)]
        cost_of_pair = bool(radial) + 100 * len(self.general)
        super().__init__(flow, schedule.step, self.count * (100 + self.count * cost_of_pair))
        self.sampler = Sampler(start.density, flow.domain)
        self.mass = (start.mass or self.sampler.mass()) if forces.kernels or self.others else 0.0
        self.weight = self.mass / self.count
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
        for force in self.others:
            if np.shape(pushes := force(positions.copy(), self.mass)) != positions.shape:
                raise InputError(
                    f"a term's force must have the positions' shape, {positions.shape}"
                )
            gradient -= pushes
        return gradient
