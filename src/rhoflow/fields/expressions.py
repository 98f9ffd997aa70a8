"""Expressions as graphs of NumPy's entrywise functions, and their exact gradients.

A formula, or a user's function, is applied to symbols, which record what is done to them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from rhoflow.core.derivatives import PARTIALS, PIECEWISE_CONSTANT

VARIABLE, CONSTANT = "variable", "constant"


def chain(a: Any, b: Any) -> Any:
    """The chain rule's product, in which 0 times anything is 0: an unused branch may be NaN."""
    product = a * b
    if np.isnan(np.sum(product)):
        return np.where((a == 0) | (b == 0), 0.0, product)
    return product


# Where a function's own value gives its derivative more cheaply.
_BY_VALUE: dict[Any, Callable[[Any], Any]] = {
    np.tanh: lambda value: 1 - value * value,
    np.sqrt: lambda value: 0.5 / value,
    special.expit: lambda value: value * (1 - value),
}
_REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.positive: lambda a: a,
    np.negative: lambda a: -1.0 * a,
    np.square: lambda a: a**2,
    np.fabs: abs,
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.clip: lambda a, low, high: np.minimum(
        a if low is None else np.maximum(a, low), np.inf if high is None else high
    ),
}


class Node(NamedTuple):
    function: Any  # or VARIABLE, or CONSTANT
    operands: tuple[int, ...] = ()
    label: Any = None  # a variable's name, or a constant's value


class Graph:
    """Nodes come after their operands, and equal expressions share one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._places: dict[Node, int] = {}

    def _add(self, node: Node) -> "Symbol":
        if self._places.setdefault(node, len(self.nodes)) == len(self.nodes):
            self.nodes.append(node)
        return Symbol(self, self._places[node])

    def variable(self, name: Hashable) -> "Symbol":
        return self._add(Node(VARIABLE, label=name))

    def variables(self, letter: str, count: int) -> np.ndarray:
        """An array of the symbols named (letter, 0), (letter, 1), and so on."""
        symbols = np.empty(count, object)
        for index in range(count):
            symbols[index] = self.variable((letter, index))
        return symbols

    def symbol(self, value: Any) -> "Symbol":
        if isinstance(value, np.ndarray):
            value = value.item()
        return value if isinstance(value, Symbol) else self._add(Node(CONSTANT, label=float(value)))

    def apply(self, function: Any, *operands: Any) -> "Symbol":
        if function in _REWRITTEN:
            return self.symbol(_REWRITTEN[function](*operands))
        if function not in (*PARTIALS, *PIECEWISE_CONSTANT, np.where, chain):
            raise TypeError(f"no rule for {function.__name__}")
        symbols = [*map(self.symbol, operands)]
        known = [s.node.label if s.node.function == CONSTANT else None for s in symbols]
        if None not in known:
            with np.errstate(all="ignore"):
                return self.symbol(function(*map(np.float64, known)))
        if function is chain and known != [None, None]:
            function = np.multiply
        simpler = _simplified(function, symbols, known)
        if simpler is not None:
            return self.symbol(simpler)
        return self._add(Node(function, tuple(symbol.index for symbol in symbols)))

    def needed(self, results: Iterable["Symbol"]) -> list[int]:
        """The nodes that these rest on, in order."""
        wanted = {symbol.index for symbol in results}
        for index in range(max(wanted), -1, -1):
            if index in wanted:
                wanted.update(self.nodes[index].operands)
        return sorted(wanted)

    def replaced(self, result: "Symbol", old: "Symbol", new: "Symbol") -> "Symbol":
        changed = {old.index: new}
        for index in self.needed([result]):
            function, operands, _ = self.nodes[index]
            if index not in changed and any(each in changed for each in operands):
                parts = (changed.get(each, Symbol(self, each)) for each in operands)
                changed[index] = self.apply(function, *parts)
        return changed.get(result.index, result)

    def gradient(self, result: "Symbol", letters: str) -> dict[Any, "Symbol"]:
        """By the name of each variable with one of these letters on which the result depends."""
        varying: set[int] = set()
        for index in (needed := self.needed([result])):
            function, operands, label = self.nodes[index]
            is_wanted = function == VARIABLE and label[0] in letters
            if is_wanted or (function not in PIECEWISE_CONSTANT and varying.intersection(operands)):
                varying.add(index)
        weights, found = {result.index: self.symbol(1)}, {}
        for index in reversed(needed):
            function, operands, label = self.nodes[index]
            if index in weights and index in varying:
                if function == VARIABLE:
                    found[label] = weights[index]
                for place, operand in enumerate(operands):
                    if operand in varying:
                        part = self.apply(chain, weights[index], self._partial(index, place))
                        weights[operand] = weights.get(operand, 0.0) + part
        return dict(sorted(found.items()))

    def _partial(self, index: int, place: int) -> Any:
        function, operands, _ = self.nodes[index]
        symbols = [Symbol(self, operand) for operand in operands]
        if function is np.where:
            return self.apply(np.where, symbols[0], place == 1, place == 2)
        if function in _BY_VALUE:
            return _BY_VALUE[function](Symbol(self, index))
        return PARTIALS[np.multiply if function is chain else function][place](*symbols)


def _simplified(function: Any, symbols: list["Symbol"], known: list[Any]) -> Any:
    first, last = symbols[0], symbols[-1]
    if function is np.multiply and 0 in known:
        return 0.0
    if (neutral := {np.add: 0, np.multiply: 1}.get(function, np.nan)) in known:
        return last if known[0] == neutral else first
    if (function, known[-1]) in ((np.subtract, 0), (np.divide, 1), (np.power, 1)):
        return first
    if function is np.power and known[1] is not None and 2 * known[1] in range(-16, 17):
        if known[1] <= 0:
            return 1 / first ** -known[1] if known[1] else 1.0
        if known[1] % 1:
            return np.sqrt(first) * first ** (known[1] - 0.5)
        if first.node.function is np.sqrt and not known[1] % 2:  # r**2 is smooth at r = 0
            return Symbol(first.graph, first.node.operands[0]) ** (known[1] / 2)
        return first ** (known[1] - 1) * first
    return None


class Symbol(NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, index: int) -> None:
        self.graph, self.index = graph, index

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.index]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or not all(isinstance(o, Symbol) for o in options.get("out", ())):
            raise TypeError(f"no rule for this use of {ufunc.__name__}")
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
            arrays = np.broadcast_arrays(*(np.array(operand, object) for operand in operands))
            each = np.frompyfunc(lambda *parts: self.graph.apply(function, *parts), len(arrays), 1)
            return each(*arrays)
        return self.graph.apply(function, *operands, **options)

    def __getattr__(self, name: str) -> Any:
        """NumPy applies exp, say, to an array of objects through their methods."""
        if not isinstance(function := vars(np).get(name), np.ufunc):
            raise AttributeError(name)
        return lambda *others: self.graph.apply(function, self, *others)

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value")


class Program:
    """Some results of a graph, and the nodes to work out for them."""

    def __init__(self, results: Sequence[Symbol]) -> None:
        graph = results[0].graph
        self.nodes = {index: graph.nodes[index] for index in graph.needed(results)}
        self.results = [symbol.index for symbol in results]
        self.names = [node.label for node in self.nodes.values() if node.function == VARIABLE]
        self._steps = list(self.with_last_uses())

    def with_last_uses(self) -> Iterable[tuple[int, Node, set[int]]]:
        """Each node, with the operands that nothing later needs."""
        uses = Counter(operand for node in self.nodes.values() for operand in node.operands)
        uses.update(self.results)
        for index, node in self.nodes.items():
            uses.subtract(node.operands)
            yield index, node, {operand for operand in node.operands if not uses[operand]}

    def __call__(self, variables: Mapping[Any, Any]) -> list[Any]:
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for index, (function, operands, label), spent in self._steps:
                if not operands:
                    values[index] = variables[label] if function == VARIABLE else np.float64(label)
                else:
                    values[index] = np.asarray(function(*map(values.get, operands)), float)
                for operand in spent:
                    del values[operand]
        return [values[index] for index in self.results]


def with_gradient(function: Callable[[np.ndarray], Any], dim: int) -> list[Symbol]:
    """A function of the variables ("w", axis), and then its derivative by each."""
    graph = Graph()
    value = graph.symbol(function(graph.variables("w", dim)))
    slopes = graph.gradient(value, "w")
    return [value, *(slopes.get(("w", axis), graph.symbol(0)) for axis in range(dim))]


def traced(
    function: Callable[..., Any], symbols: Sequence[Any], probes: Mapping[Any, Any], values: Any
) -> Symbol | None:
    """What a user's function does to symbols, if that gives its `values` at the `probes`."""
    graph = np.array(symbols[0], object).flat[0].graph
    try:
        result = graph.symbol(function(*symbols))
    except Exception:  # it branches, or calls something that takes only numbers
        return None
    return result if np.allclose(Program([result])(probes)[0], values, 1e-9, 1e-12) else None
