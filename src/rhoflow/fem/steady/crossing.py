"""Species at rest that press on each other, so that their densities at a node are found together.

There ∂ρ/∂μ is a small matrix at each node. It is kept as √s Q Q √s, where s is each species' own
∂ρ/∂μ with the others held fixed, and the symmetric Q is called the mixing.

Species that feel only their joint pressure do not mix, and their densities jump where they meet.
That has no ∂ρ/∂μ, so their repulsion is softened until they overlap on a few nodes.
"""

import copy
import itertools
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.space.graph import Space
from rhoflow.fem.steady.balance import VACUUM, Balance, LocalLaw
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.parts import Parts
from rhoflow.fem.steady.species import JointEnergy, JointLaw
from rhoflow.model.couplings import CrossPressure
from rhoflow.model.system import WholeFlow

_FLATTEST = 1e-9  # the least curvature of a mixture, against that of the species alone
_MOST_ROUNDS, _MOST_HALVINGS = 80, 30
_MISPLACED = 1e-5  # of the mass: a part as light as this may be lost between two levels
_LAYER = 3.0  # the least width of an overlap, in nodes


class CrossLaw(JointLaw):
    """Collective."""

    energy: JointEnergy  # type: ignore[assignment]
    flow: WholeFlow

    def __init__(self, flow: WholeFlow, space: Space, laws: list[LocalLaw]) -> None:
        super().__init__(flow, space, laws)
        self.is_convex, names = False, list(flow.species)
        self._pressures = [
            (k, names.index(term.other), term)
            for k, law in enumerate(laws)
            for term in law.energy.local_terms
            if isinstance(term, CrossPressure)
        ]
        self._ceilings = np.array([[law.flow.ceiling] for law in laws])
        self.softening: Array | None = None  # (species, species, nodes), taken off ∂²H/∂a∂b

    def fitted(self, gradients: Gradients, density: Array, field: Array) -> LocalLaw:
        space, single, law = self.space, self.space.single, copy.copy(self)
        pairs = [
            (k, j)
            for k, j in itertools.combinations(range(len(self.members)), 2)
            if self.members[k].flow.has_fronts and self.members[j].flow.has_fronts
        ]
        law.softening = None
        if not pairs:
            return law
        rows = _among_neighbours(single, space.split(density))
        even = space.join([rows.mean(axis=0) + VACUUM**0.25] * len(rows))
        slopes, matrices = law.curvatures(even)
        roots = space.split(slopes).clip(VACUUM) ** -0.5
        drops = gradients.at_nodes(self.floor + field) * gradients.spacings
        drops = np.array([*map(space.split, drops.T)]) / roots
        softening = np.zeros((len(rows), *rows.shape))
        for k, j in pairs:
            contacts, couplings = rows[k] * rows[j], matrices[:, k, j]
            if (contact := single.integrate(contacts)) <= 0:
                continue
            # One width for the whole layer, in the contrast of the two species' potentials.
            scales, total = np.sqrt(roots[k] * roots[j]), roots[k] * rows[k] + roots[j] * rows[j]
            contrasts = scales * np.linalg.norm(drops[:, k] - drops[:, j], axis=0)
            width = _LAYER * single.integrate(contacts * contrasts) / contact
            gaps = (width / (2 * scales * total + VACUUM)).clip(max=0.5)
            if (
                single.integrate(contacts * (np.abs(1 - couplings) + gaps < _FLATTEST))
                > contact / 2
            ):
                names = " and ".join(list(self.flow.species)[each] for each in (k, j))
                raise InputError(
                    f"{names} feel the same forces and only their joint pressure, so any way of "
                    "mixing them is steady. Add a little entropy, or use solve"
                )
            excess = (couplings + gaps - 1).clip(0) * (couplings < 1 + _FLATTEST)
            softening[k, j] = softening[j, k] = excess * scales**2
        law.softening = softening
        return law

    def _relief(self, density: Array) -> Array:
        """What the softening takes off μ."""
        if self.softening is None:
            return np.zeros(len(density))
        return self.space.join((self.softening * self.space.split(density)).sum(axis=1))

    def __call__(self, density: Array) -> Array:
        self.energy.share(density)
        return super().__call__(density) - self._relief(density)

    def stiffness(self, density: Array) -> Array:
        self.energy.share(density)
        return super().stiffness(density)

    def ground(self, density: Array, field: Array) -> Array:
        self.energy.share(density)
        return self._each(LocalLaw.ground, density, field - self._relief(density))

    def parts(self, density: Array, field: Array, trace: float, held: Array | None = None) -> Parts:
        self.energy.share(density)
        return super().parts(density, field - self._relief(density), trace, held)

    def from_others(self, density: Array) -> Array:
        with self.flow.company.absent():
            alone = self.energy.local_potential(density)
        return self.energy.local_potential(density) - alone

    def balance(self, parts: Parts, field: Array, near: Array) -> Balance:
        return CrossBalance(self, parts, field, near)

    def curvatures(self, density: Array) -> tuple[Array, Array]:
        """s, and the (nodes, species, species) Hessians of the local terms against it."""
        slopes, rows = self.susceptibility(density), self.space.split(density)
        roots = np.sqrt(self.space.split(slopes).clip(0))
        matrices = np.tile(np.eye(len(rows)), (rows.shape[1], 1, 1))
        for k, other, term in self._pressures:
            matrices[:, k, other] += roots[k] * roots[other] * term.slopes(rows[k], 0, 1)
        if self.softening is not None:
            matrices -= (roots[:, None] * self.softening * roots).T
        return slopes, np.nan_to_num(matrices)

    def inverse(self, values: Array, guess: Array) -> Array:
        """Newton's method at each node. From afar it takes turns with solving for one species at
        a time, which always lowers the energy, and finds which of them are there at all."""
        space, density, is_far = self.space, guess.clip(0), True
        with np.errstate(all="ignore"):
            noise = 4e-15 * (np.abs(values) + np.abs(self.floor))
            for _ in range(_MOST_ROUNDS):
                density = self._in_turn(values, density) if is_far else density
                slopes, matrices = self.curvatures(density)
                misses = self(density) - values
                is_free = slopes > 0
                is_pulled = ~is_free & (np.where(density > 0, misses, -misses) > noise)
                misses = np.where(is_free, misses, 0)
                step = -susceptible(space, slopes, power(matrices, -0.5), misses)
                sizes = np.where(np.abs(misses) > noise, np.abs(step) / density, 0)
                shares = self._room_for(density, step)
                is_far = bool(is_pulled.any() or (sizes > 0.3).any() or (shares < 1).any())
                if is_far:  # no further than to where the energy seems least along the step
                    after = self(self._moved(density, step, shares)) - values
                    first, last = (
                        space.split(np.where(is_free, each * step, 0)).sum(axis=0)
                        for each in (misses, after)
                    )
                    shares *= np.nan_to_num(np.where(last <= 0, 1, first / (first - last)))
                density = self._moved(density, step, shares)
                if not is_far and sizes.max(initial=0) < 1e-8:
                    break
        return density

    def _in_turn(self, values: Array, density: Array) -> Array:
        rows = self.space.split(density).copy()
        for k, (law, own) in enumerate(zip(self.members, self.space.split(values), strict=True)):
            self.energy.share(density := self.space.join(rows))
            rows[k] = law.inverse(own + self.space.split(self._relief(density))[k], rows[k])
        return self.space.join(rows)

    def _room_for(self, density: Array, step: Array) -> Array:
        """The share of the step that each node can take. Only a front may reach its bound."""
        rows, steps = self.space.split(density), self.space.split(step)
        at_fronts = np.array([[law.has_fronts] for law in self.members])
        rooms = np.where(steps < 0, rows, self._ceilings - rows) * np.where(at_fronts, 1, 0.9)
        return np.where(np.abs(steps) > rooms, rooms / np.abs(steps), 1).min(axis=0)

    def _moved(self, density: Array, step: Array, shares: Array) -> Array:
        rows = self.space.split(density)
        moved = np.minimum(rows + shares * self.space.split(step), self._ceilings)
        return self.space.join(moved * (moved > 1e-14 * rows + VACUUM))


class CrossBalance(Balance):
    """Collective."""

    law: CrossLaw

    def _fill(self) -> None:
        """The levels maximise a concave function, whose slopes are the masses that are missing."""
        law, parts, near = self.law, self.parts, self.density
        weights = near + 1e-9 * self.space.max(near.max(initial=0))
        totals = parts.integrals(weights)
        self.levels = parts.integrals(weights * (law(weights) + self.field)) / totals
        warmth = np.abs(parts.integrals(weights * law.stiffness(weights))) / totals
        masses, wanted = self._masses_at(self.levels), parts.masses
        for _ in range(_MOST_ROUNDS):
            if np.abs(masses / wanted - 1).max() < 1e-11:
                break
            idle = self._matrix.diagonal() <= 0
            inverse = np.linalg.inv(self._matrix + np.diag(idle * wanted / warmth))
            logarithms = np.log(wanted / np.where(idle, wanted / np.e, masses))
            step = inverse @ (np.where(idle, wanted - masses, masses * logarithms))
            if step @ (wanted - masses) <= 0:
                step = inverse @ (wanted - masses)
            if (np.abs(step) <= 2e-15 * np.abs(self.levels)).all():
                break
            masses, has_jumped = self._along(step, masses)
            if has_jumped:
                break
        self._is_full = bool(np.abs(masses - wanted).sum() < _MISPLACED * wanted.sum())

    def _along(self, step: Array, before: Array) -> tuple[Array, bool]:
        """Moves the levels about as far as is best, and returns the masses there. Where the
        energy is not convex they may jump past what is wanted, which it says too."""
        wanted, low, high, length = self.parts.masses, 0.0, np.inf, 1.0
        first = step @ (wanted - before)
        for _ in range(_MOST_HALVINGS):
            masses = self._masses_at(levels := self.levels + length * step)
            slope, has_emptied = step @ (wanted - masses), ((masses <= 0) & (before > 0)).any()
            if (is_near := abs(slope) <= first / 2 and not has_emptied) or high < 1.0001 * low:
                break
            low, high = (length, high) if slope > 0 and not has_emptied else (low, length)
            length = min(2 * length, (low + high) / 2)
        self.levels = levels
        return masses, not is_near

    def _masses_at(self, levels: Array) -> Array:
        parts = self.parts
        self.density = self.law.inverse(self.room(levels), self.density)
        self.slopes, matrices = self.law.curvatures(self.density)
        self.mixing, self._capacities = power(matrices, -0.5), parts.integrals(self.slopes)
        self._matrix = np.array(
            [parts.integrals(self._driven(parts.spread(unit))) for unit in np.eye(parts.count)]
        )
        return parts.integrals(self.density)

    def _driven(self, change: Array) -> Array:
        assert self.mixing is not None
        return susceptible(self.space, self.slopes, self.mixing, change)

    def response(self, change: Array) -> Array:
        means = np.linalg.lstsq(self._matrix, self.parts.integrals(self._driven(change)))[0]
        return self._driven(change - self.parts.spread(means))

    @cached_property
    def blur(self) -> float:
        if self.law.softening is None:
            return 0.0
        rows, integral = self.space.split(self.density), self.space.single.integrate
        is_blurred = (self.law.softening * rows).any(axis=1)
        return max(
            integral(own * at) / integral(own) for own, at in zip(rows, is_blurred, strict=True)
        )

    @cached_property
    def is_sound(self) -> bool:
        """A density that jumps from node to node passes the mixtures between."""
        single, rows = self.space.single, self.space.split(self.density)
        between = self.space.join(_among_neighbours(single, rows))
        lowest = min(
            np.linalg.eigvalsh(self.law.curvatures(each)[1][: single.owned]).min(initial=0)
            for each in (self.density, between)
        )
        return self._is_full and self.space.max(-lowest) < _FLATTEST


def _among_neighbours(space: Space, rows: Array) -> Array:
    """Collective: half way from each node's values to the mean of its neighbours'."""
    counts = space.neighbour_counts[: space.owned]
    return (
        rows + [space.extend(space.sum_neighbours(own)[: space.owned] / counts) for own in rows]
    ) / 2


def power(matrices: Array, exponent: float) -> Array:
    """Of symmetric matrices with a diagonal of 1, as if their eigenvalues were positive."""
    powers = matrices.copy()
    is_mixed = np.count_nonzero(matrices, axis=(1, 2)) > matrices.shape[1]
    values, vectors = np.linalg.eigh(matrices[is_mixed])
    scaled = vectors * np.abs(values).clip(_FLATTEST)[:, None] ** exponent
    powers[is_mixed] = scaled @ vectors.transpose(0, 2, 1)
    return powers


def susceptible(space: Space, slopes: Array, mixing: Array, change: Array) -> Array:
    """The change in the densities that goes with one in μ."""
    roots = np.sqrt(slopes.clip(0))
    rows = space.split(roots * change)
    for _ in range(2):
        rows = np.einsum("nkj,jn->kn", mixing, rows)
    return roots * space.join(rows)
