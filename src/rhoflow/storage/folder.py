"""Taking over a results folder, and handing it back as it was. One process does this for a job."""

import errno
import fcntl
import os
import shutil
import time
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rhoflow.errors import InputError
from rhoflow.storage.files import Writer, draft_of, read_json
from rhoflow.storage.layout import (
    CLEARING,
    FIGURE_LIST,
    FIGURES,
    INPUTS,
    MANIFEST,
    OWN_NAMES,
    Manifest,
)

_LOCK, _REPLACED = ".rhoflow-lock", ".rhoflow-replaced"
_RESERVE = 16_384  # bytes, beyond the size of the first manifest
_LOCK_PATIENCE = 2.0  # seconds: the ranks of a job that was just killed take a moment to go


class Folder:
    """Holds the folder's lock from construction until `close`, or until the process dies."""

    def __init__(self, directory: Path, writer: Writer) -> None:
        self.directory, self.writer = directory, writer
        self._holds_earlier_files = True
        try:
            self._made = [path for path in (directory, *directory.parents) if not path.exists()]
            self._lock = _lock(directory)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            reason = "it is a file" if directory.is_file() else error.strerror
            raise InputError(f"cannot write results to {directory}: {reason}") from None

    def close(self) -> None:
        with suppress(OSError):
            (self.directory / _LOCK).unlink()
            for path in self._made:
                path.rmdir()  # only if the run left nothing
        os.close(self._lock)

    def existing(self) -> list[str]:
        """The names in use that a new run would write to."""
        if (self.directory / CLEARING).exists():
            return []
        return [name for name in OWN_NAMES if os.path.lexists(self.directory / name)]

    def write_manifest(self, manifest: Manifest) -> None:
        self.writer.write_json(self.directory / MANIFEST, asdict(manifest))
        if manifest.status == "unfinished":
            with suppress(OSError):  # room to say how the job ended, should the disk fill
                size = _RESERVE + (self.directory / MANIFEST).stat().st_size
                os.posix_fallocate(self._lock, 0, size)

    @property
    def has_set_aside(self) -> bool:
        return (self.directory / _REPLACED).exists()

    def begin(self, manifest: Manifest, copies: dict[str, bytes]) -> None:
        """Start a new run. Earlier results are set aside, for `undo` to bring back."""
        directory, names = self.directory, self.existing()
        self._drop_replaced()
        if (directory / CLEARING).exists():
            self._remove_own_files()
        figures = [f"{FIGURES}/{name}" for name in _figures(directory)] if names else []
        (directory / CLEARING).touch()
        for name in names + figures:
            (directory / _REPLACED / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).rename(directory / _REPLACED / name)
        self._holds_earlier_files = False
        for name, content in copies.items():
            with self.writer.replacing(directory / INPUTS / name) as file:
                file.write(content)
        self.write_manifest(manifest)
        (directory / CLEARING).unlink()

    def end(self, manifest: Manifest) -> None:
        self.writer.end_grace()
        os.ftruncate(self._lock, 0)
        self.write_manifest(manifest)
        self._drop_replaced()

    def undo(self) -> None:
        """Take back `begin`, and all that was written since. This needs no free space."""
        directory, replaced = self.directory, self.directory / _REPLACED
        if not self._holds_earlier_files:  # `begin` itself may have failed
            with suppress(FileNotFoundError):
                (directory / MANIFEST).replace(directory / CLEARING)
            self._remove_own_files()
        for name in [*OWN_NAMES, *(f"{FIGURES}/{p.name}" for p in replaced.glob(f"{FIGURES}/*"))]:
            with suppress(FileNotFoundError):
                (replaced / name).rename(directory / name)
        (directory / CLEARING).unlink(missing_ok=True)
        self._drop_replaced()

    def _drop_replaced(self) -> None:
        _remove(self.directory / _REPLACED)

    def _remove_own_files(self) -> None:
        for name in OWN_NAMES:
            _remove(self.directory / name)
            _remove(draft_of(self.directory / name))


def note_figures(directory: Path, paths: list[Path]) -> None:
    """Record figures as rhoflow's own, so that they go when their run is replaced."""
    names = {*_figures(directory), *(path.name for path in paths)}
    Writer().write_json(directory / FIGURE_LIST, sorted(names))


def _figures(directory: Path) -> list[str]:
    with suppress(InputError):
        listed = read_json(directory / FIGURE_LIST)
        return [path.name for path in (directory / FIGURES).glob("*") if path.name in listed]
    return []


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _lock(directory: Path) -> int:
    path, deadline = directory / _LOCK, time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < deadline:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # its last holder removes it
                return descriptor
        except (BlockingIOError, FileNotFoundError):
            time.sleep(0.05)
        except OSError:  # Lustre mounted without flock
            warnings.warn(f"{directory} cannot be locked: keep other jobs out of it", stacklevel=1)
            return descriptor
        os.close(descriptor)
    raise InputError(f"another job is writing to {directory}; wait for it, or use another --out")
