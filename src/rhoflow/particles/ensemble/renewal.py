"""Birth and death among particles: those where μ is high give their places to copies of others."""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.model.timed import Coefficient
from rhoflow.particles.ensemble.clock import Clock

_LONGEST_WAIT = 0.01  # between two renewals, times α


class Renewal:
    """It takes place after every `stride` steps, which is at most `longest`."""

    def __init__(self, rate: Coefficient, domain: Domain, clock: Clock, longest: float) -> None:
        self._rate, self._domain, self._clock = rate, domain, clock
        steps = min(_LONGEST_WAIT / ((rate(0.0) or 1) * clock.first_step), longest)
        self.stride = 2 ** int(math.log2(max(steps, 1)))

    def __call__(
        self, positions: Array, potentials: Array, end: int, generator: np.random.Generator
    ) -> Array:
        """After the step before `end`. `potentials` is μ at the particles, without the entropy."""
        before, now = self._clock.time_of(np.array([end - self.stride, end])).tolist()
        if tau := next(self._clock.stages(end - 1, end)).tau:
            potentials = potentials + tau * log_densities(positions, self._domain)
        exposure = self._rate((before + now) / 2) * (now - before)
        weights = np.exp(exposure * (potentials.min() - potentials))
        return positions[parents(weights, generator)]


def parents(weights: Array, generator: np.random.Generator) -> np.ndarray:
    """For each place, who fills it next. Each particle has on average its share of the weights in
    offspring, and keeps its own place if it has any. In order of weight, the fewest die."""
    count, order = len(weights), np.argsort(weights)
    totals = weights[order].cumsum()
    offspring = np.empty(count, int)
    offspring[order] = np.diff(
        np.floor(count * (totals / totals[-1]) + generator.random()), prepend=0
    )
    chosen = np.arange(count)
    chosen[offspring == 0] = chosen.repeat((offspring - 1).clip(0))
    return chosen


def log_densities(positions: Array, domain: Domain) -> Array:
    """Up to a constant, from the distance to each particle's k-th nearest neighbour."""
    from scipy.spatial import KDTree

    count, dim = positions.shape
    sides, places = domain.periods.lengths(dim), positions - domain.bounds[:, 0]
    np.mod(places, sides, out=places, where=sides > 0)
    tree = KDTree(places, boxsize=sides if domain.periods else None)
    distances = tree.query(places, [min(2 + round(count ** (1 / 3)), count)])[0][:, 0]
    return -dim * np.log(distances.clip(1e-12 * domain.extents.max()))
