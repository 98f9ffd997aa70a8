"""Refusing jobs that cannot fit, before anything is allocated."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from rhoflow.errors import InputError


@cache
def machine_memory() -> int:
    """The bytes that this machine, or this container, may use."""
    import psutil

    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        return min(limit, psutil.virtual_memory().total)
    return int(psutil.virtual_memory().total)


def require_memory(needed: float, job: str, remedy: str) -> None:
    if needed > machine_memory():
        raise InputError(
            f"{job} would need about {needed / 1e9:,.3g} GB of memory, and this machine has "
            f"{machine_memory() / 1e9:.3g} GB; {remedy}"
        )
