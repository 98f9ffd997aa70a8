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
from rhoflow.mesh.readers.msh import read_msh
from rhoflow.mesh.readers.xdmf import read_xdmf

_READERS = {
    **dict.fromkeys((".msh", ".msh2", ".msh4"), read_msh),
    **dict.fromkeys((".xdmf", ".xmf"), read_xdmf),
    ".geo": read_geo,
    ".npz": read_archive,
}


def read_mesh(source: Any) -> tuple[Array, list[CellBlock]]:
    """Every node in the source's order, and the cells of the highest dimension."""
    if is_dolfinx(source, "mesh", "Mesh"):
        return read_dolfinx_mesh(source)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else Path()
    if path.suffix.lower() not in _READERS:
        raise InputError("it must be a .msh, .geo or .xdmf file, or a DOLFINx mesh")
    if not path.is_file():
        raise InputError("there is no such file")
    try:
        with explaining_missing_packages():
            points, blocks = _READERS[path.suffix.lower()](path)
    except (InputError, ImportError):
        raise
    except OSError as error:
        raise InputError(f"it cannot be read: {error}") from None
    except Exception as error:  # the parsers fail on a damaged file in every way there is
        reason = " ".join(f"{type(error).__name__} {error}".split())[:200]
        raise InputError(f"it is damaged, truncated or of an unknown kind ({reason})") from None
    return points.astype(float).reshape(len(points), -1), blocks
