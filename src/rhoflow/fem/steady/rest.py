"""The steady state that is nearest to a density, on one mesh."""

import dataclasses
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.steady.balance import Balance, LocalLaw
from rhoflow.fem.steady.drift import Drift, find_drifts
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.newton import Newton
from rhoflow.fem.steady.parts import Parts
from rhoflow.fem.steady.spilling import after_spilling, leaks
from rhoflow.fem.steady.stability import Hessian
from rhoflow.fem.steady.symmetries import Symmetries, find_symmetries, independent

NEAR = 0.05  # in L¹ over the mass: how far Newton's method may take the flow's density
_NEUTRAL = 1e-7  # an eigenvalue of the Hessian that is less negative than this counts as 0
_LINEAR = 0.2  # the most that Newton's first step may leave of the residual
_VAGUE = 0.3
_SAME_MASS = 1e-9


@dataclasses.dataclass
class Rest:
    """A steady state on one mesh. Its properties are collective."""

    state: Balance
    gradients: Gradients
    pace: float = 0.0  # that of `Newton`
    is_split: bool = False  # whether the way there decided how much mass is in which part
    unspilt: Array | None = None  # the density that it came from, if a well brimmed over
    drifts: list[Drift] = dataclasses.field(default_factory=list)
    kept_axes: int = 0  # those along which its centre is the start's
    doubt: float = 0.0  # in that centre, against its width

    @property
    def is_linear(self) -> bool:
        """Whether the problem was nearly so all the way here, which leaves no room for another."""
        return self.pace <= _LINEAR

    @property
    def is_vague(self) -> bool:
        """Whether the mesh is too coarse to tell that the flow ends here."""
        return self.state.blur > _VAGUE

    @property
    def remembers(self) -> bool:
        """Whether it is one of many, of which the way there chose it."""
        return self.is_split or self.is_vague or len(self.symmetries.pins) > self.kept_axes

    @cached_property
    def symmetries(self) -> Symmetries:
        return find_symmetries(self.state, self.gradients, self.state.density)

    @cached_property
    def hessian(self) -> Hessian:
        return Hessian(self.state, _pins(self.state, self.symmetries, self.drifts))

    @cached_property
    def curvatures(self) -> tuple[Array, Array]:
        return self.hessian.lowest()

    @property
    def unstable_modes(self) -> int:
        return int((self.curvatures[0] < -_NEUTRAL).sum())


def _pins(state: Balance, symmetries: Symmetries, drifts: list[Drift]) -> Array:
    if not drifts:
        return symmetries.pins
    return independent(state, np.array([*symmetries.pins, *(each.offsets for each in drifts)]))


def nearest_rest(
    law: LocalLaw,
    gradients: Gradients,
    density: Array,
    held: Array,
    trace: float,
    most_steps: int,
    is_moving: bool = False,
) -> Rest | None:
    """Collective: where Newton's method goes from a density, if anywhere. The parts get their
    masses from the density `held`, and their places too if they are free to move."""
    searches: list[Newton] = []

    def pins_of(state: Balance, near: Array) -> Array:
        drifts = find_drifts(state, gradients, near, is_moving)
        return _pins(state, find_symmetries(state, gradients, near), drifts)

    def solve(parts: Parts, field: Array, near: Array) -> Balance | None:
        first = law.balance(parts, field, near)
        newton = Newton(law.space, pins_of(first, near), held)
        if law.energy.nonlocal_terms and first.distance(near) > NEAR:
            first = law.balance(parts, _holding(law, parts, near, field), near)
        searches.append(newton)
        return newton.solve(first, most_steps)

    def again(parts: Parts, last: Balance) -> Balance | None:
        return solve(parts, last.field, last.density)

    field = law.energy.nonlocal_potential(density)
    law = law.fitted(gradients, density, field)
    state = solve(law.parts(density, field, trace, held), field, density)
    # The errors of the density given may have hidden a free motion, or feigned one.
    if state and not is_moving and len(pins_of(state, state.density)) != searches[0].pinned:
        first, state = state, again(state.parts, state)
        if state and len(pins_of(state, state.density)) < searches[1].pinned:
            state = first if searches[0].pinned < searches[1].pinned else None
    if state and law.has_fronts:
        # Mass cannot cross a ridge that is dry at rest, though the density given may bridge it.
        apart = law.parts(state.density, state.field, trace, held)
        crossed = np.abs(apart.integrals(state.density) / apart.masses - 1).max()
        state = (
            again(apart, state)
            if crossed > _SAME_MASS or apart.count > state.parts.count
            else state
        )
    if has_spilt := state and leaks(state):
        state = after_spilling(again, state, held)
    if not state:
        return None
    has_dry_wells = law.space.max(
        int(law.is_linked[state.parts.numbers == state.parts.count].any())
    )
    is_split = state.parts.count > len(law.members) or bool(has_dry_wells)
    drifts = find_drifts(state, gradients, state.density, is_moving)
    return Rest(state, gradients, searches[0].pace, is_split, held if has_spilt else None, drifts)


def _holding(law: LocalLaw, parts: Parts, density: Array, field: Array) -> Array:
    """The field in which this very density is at rest. Under strong nonlocal terms, that is a far
    better start than its own `field`, in which it would all gather at the lowest point."""
    least = 1e-9 * law.space.max(density.max(initial=0))
    local = law(np.maximum(density, least))
    levels = parts.integrals((density + least) * (local + field)) / parts.integrals(density + least)
    holding = parts.spread(levels, levels[0]) - local
    return np.where(density > least, holding, np.maximum(holding, field))
