"""A solution that is still spread over the ranks that computed it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, time_index
from rhoflow.fem.evolution import Evolution
from rhoflow.fem.space import Space
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.solution import Solution


@dataclass(repr=False, eq=False)
class DistributedSolution(Solution):
    """Every method is collective."""

    _evolution: Evolution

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
        return self.space.to_block(self._evolution.density(index))

    def _values(self, index: int) -> Array:
        return np.concatenate(self.space.comm.allgather(self.block(index)))

    def function(self, t: float | None = None) -> Any:
        """The density at a saved time as a DOLFINx Function, which stays distributed."""
        return self.space.function(self._evolution.density(time_index(self.times, t)))

    def drift_potential(self, t: float | None = None) -> Array:
        """δF/δρ without the entropy's part, at the nodes of `mesh`."""
        density = self._evolution.density(time_index(self.times, t))
        block = self.space.to_block(self._evolution.energy.potential(density))
        return np.concatenate(self.space.comm.allgather(block))
