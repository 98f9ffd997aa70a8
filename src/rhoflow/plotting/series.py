"""Numbers against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rhoflow.plotting.style import BLUE, VERMILION, add_legend, set_title, styled, use_log_scale

_MOST_MARKERS = 40
_NAMES = {"w2": "W₂", "min_density": "least density", "max_density": "largest density"}
_DECAYING = ("risk", "holdout_risk", "w2")


def draw_estimate(
    ax: Axes, name: str, times: np.ndarray, values: np.ndarray, errors: Any, **style: Any
) -> None:
    """A curve with its error bars, where `errors` has any."""
    errors = np.full(len(times), np.nan) if errors is None else errors
    has_errors = np.isfinite(errors).any()
    label = "PDE ± error" if has_errors else "PDE, error unknown"
    style = styled(style, color=BLUE, label=label, **_markers(times, "o"))
    (line,) = ax.plot(times, values, **style)
    _finish(ax, name)  # before the bars, so that one reaching below 0 leaves the scale alone
    if has_errors and len(times) <= _MOST_MARKERS:
        ax.errorbar(times, values, errors, fmt="none", ecolor=line.get_color(), capsize=4)
    elif has_errors:
        ax.fill_between(times, values - errors, values + errors, color=line.get_color(), alpha=0.3)


def draw_ensemble(
    ax: Axes, name: str, times: np.ndarray, values: np.ndarray, source: str = "SGD", **style: Any
) -> None:
    """The mean of (times, replicas) values, in a band from the least to the greatest."""
    replicas = values.shape[1]
    label = f"{source}, mean and range of {replicas}" if replicas > 1 else source
    style = styled(style, color=VERMILION, linestyle="--", label=label, **_markers(times, "s"))
    (line,) = ax.plot(times, values.mean(axis=1), **style)
    low, high = values.min(axis=1), values.max(axis=1)
    ax.fill_between(times, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    _finish(ax, name)


def _markers(times: np.ndarray, marker: str) -> dict[str, Any]:
    return {"marker": marker, "markersize": 3.5} if len(times) <= _MOST_MARKERS else {}


def _finish(ax: Axes, name: str) -> None:
    label = _NAMES.get(name, name.replace("_", " "))
    ax.set(xlabel="t", ylabel=label)
    set_title(ax, label[0].upper() + label[1:])
    drawn = np.concatenate(
        [line.get_ydata() for line in ax.lines if line.get_linestyle() != "None"]
    )
    drawn = drawn[drawn > 0]
    if name in _DECAYING and drawn.size and drawn.max() > 10 * drawn.min():
        use_log_scale(ax, "y")
    elif name == "w2":  # lest its noise look like a trend
        ax.update_datalim([(0, 0)])
        ax.autoscale(axis="y")
    add_legend(ax)
