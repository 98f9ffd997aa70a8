"""Running a case into a results folder."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from mpi4py import MPI

from rhoflow.case import resting
from rhoflow.case.distances import store_with_distances
from rhoflow.case.inputs import new_manifest
from rhoflow.case.job import PreparedCase
from rhoflow.case.loading import load
from rhoflow.case.problem import Problem, build_problem
from rhoflow.case.recording import Recording
from rhoflow.case.reporting import write_report_as
from rhoflow.case.schema import CaseSource, home_of, read_tables
from rhoflow.core.parallel import WORLD, together
from rhoflow.core.signals import catching_stop_signals
from rhoflow.errors import InputError, SolverError, explaining_missing_packages
from rhoflow.fem.failures import IncompleteSolve, ToleranceNotMet
from rhoflow.storage.checkpoints import DiskJournal, Progress
from rhoflow.storage.results import Results

_PDE, _PARTICLES = "the PDE", "the particles"


def run(
    case: CaseSource,
    out: str | os.PathLike[str],
    *,
    settings: Iterable[str] = (),
    task: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trust: bool = False,
    progress: Progress | None = None,
    comm: MPI.Intracomm = WORLD,
) -> Results:
    """Run a case into a results folder, with checkpoints, as `rhoflow run` does.

    Collective: under MPI, every rank must call it. A run that fails or is interrupted raises, and
    leaves what it has in `out`, for `load` and for `resume`.

    Parameters
    ----------
    case : path or dict
        A case file, or a dict of its tables. In a dict, Python functions may stand for formulas.
    out : path
        The results folder. One that holds results is refused without `resume` or `overwrite`.
    settings : list of str, optional
        Changes to the case, as for --set: ["network.delta=0.1"].
    task : "time", "steady" or "branch", optional
        Whether to follow the flow, find its steady state, or follow branches of those. By default
        it is the first of these that the case has a table for.
    resume : bool, optional
        Continue the run in `out`, or extend it to later times. If there is none, start it.
    overwrite : bool, optional
        Replace the run in `out`.
    trust : bool, optional
        Run the case's .geo script unconfined, free to run programs and write files.
    progress : callable, optional
        Called on each rank with the name of the current task and the fraction of it that is done.
    comm : MPI communicator, optional
        The ranks that take part; by default, all.

    Returns
    -------
    Results
        What `load(out)` gives.

    Examples
    --------
    >>> case = {
    ...     "domain": {"box": [[0, 1]], "h": 0.1},
    ...     "energy": {"entropy": 1},
    ...     "initial": {"density": "2*x"},
    ...     "time": {"save": [0.1, 2]},
    ... }
    >>> print(rf.run(case, "heat").diagnostics["mean_x"][-1].round(3))
    0.5
    """
    directory = Path(out).expanduser()
    with explaining_missing_packages(), catching_stop_signals() as stop:
        with together(comm):
            tables = read_tables(case, settings)
        if "species" in tables:
            from rhoflow.case.systems import SystemCase

            with together(comm):
                system = SystemCase(tables, home_of(case), comm, trust, task)
            missing = [_PDE] + [_PARTICLES] * ("sgd" in system.case)
            drawn = partial(write_report_as, directory, None) if "branch" in system.case else None
            recording = Recording(
                directory, system.manifest, {}, comm, missing, drawn, resume, overwrite
            )
            interval = system.case["checkpoint"]["interval"]
            recording.perform(partial(system.compute, recording), interval, progress, stop)
            return load(directory)
        job = PreparedCase(tables, (), comm, trust, task, home_of(case))
        for key in job.case["initial"].keys() & {"result", "particles"}:
            if Path(job.case["initial"][key]).resolve() == directory.resolve():
                raise InputError(f"initial.{key} is {directory} itself; use another --out")
        with together(comm):
            manifest, copies = new_manifest(
                job.case, job.problem, job.start, job.home, comm.rank == 0
            )
        missing = [_PDE] * job.has_pde + [_PARTICLES] * ("sgd" in job.case)
        report = partial(write_report_as, directory, job.problem)
        recording = Recording(directory, manifest, copies, comm, missing, report, resume, overwrite)
        interval = job.case["checkpoint"]["interval"]
        work = _compute if "time" in job.case else _rest
        recording.perform(partial(work, job, recording), interval, progress, stop)
    return load(directory)


def _rest(job: PreparedCase, recording: Recording, journal: DiskJournal) -> SolverError | None:
    case, mass = job.case, job.case["initial"].get("mass")

    def problem_at(value: float) -> Problem:
        return build_problem(resting.case_at(case, value), domain=job.problem.domain)

    result, failure = resting.compute(case, job.problem, job.start, mass, job.comm, problem_at)
    with recording.storing(_PDE):
        resting.store(result, journal, job.comm)
    return failure


def _compute(job: PreparedCase, recording: Recording, journal: DiskJournal) -> SolverError | None:
    failure = None
    if job.has_pde:
        try:
            solution = job.solve(journal)
        except IncompleteSolve as error:
            solution, failure = error.solution, error
        with recording.storing(_PDE):
            journal.densities.write(solution)
        if failure and not isinstance(failure, ToleranceNotMet):
            return failure
        if journal.densities.count <= len(job.case["time"]["save"]):
            return failure or SolverError("the PDE's later times could not be stored")
    if "sgd" not in job.case:
        return failure
    runs, tolerance = job.run_particles(journal), job.case["sgd"].get("w2_tolerance")
    solve_until = None if failure else partial(job.solve, journal)
    with recording.storing(_PARTICLES):
        return store_with_distances(runs, tolerance, journal, job.comm, solve_until) or failure
