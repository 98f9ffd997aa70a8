"""The network's bump as plain numbers, which compiled code reads and storage can keep."""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.model.network import BumpNetwork

_PIECES = 2048


class Activation(NamedTuple):
    """K^δ(x) = height κ(|x| / δ)."""

    delta: float
    height: float
    pieces: Array  # (n, 4): κ as cubics on equal parts of [0, 1]; empty for the default κ
    periods: Array  # the length of each axis round which bumps wrap, and 0 for each other


def activation_of(network: BumpNetwork) -> Activation:
    if not isinstance(network, BumpNetwork):
        raise InputError(f"the network must be a BumpNetwork, not {network!r}")
    bump = network.bump
    if bump is None:
        raise InputError("neurons need delta > 0: delta = 0 is a limit that only the PDE has")
    periods = network.domain.periods.lengths(network.domain.dim)
    if bump.is_default:
        return Activation(bump.delta, float(bump.height), np.empty((0, 4)), periods)
    # Each cubic uses its own part only, so a kink in the profile disturbs no other part.
    nodes = np.array([0, 0.25, 0.75, 1])
    radii = ((np.arange(_PIECES) + nodes[:, None]) / _PIECES).clip(1e-15, 1 - 1e-15)
    pieces = np.linalg.solve(np.vander(nodes, increasing=True), bump.profile(radii))
    return Activation(bump.delta, float(bump.height), np.ascontiguousarray(pieces.T), periods)
