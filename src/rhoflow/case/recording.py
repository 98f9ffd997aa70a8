"""The life of a results folder during one job: claimed, filled, and closed or handed back."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpi4py import MPI

from rhoflow.case.changes import resumable
from rhoflow.case.loading import load
from rhoflow.case.problem import Problem
from rhoflow.core.journal import Interrupted
from rhoflow.core.parallel import together
from rhoflow.core.signals import StopRequest
from rhoflow.errors import InputError, SolverError, explaining_missing_packages
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.checkpoints import DiskJournal, Progress
from rhoflow.storage.files import Writer
from rhoflow.storage.folder import Folder
from rhoflow.storage.layout import Manifest

_UNSYNCED_SECONDS = 10.0


@dataclass
class Recording:
    """Collective. Rank 0 alone holds the folder."""

    directory: Path
    problem: Problem
    manifest: Manifest
    copies: dict[str, bytes]
    comm: MPI.Intracomm
    resume: bool = False
    overwrite: bool = False
    _folder: Folder | None = field(init=False, default=None)
    _earlier: Manifest | None = field(init=False, default=None)  # of the run being continued
    _has_begun: bool = field(init=False, default=False)

    def perform(
        self,
        work: Callable[[DiskJournal], SolverError | None],
        interval: float = float("inf"),
        progress: Progress | None = None,
        stop: StopRequest | None = None,
    ) -> None:
        """`work` returns a failure whose results are worth a report, and raises any other."""
        writer, began = Writer(grace=0 if self.resume else _UNSYNCED_SECONDS), time.monotonic()
        try:
            with together(self.comm):
                if self.comm.rank == 0:
                    self._folder = Folder(self.directory, writer)
                    self._begin(self._folder)
            blocks = BlockWriter(writer, self.comm)
            failure = work(DiskJournal(self.directory, blocks, interval, progress, stop))
            with together(self.comm):
                if self._folder:
                    self._finish(self._folder, failure)
        except (InputError, SolverError, OSError, Interrupted) as error:
            if self._folder and self._has_begun:
                with suppress(OSError):  # the disk may be full; report the first error
                    self._abandon(self._folder, error, time.monotonic() - began > interval)
            raise
        finally:
            if self._folder:
                self._folder.close()
        if failure:
            raise failure

    def _begin(self, folder: Folder) -> None:
        if (in_use := folder.existing()) and not self.overwrite:
            self._earlier = resumable(self.directory, in_use[0], self.manifest, self.resume)
            folder.write_manifest(self.manifest)
            self._has_begun = True
        else:
            self._has_begun = True
            folder.begin(self.manifest, self.copies)

    def _finish(self, folder: Folder, failure: Exception | None) -> None:
        """The manifest comes last, so that a run that is done has all its files."""
        status, message = ("failed", str(failure)) if failure else ("done", "")
        results = replace(load(self.directory), status=status, message=message)
        try:
            if results.pde:
                results.pde.problem = self.problem
            with explaining_missing_packages():
                from rhoflow.report.page import write_report
            write_report(results, self.directory)
        except OSError:
            raise
        except Exception as error:  # no fault in a picture may cost the numbers
            warnings.warn(f"report.html was not written: {error!r}", stacklevel=1)
        folder.end(replace(self.manifest, status=status, message=message))

    def _abandon(self, folder: Folder, error: Exception, has_checkpoints: bool) -> None:
        """Bad input leaves the folder as it was, and so does a full disk if little is lost."""
        is_refused = isinstance(error, InputError)
        if is_refused and self._earlier:
            folder.write_manifest(self._earlier)
        elif is_refused or (isinstance(error, OSError) and not (self._earlier or has_checkpoints)):
            folder.undo()
        else:
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            folder.end(replace(self.manifest, status=status, message=str(error)))
