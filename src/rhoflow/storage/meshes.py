"""A run's meshes as a few stored arrays each, and the densities that are stored beside them.

Each mesh has a folder. Those of a run's later meshes lie within that of its first.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.curved import signed_volumes
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh
from rhoflow.mesh.periods import Periods
from rhoflow.mesh.recent import RecentMeshes
from rhoflow.mesh.spectral import CurvedElements, SpectralGrid
from rhoflow.model.measures import Density
from rhoflow.storage.blocks import read_block
from rhoflow.storage.files import reading

Layout = dict[str, Any]  # what solution.json says of a mesh's folder


def run_entry(layouts: list[Layout]) -> dict[str, Any] | None:
    """What solution.json says of a run, given the layout of each saved time's mesh."""
    if not layouts:
        return None
    distinct = {layout["folder"]: layout for layout in layouts}
    first, *later = distinct.values()
    numbers = {folder: number for number, folder in enumerate(distinct)}
    changes = {"later": later, "mesh_numbers": [numbers[each["folder"]] for each in layouts]}
    return first | {"times": len(layouts)} | (changes if later else {})


def layouts_by_time(entry: dict[str, Any] | None) -> list[Layout]:
    """Undoes `run_entry`."""
    if not entry:
        return []
    first = dict(entry)
    count, distinct = first.pop("times"), [first, *first.pop("later", ())]
    return [distinct[number] for number in first.pop("mesh_numbers", [0] * count)]


def mesh_arrays(mesh: CellMesh) -> tuple[Layout, dict[str, np.ndarray]]:
    """All that `StoredRun` needs to rebuild it, to the last bit."""
    layout: Layout = {"dim": mesh.dim, "nodes": mesh.node_count, "degree": mesh.degree}
    layout |= {"grid": None, "periods": mesh.periods.spans}
    layout |= {"ceiling": mesh.ceiling} if mesh.ceiling < np.inf else {}
    if isinstance(mesh, GridMesh):
        axes = mesh.edges if isinstance(mesh, SpectralGrid) else mesh.axes
        return layout | {"grid": list(map(len, axes))}, {"axes": np.concatenate(axes)}
    points = in_space(mesh.points)
    if isinstance(mesh, CurvedElements):
        return layout, {"points": points, "elements": mesh.elements}
    return layout, {"points": points, "cells": oriented_cells(mesh), "volumes": mesh.volumes}


def in_space(points: Array) -> Array:
    """With three coordinates, as ParaView needs."""
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])


def oriented_cells(mesh: CellMesh) -> np.ndarray:
    """ParaView counts the volume of an inside-out simplex as negative."""
    cells = mesh.cells.astype(np.int64)
    for part in np.array_split(cells, 1 + len(cells) // 100_000):
        is_inverted = signed_volumes(mesh.points[part]) < 0
        part[is_inverted, :2] = part[is_inverted, 1::-1]
    return cells


class StoredRun:
    """Everything is read when asked for."""

    def __init__(self, directory: Path, layouts: list[Layout]) -> None:
        self._directory, self._layouts, self._meshes = directory, layouts, RecentMeshes()
        self.folder, self.count = directory / layouts[0]["folder"], len(layouts)
        self._written = self._when_written()

    def _when_written(self) -> int:
        path = self.folder / ("axes.h5" if self._layouts[0]["grid"] else "points.h5")
        with reading(path):
            return path.stat().st_mtime_ns

    def _read(self, layout: Layout, stem: str) -> np.ndarray:
        if not self.folder.exists() or self._when_written() != self._written:
            raise InputError(f"{self.folder} was replaced after it was loaded; load it again")
        return read_block(self._directory / layout["folder"] / f"{stem}.h5")

    def mesh(self, index: int) -> CellMesh:
        layout = self._layouts[index]
        mesh = self._meshes.get(layout["folder"], partial(self._built, layout))
        mesh.ceiling = layout.get("ceiling", np.inf)
        return mesh

    def _built(self, layout: Layout) -> CellMesh:
        read, degree = partial(self._read, layout), layout.get("degree", 1)  # format 1 has no other
        periods = Periods(tuple(map(tuple, layout.get("periods", ()))))
        if shape := layout["grid"]:
            axes = np.split(read("axes"), np.cumsum(shape)[:-1])
            return SpectralGrid(axes, degree, periods) if degree > 1 else GridMesh(axes, periods)
        points = np.ascontiguousarray(read("points")[:, : layout["dim"]])
        if degree > 1:
            return CurvedElements(points, read("elements"), degree, periods)
        return SimplexMesh(points, read("cells"), read("volumes"), periods)

    def values(self, index: int) -> Array:
        return self._read(self._layouts[index], f"density-{index}")

    def density(self, index: int) -> Density:
        return Density.on_mesh(self.mesh(index), self.values(index))
