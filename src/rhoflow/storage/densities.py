"""Writing a PDE solution: its mesh, its densities and its diagnostics."""

import shutil
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.parallel import block_bounds, together
from rhoflow.mesh.curved import signed_volumes
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.model.solution import Solution
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.files import read_json
from rhoflow.storage.layout import DATA, DENSITY_INDEX, DIAGNOSTICS, SOLUTION
from rhoflow.storage.tables import write_table
from rhoflow.storage.xdmf import index_lines

_VTK_CORNERS = [0, 1, 3, 2, 4, 5, 7, 6]


class DensityWriter:
    """Collective. Each solution replaces the last, and only its new densities are written."""

    def __init__(self, directory: Path, blocks: BlockWriter) -> None:
        self._directory, self._blocks, self._comm = directory, blocks, blocks.comm
        with together(self._comm):
            path = directory / SOLUTION
            stored = read_json(path) if self._comm.rank == 0 and path.exists() else None
        self._stored: dict[str, Any] | None = self._comm.bcast(stored)

    @property
    def count(self) -> int:
        """Of the times that are stored."""
        return len(self._stored["diagnostics"]["t"]) if self._stored else 0

    def write(self, solution: Any) -> None:
        """An extended run climbs through its coarser meshes again. Those are passed over."""
        nodes = solution.meshes[-1]["nodes"]
        if self._stored and nodes < self._stored["meshes"][-1]["nodes"]:
            return
        name, kept = f"{DATA}/mesh-{nodes}", self._count_stored(solution.meshes[-1])
        for index in range(kept, len(solution.times)):
            try:
                block = solution.block(index)
            except KeyError:  # dropped when a finer mesh was finished
                return
            self._blocks.write(self._directory / name / f"density-{index}.h5", block)
        record = {each.name: getattr(solution, each.name) for each in fields(Solution)}
        del record["problem"]
        record["mesh"] = (
            self._stored["mesh"] if kept and self._stored else self._write_mesh(solution, name)
        )
        with together(self._comm):
            if self._comm.rank == 0:
                self._write_indexes(record)
        self._stored = record

    def _count_stored(self, mesh: dict[str, Any]) -> int:
        """How many of this mesh's densities are on disk already."""
        if not self._stored or self._stored["meshes"][-1]["nodes"] != mesh["nodes"]:
            return 0
        old, new = (
            np.column_stack([*each["diagnostics"].values()])
            for each in (self._stored["meshes"][-1], mesh)
        )
        count = min(len(old), len(new))
        return int(np.append((old[:count] != new[:count]).any(axis=1), True).argmax())

    def _write_mesh(self, solution: Solution, name: str) -> dict[str, Any]:
        """Ranks share the work for a grid. Any other mesh was built whole by rank 0."""
        comm, folder = self._comm, self._directory / name
        mesh = solution.mesh if comm.rank == 0 else None
        axes = comm.bcast(mesh.axes if isinstance(mesh, GridMesh) else None)
        if axes:
            points, cells = _grid_share(GridMesh(axes), comm.rank, comm.size)
            arrays = {"axes": np.concatenate(axes)[: 0 if comm.rank else None]}
        else:
            dim, corners = comm.bcast(mesh and (mesh.dim, mesh.cells.shape[1]))
            points = mesh.points if mesh else np.empty((0, dim))
            cells = _oriented(mesh) if mesh else np.empty((0, corners), int)
            arrays = {"volumes": mesh.volumes if mesh else np.empty(0)}
        arrays["points"] = np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
        arrays["cells"] = cells.astype(np.int64, copy=False)
        for stem, block in arrays.items():
            self._blocks.write(folder / f"{stem}.h5", block)
        return {
            "folder": name,
            "dim": points.shape[1],
            "nodes": comm.allreduce(len(points)),
            "cells": comm.allreduce(len(cells)),
            "corners": cells.shape[1],
            "grid": axes and list(map(len, axes)),
        }

    def _write_indexes(self, record: dict[str, Any]) -> None:
        directory, writer, mesh = self._directory, self._blocks.writer, record["mesh"]
        sizes = {key: value for key, value in mesh.items() if key != "grid"}
        with writer.replacing(directory / DENSITY_INDEX) as file:
            lines = index_lines(**sizes, times=record["diagnostics"]["t"].tolist())
            file.writelines(map(str.encode, lines))
        write_table(writer, directory / DIAGNOSTICS, record["diagnostics"])
        writer.write_json(directory / SOLUTION, record)
        for folder in (directory / DATA).glob("mesh-*"):
            if folder != directory / mesh["folder"]:
                shutil.rmtree(folder)


def _oriented(mesh: CellMesh) -> np.ndarray:
    """ParaView counts the volume of an inside-out simplex as negative."""
    cells = mesh.cells.copy()
    for part in np.array_split(cells, 1 + len(cells) // 100_000):
        is_inverted = signed_volumes(mesh.points[part]) < 0
        part[is_inverted, :2] = part[is_inverted, 1::-1]
    return cells


def _grid_share(grid: GridMesh, rank: int, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    def share(count: int) -> np.ndarray:
        return np.arange(*block_bounds(count, ranks)[rank : rank + 2])

    shape = np.subtract(grid.shape, 1)
    firsts = grid.strides @ np.unravel_index(share(shape.prod()), shape)
    offsets = grid.corners[_VTK_CORNERS[: 2**grid.dim]] @ grid.strides
    return grid.node_points(share(grid.node_count)), firsts[:, None] + offsets
