"""Meshes and functions that users made with DOLFINx. Reading one is collective."""

import sys
from typing import Any

import numpy as np

from rhoflow.errors import InputError
from rhoflow.model.cell_shapes import SHAPES, CellBlock
from rhoflow.model.checks import Array

_SHAPE_NAMES = {
    "interval": "line",
    "quadrilateral": "quad",
    "tetrahedron": "tetra",
    "prism": "wedge",
}


def is_dolfinx(value: Any, module: str, kind: str) -> bool:
    """Whether `value` is a `dolfinx.module.kind`, without importing DOLFINx to find out."""
    return isinstance(value, getattr(sys.modules.get(f"dolfinx.{module}"), kind, ()))


def read_dolfinx_mesh(mesh: Any) -> tuple[Array, list[CellBlock]]:
    """The whole mesh on every rank, with nodes and cells in the order they were given in."""
    geometry, topology = mesh.geometry, mesh.topology
    owned = topology.index_map(topology.dim).size_local
    numbers = np.asarray(geometry.input_global_indices, np.int64)
    cells = _gather(
        mesh, topology.original_cell_index[:owned], numbers[geometry.dofmaps[0][:owned]]
    )
    shape = SHAPES[_SHAPE_NAMES.get(topology.cell_name(), topology.cell_name())]
    places = _node_places(mesh)
    corners = np.abs(places - shape.corners[:, None]).sum(axis=2).argmin(axis=1)
    order = np.r_[corners, len(corners) : len(places)]
    points = _gather(mesh, numbers, geometry.x).astype(float)
    return points, [CellBlock(shape, cells[:, order], places[order])]


def read_dolfinx_function(function: Any, name: str) -> Array:
    """The function's values at the nodes of its mesh, in the order of `read_dolfinx_mesh`."""
    from dolfinx.fem import Expression

    mesh = function.function_space.mesh
    if function.ufl_shape:
        raise InputError(f"{name} must be a scalar function, not one of shape {function.ufl_shape}")
    function.x.scatter_forward()
    owned = mesh.topology.index_map(mesh.topology.dim).size_local
    nodes = np.asarray(mesh.geometry.input_global_indices)[mesh.geometry.dofmaps[0][:owned]]
    expression = Expression(function, _node_places(mesh), dtype=function.dtype)
    values = expression.eval(mesh, np.arange(owned, dtype=np.int32))
    nodes, values = (np.concatenate(mesh.comm.allgather(part.ravel())) for part in (nodes, values))
    # The mean over a node's cells, for functions that jump between them.
    return np.bincount(nodes, values) / np.bincount(nodes).clip(1)


def _node_places(mesh: Any) -> Array:
    import basix

    if len(mesh.geometry.cmaps) > 1:
        raise InputError("it has several cell types; give such a mesh as a .msh or XDMF file")
    chart = mesh.geometry.cmaps[0]
    return basix.create_element(
        basix.ElementFamily.P, mesh.basix_cell(), chart.degree, basix.LagrangeVariant(chart.variant)
    ).points


def _gather(mesh: Any, numbers: Any, rows: np.ndarray) -> np.ndarray:
    numbers, rows = (np.concatenate(mesh.comm.allgather(part)) for part in (numbers, rows))
    whole = np.zeros((numbers.max() + 1, rows.shape[1]), rows.dtype)
    whole[numbers] = rows
    return whole
