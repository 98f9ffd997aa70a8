"""The compiled SGD loop. A step touches only the neurons near its sample.

Neurons stay sorted for an epoch, which ends when one has moved further than a margin. A block gets
the noise that it is owed when a sample may reach it, and at the end of the epoch.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.model.checks import Array, Indices
from rhoflow.particles.activation import Activation
from rhoflow.particles.bumps import profile
from rhoflow.particles.cells import Cells, count_blocks, find, sort, squared_distances, unsort
from rhoflow.particles.lanes import (
    Lanes,
    any_below,
    compiled,
    empty_rows,
    inlined,
    internal,
    load,
    most,
    spread,
    store,
    total,
)
from rhoflow.particles.noise import Noise
from rhoflow.particles.walls import SIGMAS, Walls, clip, confine, depths, diffuse, kick

_EPOCH = np.dtype([("margin", float), ("slack", float), ("end", np.int64), ("visits", np.int64)])


class Descent(NamedTuple):
    activation: Activation
    cells: Cells
    walls: Walls
    step: float
    sigma: float  # of one step's noise, along each axis
    anchors: Array  # `cells.rows` at the last sort
    clocks: Indices  # the step up to which each block has had its noise
    is_near_wall: np.ndarray  # whether each block may meet a wall in this epoch
    epoch: np.ndarray  # one record; `slack` bounds the noise that any neuron is owed


def make_descent(
    activation: Activation, cells: Cells, walls: Walls, step: float, tau: float
) -> Descent:
    blocks = len(cells.found)
    return Descent(
        activation,
        cells,
        walls,
        step,
        sigma=math.sqrt(2 * step * tau),
        anchors=empty_rows(len(cells.rows)),
        clocks=np.empty(blocks, np.int64),
        is_near_wall=np.empty(blocks, bool),
        epoch=np.zeros(1, _EPOCH),
    )


@internal
def _begin_epoch(descent: Descent, positions: Array, now: int) -> None:
    cells, walls, epoch = descent.cells, descent.walls, descent.epoch[0]
    delta = descent.activation.delta
    # A wider margin means fewer sorts but longer searches: keep the two costs alike.
    if now == 0:
        epoch.margin = delta / 4
    elif epoch.visits < len(positions):
        epoch.margin = min(epoch.margin * 1.25, 16 * delta)
    elif epoch.visits > 4 * len(positions):
        epoch.margin = max(epoch.margin / 1.25, delta / 32)
    epoch.visits, epoch.slack, epoch.end = 0, 0.0, 2**62
    if descent.sigma:
        slack = epoch.margin
        for axis in range(cells.dim if walls.is_box else 0):
            slack = min(slack, (walls.high[axis] - walls.low[axis]) / 2)
        length = max(int(min((slack / (SIGMAS * descent.sigma)) ** 2, 1e15)), 1)
        epoch.slack, epoch.end = SIGMAS * descent.sigma * math.sqrt(length), now + length
    sort(cells, positions)
    for block in range(count_blocks(cells)):
        descent.clocks[block] = now
        room = depths(walls, cells.rows, block)
        descent.is_near_wall[block] = any_below(room, epoch.margin + epoch.slack)
        for row in range(block * cells.dim, (block + 1) * cells.dim):
            store(descent.anchors, row, load(cells.rows, row))


@inlined
def _squared_travel(descent: Descent, block: int) -> Lanes:
    cells, squares = descent.cells, spread(0.0)
    for row in range(block * cells.dim, (block + 1) * cells.dim):
        offsets = load(cells.rows, row) - load(descent.anchors, row)
        squares += offsets * offsets
    return squares


@inlined
def _pay_noise(descent: Descent, noise: Noise, block: int, now: int) -> None:
    cells, owed = descent.cells, now - descent.clocks[block]
    descent.clocks[block] = now
    if owed and descent.is_near_wall[block]:
        diffuse(descent.walls, cells.rows, block, noise, descent.sigma, owed)
    elif owed:
        kick(cells.rows, cells.dim, block, noise, descent.sigma * math.sqrt(owed))


@internal
def _settle(descent: Descent, noise: Noise, positions: Array, now: int) -> None:
    """Write every neuron's position at step `now`."""
    for block in range(count_blocks(descent.cells) if descent.sigma else 0):
        _pay_noise(descent, noise, block, now)
    unsort(descent.cells, positions)


@inlined
def _update_found(
    descent: Descent, noise: Noise, points: Array, now: int, found: int
) -> tuple[int, Lanes]:
    """Give their noise to the blocks that it may bring in reach, and keep those that are."""
    cells, delta = descent.cells, descent.activation.delta
    count, travel = 0, spread(0.0)
    for k in range(found):
        block = cells.found[k]
        reach = delta + SIGMAS * descent.sigma * math.sqrt(now - descent.clocks[block])
        if any_below(load(cells.squares, k), reach * reach):
            _pay_noise(descent, noise, block, now)
            travel = most(_squared_travel(descent, block), travel)
            squares = squared_distances(cells, block, points, now)
            cells.found[count] = block
            store(cells.squares, count, squares)
            count += any_below(squares, delta * delta)
    return count, travel


@internal
def _end_step_at_wall(descent: Descent, noise: Noise, block: int, now: int) -> None:
    """The step's gradient and its noise are projected together, so this noise cannot wait."""
    if descent.sigma:
        kick(descent.cells.rows, descent.cells.dim, block, noise, descent.sigma)
        descent.clocks[block] = now + 1
    confine(descent.walls, descent.cells.rows, block)


@compiled
def descend(
    descent: Descent,
    noise: Noise,
    positions: Array,
    points: Array,
    labels: Array,
    first: int,
    end: int,
) -> None:
    """Take the steps for samples `first` to `end`. Unless `first` is 0, the last call ended there."""
    cells, walls, activation = descent.cells, descent.walls, descent.activation
    epoch, dim = descent.epoch[0], cells.dim
    share = activation.height / len(positions)
    rate = descent.step * activation.height / activation.delta**2
    only_clips = walls.is_box and not descent.sigma
    if first == 0:
        _begin_epoch(descent, positions, first)
    for now in range(first, end):
        if now >= epoch.end:
            _settle(descent, noise, positions, now)
            _begin_epoch(descent, positions, now)
        found = find(cells, points, now, activation.delta + epoch.slack, epoch.margin)
        epoch.visits += found + 1
        travel, output, limit = spread(0.0), spread(0.0), epoch.margin**2
        if descent.sigma:
            found, travel = _update_found(descent, noise, points, now, found)
        for k in range(found):
            values, slopes = profile(activation, load(cells.squares, k))
            output += values
            store(cells.squares, k, slopes)
        pull = rate * (share * total(output) - labels[now])
        for k in range(found):
            block, factors = cells.found[k], pull * load(cells.squares, k)
            for axis in range(dim):
                w = load(cells.rows, block * dim + axis)
                w += factors * (points[now, axis] - w)
                store(cells.rows, block * dim + axis, clip(walls, axis, w) if only_clips else w)
            squares = _squared_travel(descent, block)
            if not only_clips and (descent.is_near_wall[block] or any_below(limit, squares)):
                _end_step_at_wall(descent, noise, block, now)
                squares = _squared_travel(descent, block)
            travel = most(squares, travel)
        if any_below(limit, travel):
            epoch.end = now + 1
    _settle(descent, noise, positions, end)
