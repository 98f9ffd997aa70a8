"""A density with linear elements, made from a fine cloud of weighted grains."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.model.measures import Cloud
from rhoflow.model.transfer import deposit

_SHARPENINGS = 3
_PILE = 3.0  # what exceeds so many times a neighbour's value is left on its node


def graded_axis(cloud: Cloud, axis: int, ends: Array, resolution: float, least: float) -> Array:
    """Cells are halved until each blurs the mass in it about as little as any other. Then some
    `resolution` cells span a standard deviation, which is taken as at least `least`."""
    along = cloud.points[:, axis].clip(*ends)
    variance = cloud.weights @ (along - cloud.weights @ along) ** 2 + least**2
    order, edges = along.argsort(), np.linspace(ends[0], ends[1], 1 + round(1.5 * resolution))
    along, below = along[order], np.r_[0, cloud.weights[order].cumsum()]
    while True:
        masses = np.diff(below[np.r_[0, along.searchsorted(edges[1:-1]), len(along)]])
        (wide,) = np.nonzero(masses * np.diff(edges) ** 2 > variance / resolution**3)
        if not len(wide):
            return edges
        edges = np.insert(edges, wide + 1, (edges[wide] + edges[wide + 1]) / 2)


def even_axis(cloud: Cloud, axis: int, ends: Array, resolution: float, graininess: float) -> Array:
    """Equal cells wherever smoothing may take the mass, so that it acts alike everywhere."""
    along = cloud.points[:, axis]
    span = np.quantile(along, [1e-5, 1 - 1e-5], weights=cloud.weights, method="inverted_cdf")
    span = (span + 4 * graininess * np.array([-1, 1])).clip(*ends)
    return np.union1d(ends, np.linspace(span[0], span[1], round(6 * resolution)))


def projected(cloud: Cloud, mesh: CellMesh, graininess: float) -> Array:
    """Nodal values of unit mass, near the cloud's L² projection but never negative.

    Sharing each grain among its cell's nodes blurs it. Richardson and Lucy's iteration takes that
    back where the density is smooth. Detail finer than the `graininess` is smoothed away first.
    """
    local = (1 + np.eye(mesh.dim + 1)) / (mesh.dim + 1) / (mesh.dim + 2)
    if isinstance(mesh, GridMesh):
        local = (1 + (mesh.corners[:, None] == mesh.corners)).prod(axis=2) / 6**mesh.dim

    shared = deposit(cloud, mesh)
    widths = mesh.nodal_volumes ** (1 / mesh.dim)
    smoothings = min(int(3 * (graininess / ((mesh.nodal_volumes * shared) @ widths)) ** 2), 100)

    def blurred(values: Array, times: int = 1 + smoothings) -> Array:
        for _ in range(times):
            loads = mesh.volumes[:, None] * (values[mesh.cells] @ local)
            sums = np.bincount(mesh.cells.ravel(), loads.ravel(), mesh.node_count)
            values = mesh.joined(sums / mesh.nodal_volumes)
        return values

    shared = blurred(shared, smoothings)
    smooth = shared.copy()
    np.minimum.at(smooth, mesh.cells, _PILE * shared[mesh.cells].min(axis=1, keepdims=True))
    values = smooth = mesh.joined(smooth)
    for _ in range(_SHARPENINGS):
        values = values * blurred(smooth / (blurred(values) + 1e-300))
    values = values + (shared - smooth).clip(0)
    return values / (mesh.nodal_volumes @ values)
