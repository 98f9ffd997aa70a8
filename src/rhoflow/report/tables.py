"""The report's tables, as rows of plain text under a row of headings."""

import json
import math
from typing import Any

import numpy as np

from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.report.panels import spread_indices

Rows = list[list[str]]

MOST_TIMES = 25
_ROUND_OFF = 1e-12


def with_error(value: float, error: float) -> str:
    if not 0 < error < np.inf:
        return f"{value:.6g}"
    known = round(value, 1 - math.floor(math.log10(error))) + 0.0  # and no minus sign on 0
    return f"{known:.10g} ± {error:.1e}"


def diagnostics(pde: Solution) -> Rows:
    columns = pde.diagnostics
    names = [name for name in ("risk", "free_energy", "variance") if name in columns]
    names += [name for name in ("mean_x", "mean_y", "mean_z") if name in columns]
    has_error = bool(np.isfinite(columns.get("density_error", np.nan)).any())
    rows = [["t", *(name.replace("_", " ") for name in names + ["density_error"] * has_error)]]
    for index in spread_indices(len(pde.times), MOST_TIMES):
        cells = [with_error(columns[n][index], columns[f"{n}_error"][index]) for n in names]
        rows.append([f"{pde.times[index]:g}", *cells])
        if has_error:
            error = columns["density_error"][index]
            rows[-1].append(f"{error:.1e}" if error >= 0 else "")
    return rows


def ensemble(runs: Runs, w2: np.ndarray | None, w2_error: np.ndarray | None) -> Rows:
    columns = {name.replace("_", " "): curve for name, curve in runs.curves.items()}
    columns |= {} if w2 is None else {"W₂": w2}
    rows = [["t", *(f"{name}, {part}" for name in columns for part in ("mean", "range"))]]
    for index in spread_indices(len(runs.times), MOST_TIMES):
        rows.append([f"{runs.times[index]:g}"])
        for values in (column[index] for column in columns.values()):
            if np.isfinite(values).all():
                rows[-1] += [f"{values.mean():.4g}", f"{values.min():.4g} to {values.max():.4g}"]
            else:
                rows[-1] += ["", ""]
    if w2_error is not None and np.isfinite(w2_error).any():
        errors = w2_error.max(axis=1)[spread_indices(len(runs.times), MOST_TIMES)]
        cells = ["W₂, error from the PDE", *(f"{error:.1e}" for error in errors)]
        return [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    return rows


def checks(pde: Solution) -> Rows:
    """The worst of every step on every mesh."""
    drift, rise = (max(mesh[key] for mesh in pde.meshes) for key in ("mass_drift", "energy_rise"))
    lowest = min(*(mesh["lowest_density"] for mesh in pde.meshes), *pde.diagnostics["min_density"])
    most_rise = _ROUND_OFF * max(1, np.abs(pde.diagnostics["free_energy"]).max())
    found = [
        ("Relative change of mass", drift, f"≤ {_ROUND_OFF:g}", drift <= _ROUND_OFF),
        ("Least density", lowest, "≥ 0", lowest >= 0),
        ("Rise of the free energy in a step", rise, f"≤ {most_rise:.1g}", rise <= most_rise),
    ]
    return [["check", "worst", "required", "result"]] + [
        [name, f"{worst:.2g}", required, "passed" if is_met else "FAILED"]
        for name, worst, required, is_met in found
    ]


def meshes(pde: Solution) -> Rows:
    return [["nodes", "degree", "widest element", "time steps"]] + [
        [
            f"{mesh['nodes']:,}",
            str(mesh["degree"]),
            f"{mesh['cell_size']:.3g}",
            f"{mesh['steps']:,}",
        ]
        for mesh in pde.meshes
    ]


def case(tables: dict[str, dict[str, Any]]) -> Rows:
    return [["key", "value"]] + [
        [f"{name}.{key}", _as_text(value)]
        for name, table in tables.items()
        for key, value in table.items()
    ]


def _as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) > MOST_TIMES:
        return f"[{value[0]}, {value[1]}, …, {value[-1]}] ({len(value):,} values)"
    if isinstance(value, list) and any(isinstance(each, str) for each in value):
        return f"[{', '.join(map(_as_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
