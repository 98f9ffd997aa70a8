"""Opening stored results."""

import os

from rhoflow.case.problem import stored_problem
from rhoflow.case.schema import flattened
from rhoflow.storage.layout import Manifest
from rhoflow.storage.results import Results, read_results


def load(directory: str | os.PathLike[str]) -> Results:
    """Open a results folder, whatever number of ranks wrote it.

    It starts neither DOLFINx nor MPI, and is not collective. Densities are read when asked for.

    Parameters
    ----------
    directory : path
        A folder that `run`, `save` or `rhoflow run` wrote.

    Returns
    -------
    Results
        Look at its `status`: an unfinished or failed run loads too, with what it has so far.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1))
    >>> _ = rf.save("heat", rf.solve(flow, "2*x", save=[2], h=0.1))
    >>> print(rf.load("heat").diagnostics["mean_x"][-1].round(3))
    0.5
    """
    return read_results(directory, stored_problem, _input_names)


def _input_names(manifest: Manifest) -> dict[str, str]:
    """Folders from version 0.1.0 have no names stored, and get those of the files alone."""
    values = flattened(manifest.case)
    return {
        values[key]: entry.get("name", os.path.basename(values[key]))
        for key, entry in manifest.inputs.items()
        if os.path.isabs(values[key])
    }
