"""Everything that a results folder holds."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rhoflow.core.checks import Array, time_index
from rhoflow.errors import InputError
from rhoflow.model.measures import Density
from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.ensembles import read_ensemble
from rhoflow.storage.layout import MANIFEST, SOLUTION, Manifest, read_manifest
from rhoflow.storage.solution import StoredSolution


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A stored run. `pde` and `sgd` are None if the run has none, or has not got that far."""

    directory: Path
    status: str  # "done", "failed", "interrupted", or "unfinished": running or killed
    message: str  # why it is not done
    case: dict[str, Any]  # with defaults filled in
    versions: dict[str, str]
    pde: Solution | None
    sgd: Runs | None
    w2: Array | None  # (times, replicas), from each replica to the PDE

    def _part(self, name: str) -> Any:
        if (part := getattr(self, name)) is None:
            raise InputError(f"{self.directory} holds no {name.upper()} result ({self.status})")
        return part

    @property
    def diagnostics(self) -> dict[str, Array]:
        return self._part("pde").diagnostics

    @property
    def times(self) -> Array:
        return (self.pde or self.sgd or self._part("pde")).times

    def density(self, t: float | None = None) -> Density:
        return self._part("pde").density(t)

    def particles(self, t: float | None = None, replica: int = 0) -> Array:
        return self._part("sgd").particles(t, replica)

    def plot(
        self,
        ax: Any = None,
        show: str = "density",
        *,
        t: float | None = None,
        replica: int = 0,
        plane: Any = "z",
        **style: Any,
    ) -> Any:
        """As `Solution.plot`, with the particles on top. It can also show "w2" and "paths"."""
        from rhoflow.storage.views import plot_results

        saved = self.times[time_index(self.times, t)]
        return plot_results(self.pde, self.sgd, self.w2, ax, show, saved, replica, plane, style)

    def __repr__(self) -> str:
        parts = "".join(f", {part!r}" for part in (self.pde, self.sgd) if part)
        return f"<Results in {self.directory}: {self.status}{parts}>"


def read_results(
    directory: str | os.PathLike[str], build_problem: Callable[[Path, Manifest], Any]
) -> Results:
    folder = Path(directory).expanduser().absolute()
    if not (manifest := read_manifest(folder)):
        reason = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{directory} holds no results: {reason}")
    pde = None
    if (folder / SOLUTION).exists():
        pde = StoredSolution(folder, partial(build_problem, folder, manifest))
    return Results(
        folder, manifest.status, manifest.message, manifest.case, manifest.versions, pde,
        *read_ensemble(folder),
    )  # fmt: skip
