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


def write_ensemble(writer: Writer, directory: Path, runs: Runs, distances: Array | None) -> None:
    """`distances` holds W₂ and its error, each by time and replica."""
    unknown = np.full((len(runs.times), runs.replicas), np.nan)
    measured = {} if distances is None else {"w2": distances[0], "w2_error": distances[1]}
    columns = {
        "t": runs.times.repeat(runs.replicas),
        "replica": np.tile(np.arange(runs.replicas), len(runs.times)),
        "risk": unknown.ravel(),
        "w2": unknown.ravel(),
        "w2_error": unknown.ravel(),
    } | {name: curve.ravel() for name, curve in (runs.curves | measured).items()}
    write_table(writer, directory / ENSEMBLE_TABLE, columns)
    writer.write_arrays(directory / PARTICLES, runs.stored() | measured)


def read_ensemble(directory: Path) -> tuple[Runs | None, Array | None, Array | None]:
    """The runs, W₂ and its error."""
    if not (path := directory / PARTICLES).exists():
        return None, None, None
    arrays = read_arrays(path)
    w2 = arrays.pop("w2", None)
    error = arrays.pop("w2_error", None if w2 is None else w2 * np.nan)  # format 1 has none
    with reading(path):
        return next((_KINDS[name] for name in _KINDS if name in arrays), Runs)(**arrays), w2, error
