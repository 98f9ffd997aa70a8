"""Writing and reading particle runs, with their distances to the PDE."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.sgd.runs import SGDRuns
from rhoflow.storage.files import Writer, read_arrays, reading
from rhoflow.storage.layout import ENSEMBLE_TABLE, PARTICLES
from rhoflow.storage.tables import write_table


def write_ensemble(writer: Writer, directory: Path, runs: Runs, w2: Array | None) -> None:
    unknown = np.full((len(runs.times), runs.replicas), np.nan)
    columns = {
        "t": runs.times.repeat(runs.replicas),
        "replica": np.tile(np.arange(runs.replicas), len(runs.times)),
        "risk": getattr(runs, "risk", unknown).ravel(),
        "w2": (unknown if w2 is None else w2).ravel(),
    }
    write_table(writer, directory / ENSEMBLE_TABLE, columns)
    arrays = {each.name: getattr(runs, each.name) for each in fields(runs)}
    writer.write_arrays(directory / PARTICLES, arrays | ({} if w2 is None else {"w2": w2}))


def read_ensemble(directory: Path) -> tuple[Runs | None, Array | None]:
    if not (path := directory / PARTICLES).exists():
        return None, None
    arrays = read_arrays(path)
    w2 = arrays.pop("w2", None)
    with reading(path):
        return (SGDRuns if "risk" in arrays else Runs)(**arrays), w2
