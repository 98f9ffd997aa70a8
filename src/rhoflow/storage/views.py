"""What `Results.plot` draws: the PDE and the particles together. Loads Matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import NetworkRuns, Runs
from rhoflow.plotting.densities import density_picture
from rhoflow.plotting.fields import draw_picture
from rhoflow.plotting.points import draw_particles
from rhoflow.plotting.series import draw_ensemble
from rhoflow.plotting.style import add_legend, axes_or_new, set_title, styled


def particles_at(runs: Runs | None, t: float, replica: int = 0) -> Array | None:
    """None without particles at that time, as when the run was cut short."""
    if runs is None or not np.isclose(runs.times, t, 1e-9, 0).any():
        return None
    return runs.particles(t, replica)


def particle_noun(runs: Runs | None) -> str:
    return "neurons" if isinstance(runs, NetworkRuns) else "particles"


def plot_results(
    pde: Solution | None,
    runs: Runs | None,
    w2: Array | None,
    ax: Axes | None,
    show: str,
    t: float,
    replica: int,
    plane: Any,
    style: dict[str, Any],
) -> Axes:
    noun = particle_noun(runs)
    if show == "w2":
        if runs is None or w2 is None:
            raise InputError("the run holds no W2 distances")
        label = "SGD" if isinstance(runs, NetworkRuns) else noun
        draw_ensemble(ax := axes_or_new(ax), show, runs.times, w2, label, **style)
        set_title(ax, f"W₂ from the {noun} to the density")
    elif pde is None or show in {"particles", "paths", *(runs.curves if runs else ())} - {"risk"}:
        if runs is None:
            raise InputError("the run holds no particles")
        show = "particles" if show == "density" else show
        ax = runs.plot(ax, show, t=t, replica=replica, **style)
        if show not in runs.curves:
            set_title(ax, f"Paths of {noun}" if show == "paths" else f"{noun.title()} at t = {t:g}")
    elif show == "density" and (particles := particles_at(runs, t, replica)) is not None:
        density = pde.density(t)
        picture, title = density_picture(density, plane), f"Density and {noun} at t = {t:g}"
        draw_picture(ax := axes_or_new(ax), picture, show, title, **styled(style, label="PDE"))
        if density.dim == 1:
            draw_particles(ax, particles, mass=density.mass, label=f"{len(particles):,} {noun}")
            add_legend(ax, ncols=2, loc="upper center")
        else:
            draw_particles(ax, particles, picture)
    else:
        ax = pde.plot(ax, show, t=t, plane=plane, **style)
        if show == "risk" and isinstance(runs, NetworkRuns):
            runs.plot(ax, show)
    return ax
