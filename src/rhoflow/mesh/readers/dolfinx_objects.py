"""Meshes and functions that users made with DOLFINx. Reading one is collective."""

import sys
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import SHAPES, CellBlock, lagrange_element


def is_dolfinx(value: Any, module: str, kind: str) -> bool:
    """Whether `value` is a `dolfinx.module.kind`, without importing DOLFINx to find out."""
    return isinstance(value, getattr(sys.modules.get(f"dolfinx.{module}"), kind, ()))


def read_dolfinx_mesh(mesh: Any) -> tuple[Array, list[CellBlock]]:
    """The whole mesh on every rank, with nodes and cells in the order they were given in."""
    geometry, owned = mesh.geometry, _count_owned_cells(mesh)
    if len(geometry.cmaps) > 1:
        raise InputError("it has several cell types; give such a mesh as a .msh or XDMF file")
    numbers = np.asarray(geometry.input_global_indices, np.int64)
    cells = _gather_cells(mesh, numbers[geometry.dofmaps[0][:owned]])
    degree, variant = geometry.cmaps[0].degree, geometry.cmaps[0].variant
    places = lagrange_element(mesh.topology.cell_name(), degree, variant).points
    return _gather(mesh, numbers, geometry.x).astype(float), [_block(mesh, cells, places)]


def read_dolfinx_function(function: Any) -> tuple[Array, CellBlock]:
    """Rows of coordinates and a value, and cells that share no rows, since functions may jump."""
    import ufl
    from dolfinx.fem import Expression

    mesh = function.function_space.mesh
    if function.ufl_shape or function.x.array.dtype.kind != "f":
        raise InputError("it must be a real scalar function")
    function.x.scatter_forward()
    degree = max(function.ufl_element().embedded_superdegree, mesh.geometry.cmaps[0].degree)
    places = lagrange_element(mesh.topology.cell_name(), degree).points
    row = ufl.as_vector([*ufl.SpatialCoordinate(mesh), function])
    cells = np.arange(_count_owned_cells(mesh), dtype=np.int32)
    rows = Expression(row, places, dtype=function.dtype).eval(mesh, cells)
    rows = _gather_cells(mesh, rows).reshape(-1, len(row)).astype(float)
    return rows, _block(mesh, np.arange(len(rows)).reshape(-1, len(places)), places)


def _count_owned_cells(mesh: Any) -> int:
    return mesh.topology.index_map(mesh.topology.dim).size_local


def _block(mesh: Any, cells: Indices, places: Array) -> CellBlock:
    name = mesh.topology.cell_name()
    shape = next(shape for shape in SHAPES.values() if shape.basix_name == name)
    corners = np.abs(places - shape.corners[:, None]).sum(axis=2).argmin(axis=1)
    order = np.r_[corners, len(corners) : len(places)]
    return CellBlock(shape, cells[:, order], places[order])


def _gather_cells(mesh: Any, rows: np.ndarray) -> np.ndarray:
    return _gather(mesh, mesh.topology.original_cell_index[: len(rows)], rows)


def _gather(mesh: Any, numbers: Any, rows: np.ndarray) -> np.ndarray:
    numbers, rows = (np.concatenate(mesh.comm.allgather(part)) for part in (numbers, rows))
    whole = np.zeros((numbers.max() + 1, *rows.shape[1:]), rows.dtype)
    whole[numbers] = rows
    return whole
