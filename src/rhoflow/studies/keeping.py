"""A study's folder: its checkpoints while it runs, and its tables afterwards."""

from collections.abc import Callable
from pathlib import Path

from mpi4py import MPI

from rhoflow.case.recording import Recording
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import together
from rhoflow.core.signals import catching_stop_signals
from rhoflow.storage.layout import Manifest, read_manifest
from rhoflow.studies.result import Study, earlier_files

STATE = "rhoflow-study"  # laid out as a run's folder is, with a manifest and checkpoints
_RESULTS = "the tables and plots"


def measure_into(
    out: Path,
    measure: Callable[[Journal], Study],
    manifest: Manifest,
    *,
    resume: bool,
    overwrite: bool,
    interval: float,
    comm: MPI.Intracomm,
) -> Study:
    """Collective. Resuming goes through every task again, and finds the finished ones stored."""
    with together(comm):
        if comm.rank == 0:
            earlier_files(out, overwrite or (resume and bool(read_manifest(out / STATE))))
    recording = Recording(out / STATE, manifest, {}, comm, [_RESULTS], None, resume, overwrite)
    studies = []

    def work(journal: Journal) -> None:
        studies.append(measure(journal))
        with recording.storing(_RESULTS):
            studies[0].save(out, overwrite=True)

    with catching_stop_signals() as stop:
        recording.perform(work, interval, stop=stop)
    return studies[0]
