"""Files that appear whole or not at all."""

import json
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from rhoflow.errors import InputError

_SYNC_THREADS = 32  # file systems merge requests that arrive together


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


class Writer:
    """Renames each file into place, which is enough to survive a kill.

    Surviving a power cut takes fsync, at milliseconds a file. So that is put off until a file is
    written that names the others, and for the first `grace` seconds, when little could be lost.
    """

    def __init__(self, grace: float = 0.0) -> None:
        self.unsynced: set[Path] = set()
        self._grace_ends = time.monotonic() + grace

    def end_grace(self) -> None:
        self._grace_ends = 0.0

    @contextmanager
    def replacing(self, path: Path, *, commits: bool = False) -> Iterator[IO[bytes]]:
        """If it `commits`, the file reaches the disk after all that were written before it."""
        draft, is_durable = draft_of(path), commits and time.monotonic() >= self._grace_ends
        try:
            with naming_file(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    yield file
                if is_durable:
                    self._sync_with(draft)
                draft.replace(path)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        if is_durable:
            _sync(path.parent)
        else:
            self.unsynced.add(path)

    def write_json(self, path: Path, content: Any) -> None:
        with self.replacing(path, commits=True) as file:
            file.write(json.dumps(content, indent=1, default=_plain).encode() + b"\n")

    def write_arrays(self, path: Path, arrays: dict[str, Any]) -> None:
        with self.replacing(path, commits=True) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def _sync_with(self, draft: Path) -> None:
        folders = {path.parent for path in self.unsynced}
        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            list(pool.map(_sync, {draft} | self.unsynced | folders))
        self.unsynced.clear()


def _sync(path: Path) -> None:
    with suppress(FileNotFoundError):  # discarded since
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _plain(value: np.ndarray | np.generic) -> Any:
    """JSON has no NaN."""
    return np.where(value == value, np.asarray(value, object), np.array(None)).tolist()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # JSON, ZIP and HDF5 each fail in their own ways
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is missing or damaged ({reason})") from None


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def read_arrays(path: Path) -> dict[str, Any]:
    """Numbers and strings come back as Python's own."""
    with reading(path), np.load(path, allow_pickle=False) as file:
        return {name: array.item() if not array.ndim else array for name, array in file.items()}
