"""Expressions as tapes of instructions, each of which works on whole rows of numbers.

One compiled loop reads every tape. So a user's formula is neither executed nor compiled, and runs
as fast as a ready one.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel, kernel_inlined
from rhoflow.fields.expressions import CONSTANT, VARIABLE, Program, chain
from rhoflow.particles.layers.elementary import exp, sine, tanh

_FUNCTIONS = (
    *(np.add, np.subtract, np.multiply, chain, np.divide, np.maximum, np.minimum),
    *(np.less, np.less_equal, np.where, np.absolute, np.sign, np.sqrt, np.exp, np.tanh),
    *(special.expit, np.sin, np.cos, np.log, np.log1p, np.power, np.hypot, np.logaddexp),
    special.erf,
)
(
    _ADD, _SUBTRACT, _MULTIPLY, _CHAIN, _DIVIDE, _MAXIMUM, _MINIMUM,
    _LESS, _LESS_EQUAL, _WHERE, _ABSOLUTE, _SIGN, _SQRT, _EXP, _TANH,
    _SIGMOID, _SIN, _COS, _LOG, _LOG1P, _POWER, _HYPOT, _LOGADDEXP, _ERF, _INPUT,
) = range(len(_FUNCTIONS) + 1)  # fmt: skip
MOVABLE = -1  # stands for a row that is named when the tape is played


def is_playable(program: Program | None) -> bool:
    known = (*_FUNCTIONS, VARIABLE, CONSTANT)
    return program is not None and all(node.function in known for node in program.nodes.values())


class Rows:
    """Hands out the rows of one array, from `count` on. `constants` are to be filled in."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.constants: dict[float, int] = {}

    def take(self, count: int = 1) -> int:
        self.count += count
        return self.count - count

    def record(self, program: Program, given: Mapping[Any, int]) -> tuple[Indices, Indices]:
        """The tape, and its results' rows. Variables without a `given` row are inputs."""
        places: dict[int, int] = {}
        free: list[int] = []
        tape, own = [], set()
        for index, (function, operands, label), spent in program.with_last_uses():
            if function == CONSTANT:
                if label not in self.constants:
                    self.constants[label] = self.take()
                places[index] = self.constants[label]
            elif function == VARIABLE and label in given:
                places[index] = given[label]
            else:
                places[index] = free.pop() if free else self.take()
                own.add(index)
                if function == VARIABLE:
                    tape.append([_INPUT, places[index], 0, 0, label[1]])
                else:
                    rows = [places[operand] for operand in operands] + [0, 0]
                    tape.append([_FUNCTIONS.index(function), places[index], *rows[:3]])
                free += [places[operand] for operand in sorted(spent & own)]
        results = np.array([places[index] for index in program.results], np.int64)
        return np.array(tape, np.int64).reshape(-1, 5), results


@kernel_inlined
def resolved(row: int, movable: int) -> int:
    return movable if row == MOVABLE else row


@kernel
def play(tape: Indices, rows: Array, first: int, end: int, movable: int, inputs: Array) -> None:
    """On the columns from `first` to `end`."""
    for line in range(len(tape)):
        code, out = tape[line, 0], rows[tape[line, 1], first:end]
        a = rows[resolved(tape[line, 2], movable), first:end]
        b = rows[resolved(tape[line, 3], movable), first:end]
        count = len(out)
        if code == _ADD:
            for i in range(count):
                out[i] = a[i] + b[i]
        elif code == _SUBTRACT:
            for i in range(count):
                out[i] = a[i] - b[i]
        elif code == _MULTIPLY:
            for i in range(count):
                out[i] = a[i] * b[i]
        elif code == _CHAIN:
            for i in range(count):
                out[i] = 0.0 if (a[i] == 0) | (b[i] == 0) else a[i] * b[i]
        elif code == _DIVIDE:
            for i in range(count):
                out[i] = a[i] / b[i]
        elif code == _MAXIMUM:
            for i in range(count):
                out[i] = a[i] if (a[i] > b[i]) | (a[i] != a[i]) else b[i]
        elif code == _MINIMUM:
            for i in range(count):
                out[i] = a[i] if (a[i] < b[i]) | (a[i] != a[i]) else b[i]
        elif code == _LESS:
            for i in range(count):
                out[i] = 1.0 if a[i] < b[i] else 0.0
        elif code == _LESS_EQUAL:
            for i in range(count):
                out[i] = 1.0 if a[i] <= b[i] else 0.0
        elif code == _WHERE:
            c = rows[resolved(tape[line, 4], movable), first:end]
            for i in range(count):
                then, otherwise = b[i], c[i]
                out[i] = then if a[i] != 0 else otherwise
        elif code == _ABSOLUTE:
            for i in range(count):
                out[i] = abs(a[i])
        elif code == _SIGN:
            for i in range(count):
                out[i] = 1.0 if a[i] > 0 else -1.0 if a[i] < 0 else a[i]
        elif code == _SQRT:
            for i in range(count):
                out[i] = math.sqrt(a[i])
        elif code == _EXP:
            for i in range(count):
                out[i] = exp(a[i])
        elif code == _TANH:
            for i in range(count):
                out[i] = tanh(a[i])
        elif code == _SIGMOID:
            for i in range(count):
                out[i] = 1 / (1 + exp(-a[i]))
        elif code in (_SIN, _COS):
            half_turns = 0.5 * (code == _COS)
            for i in range(count):
                out[i] = sine(a[i], half_turns)
        elif code == _INPUT:
            value = inputs[tape[line, 4]]
            for i in range(count):
                out[i] = value
        else:
            for i in range(count):
                out[i] = _from_library(code, a[i], b[i])


@kernel_inlined
def _from_library(code: int, a: float, b: float) -> float:
    if code == _LOG:
        return math.log(a)
    if code == _LOG1P:
        return math.log1p(a)
    if code == _POWER:
        return a**b
    if code == _HYPOT:
        return math.hypot(a, b)
    return np.logaddexp(a, b) if code == _LOGADDEXP else math.erf(a)
