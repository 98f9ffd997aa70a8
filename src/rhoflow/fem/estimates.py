"""Diagnostics and their errors, from runs on ever finer meshes.

The safety factors were set on the problems of benchmarks/error_control.py, which checks them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoflow.core.checks import Array

# Below these shares of ν₀∫f², of the initial variance, and of the summed sizes of the energy's
# terms, errors are controlled absolutely.
RISK_FLOOR = 1e-5
VARIANCE_FLOOR = 1e-3
ENERGY_FLOOR = 1e-6


@dataclass
class Estimate:
    diagnostics: dict[str, Array]
    extrapolated: dict[str, list[bool]]
    reached: float | None  # the largest relative error


def estimate(
    meshes: list[dict[str, Any]],
    risk_size: float,
    energy_size: float,
    hidden_error: float,
    trapped: Array,
) -> Estimate:
    """Errors are NaN unless enough meshes have reached every time that the finest has.

    `hidden_error` is the relative error that all the meshes share, and `trapped` has for each time
    the absolute errors of the mean and the variance that they may share.
    """
    finest = {name: np.array(values) for name, values in meshes[-1]["diagnostics"].items()}
    times, is_line = finest["t"].tolist(), "mean_y" not in finest
    usable = [mesh for mesh in meshes[-5:] if mesh["diagnostics"]["t"][: len(times)] == times]
    names = [name for name in finest if name not in ("t", "min_density")]
    # On a line no averaging smooths a front's passage through the cells, and meshes are cheap.
    needed, safety = (4, 3) if is_line else (3, 1)
    if len(usable) < needed:
        return Estimate(
            finest | {f"{name}_error": finest["t"] * np.nan for name in names}, {}, None
        )

    sizes = 1 / np.array([mesh["subdivisions"] for mesh in usable])
    history = [[mesh["diagnostics"][name][: len(times)] for name in names] for mesh in usable]
    values, errors, is_extrapolated = _limits(sizes[:, None, None], np.array(history), not is_line)
    scales = _scales(dict(zip(names, values, strict=True)), risk_size, energy_size)
    errors = errors / scales
    # One value's changes can vanish by chance, so none is trusted far beyond its neighbours.
    worst = np.pad(errors.max(axis=0), 1)
    nearby = np.maximum.reduce([worst[:-2], worst[1:-1], worst[2:]])
    for name, row in zip(names, errors, strict=True):
        if name == "mass":
            row += 1e-12
        else:
            row[:] = safety * np.maximum(row, 0.55 * nearby) + hidden_error
    for name, row, scale in zip(names, errors, scales, strict=True):
        if name == "variance" or name.startswith("mean"):
            row[:] = np.maximum(row, trapped[:, int(name == "variance")] / scale)
    return Estimate(
        finest
        | {
            name: row.clip(0 if name in ("risk", "variance") else -np.inf)
            for name, row in zip(names, values, strict=True)
        }
        | {f"{name}_error": row for name, row in zip(names, errors * scales, strict=True)},
        dict(zip(names, is_extrapolated.tolist(), strict=True)),
        float(errors.max()),
    )


def _scales(values: dict[str, Array], risk_size: float, energy_size: float) -> Array:
    """What the tolerance is relative to, for each diagnostic and time."""
    variance = np.maximum(values["variance"], VARIANCE_FLOOR * values["variance"][0])
    energy = max(np.abs(values["free_energy"]).max(), ENERGY_FLOOR * energy_size)
    scales = {
        "mass": values["mass"],
        "free_energy": np.full_like(variance, energy),
        "variance": variance,
        "risk": np.maximum(values.get("risk", 0), RISK_FLOOR * risk_size),
    }
    return np.array([scales.get(name, np.sqrt(variance.clip(0))) for name in values]) + 1e-300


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
