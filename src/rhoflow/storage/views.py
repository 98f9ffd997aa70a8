"""What `Results.plot` draws: the PDE and the particles together. Loads Matplotlib."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.core.checks import Array, time_index
from rhoflow.errors import InputError
from rhoflow.model.views import density_picture
from rhoflow.particles.sgd.runs import SGDRuns
from rhoflow.plotting.fields import draw_picture
from rhoflow.plotting.points import draw_particles
from rhoflow.plotting.series import draw_ensemble
from rhoflow.plotting.style import add_legend, axes_or_new, set_title, styled

if TYPE_CHECKING:
    from rhoflow.storage.results import Results


def particles_at(results: "Results", t: float, replica: int = 0) -> Array | None:
    """None without particles at that time, as when the run was cut short."""
    runs = results.sgd
    has_time = runs is not None and np.isclose(runs.times, t, 1e-9, 0).any()
    return results.particles(t, replica) if has_time else None


def particle_noun(results: "Results") -> str:
    return "neurons" if isinstance(results.sgd, SGDRuns) else "particles"


def plot_results(
    results: "Results", ax: Axes | None, show: str, t: Any, replica: int, plane: Any, **style: Any
) -> Axes:
    pde, runs, times = results.pde, results.sgd, results.times
    t, noun = times[time_index(times, t)], particle_noun(results)
    if show == "w2":
        if runs is None or results.w2 is None:
            raise InputError(f"{results.directory} holds no W2 distances")
        label = "SGD" if isinstance(runs, SGDRuns) else noun
        draw_ensemble(ax := axes_or_new(ax), show, runs.times, results.w2, label, **style)
        set_title(ax, f"W₂ from the {noun} to the density")
    elif pde is None or show in ("particles", "paths"):
        if runs is None:
            raise InputError(f"{results.directory} holds no particles")
        show = "particles" if show == "density" else show
        ax = runs.plot(ax, show, t=t, replica=replica, **style)
        if show != "risk":
            set_title(ax, f"Paths of {noun}" if show == "paths" else f"{noun.title()} at t = {t:g}")
    elif show == "density" and (particles := particles_at(results, t, replica)) is not None:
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
        if show == "risk" and isinstance(runs, SGDRuns):
            runs.plot(ax, show)
    return ax
