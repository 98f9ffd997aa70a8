"""Refusing jobs that cannot fit, before anything is allocated."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from rhoflow.errors import InputError
from rhoflow.model.domain import Domain

# Peak use of a solve, by dimension.
BYTES_PER_NODE = {1: 1000, 2: 1500, 3: 5000}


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


def require_mesh_fits(
    domain: Domain, h: float | None, subdivisions: int = 1, share: float = 1
) -> None:
    """`share` is the part of the mesh that this machine holds."""
    if domain.dim not in BYTES_PER_NODE:
        raise InputError(f"meshes exist in 1, 2 and 3 dimensions; this domain has {domain.dim}")
    nodes = domain.count_nodes(h, subdivisions)
    needed = share * nodes * BYTES_PER_NODE[domain.dim]
    require_memory(needed, f"a mesh of {nodes:.3g} nodes", "use a larger h or a smaller refine")
