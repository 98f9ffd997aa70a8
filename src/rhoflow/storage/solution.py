"""A PDE solution read from a results folder."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh
from rhoflow.model.solution import Solution
from rhoflow.storage.blocks import read_block
from rhoflow.storage.files import read_json, reading
from rhoflow.storage.layout import SOLUTION


class StoredSolution(Solution):
    """Densities are read, and the problem is rebuilt, when asked for. Nothing is collective."""

    def __init__(self, directory: Path, build_problem: Callable[[], Any]) -> None:
        record = read_json(directory / SOLUTION)
        with reading(directory / SOLUTION):
            self._layout = record.pop("mesh")
            vars(self).update(record)
            self.diagnostics = {
                name: np.array(row, float) for name, row in self.diagnostics.items()
            }
            self._folder = directory / self._layout["folder"]
        self._build_problem, self._written = build_problem, self._when_written()

    @cached_property
    def problem(self) -> Any:
        return self._build_problem()

    def _when_written(self) -> int:
        with reading(path := self._folder / "points.h5"):
            return path.stat().st_mtime_ns

    def _read(self, stem: str) -> np.ndarray:
        if self._when_written() != self._written:
            raise InputError(f"{self._folder} was replaced after it was loaded; load it again")
        return read_block(self._folder / f"{stem}.h5")

    @cached_property
    def mesh(self) -> CellMesh:
        if shape := self._layout["grid"]:
            return GridMesh(np.split(self._read("axes"), np.cumsum(shape)[:-1]))
        points = np.ascontiguousarray(self._read("points")[:, : self._layout["dim"]])
        return SimplexMesh(points, self._read("cells"), self._read("volumes"))

    def _values(self, index: int) -> Array:
        return self._read(f"density-{index}")
