"""What a results folder holds, and its manifest."""

import platform
import sys
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from rhoflow import __version__
from rhoflow.errors import InputError
from rhoflow.storage.files import read_json, reading

FORMAT = 2

MANIFEST = "rhoflow.json"
DIAGNOSTICS, DENSITY_INDEX = "diagnostics.csv", "density.xdmf"
HIGH_ORDER_INDEX = "density.vtkhdf"
ENSEMBLE_TABLE, PARTICLES = "sgd.csv", "particles.npz"
RATES, BRANCHES = "rates.csv", "branches.csv"
FIGURES = "figures"
DATA = "rhoflow-data"
SOLUTION, INPUTS, CHECKPOINTS = f"{DATA}/solution.json", f"{DATA}/inputs", f"{DATA}/checkpoints"
SPECTRUM, MODES, DIAGRAM = f"{DATA}/spectrum.json", f"{DATA}/modes.npz", f"{DATA}/diagram.json"
FIGURE_LIST = f"{DATA}/figures.json"  # since users may keep files of their own beside figures
SPECIES = f"{DATA}/species.json"  # the names of those whose folders this run has written
OWN_NAMES = (
    *(MANIFEST, DIAGNOSTICS, DENSITY_INDEX, HIGH_ORDER_INDEX, ENSEMBLE_TABLE, PARTICLES),
    *(RATES, BRANCHES, "report.html", "overview.png", "animation.gif", DATA),
)
CLEARING = ".rhoflow-clearing"  # while it exists, rhoflow's files are rubbish

UNFINISHED = "the run is still going, or was killed; --resume continues it"

_PACKAGES = ("numpy", "scipy", "fenics-dolfinx", "petsc4py", "mpi4py", "numba", "pot", "h5py")


@dataclass(frozen=True)
class Manifest:
    status: str  # "unfinished", "interrupted", "failed" or "done"
    message: str
    case: dict[str, Any]
    inputs: dict[str, dict[str, str]]  # by key of the case: "checksum", maybe "copy" and "name"
    versions: dict[str, str] = field(default_factory=lambda: library_versions())
    format: int = FORMAT
    once_reported: dict[str, Any] = field(default_factory=dict)  # if only the report is missing

    def without_report(self, status: str, cause: str) -> "Manifest":
        lack = f"report.html is missing ({cause}). `rhoflow plot` makes it from the stored numbers"
        return replace(
            self,
            status=status,
            message=". ".join(filter(None, [self.message, lack])),
            once_reported={"status": self.status, "message": self.message},
        )

    def with_report(self) -> "Manifest":
        return replace(self, **self.once_reported, once_reported={})


def library_versions() -> dict[str, str]:
    versions = {"rhoflow": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package.removeprefix("fenics-")] = metadata.version(package)
    if mpi := sys.modules.get("mpi4py.MPI"):
        name, numbers = mpi.get_vendor()
        versions["mpi"] = f"{name} {'.'.join(map(str, numbers))}"
    return versions


def read_manifest(directory: Path) -> Manifest | None:
    """None if the folder holds no run."""
    path = directory / MANIFEST
    if not path.exists() or (directory / CLEARING).exists():
        return None
    content = read_json(path)
    with reading(path):
        if content["format"] > FORMAT:
            raise InputError(
                f"{directory} has results in format {content['format']}, from a newer rhoflow; "
                f"rhoflow {__version__} reads formats up to {FORMAT}. Upgrade rhoflow"
            )
        known = content.keys() & {each.name for each in fields(Manifest)}
        return Manifest(**{name: content[name] for name in known})
