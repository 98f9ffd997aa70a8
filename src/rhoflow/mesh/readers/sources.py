"""Choosing the reader for a mesh source."""

import os
from pathlib import Path
from typing import Any

from rhoflow.core.checks import Array
from rhoflow.errors import InputError, explaining_missing_packages
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.archive import read_archive
from rhoflow.mesh.readers.dolfinx_objects import is_dolfinx, read_dolfinx_mesh
from rhoflow.mesh.readers.geo import read_geo
from rhoflow.mesh.readers.isolation import describe_damage
from rhoflow.mesh.readers.msh import read_msh
from rhoflow.mesh.readers.other_formats import format_of, read_other_format
from rhoflow.mesh.readers.xdmf import read_xdmf

_KINDS = "it must be a .msh, .geo, .xdmf, .vtu or other file that meshio reads, or a DOLFINx mesh"


def read_mesh(source: Any, trust: bool) -> tuple[Array, list[CellBlock], list[int]]:
    """Every node in the source's order, the cells of the highest dimension, and periodic axes."""
    if is_dolfinx(source, "mesh", "Mesh"):
        return *read_dolfinx_mesh(source), []
    if not isinstance(source, str | os.PathLike):
        raise InputError(_KINDS)
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError("there is no such file")
    try:
        with explaining_missing_packages():
            points, blocks, periodic = _read_file(path, trust)
    except (InputError, ImportError):
        raise
    except OSError as error:
        raise InputError(f"it cannot be read: {error}") from None
    except Exception as error:
        raise InputError(describe_damage(error)) from None
    return points.astype(float).reshape(len(points), -1), blocks, periodic


def _read_file(path: Path, trust: bool) -> tuple[Array, list[CellBlock], list[int]]:
    match path.suffix.lower():
        case ".geo":
            return read_geo(path, trust)
        case ".xdmf" | ".xmf":
            return *read_xdmf(path), []
        case ".npz":
            return read_archive(path)
        case ".msh" | ".msh2" | ".msh4" if not _is_from_ansys(path):
            return read_msh(path)
    if not format_of(path):
        raise InputError(_KINDS)
    return *read_other_format(path), []


def _is_from_ansys(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).lstrip().startswith(b"(")
