"""Independent draws from a density that is known only through its values.

Rejection sampling. Where uniform proposals would rarely be accepted, they are replaced by a product
of histograms, which is led to the density through flattened powers of it so as to keep every mode.
"""

import numpy as np
from scipy.special import ndtr

from rhoflow.errors import InputError
from rhoflow.model.checks import Array
from rhoflow.model.domain import Domain
from rhoflow.model.fields import Field

_PILOT = 2**17
_MAX_SEARCH = 2**24  # points tried before a density counts as zero
_MAX_ROUNDS = 40
_GOOD_ACCEPTANCE = 0.02
_HEADROOM = 1.25  # over the largest ratio of density to proposal that has been seen
_LAST_POWER = 0.8  # below 1, so that the proposal has the heavier tails
_LEVELS = np.r_[0, ndtr(np.linspace(-3.5, 3.5, 57)), 1]
_SKIRT_WIDTHS, _SKIRTS = [0, 1, 4, 16, 64], [0.6, 0.3, 0.07, 0.02, 0.01]  # in bins; their shares

Marginal = tuple[Array, Array]  # knots, and the distribution function at them


class Sampler:
    def __init__(self, density: Field, domain: Domain) -> None:
        self.density, self.domain = density, domain
        self._marginals: list[Marginal] = []  # none: uniform on the domain
        generator = np.random.default_rng(0)
        points, values, volumes = self._search(generator)
        self._peak = float((values * volumes).max())
        if (values * volumes).mean() < _GOOD_ACCEPTANCE * self._peak:
            self._adapt(generator, points, values, volumes)

    def _propose(self, generator: np.random.Generator, count: int) -> tuple[Array, Array, Array]:
        """Points, the density there, and one over the proposal's density, up to a factor."""
        if not self._marginals:
            points = self.domain.sample(generator, count)
            return points, self.density(points), np.ones(count)
        return self._transform(generator.random((count, self.domain.dim)))

    def _transform(self, uniforms: Array) -> tuple[Array, Array, Array]:
        points, volumes = np.empty_like(uniforms), np.ones(len(uniforms))
        for axis, (knots, levels) in enumerate(self._marginals):
            part = levels.searchsorted(uniforms[:, axis], "right") - 1
            slopes = np.diff(knots)[part] / np.diff(levels)[part]
            points[:, axis] = knots[part] + slopes * (uniforms[:, axis] - levels[part])
            volumes *= slopes
        inside, values = self.domain.contains(points), np.zeros(len(points))
        if inside.any():
            values[inside] = self.density(points[inside])
        return points, values, volumes

    def _search(self, generator: np.random.Generator) -> tuple[Array, Array, Array]:
        for _ in range(_MAX_SEARCH // _PILOT):
            points, values, volumes = self._propose(generator, _PILOT)
            if values.any():
                return points, values, volumes
        raise InputError(
            f"{self.density.name} has zero mass: it vanishes at all of {_MAX_SEARCH:,} random "
            "points. If it is just very narrow, widen it"
        )

    def _adapt(
        self, generator: np.random.Generator, points: Array, values: Array, volumes: Array
    ) -> None:
        marginals = [(bounds, np.array([0.0, 1.0])) for bounds in self.domain.bounds]
        power, final_rounds = 0.0, 0
        for _ in range(_MAX_ROUNDS):
            alive = values > 0
            points, logs, volumes = points[alive], np.log(values[alive]), volumes[alive]
            power, weights = _raise_power(power, logs - logs.max(), volumes / volumes.max())
            self._marginals = marginals = [
                _refit(marginal, coordinates, weights)
                for marginal, coordinates in zip(marginals, points.T, strict=True)
            ]
            points, values, volumes = self._search(generator)
            final_rounds += power == _LAST_POWER and len(weights) > 1000
            if final_rounds == 3:
                break
        self._peak = float((values * volumes).max())

    def mass(self) -> float:
        if not self._marginals:
            return float(self.domain.integrate(self.density))
        from scipy.stats import qmc

        _, values, volumes = self._transform(qmc.Sobol(self.domain.dim, seed=0).random_base2(20))
        return float((values * volumes).mean())

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        """A proposal is accepted under every bound below its key, so the bound can be set last."""
        kept, keys, ratios = np.empty((0, self.domain.dim)), np.empty(0), np.empty(0)
        peak, bound, mass, tried = self._peak, 0.0, 0.0, 0
        while bound < _HEADROOM * peak and tried < 2 * _MAX_SEARCH + 500 * count:
            batch = max(2 * count, min(tried, _PILOT), 1024)
            points, values, volumes = self._propose(generator, batch)
            new_ratios = values * volumes
            new_keys = new_ratios / (1 - generator.random(batch))
            peak, mass, tried = max(peak, new_ratios.max()), mass + new_ratios.sum(), tried + batch
            passed = new_keys > bound
            kept, keys = np.concatenate([kept, points[passed]]), np.r_[keys, new_keys[passed]]
            ratios = np.r_[ratios, new_ratios[passed]]
            if len(keys) > count:
                order = np.argpartition(-keys, count)
                bound, best = keys[order[count]], np.sort(order[:count])
                kept, keys, ratios = kept[best], keys[best], ratios[best]
        # An unbounded density never meets its bound, but the mass above that may be negligible.
        if not bound or (ratios - bound).clip(0).sum() > 1e-3 * mass:
            raise InputError(
                f"{self.density.name} is too concentrated to draw from: {tried:,} trials gave "
                f"fewer than {count:,} points. Widen it"
            )
        return kept


def _raise_power(power: float, logs: Array, volumes: Array) -> tuple[float, Array]:
    """A higher power of the density whose weights still rest on many points, and those weights."""

    def weigh(power: float) -> tuple[Array, float]:
        weights = np.exp(power * logs) * volumes
        weights /= weights.sum()
        return weights, float(1 / (weights @ weights))

    needed, rise = weigh(power)[1] / 4, _LAST_POWER - power
    while weigh(power + rise)[1] < needed:
        rise /= 2
    power = _LAST_POWER if rise == _LAST_POWER - power else power + rise
    return power, weigh(power)[0]


def _refit(old: Marginal, coordinates: Array, weights: Array) -> Marginal:
    """Mostly the weighted points' histogram, with skirts on its bins for what the points missed."""
    order = coordinates.argsort()
    coordinates, weights = coordinates[order], weights[order]
    if len(order) < 100:  # too few to show the support's ends: take in their surroundings
        shares = np.interp(coordinates[[0, -1]], *old)
        pad = max(np.ptp(shares), 0.02) / len(order)
        edges, masses = np.interp([shares[0] - pad, shares[1] + pad], old[1], old[0]), np.ones(1)
    else:
        levels = weights.cumsum() - weights / 2
        even = np.interp(np.linspace(0, 1, 2049), levels, coordinates)
        gaps = np.diff(even).argsort()[-16:]  # a bin that spanned one would be mostly empty
        edges = np.unique(
            np.r_[np.interp(_LEVELS, levels, coordinates), even[gaps], even[gaps + 1]]
        )
        masses = np.diff(np.interp(edges, coordinates, levels))
    pads = np.outer(_SKIRT_WIDTHS, np.diff(edges))
    lows = (edges[:-1] - pads).ravel().clip(min=old[0][0])
    highs = (edges[1:] + pads).ravel().clip(max=old[0][-1])
    knots = np.unique(np.r_[old[0], lows, highs])
    new = ((knots[:, None] - lows) / (highs - lows)).clip(0, 1) @ np.outer(_SKIRTS, masses).ravel()
    mixed = 0.15 * np.interp(knots, *old) + 0.85 * new / new[-1]
    return knots, np.maximum.accumulate(mixed / mixed[-1]).clip(max=1)
