"""Everything that a results folder holds."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rhoflow.core.checks import Array, time_index
from rhoflow.errors import InputError
from rhoflow.model.diagram import Diagram
from rhoflow.model.measures import Density
from rhoflow.model.solution import Solution
from rhoflow.model.spectrum import AtRest
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.ensembles import read_ensemble
from rhoflow.storage.files import read_json
from rhoflow.storage.layout import MANIFEST, SOLUTION, SPECIES, SPECTRUM, Manifest, read_manifest
from rhoflow.storage.solution import StoredSolution
from rhoflow.storage.steady import StoredSteadyState, read_diagram


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A stored run, as `load`, `run` and `save` return it.

    Parameters
    ----------
    directory : pathlib.Path
        The results folder.
    status : str
        "done", "failed", "interrupted", or "unfinished" for a run that is going or was killed.
    message : str
        Why the run is not done, and what is missing.
    case : dict
        The case's tables, with the defaults filled in.
    versions : dict
        The versions of rhoflow and its libraries that made the run.
    pde : Solution or None
        None if the run has no PDE, or has not got that far.
    sgd : Runs or None
        The particles, likewise.
    w2 : array or None
        W₂ from each replica to the PDE, with a row for each time and a column for each replica.
    w2_error : array or None
        How far the PDE's own error may move each of those: NaN if that was not estimated.
    input_names : dict
        For the full path of each input file, its name relative to the case.
    diagram : Diagram or None
        The branches of steady states, if the folder holds those. A single steady state is `pde`.
    species : dict
        For a case with several species, the `Results` of each. `results["a"]` gives one too.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1))
    >>> results = rf.save("heat", rf.solve(flow, "2*x", save=[0.5], h=0.1))
    >>> results.status, results.times.tolist(), round(results.density(t=0.5).mass, 6)
    ('done', [0.0, 0.5], 1.0)
    """

    directory: Path
    status: str
    message: str
    case: dict[str, Any]
    versions: dict[str, str]
    pde: Solution | None
    sgd: Runs | None
    w2: Array | None
    w2_error: Array | None
    input_names: dict[str, str] = field(default_factory=dict)
    diagram: Diagram | None = None
    species: dict[str, "Results"] = field(default_factory=dict)

    @property
    def is_at_rest(self) -> bool:
        """Whether it holds a steady state or a diagram of them."""
        return bool(self.diagram) or isinstance(self.pde, AtRest)

    def __getitem__(self, name: str) -> "Results":
        """Of one species of a case that has several."""
        if name not in self.species:
            raise InputError(f"{self.directory} holds no species {name!r}")
        return self.species[name]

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
        parts = "".join(f", {part!r}" for part in (self.pde, self.sgd, self.diagram) if part)
        parts += "".join(f", species {name}" for name in self.species)
        return f"<Results in {self.directory}: {self.status}{parts}>"


def read_results(
    directory: str | os.PathLike[str],
    build_problem: Callable[[Path, Manifest], Any],
    name_inputs: Callable[[Manifest], dict[str, str]],
) -> Results:
    folder = Path(directory).expanduser().absolute()
    if not (manifest := read_manifest(folder)):
        reason = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{directory} holds no results: {reason}")
    pde = None
    if (folder / SOLUTION).exists():
        kind = StoredSteadyState if (folder / SPECTRUM).exists() else StoredSolution
        pde = kind(folder, partial(build_problem, folder, manifest))
    names = read_json(folder / SPECIES) if (folder / SPECIES).exists() else ()
    own = [folder / Path(name).name for name in names]
    return Results(
        folder, manifest.status, manifest.message, manifest.case, manifest.versions, pde,
        *read_ensemble(folder), name_inputs(manifest), read_diagram(folder),
        {at.name: read_results(at, build_problem, name_inputs) for at in own if read_manifest(at)},
    )  # fmt: skip
