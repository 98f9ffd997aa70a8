"""Whether a case may carry on from a stored run."""

import math
import reprlib
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rhoflow.case.schema import flattened
from rhoflow.errors import InputError
from rhoflow.fem.solve import SINGLE_RUN
from rhoflow.storage.files import Writer, read_arrays, read_json, reading
from rhoflow.storage.layout import CHECKPOINTS, PARTICLES, SOLUTION, Manifest, read_manifest

_FREE_KEYS = ("time.save", "checkpoint.interval", "solver.max_nodes")


class AlreadyDone(InputError):
    """The folder holds the finished results of this very case."""


def resumable(directory: Path, name_in_use: str, new: Manifest, resume: bool) -> Manifest:
    """The manifest of the run in a folder that is in use, if the new run may continue it."""
    remedy = "use another --out, or --overwrite to replace it"
    if not (old := read_manifest(directory)):
        raise InputError(f"{directory} already has a {name_in_use}; {remedy}")
    if "time" not in old.case or "time" not in new.case:  # steady states have no checkpoints
        if old.status == "done" and _settings(old) == _settings(new):
            raise AlreadyDone(f"{directory} already holds the results of this run; {remedy}")
        raise InputError(f"{directory} holds another run; {remedy}")
    if difference := _change(directory, old, new) or _change_of_times(directory, old, new):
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


def _change(directory: Path, old: Manifest, new: Manifest) -> str | None:
    """The first difference that stands in the way, in words."""
    before, after = _settings(old), _settings(new)
    if (directory / CHECKPOINTS / f"{SINGLE_RUN}.npz").exists():  # whose degree is 1 unless given
        before, after = ({"solver.degree": 1} | each for each in (before, after))
    for key in after | before:
        if key not in _FREE_KEYS and before.get(key) != after.get(key):
            if key in old.inputs and key in new.inputs:
                return f"the contents of {key}, {flattened(new.case)[key]}, have changed"
            was, now = (_shown(flattened(each.case).get(key)) for each in (old, new))
            return f"{key} was {was}, and is now {now}"
    return None


def _times(manifest: Manifest) -> list[float]:
    return manifest.case["time"]["save"]


def _change_of_times(directory: Path, old: Manifest, new: Manifest) -> str | None:
    """Times with results are fixed. A mistyped end may be reached by the PDE's first meshes at
    once, so that time stays open until the run has all its numbers."""
    fixed = _times(old)
    if old.status != "done" and not old.once_reported and _times(new)[: len(fixed)] != fixed:
        counts = [0]
        if (path := directory / SOLUTION).exists():
            with reading(path):
                counts.append(min(len(read_json(path)["diagnostics"]["t"]), len(fixed)) - 1)
        if (path := directory / PARTICLES).exists():
            with reading(path):
                counts.append(len(read_arrays(path)["times"]) - 1)
        fixed = fixed[: max(counts)]
    if _times(new)[: len(fixed)] != fixed:
        return f"time.save must begin with the times already reached, {_shown(fixed)}"
    return None


def drop_overtaken_checkpoints(
    directory: Path, old: Manifest, new: Manifest, writer: Writer
) -> None:
    """A mesh or a replica that has run past the first time that changed must start again, and
    what was measured between two meshes from then on is forgotten."""
    if _times(new)[: len(_times(old))] == _times(old):
        return
    pairs = zip_longest(_times(old), _times(new), fillvalue=math.inf)
    changed = next(min(pair) for pair in pairs if pair[0] != pair[1])
    if len(_times(new)) < len(_times(old)):
        changed = min(changed, math.nextafter(_times(new)[-1], math.inf))
    kept = 1 + sum(t < changed for t in _times(old))
    for path in (directory / CHECKPOINTS).glob("*-gaps.npz"):
        writer.write_arrays(path, {"gaps": read_arrays(path)["gaps"][:kept]})
    for path in (directory / CHECKPOINTS).glob("*.npz"):
        if path.name.startswith("w2-") or _time_reached(read_arrays(path)) >= changed:
            for each in (path, *path.parent.glob(f"{path.stem}-*.h5")):
                each.unlink()


def _time_reached(checkpoint: dict[str, Any]) -> float:
    if "recorded" in checkpoint and "t" not in checkpoint:  # a replica from version 0.1.0
        return (checkpoint["recorded"] + 0.5) * checkpoint["step"]
    return checkpoint.get("t", 0.0)


def _shown(value: Any) -> str:
    return "not set" if value is None else reprlib.repr(value)
