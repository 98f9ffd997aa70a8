"""Refusing meshes that cannot fit, before they are built."""

from rhoflow.core.limits import require_memory
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError

# Peak use of a solve, by dimension.
BYTES_PER_NODE = {1: 1000, 2: 1500, 3: 5000}


def require_mesh_fits(
    domain: Domain, h: float | None, subdivisions: int = 1, share: float = 1
) -> None:
    """`share` is the part of the mesh that this machine holds."""
    if domain.dim not in BYTES_PER_NODE:
        raise InputError(f"meshes exist in 1, 2 and 3 dimensions; this domain has {domain.dim}")
    nodes = domain.count_nodes(h, subdivisions)
    needed = share * nodes * BYTES_PER_NODE[domain.dim]
    require_memory(needed, f"a mesh of {nodes:.3g} nodes", "use a larger h or a smaller refine")
