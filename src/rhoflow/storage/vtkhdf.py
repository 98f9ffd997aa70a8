"""The high-order density as VTK's Lagrange cells, in the VTKHDF format.

Those cells have evenly spaced nodes, and the density may jump between them, so each gets nodes of
its own. The index holds no large array: its virtual datasets point into the meshes' folders.
"""

import io

import h5py
import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh import lobatto
from rhoflow.mesh.spectral import CurvedElements, SpectralMesh
from rhoflow.storage.blocks import DATASET
from rhoflow.storage.meshes import Layout, in_space

_CELL_TYPES = {1: 68, 2: 70, 3: 72}
# A cell's corners, edges, faces and inside in VTK's order. Along each axis, a part lies at the low
# end (0), at the high end (1), or runs between them (-).
_PARTS = {
    1: "0 1 -",
    2: "00 10 11 01 -0 1- -1 0- --",
    3: "000 100 110 010 001 101 111 011 -00 1-0 -10 0-0 -01 1-1 -11 0-1 00- 10- 11- 01- "
    "0-- 1-- -0- -1- --0 --1 ---",
}


def _node_order(degree: int, dim: int) -> Indices:
    """Within a part, VTK's first axis runs fastest."""
    nodes = np.arange((degree + 1) ** dim).reshape((degree + 1,) * dim)
    spans = {"0": slice(1), "1": slice(degree, None), "-": slice(1, degree)}
    parts = [nodes[*(spans[end] for end in part)] for part in _PARTS[dim].split()]
    return np.concatenate([part.ravel("F") for part in parts])


def _evenly(mesh: SpectralMesh, polynomials: Array) -> Array:
    matrix = lobatto.basis(mesh.degree, np.linspace(0, 1, mesh.degree + 1))
    return lobatto.along([matrix] * mesh.dim, polynomials).ravel()


def cell_arrays(mesh: SpectralMesh) -> dict[str, np.ndarray]:
    """By the stems of their files."""
    count, size = mesh.elements.shape
    orders = np.tile(_node_order(mesh.degree, mesh.dim), (count, 1))
    if isinstance(mesh, CurvedElements):  # mirror the elements that are inside out
        mirrored = np.arange(size).reshape(mesh.degree + 1, -1)[::-1].ravel()
        orders[mesh.stretches.sum(axis=1) < 0] = mirrored[orders[0]]
    points = np.column_stack([_evenly(mesh, axis[mesh.elements]) for axis in mesh.points.T])
    offsets = size * np.arange(count + 1)
    return {
        "view-lagrange-points": in_space(points),
        "view-lagrange-connectivity": (orders + offsets[:-1, None]).ravel(),
        "view-lagrange-offsets": offsets,
        "view-lagrange-types": np.full(count, _CELL_TYPES[mesh.dim], np.uint8),
    }


def density_arrays(mesh: SpectralMesh, values: Array, index: int) -> dict[str, Array]:
    return {f"view-lagrange-{index}": _evenly(mesh, mesh.polynomials(values)).clip(0)}


def index(layouts: list[Layout], times: Array) -> bytes:
    """Each time has a layout. Each distinct mesh is one of the format's parts."""
    meshes = {layout["folder"]: layout for layout in layouts}
    numbers = {folder: number for number, folder in enumerate(meshes)}
    parts = np.array([numbers[layout["folder"]] for layout in layouts])
    cells = np.array([mesh["elements"] for mesh in meshes.values()])
    nodes = cells * [(mesh["degree"] + 1) ** mesh["dim"] for mesh in meshes.values()]

    def of_meshes(stem: str) -> list[str]:
        return [f"{folder}/view-lagrange-{stem}.h5" for folder in meshes]

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(Version=(2, 0), Type=np.bytes_("UnstructuredGrid"))

        def join(name: str, paths: list[str], sizes: Indices, dtype: type, *rest: int) -> None:
            joined = h5py.VirtualLayout((sizes.sum(), *rest), dtype)
            for path, start, size in zip(paths, _starts(sizes), sizes, strict=True):
                joined[start : start + size] = h5py.VirtualSource(path, DATASET, (size, *rest))
            root.create_virtual_dataset(name, joined)

        root["NumberOfPoints"] = root["NumberOfConnectivityIds"] = nodes
        root["NumberOfCells"] = cells
        join("Points", of_meshes("points"), nodes, np.float64, 3)
        join("Connectivity", of_meshes("connectivity"), nodes, np.int64)
        join("Offsets", of_meshes("offsets"), cells + 1, np.int64)
        join("Types", of_meshes("types"), cells, np.uint8)
        root.create_group("PointData").attrs["Scalars"] = np.bytes_("density")
        densities = [f"{each['folder']}/view-lagrange-{k}.h5" for k, each in enumerate(layouts)]
        join("PointData/density", densities, nodes[parts], np.float64)
        root["Steps/Values"], root["Steps/NumberOfParts"] = times, np.ones(len(times), int)
        root["Steps"].attrs["NSteps"] = len(times)
        root["Steps/PartOffsets"], root["Steps/CellOffsets"] = parts, _starts(cells)[parts]
        root["Steps/PointOffsets"] = root["Steps/ConnectivityIdOffsets"] = _starts(nodes)[parts]
        root["Steps/PointDataOffsets/density"] = _starts(nodes[parts])
    return buffer.getvalue()


def _starts(sizes: Indices) -> Indices:
    return sizes.cumsum() - sizes
