"""Functions of position, as curves in 1D and images otherwise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.plotting.style import COLOUR_MAP, axis_names, line_style, set_title, styled

_WALL_LAYER = (0.05, 0.2)  # the least and most of the width that counts as wall
_LONGEST_TO_SCALE = 5  # a domain longer than this many widths is stretched


@dataclass(frozen=True)
class Picture:
    """Values on a regular lattice, NaN outside the domain. A slice has one point across it."""

    axes: list[np.ndarray]
    values: np.ndarray
    cell_size: float = 0.0  # of the mesh behind it, and so the width of a pile on a wall

    @property
    def shown(self) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if len(axis) > 1]

    @property
    def place(self) -> str:
        """Where a slice is, to follow a title."""
        named = zip(axis_names(len(self.axes)), self.axes, strict=True)
        return "".join(f", {name} = {axis[0]:g}" for name, axis in named if len(axis) == 1)

    @property
    def peak(self) -> float:
        return float(self.values.max(where=np.isfinite(self.values), initial=0))

    @property
    def floor(self) -> float:
        return float(self.values.min(where=np.isfinite(self.values), initial=0))

    @property
    def top(self) -> float:
        """Where the scale should end: the peak, unless a wall layer or a spike dwarfs the rest."""
        inside = np.isfinite(self.values)
        if self.peak == 0:
            return 1.0
        bulk = self.values[self._away_from_walls(inside)]
        total = np.sort(self.values[inside])[:-2].sum()  # a line's two piles may have no width
        if bulk.clip(0).sum() < 1e-3 * total or not (bulk > 0).any():
            bulk = self.values[inside]
        usual = float(np.quantile(bulk[bulk > 1e-4 * bulk.max()], 0.98))
        return self.peak if self.peak < 4 * usual else 1.5 * usual

    def _away_from_walls(self, inside: np.ndarray) -> np.ndarray:
        for k in self.shown:
            share = np.clip(1.1 * self.cell_size / np.ptp(self.axes[k]), *_WALL_LAYER)
            reach = int(share * len(self.axes[k]))
            padded = np.pad(inside, [(reach * (j == k),) * 2 for j in range(inside.ndim)])
            inside = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, k).all(axis=-1)
        return inside


def draw_picture(
    ax: Axes, picture: Picture, name: str, title: str, top: float | None = None, **style: Any
) -> None:
    """`top` ends the scale. `style` goes to Matplotlib's `plot` or `imshow`."""
    top = picture.top if top is None else top
    if len(picture.axes) == 1:
        _draw_curve(ax, picture, name, top, style)
    else:
        _draw_image(ax, picture, name, top, style)
    set_title(ax, title + picture.place)


def _draw_curve(ax: Axes, picture: Picture, name: str, top: float, style: dict[str, Any]) -> None:
    low, high = 1.05 * picture.floor, 1.25 * top  # the margin leaves room for a legend
    if ax.has_data():
        low, high = min(low, ax.get_ylim()[0]), max(high, ax.get_ylim()[1])
    ax.plot(
        picture.axes[0], picture.values, **styled(style, color=line_style(len(ax.lines))["color"])
    )
    ax.set(xlabel="x", ylabel=name, ylim=(min(low, -0.02 * high), high))
    _note_peak(ax, high)


def _note_peak(ax: Axes, high: float) -> None:
    """One note for all the curves that run off the top."""
    for note in [text for text in ax.texts if text.get_gid() == "peak"]:
        note.remove()
    peak = max(np.nanmax(np.asarray(line.get_ydata()), initial=0) for line in ax.lines)
    if peak > high:
        ax.text(
            1.01, 1, f"off the scale: up to {peak:.3g}", gid="peak", transform=ax.transAxes,
            rotation=90, ha="left", va="top", fontsize="small",
        )  # fmt: skip


def _draw_image(ax: Axes, picture: Picture, name: str, top: float, style: dict[str, Any]) -> None:
    across, up = (picture.axes[k] for k in picture.shown)
    extent = [
        end + sign * (axis[1] - axis[0]) / 2
        for axis in (across, up)
        for end, sign in ((axis[0], -1), (axis[-1], 1))
    ]
    sides = np.ptp(across), np.ptp(up)
    defaults: dict[str, Any] = {
        "origin": "lower",
        "extent": extent,
        "cmap": COLOUR_MAP,
        "aspect": "equal" if max(sides) <= _LONGEST_TO_SCALE * min(sides) else "auto",
        **({} if "norm" in style else {"vmin": picture.floor, "vmax": top}),
    }
    image = ax.imshow(picture.values.squeeze().T, **defaults | style)
    ax.use_sticky_edges = False  # the frame must not hide a layer on the wall
    ax.margins(0.02)
    ax.autoscale()
    names = axis_names(len(picture.axes))
    ax.set(xlabel=names[picture.shown[0]], ylabel=names[picture.shown[1]])
    is_cut = picture.peak > 1.001 * image.get_clim()[1]
    ax.figure.colorbar(
        image,
        cax=ax.inset_axes((1.03, 0, 0.045, 1)),
        extend="max" if is_cut else "neither",
        label=f"{name}, up to {picture.peak:.3g}" if is_cut else name,
    )
