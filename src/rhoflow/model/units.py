"""A network's unit φ(w, x): its values and its gradient in w, for many neurons and inputs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from rhoflow.core.checks import Array
from rhoflow.core.derivatives import PIECEWISE_CONSTANT
from rhoflow.errors import InputError
from rhoflow.fields.callables import from_callable
from rhoflow.fields.expressions import VARIABLE, Graph, Program, Symbol, traced
from rhoflow.fields.formulas import Formula

READY: dict[str, Callable[[Any], Any]] = {
    "relu": lambda value: np.maximum(value, 0.0),
    "tanh": np.tanh,
    "sigmoid": special.expit,
}
DOT = ("z", 0)  # the variable that stands for a long sum of products w_i x_j
_SHORTEST_DOT = 3
_PAIRS_AT_ONCE = 2**16
_NUDGE = 1e-6


class Unit:
    """`source` is a ready unit's name, a formula or a function. It is tried at the probes: a few
    more pairs of parameters and inputs than both have axes.

    `program` gives φ, then its derivative by each name in `slopes`. It is None for a function that
    cannot be applied to symbols, whose gradient is then a central difference.
    """

    def __init__(self, source: Any, parameters: Array, inputs: Array) -> None:
        self.source, self.size, self.input_size = source, parameters.shape[1], inputs.shape[1]
        self.dot_parameters = self.dot_inputs = np.empty(0, np.int64)
        self.program: Program | None = None
        self._nudges = _NUDGE * np.ptp(parameters, axis=0)
        graph = Graph()
        w, x = graph.variables("w", self.size), graph.variables("x", self.input_size)
        if isinstance(source, str):
            result = _ready(source, w, x) if source.lower() in READY else _formula(source, w, x)
        elif callable(source):
            self._pairs = self._from_function(probes := np.hstack([parameters, inputs]))
            named = _named("w", parameters.T) | _named("x", inputs.T)
            result = traced(source, (w, x), named, self._pairs(probes))
        else:
            raise InputError(
                f"unit must be {', '.join(READY)}, a formula or a function, not {source!r}"
            )
        if result is not None:
            self._differentiate(graph, graph.symbol(result))

    def _from_function(self, probes: Array) -> Callable[[Array], Array]:
        def of_pairs(pairs: Array) -> Any:
            return self.source(pairs[: self.size], pairs[self.size :])

        name = f"unit(w, x), for {self.size} parameter(s) and {self.input_size} input(s),"
        evaluate = from_callable(of_pairs, probes, name)
        return lambda pairs: np.ravel(evaluate(pairs)).astype(float)

    def _differentiate(self, graph: Graph, result: Symbol) -> None:
        used = Program([result]).names
        if unused := [k + 1 for k in range(self.size) if ("w", k) not in used]:
            raise InputError(
                f"the domain has {self.size} axes, one for each parameter, but the unit does not "
                f"use w{unused[0]}"
            )
        if dot := _longest_dot(graph, result):
            total, pairs, rest = dot
            self.dot_parameters, self.dot_inputs = np.array(sorted(pairs.items())).T.copy()
            result = graph.replaced(result, total, sum(rest, graph.variable(DOT)))
        gradient = graph.gradient(result, "wz")
        self.slopes, self._value = list(gradient), Program([result])
        self.program = Program([result, *gradient.values()])

    def _variables(self, program: Program, neurons: Array, inputs: Array) -> dict[Any, Array]:
        rows = {"w": neurons.T, "x": inputs.T[..., None]}
        found = {(c, k): np.ascontiguousarray(rows[c][k]) for c, k in program.names if c in rows}
        if len(self.dot_inputs):
            found[DOT] = inputs[:, self.dot_inputs] @ neurons[:, self.dot_parameters].T
        return found

    def values(self, neurons: Array, inputs: Array) -> Array:
        """The (inputs, neurons) matrix."""
        shape = len(inputs), len(neurons)
        if self.program is None:
            pairs = np.hstack([np.tile(neurons, (shape[0], 1)), inputs.repeat(shape[1], axis=0)])
            with np.errstate(all="ignore"):
                return self._pairs(pairs).reshape(shape)
        return np.broadcast_to(self._value(self._variables(self._value, neurons, inputs))[0], shape)

    def finite_values(self, neurons: Array, inputs: Array) -> Array:
        if not np.isfinite(values := self.values(neurons, inputs)).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise InputError(
                f"the unit is not finite at w = {_shown(neurons[column])} and x = "
                f"{_shown(inputs[row])}"
            )
        return values

    def outputs(self, neurons: Array, masses: Array, inputs: Array) -> Array:
        """Σ m_i φ(w_i, x) at each input."""
        outputs = np.zeros(len(inputs))
        for rows, columns in tiles(len(inputs), len(neurons)):
            outputs[rows] += self.finite_values(neurons[columns], inputs[rows]) @ masses[columns]
        return outputs

    def sums(self, neurons: Array, inputs: Array, factors: Array) -> Array:
        """Σ_j c_j φ(w, x_j) at each neuron."""
        sums = np.zeros(len(neurons))
        for rows, columns in tiles(len(inputs), len(neurons)):
            sums[columns] += factors[rows] @ self.finite_values(neurons[columns], inputs[rows])
        return sums

    def gradients(self, neurons: Array, inputs: Array, factors: Array) -> Array:
        """Σ_j c_j ∇φ(w, x_j) at each neuron."""
        return self.sums_and_gradients(neurons, inputs, factors)[1]

    def sums_and_gradients(
        self, neurons: Array, inputs: Array, factors: Array
    ) -> tuple[Array, Array]:
        sums, gradients = np.zeros(len(neurons)), np.zeros(neurons.shape)
        for rows, columns in tiles(len(inputs), len(neurons)):
            w, x, c, into = neurons[columns], inputs[rows], factors[rows], gradients[columns]
            if self.program is None:
                for axis, nudge in enumerate(np.diag(self._nudges)):
                    ahead, behind = self.values(w + nudge, x), self.values(w - nudge, x)
                    into[:, axis] += c @ (ahead - behind) / (2 * nudge[axis])
                sums[columns] += c @ (ahead + behind) / 2
                continue
            values, *slopes = self.program(self._variables(self.program, w, x))
            sums[columns] += c @ np.broadcast_to(values, (len(x), len(w)))
            for name, slope in zip(self.slopes, slopes, strict=True):
                slope = np.broadcast_to(slope, (len(x), len(w)))
                if name == DOT:
                    into[:, self.dot_parameters] += slope.T @ (c[:, None] * x[:, self.dot_inputs])
                else:
                    into[:, name[1]] += c @ slope
        return sums, gradients

    @property
    def is_smooth(self) -> bool:
        """Whether its gradient is known to have no jump."""
        nodes = self.program.nodes.values() if self.program else ()
        return bool(nodes) and not {n.function for n in nodes} & {*PIECEWISE_CONSTANT, np.where}


def tiles(rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    """Parts of a matrix that each fit in the processor's cache."""
    width = max(min(columns, max(_PAIRS_AT_ONCE // rows, 256)), 1) if rows else 1
    height = _PAIRS_AT_ONCE // width
    for left in range(0, columns, width):
        for top in range(0, rows, height):
            yield slice(top, top + height), slice(left, left + width)


def _shown(point: Array) -> str:
    return f"({', '.join(f'{value:.4g}' for value in point[:6])}{', ...' * (len(point) > 6)})"


def _named(letter: str, rows: Array) -> dict[Any, Array]:
    return {(letter, k): row for k, row in enumerate(rows)}


def _ready(name: str, w: np.ndarray, x: np.ndarray) -> Any:
    if len(w) - len(x) not in (1, 2):
        raise InputError(
            f"a {name} unit with {len(x)} input(s) has {len(x) + 1} parameters, or {len(x) + 2} "
            f"with a bias, but the domain has {len(w)} axes"
        )
    return w[0] * READY[name.lower()](w[1 : len(x) + 1] @ x + sum(w[len(x) + 1 :]))


def _formula(text: str, w: np.ndarray, x: np.ndarray) -> Any:
    formula = Formula(text, "unit")
    symbols = {f"{c}{k + 1}": s for c, row in (("w", w), ("x", x)) for k, s in enumerate(row)}
    for name in sorted(formula.variables - symbols.keys()):
        if re.fullmatch(r"w[1-9]\d*", name):
            raise InputError(
                f"the unit uses the parameter {name}, but the domain has {len(w)} axes, one for "
                "each parameter"
            )
        if re.fullmatch(r"x[1-9]\d*", name):
            raise InputError(f"the unit uses {name}, but the data have {len(x)} input(s)")
        raise InputError(
            f"unit: {name[:40]} is unknown; give {', '.join(READY)}, or a formula in the "
            "parameters w1, w2, ... and the inputs x1, x2, ..."
        )
    return formula.of_symbols(symbols)


def _longest_dot(graph: Graph, result: Symbol) -> tuple[Symbol, dict[int, int], list[Any]] | None:
    """The sum with the most terms w_i x_j, which matrix products can take: that sum, the j of
    each i, and its other terms."""
    nodes = Program([result]).nodes
    uses = Counter(operand for node in nodes.values() for operand in node.operands)
    best, inner = None, set()
    for index in reversed(nodes):
        if nodes[index].function is not np.add or index in inner:
            continue
        pairs, rest, waiting = {}, [], list(nodes[index].operands)
        while waiting:
            function, operands, _ = nodes[term := waiting.pop()]
            factors = dict(nodes[k].label for k in operands if nodes[k].function == VARIABLE)
            if function is np.add and uses[term] == 1:
                inner.add(term)
                waiting += operands
            elif function is np.multiply and len(factors) == 2 and factors["w"] not in pairs:
                pairs[factors["w"]] = factors["x"]
            else:
                rest.append(Symbol(graph, term))
        if len(pairs) > (len(best[1]) if best else _SHORTEST_DOT - 1):
            best = Symbol(graph, index), pairs, rest
    return best
