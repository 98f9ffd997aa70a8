"""Colours that colour-blind readers can tell apart, and what all axes share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

# From Okabe and Ito's palette.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, "#56B4E9")
GREY = "#555555"
COLOUR_MAP = "viridis"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def styled(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """The user's style, in which `lw` also stands for `linewidth`, laid over the defaults."""
    return defaults | normalize_kwargs(style, Line2D)


def line_style(index: int) -> dict[str, str]:
    """The markers differ too, for readers who see no colour."""
    colours, markers = PALETTE[:5], "os^Dv<"
    return {"color": colours[index % len(colours)], "marker": markers[index % len(markers)]}


def axis_names(dim: int) -> list[str]:
    return list("xyz"[:dim]) if dim <= 3 else [f"x{axis + 1}" for axis in range(dim)]


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, fontsize="medium", y=1)  # a given height spares a search for one


def add_legend(ax: Axes, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", edgecolor="none", **options)


def use_log_scale(ax: Axes, name: str) -> None:
    """With ticks in plain text, since typesetting powers of ten costs a tenth of a second."""
    axis = getattr(ax, f"{name}axis")
    ax.set(**{f"{name}scale": "log"})
    low, high = axis.get_view_interval()
    multiples = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
