"""The recipe for one mesh of a domain."""

import copy
import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.core.checks import Array, Indices
from rhoflow.core.journal import State
from rhoflow.domains.domain import Domain
from rhoflow.domains.size import BYTES_PER_NODE
from rhoflow.mesh.blocks import Blocks
from rhoflow.mesh.forest import Forest
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import SpectralMesh


@dataclass(frozen=True)
class MeshPlan:
    """Linear elements."""

    domain: Domain
    h: float | None = None
    subdivisions: int = 1
    ceiling: float = np.inf

    degree = 1
    is_local = False

    @property
    def nodes(self) -> float:
        return self.domain.count_nodes(self.h, self.subdivisions)

    @property
    def bytes_per_node(self) -> float:
        return BYTES_PER_NODE[self.domain.dim]

    @property
    def fingerprint(self) -> str:
        return _digest(self.subdivisions, ())

    def build(self) -> CellMesh:
        mesh = self.domain.mesh(self.h, self.subdivisions)
        if self.ceiling < np.inf:  # a mesh file keeps its own mesh, for other flows too
            mesh = copy.copy(mesh)
            mesh.ceiling = self.ceiling
        return mesh


@dataclass(frozen=True)
class GridPlan(MeshPlan):
    """Linear elements between given points along each axis of a box."""

    axes: list[Array] = field(kw_only=True)

    @property
    def nodes(self) -> float:
        return math.prod(map(len, self.axes))

    @property
    def fingerprint(self) -> str:
        return _digest(1, np.concatenate(self.axes))

    def build(self) -> CellMesh:
        return GridMesh(self.axes, self.domain.periods)


@dataclass(frozen=True)
class SpectralPlan:
    """High-order elements, cut from the domain's `blocks`, and halved down to any `leaves`."""

    domain: Domain
    blocks: Blocks
    cuts: Array
    degree: int
    ceiling: float = np.inf
    keeps_widths: bool = False  # whether no finer plan may have wider elements
    leaves: Indices | None = None  # of a `Forest`

    subdivisions = 1

    @property
    def is_local(self) -> bool:
        return self.leaves is not None

    @cached_property
    def forest(self) -> Forest:
        if self.leaves is None:
            return Forest.of_roots(self.blocks, self.cuts)
        return Forest(self.blocks, self.cuts, self.leaves)

    @property
    def bytes_per_node(self) -> float:
        return BYTES_PER_NODE[self.domain.dim]

    @property
    def nodes(self) -> float:
        if self.leaves is not None:
            return float(len(self.leaves) * self.degree**self.domain.dim)
        return self.blocks.count_nodes(self.cuts, self.degree)

    @cached_property
    def fingerprint(self) -> str:
        return _digest(
            self.degree, np.append(self.cuts, () if self.leaves is None else self.leaves)
        )

    def arrays(self, name: str) -> State:
        """What a checkpoint keeps of it."""
        leaves = {} if self.leaves is None else {f"{name}leaves": self.leaves}
        return {f"{name}cuts": self.cuts} | leaves

    def with_arrays(self, name: str, kept: State) -> "SpectralPlan":
        return replace(self, cuts=kept[f"{name}cuts"], leaves=kept.get(f"{name}leaves"))

    def build(self) -> SpectralMesh:
        return self._mesh

    @cached_property
    def _mesh(self) -> SpectralMesh:
        is_whole = self.leaves is None
        mesh = (
            self.blocks.mesh(self.cuts, self.degree) if is_whole else self.forest.mesh(self.degree)
        )
        mesh.ceiling = self.ceiling
        return mesh


Plan = MeshPlan | SpectralPlan


def _digest(count: int, places: ArrayLike) -> str:
    """A short name that tells one job's meshes apart."""
    return hashlib.sha256(np.append(float(count), places).tobytes()).hexdigest()[:16]
