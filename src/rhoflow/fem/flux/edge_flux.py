"""The flux along one edge, and the loops that take it over all edges.

Ψ is the chemical potential μ without the entropy's part, and `drop` is Ψ at the tail less Ψ at the
head. Every flux has the sign of the drop in μ, and vanishes with it.
"""

import math

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled, compiled_sums
from rhoflow.fem.space.edge_blocks import (
    BLOCK,
    Graph,
    add_block,
    block_span,
    count_blocks,
    gather,
    scatter,
)

_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, 0, -1))
_BERNOULLI_NUMBERS = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798
)  # fmt: skip
_EVEN_TERMS = tuple(b / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI_NUMBERS, 1))[::-1]


@compiled
def bernoulli(x: float) -> float:
    """x / (eˣ − 1) for x ≥ 0. Both branches are arithmetic that the compiler can vectorise."""
    return _near_bernoulli(x) if x < 1 else _far_bernoulli(x)


@compiled
def _near_bernoulli(x: float) -> float:
    series = 0.0
    for coefficient in _EVEN_TERMS:
        series = (series + coefficient) * (x * x)
    return 1 - 0.5 * x + series


@compiled
def _far_bernoulli(x: float) -> float:
    x = min(max(x, 1.0), 128.0)
    small, series = x / 512, 0.0
    for coefficient in _TAYLOR:
        series = (series + coefficient) * small
    for _ in range(9):
        series *= series + 2
    return x / series


@compiled
def central_mobility(up: float, down: float) -> float:
    """The mean density, capped so that an empty node sends nothing."""
    up = max(up, 0.0)
    return min(0.5 * (up + max(down, 0.0)), 2 * up)


@compiled
def upwind_mobility(up: float, down: float, rise: float) -> float:
    """Koren's limited value at the midpoint. `rise` is the upwind gradient times the edge."""
    ahead = down - up
    behind = 2 * rise - ahead
    smooth = (2 * ahead + behind) * (1 / 6)
    change = max(min(ahead, behind, smooth), 0.0) + min(max(ahead, behind, smooth), 0.0)
    return max(min(up + change, 2 * up), 0.0)


@compiled
def viscous_flux(
    up: float, down: float, drop: float, mobility: float, tau: float, damping: float
) -> float:
    """Scharfetter–Gummel's flux down a drop ≥ 0, less its numerical diffusion away from balance.

    `damping` is `bernoulli(drop / tau)`.
    """
    diffusion = tau * damping
    fitted = up * drop + diffusion * (up - down)
    share = min(max(fitted, 0.0) / max(up * drop, 1e-300), 1.0)
    unbalanced = share * share * (2 - share)  # no kink at balance, which implicit steps would feel
    return fitted + (mobility - max(up, 0.0)) * (drop + 2 * (diffusion - tau)) * unbalanced


@compiled
def central_flux(tail: float, head: float, drop: float, tau: float) -> float:
    """The flux from tail to head on an edge of unit weight."""
    up, down = (tail, head) if drop > 0 else (head, tail)
    mobility = central_mobility(up, down)
    if tau == 0:
        return mobility * drop
    flux = viscous_flux(up, down, abs(drop), mobility, tau, bernoulli(abs(drop) / tau))
    return flux if drop > 0 else -flux


@compiled
def capped_flux(tail: float, head: float, drop: float, tau: float) -> float:
    """For negative weights, which move mass uphill: the emptier node limits the mobility."""
    low = min(tail, head)
    if low < 1e-290:
        return 0.0
    flux = central_flux(tail, head, drop, tau)
    if max(tail, head) < 3 * low:
        return flux
    cap = 2 * low * abs(drop + tau * math.log(tail / head))
    return min(max(flux, -cap), cap)


@compiled
def signed_flux(weight: float, tail: float, head: float, drop: float, tau: float) -> float:
    if weight < 0:
        return weight * capped_flux(tail, head, drop, tau)
    return weight * central_flux(tail, head, drop, tau)


@compiled
def edge_fluxes(
    graph: Graph,
    weights: Array,
    shares: Array,
    density: Array,
    potential: Array,
    tau: float,
    gradients: Array,
    vectors: Array,
    spans_axis: np.ndarray,
    out: Array,
    inflows: Array,
    duration: float,
) -> None:
    """The mobility is central if there are no `gradients` of the density, else upwind-biased.

    The fluxes, times any `shares`, go to `out`. If there are `inflows`, they go there instead, as
    by `add_flows`.
    """
    ups, downs, drops = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    at_tails, at_heads, mobilities = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    factors, picked, (tails, heads) = np.empty(BLOCK), np.empty(BLOCK, np.uint64), graph[:2]
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        carriers = np.uint64(0) if len(shares) else count
        for k in range(count if len(shares) else np.uint64(0)):
            carriers += np.uint64(shares[first + k] > 0)
        is_sparse = 2 * carriers < count and not (len(gradients) and carriers)
        if is_sparse:  # the few edges that carry anything stand in for the block
            for k in range(np.uint64(0) if len(inflows) else count):
                out[first + k] = 0.0
            at = np.uint64(0)
            for k in range(count if carriers else carriers):
                picked[at] = first + k
                at += np.uint64(shares[first + k] > 0)
            count = carriers
            for k in range(count):
                edge = picked[k]
                at_tails[k], at_heads[k] = potential[tails[edge]], potential[heads[edge]]
                ups[k], downs[k] = density[tails[edge]], density[heads[edge]]
                factors[k] = weights[edge] * shares[edge]
        else:
            gather(graph, block, potential, at_tails, at_heads)
            gather(graph, block, density, ups, downs)
            for k in range(count):
                factors[k] = weights[first + k] * (shares[first + k] if len(shares) else 1.0)
        if not count:
            continue
        for k in range(count):
            a, b, drop = ups[k], downs[k], at_tails[k] - at_heads[k]
            ups[k], downs[k], drops[k] = (a if drop > 0 else b), (b if drop > 0 else a), drop
            mobilities[k] = 0 if len(gradients) else central_mobility(ups[k], downs[k])
        if len(gradients):
            for axis in range(len(gradients)):
                if spans_axis[axis, block]:
                    gather(graph, block, gradients[axis], at_tails, at_heads)
                    for k in range(count):
                        a, b = at_tails[k], -at_heads[k]
                        mobilities[k] += (a if drops[k] > 0 else b) * vectors[axis, first + k]
            for k in range(count):
                mobilities[k] = upwind_mobility(ups[k], downs[k], mobilities[k])
        fluxes = mobilities
        if tau == 0:
            for k in range(count):
                fluxes[k] = factors[k] * mobilities[k] * drops[k]
        else:
            peclets, dampings, steep = at_tails, at_heads, 0
            for k in range(count):
                peclets[k] = abs(drops[k]) * (1 / tau)
                dampings[k] = _near_bernoulli(min(peclets[k], 1.0))
                steep += peclets[k] >= 1
            for k in range(count if steep else np.uint64(0)):  # on a fine mesh, few blocks are
                near, far = dampings[k], _far_bernoulli(peclets[k])
                dampings[k] = near if peclets[k] < 1 else far
            for k in range(count):
                size = viscous_flux(
                    ups[k], downs[k], abs(drops[k]), mobilities[k], tau, dampings[k]
                )
                fluxes[k] = factors[k] * (size if drops[k] > 0 else -size)
        if is_sparse:
            for k in range(count):
                edge = picked[k]
                out[edge] += (duration if len(inflows) else 1.0) * fluxes[k]
                if len(inflows):
                    inflows[tails[edge]] -= fluxes[k]
                    inflows[heads[edge]] += fluxes[k]
        elif len(inflows):
            add_block(graph, block, fluxes, drops, inflows, out, duration)
        else:
            for k in range(count):
                out[first + k] = fluxes[k]


@compiled
def cap_negative_edges(
    edges: Indices,
    tails: Indices,
    heads: Indices,
    weights: Array,
    shares: Array,
    density: Array,
    potential: Array,
    tau: float,
    fluxes: Array,
) -> None:
    for edge in edges:
        if not (share := shares[edge] if len(shares) else 1.0):
            continue
        tail, head = tails[edge], heads[edge]
        drop = potential[tail] - potential[head]
        fluxes[edge] = share * weights[edge] * capped_flux(density[tail], density[head], drop, tau)


@compiled
def soften_fronts(tails: Indices, heads: Indices, density: Array, m: float, fluxes: Array) -> None:
    """For m < 2 the pressure is infinitely steep at ρ = 0, and the mean density too large a
    mobility beside a nearly empty node. Lower it to about Δ(ρ^m) / Δ(pressure) there."""
    for edge in range(len(tails)):
        if fluxes[edge] == 0:
            continue
        a, b = max(density[tails[edge]], 0.0), max(density[heads[edge]], 0.0)
        if min(a, b) < 0.5 * max(a, b):
            ratio = min(a, b) / max(a, b)
            power = ratio ** (m - 1)
            secant = (m - 1) / m * (1 - ratio * power) / (1 - power)
            fluxes[edge] *= min(1.05 * secant / (0.5 + 0.5 * ratio), 1.0)


@compiled
def dissipation(
    tails: Indices, heads: Indices, shares: Array, chemical: Array, fluxes: Array
) -> Array:
    """The rates at which downhill fluxes lower the free energy, and uphill ones raise it."""
    downhill = uphill = 0.0
    for edge in range(len(tails)):
        if fluxes[edge] == 0:
            continue
        rate = shares[edge] * fluxes[edge] * (chemical[tails[edge]] - chemical[heads[edge]])
        downhill += max(rate, 0.0)
        uphill -= min(rate, 0.0)
    return np.array([downhill, uphill])


@compiled
def fastest_rates(
    graph: Graph,
    weights: Array,
    diffusivities: Array,
    potential: Array,
    fluxes: Array,
    density: Array,
    volumes: Array,
    stiffening: Array,
    trace: float,
) -> tuple[float, float]:
    """Over the nodes with `volumes`: Gershgorin's bound on the local part of the Jacobian; and the
    rate at which drift, where it outruns diffusion, empties a node that holds more than a `trace`.
    The first is multiplied by any `stiffening`.
    """
    sums, outflows = np.zeros(len(density)), np.zeros(len(density))
    at_tails, at_heads = np.empty(BLOCK), np.empty(BLOCK)
    from_tails, from_heads = np.empty(BLOCK), np.empty(BLOCK)
    for block in range(count_blocks(graph)):
        first, count = block_span(graph, block)
        gather(graph, block, potential, at_tails, at_heads)
        gather(graph, block, diffusivities, from_tails, from_heads)
        for k in range(count):
            drop, diffusivity = at_tails[k] - at_heads[k], max(from_tails[k], from_heads[k])
            weight, flux = abs(weights[first + k]), fluxes[first + k]
            at_tails[k] = weight * (diffusivity + max(drop, 0.0))
            at_heads[k] = weight * (diffusivity + max(-drop, 0.0))
            from_tails[k] = flux if drop > 2 * diffusivity else 0.0
            from_heads[k] = -flux if -drop > 2 * diffusivity else 0.0
        scatter(graph, block, at_tails, at_heads, sums)
        scatter(graph, block, from_tails, from_heads, outflows)
    stiffness = drift = 0.0
    for node in range(len(volumes)):
        factor = (stiffening[node] if len(stiffening) else 1.0) / volumes[node]
        stiffness = max(stiffness, 2 * sums[node] * factor)
        if outflows[node] > 0 and density[node] > trace:
            drift = max(drift, outflows[node] / (density[node] * volumes[node]))
    return stiffness, drift


@compiled_sums
def drift_and_transport(
    tails: Indices, heads: Indices, lengths: Array, counted: Array, potential: Array, fluxes: Array,
    diffusivity: float,
) -> tuple[float, float]:  # fmt: skip
    """The fastest rate of drift that the diffusion does not damp, and mass times speed."""
    drift = transport = 0.0
    for edge in range(len(tails)):
        drop = abs(potential[tails[edge]] - potential[heads[edge]])
        square = lengths[edge] * lengths[edge]
        if drop * min(drop, diffusivity) > drift * square * diffusivity:
            drift = drop * min(drop, diffusivity) / (square * diffusivity)
        transport += counted[edge] * abs(fluxes[edge])
    return drift, transport
