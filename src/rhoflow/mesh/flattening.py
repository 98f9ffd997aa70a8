"""A density on the flat, linear cells between a mesh's nodes, for readers that need them."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.mesh.spectral import SpectralMesh, small_simplices

_ROUND_OFF = 1e-13


class Flattening:
    """Scales nodal values so that their linear interpolant on flat cells has the density's mass.

    Each element asks for the factor that restores its own mass, and each node takes the mean of
    its elements' factors. `is_needed` is false if all the factors are 1.
    """

    def __init__(self, mesh: CellMesh) -> None:
        self._mesh, self.is_needed = mesh, mesh.degree > 1
        if isinstance(mesh, SpectralMesh):
            self._true, self._flat = mesh.element_weights, _flat_weights(mesh)
        elif isinstance(mesh, SimplexMesh):
            flat = SimplexMesh(mesh.points, mesh.cells).volumes
            self._true, self._flat = mesh.volumes[:, None], flat[:, None]
            self.is_needed = bool(abs(flat - mesh.volumes).sum() > _ROUND_OFF * flat.sum())

    def __call__(self, values: Array) -> Array:
        if not self.is_needed:
            return values
        elements = self._mesh.elements
        true, flat = ((each * values[elements]).sum(axis=1) for each in (self._true, self._flat))
        factors = np.divide(true, flat, out=np.ones_like(true), where=flat > 0)
        weights = np.broadcast_to(self._flat, elements.shape)
        scaled = np.bincount(elements.ravel(), (weights * factors[:, None]).ravel())
        scaled = values * scaled / np.bincount(elements.ravel(), weights.ravel())
        return np.minimum(scaled, self._mesh.ceiling)


def _flat_weights(mesh: SpectralMesh) -> Array:
    """(elements, nodes): the integral of each node's hat over the element's flat cells."""
    if isinstance(mesh, GridMesh):
        places, weights = lobatto.lobatto_rule(mesh.degree)
        trapezoids = np.convolve(np.diff(places), [0.5, 0.5])
        return mesh.element_weights * lobatto.tensor(trapezoids / weights, mesh.dim)
    result = np.zeros(mesh.elements.shape)
    for simplex in small_simplices(mesh.degree, mesh.dim):
        volumes = simplex_volumes(mesh.points[mesh.elements[:, simplex]])
        result[:, simplex] += volumes[:, None] / len(simplex)
    return result
