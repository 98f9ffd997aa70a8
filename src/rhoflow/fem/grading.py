"""Finding, from a coarse run, the walls at which mass gathers in a thin layer."""

from dataclasses import replace

import numpy as np

from rhoflow.fem.evolution import Evolution, Job
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.space import Space
from rhoflow.fem.stepping import StepControl
from rhoflow.journal import Journal
from rhoflow.model.ball import Ball
from rhoflow.model.box import Box
from rhoflow.model.checks import Array
from rhoflow.model.energies import Misfit, PorousMedium


def layer_widths(job: Job, plan: MeshPlan, control: StepControl, tolerance: float) -> Array:
    """Collective: τ over the force on each wall, or inf where a uniform mesh will do."""
    flow, tau = job.flow, job.flow.tau
    widths = np.full(2 * plan.domain.dim, np.inf)
    has_pressure = flow.terms(PorousMedium) or any(not term.bump for term in flow.terms(Misfit))
    if not isinstance(plan.domain, Box | Ball) or plan.h or not tau or has_pressure:
        return widths
    job = replace(job, journal=Journal(), callback=None)
    pilot = Evolution(job, plan, replace(control, tolerance=0.05), "pilot")
    pilot.run(lambda: None)
    space, last = pilot.space, len(pilot.rows) - 1
    negligible = 0.1 * tolerance * np.abs(pilot.summary()["diagnostics"]["free_energy"]).max()
    ends = np.array([np.r_[space.tails, space.heads], np.r_[space.heads, space.tails]])
    for index in np.unique(np.linspace(min(1, last), last, 8).round().astype(int)):
        density = pilot.density(index)
        potential, masses = pilot.energy.potential(density), space.volumes * density
        masses[space.owned :] = 0
        mass = space.sum(masses.sum())
        for wall, depths in enumerate(_depths(space)):
            on_wall = depths < 1e-6 * space.cell_size
            outer, inner = ends[:, on_wall[ends[0]] & ~on_wall[ends[1]]]
            shares = masses[outer] / np.bincount(outer)[outer]
            rises = (potential[inner] - potential[outer]).clip(0)
            pile, work, reach = space.sum(
                np.array([np.ones(len(outer)), rises, depths[inner]]) @ shares
            )
            if pile > 1e-3 * mass and (peclet := work / (tau * pile)) > 0.5:
                # An unresolved layer misjudges the entropy by about τ log(h / width) a unit mass.
                matters = tau * pile * np.log1p(peclet) > negligible
                widths[wall] = min(widths[wall], reach / pile / peclet if matters else np.inf)
    # On a ladder of values, so that round-off between rank counts cannot change the mesh.
    return 2 ** (np.round(2 * np.log2(widths) + 0.118) / 2)


def _depths(space: Space) -> Array:
    """Each node's distance from each wall."""
    domain = space.plan.domain
    if isinstance(domain, Ball) and domain.dim > 1:
        return domain.depth(space.points)[None]
    return np.abs(space.points[:, :, None] - domain.bounds).reshape(space.size, 2 * space.dim).T
