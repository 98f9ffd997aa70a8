"""The compiled SGD loop. A step touches only the neurons near its sample.

Neurons stay sorted for an epoch, which ends when one has moved further than a margin. A block gets
the noise that it is owed when a sample may reach it, and at the end of the epoch.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined, kernel_merged
from rhoflow.core.lanes import (
    Lanes,
    any_below,
    empty_rows,
    load,
    most,
    spread,
    store,
    total,
)
from rhoflow.fields.data_sets import DataSet
from rhoflow.particles.sgd.activation import Activation
from rhoflow.particles.sgd.bumps import profile
from rhoflow.particles.sgd.cells import (
    Cells,
    count_blocks,
    distances,
    find,
    most_blocks,
    sort,
    squared_distances,
    unsort,
)
from rhoflow.particles.sgd.faces import forget
from rhoflow.particles.sgd.noise import Noise
from rhoflow.particles.sgd.walls import SIGMAS, Walls, clip, confine, diffuse, kick, may_meet_wall
from rhoflow.particles.sgd.wrapping import Images, first_image, next_image, wrap

_EPOCH = np.dtype([("margin", float), ("slack", float), ("end", np.int64), ("visits", np.int64)])


class Descent(NamedTuple):
    activation: Activation
    cells: Cells
    walls: Walls
    step: float
    sigma: float  # of one step's noise, along each axis
    anchors: Array  # `cells.rows` at the last sort
    slopes: Array  # of the bumps in the blocks found
    clocks: Indices  # the step up to which each block has had its noise
    is_near_wall: np.ndarray  # whether each block may meet a wall in this epoch
    epoch: np.ndarray  # one record; `slack` bounds the noise that any neuron is owed


class Batch(NamedTuple):
    size: int
    pushes: Array  # what the batch's samples so far add to `cells.rows`
    is_pushed: np.ndarray  # by block
    pushed: Indices  # those blocks


def make_batch(cells: Cells, size: int) -> Batch:
    pushes, blocks = empty_rows(len(cells.rows)), most_blocks(cells)
    pushes[:] = 0
    return Batch(size, pushes, np.zeros(blocks, bool), np.empty(blocks + 1, np.int64))


def at_pace(descent: Descent, step: float, tau: float, now: int) -> Descent:
    """With this step and temperature from step `now` on, where the last call must have ended."""
    sigma = math.sqrt(2 * step * tau)
    if (step, sigma) == (descent.step, descent.sigma):
        return descent
    descent.epoch["end"] = now
    return descent._replace(step=step, sigma=sigma)


def make_descent(activation: Activation, cells: Cells, walls: Walls) -> Descent:
    """It needs `at_pace` before its first step."""
    blocks = most_blocks(cells)
    return Descent(
        activation,
        cells,
        walls,
        step=0.0,
        sigma=0.0,
        anchors=empty_rows(len(cells.rows)),
        slopes=empty_rows(blocks),
        clocks=np.empty(blocks, np.int64),
        is_near_wall=np.empty(blocks, bool),
        epoch=np.zeros(1, _EPOCH),
    )


@kernel_merged
def _begin_epoch(descent: Descent, positions: Array, now: int) -> None:
    cells, walls, epoch = descent.cells, descent.walls, descent.epoch[0]
    delta = descent.activation.delta
    # A wider margin means fewer sorts but longer searches: keep the two costs alike.
    waste = epoch.visits * epoch.margin / (delta + epoch.margin)
    if now == 0:
        epoch.margin = delta / (4 if descent.sigma else 8)
    elif waste < len(positions):
        epoch.margin = min(epoch.margin * 1.3, 16 * delta)
    elif waste > 3 * len(positions):
        epoch.margin = max(epoch.margin / 1.3, delta / 64)
    epoch.visits, epoch.slack, epoch.end = 0, 0.0, 2**62
    if descent.sigma:
        slack = epoch.margin
        for axis in range(cells.dim if walls.is_box else 0):
            slack = min(slack, (walls.high[axis] - walls.low[axis]) / 2)
        length = max(int(min((slack / (SIGMAS * descent.sigma)) ** 2, 1e15)), 1)
        epoch.slack, epoch.end = SIGMAS * descent.sigma * math.sqrt(length), now + length
    sort(cells, positions)
    reach, walls.faces.trust[0] = epoch.margin + epoch.slack, epoch.margin / 8 + 4 * descent.sigma
    for block in range(count_blocks(cells)):
        descent.clocks[block] = now
        descent.is_near_wall[block] = may_meet_wall(walls, cells.rows, block, reach)
        for row in range(block * cells.dim, (block + 1) * cells.dim):
            store(descent.anchors, row, load(cells.rows, row))


@kernel_inlined
def _squared_travel(descent: Descent, dim: int, block: int) -> Lanes:
    cells, squares = descent.cells, spread(0.0)
    for axis in range(dim):
        row = block * dim + axis
        offsets = load(cells.rows, row) - load(descent.anchors, row)
        squares += offsets * offsets
    return squares


@kernel_merged
def _pay_noise(descent: Descent, noise: Noise, block: int, now: int) -> None:
    cells, owed = descent.cells, now - descent.clocks[block]
    descent.clocks[block] = now
    if owed and descent.is_near_wall[block]:
        diffuse(descent.walls, cells.rows, block, noise, descent.sigma, owed)
    elif owed:
        kick(cells.rows, cells.dim, block, noise, descent.sigma * math.sqrt(owed))


@kernel_merged
def _settle(descent: Descent, noise: Noise, positions: Array, now: int) -> None:
    """Write every neuron's position at step `now`."""
    for block in range(count_blocks(descent.cells) if descent.sigma else 0):
        _pay_noise(descent, noise, block, now)
    unsort(descent.cells, positions)


@kernel_merged
def _update_found(
    descent: Descent, noise: Noise, points: Array, sample: int, now: int, found: int
) -> tuple[int, Lanes]:
    """Give their noise to the blocks that it may bring in reach, and keep those that are."""
    cells, dim, delta = descent.cells, descent.cells.dim, descent.activation.delta
    count, travel = 0, spread(0.0)
    for k in range(found):
        block = cells.found[k]
        reach = delta + SIGMAS * descent.sigma * math.sqrt(now - descent.clocks[block])
        if any_below(squared_distances(cells, dim, block, points, sample), reach * reach):
            _pay_noise(descent, noise, block, now)
            travel = most(_squared_travel(descent, dim, block), travel)
            cells.found[count] = block
            count += any_below(squared_distances(cells, dim, block, points, sample), delta * delta)
    return count, travel


@kernel_merged
def _end_step_at_wall(descent: Descent, noise: Noise, block: int, now: int) -> None:
    """The step's gradient and its noise are projected together, so this noise cannot wait."""
    if descent.sigma:
        kick(descent.cells.rows, descent.cells.dim, block, noise, descent.sigma)
        descent.clocks[block] = now + 1
    confine(descent.walls, descent.cells.rows, block)


@kernel_merged
def _end_step(descent: Descent, noise: Noise, block: int, now: int, dim: int) -> Lanes:
    """Keep a block that has had its gradient within the walls; return its squared travel."""
    squares = _squared_travel(descent, dim, block)
    if any_below(descent.epoch[0].margin ** 2, squares):  # what was known of the walls is void
        forget(descent.walls.faces, block)
        descent.is_near_wall[block] = True
    if descent.is_near_wall[block]:
        _end_step_at_wall(descent, noise, block, now)
        squares = _squared_travel(descent, dim, block)
    return squares


@kernel_inlined
def _sum_bumps(
    descent: Descent, points: Array, sample: int, found: int, dim: int, is_default: bool
) -> float:
    """Σ κ over the blocks found. It also fills `descent.slopes`."""
    cells, activation, output = descent.cells, descent.activation, spread(0.0)
    for k in range(found):
        radii = distances(cells, dim, cells.found[k], points, sample)
        values, slopes = profile(activation, is_default, radii)
        output += values
        store(descent.slopes, k, slopes)
    return total(output)


@kernel_inlined
def _pull_of(descent: Descent, output: float, label: float) -> float:
    """The factor in each neuron's move towards the sample, beside `descent.slopes`."""
    cells, activation = descent.cells, descent.activation
    rate = descent.step * activation.height / activation.delta**2
    share = rate * activation.height / len(cells.slots)
    return share * output - rate * label


@kernel_inlined
def _run_epoch(
    descent: Descent, noise: Noise, samples: DataSet, first: int, end: int, dim: int, is_plain: bool
) -> int:
    """Step until the epoch ends, or until `end`; return the next step."""
    cells, walls, activation = descent.cells, descent.walls, descent.activation
    epoch, points = descent.epoch[0], samples.points
    is_noisy = not is_plain and descent.sigma > 0
    is_default = is_plain or not len(activation.pieces)
    only_clips = is_plain or (walls.is_box and not is_noisy)
    radius, margin, limit = activation.delta + epoch.slack, epoch.margin, epoch.margin**2
    end, travel = min(end, epoch.end), spread(0.0)
    for now in range(max(first, 0), end):
        found = find(cells, dim, points, now, radius, margin)
        epoch.visits += found + 1
        if is_noisy:
            found, travel = _update_found(descent, noise, points, now, now, found)
        output = _sum_bumps(descent, points, now, found, dim, is_default)
        pull = _pull_of(descent, output, samples.labels[now])
        for k in range(found):
            block, factors = cells.found[k], pull * load(descent.slopes, k)
            for axis in range(dim):
                w = load(cells.rows, block * dim + axis)
                w += factors * (points[now, axis] - w)
                store(cells.rows, block * dim + axis, clip(walls, axis, w) if only_clips else w)
            if only_clips:
                travel = most(_squared_travel(descent, dim, block), travel)
            else:
                travel = most(_end_step(descent, noise, block, now, dim), travel)
        if any_below(limit, travel):
            epoch.end = now + 1
            return now + 1
    return end


@kernel
def descend(
    descent: Descent, noise: Noise, positions: Array, samples: DataSet, first: int, end: int
) -> None:
    """Take the steps for samples `first` to `end`: from 0, or from where the last call ended."""
    is_plain = descent.walls.is_box and not descent.sigma and not len(descent.activation.pieces)
    now, dim = first, descent.cells.dim
    while now < end:
        if now == 0 or now == descent.epoch[0].end:
            _begin_epoch(descent, positions, now)
        # Constant arguments give the commonest cases a copy of the loop with nothing spare in it.
        if is_plain and dim == 1:
            now = _run_epoch(descent, noise, samples, now, end, np.int64(1), is_plain)
        elif is_plain and dim == 2:
            now = _run_epoch(descent, noise, samples, now, end, np.int64(2), is_plain)
        elif is_plain and dim == 4:
            now = _run_epoch(descent, noise, samples, now, end, np.int64(4), is_plain)
        else:
            now = _run_epoch(descent, noise, samples, now, end, dim, is_plain)
        _settle(descent, noise, positions, now)


@kernel_inlined
def _step_with_batch(
    descent: Descent, batch: Batch, images: Images | None, noise: Noise, samples: DataSet, now: int
) -> Lanes:
    """Return the squared travel of the neurons that have moved."""
    cells, epoch, dim = descent.cells, descent.epoch[0], descent.cells.dim
    points = samples.points if images is None else images.point
    radius, count, travel = descent.activation.delta + epoch.slack, 0, spread(0.0)
    is_default = not len(descent.activation.pieces)
    for sample in range(now * batch.size, (now + 1) * batch.size):
        row, last, output, pull = sample, 0, 0.0, 0.0
        if images is not None:
            row, last = 0, first_image(images, samples.points, sample, radius + epoch.margin) - 1
        # The output is known at the last image. That pushes at once, and the others are revisited.
        for visit in range(2 * last + 1):
            if images is not None and visit:
                next_image(images, samples.points, sample)
            found = find(cells, dim, points, row, radius, epoch.margin)
            epoch.visits += found + 1
            if descent.sigma:
                found, drift = _update_found(descent, noise, points, row, now, found)
                travel = most(drift, travel)
            output += _sum_bumps(descent, points, row, found, dim, is_default)
            if visit == last:
                pull = _pull_of(descent, output, samples.labels[sample])
            if visit >= last:
                count = _add_pushes(descent, batch, points[row], found, pull, count)
    return most(_apply_pushes(descent, batch, noise, now, count), travel)


@kernel_merged
def _add_pushes(
    descent: Descent, batch: Batch, point: Array, found: int, pull: float, count: int
) -> int:
    """`count` blocks have been pushed so far; return how many now."""
    cells, dim = descent.cells, descent.cells.dim
    for k in range(found):
        block, factors = cells.found[k], pull / batch.size * load(descent.slopes, k)
        batch.pushed[count] = block
        count += not batch.is_pushed[block]
        batch.is_pushed[block] = True
        for axis in range(dim):
            row = block * dim + axis
            push = factors * (point[axis] - load(cells.rows, row))
            store(batch.pushes, row, load(batch.pushes, row) + push)
    return count


@kernel_merged
def _apply_pushes(descent: Descent, batch: Batch, noise: Noise, now: int, count: int) -> Lanes:
    """Return the squared travel of the blocks that were pushed."""
    cells, dim, travel = descent.cells, descent.cells.dim, spread(0.0)
    for k in range(count):
        block = batch.pushed[k]
        batch.is_pushed[block] = False
        for row in range(block * dim, (block + 1) * dim):
            store(cells.rows, row, load(cells.rows, row) + load(batch.pushes, row))
            store(batch.pushes, row, spread(0.0))
        travel = most(_end_step(descent, noise, block, now, dim), travel)
    return travel


@kernel
def descend_in_batches(
    descent: Descent,
    batch: Batch,
    images: Images | None,
    noise: Noise,
    positions: Array,
    samples: DataSet,
    first: int,
    end: int,
) -> None:
    """As `descend`, with `batch.size` samples for each step, and any periodic axes."""
    epoch = descent.epoch[0]
    for now in range(first, end):
        if now == 0 or now == epoch.end:
            wrap(images, positions)
            _begin_epoch(descent, positions, now)
        travel = _step_with_batch(descent, batch, images, noise, samples, now)
        if any_below(epoch.margin**2, travel):
            epoch.end = now + 1
        if now + 1 == epoch.end or now + 1 == end:
            _settle(descent, noise, positions, now + 1)
    wrap(images, positions)
