"""Finding, from a coarse run, the walls towards which the meshes should be graded."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.domains.ball import Ball
from rhoflow.domains.box import Box
from rhoflow.fem.evolution import Evolution, Job, Step
from rhoflow.fem.plan import MeshPlan
from rhoflow.fem.space import Space
from rhoflow.fem.stepping import StepControl
from rhoflow.model.energies import Misfit, PorousMedium

Pilot = Callable[[Callable[[Step], None] | None], Evolution]


def layer_widths(job: Job, plan: MeshPlan, control: StepControl, tolerance: float) -> Array:
    """Collective: the width to resolve at each wall, or inf where a uniform mesh will do."""

    def pilot(callback: Callable[[Step], None] | None) -> Evolution:
        watched = replace(job, journal=Journal(), callback=callback)
        evolution = Evolution(watched, plan, replace(control, tolerance=0.05), "pilot")
        evolution.run(lambda: None)
        return evolution

    flow, domain = job.flow, plan.domain
    has_pressure = flow.terms(PorousMedium) or any(not term.bump for term in flow.terms(Misfit))
    if isinstance(domain, Box | Ball) and not plan.h and not has_pressure:
        if flow.tau:
            return _boundary_layers(pilot(None), tolerance)
        if domain.dim == 1:
            width = domain.measure * np.clip(16 * tolerance, 1e-3, 1)
            return np.where(_sheds_a_pile(pilot, domain.bounds[0]), width, np.inf)
    return np.full(2 * domain.dim, np.inf)


def _boundary_layers(pilot: Evolution, tolerance: float) -> Array:
    """τ over the force that presses mass onto each wall."""
    space, tau, last = pilot.space, pilot.energy.tau, len(pilot.rows) - 1
    widths = np.full(2 * space.dim, np.inf)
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


def _sheds_a_pile(pilot: Pilot, ends: Array) -> np.ndarray:
    """Whether a point mass forms at each end of an interval, and later leaves it.

    It leaves one cell wide, and repulsion can magnify that width exponentially.
    """
    history = []

    def watch(step: Step) -> None:
        is_end = np.abs(step.points - ends) < 1e-9 * np.ptp(ends)
        history.append(step.values @ is_end * np.ptp(ends) / step.mass)

    space = pilot(watch).space
    heights = space.sum(np.reshape(history, (-1, 2)))  # against the mean density
    peaks = np.maximum.accumulate(heights)
    return ((peaks > np.maximum(2 * heights[:1], 0.1)) & (heights < 0.9 * peaks)).any(axis=0)
