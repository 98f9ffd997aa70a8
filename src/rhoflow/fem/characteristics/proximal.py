"""Each point's implicit step: the least of V(y) + |y − anchor|² / 2 span in the domain.

This is a proximal bundle method. V is modelled by the highest of a few tangent planes, and the
domain by the half-spaces at which trial points have met its walls. Two planes make a kink, so a
point slides along one at the right speed, and nothing needs a second derivative.
"""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.fem.characteristics.walls import Walls

Landscape = Callable[[Array], tuple[Array, Array]]  # the values and the gradients at points

_MOST_TRIALS = 60
_TOUCHING = 1e-9  # of its coordinates: a point so near a wall is on it


def proximal(
    landscape: Landscape,
    walls: Walls,
    anchors: Array,
    span: float,
    guesses: Array,
    cells: Indices,
    accuracy: float,
    noise: float,
) -> tuple[Array, Indices, Array]:
    """The points, their cells, and a bound on the error of each that has missed the `accuracy`.

    `noise` is the round-off in V.
    """
    count, dim = anchors.shape
    best, best_cells, heights = np.empty((count, dim)), cells.copy(), np.empty(count)
    cuts, sizes = np.empty((count, dim + 4, dim + 2)), np.zeros(count, np.int64)
    radii, gains, work = np.empty(count), np.zeros(count), np.empty((dim + 3, dim))
    open_, targets = np.arange(count), np.array(guesses, order="C")
    for _ in range(_MOST_TRIALS):
        own_cells = best_cells[open_]
        trials = walls.reach(targets, own_cells)
        left = _advance(
            open_, targets, trials, own_cells, *landscape(trials), anchors, span, accuracy, noise,
            best, best_cells, heights, cuts, sizes, radii, gains, work,
        )  # fmt: skip
        open_, targets = open_[:left], targets[:left]
        if not left:
            break
    return best, best_cells, np.sqrt(2 * span * gains)


@kernel
def _advance(
    open_: Indices, targets: Array, trials: Array, trial_cells: Indices, values: Array,
    slopes: Array, anchors: Array, span: float, accuracy: float, noise: float, best: Array,
    best_cells: Indices, heights: Array, cuts: Array, sizes: Indices, radii: Array, gains: Array,
    work: Array,
) -> int:  # fmt: skip
    """Take in what the trials have shown, and count the points to try again. They move to the
    front of `open_`, with new `targets`.

    A row of a point's `cuts` has a gradient or a wall's normal, then its level at the `best` point
    (less V there, for a plane), and then 1 for a plane or 0 for a wall. The first is the plane at
    the best point.
    """
    dim, left = anchors.shape[1], 0
    pull, move = work[dim + 1], work[dim + 2]
    for n in range(len(open_)):
        i, rise, length, overshoot, scale = open_[n], 0.0, 0.0, 0.0, 0.0
        own, size = cuts[i], sizes[i]
        for axis in range(dim):
            move[axis] = trials[n, axis] - best[i, axis] if size else 0.0
            rise += move[axis] * (trials[n, axis] - anchors[i, axis] - move[axis] / 2) / span
            length += move[axis] ** 2
            overshoot += (targets[n, axis] - trials[n, axis]) ** 2
            scale += abs(trials[n, axis])
        row, level = size, values[n] - heights[i]
        if not size or level + rise <= noise:
            for k in range(size):
                for axis in range(dim):
                    own[k, dim] += own[k, axis] * move[axis]
                own[k, dim] -= level * own[k, dim + 1]
            for axis in range(dim + 2):
                own[size, axis] = own[0, axis]
            radii[i] = max(radii[i] if size else 0.0, 3 * np.sqrt(length))
            row, level, heights[i], best_cells[i] = 0, 0.0, values[n], trial_cells[n]
            for axis in range(dim):
                best[i, axis], move[axis] = trials[n, axis], 0.0
        own[row, dim], own[row, dim + 1], size = level, 1.0, size + 1
        for axis in range(dim):
            own[row, axis], pull[axis] = slopes[n, axis], anchors[i, axis] - best[i, axis]
            own[row, dim] -= slopes[n, axis] * move[axis]
        least = 1e-14 * scale
        for k in range(size):  # a slighter overshoot would give a wall's normal only roughly
            if not own[k, dim + 1] and own[k, dim] > -_TOUCHING * scale:
                own[k, dim], least = 0.0, _TOUCHING * scale
        if overshoot > least**2:
            own[size, dim], own[size, dim + 1], size = 0.0, 0.0, size + 1
            for axis in range(dim):
                own[size - 1, axis] = (targets[n, axis] - trials[n, axis]) / np.sqrt(overshoot)
                own[size - 1, dim] -= own[size - 1, axis] * move[axis]

        gain, active = least_of_model(own, size, pull, span, move, work)
        is_first, sizes[i], length = not sizes[i], 1, 0.0
        for k in range(1, size):
            if active >> k & 1:
                for axis in range(dim + 2):
                    own[sizes[i], axis] = own[k, axis]
                sizes[i] += 1
        allowed = accuracy**2 / (2 * span) + noise
        for axis in range(dim):  # the model's own round-off
            allowed += 1e-15 * span * own[0, axis] ** 2
        if not is_first and gain <= allowed:
            gains[i] = 0.0
            continue
        for axis in range(dim):
            length += move[axis] ** 2
            radii[i] += abs(pull[axis]) + 10 * accuracy if is_first else 0.0
        for axis in range(dim):
            share = min(1.0, radii[i] / (np.sqrt(length) + 1e-300))
            targets[left, axis] = best[i, axis] + share * move[axis]
        open_[left], gains[i], left = i, gain, left + 1
    return left


@kernel
def least_of_model(
    cuts: Array, size: int, pull: Array, span: float, move: Array, work: Array
) -> tuple[float, int]:
    """The `move` at which the highest plane plus |move − pull|² / 2 span is least, within the
    walls. It returns how much that gains, and as bits the cuts that are active there.

    It tries each set of cuts that could be. A plane that passes over the best point, where V is
    not convex, is put as far under it.
    """
    dim, gain, active = len(pull), 0.0, 1
    trial = work[dim]
    for axis in range(dim):
        move[axis] = 0.0
    for chosen in range(1, 1 << size):
        base, count = -1, 0
        for k in range(size - 1, -1, -1):
            if chosen >> k & 1:
                base, count = k if cuts[k, dim + 1] else base, count + 1
        if base < 0 or count > dim + 1:
            continue
        for axis in range(dim):
            trial[axis] = pull[axis] - span * cuts[base, axis]
        rank = 0
        for k in range(size):  # project on where each is active too, by Gram and Schmidt
            if k == base or not chosen >> k & 1:
                continue
            miss, whole = _level(cuts, k) - cuts[k, dim + 1] * _level(cuts, base), 0.0
            for axis in range(dim):
                work[rank, axis] = cuts[k, axis] - cuts[k, dim + 1] * cuts[base, axis]
                miss += work[rank, axis] * trial[axis]
                whole += work[rank, axis] ** 2
            for before in range(rank):
                overlap = 0.0
                for axis in range(dim):
                    overlap += work[rank, axis] * work[before, axis]
                for axis in range(dim):
                    work[rank, axis] -= overlap * work[before, axis]
            square = 0.0
            for axis in range(dim):
                square += work[rank, axis] ** 2
            if square <= 1e-22 * whole:
                break
            for axis in range(dim):
                trial[axis] -= miss / square * work[rank, axis]
                work[rank, axis] /= np.sqrt(square)
            rank += 1
        if rank < count - 1:
            continue
        highest, cost, is_inside = -np.inf, 0.0, True
        for k in range(size):
            height = _level(cuts, k)
            for axis in range(dim):
                height += cuts[k, axis] * trial[axis]
            if cuts[k, dim + 1]:
                highest = max(highest, height)
            elif height > 0 and not chosen >> k & 1:
                is_inside = False
        for axis in range(dim):
            cost += trial[axis] * (trial[axis] / 2 - pull[axis]) / span
        if is_inside and -highest - cost >= gain:
            gain, active = -highest - cost, chosen
            for axis in range(dim):
                move[axis] = trial[axis]
    return gain, active


@kernel_inlined
def _level(cuts: Array, k: int) -> float:
    level = cuts[k, cuts.shape[1] - 2]
    return -abs(level) if cuts[k, cuts.shape[1] - 1] else min(level, 0.0)
