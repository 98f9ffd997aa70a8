"""The life of a results folder during one job: claimed, filled, and closed or handed back."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpi4py import MPI

from rhoflow.case.changes import drop_overtaken_checkpoints, resumable
from rhoflow.core.journal import Interrupted
from rhoflow.core.parallel import together
from rhoflow.core.signals import StopRequest
from rhoflow.errors import InputError, SolverError, describe
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.checkpoints import DiskJournal, Progress
from rhoflow.storage.files import Writer
from rhoflow.storage.folder import Folder
from rhoflow.storage.layout import CHECKPOINTS, Manifest

_UNSYNCED_SECONDS = 10.0


@dataclass
class Recording:
    """Collective. Rank 0 alone holds the folder.

    `missing` names the results that the job is to store. `report` is called last, on rank 0, with
    the manifest that the job ends with.
    """

    directory: Path
    manifest: Manifest
    copies: dict[str, bytes]
    comm: MPI.Intracomm
    missing: list[str]
    report: Callable[[Manifest], None] | None = None
    resume: bool = False
    overwrite: bool = False
    _folder: Folder | None = field(init=False, default=None)
    _earlier: Manifest | None = field(init=False, default=None)  # of the run being continued
    _is_open: bool = field(init=False, default=False)  # the manifest says "unfinished"
    _has_results: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("resume and overwrite cannot both be asked for")

    @property
    def is_continued(self) -> bool:
        """Collective: whether the folder held this job before."""
        return self.comm.bcast(self._earlier is not None)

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
            self._has_results = True
            with together(self.comm):
                if self._folder:
                    self._finish(self._folder, failure)
        except BaseException as error:
            if self._folder and self._is_open:
                with suppress(OSError):  # the disk may be full; report the first error
                    self._abandon(self._folder, error, time.monotonic() - began > interval)
            raise
        finally:
            if self._folder:
                self._folder.close()
        if failure:
            raise failure

    @contextmanager
    def storing(self, result: str) -> Iterator[None]:
        """The result has been computed, so the job is never taken back from here on."""
        self._has_results = True
        yield
        self.missing.remove(result)

    def _begin(self, folder: Folder) -> None:
        if (in_use := folder.existing()) and not self.overwrite:
            self._earlier = resumable(self.directory, in_use[0], self.manifest, self.resume)
            drop_overtaken_checkpoints(self.directory, self._earlier, self.manifest, folder.writer)
            folder.write_manifest(self.manifest)
        else:
            try:
                folder.begin(self.manifest, self.copies)
            except BaseException:
                with suppress(OSError):
                    folder.undo()
                raise
        self._is_open = True

    def _finish(self, folder: Folder, failure: Exception | None) -> None:
        """The manifest comes last, so that a run that is done has all its files."""
        status, message = ("failed", str(failure)) if failure else ("done", "")
        ended = replace(self.manifest, status=status, message=message)
        try:
            if self.report:
                self.report(ended)
        except (OSError, KeyboardInterrupt) as error:
            self._is_open = False
            with suppress(OSError):
                folder.end(ended.without_report(_status_after(error), describe(error)))
            raise
        except Exception as error:  # no fault in a picture may cost the numbers
            ended = ended.without_report(status, repr(error))
            warnings.warn(f"report.html was not written: {error!r}", stacklevel=1)
        folder.end(ended)
        self._is_open = False

    def _abandon(self, folder: Folder, error: BaseException, is_long: bool) -> None:
        """Bad input leaves the folder as it was, and so does a full disk, if no work is lost."""
        is_refused = isinstance(error, InputError)
        if self._earlier:
            if is_refused and not self._has_results:
                return folder.write_manifest(self._earlier)
        elif isinstance(error, InputError | OSError) and not self._has_results:
            # A short start is worth less than the results that it was to replace.
            is_worth_keeping = is_long or not (is_refused or folder.has_set_aside)
            if not (is_worth_keeping and any((self.directory / CHECKPOINTS).rglob("*.npz"))):
                return folder.undo()
        missing = self.missing + ["report.html"] * bool(self.report)
        message = describe(error) + f". Still missing: {', '.join(missing)}" * bool(missing)
        folder.end(replace(self.manifest, status=_status_after(error), message=message))


def _status_after(error: BaseException) -> str:
    return "interrupted" if isinstance(error, Interrupted | KeyboardInterrupt) else "failed"
