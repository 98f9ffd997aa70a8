"""Running a case into a results folder."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mpi4py import MPI

from rhoflow.case.changes import change
from rhoflow.case.job import Job
from rhoflow.case.loading import load
from rhoflow.case.schema import CaseSource
from rhoflow.errors import InputError, SolverError, explaining_missing_packages
from rhoflow.fem import solve as _  # noqa: F401  PETSc's signal handlers must come before ours
from rhoflow.fem.failures import IncompleteSolve, ToleranceNotMet
from rhoflow.journal import Interrupted
from rhoflow.parallel import WORLD, together
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.checkpoints import DiskJournal, Progress
from rhoflow.storage.ensembles import write_ensemble
from rhoflow.storage.files import Writer
from rhoflow.storage.folder import Folder
from rhoflow.storage.layout import CHECKPOINTS, SOLUTION, Manifest, read_manifest
from rhoflow.storage.results import Results
from rhoflow.storage.solution import StoredSolution

_UNFINISHED = "the run is still going, or was killed; --resume continues it"
_UNSYNCED_SECONDS = 10.0


class AlreadyFinished(InputError):
    """The folder holds the finished results of this very case."""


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

    `settings` are as for --set, and `progress(task, fraction)` is called on rank 0. A run that
    fails or is interrupted raises, and leaves what it has in `out` for `load` and for `resume`.
    """
    if resume and overwrite:
        raise InputError("resume and overwrite cannot both be asked for")
    with explaining_missing_packages():
        job = Job(case, settings, comm)
        _Run(job, Path(out).expanduser(), resume).execute(overwrite, progress)
    return load(out)


class _Run:
    """Rank 0 alone has the folder and its manifest."""

    def __init__(self, job: Job, directory: Path, resume: bool) -> None:
        self.job, self.comm, self.directory, self.resume = job, job.comm, directory, resume
        self.writer = Writer(grace=0 if resume else _UNSYNCED_SECONDS)
        self.folder: Folder | None = None
        self.journal: DiskJournal | None = None
        self.earlier: Manifest | None = None  # of the run that this one continues
        self.has_begun = False

    def execute(self, overwrite: bool, progress: Progress | None) -> None:
        try:
            with together(self.comm):
                if self.comm.rank == 0:
                    self._begin(overwrite)
            self.journal = DiskJournal(
                self.directory,
                BlockWriter(self.writer, self.comm),
                self.job.case["checkpoint"]["interval"],
                progress if self.comm.rank == 0 else None,
            )
            with self.journal.stopping_on_signals():
                failure = self._compute(self.journal)
                with together(self.comm):
                    self._finish(failure)
        except (InputError, SolverError, OSError, Interrupted) as error:
            with suppress(OSError):  # the disk may be full; the first error is the one to report
                self._abandon(error)
            raise
        finally:
            if self.folder:
                self.folder.close()
        if failure:
            raise failure

    def _begin(self, overwrite: bool) -> None:
        directory, (records, copies) = self.directory, self.job.inputs()
        source = self.job.case["initial"].get("result")
        if source and Path(source).resolve() == directory.resolve():
            raise InputError(f"initial.result is {directory} itself; use another --out")
        self.manifest = Manifest("unfinished", _UNFINISHED, self.job.case, records)
        self.folder = Folder(directory, self.writer)
        if self.folder.existing() and not overwrite:
            self.earlier = self._resumable(self.folder.existing()[0])
            self.has_begun = True
            self.folder.write_manifest(self.manifest)
        else:
            self.has_begun = True
            self.folder.begin(self.manifest, copies)

    def _resumable(self, name_in_use: str) -> Manifest:
        directory, earlier = self.directory, read_manifest(self.directory)
        remedy = "use another --out, or --overwrite to replace it"
        if not earlier:
            raise InputError(f"{directory} already has a {name_in_use}; {remedy}")
        difference = change(earlier, self.manifest)
        if difference and self.resume:
            raise InputError(f"cannot resume {directory}: {difference}")
        if difference:
            raise InputError(f"{directory} holds another run ({difference}); {remedy}")
        if not self.resume:
            if earlier.status == "done" and earlier.case["time"] == self.job.case["time"]:
                raise AlreadyFinished(f"{directory} already holds this run, finished; {remedy}")
            raise InputError(
                f"{directory} already holds a run of this case ({earlier.status}); use --resume "
                "to continue it, or --overwrite to start again"
            )
        if (directory / SOLUTION).exists() and not (directory / CHECKPOINTS).exists():
            raise InputError(f"cannot resume {directory}: {CHECKPOINTS} has been deleted")
        return earlier

    def _compute(self, journal: DiskJournal) -> IncompleteSolve | None:
        """The PDE, the particles and their distances. A PDE that falls short is returned."""
        job, failure = self.job, None
        if job.has_pde:
            try:
                journal.publish(job.solve(journal))
            except IncompleteSolve as error:
                journal.publish(error.solution)
                failure = error
                is_whole = len(error.solution.times) > len(job.case["time"]["save"])
                if not (is_whole and isinstance(error, ToleranceNotMet)):
                    return failure
        if "sgd" not in job.case:
            return failure
        runs, w2 = job.run_particles(journal), None
        try:
            if job.has_pde:
                from rhoflow.case.distances import distances

                pde = StoredSolution(self.directory, lambda: job.problem)
                w2 = distances(pde, runs, job.case["sgd"].get("w2_tolerance"), journal, self.comm)
        except (InputError, SolverError) as error:  # the particles are still worth having
            failure = failure or IncompleteSolve(f"W2 could not be measured: {error}")
        with together(self.comm):
            if self.folder:
                write_ensemble(self.writer, self.directory, runs, w2)
        return failure

    def _finish(self, failure: Exception | None) -> None:
        """The manifest comes last, so that a finished run has all its files."""
        if not self.folder:
            return
        status, message = ("failed", str(failure)) if failure else ("done", "")
        results = replace(load(self.directory), status=status, message=message)
        try:
            if isinstance(results.pde, StoredSolution):
                results.pde.problem = self.job.problem
                with explaining_missing_packages():
                    from rhoflow.report.page import write_report
                write_report(results, self.directory)
        except OSError:
            raise
        except Exception as error:  # no fault in a picture may cost the numbers
            warnings.warn(f"report.html was not written: {error!r}", stacklevel=1)
        self._close_with(status, message)

    def _abandon(self, error: Exception) -> None:
        """Bad input leaves the folder as it was, and so does a full disk if little is lost."""
        if not self.folder or not self.has_begun:
            return
        is_young = not (self.journal and self.journal.has_been_due)
        if isinstance(error, InputError) and self.earlier:
            self.folder.write_manifest(self.earlier)
        elif not self.earlier and (
            isinstance(error, InputError)
            or (isinstance(error, OSError) and is_young and self.folder.has_replaced)
        ):
            self.folder.undo()
        else:
            self._close_with(
                "interrupted" if isinstance(error, Interrupted) else "failed", str(error)
            )

    def _close_with(self, status: str, message: str) -> None:
        assert self.folder
        self.writer.end_grace()
        self.folder.write_manifest(replace(self.manifest, status=status, message=message))
        self.folder.drop_replaced()
