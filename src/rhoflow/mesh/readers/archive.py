"""A mesh as NumPy arrays: how a results folder keeps one, whatever files it came from."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.cell_shapes import SHAPES, CellBlock


def pack_mesh(points: Array, blocks: list[CellBlock], periodic: Sequence[int] = ()) -> bytes:
    arrays = {"points": points, "shapes": np.array([block.shape.name for block in blocks])}
    if periodic:
        arrays["periodic"] = np.array(periodic)
    for index, block in enumerate(blocks):
        arrays |= {f"nodes-{index}": block.nodes, f"places-{index}": block.places}
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_archive(path: Path) -> tuple[Array, list[CellBlock], list[int]]:
    with np.load(path, allow_pickle=False) as file:
        blocks = [
            CellBlock(SHAPES[name], file[f"nodes-{index}"], file[f"places-{index}"])
            for index, name in enumerate(file["shapes"])
        ]
        return file["points"], blocks, file["periodic"].tolist() if "periodic" in file else []
