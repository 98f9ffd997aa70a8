"""The steady state on one mesh: the flow decides which, and Newton's method finds it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import SolverError
from rhoflow.fem.run.blow_up import CollapseWatch
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.species.run import Each, JointRun
from rhoflow.fem.steady.balance import Balance, LocalLaw
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.newton import Newton
from rhoflow.fem.steady.parts import Parts
from rhoflow.fem.steady.species import law_of, runs_in, shares_of
from rhoflow.fem.steady.stability import Hessian
from rhoflow.fem.steady.symmetries import Symmetries, find_symmetries

_NEUTRAL = 1e-7  # an eigenvalue of the Hessian that is less negative than this counts as 0
_NEAR = 0.05  # in L¹ over the mass: how far Newton's method may take the flow's density
_LINEAR = 0.2  # the most that its first step may then leave of the residual
_EXACT = 1e-9  # a lean towards an unstable direction that is only round-off
_MOST_TIME_STEPS = 100_000
_HEAVY = {1: 0.2, 2: 0.05, 3: 0.02}  # the share of the mass on one node of a collapsed density
_STEPS_NEAR, _STEPS_ANYWHERE = 25, 200  # of Newton's method


@dataclass
class Rest:
    """A steady state on one mesh. Its properties are collective."""

    state: Balance
    gradients: Gradients
    pace: float = 0.0  # that of `Newton`
    remembers: bool = False  # whether it is one of a continuum, of which the start chose it

    @cached_property
    def symmetries(self) -> Symmetries:
        state = self.state
        return find_symmetries(state.law, self.gradients, state.parts, state.density, state.field)

    @cached_property
    def hessian(self) -> Hessian:
        return Hessian(self.state, self.symmetries.pins)

    @cached_property
    def curvatures(self) -> tuple[Array, Array]:
        return self.hessian.lowest()

    @property
    def unstable_modes(self) -> int:
        return int((self.curvatures[0] < -_NEUTRAL).sum())


def nearest_rest(
    law: LocalLaw, gradients: Gradients, density: Array, trace: float, most_steps: int = _STEPS_NEAR
) -> Rest | None:
    """Collective: where Newton's method goes from a density, if anywhere."""
    field = law.energy.nonlocal_potential(density)
    parts = law.parts(density, field, trace)
    for _ in range(2):
        pins = find_symmetries(law, gradients, parts, density, field).pins
        is_far = Balance(law, parts, field, density).distance(density) > _NEAR
        is_held = is_far and law.energy.nonlocal_terms
        newton = Newton(parts, pins, density)
        first = _holding(law, parts, density, field) if is_held else field
        state = newton.solve(law, first, most_steps)
        if not state or state.leaks(trace):
            return None
        if not law.has_fronts:
            break
        # Mass cannot cross a ridge that is dry at rest, though the density given may bridge it.
        apart = law.parts(state.density, state.field, trace, held=density)
        crossed = shares_of(law.space, state.density) - shares_of(law.space, density)
        if np.abs(apart.integrals(crossed)).sum() <= trace:
            break
        parts = apart
    else:
        return None
    rest, species = Rest(state, gradients, newton.pace), len(law.members)
    is_split = law.has_fronts and law.parts(state.density, state.field, trace).count > species
    rest.remembers = is_split or parts.count > species or bool(len(rest.symmetries.pins))
    return rest


def _holding(law: LocalLaw, parts: Parts, density: Array, field: Array) -> Array:
    """The field in which this very density is at rest. Under strong nonlocal terms, that is a far
    better start than its own `field`, in which it would all gather at the lowest point."""
    least = 1e-9 * law.space.max(density.max(initial=0))
    local = law(np.maximum(density, least))
    levels = parts.integrals(density * (local + field)) / parts.integrals(density)
    holding = parts.spread(levels, levels[0]) - local
    return np.where(density > least, holding, np.maximum(holding, field))


class Settling(Observer):
    """Collective. It tries Newton's method each time that t has doubled, and ends the run when that
    finds the state which the flow is about to reach.

    `precision` is the share of the mass that the run may misplace, and `doubt` the distance from a
    steady state within which the start counts as being that state.
    """

    def __init__(self, run: Evolution, precision: float, doubt: float) -> None:
        self.law, self.gradients = law_of(run), Gradients(run.space)
        self._precision, self._doubt = precision, max(doubt, _EXACT)
        self._looked_at, self._seen, self._moved, self.steps = 0.0, run.state.density, 0.0, 0
        self.rest: Rest | None = None
        watches = [*map(CollapseWatch, runs_in(run))]
        self.collapse = Each(run, watches) if isinstance(run, JointRun) else watches[0]

    def settle(self, run: Evolution, guess: Array | None) -> None:
        """Leaves `rest` as None if the density collapses. `guess` is the state that another mesh
        found. A convex energy has only one, so the flow need not choose."""
        if guess is not None or (self.law.is_convex and not self.law.has_fronts):
            self.rest = self.near(run, run.state.density if guess is None else guess)
        if not self.rest:
            self._try(run)
        if not self.rest:
            run.run([self.collapse, self])
        if run.ending == "failed":
            raise SolverError(f"on the way to a steady state, {run.failure}")

    def near(self, run: Evolution, guess: Array) -> Rest | None:
        masses = [[each.state.energy.mass] for each in runs_in(run)]
        density = run.space.join(masses * run.space.split(shares_of(run.space, guess)))
        steps = _STEPS_ANYWHERE if self.law.is_convex else _STEPS_NEAR
        return nearest_rest(self.law, self.gradients, density, self._precision, steps)

    def after_step(self, run: Evolution) -> None:
        self.steps += 1
        space, state = run.space, run.state
        heaviest = space.max((space.volumes * shares_of(space, state.density)).max(initial=0))
        if self.collapse.is_unbounded and heaviest > _HEAVY[space.dim]:
            # The mesh alone holds such a spike up, and Newton's method would find it at rest.
            run.ending = "blow-up"
        if run.ending:
            return
        if run.t >= 2 * self._looked_at:
            change = np.abs(run.state.density - self._seen)
            moved = run.space.integrate(change) / run.state.energy.mass
            # Until the flow slows down, each doubling of t moves the density further than the last.
            if moved < min(10 * _NEAR, 1.5 * self._moved):
                self._try(run)
            self._looked_at, self._seen, self._moved = run.t, run.state.density, moved + _EXACT
        if self.rest:
            run.ending = "done"
        elif self.steps >= _MOST_TIME_STEPS or run.t >= run.job.times[-1]:
            run.ending = "failed"
            run.failure = (
                f"the density was still moving at t = {run.t:.3g}, after {self.steps} steps"
            )

    def _try(self, run: Evolution) -> None:
        density, precision = run.state.density, self._precision
        rest = nearest_rest(self.law, self.gradients, density, precision)
        if not rest:
            return
        distance = rest.state.distance(density)
        if distance > (min(_NEAR, 3 * precision) if rest.remembers else _NEAR):
            return
        if distance > precision and rest.pace > _LINEAR:
            return
        is_start = not run.t and distance <= self._doubt
        if is_start or self._lean(rest, density) <= _EXACT:
            self.rest = rest

    @staticmethod
    def _lean(rest: Rest, density: Array) -> float:
        """How far the density is off the state, along the directions in which that is unstable."""
        state = rest.state
        fields = [
            rest.hessian.field_change(row) for row in rest.curvatures[1][: rest.unstable_modes]
        ]
        leans = [
            abs(state.space.integrate(field * (density - state.density)))
            / (state.mass * state.temperature * state.product(field, field) ** 0.5)
            for field in fields
        ]
        return max(leans, default=0.0)
