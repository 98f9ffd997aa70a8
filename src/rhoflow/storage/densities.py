"""Writing a PDE solution: its mesh, its densities and its diagnostics."""

import shutil
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.parallel import together
from rhoflow.model.solution import Solution
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.files import read_json
from rhoflow.storage.layout import DATA, DIAGNOSTICS, SOLUTION
from rhoflow.storage.meshes import Layout, mesh_arrays
from rhoflow.storage.paraview import ViewWriter, remove_views, write_view_indexes
from rhoflow.storage.tables import write_table


class DensityWriter:
    """Collective. Each solution replaces the last, and only its new densities are written."""

    def __init__(self, directory: Path, blocks: BlockWriter) -> None:
        self._directory, self._blocks, self._comm = directory, blocks, blocks.comm
        with together(self._comm):
            path = directory / SOLUTION
            stored = read_json(path) if self._comm.rank == 0 and path.exists() else {}
        self._stored: dict[str, Any] = self._comm.bcast(stored)

    @property
    def count(self) -> int:
        """Of the times that are stored."""
        return len(self._stored["diagnostics"]["t"]) if self._stored else 0

    def write(self, solution: Any, is_final: bool = True) -> None:
        if self._is_behind(solution, is_final):
            return
        record = {each.name: getattr(solution, each.name) for each in fields(Solution)}
        del record["problem"]
        record["mesh"] = self._write_run(solution.run, len(solution.times), is_shown=True)
        if record["mesh"]["times"] < len(solution.times):  # dropped when a finer mesh was finished
            return
        record["coarser"] = solution.coarser_run and self._write_run(
            solution.coarser_run, solution.compared_count, is_shown=False
        )
        with together(self._comm):
            if self._comm.rank == 0:
                self._write_indexes(record)
        self._stored = record

    def _is_behind(self, solution: Solution, is_final: bool) -> bool:
        """A resumed run climbs through its coarser meshes again, and may have to redo times. If it
        climbs other meshes than the stored run did, only its end is known to be as good."""
        if not self._stored:
            return False
        old, new = self._stored["meshes"], solution.meshes
        is_shorter = len(solution.times) < self.count
        if all(old[0].get(key, 1) == new[0][key] for key in ("nodes", "degree")):
            return len(new) < len(old) or (is_shorter and not is_final)
        return is_shorter or not is_final

    def _write_run(self, run: Any, count: int, is_shown: bool) -> Layout:
        """As many of the first `count` densities as the run still has."""
        name = f"{DATA}/mesh-{run.space.node_count}-{run.space.plan.fingerprint}"
        folder, (layout, kept) = self._directory / name, self._find(name, run, is_shown)
        if kept >= count:
            return layout | {"times": count}
        with together(self._comm):
            mesh = run.space.plan.build() if self._comm.rank == 0 else None
        views = ViewWriter(folder, self._blocks, mesh) if is_shown else None
        if not layout:
            with together(self._comm):
                layout, arrays = mesh_arrays(mesh) if mesh else ({}, {})
            self._blocks.write_from_first(folder, arrays)
            layout = self._comm.bcast(layout) | {"folder": name}
            layout |= views.write_mesh() if views else {}
        for index in range(kept, count):
            try:
                block = run.block(index)
            except KeyError:
                return layout | {"times": index}
            self._blocks.write(folder / f"density-{index}.h5", block)
            if views:
                views.write_density(index, block)
        return layout | {"times": count}

    def _find(self, name: str, run: Any, is_shown: bool) -> tuple[Layout, int]:
        """The mesh's layout if it is on disk, and how many of this run's densities are."""
        roles = ["mesh"] if is_shown else ["mesh", "coarser"]
        for role, record in zip(roles, reversed(self._stored.get("meshes", [])), strict=False):
            if (layout := self._stored.get(role)) and layout["folder"] == name:
                rows = np.column_stack([*record["diagnostics"].values()])[: layout["times"]]
                return layout, len([*takewhile(bool, map(np.array_equal, rows, run.rows))])
        return {}, 0

    def _write_indexes(self, record: dict[str, Any]) -> None:
        directory, writer = self._directory, self._blocks.writer
        write_view_indexes(writer, directory, record["mesh"], record["diagnostics"]["t"])
        write_table(writer, directory / DIAGNOSTICS, record["diagnostics"])
        writer.write_json(directory / SOLUTION, record)
        for folder in (directory / DATA).glob("mesh-*"):
            if record["coarser"] and folder == directory / record["coarser"]["folder"]:
                remove_views(folder)
            elif folder != directory / record["mesh"]["folder"]:
                shutil.rmtree(folder)
