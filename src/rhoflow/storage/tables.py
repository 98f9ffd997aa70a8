"""The CSV outputs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rhoflow.storage.files import Writer


def write_table(writer: Writer, path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Numbers that read back to the last bit, and nothing for NaN. Text is not quoted."""
    with writer.replacing(path) as file:
        file.write(f"{','.join(columns)}\n".encode())
        for row in zip(*(values.tolist() for values in columns.values()), strict=True):
            cells = ("" if value != value else str(value) for value in row)
            file.write(f"{','.join(cells)}\n".encode())
