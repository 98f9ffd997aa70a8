"""Writing a PDE solution: its meshes, its densities and its diagnostics."""

import copy
import shutil
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.parallel import together
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.solution import Solution
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.files import read_json
from rhoflow.storage.layout import DATA, DIAGNOSTICS, SOLUTION
from rhoflow.storage.meshes import Layout, layouts_by_time, mesh_arrays, run_entry
from rhoflow.storage.paraview import ViewWriter, remove_views, write_view_indexes
from rhoflow.storage.tables import write_table


class DensityWriter:
    """Collective. Each solution replaces the last, and only what is new in it is written."""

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
        finest = self._write_run(solution.run, len(solution.times), is_shown=True)
        if len(finest) < len(solution.times):  # dropped when a finer mesh was finished
            return
        coarser = solution.coarser_run and self._write_run(
            solution.coarser_run, solution.compared_count, is_shown=False
        )
        record |= {"mesh": run_entry(finest), "coarser": run_entry(coarser)}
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
        # The size of a first mesh is settled only once its run has ended.
        if len(old) == 1 or all(old[0].get(key, 1) == new[0][key] for key in ("nodes", "degree")):
            return len(new) < len(old) or (is_shorter and not is_final)
        return is_shorter or not is_final

    def _write_run(self, run: Any, count: int, is_shown: bool) -> list[Layout]:
        """As many of the first `count` densities as the run still has, and each one's layout."""
        comm, first = self._comm, self._comm.bcast(run.plan_at(0).fingerprint)
        name = f"{first}-{run.key}"  # since two runs may start on one mesh
        stored, kept = self._find(name, run, is_shown)
        layouts, known = stored[: min(kept, count)], {each["fingerprint"]: each for each in stored}
        in_hand, views = None, None
        for index in range(len(layouts), count):
            try:
                block = run.block(index)
            except KeyError:
                break
            plan = run.plan_at(index)
            if (fingerprint := comm.bcast(plan.fingerprint)) != in_hand:
                in_hand, views = fingerprint, None
                with together(comm):  # the run's own plan would keep the mesh
                    mesh = copy.copy(plan).build() if comm.rank == 0 else None
                if is_shown:
                    views = ViewWriter(self._blocks, mesh)
                if fingerprint not in known:
                    parent, own = (layouts[0]["folder"], fingerprint) if layouts else (DATA, name)
                    layout = self._write_mesh(parent, own, mesh, views)
                    known[fingerprint] = layout | {"fingerprint": fingerprint}
            layouts.append(known[fingerprint])
            folder = self._directory / layouts[-1]["folder"]
            self._blocks.write(folder / f"density-{index}.h5", block)
            if views:
                views.write_density(folder, index, block)
        return layouts

    def _write_mesh(
        self, parent: str, name: str, mesh: CellMesh | None, views: ViewWriter | None
    ) -> Layout:
        with together(self._comm):
            layout, arrays = mesh_arrays(mesh) if mesh else ({}, {})
        layout = self._comm.bcast(layout)
        layout["folder"] = f"{parent}/mesh-{layout['nodes']}-{name}"
        folder = self._directory / layout["folder"]
        self._blocks.write_from_first(folder, arrays)
        return layout | (views.write_mesh(folder) if views else {})

    def _find(self, name: str, run: Any, is_shown: bool) -> tuple[list[Layout], int]:
        """The layouts by time if the run is on disk, and how many of those times still hold."""
        roles = ["mesh"] if is_shown else ["mesh", "coarser"]
        for role, record in zip(roles, reversed(self._stored.get("meshes", [])), strict=False):
            if (entry := self._stored.get(role)) and entry["folder"].endswith(f"-{name}"):
                rows = np.column_stack([*record["diagnostics"].values()])[: entry["times"]]
                kept = len([*takewhile(bool, map(np.array_equal, rows, run.rows))])
                return layouts_by_time(entry), kept
        return [], 0

    def _write_indexes(self, record: dict[str, Any]) -> None:
        directory, writer = self._directory, self._blocks.writer
        finest, coarser = (layouts_by_time(record[role]) for role in ("mesh", "coarser"))
        write_view_indexes(writer, directory, finest, record["diagnostics"]["t"])
        write_table(writer, directory / DIAGNOSTICS, record["diagnostics"])
        writer.write_json(directory / SOLUTION, record)
        shown, kept = ({directory / each["folder"] for each in run} for run in (finest, coarser))
        for pattern in "mesh-*", "mesh-*/mesh-*":
            for folder in {*(directory / DATA).glob(pattern)} - shown:
                remove_views(folder) if folder in kept else shutil.rmtree(folder)
