"""Gmsh's .geo scripts, which run in a confined process."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.isolation import run_isolated
from rhoflow.mesh.readers.msh import read_msh

MAX_SECONDS = 600

_INCLUDE = re.compile(r"""\b(?:Include|Merge(?=[^;]*\.geo))[\s(]*["']([^"'\n]+)["']""")
# Comments and strings come first, so that nothing in them is taken for a statement.
_STATEMENT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"[^"]*"|'[^']*'"""
    r"|\b(?P<exit>Exit(?:\s+0)?(?=\s*;))"
    r"""|\b(?P<output>(?:Print|Save)(?=\s*["'(]|\s+(?!View\b)\w))"""
    r"|\b(?P<threads>General\s*\.\s*NumThreads|Mesh\s*\.\s*MaxNumThreads\dD)(?=\s*=[^=])"
    r"|\b(?P<include>Include\b[^;]*;(?=[ \t]*\w))",
    re.DOTALL,
)


def read_geo(path: Path, trust: bool) -> tuple[Array, list[CellBlock], list[int]]:
    if not find_spec("gmsh"):
        raise InputError(
            "a .geo file needs Gmsh's Python module, which is not installed. Get it with `pip "
            "install gmsh` or from conda-forge (python-gmsh), or give a .msh file"
        )
    with TemporaryDirectory() as scratch:
        mirror, output = _Mirror(Path(scratch, "mirror")), Path(scratch, "mesh.msh")
        script = mirror.copy_script(path)
        arguments: list[object] = [script.name, output, trust]
        try:
            run_isolated("rhoflow.mesh.readers.geo_mesher", arguments, script.parent, MAX_SECONDS)
        except TimeoutError:
            raise InputError(
                f"Gmsh did not finish in {MAX_SECONDS} s; mesh it yourself and give the .msh"
            ) from None
        except PermissionError:
            raise InputError(
                "it tries to run a program. Remove that or, if you trust the script, pass "
                "trust=True or --trust"
            ) from None
        if not output.stat().st_size:
            raise InputError("it makes Gmsh exit before there is a mesh")
        return read_msh(output)


def _rewrite(statement: re.Match[str]) -> str:
    match statement.lastgroup:
        case "exit":
            return "Abort"  # ends the script, but not the process
        case "output":
            return "unusedOutput ="  # some formats fail without a screen, or a real file
        case "threads":
            return "unusedThreads"  # there is one, and Gmsh may wait for ever on the others
        case "include":
            return statement[0] + "\n"  # or Gmsh runs the rest of the line first
    return statement[0]


class _Mirror:
    """Copies of scripts, among links to the files around them, so that relative names still work.

    The copies only help Gmsh along, and safety does not depend on them.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def copy_script(self, path: Path) -> Path:
        folder = path.parent.resolve()
        copy = self._folder(folder) / path.name
        if copy.is_symlink() or not copy.exists():
            text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
            text = _STATEMENT.sub(_rewrite, text) + "\n"  # Gmsh cuts an unended last line short
            copy.unlink(missing_ok=True)
            copy.write_text(text, encoding="utf-8", errors="surrogateescape")
            for name in _INCLUDE.findall(text):
                if (folder / name).is_file():
                    self.copy_script(folder / name)
        return copy

    def _folder(self, folder: Path) -> Path:
        copy = self._folder(folder.parent) / folder.name if folder.name else self._root
        if copy.is_symlink() or not copy.exists():
            copy.unlink(missing_ok=True)
            copy.mkdir()
            with suppress(PermissionError):  # a folder may be entered but not listed
                for entry in folder.iterdir():
                    (copy / entry.name).symlink_to(entry)
        return copy
