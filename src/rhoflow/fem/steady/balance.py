"""The density that is at rest in a given nonlocal potential, which is called the field.

At rest μ is constant on each part of the support. Given the field, that is an equation at each
node on its own, and one for each part's mass. So the density is never negative, has its exact
mass, and finds its own support, whatever field Newton's method tries.

Where only the mobility sets a ceiling, a full region stops the flow as an empty one does. The room
that is left below the ceiling then takes the density's place: it has fronts, and it rises.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.parts import Parts, basins, whole_pieces
from rhoflow.model.flow import GradientFlow

VACUUM = 1e-200  # a density below this is none
_LARGEST_LOGARITHM = 100.0  # of a density
_MOST_STEPS = 200
_LEVEL = 1e-9  # of the temperature: a difference in μ that moves no mass


class LocalLaw:
    """Collective. μ less the field, as an increasing function of the density at each node."""

    def __init__(self, flow: GradientFlow, energy: DiscreteEnergy) -> None:
        self.flow, self.energy, self.space = flow, energy, energy.space
        # A network's risk is convex, and so are local terms that need no watching.
        risks = sum(bool(term.risk_size) and not term.is_local for term in flow.terms)
        self.is_convex = len(energy.nonlocal_terms) <= risks and not energy.convexity
        self.floor = energy.local_potential(np.full(self.space.size, VACUUM))
        self._logarithms = np.log(VACUUM), min(np.log(flow.ceiling) - 1e-14, _LARGEST_LOGARITHM)
        self._cap = cap_of(flow)
        is_capped, ones = self._cap < np.inf, np.ones(self.space.size)
        self.has_fronts = flow.has_fronts or is_capped
        # At each node: the density beyond a front, the way from there to any other, whether its
        # species has fronts at all, and whether birth and death link its parts.
        self.beyond, self.sides = (self._cap * ones, -ones) if is_capped else (0 * ones, ones)
        self.at_fronts, self.is_linked = self.has_fronts * ones > 0, flow.grows * ones > 0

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
                return np.minimum(density, self._cap) * (density > VACUUM)
            is_empty = values <= self(np.full_like(values, VACUUM))
            is_full = self._cap < np.inf and values >= self(self.beyond)

            def miss(logarithms: Array) -> tuple[Array, Array]:
                density = np.exp(logarithms)
                misses = self(density) - values
                is_met = is_empty | is_full | (np.abs(misses) <= 4e-16 * np.abs(values))
                return np.where(is_met, 0, misses), self.stiffness(density)

            start = np.log(np.where(guess > 0, guess, guess.max(initial=VACUUM) * 1e-3))
            density = np.exp(_root(miss, start, *self._logarithms, 1e-13)) * ~is_empty
            return np.where(is_full, self._cap, density)

    def stiffness(self, density: Array) -> Array:
        """ρ ∂μ/∂ρ."""
        return self.energy.tau + density * self.energy.pressure_slopes(density)

    def susceptibility(self, density: Array) -> Array:
        """∂ρ/∂μ."""
        with np.errstate(all="ignore"):
            slopes = density / self.stiffness(np.maximum(density, VACUUM))
        return np.where((density > 0) & (density != self.beyond), slopes, 0)

    def mobile(self, density: Array) -> Array:
        """What ends at a front: the density, or the room below its ceiling."""
        return (self.sides * (density - self.beyond)).clip(0)

    def ground(self, density: Array, field: Array) -> Array:
        """The potential that a trace of what is `mobile` would slide down."""
        return self.sides * (self(self.beyond) + field)

    def converted(self, parts: Parts) -> Parts:
        """Collective: with the masses of what is `mobile` in place of the density's, or back."""
        return replace(parts, masses=np.abs(parts.integrals(self.beyond) - parts.masses))

    def parts(self, density: Array, field: Array, trace: float, held: Array | None = None) -> Parts:
        """Of the density, with the masses that `held` has in them, if that is given."""
        held, are_linked = density if held is None else held, self.flow.grows
        if not self.has_fronts:
            return whole_pieces(self.space, held, are_linked)
        ground, mobile = self.ground(density, field), self.mobile(density)
        return self.converted(
            basins(self.space, mobile, ground, trace, self.mobile(held), are_linked)
        )

    def from_others(self, density: Array) -> Array:
        """The part of each species' μ that the others' pressure makes."""
        return 0 * density

    def fitted(self, gradients: Gradients, density: Array, field: Array) -> "LocalLaw":
        """Collective: the law to use on this mesh for states near this one."""
        return self

    def balance(self, parts: Parts, field: Array, near: Array) -> "Balance":
        return Balance(self, parts, field, near)


def cap_of(flow: GradientFlow) -> float:
    """The ceiling if only the mobility sets it, or else infinity."""
    is_own = flow.ceiling == min((term.ceiling for term in flow.terms), default=np.inf)
    return np.inf if is_own else flow.ceiling


class Balance:
    """Collective. `levels` are the parts' values of μ. The search begins at the density `near`."""

    mixing: Array | None = None  # of species that press on each other

    def __init__(self, law: LocalLaw, parts: Parts, field: Array, near: Array) -> None:
        parts = replace(parts, space=law.space)  # which a parameter may have stretched
        self.law, self.parts, self.field, self.space = law, parts, field, law.space
        self.energy, self.density = law.energy, near
        self._fill()
        factors = parts.masses / (parts.integrals(self.density) + VACUUM)
        self.density = self.density * np.where(self.slopes > 0, parts.spread(factors), 1)

    def _fill(self) -> None:
        """Sets the levels, with the density at them and its `slopes`, which are ∂ρ/∂μ."""
        law, parts, field, near = self.law, self.parts, self.field, self.density
        # At the lowest of these levels the density is nowhere above its mean, and likewise.
        means = parts.masses / parts.integrals(np.ones(len(field)))
        even = law(parts.spread(means, means.min())) + field
        low, high = (sign * parts.least(sign * even) for sign in (1, -1))
        start = low
        if law.energy.has_pressure:
            with np.errstate(all="ignore"):
                weighted = parts.integrals(near * (law(near) + field)) / parts.integrals(near)
            start = np.where(np.isfinite(weighted), weighted, high)
        self.levels = _root(self._mass_miss, start, low, high, 1e-15 * np.abs([low, high]).max())

    def room(self, levels: Array) -> Array:
        """What these levels leave for the local terms' μ."""
        parts = self.parts
        inside = parts.spread(levels) - self.field
        return np.where(parts.numbers < parts.count, inside, -np.inf * self.law.sides)

    def _mass_miss(self, levels: Array) -> tuple[Array, Array]:
        parts = self.parts
        self.density = self.law.inverse(self.room(levels), self.density)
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

    @cached_property
    def mass(self) -> float:
        return self.space.integrate(self.density)

    @property
    def temperature(self) -> float:
        """The change in μ that would change the density by about itself. For entropy it is τ."""
        return float(self.parts.masses.sum() / self._capacities.sum())

    def distance(self, density: Array) -> float:
        """In L¹ over the mass, for the species that is farthest."""
        space, integral = self.space, self.space.single.integrate
        pairs = zip(space.split(density), space.split(self.density), strict=True)
        return max(integral(np.abs(other - own)) / integral(own) for other, own in pairs)

    @cached_property
    def blur(self) -> float:
        """The share of the mass that is in a layer which stands for a jump."""
        return 0.0

    @cached_property
    def is_sound(self) -> bool:
        """Whether the flow is well-posed at this density."""
        return True

    @cached_property
    def level(self) -> Level:
        return self.energy.potential_and_level(self.density)[1]

    @cached_property
    def has_front(self) -> bool:
        return bool(self.space.max(int((self.slopes[self.law.at_fronts] == 0).any())))

    def lowest_leak(self, groups: Indices, ground: Array) -> tuple[float, int, int] | None:
        """The lowest pass between two `groups` of nodes that a level stands above: its height in
        the `ground`, the group that it would drain, and the one that it would fill."""
        law, space, parts = self.law, self.space, self.parts
        ends = np.array([space.tails, space.heads], int)
        ends = ends[:, (groups[ends[0]] != groups[ends[1]]) & law.at_fronts[ends[0]]]
        levels = np.where(
            parts.numbers < parts.count, law.sides * parts.spread(self.levels), -np.inf
        )
        ends = np.where(levels[ends[0]] >= levels[ends[1]], ends, ends[::-1])
        heights = ground[ends].max(axis=0)
        slack = _LEVEL * self.temperature + 1e-14 * np.abs(heights)
        (over,) = np.nonzero(levels[ends[0]] > heights + slack)
        lowest = over[np.argsort(heights[over])[:1]]
        found = [(float(heights[k]), *groups[ends[:, k]].tolist()) for k in lowest]
        return min(space.comm.allreduce(found), default=None)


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
