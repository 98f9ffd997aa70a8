"""Interacting Langevin particles, whose mean-field limit is a gradient flow."""

from typing import Any

from mpi4py import MPI

from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import System
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.langevin.dynamics import Langevin
from rhoflow.particles.langevin.runs import LangevinRuns
from rhoflow.particles.langevin.species import SpeciesLangevin


def langevin(
    flow: GradientFlow | System,
    start: Any,
    save: Any,
    *,
    particles: int,
    step: Any,
    tau: Any = None,
    batch: int | None = None,
    replicas: int = 1,
    seed: int = 0,
    mass: float | None = None,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> Any:
    """Collective: dX_i = −∇V dt − (M/N) Σ_j ∇U(X_i, X_j) dt + √(2τ) dB_i, reflected at the walls.

    Parameters
    ----------
    flow
        A `GradientFlow`. Each of its terms gives a force, or the noise. For a `System`, `start`
        and `mass` may be dicts by species, each has N particles, and the result is a dict.
    start
        The density from which the particles are drawn, a `Gaussian`, a `Sphere`, a `Cloud`, or an
        earlier run.
    save
        The times at which to keep them.
    particles
        Their number, N.
    step
        The time step: a number, a formula in the time t and the step's number k, or a function
        of t.
    tau
        A temperature to use in place of the flow's, given in any of those ways.
    batch
        If given, each step estimates the interaction from so many particles, drawn at random.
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
        With `potential_energy` and `interaction_energy`, of shape (times, replicas).

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-3, 3)]), rf.Entropy(0.1) + rf.Potential("x**2/2"))
    >>> rf.langevin(flow, 1, [1], particles=100, step=0.01).particles(t=1).shape
    (100, 1)
    """
    if isinstance(flow, System):
        with together(comm):

            def plan(count: Any, followed: Any) -> Schedule:
                rest = save, step, replicas, seed, followed, path_points
                return Schedule("particles", count, flow.domain.dim, *rest)

            one, count = plan(particles, paths), len(flow.names)
            species = SpeciesLangevin(flow, start, mass, batch, tau, one)
            whole = plan(count * one.count, count * one.paths)
        return species.result(*run_ensemble(species, whole, comm, journal))
    with together(comm):
        if not isinstance(flow, GradientFlow):
            raise InputError("langevin needs a GradientFlow; a network's particles come from sgd")
        schedule = Schedule(
            "particles", particles, flow.domain.dim, save, step, replicas, seed, paths, path_points,
            flow.temperature if tau is None else tau,
        )  # fmt: skip
        dynamics = Langevin(flow, start, mass, batch, schedule)
    runs, (potential, interaction) = run_ensemble(dynamics, schedule, comm, journal)
    return LangevinRuns(**vars(runs), potential_energy=potential, interaction_energy=interaction)
