"""One copy a machine, rather than one a rank, of a problem that holds large files."""

import mmap
import pickle
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeVar

from mpi4py import MPI

from rhoflow.core.parallel import WORLD, together

Built = TypeVar("Built")
_ALIGNMENT = 64


def once_per_machine(build: Callable[[], Built], comm: MPI.Intracomm = WORLD) -> Built:
    """Build something large once on each machine, and share it between that machine's MPI ranks.

    Collective: every rank must call it.

    Parameters
    ----------
    build : callable
        Takes no arguments. It runs only on each machine's first rank, so it must not communicate.
    comm : MPI communicator, optional
        The ranks that take part; by default, all.

    Returns
    -------
    object
        What `build()` returned. The other ranks map its arrays from a temporary file, and do not
        copy them.

    Examples
    --------
    >>> rf.once_per_machine(lambda: rf.Box([(0, 1), (0, 2)])).dim
    2
    """
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    with ExitStack() as stack:
        stack.callback(machine.Free)
        stored = None
        with together(comm):
            if machine.rank == 0:
                built = build()
                if machine.size > 1:
                    file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="rhoflow-"))
                    stored = file.name, *_store(built, file)
        stored = machine.bcast(stored)
        with together(comm):
            if machine.rank > 0:  # in a container of its own, it may not see the file
                built = _mapped(*stored) if Path(stored[0]).exists() else build()
    return built


def _store(built: object, file: IO[bytes]) -> tuple[bytes, list[slice]]:
    """The object without its arrays, and where those lie in the file."""
    import cloudpickle  # formulas and tables are closures

    spans = []

    def write(buffer: pickle.PickleBuffer) -> None:
        start = file.tell()
        spans.append(slice(start, start + file.write(buffer.raw())))
        file.write(bytes(-file.tell() % _ALIGNMENT))

    file.write(bytes(_ALIGNMENT))  # an empty file cannot be mapped
    skeleton = cloudpickle.dumps(built, protocol=5, buffer_callback=write)
    file.flush()
    return skeleton, spans


def _mapped(path: str, skeleton: bytes, spans: list[slice]) -> Any:
    with Path(path).open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(skeleton, buffers=[memory[span] for span in spans])
