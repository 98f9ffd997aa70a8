"""Diagnostics and their errors, from runs on ever finer meshes.

The safety factors were set on the problems of benchmarks/error_control.py, which checks them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoflow.model.checks import Array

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
    meshes: list[dict[str, Any]], risk_size: float, energy_size: float, hidden_error: float
) -> Estimate:
    """Errors are NaN unless enough meshes have reached every time that the finest has.

    `hidden_error` is the relative error that all the meshes share.
    """
    finest = {name: np.array(values) for name, values in meshes[-1]["diagnostics"].items()}
    times, is_line = finest["t"].tolist(), "mean_y" not in finest
    usable = [mesh for mesh in meshes[-4:] if mesh["diagnostics"]["t"][: len(times)] == times]
    names = [name for name in finest if name not in ("t", "min_density")]
    # On a line no averaging smooths a front's passage through the cells, and meshes are cheap.
    needed, safety = (4, 2) if is_line else (3, 1)
    if len(usable) < needed:
        return Estimate(
            finest | {f"{name}_error": finest["t"] * np.nan for name in names}, {}, None
        )

    sizes = 1 / np.array([mesh["subdivisions"] for mesh in usable])
    history = [[mesh["diagnostics"][name][: len(times)] for name in names] for mesh in usable]
    values, errors, is_extrapolated = _limits(sizes, np.array(history))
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


def _limits(sizes: Array, history: Array) -> tuple[Array, Array, np.ndarray]:
    """Richardson's limit where second order is observed; elsewhere the finest value, with an error
    that assumes no better than first order."""
    sizes = sizes[:, None, None]
    slopes = np.diff(history, axis=0) / np.diff(sizes**2, axis=0)
    bends = np.abs(np.diff(slopes, axis=0))
    is_second_order = (bends[-1] < 0.25 * np.abs(slopes[-1])) & (
        bends[0] < 0.5 * np.abs(slopes[-1])
    )
    limits = history[1:] - slopes * sizes[1:] ** 2
    changes = np.abs(np.diff(limits, axis=0))
    earlier = 0.3 * changes[0] if len(changes) > 1 else 2.5 * changes[0]
    smooth = np.maximum.reduce(
        [1.2 * changes[-1], earlier, 0.05 * np.abs(limits[-1] - history[-1])]
    )
    rough = 1.3 * (np.abs(history[:-1] - history[-1]) / (sizes[:-1] / sizes[-1] - 1)).max(axis=0)
    return (
        np.where(is_second_order, limits[-1], history[-1]),
        np.where(is_second_order, smooth, rough),
        is_second_order,
    )
