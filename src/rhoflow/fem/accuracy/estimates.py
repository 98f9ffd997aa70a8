"""Diagnostics and their errors, from runs on ever finer meshes.

benchmarks/error_control.py checks them. The factors of the extrapolation were set on its problems.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.periods import NO_PERIODS, Periods

# Below these shares of ν₀∫f², of the initial variance, and of the summed sizes of the energy's
# terms, errors are controlled absolutely.
RISK_FLOOR = 1e-5
VARIANCE_FLOOR = 1e-3
ENERGY_FLOOR = 1e-6

NOT_GOVERNED = ("t", "min_density", "max_density", "dissipation")

SAFETY = 1.5
_FASTEST_CONTRACTION, _SLOWEST_CONTRACTION = 6.0, 1.4  # believed of one refinement
_LOWEST_ORDER = 1.5  # as at the front of a porous medium
_UNTRIED_CONTRACTION = 2.0  # believed before any has been seen
_ERROR_PER_STEP_TOLERANCE = 10.0  # at most, unless the flow is unstable
_UNSEEN = 0.1  # the same, in steps that something else held to one length in both runs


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
    """One value's changes can vanish by chance, so none is trusted far beyond its neighbours."""
    worst = np.pad(errors.max(axis=0), 1)
    return np.maximum(errors, 0.55 * np.maximum.reduce([worst[:-2], worst[1:-1], worst[2:]]))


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


def by_contraction(meshes: list[dict[str, Any]], sizes: Scales) -> Estimate:
    """If a refinement divides the error by r, what remains is the change that it made over r − 1.

    In space, r is the ratio of the missing modes, believed only as far as the same forecast came
    true at the refinement before. In time, it is the ratio of the step tolerances, believed only as
    far as the steps did get shorter, at second order.
    """
    usable, history = _history(meshes, sizes.periods)
    if len(usable) < 2:
        return unknown(meshes[-1])
    before, finest = usable[-2:]
    scales = sizes.of(dict(zip(_names(finest), history[-1], strict=True)))
    changes = np.abs(np.diff(history[-3:], axis=0)) / scales
    gaps = np.array([mesh["density_gaps"][: history.shape[2]] for mesh in usable[-len(changes) :]])
    steps = finest["step_tolerance"]
    growth = (finest["nodes"] / before["nodes"]) ** (
        1 / sum("mean" in name for name in _names(finest))
    )
    shortening = before["step_tolerance"] / steps
    if not finest["nodes_move"]:
        shortening = min(shortening, (finest["steps"] / max(before["steps"], 1)) ** 2)
    foretold = [old["missing_modes"] / new["missing_modes"] for old, new in pairwise(usable)]

    def remaining(ratio: float) -> float:
        return SAFETY / (float(np.clip(ratio, _SLOWEST_CONTRACTION, _FASTEST_CONTRACTION)) - 1)

    def errors_of(rows: Array) -> tuple[Array, float]:
        largest = rows.reshape(len(rows), -1).max(axis=1) + 1e-13
        ratio = min(max(foretold[-1], growth**_LOWEST_ORDER), _UNTRIED_CONTRACTION)
        if len(rows) > 1:
            credit = np.log(largest[0] / largest[1]) / np.log(
                max(foretold[-2], _SLOWEST_CONTRACTION)
            )
            ratio = max(foretold[-1] ** np.clip(credit, 0, 1), growth**_LOWEST_ORDER)
        factor, in_time = (
            remaining(ratio),
            np.full_like(rows[-1], _ERROR_PER_STEP_TOLERANCE * steps),
        )
        if before["step_tolerance"] > _SLOWEST_CONTRACTION * steps:
            in_time = np.minimum(in_time, remaining(shortening) * rows[-1])
        return np.maximum(factor * rows[-1], in_time) + _UNSEEN * steps, factor

    errors, factor = errors_of(changes)
    errors[1:] = _with_neighbours(errors)[1:]
    errors[0] = max(factor, 1) * changes[-1, 0] + 1e-12  # steps keep the mass exactly
    later, factor = errors_of(gaps[:, 1:]) if gaps.shape[1] > 1 else (np.empty(0), 1.0)
    later = _with_neighbours(later[None])[0] if len(later) else later
    density_errors = np.r_[max(factor, 1) * gaps[-1, 0], later]
    columns, relative = _assembled(
        finest, history[-1], errors, scales, density_errors, sizes.periods
    )
    never = {name: [False] * history.shape[2] for name in _names(finest)}
    latest = dict(zip(_names(finest), changes[-1], strict=True)) | {
        "density": np.r_[0, gaps[-1, 1:]]
    }
    return Estimate(columns, never, relative, factor, latest)


def by_extrapolation(meshes: list[dict[str, Any]], sizes: Scales, hidden_error: float) -> Estimate:
    """For linear elements. `hidden_error` is the relative error that all the meshes share."""
    (usable, history), names = _history(meshes, sizes.periods), _names(meshes[-1])
    is_line = "mean_y" not in names
    # On a line no averaging smooths a front's passage through the cells, and meshes are cheap.
    needed, safety = (4, 3) if is_line else (3, 1)
    if len(usable) < needed:
        return unknown(meshes[-1])

    widths = 1 / np.array([mesh["subdivisions"] for mesh in usable])
    values, errors, is_extrapolated = _limits(widths[:, None, None], history, not is_line)
    scales = sizes.of(dict(zip(names, values, strict=True)))
    errors = errors / scales
    errors[1:] = safety * _with_neighbours(errors)[1:] + hidden_error
    errors[0] += 1e-12  # the mass
    factor = SAFETY / (widths[-2] / widths[-1] - 1)  # first order is all that a pile allows
    gaps = factor * np.array(usable[-1]["density_gaps"][: history.shape[2]])
    columns, relative = _assembled(usable[-1], values, errors, scales, gaps, sizes.periods)
    return Estimate(
        columns, dict(zip(names, is_extrapolated.tolist(), strict=True)), relative, factor
    )


def _limits(sizes: Array, history: Array, may_go_higher: bool) -> tuple[Array, Array, np.ndarray]:
    """Richardson's limit where second order is observed; elsewhere the finest value, with an error
    that assumes no better than first order."""
    rough = 1.3 * (np.abs(history[-4:-1] - history[-1]) / (sizes[-4:-1] / sizes[-1] - 1)).max(
        axis=0
    )
    slopes = np.diff(history, axis=0) / np.diff(sizes**2, axis=0)
    bends = np.abs(np.diff(slopes, axis=0))[-2:]
    is_regular = (bends[-1] < 0.25 * np.abs(slopes[-1])) & (bends[0] < 0.5 * np.abs(slopes[-1]))

    limits = history[1:] - slopes * sizes[1:] ** 2
    changes = np.diff(limits, axis=0)
    factors = np.array([0.1, 0.3, 1.2][-len(changes) :] if len(changes) > 1 else [2.5])
    least = 0.05 * np.abs(limits[-1] - history[-1])
    values, errors = (
        limits[-1],
        np.maximum((factors[:, None, None] * np.abs(changes)).max(axis=0), least),
    )
    if len(changes) > 1:  # a limit that creeps one way, as a moving jump's does, has a long tail
        ratio = np.minimum(np.abs(changes[-1]) / (np.abs(changes[0]) + 1e-300), 0.75)
        tail = 1.3 * np.abs(changes[1:].sum(axis=0)) * ratio / (1 - ratio)
        errors = np.maximum(errors, tail * (np.abs(np.sign(changes).sum(axis=0)) == len(changes)))
    if may_go_higher and len(changes) > 1:  # where the h⁴ term shows too, remove it as well
        higher = limits[1:] + changes / ((sizes[:-2] / sizes[2:]) ** 2 - 1)
        # An earlier jump counts too: as a front passes nodes, the limit moves in stairs.
        moves = np.array([0.3, 2.3][1 - len(higher) :])[:, None, None] * np.abs(
            np.diff(higher, axis=0)
        )
        doubt = np.maximum.reduce([*moves, 0.35 * np.abs(changes[-1]), least])
        is_better = doubt < 0.8 * errors
        values, errors = np.where(is_better, higher[-1], values), np.where(is_better, doubt, errors)
    return (
        np.where(is_regular, values, history[-1]),
        np.where(is_regular, errors, rough),
        is_regular,
    )
