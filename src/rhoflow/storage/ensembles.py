"""Writing and reading particle runs, with their distances to the PDE."""

from pathlib import Path

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.langevin.runs import LangevinRuns
from rhoflow.particles.layers.runs import TwoLayerRuns
from rhoflow.particles.sgd.runs import SGDRuns
from rhoflow.storage.files import Writer, read_arrays, reading
from rhoflow.storage.layout import ENSEMBLE_TABLE, PARTICLES
from rhoflow.storage.tables import write_table

# Each kind of runs, by an array that only it has.
_KINDS = {"delta": SGDRuns, "unit": TwoLayerRuns, "potential_energy": LangevinRuns}


def write_ensemble(writer: Writer, directory: Path, runs: Runs, w2: Array | None) -> None:
    unknown = np.full((len(runs.times), runs.replicas), np.nan)
    columns = {
        "t": runs.times.repeat(runs.replicas),
        "replica": np.tile(np.arange(runs.replicas), len(runs.times)),
        "risk": unknown.ravel(),
        "w2": (unknown if w2 is None else w2).ravel(),
    } | {name: curve.ravel() for name, curve in runs.curves.items()}
    write_table(writer, directory / ENSEMBLE_TABLE, columns)
    arrays = runs.stored()
    writer.write_arrays(directory / PARTICLES, arrays | ({} if w2 is None else {"w2": w2}))


def read_ensemble(directory: Path) -> tuple[Runs | None, Array | None]:
    if not (path := directory / PARTICLES).exists():
        return None, None
    arrays = read_arrays(path)
    w2 = arrays.pop("w2", None)
    with reading(path):
        return next((_KINDS[name] for name in _KINDS if name in arrays), Runs)(**arrays), w2
