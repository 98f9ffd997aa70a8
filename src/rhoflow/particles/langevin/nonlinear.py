"""The nonlinear dynamics: independent particles driven by a solution of the PDE."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.core.limits import require_memory
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.flow import GradientFlow
from rhoflow.model.measures import Density
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.langevin.diffusion import Diffusion

_NUMBERS_AT_ONCE = 500_000


class SolutionWithDrift(Protocol):
    problem: Any
    times: Array

    def density(self, t: float) -> Density: ...

    def mesh_at(self, t: float) -> CellMesh: ...

    def drift_gradient(self, t: float) -> Array:
        """The gradient of δF/δρ without the entropy, at the nodes of that time's mesh."""


def nonlinear_dynamics(
    solution: SolutionWithDrift,
    *,
    particles: int,
    step: float,
    save: Any = None,
    replicas: int = 1,
    seed: int = 0,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> Runs:
    """Move independent particles by the force of a solved flow, so that they follow its density.

    They obey dX = −∇(V + U∗ρ_t)(X) dt + √(2τ) dB, and the walls reflect them. Every rank of `comm`
    must make the call.

    Parameters
    ----------
    solution
        A result of `solve`. The force is linear in time between its saved times, so save those
        closely.
    particles, step
        The number of particles, and the size of a time step.
    save
        The increasing times at which to record the positions; by default the solution's.
    replicas, seed
        The number of independent runs, and the seed of their random numbers.
    paths, path_points
        Follow the first `paths` particles, at `path_points` times in each saved interval.
    comm, journal
        The MPI ranks that share the replicas, and where checkpoints are kept.

    Returns
    -------
    Runs
        All the replicas, on every rank.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(0.1) + rf.Potential("x"))
    >>> solution = rf.solve(flow, "1", save=[0.05, 0.1], h=0.05)
    >>> rf.nonlinear_dynamics(solution, particles=100, step=0.01).positions.shape
    (3, 1, 100, 1)
    """
    with together(comm):
        if not hasattr(solution, "drift_gradient"):
            raise InputError(f"nonlinear_dynamics needs a result of solve, not {solution!r}")
        flow, last = solution.problem.flow, solution.times[-1]
        if flow.options:
            raise InputError(
                f"nonlinear_dynamics cannot follow a flow with {', '.join(flow.options)}"
            )
        save = solution.times if save is None else save
        schedule = Schedule(
            "particles", particles, flow.domain.dim, save, step, replicas, seed, paths, path_points,
            flow.temperature,
        )  # fmt: skip
        if schedule.times[-1] > last * (1 + 1e-9):
            raise InputError(f"save goes past the solution's last time, {last:g}")
    dynamics = _Nonlinear(solution, flow, schedule)  # reading a solution may be collective
    return run_ensemble(dynamics, schedule, comm, journal)[0]


class _Nonlinear(Diffusion):
    task = "nonlinear dynamics"

    def __init__(self, solution: SolutionWithDrift, flow: GradientFlow, schedule: Schedule) -> None:
        super().__init__(flow, schedule.clock, 500 * schedule.count)
        self.count, self.start = schedule.count, solution.density(0)
        self.times = solution.times[: solution.times.searchsorted(schedule.times[-1]) + 1]
        self._mesh_at = lru_cache(maxsize=2)(solution.mesh_at)
        nodes = max(self._mesh_at(t).node_count for t in self.times[[0, -1]])
        require_memory(
            8.0 * len(self.times) * nodes * self.start.dim,
            f"the drift at {len(self.times):,} times",
            "save the solution at fewer times",
        )
        self.gradients = [solution.drift_gradient(t) for t in self.times]

    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        return self.start.sample(generator, self.count)

    def gradient(
        self, positions: Array, t: float, step: float, generator: np.random.Generator
    ) -> Array:
        later = min(int(self.times.searchsorted(t, "right")), len(self.times) - 1)
        share = (t - self.times[later - 1]) / (self.times[later] - self.times[later - 1])
        old, new = map(self._mesh_at, self.times[later - 1 : later + 1])
        stencil_size = (max(old.degree, new.degree) + 1) ** new.dim
        found = []
        for part in np.array_split(
            positions, 1 + len(positions) * stencil_size // _NUMBERS_AT_ONCE
        ):
            stencils = {mesh: mesh.stencil(part) for mesh in {old, new}}
            before, after = (
                np.einsum("nk,nkd->nd", stencils[mesh][1], rows.take(stencils[mesh][0], axis=0))
                for mesh, rows in ((old, self.gradients[later - 1]), (new, self.gradients[later]))
            )
            found.append(before + share * (after - before))
        return np.concatenate(found)
