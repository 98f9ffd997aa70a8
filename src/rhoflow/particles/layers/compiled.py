"""The compiled steps, for a box and for formulas that tapes can play.

One array holds everything that has a value for each neuron. Its first rows are the parameters.

With one sample a step, the time would go into reading and writing the parameters of a dot product.
So a few steps' moves of those are delayed, and the dot products are corrected for them instead.
That is exact while no neuron can have met a wall.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.core.lanes import (
    WIDTH,
    any_below,
    empty_rows,
    least,
    load,
    magnitude,
    spread,
    store,
    total,
)
from rhoflow.core.limits import require_memory
from rhoflow.model.losses import LABEL, OUTPUT
from rhoflow.model.two_layer import TwoLayerNetwork
from rhoflow.model.units import DOT
from rhoflow.particles.ensemble.clock import Stage
from rhoflow.particles.layers.products import TILE, combine
from rhoflow.particles.layers.samples import Samples
from rhoflow.particles.layers.tapes import MOVABLE, Rows, is_playable, play, resolved
from rhoflow.particles.sgd.noise import Noise, make_noise, normal

_STRIP = 512  # columns that a tape works through at once, so that they stay in the cache
_DELAY = 8  # steps
_PAUSE = 64  # steps without delays, when a neuron is close to a wall


class Tape(NamedTuple):
    lines: Indices
    results: Indices  # rows
    targets: Indices  # for each derivative, the row that it goes to


class Layout(NamedTuple):
    rows: Array
    limits: Array  # (rows, 2): the walls for a parameter, and none for the others
    spans: Array  # (n, 3): each periodic parameter, and its two ends
    neurons: int
    size: int
    unit: Tape
    penalty: Tape
    loss: Tape
    loss_rows: Array  # the output, the label, and what the loss needs
    moves: Indices  # (n, 2): a row that gathers a batch's move, and its parameter
    loose: Indices  # the parameters outside the dot product
    dot_parameters: Indices
    dot_inputs: Indices
    dots: Indices  # a row for each sample: its dot product, and later the derivative by that
    may_delay: bool
    room: int  # the row that bounds each neuron's distance from the walls of its dot parameters
    overlaps: Array  # (1, _DELAY): the products of a sample with those before it
    inputs: Array  # (batch, dot_inputs), and its transpose
    transposed: Array


def can_compile(network: TwoLayerNetwork) -> bool:
    programs = [network.unit.program, network.loss.slope_program]
    programs += [network.penalty_gradient] if network.potentials else []
    return network.domain.is_box and all(map(is_playable, programs))


class CompiledSteps:
    def __init__(self, network: TwoLayerNetwork, neurons: int, batch: int) -> None:
        unit, size, slope = network.unit, network.domain.dim, network.loss.slope_program
        assert unit.program and slope
        book, loss_book, none = Rows(size), Rows(2), np.empty(0, np.int64)
        given = {("w", k): k for k in range(size)} | {DOT: MOVABLE}
        moves = {name[1]: book.take() for name in unit.slopes if name != DOT}
        targets = [MOVABLE if name == DOT else moves[name[1]] for name in unit.slopes]
        penalty = Tape(np.empty((0, 5), np.int64), none, none)
        if network.potentials and network.penalty_gradient:
            penalty = Tape(*book.record(network.penalty_gradient, given), np.arange(size))
        tape = Tape(*book.record(unit.program, given), np.array(targets, np.int64))
        loss = Tape(*loss_book.record(slope, {OUTPUT: 0, LABEL: 1}), none)
        is_apart = all(("w", k) not in unit.program.names for k in unit.dot_parameters.tolist())
        may_delay = batch == 1 and is_apart and not (network.potentials or network.domain.periods)
        batch = (_DELAY if may_delay else batch) * bool(len(unit.dot_inputs))
        dots, room = book.take(batch) + np.arange(batch), book.take()
        width = neurons + -neurons % TILE + WIDTH  # an odd stride spreads rows over the cache
        require_memory(8.0 * book.count * width, "a step of SGD", "use fewer neurons or samples")
        rows = _filled(book, width)
        limits = np.tile([-np.inf, np.inf], (len(rows), 1))
        is_walled = ~network.domain.periodic
        limits[:size][is_walled] = network.domain.bounds[is_walled]
        inputs = np.empty((batch, len(unit.dot_inputs)))
        self._layout = Layout(
            rows, limits, np.reshape(network.domain.periods.spans, (-1, 3)).astype(float),
            neurons, size, tape, penalty, loss, _filled(loss_book, WIDTH),
            np.array([[row, k] for k, row in moves.items()], np.int64).reshape(-1, 2),
            np.setdiff1d(np.arange(size), unit.dot_parameters), unit.dot_parameters,
            unit.dot_inputs, dots, may_delay and batch > 0, room, np.empty((1, _DELAY)),
            inputs, inputs.T.copy(),
        )  # fmt: skip

    def enter(self, positions: Array, generator: np.random.Generator) -> None:
        layout, self._noise = self._layout, make_noise(generator)
        layout.rows[: layout.size, : layout.neurons] = positions.T

    def positions(self) -> Array:
        layout = self._layout
        return layout.rows[: layout.size, : layout.neurons].T.copy()

    def take(self, samples: Samples, stage: Stage) -> None:
        sigma = math.sqrt(2 * stage.tau * stage.step)
        _take(self._layout, self._noise, samples, stage.first, stage.end, stage.step, sigma)


def _filled(book: Rows, width: int) -> Array:
    rows = empty_rows(book.count * width // WIDTH).reshape(book.count, width)
    rows[:] = 0
    for value, row in book.constants.items():
        rows[row] = value
    return rows


@kernel_inlined
def _play(layout: Layout, tape: Tape, movable: int, inputs: Array) -> None:
    for first in range(0, layout.neurons, _STRIP):
        end = min(first + _STRIP, layout.rows.shape[1] - WIDTH)
        play(tape.lines, layout.rows, first, end, movable, inputs)


@kernel_inlined
def _mean(row: Array, count: int) -> float:
    sums, rest = spread(0.0), 0.0
    for k in range(count // WIDTH):
        sums += load(row, k)
    for i in range(count - count % WIDTH, count):
        rest += row[i]
    return (total(sums) + rest) / count


@kernel_inlined
def _add_multiple(out: Array, kept: bool, factor: float, row: Array) -> None:
    for k in range(len(out) // WIDTH):
        moved = factor * load(row, k)
        store(out, k, load(out, k) + moved if kept else moved)


@kernel_inlined
def _learn_from(layout: Layout, inputs: Array, label: float, rate: float, dot: int) -> None:
    """Add one sample's part to the moves, and put it in place of its dot product."""
    rows, unit, loss = layout.rows, layout.unit, layout.loss
    _play(layout, unit, dot, inputs)
    layout.loss_rows[0, 0] = _mean(rows[resolved(unit.results[0], dot)], layout.neurons)
    layout.loss_rows[1, 0] = label
    play(loss.lines, layout.loss_rows, 0, 1, 0, inputs)
    factor = -rate * layout.loss_rows[loss.results[0], 0]
    for k in range(len(unit.targets)):  # the dot product is the last, so the others may read it
        target, slope = unit.targets[k], rows[resolved(unit.results[k + 1], dot)]
        _add_multiple(rows[resolved(target, dot)], target != MOVABLE, factor, slope)


@kernel_inlined
def _move(layout: Layout, noise: Noise, step: float, sigma: float) -> None:
    """All of the step but the gradient through the dot product."""
    rows, penalty, blocks = layout.rows, layout.penalty, layout.rows.shape[1] // WIDTH
    _play(layout, penalty, 0, layout.loss_rows[0])
    for k in range(len(penalty.results)):
        _add_multiple(rows[k], True, -step, rows[penalty.results[k]])
    for k in range(len(layout.moves)):
        move = rows[layout.moves[k, 0]]
        _add_multiple(rows[layout.moves[k, 1]], True, 1.0, move)
        for block in range(blocks):
            store(move, block, spread(0.0))
    for k in range(layout.size if sigma else 0):
        for block in range(k * blocks, k * blocks + (layout.neurons + WIDTH - 1) // WIDTH):
            store(rows, block, load(rows, block) + sigma * normal(noise))
    combine(rows, layout.loose, layout.transposed, layout.dots[:0], layout.limits, True)


@kernel_inlined
def _wrap(layout: Layout) -> None:
    rows = layout.rows
    for k in range(len(layout.spans)):
        row, low, high = rows[int(layout.spans[k, 0])], layout.spans[k, 1], layout.spans[k, 2]
        for i in range(layout.neurons):
            row[i] -= (high - low) * np.floor((row[i] - low) / (high - low))


@kernel_inlined
def _gather(layout: Layout, samples: Samples, now: int, count: int) -> None:
    """The inputs of so many samples, from step `now` on."""
    batch = len(samples.shares)
    for b in range(count):
        point = samples.points[samples.rows[now + b // batch, b % batch]]
        for j in range(len(layout.dot_inputs)):
            layout.inputs[b, j] = layout.transposed[j, b] = point[layout.dot_inputs[j]]


@kernel_inlined
def _catch_up(layout: Layout, k: int) -> None:
    """Correct the k-th dot product for the delayed moves before it."""
    for earlier in range(k):
        overlap = 0.0
        for j in range(len(layout.dot_inputs)):
            overlap += layout.inputs[earlier, j] * layout.inputs[k, j]
        layout.overlaps[0, earlier] = overlap
    dots = layout.dots
    combine(layout.rows, dots[k : k + 1], layout.overlaps, dots[:k], layout.limits, True)


@kernel_inlined
def _measure_room(layout: Layout) -> None:
    room = layout.rows[layout.room]
    for i in range(len(room)):
        room[i] = np.inf
    for k in range(len(layout.dot_parameters)):
        own = layout.dot_parameters[k]
        row, low, high = layout.rows[own], layout.limits[own, 0], layout.limits[own, 1]
        for block in range((layout.neurons + WIDTH - 1) // WIDTH):
            gaps = least(load(row, block) - low, high - load(row, block))
            store(room, block, least(gaps, load(room, block)))
    for i in range(layout.neurons, len(room)):
        room[i] = np.inf


@kernel_inlined
def _has_room_after(layout: Layout, k: int) -> bool:
    room, pulls, reach = layout.rows[layout.room], layout.rows[layout.dots[k]], 0.0
    for j in range(len(layout.dot_inputs)):
        reach = max(reach, abs(layout.inputs[k, j]))
    lowest = spread(np.inf)
    for block in range(len(room) // WIDTH):
        left = load(room, block) - reach * magnitude(load(pulls, block))
        store(room, block, left)
        lowest = least(left, lowest)
    return not any_below(lowest, 0.0)


@kernel
def _take(
    layout: Layout, noise: Noise, samples: Samples, first: int, end: int, step: float, sigma: float
) -> None:
    rows, limits, parameters, dots = layout.rows, layout.limits, layout.dot_parameters, layout.dots
    batch, now = len(samples.shares), first
    width = batch if len(dots) else 0  # a step's rows in `dots`
    delays_from = first if layout.may_delay and not sigma and end - first >= _DELAY else end
    while now < end:
        if now == delays_from:
            _measure_room(layout)
        is_delaying = now >= delays_from
        count = min(_DELAY, end - now) if is_delaying else 1
        _gather(layout, samples, now, count * width)
        combine(rows, dots[: count * width], layout.inputs, parameters, limits, False)
        for k in range(count):
            if k:
                _catch_up(layout, k)
            for b in range(batch):
                point, label = samples.points[samples.rows[now, b]], samples.labels[now, b]
                dot = dots[k + b] if width else 0
                _learn_from(layout, point, label, step * samples.shares[b], dot)
            _move(layout, noise, step, sigma)
            now += 1
            if is_delaying and not _has_room_after(layout, k):
                count, delays_from = k + 1, now + _PAUSE * (now - delays_from < _DELAY)
                break
        combine(rows, parameters, layout.transposed, dots[: count * width], limits, True)
        _wrap(layout)
