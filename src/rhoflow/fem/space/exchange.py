"""Moving entries of an array that is spread over ranks."""

from functools import cache

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from rhoflow.core.checks import Array, Indices


@cache
def _row_type(width: int) -> MPI.Datatype:
    return MPI.DOUBLE if width == 1 else MPI.DOUBLE.Create_contiguous(width).Commit()


class Exchange:
    """Collective: links the `owned` consecutive rows of each rank with the rows it wants."""

    def __init__(self, comm: MPI.Intracomm, owned: int, wanted: Indices) -> None:
        self.owned, self.wanted = owned, len(wanted)
        starts = np.cumsum([0, *comm.allgather(owned)])
        owners = np.searchsorted(starts, wanted, side="right") - 1
        self._forest = PETSc.SF().create(comm)
        remote = np.column_stack([owners, wanted - starts[owners]]).astype(PETSc.IntType)
        self._forest.setGraph(owned, None, remote)

    def pull(self, rows: Array, out: Array | None = None) -> Array:
        """The wanted rows."""
        out = np.empty((self.wanted, *rows.shape[1:])) if out is None else out
        arguments = (_row_type(int(np.prod(rows.shape[1:]))), rows, out, MPI.REPLACE)
        self._forest.bcastBegin(*arguments)
        self._forest.bcastEnd(*arguments)
        return out

    def push(self, values: Array, combine: MPI.Op = MPI.SUM) -> Array:
        """For each owned row, zero combined with the values of all who want it."""
        out = np.zeros(self.owned)
        arguments = (MPI.DOUBLE, np.ascontiguousarray(values), out, combine)
        self._forest.reduceBegin(*arguments)
        self._forest.reduceEnd(*arguments)
        return out
