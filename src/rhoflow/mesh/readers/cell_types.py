"""From meshio's names for cells to blocks that know where their nodes lie."""

import string
from collections import defaultdict
from collections.abc import Iterable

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


def top_blocks(named_cells: Iterable[tuple[str, Indices]]) -> list[CellBlock]:
    """The cells of the highest dimension. The others only mark boundaries."""
    runs, shapes = defaultdict(list), {}
    for name, nodes in named_cells:
        if name != "vertex" and len(nodes):
            shapes[name] = SHAPES[name.rstrip(string.digits)]
            runs[name].append(nodes)
    if not runs:
        raise InputError("it has no cells")
    dim = max(shape.dim for shape in shapes.values())
    return [
        CellBlock(shape, np.concatenate(runs[name]).astype(np.int64), _places(name, shape))
        for name, shape in shapes.items()
        if shape.dim == dim
    ]


def _places(name: str, shape: Shape) -> Array:
    if name != shape.name and name not in _MIDPOINTS:
        return _gmsh_places(name, shape)
    groups = digit_groups(_MIDPOINTS.get(name, ""))
    return np.vstack([shape.corners, *(shape.corners[group].mean(axis=0) for group in groups)])


def _gmsh_places(name: str, shape: Shape) -> Array:
    if shape.name == "wedge" and name != "wedge18":  # Gmsh aborts the process on these
        raise InputError("prisms of order above 2 are not supported")
    import gmsh
    from meshio.gmsh import meshio_to_gmsh_type

    is_users_session = gmsh.isInitialized()
    if not is_users_session:
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    places = gmsh.model.mesh.getElementProperties(meshio_to_gmsh_type[name])[4]
    if not is_users_session:
        gmsh.finalize()
    affine = np.pad(places.reshape(-1, shape.dim), ((0, 0), (0, 1)), constant_values=1)
    return affine @ np.linalg.lstsq(affine[: len(shape.corners)], shape.corners)[0]
