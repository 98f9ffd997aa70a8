"""A mesh as a few stored arrays, and the densities that are stored beside it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.curved import signed_volumes
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh
from rhoflow.mesh.periods import Periods
from rhoflow.mesh.spectral import CurvedElements, SpectralGrid
from rhoflow.model.measures import Density
from rhoflow.storage.blocks import read_block
from rhoflow.storage.files import reading

Layout = dict[str, Any]  # what solution.json says of a mesh's folder


def mesh_arrays(mesh: CellMesh) -> tuple[Layout, dict[str, np.ndarray]]:
    """All that `StoredMesh` needs to rebuild it, to the last bit."""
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


class StoredMesh:
    """Everything is read when asked for."""

    def __init__(self, directory: Path, layout: Layout) -> None:
        self._layout, self.folder = layout, directory / layout["folder"]
        self._written = self._when_written()

    def _when_written(self) -> int:
        with reading(path := self.folder / ("axes.h5" if self._layout["grid"] else "points.h5")):
            return path.stat().st_mtime_ns

    def _read(self, stem: str) -> np.ndarray:
        if not self.folder.exists() or self._when_written() != self._written:
            raise InputError(f"{self.folder} was replaced after it was loaded; load it again")
        return read_block(self.folder / f"{stem}.h5")

    @cached_property
    def mesh(self) -> CellMesh:
        mesh = self._built()
        mesh.ceiling = self._layout.get("ceiling", np.inf)
        return mesh

    def _built(self) -> CellMesh:
        degree = self._layout.get("degree", 1)  # format 1 has no other
        periods = Periods(tuple(map(tuple, self._layout.get("periods", ()))))
        if shape := self._layout["grid"]:
            axes = np.split(self._read("axes"), np.cumsum(shape)[:-1])
            return SpectralGrid(axes, degree, periods) if degree > 1 else GridMesh(axes, periods)
        points = np.ascontiguousarray(self._read("points")[:, : self._layout["dim"]])
        if degree > 1:
            return CurvedElements(points, self._read("elements"), degree, periods)
        return SimplexMesh(points, self._read("cells"), self._read("volumes"), periods)

    def values(self, index: int) -> Array:
        return self._read(f"density-{index}")

    def density(self, index: int) -> Density:
        return Density.on_mesh(self.mesh, self.values(index))
