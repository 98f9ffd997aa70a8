"""A well that is filled above its brim spills into the next, until it is just full or they join."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import Balance
from rhoflow.fem.steady.parts import Parts, catchments

_MOST_SPILLS, _MOST_ROUNDS = 60, 25
_SETTLED = 1e-9  # of the mass


def leaks(state: Balance) -> bool:
    """Collective."""
    law = state.law
    return law.has_fronts and bool(
        state.lowest_leak(state.parts.numbers, law.ground(state.density, state.field))
    )


def brim_errors(state: Balance) -> Array:
    """Collective: spikes at the nodes that set the wells' brims. The integral of each is about the
    share of the mass that its well gains or loses, because the true brim lies between nodes."""
    law, space, parts = state.law, state.space, state.parts
    ground, ends = law.ground(state.density, state.field), np.array([space.tails, space.heads], int)
    drops = np.zeros(space.size)
    np.maximum.at(drops, ends.ravel(), np.tile(np.abs(ground[ends[0]] - ground[ends[1]]), 2))
    levels = (law.sides * parts.spread(state.levels, np.nan))[ends]
    is_brim = (parts.numbers[ends[0]] != parts.numbers[ends[1]]) & (
        np.abs(levels - ground[ends].max(axis=0)) < 1e-6 * state.temperature
    )
    errors = drops / 4 * parts.spread(parts.integrals(state.slopes)) / (state.mass * space.volumes)
    return space.extend((errors * np.isin(np.arange(space.size), ends[is_brim]))[: space.owned])


def after_spilling(
    solve: Callable[[Parts, Balance], Balance | None], state: Balance, held: Array
) -> Balance | None:
    """Collective. `solve` finds the steady state with given parts near another, and `held` says
    where in its parts the mass of `state` came from.

    What spills changes the field, and so the brim. The secant method makes the two agree.
    """
    law, origin = state.law, state.law.converted(state.parts)
    mobile = law.mobile(held)
    with np.errstate(all="ignore"):
        mobile = mobile * origin.spread(origin.masses / origin.integrals(mobile))
    misses, share = np.empty(0), 1.0
    for count in range(_MOST_ROUNDS):
        if not (parts := _spilt(state, origin, mobile)):
            return None
        earlier, misses = misses, np.empty(0)
        if count and parts.count == state.parts.count:
            misses = parts.masses - state.parts.masses
            if np.abs(misses).sum() <= _SETTLED * state.mass:
                return state
            if len(earlier) == len(misses) and (change := misses - earlier).any():
                share *= -float(earlier @ change / (change @ change))
                masses = state.parts.masses + share * misses
                if share > 0 and masses.min() > 0:
                    parts = replace(parts, masses=masses)
                else:
                    share = 1.0
        if not (found := solve(parts, state)):
            return None
        state = found
    return None


def _spilt(state: Balance, origin: Parts, mobile: Array) -> Parts | None:
    """In the field of `state`. Masses are those of what is mobile, but for the result's."""
    law, space = state.law, state.space
    ground = law.ground(state.density, state.field)
    groups = np.where(law.at_fronts, catchments(origin, ground), origin.numbers)
    masses = np.empty(int(space.max(int(groups.max(initial=0)))) + 1)
    masses = Parts(space, groups, masses).integrals(mobile)
    for _ in range(_MOST_SPILLS):
        parts = law.converted(Parts(space, groups, masses).only(masses > 0))
        lakes = law.balance(parts, state.field, state.density)
        if not (leak := lakes.lowest_leak(groups, ground)):
            return parts
        height, source, target = leak
        full = [_capacity(lakes, groups == each, height) for each in (source, target)]
        total = masses[source] + masses[target]
        if total >= sum(full) or space.max(int(law.is_linked[groups == source].any())):
            groups, full[0] = np.where(groups == source, target, groups), 0.0
        masses[source], masses[target] = full[0], total - full[0]
    return None


def _capacity(lakes: Balance, inside: np.ndarray, height: float) -> float:
    """What some nodes would hold of what is mobile, if they were filled to this height."""
    law = lakes.law
    room = np.where(inside, law.sides * height - lakes.field, lakes.room(lakes.levels))
    return lakes.space.integrate(inside * law.mobile(law.inverse(room, lakes.density)))
