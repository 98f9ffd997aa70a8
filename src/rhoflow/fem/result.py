"""A solution that is still spread over the ranks that computed it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, time_index
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.graph import Space
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.solution import Solution


@dataclass(repr=False, eq=False)
class DistributedSolution(Solution):
    """Every method is collective."""

    _evolution: Evolution
    _coarser: Evolution | None  # the run that its errors were estimated against
    _function_space: Callable[[], Any] = field(default_factory=lambda: lambda: None, init=False)

    @property
    def space(self) -> Space:
        return self._evolution.space

    @property
    def was_stopped(self) -> bool:
        """Whether a callback ended the run."""
        return self._evolution.ending == "stopped"

    @cached_property
    def mesh(self) -> CellMesh:
        return self.space.plan.build()

    def block(self, index: int) -> Array:
        """This rank's `block_bounds` share of the density at `times[index]`."""
        return self._evolution.block(index)

    def _values(self, index: int) -> Array:
        return np.concatenate(self.space.comm.allgather(self.block(index)))

    def function(self, t: float | None = None) -> Any:
        """The density at a saved time as a DOLFINx Function, which stays distributed."""
        from rhoflow.fem.space.functions import as_function, function_space

        # Each DOLFINx mesh takes some of MPI's few communicators, so only its functions keep it.
        comm, space = self.space.comm, self._function_space()
        if comm.allreduce(space is None):
            space = function_space(comm, self.mesh if comm.rank == 0 else None)
            self._function_space = weakref.ref(space)
        return as_function(space, self.block(time_index(self.times, t)))

    def drift_potential(self, t: float | None = None) -> Array:
        """δF/δρ without the entropy's part, at the nodes of `mesh`."""
        density = self._evolution.density(time_index(self.times, t))
        block = self.space.to_block(self._evolution.energy.potential(density))
        return np.concatenate(self.space.comm.allgather(block))
