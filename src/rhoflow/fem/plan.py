"""The recipe for one mesh of a domain."""

import math
from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.ball import Ball
from rhoflow.domains.domain import Domain
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh

# A box's graded wall draws nodes with density 1 + PULL · length / (distance + layer width).
_PULL = 1 / 7
_SKIN = 0.3  # the part of a graded ball's radius that is stacked in thin shells


@dataclass(frozen=True)
class MeshPlan:
    """Graded meshes follow a smooth map that refinement leaves unchanged, so that their errors
    can be extrapolated."""

    domain: Domain
    h: float | None = None
    subdivisions: int = 1
    layers: Array | None = None  # the layer's width at each wall (low, high for each axis), or inf

    @property
    def nodes(self) -> float:
        nodes = self.domain.count_nodes(self.h, self.subdivisions)
        return nodes * (1 + self.domain.dim * self._skin_shells / (2 * self.subdivisions))

    @property
    def _skin_shells(self) -> int:
        if self.layers is None or not isinstance(self.domain, Ball) or self.domain.dim == 1:
            return 0
        growth = math.log1p(_SKIN * self.domain.radius / self.layers[0])
        return self.subdivisions * math.ceil(growth / 3)

    def build(self) -> CellMesh:
        mesh = self.domain.mesh(self.h, self.subdivisions)
        if self.layers is not None and isinstance(mesh, GridMesh):
            return GridMesh(list(map(_graded, mesh.axes, self.layers.reshape(-1, 2))))
        if self.layers is not None and isinstance(mesh, SimplexMesh) and self._skin_shells:
            return _with_skin(self.domain, mesh, self.layers[0], self._skin_shells)
        return mesh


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


def _with_skin(ball: Domain, mesh: SimplexMesh, layer: float, count: int) -> SimplexMesh:
    """The ball's mesh shrunk, under a stack of prisms. Squeezing its own shells would instead
    give obtuse cells."""
    width = 2 * layer / ball.extents[0]
    radii = 1 - width * np.expm1(np.linspace(1, 0, count + 1) * np.log1p(_SKIN / width))
    rim, facets = np.unique(mesh.boundary[0], return_inverse=True)
    offsets = mesh.points - ball.centroid
    points = np.vstack([radii[0] * offsets, np.kron(radii[1:, None], offsets[rim])])
    shells = np.vstack([rim, np.arange(mesh.node_count, len(points)).reshape(count, -1)])
    below, above = shells[:-1, facets], shells[1:, facets]
    stairs = [
        np.concatenate([below[..., k:], above[..., : k + 1]], axis=-1) for k in range(mesh.dim)
    ]
    cells = np.vstack([mesh.cells, np.reshape(stairs, (-1, mesh.dim + 1))])
    skinned = SimplexMesh(ball.centroid + points, cells)
    skinned.volumes *= ball.measure / skinned.volumes.sum()
    return skinned
