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
from rhoflow.storage.meshes import StoredMesh


class StoredSolution(Solution):
    """Densities are read, and the problem is rebuilt, when asked for. Nothing is collective."""

    def __init__(self, directory: Path, build_problem: Callable[[], Any]) -> None:
        record = read_json(directory / SOLUTION)
        with reading(directory / SOLUTION):
            self._finest = StoredMesh(directory, record.pop("mesh"))
            coarser = record.pop("coarser", None)
            self._coarser = coarser and StoredMesh(directory, coarser)
            self._compared_count = coarser["times"] if coarser else 0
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
    def mesh(self) -> CellMesh:
        return self._finest.mesh

    @property
    def mesh_name(self) -> str:
        """Different for each mesh that a run may use."""
        return self._finest.folder.name

    def _values(self, index: int) -> Array:
        return self._finest.values(index)

    def _coarser_density(self, index: int) -> Callable[[], Density] | None:
        return partial(self._coarser.density, index) if index < self._compared_count else None
