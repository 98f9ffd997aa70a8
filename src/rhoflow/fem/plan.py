"""The recipe for one mesh of a domain."""

from dataclasses import dataclass

import numpy as np

from rhoflow.model.checks import Array
from rhoflow.model.domain import Domain
from rhoflow.model.meshes import CellMesh, GridMesh

# Each graded wall draws nodes with density 1 + PULL · length / (distance + layer width).
_PULL = 1 / 7


@dataclass(frozen=True)
class MeshPlan:
    domain: Domain
    h: float | None = None
    subdivisions: int = 1
    layers: Array | None = None  # (d, 2): the width of the layer at each wall of a box, or inf

    @property
    def nodes(self) -> float:
        return self.domain.count_nodes(self.h, self.subdivisions)

    def build(self) -> CellMesh:
        mesh = self.domain.mesh(self.h, self.subdivisions)
        if self.layers is None or not isinstance(mesh, GridMesh):
            return mesh
        return GridMesh(list(map(_graded, mesh.axes, self.layers)))


def _graded(axis: Array, layers: Array) -> Array:
    """As many points, packed towards the ends by a smooth map that refinement leaves unchanged."""
    if np.isinf(layers).all():
        return axis
    length = axis[-1] - axis[0]
    low_layer, high_layer = layers / length

    def nodes_before(x: Array) -> Array:
        return x + _PULL * (np.log1p(x / low_layer) - np.log1p((1 - x) / high_layer))

    levels = np.linspace(*nodes_before(np.array([0.0, 1.0])), len(axis))[1:-1]
    x = np.full(len(levels), 0.5)
    for halvings in range(2, 50):
        x += np.sign(levels - nodes_before(x)) / 2**halvings
    return np.concatenate([axis[:1], axis[0] + length * x, axis[-1:]])
