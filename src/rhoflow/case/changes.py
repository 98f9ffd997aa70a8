"""Whether a case may carry on from a stored run."""

import reprlib
from pathlib import Path
from typing import Any

from rhoflow.case.schema import flattened
from rhoflow.errors import InputError
from rhoflow.storage.layout import CHECKPOINTS, SOLUTION, Manifest, read_manifest

_FREE_KEYS = ("time.save", "checkpoint.interval", "solver.max_nodes")


class AlreadyDone(InputError):
    """The folder holds the finished results of this very case."""


def resumable(directory: Path, name_in_use: str, new: Manifest, resume: bool) -> Manifest:
    """The manifest of the run in a folder that is in use, if the new run may continue it."""
    remedy = "use another --out, or --overwrite to replace it"
    if not (old := read_manifest(directory)):
        raise InputError(f"{directory} already has a {name_in_use}; {remedy}")
    if difference := _change(old, new):
        if resume:
            raise InputError(f"cannot resume {directory}: {difference}")
        raise InputError(f"{directory} holds another run ({difference}); {remedy}")
    if not resume:
        if old.status == "done" and old.case["time"] == new.case["time"]:
            raise AlreadyDone(f"{directory} already holds the results of this run; {remedy}")
        raise InputError(
            f"{directory} already holds a run of this case ({old.status}); use --resume to "
            "continue it, or --overwrite to start again"
        )
    if (directory / SOLUTION).exists() and not (directory / CHECKPOINTS).exists():
        raise InputError(f"cannot resume {directory}: {CHECKPOINTS} has been deleted")
    return old


def _settings(manifest: Manifest) -> dict[str, Any]:
    """Files and functions count by their contents, whatever their names."""
    checksums = {key: entry["checksum"] for key, entry in manifest.inputs.items()}
    return flattened(manifest.case) | checksums


def _change(old: Manifest, new: Manifest) -> str | None:
    """The first difference that stands in the way, in words."""
    before, after = _settings(old), _settings(new)
    for key in after | before:
        if key not in _FREE_KEYS and before.get(key) != after.get(key):
            if key in old.inputs and key in new.inputs:
                return f"the contents of {key}, {flattened(new.case)[key]}, have changed"
            was, now = (_shown(flattened(each.case).get(key)) for each in (old, new))
            return f"{key} was {was}, and is now {now}"
    times = before["time.save"]
    if after["time.save"][: len(times)] != times:
        return f"time.save must begin with the earlier times, {_shown(times)}"
    return None


def _shown(value: Any) -> str:
    return "not set" if value is None else reprlib.repr(value)
