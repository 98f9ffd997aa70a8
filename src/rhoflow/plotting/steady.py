"""The modes of a steady state, its rates, and diagrams of branches."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.core.checks import Array
from rhoflow.plotting.densities import Nodal, picture_on_mesh, slice_plane
from rhoflow.plotting.fields import draw_picture
from rhoflow.plotting.style import BLUE, GREY, VERMILION, add_legend, axes_or_new, set_title


def plot_mode(density: Nodal, values: Array, title: str, ax: Axes | None, plane: Any) -> Axes:
    lift = 2 * np.abs(values).max()  # pictures are of densities, and cut off what is negative
    picture = picture_on_mesh(density.mesh, values + lift, slice_plane(density, plane))
    picture = replace(picture, values=picture.values - lift)
    top = max(picture.peak, -picture.floor) or 1.0
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -top} if density.mesh.dim > 1 else {}
    draw_picture(ax := axes_or_new(ax), picture, "change in the density", title, top, **style)
    return ax


def plot_diagram(
    table: dict[str, Array], show: str, name: str, marks: dict[str, list[int]], ax: Axes | None
) -> Axes:
    """`marks` gives the rows that are bifurcations, and those that are folds."""
    ax, points = axes_or_new(ax), np.column_stack([table["parameter"], table[show]])
    is_marked = np.isin(np.arange(len(points)), [row for rows in marks.values() for row in rows])
    # A marked point has a rate of 0, so a segment takes its stability from its other end.
    is_stable = np.where(is_marked[:-1], table["stable"][1:], table["stable"][:-1]).astype(bool)
    is_joined = np.diff(table["branch"]) == 0
    for label, chosen, colour, dashes in (
        ("stable", is_stable, BLUE, "-"),
        ("unstable", ~is_stable, VERMILION, "--"),
    ):
        (starts,) = np.nonzero(chosen & is_joined)
        for run in np.split(starts, np.flatnonzero(np.diff(starts) > 1) + 1) if len(starts) else []:
            ax.plot(*points[run[0] : run[-1] + 2].T, color=colour, linestyle=dashes, label=label)
            label = "_" + label
    for (label, rows), marker in zip(marks.items(), "os", strict=True):
        if rows:
            ax.plot(*points[rows].T, marker, color=GREY, markersize=5, label=label)
    ax.set(xlabel=name, ylabel=show.replace("_", " "))
    set_title(ax, "Steady states")
    add_legend(ax)
    return ax
