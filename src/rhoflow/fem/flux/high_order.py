"""The weak form −Σ w ρ ∇μ·∇φ on Gauss–Lobatto elements, as fluxes between neighbouring nodes.

It lowers the free energy exactly, and vanishes where μ is constant. But a node whose neighbours
are far denser than itself makes it stiff, and lets it overdraw that node. So each patch hands a
share of its flux to the two-point scheme, according to how rough its density is.
"""

import math
from functools import cache

import numpy as np

from rhoflow.core import lanes
from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, kernel, kernel_inlined
from rhoflow.core.lanes import WIDTH, Lanes, load, store
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.space.graph import Space
from rhoflow.mesh import lobatto

# A node's roughness is the mean density that acts on it, over its own. Up to this, a patch is
# wholly of high order; beyond, its share falls so that it is never over 9/8 as stiff as here.
SMOOTH = 3.0
_EVEN = 1.2  # a contrast within a patch that leaves its stiffness about as it is
_ODD_RECIPROCALS = tuple(2 / n for n in range(21, 1, -2))
_NONE = np.empty(0)


@cache
def tables(degree: int) -> Array:
    """Four squares. [0, q, j]: the slope at node q of node j's polynomial. [1, a, q]: the flux on
    edge a, from w ρ ∇μ at node q. [2, j, q]: how much the density at q adds to node j's stiffness.
    [3, any, q]: the weight w."""
    weights, slopes = lobatto.lobatto_rule(degree)[1], lobatto.derivative_matrix(degree)
    influences = slopes.T**2 * weights
    influences /= influences.sum(axis=1, keepdims=True)
    return np.array(np.broadcast_arrays(slopes, slopes.T.cumsum(axis=0), influences, weights))


@cache
def _radius_over_bound(degree: int) -> Array:
    """At each node of an interval: the true spectral radius, over the two-point flux's bound."""
    (points, weights), slopes = lobatto.lobatto_rule(degree), lobatto.derivative_matrix(degree)
    stiffness = (slopes.T * weights) @ slopes / np.sqrt(np.outer(weights, weights))
    bounds = 2 * np.convolve(1 / np.diff(points), [1, 1]) / weights
    # An element between much larger ones has its ends held fast.
    ratios = np.full(degree + 1, np.linalg.eigvalsh(stiffness[1:-1, 1:-1])[-1] / bounds[1])
    ratios[[0, -1]] = np.linalg.eigvalsh(stiffness)[-1] / bounds[0]
    return 1.05 * ratios


class HighOrderFlux:
    """`rough` holds, for each edge, the share left to the two-point flux at the latest density.

    A patch whose density is all below `vacuum` carries nothing, and so costs next to nothing.
    """

    def __init__(self, space: Space, energy: DiscreteEnergy) -> None:
        assert space.patches
        self._patches, self._energy, self._hanging = space.patches, energy, space.hanging
        nodes, metrics, is_run, lines, edge_count = self._patches
        self._loop = _along_lines if len(lines) == 1 else _in_elements
        self.smooth = np.ones((len(is_run), WIDTH))
        self.rough, self._chemical = np.zeros(len(space.tails)), np.empty(space.size)
        self.vacuum = -1.0
        self._ties = slice(edge_count * self.smooth.size, None)
        work = lanes.empty_rows((2 + len(lines)) * (lines[0].size + 1))
        self._fixed = nodes, metrics, is_run, lines, tables(space.degree), work

    def stiffness_factors(self) -> Array:
        """How much stiffer than the two-point flux it is at each node, on an even density."""
        nodes, _, _, lines, _ = self._patches
        local, factors = np.zeros(lines[0].size), np.zeros(len(self._chemical))
        anchors = self._hanging.anchors[nodes] if self._hanging else nodes
        ratios = _radius_over_bound(lines.shape[2] - 1)
        np.maximum.at(local, lines.ravel(), np.resize(ratios, lines.size))
        batches = nodes.reshape(len(self.smooth), len(local), WIDTH)
        is_real = batches[:, :1] != batches[:, 1:2]  # not one that only fills up its batch
        np.maximum.at(factors, anchors.ravel(), (local[:, None] * is_real).ravel())
        return factors

    def unsmooth(self) -> Array:
        """`rough`, but with all of the flux in a vacuum, which a long step may fill."""
        shares = np.zeros(len(self.rough))
        shares[: self._ties.start] = (
            (1 - self.smooth).repeat(self._patches.edge_count, axis=0).ravel()
        )
        return shares

    def chemical(self, density: Array, potential: Array) -> Array:
        """μ, in an array that the next call overwrites."""
        if tau := self._energy.tau:
            _add_logarithms(potential, tau, density, self._chemical)
        return self._chemical if tau else potential

    def add(
        self, density: Array, potential: Array, transfers: Array, duration: float,
        inflows: Array = _NONE, stiffening: Array = _NONE,
    ) -> bool:  # fmt: skip
        """Add `duration` times the fluxes to `transfers`, and the fluxes to the nodes' `inflows`.
        Raise `stiffening` to what roughness does to each node's stiffness. True if any is rough.
        """
        mobility = self._energy.mobility(density) if self._energy.mobility else density
        return self._add(
            mobility, self.chemical(density, potential), self.smooth, self.rough,
            transfers, duration, inflows, stiffening,
        )  # fmt: skip

    def add_bilinear(
        self, mobility: Array, chemical: Array, smooth: Array, transfers: Array, duration: float
    ) -> None:
        """The same with given shares, which makes it linear in `mobility` and in `chemical`."""
        self._add(mobility, chemical, smooth, _NONE, transfers, duration, _NONE, _NONE)

    def _add(
        self, mobility: Array, chemical: Array, smooth: Array, rough: Array,
        transfers: Array, duration: float, inflows: Array, stiffening: Array,
    ) -> bool:  # fmt: skip
        hanging, own = self._hanging, slice(self._ties.start)
        outputs = self.vacuum, smooth, rough[own], transfers[own], duration
        if not hanging:
            return self._loop(*self._fixed, mobility, chemical, *outputs, inflows, stiffening)
        mobility, chemical, gains, raised = hanging.inputs(mobility, chemical, not len(rough))
        raised = raised if len(stiffening) else _NONE
        is_rough = self._loop(*self._fixed, mobility, chemical, *outputs, gains, raised)
        hanging.pass_on(gains, transfers[self._ties], duration, inflows)
        if len(stiffening):
            hanging.raise_anchors(stiffening, raised)
        return is_rough


@compiled
def _add_logarithms(values: Array, factor: float, arguments: Array, out: Array) -> None:
    """In arithmetic that the compiler can vectorise, which a call of `log` is not."""
    for node in range(len(out)):
        bits = np.float64(max(arguments[node], 1e-300)).view(np.int64)
        exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
        mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
        ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
        for coefficient in _ODD_RECIPROCALS:
            series = (series + coefficient) * (ratio * ratio)
        logarithm = np.int32(exponent) * math.log(2) + (2 + series) * ratio
        out[node] = values[node] + factor * logarithm


@kernel_inlined
def _fetch(
    nodes: Indices,
    first: int,
    count: int,
    is_run: bool,
    mobility: Array,
    chemical: Array,
    work: Array,
) -> tuple[Lanes, Lanes]:
    """The patches' mobilities go to the first rows of `work`, and μ to the next. Gives the least
    and the largest mobility."""
    base = lanes.take(chemical, nodes, first)  # less which, a constant gives exactly no flux
    low = high = lanes.take(mobility, nodes, first)
    store(work, 0, low)
    store(work, count, lanes.spread(0.0))
    for j in range(1, count):
        if is_run:
            own, mu = (
                lanes.take_run(mobility, nodes, first + j),
                lanes.take_run(chemical, nodes, first + j),
            )
        else:
            own, mu = lanes.take(mobility, nodes, first + j), lanes.take(chemical, nodes, first + j)
        store(work, j, own)
        store(work, count + j, mu - base)
        low, high = lanes.least(own, low), lanes.most(own, high)
    return low, high


@kernel_inlined
def _share(
    nodes: Indices, batch: int, lines: Indices, table: Array, work: Array, stiffening: Array,
    is_uneven: Lanes,
) -> Lanes:  # fmt: skip
    """The patches' shares of high order. An even patch gets no stiffening, whatever its batch."""
    size, count = lines.shape[2], lines.shape[1] * lines.shape[2]
    evenness = lanes.spread(1.0)
    for axis in range(len(lines)):
        for line in range(lines.shape[1]):
            for j in range(size):
                around = lanes.spread(0.0)
                for q in range(size):
                    around += table[2, j, q] * load(work, lines[axis, line, q])
                own = lanes.most(load(work, lines[axis, line, j]), 0.0)
                ratio = own / (lanes.magnitude(around) + 1e-280)
                evenness = lanes.least(SMOOTH * ratio, evenness)
                store(work, (2 + axis) * count + lines[axis, line, j], ratio)
    share = evenness * evenness * (3.0 - 2.0 * evenness)
    for axis in range(len(lines) if len(stiffening) else 0):
        for line in range(lines.shape[1]):
            for j in range(size):
                node = lines[axis, line, j]
                ratio = load(work, (2 + axis) * count + node)
                store(work, len(work) - 1, is_uneven * (1.0 - share + share / (ratio + 1e-280)))
                for lane in range(WIDTH):
                    at = nodes[batch * count + node, lane]
                    stiffening[at] = max(stiffening[at], work[len(work) - 1, lane])
    return share


@kernel_inlined
def _prepare(
    nodes: Indices, is_run: np.ndarray, lines: Indices, table: Array, work: Array, batch: int,
    mobility: Array, chemical: Array, vacuum: float, smooth: Array, rough: Array, stiffening: Array,
) -> Lanes:  # fmt: skip
    count = lines.shape[1] * lines.shape[2]
    low, high = _fetch(nodes, batch * count, count, is_run[batch], mobility, chemical, work)
    before = load(smooth, batch)
    if not len(rough):
        return before
    share = whole = lanes.if_below(vacuum, high, 1.0, 0.0)
    contrast, edges = _EVEN if len(stiffening) else SMOOTH, len(rough) // smooth.size
    if lanes.any_below(whole * contrast * low, whole * (high + 1e-270)):
        is_uneven = lanes.least(lanes.most(1e290 * (high + 1e-270 - _EVEN * low), 0.0), 1.0)
        share = whole * _share(nodes, batch, lines, table, work, stiffening, whole * is_uneven)
    change = lanes.magnitude(share - before) + lanes.magnitude(
        whole - share - load(rough, batch * edges)
    )
    if lanes.any_below(0.0, change):
        store(smooth, batch, share)
        for edge in range(batch * edges, (batch + 1) * edges):
            store(rough, edge, whole - share)
    return share


@kernel
def _along_lines(
    nodes: Indices, metrics: Array, is_run: np.ndarray, lines: Indices, table: Array, work: Array,
    mobility: Array, chemical: Array, vacuum: float, smooth: Array, rough: Array,
    transfers: Array, duration: float, inflows: Array, stiffening: Array,
) -> bool:  # fmt: skip
    size, is_rough = lines.shape[2], False
    for batch in range(len(is_run)):
        share = _prepare(
            nodes, is_run, lines, table, work, batch,
            mobility, chemical, vacuum, smooth, rough, stiffening,
        )  # fmt: skip
        is_rough |= lanes.any_below(share, 1.0)
        if not lanes.any_below(0.0, share):
            continue
        factor = share * load(metrics, batch)
        for q in range(size):
            slope = lanes.spread(0.0)
            for j in range(1, size):
                slope += table[0, q, j] * load(work, size + j)
            store(work, q, table[3, 0, q] * factor * load(work, q) * slope)
        received = lanes.spread(0.0)
        for a in range(size):
            flux = lanes.spread(0.0)
            if a < size - 1:
                for q in range(size):
                    flux += table[1, a, q] * load(work, q)
                edge = batch * (size - 1) + a
                store(transfers, edge, load(transfers, edge) + duration * flux)
            if len(inflows) and is_run[batch]:
                lanes.add_to_run(inflows, nodes, batch * size + a, received - flux)
            elif len(inflows):
                lanes.add_to(inflows, nodes, batch * size + a, received - flux)
            received = flux
    return is_rough


@kernel
def _in_elements(
    nodes: Indices, metrics: Array, is_run: np.ndarray, lines: Indices, table: Array, work: Array,
    mobility: Array, chemical: Array, vacuum: float, smooth: Array, rough: Array,
    transfers: Array, duration: float, inflows: Array, stiffening: Array,
) -> bool:  # fmt: skip
    dim, across, size = lines.shape
    count, is_rough = across * size, False
    for batch in range(len(is_run)):
        share = _prepare(
            nodes, is_run, lines, table, work, batch,
            mobility, chemical, vacuum, smooth, rough, stiffening,
        )  # fmt: skip
        is_rough |= lanes.any_below(share, 1.0)
        if not lanes.any_below(0.0, share):
            continue
        for axis in range(dim):
            stride = lines[axis, 0, 1]
            for line in range(across):
                first = lines[axis, line, 0]
                for q in range(size):
                    slope = lanes.spread(0.0)
                    for j in range(size):
                        slope += table[0, q, j] * load(work, count + first + j * stride)
                    store(work, (2 + axis) * count + first + q * stride, slope)
        for node in range(count):
            _apply_metric(metrics, batch * count + node, dim, share, work, node, count)
            store(work, node, lanes.spread(0.0))
        edge = batch * (len(transfers) // smooth.size)
        for axis in range(dim):
            stride = lines[axis, 0, 1]
            for line in range(across):
                first = lines[axis, line, 0]
                for a in range(size - 1):
                    flux, tail = lanes.spread(0.0), first + a * stride
                    for q in range(size):
                        flux += table[1, a, q] * load(work, (2 + axis) * count + first + q * stride)
                    store(transfers, edge, load(transfers, edge) + duration * flux)
                    store(work, tail, load(work, tail) - flux)
                    store(work, tail + stride, load(work, tail + stride) + flux)
                    edge += 1
        for node in range(count if len(inflows) else 0):
            lanes.add_to(inflows, nodes, batch * count + node, load(work, node))
    return is_rough


@kernel_inlined
def _apply_metric(
    metrics: Array, row: int, dim: int, share: Lanes, work: Array, node: int, count: int
) -> None:
    """A node's slopes along the cube's axes become w ρ times the velocity along them."""
    weight, x, y = share * load(work, node), 2 * count + node, 3 * count + node
    u, v = weight * load(work, x), weight * load(work, y)
    if dim == 2:
        xy = load(metrics, 3 * row + 1)
        store(work, x, load(metrics, 3 * row) * u + xy * v)
        store(work, y, xy * u + load(metrics, 3 * row + 2) * v)
    else:
        w = weight * load(work, y + count)
        xy, xz, yz = (
            load(metrics, 6 * row + 1),
            load(metrics, 6 * row + 2),
            load(metrics, 6 * row + 4),
        )
        store(work, x, load(metrics, 6 * row) * u + xy * v + xz * w)
        store(work, y, xy * u + load(metrics, 6 * row + 3) * v + yz * w)
        store(work, y + count, xz * u + yz * v + load(metrics, 6 * row + 5) * w)
