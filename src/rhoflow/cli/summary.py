"""The table that ends a run."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rhoflow.storage.results import Results

_MAX_ROWS = 12
_NO_PDE = (
    "No PDE was solved: that needs a target, at most 3 dimensions, a start that has a density, "
    "and no sgd.tau."
)


def summary(results: Results) -> str:
    if results.is_at_rest:
        return _at_rest(results)
    if parts := results.species.values():
        return "".join(f"{part.directory}\n{summary(part)}\n" for part in parts)
    columns: dict[str, list[str]] = {}
    pde, runs, times = results.pde, results.sgd, results.times
    rows = np.unique(np.linspace(0, len(times) - 1, _MAX_ROWS).round().astype(int))

    def add(title: str, values: np.ndarray, form: str = ".6g") -> None:
        shown = [values[row] if row < len(values) else math.nan for row in rows]
        if not np.isnan(shown).all():
            columns[title] = ["" if math.isnan(value) else f"{value:{form}}" for value in shown]

    add("t", times)
    if pde:
        main = "risk" if "risk" in pde.diagnostics else "free_energy"
        add(main.replace("_", " "), pde.diagnostics[main])
        add("error", pde.diagnostics[f"{main}_error"], ".1e")
        for name in ("free_energy",) if main == "risk" else ("variance", "mass"):
            add(name.replace("_", " "), pde.diagnostics[name])
        add("density error", pde.diagnostics.get("density_error", times * math.nan), ".1e")
    for name, curve in runs.curves.items() if runs else ():
        if not pde or "risk" in name:
            add("SGD risk" if name == "risk" else name.replace("_", " "), curve.mean(axis=1), ".4g")
    if results.w2 is not None:
        add("W2", results.w2.mean(axis=1), ".4g")
    if results.w2_error is not None:
        add("W2 error", results.w2_error.mean(axis=1), ".1e")
    lines = _aligned([[title, *values] for title, values in columns.items()])
    return "\n".join([*lines, "", *_remarks(results, len(rows)), ""])


def _aligned(columns: Iterable[Sequence[str]]) -> list[str]:
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _at_rest(results: Results) -> str:
    from rhoflow.report import steady

    lines = [f"Found {steady.title(results)}.", ""]
    for rows in steady.tables(results).values():
        lines += [*_aligned(zip(*rows, strict=True)), ""]
    return "\n".join([*lines, *steady.remarks(results), ""])


def _remarks(results: Results, shown: int) -> list[str]:
    pde, runs, remarks = results.pde, results.sgd, []
    if shown < len(results.times):
        remarks.append(f"These are {shown} of {len(results.times):,} times.")
    if runs and runs.replicas > 1:
        remarks.append(f"The particles' figures are means over {runs.replicas} replicas.")
    remarks += runs.notes if runs else []
    if not pde:
        return [*remarks, _NO_PDE]
    error = "" if pde.reached is None else f"; estimated relative error {pde.reached:.1e}"
    size = "{nodes:,} nodes, in elements of degree {degree}".format_map(pde.meshes[-1])
    return [*remarks, f"The PDE's mesh has {size}{error}.", *pde.notes]
