"""Several species at rest, which Newton's method and the eigenvalue solvers see as one density.

Their nonlocal couplings belong to the field, so that each species is balanced by itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import DiscreteEnergy, Level
from rhoflow.fem.run.evolution import Evolution
from rhoflow.fem.space.graph import Space
from rhoflow.fem.species.run import JointRun
from rhoflow.fem.steady.balance import LocalLaw
from rhoflow.fem.steady.parts import Parts
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import WholeFlow


def prefixes(flow: GradientFlow) -> list[str]:
    """What goes before the names of each species' columns."""
    return [f"{name}." for name in flow.species] if isinstance(flow, WholeFlow) else [""]


def runs_in(run: Evolution) -> list[Evolution]:
    return [*run.parts.values()] if isinstance(run, JointRun) else [run]


class JointEnergy:
    """Collective. It has the methods of `DiscreteEnergy` that a steady state needs."""

    def __init__(self, flow: WholeFlow, space: Space, energies: list[DiscreteEnergy]) -> None:
        self._flow, self._space, self._energies = flow, space, energies
        self.has_pressure = any(energy.has_pressure for energy in energies)
        self.nonlocal_terms = [term for energy in energies for term in energy.nonlocal_terms]

    def _named(self, values: Array) -> dict[str, Array]:
        return dict(zip(self._flow.species, self._space.split(values), strict=True))

    def share(self, density: Array) -> None:
        """Lets the couplings see it."""
        self._flow.company.densities = self._named(density)

    def _each(self, method: Callable[..., Any], density: Array, *others: Array) -> list[Any]:
        self.share(density)
        return [*map(method, self._energies, *map(self._space.split, (density, *others)))]

    def local_potential(self, density: Array) -> Array:
        return self._space.join(self._each(DiscreteEnergy.local_potential, density))

    def nonlocal_potential(self, density: Array) -> Array:
        return self._space.join(self._each(DiscreteEnergy.nonlocal_potential, density))

    def mobilities(self, density: Array) -> Array:
        return self._space.join(self._each(DiscreteEnergy.mobilities, density))

    def nonlocal_change(self, density: Array, change: Array) -> Array:
        def felt(energy: DiscreteEnergy, own: Array, shift: Array) -> Array:
            return energy.nonlocal_change(own, shift) if energy.nonlocal_terms else 0 * shift

        self._flow.company.changes = self._named(change)
        changes = self._each(felt, density, change)
        self._flow.company.changes = {}
        return self._space.join(changes)

    def potential_and_level(self, density: Array) -> tuple[Array, Level]:
        potentials, levels = zip(
            *self._each(DiscreteEnergy.potential_and_level, density), strict=True
        )
        size, mass = sum(each.size for each in levels), sum(each.mass for each in levels)
        return self._space.join(potentials), Level([each.total for each in levels], size, mass)


class JointLaw(LocalLaw):
    """Collective. No part of the support holds two species."""

    def __init__(self, flow: WholeFlow, space: Space, laws: list[LocalLaw]) -> None:
        energy: Any = JointEnergy(flow, space, [law.energy for law in laws])
        self.flow, self.energy, self.space, self._laws = flow, energy, space, laws
        self.is_convex = all(law.is_convex for law in laws)
        self.has_fronts = any(law.has_fronts for law in laws)
        for name in ("floor", "beyond", "sides", "at_fronts", "is_linked"):
            rows = np.array([getattr(law, name) for law in laws])
            setattr(self, name, space.join(rows).astype(rows.dtype))

    @property
    def members(self) -> list[LocalLaw]:
        return self._laws

    def _each(self, method: Callable[..., Array], *values: Array) -> Array:
        return self.space.join([*map(method, self._laws, *map(self.space.split, values))])

    def __call__(self, density: Array) -> Array:
        return self._each(LocalLaw.__call__, density)

    def inverse(self, values: Array, guess: Array) -> Array:
        return self._each(LocalLaw.inverse, values, guess)

    def stiffness(self, density: Array) -> Array:
        return self._each(LocalLaw.stiffness, density)

    def parts(self, density: Array, field: Array, trace: float, held: Array | None = None) -> Parts:
        arrays = map(self.space.split, (density, field, density if held is None else held))
        each = [
            law.parts(own, felt, trace, weighed)
            for law, own, felt, weighed in zip(self._laws, *arrays, strict=True)
        ]
        firsts = np.cumsum([0, *(parts.count for parts in each)])
        numbers = [
            np.where(parts.numbers < parts.count, first + parts.numbers, firsts[-1])
            for first, parts in zip(firsts, each, strict=False)
        ]
        masses = np.concatenate([parts.masses for parts in each])
        return Parts(self.space, self.space.join(numbers).astype(int), masses)


def gathered(space: Space, values: Array) -> Array:
    """Collective: (species, nodes), in the mesh's own order."""
    blocks = np.array([*map(space.single.to_block, space.split(values))])
    return np.hstack(space.comm.allgather(blocks))


def shares_of(space: Space, density: Array) -> Array:
    """Collective: each species' density over its own mass."""
    return space.join([own / space.single.integrate(own) for own in space.split(density)])
