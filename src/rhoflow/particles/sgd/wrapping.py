"""The compiled SGD loop on periodic axes.

The neurons are wrapped into the box whenever they are sorted. A sample near a seam then acts
through each of its images that is in reach. Since δ is at most half a period, no neuron meets two.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined, kernel_merged
from rhoflow.core.lanes import Lanes, any_below, most, spread
from rhoflow.domains.domain import Domain
from rhoflow.particles.sgd.cells import find
from rhoflow.particles.sgd.data import DataSet
from rhoflow.particles.sgd.descent import (
    Batch,
    Descent,
    add_pushes,
    apply_pushes,
    begin_epoch,
    pull_of,
    settle,
    sum_bumps,
    update_found,
)
from rhoflow.particles.sgd.noise import Noise


class Images(NamedTuple):
    lows: Array
    periods: Array  # 0 along an axis with walls
    point: Array  # (1, d): the current image
    turns: Indices  # (3, d): its shift in periods, and the least and the largest in reach


def make_images(domain: Domain) -> Images:
    dim = domain.dim
    lows, periods = domain.bounds[:, 0].copy(), domain.periods.lengths(dim)
    return Images(lows, periods, np.zeros((1, dim)), np.zeros((3, dim), np.int64))


@kernel_inlined
def _wrap(images: Images, positions: Array) -> None:
    for axis, period in enumerate(images.periods):
        for i in range(len(positions) if period else 0):
            turns = np.floor((positions[i, axis] - images.lows[axis]) / period)
            positions[i, axis] = max(positions[i, axis] - period * turns, images.lows[axis])


@kernel_inlined
def _first_image(images: Images, points: Array, sample: int, reach: float) -> None:
    for axis, period in enumerate(images.periods):
        if period:
            offset = images.lows[axis] - points[sample, axis]
            images.turns[0, axis] = images.turns[1, axis] = math.ceil((offset - reach) / period)
            images.turns[2, axis] = math.floor((offset + reach) / period) + 1
        images.point[0, axis] = points[sample, axis] + period * images.turns[0, axis]


@kernel_inlined
def _next_image(images: Images, points: Array, sample: int) -> bool:
    """Counts through the shifts like an odometer. False once it is back at the first."""
    turns = images.turns
    for axis, period in enumerate(images.periods):
        carries = turns[0, axis] == turns[2, axis]
        turns[0, axis] = turns[1, axis] if carries else turns[0, axis] + 1
        images.point[0, axis] = points[sample, axis] + period * turns[0, axis]
        if not carries:
            return True
    return False


@kernel_merged
def _step(
    descent: Descent, batch: Batch, images: Images, noise: Noise, samples: DataSet, now: int
) -> Lanes:
    """Return the squared travel of the neurons that have moved."""
    cells, epoch, dim, point = descent.cells, descent.epoch[0], descent.cells.dim, images.point
    radius, count, travel = descent.activation.delta + epoch.slack, 0, spread(0.0)
    is_default = not len(descent.activation.pieces)
    for sample in range(now * batch.size, (now + 1) * batch.size):
        _first_image(images, samples.points, sample, radius + epoch.margin)
        output, pull, is_pushing = 0.0, 0.0, False
        while True:  # round the images once for the output, and again to push the neurons
            found = find(cells, dim, point, 0, radius, epoch.margin)
            epoch.visits += found + 1
            if descent.sigma:
                found, drift = update_found(descent, noise, point, 0, now, found)
                travel = most(drift, travel)
            output += sum_bumps(descent, point, 0, found, dim, is_default)
            if is_pushing:
                count = add_pushes(descent, batch, point, 0, found, pull, count)
            if not _next_image(images, samples.points, sample):
                if is_pushing:
                    break
                pull, is_pushing = pull_of(descent, output, samples.labels[sample]), True
    return most(apply_pushes(descent, batch, noise, now, count), travel)


@kernel
def descend_with_wrapping(
    descent: Descent,
    batch: Batch,
    images: Images,
    noise: Noise,
    positions: Array,
    samples: DataSet,
    first: int,
    end: int,
) -> None:
    """As `descend_in_batches`."""
    epoch = descent.epoch[0]
    for now in range(first, end):
        if now == 0 or now == epoch.end:
            _wrap(images, positions)
            begin_epoch(descent, positions, now)
        if any_below(epoch.margin**2, _step(descent, batch, images, noise, samples, now)):
            epoch.end = now + 1
        if now + 1 == epoch.end or now + 1 == end:
            settle(descent, noise, positions, now + 1)
    _wrap(images, positions)
