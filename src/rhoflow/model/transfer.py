"""Moving a density from one mesh to another."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import simplex_rule
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.model.measures import Cloud, Density

_SIMPLICES_AT_ONCE = 20_000


def deposit(cloud: Cloud, mesh: CellMesh) -> Array:
    """Values on `mesh`: each point's mass is shared by the nodes around it, keeping its mean."""
    nodes, shares, _ = mesh.locate(cloud.points)
    masses = np.bincount(nodes.ravel(), (shares * cloud.weights[:, None]).ravel(), mesh.node_count)
    return mesh.joined(masses.clip(0) / mesh.nodal_volumes)


def transfer(density: Density, mesh: CellMesh, evaluate: Callable[[Array], Array]) -> Array:
    """Values on `mesh`. High-order elements take the density's values at their nodes.

    Linear ones would stretch a pile on a wall over a whole cell. So wherever the new mesh is not
    much finer than the old, each node takes the mean around it. Mass outside moves to the wall.
    """
    if np.array_equal(mesh.points, density.points):
        return density.values
    nodal = evaluate(mesh.points)
    if mesh.degree > 1:
        return _unlifted(nodal, mesh, density)
    basis, weights = simplex_rule(mesh.dim, {1: 16, 2: 3, 3: 2}[mesh.dim])
    masses, covered, strays = np.zeros((3, mesh.node_count))
    vertices, values = density.pieces()
    for start in range(0, len(values), _SIMPLICES_AT_ONCE):
        part = slice(start, start + _SIMPLICES_AT_ONCE)
        volumes = np.outer(simplex_volumes(vertices[part]), weights).reshape(-1, 1)
        loads = volumes * (values[part] @ basis.T).reshape(-1, 1)
        nodes, shares, outside = mesh.locate((basis @ vertices[part]).reshape(-1, mesh.dim))
        is_inside = outside[:, None] < 1e-9
        for total, amounts in (
            (masses, loads * is_inside),
            (covered, volumes * is_inside),
            (strays, loads * ~is_inside),
        ):
            total += np.bincount(nodes.ravel(), (shares * amounts).ravel(), mesh.node_count)
    is_coarse = np.abs(covered / mesh.nodal_volumes - 1) < 0.2
    return mesh.joined(
        np.divide(masses, covered, out=nodal.copy(), where=is_coarse) + strays / mesh.nodal_volumes
    )


def _unlifted(values: Array, mesh: CellMesh, density: Density) -> Array:
    """Lifting a polynomial off its dips spreads its mass a little, and over many restarts that
    would add up. A smooth factor near 1 takes back what it did to the mean and the variance."""
    masses, unit = density.nodal_masses, density.spread
    if density.mesh.degree == 1 or not (unit and values.any()):
        return values
    centre = masses @ density.points / density.mass
    old, new = (
        np.column_stack([np.ones(len(at)), at, at**2])
        for at in ((points - centre) / unit for points in (density.points, mesh.points))
    )
    changes = (density.mesh.nodal_volumes * density.values - masses) @ old
    gram = new.T @ ((mesh.nodal_volumes * values)[:, None] * new)
    return values * (1 + new @ np.linalg.lstsq(gram, changes)[0]).clip(0.5, 2)
