"""The high-order density as VTK's Lagrange cells, in the VTKHDF format.

Those cells have evenly spaced nodes, and the density may jump between them, so each gets nodes of
its own. The index holds no large array: its virtual datasets point into the mesh's folder.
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


def index(layout: Layout, times: Array) -> bytes:
    cells, steps = layout["elements"], len(times)
    nodes = cells * (layout["degree"] + 1) ** layout["dim"]
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        root = file.create_group("VTKHDF")
        root.attrs.update(Version=(2, 0), Type=np.bytes_("UnstructuredGrid"))

        def join(name: str, stems: list[object], shape: tuple[int, ...], dtype: type) -> None:
            joined = h5py.VirtualLayout((len(stems) * shape[0], *shape[1:]), dtype)
            for k, stem in enumerate(stems):
                source = f"{layout['folder']}/view-lagrange-{stem}.h5"
                joined[k * shape[0] : (k + 1) * shape[0]] = h5py.VirtualSource(
                    source, DATASET, shape
                )
            root.create_virtual_dataset(name, joined)

        root["NumberOfPoints"] = root["NumberOfConnectivityIds"] = [nodes]
        root["NumberOfCells"] = [cells]
        join("Points", ["points"], (nodes, 3), np.float64)
        join("Connectivity", ["connectivity"], (nodes,), np.int64)
        join("Offsets", ["offsets"], (cells + 1,), np.int64)
        join("Types", ["types"], (cells,), np.uint8)
        root.create_group("PointData").attrs["Scalars"] = np.bytes_("density")
        join("PointData/density", [*range(steps)], (nodes,), np.float64)
        root["Steps/Values"], root["Steps/NumberOfParts"] = times, np.ones(steps, int)
        root["Steps"].attrs["NSteps"] = steps
        for name in "Part", "Point", "Cell", "ConnectivityId":  # all times share the mesh
            root[f"Steps/{name}Offsets"] = np.zeros(steps, int)
        root["Steps/PointDataOffsets/density"] = nodes * np.arange(steps)
    return buffer.getvalue()
