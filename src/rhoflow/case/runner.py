"""Running a case into a results folder."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from mpi4py import MPI

from rhoflow.case.distances import store_with_distances
from rhoflow.case.inputs import new_manifest
from rhoflow.case.job import PreparedCase
from rhoflow.case.loading import load
from rhoflow.case.recording import Recording
from rhoflow.case.schema import CaseSource
from rhoflow.core.parallel import WORLD, together
from rhoflow.core.signals import catching_stop_signals
from rhoflow.errors import InputError, SolverError, explaining_missing_packages
from rhoflow.fem.failures import IncompleteSolve, ToleranceNotMet
from rhoflow.storage.checkpoints import DiskJournal, Progress
from rhoflow.storage.results import Results


def run(
    case: CaseSource,
    out: str | os.PathLike[str],
    *,
    settings: Iterable[str] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    comm: MPI.Intracomm = WORLD,
) -> Results:
    """Collective: what `rhoflow run` does. `case` is a case file, or a dict of its tables.

    In a dict, Python functions may stand for formulas. `settings` are as for --set, and
    `progress(task, fraction)` is called on each rank. A run that fails or is interrupted raises,
    and leaves what it has in `out`, for `load` and for `resume`.
    """
    if resume and overwrite:
        raise InputError("resume and overwrite cannot both be asked for")
    directory = Path(out).expanduser()
    with explaining_missing_packages(), catching_stop_signals() as stop:
        job = PreparedCase(case, settings, comm)
        source = job.case["initial"].get("result")
        if source and Path(source).resolve() == directory.resolve():
            raise InputError(f"initial.result is {directory} itself; use another --out")
        with together(comm):
            domain, has_files = job.problem.domain, comm.rank == 0
            manifest, copies = new_manifest(job.case, domain, job.start, has_files)
        recording = Recording(directory, job.problem, manifest, copies, comm, resume, overwrite)
        interval = job.case["checkpoint"]["interval"]
        recording.perform(partial(_compute, job), interval, progress, stop)
    return load(directory)


def _compute(job: PreparedCase, journal: DiskJournal) -> SolverError | None:
    failure = None
    if job.has_pde:
        try:
            solution = job.solve(journal)
        except IncompleteSolve as error:
            solution, failure = error.solution, error
        journal.publish(solution)
        if failure and not isinstance(failure, ToleranceNotMet):
            return failure
        if journal.densities.count <= len(job.case["time"]["save"]):
            return failure or SolverError("the PDE's later times could not be stored")
    if "sgd" not in job.case:
        return failure
    runs, tolerance = job.run_particles(journal), job.case["sgd"].get("w2_tolerance")
    return store_with_distances(runs, tolerance, journal, job.comm) or failure
