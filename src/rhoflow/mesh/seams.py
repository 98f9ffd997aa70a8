"""Unstructured meshes whose opposite sides are joined."""

import itertools
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Indices
from rhoflow.errors import InputError
from rhoflow.mesh.meshes import SimplexMesh
from rhoflow.mesh.simplices import row_keys
from rhoflow.mesh.spectral import CurvedElements

_LAYERS = 2  # of elements: the second completes the volumes and walls of the first one's nodes


def check_seams(mesh: SimplexMesh) -> None:
    facets = mesh.boundary[0]
    for axis, low, high in mesh.periods.spans:
        if np.ptp(mesh.points[mesh.cells, axis], axis=1).max() > 0.499 * (high - low):
            raise InputError(
                f"it is periodic along {'xyz'[axis]}, so its cells must be narrower than half of it"
            )
    seam = facets[mesh.is_seam(facets)]
    keys = row_keys(np.sort(mesh.originals(seam), axis=1))
    if (np.unique(keys, return_counts=True)[1] != 2).any():
        raise InputError(
            "it is periodic, but the triangles on opposite sides differ; mesh it with tetrahedra"
        )


class Unrolled(NamedTuple):
    """A mesh that goes on beyond its seams. Its own nodes and elements come first."""

    mesh: SimplexMesh
    originals: Indices  # of each node
    sources: Indices  # of each element


def unrolled(mesh: SimplexMesh) -> Unrolled:
    """Each node is named by its original and by how many periods it lies from that."""
    nodes, sources = np.arange(mesh.node_count), np.arange(len(mesh.elements))
    if not mesh.periods:
        return Unrolled(mesh, nodes, sources)
    originals, lengths = mesh.originals(nodes), mesh.periods.lengths(mesh.dim)
    (axes,) = np.nonzero(lengths)
    steps = np.diag(lengths)[axes]
    shape = (mesh.node_count, *[2 * _LAYERS + 2] * len(axes))
    turns = np.rint((mesh.points - mesh.points[originals])[:, axes] / lengths[axes]).astype(int)
    names = np.ravel_multi_index((originals, *(turns + _LAYERS).T), shape)

    is_near = np.isin(originals, originals[originals != nodes])
    for _ in range(_LAYERS):
        (near,) = np.nonzero(is_near[originals[mesh.elements]].any(axis=1))
        is_near[originals[mesh.elements[near]]] = True
    shifts = np.array(
        [*filter(any, itertools.product(range(-_LAYERS, _LAYERS + 1), repeat=len(axes)))]
    )
    reached, rows, copies = names[originals == nodes], [sources], [names[mesh.elements]]
    for _ in range(_LAYERS):
        del rows[1:], copies[1:]
        for offset in shifts @ shape[-1] ** np.arange(len(axes))[::-1]:
            moved = copies[0][near] + offset
            touches = np.isin(moved, reached).any(axis=1)
            rows.append(near[touches])
            copies.append(moved[touches])
        reached = np.unique(np.concatenate(copies))

    names = np.concatenate([names, np.setdiff1d(reached, names)])
    order, sources = names.argsort(), np.concatenate(rows)
    elements = order[np.searchsorted(names, np.concatenate(copies), sorter=order)]
    originals, *places = np.unravel_index(names, shape)
    points = mesh.points[originals] + (np.column_stack(places) - _LAYERS) @ steps
    if isinstance(mesh, CurvedElements):
        return Unrolled(CurvedElements(points, elements, mesh.degree), originals, sources)
    return Unrolled(SimplexMesh(points, elements, mesh.volumes[sources]), originals, sources)
