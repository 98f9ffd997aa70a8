"""A steady state's rates and modes, and diagrams of branches, in a results folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.model.diagram import Diagram
from rhoflow.model.measures import Density
from rhoflow.model.spectrum import AtRest, Spectrum
from rhoflow.storage.files import Writer, read_arrays, read_json, reading
from rhoflow.storage.layout import BRANCHES, DIAGRAM, MODES, RATES, SPECTRUM
from rhoflow.storage.solution import StoredSolution
from rhoflow.storage.tables import write_table


class StoredSteadyState(AtRest, StoredSolution):
    def __init__(self, directory: Path, build_problem: Callable[[], Any]) -> None:
        StoredSolution.__init__(self, directory, build_problem)
        record = read_json(directory / SPECTRUM)
        with reading(directory / SPECTRUM):
            self.spectrum = Spectrum(
                np.array(record["rate"], float), np.array(record["error"], float),
                np.array(record["is_symmetry"], bool), record["unstable_modes"],
                partial(_read_mode, directory / MODES),
            )  # fmt: skip


def _read_mode(path: Path, index: int) -> Array:
    with reading(path):
        return read_arrays(path)["modes"][index]


def write_spectrum(writer: Writer, directory: Path, spectrum: Spectrum, modes: list[Array]) -> None:
    columns = {
        "rate": spectrum.rates,
        "error": spectrum.errors,
        "is_symmetry": spectrum.is_symmetry,
    }
    writer.write_arrays(directory / MODES, {"modes": np.array(modes)})
    write_table(writer, directory / RATES, {"mode": np.arange(len(modes))} | columns)
    writer.write_json(directory / SPECTRUM, columns | {"unstable_modes": spectrum.unstable_modes})


def write_diagram(writer: Writer, directory: Path, diagram: Diagram) -> None:
    write_table(writer, directory / BRANCHES, diagram.table)
    names = ("table", "name", "nodes", "reached", "notes")
    writer.write_json(directory / DIAGRAM, {name: getattr(diagram, name) for name in names})


def read_diagram(directory: Path) -> Diagram | None:
    if not (path := directory / DIAGRAM).exists():
        return None

    def density(row: int) -> Density:
        raise InputError(f"{directory} keeps a diagram's table, and not its densities")

    record = read_json(path)
    with reading(path):
        record["table"] = {
            name: np.array(column, float if name.endswith("_error") else None)
            for name, column in record["table"].items()
        }
        return Diagram(None, **record, _density=density)
