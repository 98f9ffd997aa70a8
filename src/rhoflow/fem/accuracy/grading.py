"""Finding, from a coarse run, the ends of an interval towards which its mesh should be graded."""

from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import Journal
from rhoflow.fem.run.blow_up import CollapseWatch
from rhoflow.fem.run.evolution import Evolution, Job
from rhoflow.fem.run.observers import Callback, Saving, Step
from rhoflow.fem.space.plan import MeshPlan
from rhoflow.fem.stepping.integrator import StepControl


def layer_widths(job: Job, plan: MeshPlan, tolerance: float) -> Array:
    """Collective: the width to resolve at each wall, or inf where a uniform mesh will do.

    A point mass that forms on a wall and later leaves it is one cell wide, and repulsion can
    magnify that width exponentially.
    """
    domain, history = plan.domain, []
    if domain.dim > 1 or not domain.is_box or domain.periods or plan.h or job.flow.diffuses:
        return np.full(2 * domain.dim, np.inf)

    def watch(step: Step) -> None:
        is_end = np.abs(step.points - domain.bounds[0]) < 1e-9 * domain.measure
        history.append(step.values @ is_end * domain.measure / step.mass)

    pilot = Evolution(replace(job, journal=Journal()), plan, StepControl(0.05), "pilot")
    pilot.run([Callback(watch), CollapseWatch(pilot), Saving()])
    heights = pilot.space.sum(np.reshape(history, (-1, 2)))  # against the mean density
    peaks = np.maximum.accumulate(heights)
    sheds = ((peaks > np.maximum(2 * heights[:1], 0.1)) & (heights < 0.9 * peaks)).any(axis=0)
    return np.where(sheds, domain.measure * np.clip(16 * tolerance, 1e-3, 1), np.inf)
