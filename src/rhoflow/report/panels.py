"""Which pictures a run gets."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from rhoflow.core.quadrature import lattice
from rhoflow.mesh.pixels import pixel_axes
from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import NetworkRuns
from rhoflow.plotting.densities import (
    bumps_picture,
    density_picture,
    fit_picture,
    slice_plane,
    target_picture,
)
from rhoflow.plotting.fields import Picture, draw_picture
from rhoflow.plotting.sheet import Panel
from rhoflow.plotting.style import BLUE, COLOUR_MAP, VERMILION, add_legend, set_title
from rhoflow.storage.results import Results
from rhoflow.storage.views import particles_at


def spread_indices(count: int, most: int) -> list[int]:
    """At most `most` of `count` indices, evenly spread, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


class Panels:
    """For a run that has a PDE solution, particles, or both."""

    def __init__(self, results: Results) -> None:
        self.results, self.times = results, results.times
        self.dim = results.pde.mesh.dim if results.pde else results.particles().shape[1]

    @cached_property
    def planes(self) -> list[Any]:
        if self.dim != 3 or not self.results.pde:
            return ["z"]
        last = self.results.density()
        return [slice_plane(last, name) for name in "zyx"]

    def overview(self) -> dict[str, Panel]:
        """By the name of each one's file."""
        results, pde, runs = self.results, self.results.pde, self.results.sgd
        panels = self._fields(pde) if pde else self._particles_alone()
        series = ["risk"] * ("risk" in pde.diagnostics if pde else isinstance(runs, NetworkRuns))
        series += ["holdout_risk"] * bool(runs and "holdout_risk" in runs.curves)
        series += ["free_energy"] * bool(pde)
        series += ["w2"] * (results.w2 is not None and bool(np.isfinite(results.w2).any()))
        series += ["paths"] * bool(runs and len(runs.path_times))
        if pde and len(panels) + len(series) in (2, 5):  # it fills the grid
            series.append("variance")
        return panels | {name: partial(results.plot, show=name) for name in series}

    def snapshots(self) -> tuple[list[Panel], int]:
        """A row of times for each plane, and the length of a row."""
        times = self.spread_times(3 if len(self.planes) > 1 else 6)
        panels = [panel for plane in self.planes for panel in self.densities(times, plane)]
        return panels, 2 if len(times) in (2, 4) else 3

    def spread_times(self, most: int) -> np.ndarray:
        return self.times[spread_indices(len(self.times), most)]

    def densities(self, times: np.ndarray, plane: Any, ratio: float = 2.5) -> list[Panel]:
        """With the first replica's particles. They share a scale if theirs are within `ratio`."""
        if not self.results.pde:
            return [partial(self._draw_particles, t) for t in times]
        tops = [density_picture(self.results.density(t), plane).top for t in times]
        top = max(tops) if max(tops) < ratio * min(tops) else None
        return [partial(self.results.plot, t=t, plane=plane, top=top) for t in times]

    def _fields(self, pde: Solution) -> dict[str, Panel]:
        is_network = "delta" in self.results.case.get("network", {})  # of bumps
        last = partial(self.results.plot, plane=self.planes[0])
        if self.dim == 1:
            return {
                **(
                    {"fit": partial(self._draw_fit_on_line, pde)}
                    if is_network
                    else self._prediction()
                ),
                "densities": self._draw_history_on_line,
                **({"density": last} if self.results.sgd else {}),
            }
        if is_network:
            return self._target_and_fit(pde) | {"density": last}
        panels = self.densities(self.spread_times(3), self.planes[0])
        names = [*("density_first", "density_middle")[: len(panels) - 1], "density"]
        return self._prediction() | dict(zip(names, panels, strict=True))

    def _particles_alone(self) -> dict[str, Panel]:
        panels = {"particles": partial(self._draw_particles, self.times[-1])}
        return (
            self._prediction() or {"particles_first": partial(self._draw_particles, 0)}
        ) | panels

    def _prediction(self) -> dict[str, Panel]:
        runs = self.results.sgd
        if not isinstance(runs, NetworkRuns) or runs.fit_bounds is None:
            return {}
        can_draw = len(runs.fit_bounds) <= 2 and np.ptp(runs.fit_bounds, axis=1).all()
        return {"fit": partial(self._draw_prediction, runs, runs.fit_bounds)} if can_draw else {}

    @cached_property
    def _particle_bounds(self) -> np.ndarray:
        assert self.results.sgd
        positions = self.results.sgd.positions[:, 0]
        return np.column_stack([positions.min(axis=(0, 1)), positions.max(axis=(0, 1))])

    def _draw_particles(self, t: float, ax: Axes) -> None:
        """On the same range at every time."""
        self.results.plot(ax, t=t)
        corners = self._particle_bounds[:2].T
        ax.update_datalim(corners.repeat(3 - corners.shape[1], axis=1), updatey=self.dim > 1)
        ax.autoscale()

    def _draw_prediction(self, runs: NetworkRuns, bounds: np.ndarray, ax: Axes) -> None:
        axes = pixel_axes(bounds, None)
        picture = Picture(axes, runs.predict(lattice(axes)).reshape([len(axis) for axis in axes]))
        draw_picture(ax, picture, "fit, in the data's units", f"Fit at t = {self.times[-1]:g}")

    def _draw_history_on_line(self, ax: Axes) -> None:
        times = self.spread_times(6)
        colours = colormaps[COLOUR_MAP](np.linspace(0, 0.85, len(times))[::-1])
        for t, colour in zip(times, colours, strict=True):
            picture = density_picture(self.results.density(t))
            draw_picture(ax, picture, "density", "Density", color=colour, label=f"t = {t:.3g}")
        add_legend(ax, ncols=3, loc="upper center", columnspacing=1, handlelength=1.2)

    def _draw_fit_on_line(self, pde: Solution, ax: Axes) -> None:
        network, t, last = pde.problem, self.times[-1], pde.density()
        curves = [
            (target_picture(network, last), "target", "black", ":"),
            (fit_picture(network, last), "PDE", BLUE, "-"),
        ]
        if (neurons := particles_at(self.results.sgd, t)) is not None:
            masses = np.full(len(neurons), 1 / len(neurons))
            curves.append((bumps_picture(network, neurons, masses, None), "SGD", VERMILION, "--"))
        for picture, label, colour, dashes in curves:
            draw_picture(ax, picture, "", "", label=label, color=colour, linestyle=dashes)
        ax.set_ylabel("value, scaled to mass 1")
        set_title(ax, f"Target and fit at t = {t:g}")
        add_legend(ax, ncols=3, loc="upper center")

    def _target_and_fit(self, pde: Solution) -> dict[str, Panel]:
        arguments = pde.problem, pde.density(), self.planes[0]
        target, fit = target_picture(*arguments), fit_picture(*arguments)
        scale: dict[str, Any] = {
            "vmin": min(target.floor, fit.floor),
            "top": max(target.top, fit.top),
        }
        title = f"Fit at t = {self.times[-1]:g}"
        return {
            "target": lambda ax: draw_picture(ax, target, "target", "Target, mass 1", **scale),
            "fit": lambda ax: draw_picture(ax, fit, "fit", title, **scale),
        }
