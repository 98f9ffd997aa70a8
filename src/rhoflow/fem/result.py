"""A solution that is still spread over the ranks that computed it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, time_index
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.spectral import SpectralMesh
from rhoflow.model.measures import Density
from rhoflow.model.solution import Solution


@dataclass(repr=False, eq=False)
class DistributedSolution(Solution):
    """Every method is collective."""

    run: Evolution
    coarser_run: Evolution | None  # the one that its errors were estimated against
    _function_space: Callable[[], Any] = field(default_factory=lambda: lambda: None, init=False)

    @property
    def space(self) -> Space:
        return self.run.space

    @property
    def was_stopped(self) -> bool:
        """Whether a callback ended the run."""
        return self.run.ending == "stopped"

    @cached_property
    def mesh(self) -> CellMesh:
        return self.space.plan.build()

    @property
    def compared_count(self) -> int:
        """Of the times that the coarser run has saved too."""
        if not self.coarser_run:
            return 0
        return len(np.intersect1d(self.times, self.coarser_run.columns()["t"]))

    @cached_property
    def _coarser_mesh(self) -> CellMesh:
        assert self.coarser_run
        return self.coarser_run.space.plan.build()

    def _joined(self, block: Array) -> Array:
        return np.concatenate(self.space.comm.allgather(block))

    def _values(self, index: int) -> Array:
        return self._joined(self.run.block(index))

    def _coarser_density(self, index: int) -> Callable[[], Density] | None:
        if not self.coarser_run or index >= self.compared_count:
            return None
        try:
            values = self._joined(self.coarser_run.block(index))
        except KeyError:  # the checkpoints of format 1 did not keep it
            return None
        return partial(Density.on_mesh, self._coarser_mesh, values)

    def function(self, t: float | None = None) -> Any:
        """The density at a saved time as a DOLFINx Function, which stays distributed."""
        from rhoflow.fem.space.functions import as_function, function_space

        # Each DOLFINx mesh takes some of MPI's few communicators, so only its functions keep it.
        comm, space = self.space.comm, self._function_space()
        blocks = comm.gather(self.run.block(time_index(self.times, t)))
        mesh = self.mesh if blocks else None
        if comm.allreduce(space is None):
            space = function_space(comm, mesh)
            self._function_space = weakref.ref(space)
        return as_function(space, mesh, np.concatenate(blocks or [[]]))

    def drift_potential(self, t: float | None = None) -> Array:
        """δF/δρ without the entropy's part, at the nodes of `mesh`."""
        return self._joined(self.space.to_block(self._potential(t)))

    def drift_gradient(self, t: float | None = None) -> Array:
        """(nodes, d): the gradient of `drift_potential`, to the order of the elements."""
        space = self.space
        if isinstance(self.mesh, SpectralMesh):
            return self.mesh.gradients(self.drift_potential(t))
        rows = NodalGradient(space.graph, space.points)(self._potential(t))
        return np.column_stack([self._joined(space.to_block(row)) for row in rows])

    def _potential(self, t: float | None) -> Array:
        return self.run.potential(time_index(self.times, t))
