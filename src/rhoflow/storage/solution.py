"""A PDE solution read from a results folder."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.measures import Density
from rhoflow.model.solution import Solution
from rhoflow.storage.files import read_json, reading
from rhoflow.storage.layout import SOLUTION
from rhoflow.storage.meshes import StoredRun, layouts_by_time


class StoredSolution(Solution):
    """Densities are read, and the problem is rebuilt, when asked for. Nothing is collective."""

    def __init__(self, directory: Path, build_problem: Callable[[], Any]) -> None:
        record = read_json(directory / SOLUTION)
        with reading(directory / SOLUTION):
            finest = record.pop("mesh") | {"times": len(record["diagnostics"]["t"])}  # for format 1
            self._finest = StoredRun(directory, layouts_by_time(finest))
            coarser = layouts_by_time(record.pop("coarser", None))
            self._coarser = StoredRun(directory, coarser) if coarser else None
            vars(self).update(record)
            self.diagnostics = {
                name: np.array(row, float) for name, row in self.diagnostics.items()
            }
            self.meshes = [{"degree": 1} | each for each in self.meshes]  # format 1 has no other
        self._build_problem = build_problem

    @cached_property
    def problem(self) -> Any:
        return self._build_problem()

    @property
    def mesh_name(self) -> str:
        """Different each time that a job solves the flow again."""
        return self._finest.folder.name

    def _mesh(self, index: int) -> CellMesh:
        return self._finest.mesh(index)

    def _values(self, index: int) -> Array:
        return self._finest.values(index)

    def _coarser_density(self, index: int) -> Callable[[], Density] | None:
        coarser = self._coarser
        return partial(coarser.density, index) if coarser and index < coarser.count else None
