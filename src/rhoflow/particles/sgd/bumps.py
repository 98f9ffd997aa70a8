"""Evaluating bumps: one block at a time, as weighted sums, and as a feature matrix."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.core.lanes import (
    WIDTH,
    Lanes,
    floor,
    gather,
    if_below,
    least,
    load,
    most,
    spread,
    store,
    total,
)
from rhoflow.mesh.periods import Periods
from rhoflow.particles.sgd.activation import Activation
from rhoflow.particles.sgd.cells import Cells, distances, find, make_cells, most_blocks, sort


@kernel_inlined
def profile(activation: Activation, is_default: bool, radii: Lanes) -> tuple[Lanes, Lanes]:
    """κ(t) and κ′(t) / t at t = distance / δ. Both are exactly 0 beyond δ, and in padding."""
    t = least(radii * (1 / activation.delta), 1.0)
    if is_default:
        return 1.0 + t * t * (t * (2.0 * t - 2.0) - 1.0), t * (8.0 * t - 6.0) - 2.0
    count = len(activation.pieces)
    piece = least(floor(t * count), count - 1)
    s, first = t * count - piece, 4.0 * piece
    a, b = gather(activation.pieces, first), gather(activation.pieces, first + 1.0)
    c, d = gather(activation.pieces, first + 2.0), gather(activation.pieces, first + 3.0)
    values = a + s * (b + s * (c + s * d))
    slopes = (b + s * (2.0 * c + 3.0 * s * d)) * count / most(t, 1e-100)
    return if_below(t, 1.0, values, 0.0), if_below(t, 1.0, slopes, 0.0)


@kernel
def _evaluate(
    cells: Cells, activation: Activation, weights: Array, points: Array, sums: Array, terms: Array
) -> None:
    """Fill `sums`, and unless it is empty, `terms`: each point's terms, slot by slot."""
    for point in range(len(points)):
        running = spread(0.0)
        for k in range(find(cells, cells.dim, points, point, activation.delta, 0.0)):
            block = cells.found[k]
            radii = distances(cells, cells.dim, block, points, point)
            values = profile(activation, not len(activation.pieces), radii)[0] * load(
                weights, block
            )
            running += values
            if len(terms):
                store(terms, point * len(weights) + block, values)
        sums[point] = total(running)


class Bumps:
    """The functions K^δ(· − w_i) of fixed (N, d) centres."""

    def __init__(self, activation: Activation, centres: Array) -> None:
        self._activation, self._periods = activation, Periods.from_lengths(activation.periods)
        centres, self._originals = self._periods.images(centres, activation.delta)
        bounds = np.column_stack([centres.min(axis=0), centres.max(axis=0)])
        self._cells = make_cells(bounds, len(centres), activation.delta)
        sort(self._cells, np.array(centres, order="C"))

    def _evaluate(self, points: Array, weights: Array | float, terms: Array) -> Array:
        slotted = np.zeros((most_blocks(self._cells), WIDTH))
        weights = np.take(weights, self._originals) if np.ndim(weights) else weights
        slotted.flat[self._cells.slots] = self._activation.height * weights
        sums = np.empty(len(points))
        points = np.require(self._periods.wrap(points), float, ["C", "W"])
        _evaluate(self._cells, self._activation, slotted, points, sums, terms)
        return sums

    def combine(self, points: Array, weights: Array | float) -> Array:
        """Σ weights_i K^δ(x − w_i) at each point."""
        return self._evaluate(points, weights, np.empty((0, WIDTH)))

    def features(self, points: Array) -> Array:
        """The (n, N) matrix K^δ(x_j − w_i)."""
        terms = np.zeros((len(points), most_blocks(self._cells) * WIDTH))
        self._evaluate(points, 1.0, terms)
        terms = terms.take(self._cells.slots, axis=1)
        if self._periods:
            return np.add.reduceat(terms, np.unique(self._originals, return_index=True)[1], axis=1)
        return terms
