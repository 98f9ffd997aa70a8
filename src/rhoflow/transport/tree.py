"""A k-d tree over sites y with potentials ψ, to find where |x − y|² − ψ is least.

Each node holds its sites' bounding box and a sum of parabolas, one along each axis, that lies above
their potentials. That prunes well however far the optimal map carries a point or stretches its
surroundings, which a tree of lifted sites does not.
"""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_no_nan, kernel_no_nan_inlined

LEAF = 8
MAX_DEPTH = 64
_LOW, _HIGH, _SLOPE, _BEND, _OFFSET = range(5)
_MANY_DIMENSIONS = 7  # from here the tree prunes too little to beat a vectorised scan
_BLOCK = 256


def spatial_order(points: Array) -> Indices:
    """An order in which each aligned run of 2, 4, 8… points is a node of a k-d tree."""
    count = len(points)
    size = 1 << (count - 1).bit_length()
    padded = np.pad(points.T, ((0, 0), (0, size - count)), constant_values=np.nan)
    order: Indices = np.arange(size)
    while size > 2:
        order = order.reshape(-1, size)
        runs = np.take(padded, order, axis=1)
        widths = np.fmax.reduce(runs, axis=2) - np.fmin.reduce(runs, axis=2)
        keys = runs[widths.argmax(axis=0), np.arange(len(order))]
        order = np.take_along_axis(order, keys.argsort(axis=1), axis=1)  # NaN sorts last
        size //= 2
    return order[order < count]


def build_tree(sites: Array, potentials: Array) -> Array:
    """The nodes over sites in `spatial_order`: node 1 is the root, and k has 2k and 2k + 1."""
    leaves = 1 << ((len(sites) - 1) // LEAF).bit_length()
    tree = np.zeros((2 * leaves, 5, sites.shape[1]))
    _fit_nodes(sites, potentials, tree, np.empty(len(sites)))
    return tree


def cheapest(points: Array, sites: Array, potentials: Array, count: int) -> tuple[Indices, Array]:
    """For each point, the `count` sites of least |x − y|² − ψ and those values, least first."""
    shape = (len(points), min(count, len(sites)))
    found, values = np.zeros(shape, int), np.full(shape, np.inf)
    if sites.shape[1] >= _MANY_DIMENSIONS:
        _scan(points, np.ascontiguousarray(sites.T), potentials, found, values, np.empty(_BLOCK))
        return found, values
    tree, stack = build_tree(sites, potentials), np.empty(MAX_DEPTH, int)
    _search(points, sites, potentials, tree, found, values, stack, np.empty(MAX_DEPTH))
    return found, values


@kernel_no_nan
def _fit_nodes(sites: Array, potentials: Array, tree: Array, rest: Array) -> None:
    count, dim = sites.shape
    first, size = 1, len(tree) // 2 * LEAF
    while first < len(tree):
        for node in range(first, 2 * first):
            start = (node - first) * size
            stop = min(start + size, count)
            tree[node, _OFFSET, 0] = -np.inf
            if start >= stop:
                continue
            for i in range(start, stop):
                rest[i] = potentials[i]
            for k in range(dim):
                low, high = np.inf, -np.inf
                for i in range(start, stop):
                    low, high = min(low, sites[i, k]), max(high, sites[i, k])
                parent = node // 2
                bend = tree[parent, _BEND, k]
                slope = tree[parent, _SLOPE, k] + 2 * bend * (low - tree[parent, _LOW, k])
                tree[node, _LOW, k], tree[node, _HIGH, k] = low, high
                tree[node, _SLOPE, k], tree[node, _BEND, k] = slope, bend
                for i in range(start, stop):
                    rest[i] -= (slope + bend * (sites[i, k] - low)) * (sites[i, k] - low)
            for k in range(dim):  # one sweep of least squares, from the parent's fit
                low, level = tree[node, _LOW, k], rest[start]
                t1 = t2 = t3 = t4 = r = rt1 = rt2 = 0.0  # sums of powers and products
                for i in range(start, stop):
                    t, value = sites[i, k] - low, rest[i] - level
                    t1, t2, t3, t4 = t1 + t, t2 + t**2, t3 + t**3, t4 + t**4
                    r, rt1, rt2 = r + value, rt1 + value * t, rt2 + value * t**2
                mean, square = t1 / (stop - start), t2 / (stop - start)
                variance, skew = t2 - mean * t1 + 1e-24, t3 - mean * t2
                slope, lean = (rt1 - mean * r) / variance, skew / variance
                curved = 1.002 * t4 - square * t2 - lean * skew + 1e-48  # damped, to lose no digits
                bend = (rt2 - square * r - slope * skew) / curved
                bend = min(bend, 0.999 - tree[node, _BEND, k])  # the bound must stay convex
                slope -= lean * bend
                tree[node, _SLOPE, k] += slope
                tree[node, _BEND, k] += bend
                for i in range(start, stop):
                    rest[i] -= (slope + bend * (sites[i, k] - low)) * (sites[i, k] - low)
            for i in range(start, stop):
                tree[node, _OFFSET, 0] = max(tree[node, _OFFSET, 0], rest[i])
        first, size = 2 * first, size // 2


@kernel_no_nan_inlined
def least_in_node(tree: Array, node: int, points: Array, row: int, dim: int) -> float:
    """A lower bound on |x − y|² − ψ over the node's sites: infinite if it has none."""
    value = -tree[node, _OFFSET, 0]
    for k in range(dim):
        low, slope, bend = tree[node, _LOW, k], tree[node, _SLOPE, k], tree[node, _BEND, k]
        x = points[row, k] - low
        best = min(max((x + 0.5 * slope) / (1 - bend), 0.0), tree[node, _HIGH, k] - low)
        value += (x - best) ** 2 - (slope + bend * best) * best
    return value


@kernel_no_nan
def _search(
    points: Array,
    sites: Array,
    potentials: Array,
    tree: Array,
    found: Indices,
    values: Array,
    stack: Indices,
    bounds: Array,
) -> None:
    dim, leaves, last = sites.shape[1], len(tree) // 2, found.shape[1] - 1
    for i in range(len(points)):
        stack[0], bounds[0], top = 1, -np.inf, 1
        while top:
            top -= 1
            node = stack[top]
            if bounds[top] >= values[i, last]:
                continue
            if node < leaves:
                left = least_in_node(tree, 2 * node, points, i, dim)
                right = least_in_node(tree, 2 * node + 1, points, i, dim)
                stack[top], bounds[top] = 2 * node + (left < right), max(left, right)
                stack[top + 1], bounds[top + 1] = stack[top] ^ 1, min(left, right)
                top += 2
                continue
            start = (node - leaves) * LEAF
            for j in range(start, min(start + LEAF, len(sites))):
                value = -potentials[j]
                for k in range(dim):
                    value += (points[i, k] - sites[j, k]) ** 2
                _offer(found, values, i, j, value)


@kernel_no_nan
def _scan(
    points: Array, axes: Array, potentials: Array, found: Indices, values: Array, block: Array
) -> None:
    for start in range(0, len(potentials), _BLOCK):
        own = potentials[start : start + _BLOCK]
        for i in range(len(points)):
            for j in range(len(own)):
                block[j] = -own[j]
            for k in range(len(axes)):
                x, row = points[i, k], axes[k, start : start + _BLOCK]
                for j in range(len(row)):
                    block[j] += (x - row[j]) ** 2
            worst = values[i, -1]
            for j in range(len(own)):
                if block[j] < worst:
                    _offer(found, values, i, start + j, block[j])
                    worst = values[i, -1]


@kernel_no_nan_inlined
def _offer(found: Indices, values: Array, i: int, j: int, value: float) -> None:
    """Put site j in point i's sorted list, if it belongs there."""
    place = found.shape[1] - 1
    if value < values[i, place]:
        while place and values[i, place - 1] > value:
            values[i, place], found[i, place] = values[i, place - 1], found[i, place - 1]
            place -= 1
        values[i, place], found[i, place] = value, j
