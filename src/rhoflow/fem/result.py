"""A solution that is still spread over the ranks that computed it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, time_index
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.gradients import NodalGradient
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import Plan
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.recent import RecentMeshes
from rhoflow.mesh.spectral import SpectralMesh
from rhoflow.model.measures import Density
from rhoflow.model.solution import Solution


def _built(meshes: RecentMeshes, plan: Plan) -> CellMesh:
    """A plan may keep the mesh that it builds, and a run keeps its plans. So a copy builds it."""
    return meshes.get(plan.fingerprint, copy.copy(plan).build)


@dataclass
class _UnbuiltDensity:
    meshes: RecentMeshes
    plan: Plan
    values: Array

    def __call__(self) -> Density:
        return Density.on_mesh(_built(self.meshes, self.plan), self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan cannot be pickled."""
        return partial, (Density.on_mesh, _built(self.meshes, self.plan), self.values)


@dataclass(repr=False, eq=False)
class DistributedSolution(Solution):
    """Every method but `mesh_at` is collective."""

    run: Evolution
    coarser_run: Evolution | None  # the one that its errors were estimated against
    _meshes: RecentMeshes = field(default_factory=RecentMeshes, init=False)
    _coarser_meshes: RecentMeshes = field(default_factory=RecentMeshes, init=False)
    # Each DOLFINx mesh takes some of MPI's few communicators, so only its functions keep it.
    _function_spaces: WeakValueDictionary[str, Any] = field(
        default_factory=WeakValueDictionary, init=False
    )

    @property
    def comm(self) -> MPI.Intracomm:
        return self.run.job.comm

    @property
    def space(self) -> Space:
        """That of the last saved time."""
        return self.run.space_at(len(self.times) - 1)

    @property
    def was_stopped(self) -> bool:
        """Whether a callback ended the run."""
        return self.run.ending == "stopped"

    @cached_property
    def compared_count(self) -> int:
        """Of the times that the coarser run has saved too."""
        if not self.coarser_run:
            return 0
        return len(np.intersect1d(self.times, self.coarser_run.columns()["t"]))

    def _joined(self, block: Array) -> Array:
        return np.concatenate(self.comm.allgather(block))

    def _mesh(self, index: int) -> CellMesh:
        return _built(self._meshes, self.run.plan_at(index))

    def _values(self, index: int) -> Array:
        return self._joined(self.run.block(index))

    def _coarser_density(self, index: int) -> Callable[[], Density] | None:
        if not self.coarser_run or index >= self.compared_count:
            return None
        try:
            values = self._joined(self.coarser_run.block(index))
        except KeyError:  # the checkpoints of format 1 did not keep it
            return None
        return _UnbuiltDensity(self._coarser_meshes, self.coarser_run.plan_at(index), values)

    def function(self, t: float | None = None) -> Any:
        """The density at a saved time as a DOLFINx Function, which stays distributed."""
        from rhoflow.fem.space.functions import as_function, function_space

        index = time_index(self.times, t)
        name, blocks = self.run.plan_at(index).fingerprint, self.comm.gather(self.run.block(index))
        mesh, space = self._mesh(index) if blocks else None, self._function_spaces.get(name)
        if self.comm.allreduce(space is None):
            space = self._function_spaces[name] = function_space(self.comm, mesh)
        return as_function(space, mesh, np.concatenate(blocks or [[]]))

    def drift_potential(self, t: float | None = None) -> Array:
        """δF/δρ without the entropy's part, at the nodes of `mesh_at(t)`."""
        index = time_index(self.times, t)
        return self._joined(self.run.space_at(index).to_block(self.run.potential(index)))

    def drift_gradient(self, t: float | None = None) -> Array:
        """(nodes, d): the gradient of `drift_potential`, to the order of the elements."""
        index = time_index(self.times, t)
        if isinstance(mesh := self._mesh(index), SpectralMesh):
            return mesh.gradients(self.drift_potential(t))
        if self.run.nodes_move and mesh.dim == 1:  # a plain mean of slopes needs even cells
            return np.gradient(self.drift_potential(t), mesh.points[:, 0])[:, None]
        space = self.run.space_at(index)
        rows = NodalGradient(space.graph, space.points)(self.run.potential(index))
        return np.column_stack([self._joined(space.to_block(row)) for row in rows])
