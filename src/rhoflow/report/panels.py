"""Which pictures a run gets."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from rhoflow.model.network import BumpNetwork
from rhoflow.model.views import (
    bumps_picture,
    density_picture,
    fit_picture,
    slice_plane,
    target_picture,
)
from rhoflow.plotting.fields import Picture, draw_picture
from rhoflow.plotting.points import draw_particles
from rhoflow.plotting.series import draw_ensemble
from rhoflow.plotting.sheet import Panel
from rhoflow.plotting.style import BLUE, COLOUR_MAP, VERMILION, add_legend, set_title


def spread_indices(count: int, most: int) -> list[int]:
    """At most `most` of `count` indices, evenly spread, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def shared_top(pictures: list[Picture]) -> float | None:
    """One end for all their scales, unless that would leave some of them dark."""
    tops = [picture.top for picture in pictures]
    return max(tops) if max(tops) < 4 * min(tops) else None


class Panels:
    def __init__(self, results: Any) -> None:
        self.results, self.pde, self.sgd = results, results.pde, results.sgd
        self.last = self.pde.density()
        self.dim = self.last.dim
        self.planes = [slice_plane(self.last, name) for name in ("zyx" if self.dim == 3 else "z")]

    def overview(self) -> dict[str, Panel]:
        """By the name of each one's file."""
        is_network = isinstance(self.pde.problem, BumpNetwork)
        panels: dict[str, Panel] = {}
        if self.dim == 1:
            panels |= {"fit": self._draw_fit_on_line} if is_network else {}
            panels["densities"] = self._draw_history_on_line
            if self.sgd is not None:
                panels["density"] = self.densities([len(self.pde.times) - 1])[0]
        elif is_network:
            panels |= self._target_and_fit()
            panels["density"] = self.densities([len(self.pde.times) - 1])[0]
        else:
            indices = spread_indices(len(self.pde.times), 3)
            names = [*("density_first", "density_middle")[: len(indices) - 1], "density"]
            panels |= zip(names, self.densities(indices), strict=True)
        if is_network:
            panels["risk"] = self._draw_risk
        panels["free_energy"] = partial(self.pde.plot, show="free_energy")
        if self.results.w2 is not None and np.isfinite(self.results.w2).any():
            panels["w2"] = self._draw_w2
        elif len(panels) != 4:
            panels["variance"] = partial(self.pde.plot, show="variance")
        return panels

    def snapshots(self) -> tuple[list[Panel], int]:
        """A row of times for each plane, and the length of a row."""
        indices = spread_indices(len(self.pde.times), 3 if self.dim == 3 else 6)
        panels = [panel for plane in self.planes for panel in self.densities(indices, plane)]
        return panels, 2 if len(indices) in (2, 4) else 3

    def densities(self, indices: list[int], plane: Any = None) -> list[Panel]:
        """The density at each of those saved times, with the first replica's particles on top."""
        times = self.pde.times[indices]
        pictures = [density_picture(self.pde.density(t), plane or self.planes[0]) for t in times]
        top = shared_top(pictures)
        return [
            partial(self._draw_density, picture, t, top)
            for picture, t in zip(pictures, times, strict=True)
        ]

    def _particles(self, t: float) -> Any:
        """None if the ensemble and the PDE do not share that time, as when one was cut short."""
        has_time = self.sgd is not None and np.isclose(self.sgd.times, t, 1e-9, 0).any()
        return self.sgd.particles(t) if has_time else None

    def _draw_density(self, picture: Picture, t: float, top: float | None, ax: Axes) -> None:
        particles = self._particles(t)
        subject = "Density" if particles is None else "Density and neurons"
        draw_picture(ax, picture, "density", f"{subject} at t = {t:g}", top, label="PDE")
        if particles is not None:
            draw_particles(ax, particles, picture)
            if self.dim == 1:
                add_legend(ax)

    def _draw_history_on_line(self, ax: Axes) -> None:
        times = self.pde.times[spread_indices(len(self.pde.times), 6)]
        colours = colormaps[COLOUR_MAP](np.linspace(0, 0.85, len(times))[::-1])
        for t, colour in zip(times, colours, strict=True):
            picture = density_picture(self.pde.density(t))
            draw_picture(ax, picture, "density", "Density", color=colour, label=f"t = {t:.3g}")
        add_legend(ax, ncols=3, loc="upper center", columnspacing=1, handlelength=1.2)

    def _draw_fit_on_line(self, ax: Axes) -> None:
        network, t = self.pde.problem, self.pde.times[-1]
        curves = [
            (target_picture(network, self.last), "target", "black", ":"),
            (fit_picture(network, self.last), "PDE", BLUE, "-"),
        ]
        if (neurons := self._particles(t)) is not None:
            masses = np.full(len(neurons), 1 / len(neurons))
            curves.append((bumps_picture(network, neurons, masses, None), "SGD", VERMILION, "--"))
        for picture, label, colour, dashes in curves:
            draw_picture(ax, picture, "", "", label=label, color=colour, linestyle=dashes)
        ax.set_ylabel("value, scaled to mass 1")
        set_title(ax, f"Target and fit at t = {t:g}")
        add_legend(ax, ncols=3, loc="upper center")

    def _target_and_fit(self) -> dict[str, Panel]:
        network, plane = self.pde.problem, self.planes[0]
        target, fit = (make(network, self.last, plane) for make in (target_picture, fit_picture))
        scale = {"vmin": min(target.floor, fit.floor), "vmax": max(target.top, fit.top)}
        title = f"Fit at t = {self.pde.times[-1]:g}"
        return {
            "target": lambda ax: draw_picture(ax, target, "target", "Target, mass 1", **scale),
            "fit": lambda ax: draw_picture(ax, fit, "fit", title, **scale),
        }

    def _draw_risk(self, ax: Axes) -> None:
        self.pde.plot(ax, "risk")
        if self.sgd is not None:
            self.sgd.plot(ax, "risk")

    def _draw_w2(self, ax: Axes) -> None:
        distances = self.results.w2
        draw_ensemble(ax, "w2", self.sgd.times[: len(distances)], distances)
        set_title(ax, "W₂ from the neurons to the density")
