"""XDMF files. meshio's reader refuses DOLFINx's several grids, and its own curved mixed cells."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.cell_types import top_blocks

# By code in a mixed topology: meshio's name, the number of nodes, and XDMF's names.
_TYPES = {
    1: ("vertex", 1, "polyvertex"),
    2: ("line", 2, "polyline"),
    4: ("triangle", 3, "triangle"),
    5: ("quad", 4, "quadrilateral"),
    6: ("tetra", 4, "tetrahedron"),
    7: ("pyramid", 5, "pyramid"),
    8: ("wedge", 6, "wedge"),
    9: ("hexahedron", 8, "hexahedron"),
    34: ("line3", 3, "edge_3"),
    35: ("quad9", 9, "quadrilateral_9 quad_9"),
    36: ("triangle6", 6, "triangle_6 tri_6"),
    37: ("quad8", 8, "quadrilateral_8 quad_8"),
    38: ("tetra10", 10, "tetrahedron_10 tet_10"),
    40: ("wedge15", 15, "wedge_15"),
    48: ("hexahedron20", 20, "hexahedron_20 hex_20"),
    50: ("hexahedron27", 27, "hexahedron_27 hex_27"),
}


def read_xdmf(path: Path) -> tuple[Array, list[CellBlock]]:
    """The first grid with nodes and cells of its own. Later ones hold tags and functions."""
    for grid in ElementTree.parse(path).iter("Grid"):
        nodes, cells = grid.find("Geometry/DataItem"), grid.find("Topology/DataItem")
        if nodes is not None and cells is not None:
            topology = grid.findall("Topology")[0]
            kind = topology.get("TopologyType", topology.get("Type", "")).lower()
            named_cells = _named_cells(kind, _array(cells, path.parent).ravel().astype(np.int64))
            return _array(nodes, path.parent), top_blocks(named_cells)
    raise InputError("it has no grid with a Geometry and a Topology")


def _array(item: ElementTree.Element, folder: Path) -> np.ndarray:
    text, storage = (item.text or "").strip(), item.get("Format", "XML")
    shape = [int(size) for size in item.attrib["Dimensions"].split()]
    if storage == "XML":
        return np.array(text.split(), float).reshape(shape)
    if storage != "HDF":
        raise InputError(f"its data has the format {storage}; save it as HDF or XML")
    import h5py

    from rhoflow.mesh.readers.hdf5 import require_own_data

    name, _, key = text.rpartition(":")
    if not (folder / name).is_file():
        raise InputError(f"its data file {folder / name} is missing")
    require_own_data(folder / name)
    with h5py.File(folder / name, "r") as file:
        return file[key][()].reshape(shape)


def _named_cells(kind: str, numbers: Indices) -> Iterator[tuple[str, Indices]]:
    if kind != "mixed":
        for name, size, spellings in _TYPES.values():
            if kind in spellings.split():
                yield name, numbers.reshape(-1, size)
                return
        raise InputError(f"its cells of type {kind!r} are not supported")
    while len(numbers):  # a run of cells of one type at a time
        code = int(numbers[0])
        if code not in _TYPES:
            raise InputError(f"its cells of type {code} are not supported")
        name, size, _ = _TYPES[code]
        stride = size + (2 if code <= 2 else 1)  # points and lines also state their size
        is_other = numbers[: 4096 * stride : stride] != code
        count = int(np.append(is_other, True).argmax())
        yield name, numbers[: count * stride].reshape(count, stride)[:, -size:]
        numbers = numbers[count * stride :]
