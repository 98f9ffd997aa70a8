"""What ParaView needs besides the stored mesh and densities. Names that start "view-" hold it."""

from pathlib import Path

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import block_bounds, together
from rhoflow.mesh.flattening import Flattening
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import SpectralMesh
from rhoflow.storage import vtkhdf, xdmf
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.files import Writer
from rhoflow.storage.layout import DENSITY_INDEX, HIGH_ORDER_INDEX
from rhoflow.storage.meshes import Layout, in_space, oriented_cells

_VTK_CORNERS = [0, 1, 3, 2, 4, 5, 7, 6]


class ViewWriter:
    """Collective. Only rank 0 has the `mesh`."""

    def __init__(self, blocks: BlockWriter, mesh: CellMesh | None) -> None:
        self._blocks, self._comm, self._mesh = blocks, blocks.comm, mesh
        with together(self._comm):
            self._flatten = Flattening(mesh) if mesh else None
        self._is_scaled = self._comm.bcast(self._flatten and bool(self._flatten.is_needed))

    def write_mesh(self, folder: Path) -> Layout:
        """Ranks share the work for a grid. The result tells the indexes what to refer to."""
        comm, mesh, stems = self._comm, self._mesh, {"points": "points", "cells": "cells"}
        if axes := comm.bcast(mesh.axes if isinstance(mesh, GridMesh) else None):
            stems = {name: f"view-{name}" for name in stems}
            shares = _grid_share(GridMesh(axes), comm.rank, comm.size)
            for stem, share in zip(stems.values(), shares, strict=True):
                self._blocks.write(folder / f"{stem}.h5", share)
            shape = (int(np.prod([len(axis) - 1 for axis in axes])), 2 ** len(axes))
        else:
            shape = comm.bcast(mesh and mesh.cells.shape)
        arrays = {}
        with together(comm):
            if isinstance(mesh, SpectralMesh):
                arrays = vtkhdf.cell_arrays(mesh)
                if not axes:
                    stems["cells"], arrays["view-cells"] = "view-cells", oriented_cells(mesh)
        self._blocks.write_from_first(folder, arrays)
        stems["density"] = "view-linear" if self._is_scaled else "density"
        count = len(mesh.elements) if isinstance(mesh, SpectralMesh) else shape[0]
        return comm.bcast(
            {"cells": shape[0], "corners": shape[1], "elements": count, "xdmf": stems}
        )

    def write_density(self, folder: Path, index: int, block: Array) -> None:
        if not self._is_scaled:
            return
        blocks, arrays = self._comm.gather(block), {}
        with together(self._comm):
            if blocks and self._flatten:
                values = np.concatenate(blocks)
                arrays[f"view-linear-{index}"] = self._flatten(values)
                if isinstance(self._mesh, SpectralMesh):
                    arrays |= vtkhdf.density_arrays(self._mesh, values, index)
        self._blocks.write_from_first(folder, arrays)


def write_view_indexes(
    writer: Writer, directory: Path, layouts: list[Layout], times: Array
) -> None:
    with writer.replacing(directory / DENSITY_INDEX) as file:
        file.writelines(map(str.encode, xdmf.index_lines(layouts, times.tolist())))
    if all(layout["degree"] > 1 for layout in layouts):
        with writer.replacing(directory / HIGH_ORDER_INDEX) as file:
            file.write(vtkhdf.index(layouts, times))
    else:
        (directory / HIGH_ORDER_INDEX).unlink(missing_ok=True)


def remove_views(folder: Path) -> None:
    for path in folder.glob("view-*"):
        path.unlink()


def _grid_share(grid: GridMesh, rank: int, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    def share(count: int) -> np.ndarray:
        return np.arange(*block_bounds(count, ranks)[rank : rank + 2])

    shape = np.subtract(grid.shape, 1)
    firsts = grid.strides @ np.unravel_index(share(shape.prod()), shape)
    offsets = grid.corners[_VTK_CORNERS[: 2**grid.dim]] @ grid.strides
    return in_space(grid.node_points(share(grid.node_count))), firsts[:, None] + offsets
