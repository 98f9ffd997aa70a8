"""A study's plots."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from rhoflow.core.checks import Array, time_index
from rhoflow.errors import InputError
from rhoflow.plotting.sheet import Panel, as_png, sheet
from rhoflow.plotting.style import (
    GREY,
    add_legend,
    axes_or_new,
    line_style,
    set_title,
    use_log_scale,
)
from rhoflow.studies.records import QUANTITIES, Comparison, LimitComparison, Measurements, Sweep
from rhoflow.studies.statistics import mean_with_band

_SYMBOLS = {"neurons": "N", "step": "ε", "delta": "δ"}
_LABELS = {
    "neurons": "neurons, N", "step": "step, ε", "delta": "δ", "t": "t",
    "w2": "W₂", "risk_gap": "risk gap",
}  # fmt: skip


def study_figures(study: Measurements) -> dict[str, bytes]:
    """A row for each quantity, and a column for each parameter that was swept and for time."""
    figures = {}
    panels: list[Panel]
    for delta in {point.delta for point in study.comparisons}:
        swept = [name for name in ("neurons", "step") if study.sweeps(name)]
        panels = [
            partial(plot_study, study, show=show, against=against, delta=delta)
            for show in QUANTITIES
            for against in [*swept, "t"]
        ]
        figures[f"sgd_{delta!r}.png"] = as_png(sheet(panels, max(len(swept) + 1, 2), dpi=130))
    if study.limits:
        panels = []
        for show in QUANTITIES:
            if len(study.limits) > 1:
                panels.append(partial(plot_study, study, show=show, against="delta"))
            panels.append(partial(_draw_history, study.times, study.limits, show))
        figures["limit.png"] = as_png(sheet(panels, 2, dpi=130))
    return figures


def plot_study(
    study: Measurements,
    ax: Axes | None,
    show: str,
    against: str,
    t: float | None = None,
    delta: float | None = None,
) -> Axes:
    if show not in QUANTITIES:
        raise InputError(f"show must be {' or '.join(QUANTITIES)}, not {show!r}")
    if against == "t":
        points = _histories(study, delta)
        _draw_history(study.times, points, show, ax := axes_or_new(ax))
        return ax
    sweeps, index = study.chosen_sweeps(show, against, delta), time_index(study.times, t)
    _draw_sweeps(ax := axes_or_new(ax), sweeps, show, index)
    set_title(ax, f"{_subject(sweeps[0].points[0])}, t = {study.times[index]:g}")
    return ax


def _histories(
    study: Measurements, delta: float | None
) -> list[Comparison] | list[LimitComparison]:
    if not study.comparisons:
        return study.limits
    delta = study.comparisons[-1].delta if delta is None else delta
    points = [point for point in study.comparisons if point.delta == delta]
    if not points:
        raise InputError(f"this study did not try delta = {delta}")
    sweeps = study.sweeps("neurons", delta)
    return sweeps[-1].points if sweeps else points


def _subject(point: Comparison | LimitComparison) -> str:
    if isinstance(point, LimitComparison):
        return "δ-PDE against its limit"
    return "SGD against the PDE" + f", δ = {point.delta:g}" * bool(point.delta)


def _draw_band(ax: Axes, x: Array, samples: Array, errors: Array, **style: object) -> None:
    """The 95% band of the replicas' mean, or else the numerical error."""
    if samples.shape[1] > 1:
        mean, low, high = mean_with_band(samples)
    else:
        mean = samples[:, 0]
        low, high = np.maximum(mean - errors, mean / 10), mean + errors
    (line,) = ax.plot(x, mean, markersize=4, **style)  # type: ignore[arg-type]
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def _draw_sweeps(ax: Axes, sweeps: list[Sweep], show: str, index: int) -> None:
    last = sweeps[-1]
    x, errors = last.parameters, last.at(f"{show}_error", index)
    for k, sweep in enumerate(sweeps):
        fixed = [f"{_SYMBOLS[n]} = {v:g}: " for n, v in sweep.fixed.items() if n != "delta"]
        label = f"{''.join(fixed)}slope {sweep.rate(show, index)}"
        _draw_band(ax, x, sweep.at(show, index), errors, label=label, **line_style(k))
    if last.against == "neurons":
        label = f"independent draws: {last.rate(f'{show}_floor', index)}"
        floor = last.at(f"{show}_floor", index)
        _draw_band(ax, x, floor, errors, label=label, color="black", linestyle="--")
    if (errors > 0.1 * last.at(show, index).mean(axis=1)).any():
        ax.plot(x, errors, color=GREY, linestyle=":", label="numerical error")
    use_log_scale(ax, "x")
    if len(x) <= 6:
        ax.set_xticks(x)
    _finish(ax, last.against, show)


def _draw_history(
    times: Array, points: list[Comparison] | list[LimitComparison], show: str, ax: Axes
) -> None:
    for k, point in enumerate(points):
        names = ["neurons", "step"] if isinstance(point, Comparison) else ["delta"]
        label = ", ".join(f"{_SYMBOLS[name]} = {getattr(point, name):g}" for name in names)
        errors = getattr(point, f"{show}_error")
        _draw_band(ax, times, getattr(point, show), errors, label=label, **line_style(k))
    set_title(ax, _subject(points[0]))
    _finish(ax, "t", show)


def _finish(ax: Axes, against: str, show: str) -> None:
    ax.set(xlabel=_LABELS[against], ylabel=_LABELS[show])
    use_log_scale(ax, "y")
    low, high = ax.get_ylim()
    room = min(0.13 * len(ax.lines), 0.8)  # for the legend
    ax.set_ylim(low, high * (high / low) ** room)
    add_legend(ax, loc="upper right" if against in ("neurons", "t") else "upper left")
