"""Whether a case may carry on from a stored run."""

import reprlib
from typing import Any

from rhoflow.case.schema import flattened
from rhoflow.storage.layout import Manifest

_FREE_KEYS = ("time.save", "checkpoint.interval", "solver.max_nodes")


def _settings(manifest: Manifest) -> dict[str, Any]:
    """Files count by their contents, wherever they are."""
    checksums = {key: entry["checksum"] for key, entry in manifest.inputs.items()}
    return flattened(manifest.case) | checksums


def change(old: Manifest, new: Manifest) -> str | None:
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
