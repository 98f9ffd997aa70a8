"""The density that is at rest in a given nonlocal potential, which is called the field.

At rest μ is constant on each part of the support. Given the field, that is an equation at each
node on its own, and one for each part's mass. So the density is never negative, has its exact
mass, and finds its own support, whatever field Newton's method tries.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.steady.parts import Parts, basins, whole_pieces
from rhoflow.model.flow import GradientFlow

VACUUM = 1e-200  # a density below this is none
_LARGEST_LOGARITHM = 100.0  # of a density
_MOST_STEPS = 200


class LocalLaw:
    """Collective. μ less the field, as an increasing function of the density at each node."""

    def __init__(self, flow: GradientFlow, energy: DiscreteEnergy) -> None:
        self.flow, self.energy, self.space = flow, energy, energy.space
        # A network's risk is convex, and so are local terms that need no watching.
        risks = sum(bool(term.risk_size) and not term.is_local for term in flow.terms)
        self.is_convex = len(energy.nonlocal_terms) <= risks and not energy.convexity
        self.floor = energy.local_potential(np.full(self.space.size, VACUUM))
        self.has_fronts = flow.has_fronts
        self._logarithms = np.log(VACUUM), min(np.log(flow.ceiling) - 1e-14, _LARGEST_LOGARITHM)

    @property
    def members(self) -> list["LocalLaw"]:
        """The law of each species."""
        return [self]

    def __call__(self, density: Array) -> Array:
        entropy = self.energy.tau * np.log(np.maximum(density, VACUUM))
        return self.energy.local_potential(density) + entropy

    def inverse(self, values: Array, guess: Array) -> Array:
        energy = self.energy
        with np.errstate(all="ignore"):
            if not energy.has_pressure:
                density = np.exp(np.minimum((values - self.floor) / energy.tau, _LARGEST_LOGARITHM))
                return density * (density > VACUUM)
            is_empty = values <= self(np.full_like(values, VACUUM))

            def miss(logarithms: Array) -> tuple[Array, Array]:
                density = np.exp(logarithms)
                misses = self(density) - values
                is_met = is_empty | (np.abs(misses) <= 4e-16 * np.abs(values))
                return np.where(is_met, 0, misses), self.stiffness(density)

            start = np.log(np.where(guess > 0, guess, guess.max(initial=VACUUM) * 1e-3))
            return np.exp(_root(miss, start, *self._logarithms, 1e-13)) * ~is_empty

    def stiffness(self, density: Array) -> Array:
        """ρ ∂μ/∂ρ."""
        return self.energy.tau + density * self.energy.pressure_slopes(density)

    def susceptibility(self, density: Array) -> Array:
        """∂ρ/∂μ."""
        with np.errstate(all="ignore"):
            slopes = density / self.stiffness(np.maximum(density, VACUUM))
        return np.where(density > 0, slopes, 0)

    def parts(self, density: Array, field: Array, trace: float, held: Array | None = None) -> Parts:
        """Of the density, with the masses that `held` has in them, if that is given."""
        held = density if held is None else held
        if self.has_fronts:
            return basins(self.space, density, self.floor + field, trace, held)
        return whole_pieces(self.space, held, are_linked=self.flow.grows)


class Balance:
    """Collective. `levels` are the parts' values of μ. The search begins at the density `near`."""

    def __init__(self, law: LocalLaw, parts: Parts, field: Array, near: Array) -> None:
        parts = replace(parts, space=law.space)  # which a parameter may have stretched
        self.law, self.parts, self.field, self.space = law, parts, field, law.space
        self.energy, self.density = law.energy, near
        # At the lowest of these levels the density is nowhere above its mean, and likewise.
        means = parts.masses / parts.integrals(np.ones(len(field)))
        even = law(parts.spread(means, means[0])) + field
        low, high = (sign * self._least(sign * even) for sign in (1, -1))
        start = low
        if law.energy.has_pressure:
            with np.errstate(all="ignore"):
                weighted = parts.integrals(near * (law(near) + field)) / parts.integrals(near)
            start = np.where(np.isfinite(weighted), weighted, high)
        self.levels = _root(self._mass_miss, start, low, high, 1e-15 * np.abs([low, high]).max())
        self.density = self.density * parts.spread(parts.masses / parts.integrals(self.density))

    def _least(self, values: Array) -> Array:
        least = np.full(self.parts.count + 1, np.inf)
        np.minimum.at(least, self.parts.numbers, values)
        return np.min(self.space.comm.allgather(least[:-1]), axis=0)

    def _mass_miss(self, levels: Array) -> tuple[Array, Array]:
        parts = self.parts
        self.density = self.law.inverse(parts.spread(levels, -np.inf) - self.field, self.density)
        self.slopes = self.law.susceptibility(self.density)
        masses, self._capacities = parts.integrals(self.density), parts.integrals(self.slopes)
        with np.errstate(all="ignore"):
            misses = np.log(masses / parts.masses)
            return np.where(np.abs(misses) < 1e-13, 0, misses), self._capacities / masses

    def response(self, change: Array) -> Array:
        """How much density a small rise in the field drives from each node, at fixed masses."""
        means = self.parts.integrals(self.slopes * change) / self._capacities
        return self.slopes * (change - self.parts.spread(means))

    def product(self, one: Array, other: Array) -> float:
        """Of two changes in the field. With itself, it is about the mean square of δρ/ρ."""
        return self.space.integrate(one * self.response(other)) / (self.mass * self.temperature)

    @property
    def mass(self) -> float:
        return float(self.parts.masses.sum())

    @property
    def temperature(self) -> float:
        """The change in μ that would change the density by about itself. For entropy it is τ."""
        return self.mass / float(self._capacities.sum())

    def distance(self, density: Array) -> float:
        """In L¹ over the mass, for the species that is farthest."""
        space, integral = self.space, self.space.single.integrate
        pairs = zip(space.split(density), space.split(self.density), strict=True)
        return max(integral(np.abs(other - own)) / integral(own) for other, own in pairs)

    @cached_property
    def may_be_empty(self) -> np.ndarray:
        """For each node, whether its species has fronts."""
        size = self.space.single.size
        return self.space.join([np.full(size, law.has_fronts) for law in self.law.members]) > 0

    @cached_property
    def level(self) -> Level:
        return self.energy.potential_and_level(self.density)[1]

    @cached_property
    def has_front(self) -> bool:
        return bool(self.space.max(int((self.density[self.may_be_empty] == 0).any())))

    def leaks(self, trace: float) -> bool:
        """Whether mass stands above a neighbour that is outside its own part."""
        if not self.law.has_fronts:
            return False
        space, density, numbers = self.space, self.density, self.parts.numbers
        chemical = self.law(density) + self.field
        tails, heads = space.tails, space.heads
        heights = space.join([own / space.max(own.max(initial=0)) for own in space.split(density)])
        upstream = np.where(chemical[tails] > chemical[heads], heights[tails], heights[heads])
        worst = upstream[numbers[tails] != numbers[heads]].max(initial=0)
        return space.max(worst) > 3 * trace


def _root(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    low: Array | float,
    high: Array | float,
    precision: float,
) -> Array:
    """Of many increasing functions, from their values and slopes: Newton's method, and bisection
    where that is slow. A value that is not a number lies above the root. The last call is at the
    result."""
    at, last = np.clip(start, low, high), np.inf * np.ones(len(start))
    for _ in range(_MOST_STEPS):
        values, slopes = function(at)
        low, high = np.where(values < 0, at, low), np.where(values <= 0, high, at)
        with np.errstate(all="ignore"):
            steps = np.where(values == 0, 0, -values / slopes)
        is_done = (np.abs(steps) <= precision) & np.isfinite(slopes) | (high - low <= precision)
        if (is_done | (values == 0)).all():
            break
        is_good = (low <= at + steps) & (at + steps <= high) & (np.abs(steps) <= 0.7 * last)
        steps = np.where(is_done, 0, np.where(is_good, steps, (low + high) / 2 - at))
        at, last = at + steps, np.abs(steps)
    return at
