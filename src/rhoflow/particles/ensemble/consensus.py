"""How ranks that work on their own learn that one of them has given up."""

import time

import numpy as np
from mpi4py import MPI


class Consensus:
    """Rounds of a non-blocking vote. They end when any rank halts, or when all have finished."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._vote(halts=False, works=True)

    def _vote(self, *, halts: bool, works: bool) -> None:
        self._votes = np.array([halts, works], np.int32)
        self._round = self._comm.Iallreduce(MPI.IN_PLACE, self._votes, MPI.MAX)

    def is_halted(self) -> bool:
        """Whether another rank is known to have halted. Never waits."""
        if not self._round.Test():
            return False
        if self._votes[0]:
            return True
        self._vote(halts=False, works=True)
        return False

    def leave(self, *, halts: bool) -> bool:
        """Collective: wait for the other ranks, and return whether any rank halted."""
        while True:
            while not self._round.Test():
                time.sleep(0.001)  # a blocking wait would spin on a core that others may need
            if self._votes[0] or not self._votes[1]:
                return bool(self._votes[0])
            self._vote(halts=halts, works=False)
