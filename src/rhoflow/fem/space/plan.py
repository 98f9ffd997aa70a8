"""The recipe for one mesh of a domain."""

import copy
import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.domains.size import BYTES_PER_NODE
from rhoflow.mesh.blocks import Blocks
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import SpectralMesh

# A box's graded wall draws nodes with density 1 + PULL · length / (distance + layer width).
_PULL = 1 / 7


@dataclass(frozen=True)
class MeshPlan:
    """Linear elements. Graded meshes follow a smooth map that refinement leaves unchanged, so
    that their errors can be extrapolated."""

    domain: Domain
    h: float | None = None
    subdivisions: int = 1
    layers: Array | None = None  # the layer's width at each wall (low, high for each axis), or inf
    ceiling: float = np.inf

    degree = 1

    @property
    def nodes(self) -> float:
        return self.domain.count_nodes(self.h, self.subdivisions)

    @property
    def bytes_per_node(self) -> float:
        return BYTES_PER_NODE[self.domain.dim]

    @property
    def fingerprint(self) -> str:
        return _digest(self.subdivisions, () if self.layers is None else self.layers)

    def build(self) -> CellMesh:
        mesh = self.domain.mesh(self.h, self.subdivisions)
        if self.layers is not None and isinstance(mesh, GridMesh):
            mesh = GridMesh(list(map(_graded, mesh.axes, self.layers.reshape(-1, 2))), mesh.periods)
        if self.ceiling < np.inf:  # a mesh file keeps its own mesh, for other flows too
            mesh = copy.copy(mesh)
            mesh.ceiling = self.ceiling
        return mesh


@dataclass(frozen=True)
class SpectralPlan:
    """High-order elements, cut from the domain's `blocks`."""

    domain: Domain
    blocks: Blocks
    cuts: Array
    degree: int
    ceiling: float = np.inf

    subdivisions = 1

    @property
    def bytes_per_node(self) -> float:
        return BYTES_PER_NODE[self.domain.dim]

    @property
    def nodes(self) -> float:
        return self.blocks.count_nodes(self.cuts, self.degree)

    @property
    def fingerprint(self) -> str:
        return _digest(self.degree, self.cuts)

    def build(self) -> SpectralMesh:
        return self._mesh

    @cached_property
    def _mesh(self) -> SpectralMesh:
        mesh = self.blocks.mesh(self.cuts, self.degree)
        mesh.ceiling = self.ceiling
        return mesh


Plan = MeshPlan | SpectralPlan


def _digest(count: int, places: ArrayLike) -> str:
    """A short name that tells one job's meshes apart."""
    return hashlib.sha256(np.append(float(count), places).tobytes()).hexdigest()[:8]


def _graded(axis: Array, layers: Array) -> Array:
    if np.isinf(layers).all():
        return axis
    length = axis[-1] - axis[0]
    low_layer, high_layer = layers / length

    def nodes_before(x: Array) -> Array:
        return x + _PULL * (np.log1p(x / low_layer) - np.log1p((1 - x) / high_layer))

    first, last = nodes_before(np.array([0.0, 1.0]))
    levels = np.linspace(first, last, len(axis))[1:-1]
    x = np.full(len(levels), 0.5)
    for halvings in range(2, 50):
        x += np.sign(levels - nodes_before(x)) / 2**halvings
    return np.concatenate([axis[:1], axis[0] + length * x, axis[-1:]])
