"""Nodes that hang on the face of a larger element, and have no unknown of their own.

An edge that ends at such a node ends at the nearest node of that face instead, its anchor. What
arrives there at high order is then passed on to the face's other nodes, along edges called ties.
So the graph has only nodes that hold mass.
"""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled

_LEEWAY = 3.0  # times a node's density, up to which a hanging node may draw on it


class Hanging:
    """Its nodes are numbered after a space's own. `shares` is the sparse matrix of their values."""

    def __init__(self, shares: Any) -> None:
        self.shares, self.size = shares, shares.shape[1]
        self._rows = shares.indptr.astype(np.int64), shares.indices.astype(np.int64), shares.data
        self._homes = np.arange(shares.shape[0]).repeat(np.diff(shares.indptr))
        # Rounded, and with ties broken by order, so that all ranks choose alike.
        ranking = np.rint(1e6 * shares.data).astype(int) * shares.nnz + np.arange(shares.nnz)
        nearest = np.maximum.reduceat(ranking, shares.indptr[:-1]) % max(shares.nnz, 1)
        self.anchors = np.r_[np.arange(self.size), shares.indices[nearest]]
        self._work = np.empty((4, len(self.anchors)))

    def completed(self, values: Array) -> Array:
        return np.concatenate([values, self.shares @ values])

    def folded(self, amounts: Array) -> Array:
        """The transpose of `completed`."""
        return amounts[: self.size] + amounts[self.size :] @ self.shares

    def raise_anchors(self, values: Array, completed: Array) -> None:
        """Each value becomes at least its own of `completed`, and those of what hangs on it."""
        np.maximum(values, completed[: self.size], out=values)
        np.maximum.at(values, self.anchors[self.size :], completed[self.size :])

    def tied(self, points: Array, ends: Indices, weights: Array) -> tuple[Indices, Array]:
        """The edges between anchors, followed by the ties. An edge that has become longer gets a
        smaller weight, so that an even slope drives the same flux through it."""
        (moved,) = np.nonzero((ends[0] >= self.size) | (ends[1] >= self.size))
        old, new = (
            points[at[1]] - points[at[0]] for at in (ends[:, moved], self.anchors[ends[:, moved]])
        )
        squares, along = np.einsum("ed,ed->e", old, old), np.einsum("ed,ed->e", old, new)
        weights = np.r_[weights, np.zeros(self.shares.nnz)]
        weights[moved] *= (along > 1e-9 * squares) * squares / np.maximum(along, squares)
        ties = self.anchors[self.size + self._homes], self.shares.indices
        return np.hstack([self.anchors[ends], ties]), weights

    def inputs(self, mobility: Array, chemical: Array, is_linear: bool) -> Array:
        """Rows that the next call overwrites: both `completed`, and two of zeros."""
        _complete(*self._rows, mobility, chemical, is_linear, self._work)
        return self._work

    def pass_on(self, gains: Array, transfers: Array, duration: float, inflows: Array) -> None:
        """Add the nodes' `gains` to any `inflows`, and what the ties carry to their `transfers`."""
        _pass_on(*self._rows, gains, transfers, duration, inflows)


@compiled
def _complete(
    starts: Indices, nodes: Indices, shares: Array, mobility: Array, chemical: Array,
    is_linear: bool, out: Array,
) -> None:  # fmt: skip
    """Beside a nearly empty node, a hanging one counts as nearly empty too. That makes its patches
    rough, so they leave the flux to the two-point scheme, which cannot overdraw a node."""
    size = len(mobility)
    for node in range(out.shape[1]):
        out[2, node] = out[3, node] = 0.0
    for node in range(size):
        out[0, node], out[1, node] = mobility[node], chemical[node]
    for row in range(len(starts) - 1):
        base = chemical[nodes[starts[row]]]  # less which, a constant is kept exactly
        mean, rise, most = 0.0, 0.0, np.inf
        for at in range(starts[row], starts[row + 1]):
            mean += shares[at] * mobility[nodes[at]]
            rise += shares[at] * (chemical[nodes[at]] - base)
            most = min(most, _LEEWAY * mobility[nodes[at]] / abs(shares[at]))
        out[0, size + row] = mean if is_linear else max(min(mean, most), 0.0)
        out[1, size + row] = base + rise


@compiled
def _pass_on(
    starts: Indices, nodes: Indices, shares: Array, gains: Array, transfers: Array,
    duration: float, inflows: Array,
) -> None:  # fmt: skip
    size = len(gains) - len(starts) + 1
    for node in range(len(inflows)):
        inflows[node] += gains[node]
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            flux = shares[at] * gains[size + row]
            transfers[at] += duration * flux
            if len(inflows):
                inflows[nodes[at]] += flux
