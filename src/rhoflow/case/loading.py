"""Opening stored results."""

import os

from rhoflow.case.problem import stored_problem
from rhoflow.storage.results import Results, read_results


def load(directory: str | os.PathLike[str]) -> Results:
    """The run in a results folder, whatever number of ranks wrote it. Not collective.

    Look at `status`: an unfinished or failed run loads too, with what it has so far.
    """
    return read_results(directory, stored_problem)
