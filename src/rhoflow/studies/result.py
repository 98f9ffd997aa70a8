"""The result of a study: its tables, its fitted rates and its files."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import time_index
from rhoflow.core.parallel import together
from rhoflow.errors import InputError
from rhoflow.storage.files import Writer
from rhoflow.storage.tables import write_table
from rhoflow.studies.records import PARAMETERS, QUANTITIES, Measurements
from rhoflow.studies.statistics import Rate

Table = dict[str, np.ndarray]

_OWN_FILE = re.compile(r"study_((sgd|replicas|limit|rates)\.csv|(limit|sgd_[\d.e+-]+)\.png)")


@dataclass(frozen=True, eq=False, repr=False)
class Study(Measurements):
    """`sgd`, `replicas`, `limit` and `rates` are tables: each maps a column's name to an array."""

    pde_error: float
    comm: MPI.Intracomm

    @cached_property
    def sgd(self) -> Table:
        return _table(comparison.summary(self.times) for comparison in self.comparisons)

    @cached_property
    def replicas(self) -> Table:
        return _table(comparison.by_replica(self.times) for comparison in self.comparisons)

    @cached_property
    def limit(self) -> Table:
        return _table(limit.summary(self.times) for limit in self.limits)

    @cached_property
    def rates(self) -> Table:
        return _table(
            {"quantity": quantity, "against": sweep.against}
            | {name: sweep.fixed.get(name, math.nan) for name in PARAMETERS}
            | {"t": t}
            | dict(zip(("rate", "rate_error"), sweep.rate(quantity, index), strict=True))
            for against in PARAMETERS
            for sweep in self.sweeps(against)
            for quantity in sweep.quantities
            for index, t in enumerate(self.times)
        )

    def rate(
        self, quantity: str, against: str, *, t: float | None = None, delta: float | None = None
    ) -> Rate:
        """The power of "neurons", "step" or "delta" that "w2" or "risk_gap" follows at time `t`.

        The other parameters are at their values closest to the limits. `t` defaults to the last.
        """
        sweep = self.chosen_sweeps(quantity, against, delta)[-1]
        return sweep.rate(quantity, time_index(self.times, t))

    @cached_property
    def notes(self) -> list[str]:
        """Where the PDE's own error is a larger part of what was measured than was asked."""
        notes, points = [], self.comparisons + self.limits
        for name in QUANTITIES:
            shares = np.array([
                getattr(point, f"{name}_error") / getattr(point, name).mean(axis=1).clip(1e-300)
                for point in points
            ])[:, 1:]  # fmt: skip
            worst, index = np.unravel_index(shares.argmax(), shares.shape)
            share = shares[worst, index]
            if not share <= 1.5 * self.pde_error:  # the mesh is chosen from two replicas only
                size = "unknown" if np.isnan(share) else f"up to {share:.0%} of the value"
                notes.append(
                    f"The numerical error in {name} is {size} ({points[worst].label}, "
                    f"t = {self.times[index + 1]:g}). The error columns and the rates allow "
                    "for it, and a larger max_nodes can lower the PDE's part of it."
                )
        return notes

    def plot(
        self,
        ax: Any = None,
        show: str = "w2",
        against: str | None = None,
        *,
        t: float | None = None,
        delta: float | None = None,
    ) -> Any:
        """Draw "w2" or "risk_gap" against a parameter or "t", and return the axes."""
        from rhoflow.studies.figures import plot_study

        against = against or next((name for name in PARAMETERS if self.sweeps(name)), "t")
        return plot_study(self, ax, show, against, t, delta)

    def save(self, directory: str | Path, overwrite: bool = False) -> None:
        """Collective: write the tables, and then the figures, whose failure cannot cost them."""
        from rhoflow.studies.figures import study_figures

        with together(self.comm):
            if self.comm.rank == 0:
                earlier = earlier_files(directory, overwrite)
                tables = {
                    f"study_{name}.csv": table
                    for name in ("sgd", "replicas", "limit", "rates")
                    if (table := getattr(self, name))
                }
                for name, table in tables.items():
                    write_table(Writer(), Path(directory, name), table)
                figures = {f"study_{name}": png for name, png in study_figures(self).items()}
                for name, png in figures.items():
                    with Writer().replacing(Path(directory, name)) as file:
                        file.write(png)
                for path in earlier:
                    if path.name not in tables | figures:
                        path.unlink()

    def __repr__(self) -> str:
        lines = [f"Study at t = {self.times[-1]:g}", _last_rows(self), ""]
        for against in PARAMETERS:
            for sweep in self.sweeps(against)[-1:]:
                rates = ", ".join(f"{name} {sweep.rate(name, -1)}" for name in sweep.quantities)
                fixed = ", ".join(f"{name} = {value:g}" for name, value in sweep.fixed.items())
                lines.append(f"Powers of {against}{f' ({fixed})' * bool(fixed)}: {rates}")
        return "\n".join(lines + self.notes).strip()


def earlier_files(directory: str | Path, overwrite: bool) -> list[Path]:
    """An earlier study's files, which are refused unless they may be overwritten."""
    directory = Path(directory)
    if any(path.exists() and not path.is_dir() for path in (directory, *directory.parents)):
        raise InputError(f"{directory} is not a folder")
    found = [path for path in directory.glob("study_*") if _OWN_FILE.fullmatch(path.name)]
    if found and not overwrite:
        raise InputError(
            f"{directory} already holds a study; choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)"
        )
    return found


def _table(blocks: Iterable[dict[str, Any]]) -> Table:
    """Stack blocks whose columns broadcast against each other."""
    columns: dict[str, list[np.ndarray]] = {}
    for block in blocks:
        for name, values in zip(block, np.broadcast_arrays(*block.values()), strict=True):
            columns.setdefault(name, []).append(values.ravel())
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def _last_rows(study: Study) -> str:
    lines = []
    for table, names in (
        (study.sgd, ["delta", "neurons", "step", "w2", "w2_floor", "risk_gap", "risk_gap_floor"]),
        (study.limit, ["delta", "w2", "risk_gap"]),
    ):
        if table:
            lines += ["", "SGD against the PDE" if table is study.sgd else "PDE against the limit"]
            lines.append("".join(f"{name:>{max(len(name) + 2, 11)}}" for name in names))
            for row in np.flatnonzero(table["t"] == study.times[-1]):
                cells = {n: f"{table[n][row]:{'g' if n in PARAMETERS else '.3g'}}" for n in names}
                lines.append("".join(f"{cells[n]:>{max(len(n) + 2, 11)}}" for n in names))
    return "\n".join(lines)
