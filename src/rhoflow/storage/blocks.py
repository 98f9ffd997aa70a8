"""Arrays that ranks write and read in blocks, each array an HDF5 file.

HDF5 only makes the header. Ranks then write their bytes with plain system calls, which report a
full disk as an ordinary error, where parallel HDF5 may hang.
"""

import io
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from rhoflow.storage.files import Writer, draft_of, naming_file, reading

if TYPE_CHECKING:
    from mpi4py import MPI

DATASET = "values"


class _Header(io.BytesIO):
    def truncate(self, size: int | None = None) -> int:
        return 0  # HDF5 would pad it to the size of the data


@lru_cache(maxsize=16)
def _header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    # Unlike the oldest format, that of HDF5 1.8 puts nothing after the data.
    with h5py.File(buffer := _Header(), "w", libver=("v108", "v108")) as file:
        data = file.create_dataset(DATASET, shape, dtype, dcpl=layout, fill_time="never")
        start = data.id.get_offset()
    return buffer.getvalue().ljust(start, b"\0")


class BlockWriter:
    """Collective."""

    def __init__(self, writer: Writer, comm: "MPI.Intracomm") -> None:
        self.writer, self.comm = writer, comm
        host = os.uname().nodename
        self._is_remote = host != comm.bcast(host)  # so that rank 0's fsync does not cover it

    def write(self, path: Path, block: np.ndarray) -> None:
        """Store the ranks' blocks, joined along the first axis."""
        from rhoflow.core.parallel import together

        comm, block, draft = self.comm, np.ascontiguousarray(block), draft_of(path)
        counts = comm.allgather(len(block))
        header = _header((sum(counts), *block.shape[1:]), block.dtype)
        start = len(header) + sum(counts[: comm.rank]) * block.itemsize * np.prod(block.shape[1:])
        try:
            with together(comm), naming_file(path):
                if comm.rank == 0:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(header)
            with together(comm), naming_file(path), draft.open("r+b") as file:
                file.seek(int(start))
                file.write(block.ravel().data)
                if self._is_remote:
                    file.flush()
                    os.fsync(file.fileno())
            with together(comm):
                if comm.rank == 0:
                    draft.replace(path)
                    self.writer.unsynced.add(path)
        except OSError:
            with suppress(OSError):
                draft.unlink()
            raise

    def write_from_first(self, folder: Path, arrays: dict[str, np.ndarray]) -> None:
        """Store rank 0's arrays, each in a file that its key names."""
        for stem, empty in self.comm.bcast({k: v[:0] for k, v in arrays.items()}).items():
            self.write(folder / f"{stem}.h5", empty if self.comm.rank else arrays[stem])


def read_block(path: Path, comm: "MPI.Intracomm | None" = None) -> np.ndarray:
    """This rank's `block_bounds` share; by default, the whole array."""
    # Given a name, HDF5 would share or contend for the lock of whoever else has the file open.
    with reading(path), path.open("rb") as stream, h5py.File(stream, "r") as file:
        data = file[DATASET]
        if comm is None:
            return data[:]
        from rhoflow.core.parallel import block_bounds  # which starts MPI

        return data[slice(*block_bounds(len(data), comm.size)[comm.rank : comm.rank + 2])]
