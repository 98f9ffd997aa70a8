"""The risk of a network with given neurons."""

import math
from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.model.network import BumpNetwork
from rhoflow.particles.sgd.activation import Activation
from rhoflow.particles.sgd.bumps import Bumps

Risk = Callable[[Array], float]

# By dimension: Gauss points wanted and needed per bump radius; fewest and most across the domain.
_RULES = {1: (128, 32, 4096, 4e6), 2: (24, 8, 256, 2400), 3: (16, 4, 48, 128), 4: (6, 3, 16, 40)}
_BUMP_POINTS = 2**18


def mean_square_error(
    activation: Activation, points: Array, labels: Array, weights: Array | None = None
) -> Risk:
    def risk(neurons: Array) -> float:
        outputs = Bumps(activation, neurons).combine(points, 1 / len(neurons))
        squares = (labels - outputs) ** 2
        return float(squares.mean() if weights is None else (weights * squares).sum())

    return risk


def population_risk(network: BumpNetwork, activation: Activation, neurons: int) -> Risk:
    """The mean of (f − f̂)² over the domain, by a Gauss rule wherever one can resolve the bumps."""
    domain, target, bump = network.domain, network.target, network.bump
    assert target is not None and bump is not None
    wanted, needed, fewest, most = _RULES.get(domain.dim, (1, math.inf, 1, 1))
    radii_across = domain.extents.max() / bump.width
    resolution = min(max(wanted * radii_across, fewest), most)
    if resolution < needed * radii_across:
        return _risk_around_bumps(network, activation, neurons)
    points, weights = domain.quadrature(math.ceil(resolution))
    return mean_square_error(activation, points, target(points), weights / domain.measure)


def _risk_around_bumps(network: BumpNetwork, activation: Activation, neurons: int) -> Risk:
    """∫f² + ∫f̂ (f̂ − 2f), with the second integral taken over each bump on Sobol points."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    domain, target, bump = network.domain, network.target, network.bump
    assert target is not None and bump is not None
    each = 2 ** max(math.ceil(math.log2(_BUMP_POINTS / neurons)), 2)
    sobol = qmc.Sobol(domain.dim + 1, seed=0, bits=52)
    uniforms = sobol.random_base2(math.ceil(math.log2(each * neurons)))[: each * neurons]
    edges = np.linspace(0, bump.delta, 8193)
    middles = (edges[1:] + edges[:-1]) / 2
    shells = bump(middles) * np.diff((edges / bump.delta) ** domain.dim)
    radii = np.interp(
        uniforms[:, 0], np.r_[0, np.abs(shells).cumsum()] / np.abs(shells).sum(), edges
    )
    weights = np.sign(bump(radii)) * np.abs(shells).sum() / shells.sum() / len(radii)
    offsets = ndtri(uniforms[:, 1:])
    offsets *= (radii / np.linalg.norm(offsets, axis=1))[:, None]

    def risk(centres: Array) -> float:
        points = centres.repeat(each, axis=0) + offsets
        inside = domain.contains(points)
        outputs = Bumps(activation, centres).combine(points[inside], 1 / neurons)
        rest = (weights[inside] * (outputs - 2 * target(points[inside]))).sum()
        return float((network.target_square + rest) / domain.measure)

    return risk
