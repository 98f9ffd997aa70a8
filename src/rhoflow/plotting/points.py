"""Particles, alone or on top of a density."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.plotting.fields import Picture
from rhoflow.plotting.style import BLUE, VERMILION, axis_names, styled

MOST_DOTS = 1000  # more would hide the density beneath
_SLAB = 0.05  # the share of the particles' range that is shown on each side of a slice


def draw_particles(
    ax: Axes, points: np.ndarray, over: Picture | None = None, mass: float = 1, **style: Any
) -> None:
    """In 1D, a histogram of that `mass`. Else dots on the first two axes, or near a slice."""
    count, dim = points.shape
    if dim == 1:
        heights, edges = np.histogram(points, int(np.clip(count**0.5 * 1.5, 5, 60)), density=True)
        style = styled(style, color=VERMILION, alpha=0.35, fill=True, label=f"{count:,} particles")
        ax.stairs(mass * heights, edges, **style)
        ax.set(xlabel="x", ylabel="density")
        if ax.lines:  # make room, but keep the density beneath readable
            high = ax.get_ylim()[1]
            ax.set_ylim(top=float(np.clip(1.2 * mass * heights.max(), high, 2 * high)))
        return
    shown = [0, 1] if over is None else over.shown
    if over is not None and dim == 3:
        across = 3 - sum(shown)
        distances = np.abs(points[:, across] - over.axes[across][0])
        points = points[distances <= _SLAB * np.ptp(points[:, across])]
    if ax.images:
        points = points[:MOST_DOTS]
        style = styled(style, color="white", markeredgecolor="black", markeredgewidth=0.3)
    else:
        style = styled(style, color=VERMILION, markeredgewidth=0, rasterized=count > 10_000)
        ax.set_aspect("equal")
    size = 2.2 if len(points) > 300 else 3.5
    ax.plot(*points[:, shown].T, **styled(style, marker="o", markersize=size, linestyle="none"))
    ax.set(xlabel=axis_names(dim)[shown[0]], ylabel=axis_names(dim)[shown[1]])


def draw_paths(ax: Axes, times: np.ndarray, paths: np.ndarray, **style: Any) -> None:
    """(times, particles, d) paths: against time in 1D, else on the first two axes."""
    style = styled(style, color=BLUE, linewidth=0.6)
    if paths.shape[2] == 1:
        ax.plot(times, paths[..., 0], **style)
        ax.set(xlabel="t", ylabel="x")
    else:
        ax.plot(paths[..., 0], paths[..., 1], **style)
        draw_particles(ax, paths[-1])
