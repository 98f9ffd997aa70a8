"""Diagnostics and their errors, from runs on ever finer meshes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoflow.model.checks import Array

# Below these shares of ν₀∫f² and of the initial variance, errors are controlled absolutely.
RISK_FLOOR = 1e-5
VARIANCE_FLOOR = 1e-3


@dataclass
class Estimate:
    diagnostics: dict[str, Array]
    extrapolated: dict[str, list[bool]]
    reached: float | None  # the largest relative error


def estimate(meshes: list[dict[str, Any]], risk_scale: float, energy_scale: float) -> Estimate:
    """Errors are NaN unless three meshes have reached every time that the finest has."""
    finest = {name: np.array(values) for name, values in meshes[-1]["diagnostics"].items()}
    count = len(finest["t"])
    usable = [
        mesh for mesh in meshes[-4:] if mesh["diagnostics"]["t"][:count] == finest["t"].tolist()
    ]
    names = [name for name in finest if name not in ("t", "min_density")]
    if len(usable) < 3:
        return Estimate(
            finest | {f"{name}_error": np.full(count, np.nan) for name in names}, {}, None
        )

    sizes = 1 / np.array([mesh["subdivisions"] for mesh in usable])
    variance = np.maximum(finest["variance"], VARIANCE_FLOOR * finest["variance"][0])
    scales = {
        "mass": finest["mass"],
        "free_energy": np.full(
            count, max(np.abs(finest["free_energy"]).max(), 1e-6 * energy_scale)
        ),
        "variance": variance,
        "risk": np.maximum(finest.get("risk", 0), RISK_FLOOR * risk_scale),
    }
    result = Estimate(dict(finest), {}, 0.0)
    for name in names:
        scale = scales.get(name, np.sqrt(variance)) + 1e-300
        history = np.array([mesh["diagnostics"][name][:count] for mesh in usable])
        values, errors, is_extrapolated = _limit(sizes, history, scale)
        result.diagnostics[name] = values.clip(0) if name in ("risk", "variance") else values
        result.diagnostics[f"{name}_error"] = errors
        result.extrapolated[name] = is_extrapolated.tolist()
        result.reached = max(result.reached or 0, float((errors / scale).max()))
    return result


def _limit(sizes: Array, history: Array, scale: Array) -> tuple[Array, Array, np.ndarray]:
    slopes = np.diff(history, axis=0) / np.diff(sizes**2)[:, None]
    limits = history[1:] - slopes * sizes[1:, None] ** 2
    changes = np.abs(np.diff(limits, axis=0))
    errors = np.maximum(changes[-1], changes[0] / 3)
    return limits[-1], errors + 1e-12 * scale, np.ones(len(scale), bool)
