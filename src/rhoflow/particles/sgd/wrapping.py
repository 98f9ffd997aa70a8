"""Periodic axes in the compiled SGD loop.

The neurons are wrapped into the box whenever they are sorted. A sample near a seam then acts
through each of its images that is in reach. Since δ is at most half a period, no neuron meets two.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_inlined
from rhoflow.domains.domain import Domain


class Images(NamedTuple):
    lows: Array
    periods: Array  # 0 along an axis with walls
    point: Array  # (1, d): the current image
    turns: Indices  # (3, d): its shift in periods, and the least and the largest in reach


def make_images(domain: Domain) -> Images | None:
    """With None, the loop is compiled without any trace of them."""
    dim = domain.dim
    lows, periods = domain.bounds[:, 0].copy(), domain.periods.lengths(dim)
    point, turns = np.zeros((1, dim)), np.zeros((3, dim), np.int64)
    return Images(lows, periods, point, turns) if domain.periods else None


@kernel_inlined
def wrap(images: Images | None, positions: Array) -> None:
    if images is None:
        return
    for axis, period in enumerate(images.periods):
        for i in range(len(positions) if period else 0):
            turns = np.floor((positions[i, axis] - images.lows[axis]) / period)
            positions[i, axis] = max(positions[i, axis] - period * turns, images.lows[axis])


@kernel_inlined
def first_image(images: Images, points: Array, sample: int, reach: float) -> int:
    """Return how many are in reach."""
    count = 1
    for axis, period in enumerate(images.periods):
        if period:
            offset = images.lows[axis] - points[sample, axis]
            images.turns[0, axis] = images.turns[1, axis] = math.ceil((offset - reach) / period)
            images.turns[2, axis] = math.floor((offset + reach) / period) + 1
            count *= images.turns[2, axis] - images.turns[1, axis] + 1
        images.point[0, axis] = points[sample, axis] + period * images.turns[0, axis]
    return count


@kernel_inlined
def next_image(images: Images, points: Array, sample: int) -> None:
    """Counts through the shifts like an odometer, so the first follows the last."""
    turns = images.turns
    for axis, period in enumerate(images.periods):
        carries = turns[0, axis] == turns[2, axis]
        turns[0, axis] = turns[1, axis] if carries else turns[0, axis] + 1
        images.point[0, axis] = points[sample, axis] + period * turns[0, axis]
        if not carries:
            return
