"""Diagnostics and their errors, from ever finer runs.

If a refinement divides the error by r, the error that remains is the change that it made, over
r − 1. Each ladder promises an r, which is believed as far as the runs bear it out.
benchmarks/random_problems.py checks the result against exact solutions.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.periods import NO_PERIODS, Periods

# Below these shares of ν₀∫f², of the initial variance, and of the summed sizes of the energy's
# terms, errors are controlled absolutely.
RISK_FLOOR = 1e-5
VARIANCE_FLOOR = 1e-3
ENERGY_FLOOR = 1e-6

SOURCES = ("missing_modes", "step_error", "grid_error")
NOT_GOVERNED = ("t", "min_density", "max_density", "dissipation")

SAFETY = 2.0
# The limits of belief in r: second order on the least refinement; and, since the change may hide a
# small error that refining hardly affects, no more than this, or than that before any was seen.
_SLOWEST, FASTEST, _UNTRIED = 1.4, 8.0, 4.0
_MOST_EFFECT = 10.0  # an error that a run measures is taken as right within this factor


class Scales(NamedTuple):
    risk: float  # ν₀∫f²
    energy: float  # the summed sizes of the energy's terms
    periods: Periods = NO_PERIODS

    def of(self, values: dict[str, Array]) -> Array:
        """What the tolerance is relative to, for each diagnostic and time."""
        variance = np.maximum(values["variance"], VARIANCE_FLOOR * values["variance"][0])
        energy = max(np.abs(values["free_energy"]).max(), ENERGY_FLOOR * self.energy)
        scales = {
            "mass": values["mass"],
            "free_energy": np.full_like(variance, energy),
            "variance": variance,
            "risk": np.maximum(values.get("risk", 0), RISK_FLOOR * self.risk),
        }
        spread = np.sqrt(variance.clip(0))
        for axis, _, _ in self.periods.spans:  # a nearly even density hardly has a mean
            order = values[f"order_{'xyz'[axis]}"]
            scales[f"order_{'xyz'[axis]}"] = np.ones_like(order)
            scales[f"mean_{'xyz'[axis]}"] = spread / order.clip(1e-12)
        return np.array([scales.get(name, spread) for name in values]) + 1e-300


@dataclass
class Estimate:
    diagnostics: dict[str, Array]
    extrapolated: dict[str, list[bool]]
    relative: dict[str, Array]  # the errors that a tolerance may govern; empty if there are none
    error_per_gap: float | None = None  # the finest density's error, over its gap to the last one
    changes: dict[str, Array] = field(default_factory=dict)  # like `relative`
    held: set[str] = field(default_factory=set)  # the columns whose error is that of pinned mass

    def worst(
        self, tolerance: float, density_tolerance: float, diffuses: bool
    ) -> tuple[str, float, float]:
        """The name, time and size of the error that is largest against its tolerance."""
        rows = {name: row for name, row in self.relative.items() if diffuses or name != "density"}
        allowed = dict.fromkeys(rows, tolerance) | {"density": density_tolerance}
        name = max(rows, key=lambda name: rows[name].max() / allowed[name])
        return name, self.diagnostics["t"][rows[name].argmax()], float(rows[name].max())

    def excess(self, tolerance: float, density_tolerance: float, diffuses: bool) -> float | None:
        if not self.relative:
            return None
        name, _, error = self.worst(tolerance, density_tolerance, diffuses)
        return error / (density_tolerance if name == "density" else tolerance)

    def change(self, tolerance: float, density_tolerance: float, diffuses: bool) -> float | None:
        """`excess`, of the latest refinement's changes in place of the errors."""
        return replace(self, relative=self.changes).excess(tolerance, density_tolerance, diffuses)

    def reached(self, diffuses: bool) -> float | None:
        return self.excess(1, 1, diffuses)


def unknown(mesh: dict[str, Any]) -> Estimate:
    finest = {name: np.array(values) for name, values in mesh["diagnostics"].items()}
    errors = {f"{name}_error": finest["t"] * np.nan for name in [*_names(mesh), "density"]}
    return Estimate(finest | errors, {}, {})


def until(
    end: float, estimate: Callable[[list[dict[str, Any]]], Estimate], meshes: list[dict[str, Any]]
) -> Estimate:
    """As if the runs had agreed after this time, so that it speaks only of the times before."""
    finest = meshes[-1]["diagnostics"]
    count = int(np.searchsorted(finest["t"], end, "right"))

    def agreeing(mesh: dict[str, Any]) -> dict[str, Any]:
        rows = {
            name: row[:count] + finest[name][count:] for name, row in mesh["diagnostics"].items()
        }
        gaps = mesh["density_gaps"][:count] + [0.0] * (len(finest["t"]) - count)
        return mesh | {"diagnostics": rows, "density_gaps": gaps}

    return estimate([*map(agreeing, meshes)])


def _names(mesh: dict[str, Any]) -> list[str]:
    return [name for name in mesh["diagnostics"] if name not in NOT_GOVERNED]


def _history(meshes: list[dict[str, Any]], periods: Periods) -> tuple[list[dict[str, Any]], Array]:
    """The latest meshes in a row that have reached every time that the finest has, and their
    (meshes, diagnostics, times) values. Means are the images nearest to the finest mesh's."""
    times, names = meshes[-1]["diagnostics"]["t"], _names(meshes[-1])
    has_all = [mesh["diagnostics"]["t"][: len(times)] == times for mesh in meshes[-5:]]
    usable = meshes[-[*has_all[::-1], False].index(False) :]
    rows = [[mesh["diagnostics"][name][: len(times)] for name in names] for mesh in usable]
    history = np.array(rows)
    for axis, low, high in periods.spans:
        means = history[:, names.index(f"mean_{'xyz'[axis]}")]
        means -= (high - low) * np.round((means - means[-1]) / (high - low))
    return usable, history


def _with_neighbours(errors: Array) -> Array:
    """One value's change can vanish by chance, so none has less than half of its neighbours'."""
    worst = np.pad(errors.max(axis=0), 1)
    return np.maximum(errors, np.maximum.reduce([worst[:-2], worst[1:-1], worst[2:]]) / 2)


def _assembled(
    mesh: dict[str, Any],
    values: Array,
    errors: Array,
    scales: Array,
    density_errors: Array,
    periods: Periods,
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The columns, and the errors that are governed. That of the density at t = 0 is not."""
    names, columns = _names(mesh), unknown(mesh).diagnostics
    for name, row, error in zip(names, values, errors * scales, strict=True):
        columns[name] = row.clip(0 if name in ("risk", "variance") else -np.inf)
        columns[f"{name}_error"] = error
    for axis, low, high in periods.spans:
        name = f"mean_{'xyz'[axis]}"
        columns[name] = columns[name].clip(low, high)
        columns[f"{name}_error"] = columns[f"{name}_error"].clip(max=(high - low) / 2)
    columns["density_error"] = density_errors
    later = np.nan_to_num(density_errors) * (columns["t"] > 0)
    return columns, dict(zip(names, errors, strict=True)) | {"density": later}


def _achieved(changes: Array) -> float | None:
    """The r of the refinement before the last, which is about the ratio of their changes."""
    *earlier, latest = changes.reshape(len(changes), -1).max(axis=1, initial=0) + 1e-13
    return earlier[-1] / latest if earlier else None


def _per_change(achieved: float | None, promises: Array, slowest: float) -> float:
    """The last run's error over its change. Its promise is believed if the one before was kept to
    within the safety factor, and otherwise as far as that one came true."""
    was_kept = achieved and achieved > max(promises[0] / SAFETY, _SLOWEST)
    ratio = min(promises[-1], FASTEST, FASTEST if was_kept else achieved or _UNTRIED)
    return SAFETY / (max(ratio, slowest) - 1)


def by_contraction(meshes: list[dict[str, Any]], sizes: Scales) -> Estimate:
    """Each run measures three sources of error, up to a factor: the mesh's `missing_modes`, its
    `step_error` and its `grid_error`. The change may be due to any, so each gives an estimate."""
    usable, history = _history(meshes, sizes.periods)
    if len(usable) < 2:
        return unknown(meshes[-1])
    usable, finest, names = usable[-3:], usable[-1], _names(usable[-1])
    scales = sizes.of(dict(zip(names, history[-1], strict=True)))
    changes = np.abs(np.diff(history[-3:], axis=0)) / scales
    gaps = np.array([mesh["density_gaps"][: history.shape[2]] for mesh in usable[1:]])
    expected = np.array([[mesh.get(name, 0) for name in SOURCES] for mesh in usable]) + 1e-300
    promises = expected[:-1] / expected[1:]
    least = expected[-1, :2].sum() / _MOST_EFFECT + 1e-12  # a change may be small by chance
    # That is likely where a front passes from mesh to mesh, since each leaves an error of either
    # sign, and about as large as the indicator says.
    at_front = finest.get("front_error", 0)
    if len(usable) > 2 and bool(usable[0].get("front_error")) != bool(usable[1].get("front_error")):
        promises[0, 0] = 1  # the indicator's factor differs between cuts and halved elements

    # A step's error is a share of its way, which may be far longer than the density is wide.
    widths = finest.get("travelled", 0) / scales[names.index("variance")].min() ** 0.5
    most = expected[-1, 1:] * [max(_MOST_EFFECT, widths), _MOST_EFFECT]

    def errors_of(rows: Array) -> tuple[Array, float]:
        # A diagnostic's earlier change may have been small by chance, but not the density's.
        achieved = _achieved(rows) and max(_achieved(rows) or 0, _achieved(gaps[:, 1:]) or 0)
        factor = _per_change(achieved, promises[:, 0], _SLOWEST)
        others = (
            np.minimum(SAFETY * rows[-1] / (ratio - 1), size)
            for ratio, size in zip(promises[-1, 1:].clip(_SLOWEST, FASTEST), most, strict=True)
        )
        return np.maximum.reduce([factor * rows[-1], *others]), factor

    errors, factor = errors_of(changes)
    errors[1:] = (_with_neighbours(errors)[1:] + least).clip(at_front)
    errors[0] = max(factor, 1) * changes[-1, 0] + 1e-12  # steps keep the mass exactly
    later, factor = errors_of(gaps[:, 1:]) if gaps.shape[1] > 1 else (np.empty(0), 1.0)
    later = (_with_neighbours(later[None])[0] + least).clip(at_front) if len(later) else later
    density_errors = np.r_[max(factor, 1) * gaps[-1, 0], later]
    columns, relative = _assembled(
        finest, history[-1], errors, scales, density_errors, sizes.periods
    )
    never = {name: [False] * history.shape[2] for name in names}
    latest = dict(zip(names, changes[-1], strict=True)) | {"density": np.r_[0, gaps[-1, 1:]]}
    return Estimate(columns, never, relative, factor, latest)


def by_extrapolation(meshes: list[dict[str, Any]], sizes: Scales, hidden_error: float) -> Estimate:
    """For linear elements, whose errors should fall as h² and may fall as h. Richardson's limits
    are a sequence of results too, and are taken if their errors are the smaller.

    `hidden_error` is the relative error that all the meshes share.
    """
    (usable, history), names = _history(meshes, sizes.periods), _names(meshes[-1])
    if len(usable) < 3:
        return unknown(meshes[-1])
    ratios = np.exp(np.diff(np.log([mesh["subdivisions"] for mesh in usable])))
    limits = history[1:] + np.diff(history, axis=0) / (ratios**2 - 1)[:, None, None]
    scales = sizes.of(dict(zip(names, history[-1], strict=True)))

    def errors_of(sequence: Array) -> Array:
        changes = np.abs(np.diff(sequence[-3:], axis=0)) / scales
        implied = changes / (ratios[-len(changes) :] ** 2 - 1)[:, None, None]
        errors = _per_change(_achieved(implied), ratios[-2:] ** 2, ratios[-1]) * changes[-1]
        # As a front passes nodes, results move in stairs. So the change before counts too.
        errors = np.maximum(errors, implied[0] / ratios[-1] ** 2)
        errors[1:] = _with_neighbours(errors)[1:] + hidden_error
        return errors + 1e-12

    plain, better = errors_of(history), errors_of(limits)
    is_better = bool(better.max() < plain.max())
    values, errors = (limits[-1], better) if is_better else (history[-1], plain)
    factor = SAFETY / (ratios[-1] - 1)  # first order is all that a pile allows
    gaps = factor * np.array(usable[-1]["density_gaps"][: history.shape[2]])
    columns, relative = _assembled(usable[-1], values, errors, scales, gaps, sizes.periods)
    flags = {name: [is_better] * history.shape[2] for name in names}
    return Estimate(columns, flags, relative, factor)
