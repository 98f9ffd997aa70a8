"""From meshio's names for cells to blocks that know where their nodes lie."""

import string
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import SHAPES, CellBlock, Shape, digit_groups

_HEXAHEDRON_EDGES = "01 12 23 30 45 56 67 74 04 15 26 37"
# The corners that each further node lies amid, in VTK's order. meshio keeps Gmsh's for other types.
_MIDPOINTS = {
    "line3": "01",
    "triangle6": "01 12 20",
    "quad8": "01 12 23 30",
    "quad9": "01 12 23 30 0123",
    "tetra10": "01 12 20 03 13 23",
    "hexahedron20": _HEXAHEDRON_EDGES,
    "hexahedron27": _HEXAHEDRON_EDGES + " 0374 1265 0154 3267 0123 4567 01234567",
    "wedge15": "01 12 20 34 45 53 03 14 25",
}
# The edges and faces of each shape, in the order in which Gmsh lists the nodes inside them.
_GMSH_PARTS = {
    "line": "01",
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tetra": "01 12 20 30 32 31 021 013 032 312",
    "hexahedron": "01 03 04 12 15 23 26 37 45 47 56 67 0321 0154 0473 1265 2376 4567",
    "wedge": "01 02 03 12 14 25 34 35 45 0143 0352 1254",  # these two only for order 2
    "pyramid": "01 03 04 12 14 23 24 34 0321",
}
# A cell's inner nodes form a cell of its own shape, of an order that is lower by this much.
_INNER_LOSS = {"triangle": 3, "quad": 2, "tetra": 4, "hexahedron": 2}
_VTK_LAGRANGE = {
    "VTK_LAGRANGE_CURVE": "line",
    "VTK_LAGRANGE_TRIANGLE": "triangle",
    "VTK_LAGRANGE_QUADRILATERAL": "quad",
    "VTK_LAGRANGE_TETRAHEDRON": "tetra",
    "VTK_LAGRANGE_HEXAHEDRON": "hexahedron",
    "VTK_LAGRANGE_WEDGE": "wedge",
    "VTK_LAGRANGE_PYRAMID": "pyramid",
}


def top_blocks(
    named_cells: Iterable[tuple[str, Indices]], is_from_gmsh: bool = False
) -> list[CellBlock]:
    """The cells of the highest dimension. The others only mark boundaries."""
    runs = defaultdict(list)
    for shape, nodes in _shaped_cells(named_cells):
        runs[shape, nodes.shape[1]].append(nodes.astype(np.int64))
    if not runs:
        raise InputError("it has no cells")
    dim = max(shape.dim for shape, _ in runs)
    return [
        CellBlock(shape, np.concatenate(nodes), _places(shape, count, is_from_gmsh))
        for (shape, count), nodes in runs.items()
        if shape.dim == dim
    ]


def _shaped_cells(named_cells: Iterable[tuple[str, Indices]]) -> Iterator[tuple[Shape, Indices]]:
    for name, nodes in named_cells:
        kind = _VTK_LAGRANGE.get(name, name.rstrip(string.digits))
        if kind == "vertex" or not len(nodes):
            continue
        if kind in SHAPES:
            yield SHAPES[kind], nodes
        elif kind != "polygon":
            raise InputError(f"its cells of type {name} are not supported")
        elif nodes.shape[1] == 4:
            yield SHAPES["quad"], nodes
        else:
            fan = [[0, k, k + 1] for k in range(1, nodes.shape[1] - 1)]
            yield SHAPES["triangle"], nodes[:, fan].reshape(-1, 3)


def _places(shape: Shape, count: int, is_from_gmsh: bool) -> Array:
    name = f"{shape.name}{count}"
    if count == len(shape.corners) or name in _MIDPOINTS:
        groups = digit_groups(_MIDPOINTS.get(name, ""))
        return np.vstack([shape.corners, *(shape.corners[group].mean(axis=0) for group in groups)])
    if is_from_gmsh:
        for order in range(2, 3 if shape.name in ("wedge", "pyramid") else 11):
            if len(places := _gmsh_places(shape.name, shape.corners, order)) == count:
                return places
    raise InputError(
        f"its {shape.name} cells with {count} nodes are not supported; save it with a lower order"
    )


def _gmsh_places(name: str, corners: Array, order: int) -> Array:
    """Corners, then the nodes inside each edge, each face, and the cell."""
    if order == 0:
        return corners.mean(axis=0, keepdims=True)
    places = [corners]
    for part in (corners[group] for group in digit_groups(_GMSH_PARTS[name])):
        if len(part) == 2:
            places.append(np.linspace(part[0], part[1], order + 1)[1:-1])
        else:
            places.append(_inner_places("triangle" if len(part) == 3 else "quad", part, order))
    return np.vstack([*places, _inner_places(name, corners, order)])


def _inner_places(name: str, corners: Array, order: int) -> Array:
    if name not in _INNER_LOSS or (inner := order - _INNER_LOSS[name]) < 0:
        return corners[:0]
    center = corners.mean(axis=0)
    return _gmsh_places(name, center + (corners - center) * inner / order, inner)
