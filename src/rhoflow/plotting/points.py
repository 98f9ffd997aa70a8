"""Particles, alone or on top of a density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.plotting.fields import Picture
from rhoflow.plotting.style import BLUE, VERMILION, axis_names

_MOST_DOTS = 1000  # more would hide the density beneath
_SLAB = 0.05  # the share of the particles' range that is shown on each side of a slice


def draw_particles(ax: Axes, points: np.ndarray, over: Picture | None = None, **style: Any) -> None:
    """A histogram in 1D; else dots on the first two axes, or those near the slice `over`."""
    count, dim = points.shape
    if dim == 1:
        heights, edges = np.histogram(points, int(np.clip(count**0.5 * 1.5, 5, 60)), density=True)
        defaults: dict[str, Any] = {"color": VERMILION, "alpha": 0.35, "fill": True}
        ax.stairs(heights, edges, **defaults | {"label": f"{count:,} particles"} | style)
        ax.set(xlabel="x", ylabel="density")
        return
    shown = [0, 1] if over is None else over.shown
    if over is not None and dim == 3:
        across = 3 - sum(shown)
        distances = np.abs(points[:, across] - over.axes[across][0])
        points = points[distances <= _SLAB * np.ptp(points[:, across])]
    if ax.images:
        points = points[:_MOST_DOTS]
        defaults = {"color": "white", "markeredgecolor": "black", "markeredgewidth": 0.3}
    else:
        defaults = {"color": VERMILION, "markeredgewidth": 0}
        ax.set_aspect("equal")
    defaults |= {"markersize": 2.2 if len(points) > 300 else 3.5, "rasterized": count > 10_000}
    ax.plot(*points[:, shown].T, **defaults | {"marker": "o", "linestyle": "none"} | style)
    ax.set(xlabel=axis_names(dim)[shown[0]], ylabel=axis_names(dim)[shown[1]])


def draw_paths(ax: Axes, times: np.ndarray, paths: np.ndarray, **style: Any) -> None:
    """(times, particles, d) paths: against time in 1D, else on the first two axes."""
    style = {"color": BLUE, "linewidth": 0.6} | style
    if paths.shape[2] == 1:
        ax.plot(times, paths[..., 0], **style)
        ax.set(xlabel="t", ylabel="x")
    else:
        ax.plot(paths[..., 0], paths[..., 1], **style)
        draw_particles(ax, paths[-1])
