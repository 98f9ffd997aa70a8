"""Whatever else meshio reads. It runs isolated, as it may exit, or loop on a truncated file."""

import glob
import io
import re
from contextlib import redirect_stderr, redirect_stdout
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.archive import pack_mesh, read_archive
from rhoflow.mesh.readers.cell_types import top_blocks
from rhoflow.mesh.readers.isolation import run_isolated

SECONDS, SECONDS_PER_MEGABYTE = 5, 2

_IN_HDF5 = ("cgns", "exodus", "h5m", "hmf", "med")
# What meshio would leave out without a word: a pattern, how often it may occur, and what it means.
_UNREAD = {
    "vtu": [(rb"<Piece\s", 1, "several pieces")],
    "abaqus": [
        (rb"(?im)^\*node\s*(?:,|$)", 1, "several lists of nodes"),
        (rb"(?im)^\*instance\b", 1, "several instances"),
        (rb"(?im)^\*(?:instance|system)\b.*\n\s*[-+.\d]", 0, "a part that is moved or turned"),
    ],
    "tecplot": [(rb"(?im)^\s*zone\b", 1, "several zones")],
}
_DROPPED_CELLS = re.compile(r"cannot handle|doesn't know|could not parse")  # in meshio's warnings
# meshio refuses version 2, which only gives Lagrange hexahedra the node order of ordinary ones.
_VTU_2 = re.compile(rb"""(<VTKFile\s[^>]*\bversion=["'])2\.\d+""")
_GHOSTS, _DUPLICATE = "vtkGhostType", 1  # VTK's flag on what another piece owns


def format_of(path: Path) -> str | None:
    from meshio import extension_to_filetypes

    for suffix, (name, *_) in (extension_to_filetypes | {".pvtu": ["pvtu"]}).items():
        if path.name.lower().endswith(suffix) and name != "svg":  # which it only writes
            return name
    return None


def read_other_format(path: Path) -> tuple[Array, list[CellBlock]]:
    companions = path.parent.glob(f"{glob.escape(path.stem)}.*")  # TetGen's come in pairs
    size = max(file.stat().st_size for file in companions if file.is_file())
    if format_of(path) == "pvtu":
        size += sum(piece.stat().st_size for piece in _pieces(path))
    seconds = SECONDS + int(SECONDS_PER_MEGABYTE * size / 1e6)
    with TemporaryDirectory() as scratch:
        output = Path(scratch, "mesh.npz")
        try:
            run_isolated(__name__, [path.name, output], path.parent, seconds)
        except TimeoutError:
            raise InputError(
                f"reading it did not end in {seconds} s; it may be truncated"
            ) from None
        return read_archive(output)[:2]


def main(name: str, output: str) -> None:
    path, scratch = Path(name), Path(output).parent
    if (kind := format_of(path) or "") == "pvtu":
        points, cells = _joined([_read(piece, "vtu", scratch) for piece in _pieces(path)])
    else:
        mesh = _read(path, kind, scratch)
        if np.any(mesh.point_data.get(_GHOSTS, 0) & _DUPLICATE):
            raise InputError(
                f"its array {_GHOSTS} marks it as one piece of a mesh; give the .pvtu of all"
            )
        points, cells = mesh.points, [(block.type, block.data) for block in mesh.cells]
    Path(output).write_bytes(pack_mesh(np.asarray(points, float), top_blocks(cells)))


def _joined(pieces: list[Any]) -> tuple[Array, list[tuple[str, Indices]]]:
    """All their nodes, and the cells that each owns."""
    cells, start = [], 0
    for piece in pieces:
        for block, flags in zip_longest(piece.cells, piece.cell_data.get(_GHOSTS, [])):
            own = slice(None) if flags is None else flags.ravel() & _DUPLICATE == 0
            cells.append((block.type, np.asarray(block.data, np.int64)[own] + start))
        start += len(piece.points)
    return np.concatenate([piece.points for piece in pieces]), cells


def _pieces(path: Path) -> list[Path]:
    return [path.parent / piece.attrib["Source"] for piece in ElementTree.parse(path).iter("Piece")]


def _read(path: Path, kind: str, scratch: Path) -> Any:
    import meshio

    said = io.StringIO()
    if kind in _IN_HDF5:
        import h5py

        from rhoflow.mesh.readers.hdf5 import require_own_data

        if h5py.is_hdf5(path):
            require_own_data(path)
    for pattern, most, trait in _UNREAD.get(kind, []):
        if len(re.findall(pattern, path.read_bytes())) > most:
            raise InputError(f"it has {trait}, which meshio cannot read; save it as a single mesh")
    if kind == "vtu" and _VTU_2.search(content := path.read_bytes()):
        path = scratch / path.name
        path.write_bytes(_VTU_2.sub(rb"\g<1>1.0", content, count=1))
    try:
        with redirect_stdout(said), redirect_stderr(said):
            mesh = meshio.read(path, kind)
    except SystemExit:
        raise InputError(f"it is damaged, or not a mesh ({said.getvalue().strip()})") from None
    if _DROPPED_CELLS.search(warnings := " ".join(said.getvalue().split())):
        raise InputError(f"part of it cannot be read ({warnings})")
    if kind == "netgen" and np.isin(2, (mesh.info or {}).get("netgen:identificationtypes", [])):
        raise InputError(
            "it is periodic, which rhoflow reads only from Gmsh. To have walls there instead, "
            "mesh it without identifications"
        )
    return mesh
