"""Gmsh's .geo scripts. Gmsh sees only a checked copy, in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.readers.msh import read_msh

MAX_SECONDS = 600
MAX_INCLUDES = 100

_CAD_SUFFIXES = (".brep", ".iges", ".igs", ".step", ".stl", ".stp")
# The words that run programs, read other scripts or write files.
_UNSAFE = re.compile(
    r"(?:(?<![A-Za-z_])|(?<=If)|(?<=For)|(?<=Else)|(?<=Return))"
    r"(?:(?:NonBlocking)?System(?:Call)?|OnelabRun|ExternalProcess|CommandLine|Plugin|Solver"
    r'|Include|Merge(?! "part\d+\.[a-z]+";)|MergeWithBoundingBox'
    r"|Save|Print|Printf|CreateDir|DeleteFile|RenameFile|[A-Z][A-Za-z]*FileName)(?![A-Za-z0-9_])"
)
# Several threads would give each rank another mesh.
_THREADS = re.compile(r"General\s*\.\s*NumThreads|Mesh\s*\.\s*MaxNumThreads\dD")
_STRING = r""""[^"]*"|'[^']*'"""
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|(?P<string>{_STRING})", re.DOTALL)
_STATEMENT_OR_STRING = re.compile(
    rf"\b(?P<command>Include|Merge|Save|Print)\s*(?P<file>{_STRING})\s*;|\bPrintf\b|{_STRING}"
)


def read_geo(path: Path) -> tuple[Array, list[CellBlock]]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        script = _THREADS.sub("ignoredThreads", _Copier(folder).copy(path))
        # Strings are searched too, so the check holds wherever Gmsh takes them to end.
        if unsafe := _UNSAFE.search(script):
            raise InputError(
                f"it uses {unsafe[0]}, which can run programs or write files. Remove that, or "
                "mesh the file with Gmsh yourself and give the .msh"
            )
        (folder / "script.geo").write_text(script + "\n", encoding="utf-8")
        _run_gmsh(folder)
        return read_msh(folder / "script.msh")


class _Copier:
    """Writes included scripts out in place, links CAD files into `folder`, and drops output."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.includes, self.links = folder, 0, 0

    def copy(self, path: Path) -> str:
        text = _COMMENT_OR_STRING.sub(
            lambda match: match["string"] or " " + "\n" * match[0].count("\n"),
            path.read_text(encoding="utf-8-sig", errors="replace"),
        )
        return _STATEMENT_OR_STRING.sub(lambda match: self._rewrite(match, path.parent), text)

    def _rewrite(self, match: re.Match[str], home: Path) -> str:
        if match[0] == "Printf":
            return "Warning"  # takes the same arguments, but cannot be sent to a file
        if match["command"] in ("Save", "Print"):
            return " "
        file = home / (match["file"] or match[0])[1:-1]
        if match["command"] == "Include":
            self.includes += 1
            if self.includes > MAX_INCLUDES:
                raise InputError(f"it includes itself, or more than {MAX_INCLUDES} files")
            return f" {self.copy(file)} "
        if file.suffix.lower() in _CAD_SUFFIXES and file.is_file():
            self.links += 1
            link = self.folder / f"part{self.links}{file.suffix.lower()}"
            link.symlink_to(file.resolve())
            return f'Merge "{link.name}";' if match["command"] else f'"{link.name}"'
        if match["command"]:
            raise InputError(
                f"it merges {file}; only CAD files ({', '.join(_CAD_SUFFIXES)}) that exist can "
                "be merged"
            )
        return _UNSAFE.sub(lambda word: word[0].lower(), match[0])  # a label, such as "Save"


def _run_gmsh(folder: Path) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("geo_mesher.py"))]
    try:
        run = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"Gmsh did not finish in {MAX_SECONDS} s; mesh it yourself and give the .msh"
        ) from None
    if run.returncode or not (folder / "script.msh").exists():
        reason = run.stderr.strip().rpartition("\n")[2].removeprefix("Exception: ")
        reason = reason.replace("'script.geo', ", "") or "it stopped without a mesh"
        raise InputError(f"Gmsh could not mesh it: {reason}")
