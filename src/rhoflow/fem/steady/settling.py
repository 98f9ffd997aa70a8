"""The steady state on one mesh: the flow decides which, and Newton's method finds it."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import SolverError
from rhoflow.fem.run.blow_up import CollapseWatch
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.species.run import Each, JointRun
from rhoflow.fem.steady.centring import Centre
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.laws import law_of
from rhoflow.fem.steady.rest import NEAR, Rest, nearest_rest
from rhoflow.fem.steady.species import runs_in, shares_of

_EXACT = 1e-9  # a lean towards an unstable direction that is only round-off
_FAR = 0.5  # in L¹ over the mass
_MOST_TIME_STEPS = 100_000
_HEAVY = {1: 0.2, 2: 0.05, 3: 0.02}  # the share of the mass on one node of a collapsed density
_UNPUSHED = 0.1  # of the tolerance: a push on the centre of mass that is counted as an error
_FINAL = 1e-3  # of the precision
_REMEMBERED = 8  # densities along the way, each at twice the time of the last
_STRIDE, _SHORTEST_STRIDE = 0.25, 0.01  # of a drifting cluster, in its own widths
_MOST_STRIDES, _MOST_RELEASES = 1000, 20
_STEPS_NEAR, _STEPS_ANYWHERE = 25, 200  # of Newton's method


class Settling(Observer):
    """Collective. It tries Newton's method each time that t has doubled, and ends the run when that
    finds the state which the flow is about to reach.

    `precision` is the share of the mass that the run may misplace, and `doubt` the distance from a
    steady state within which the start counts as being that state. `way` has some of the densities
    that the run has passed.
    """

    def __init__(self, run: Evolution, precision: float, doubt: float, tolerance: float) -> None:
        self.law, self.gradients = law_of(run), Gradients(run.space)
        self._precision, self._doubt = precision, max(doubt, _EXACT)
        self._looked_at, self._seen, self._moved, self.steps = 0.0, run.state.density, 0.0, 0
        self.rest: Rest | None = None
        self._start = run.state.density
        self._releases = 0  # of drifting clusters, back to the flow
        self.way: list[Array] = []
        self.centre, self._tolerance = Centre(run, self.law, self.gradients), tolerance
        self._candidate: Rest | None = None  # where Newton's method went at the last try
        watches = [*map(CollapseWatch, runs_in(run))]
        self.collapse = Each(watches) if isinstance(run, JointRun) else watches[0]

    def settle(self, run: Evolution) -> Rest | None:
        """None if the density collapses, or is stuck on the mesh. A convex energy has only one
        steady state, so the flow need not choose."""
        if self.law.is_convex and not self.law.has_fronts:
            self.rest = self._near(self.law.mobile(run.state.density))
        if not self.rest:
            self.centre.restart()
            self._try(run)
        if not self.rest:
            run.run([self.collapse, self.centre, self])
        if run.ending == "failed":
            raise SolverError(f"on the way to a steady state, {run.failure}")
        return self.rest

    def imbalance(self) -> float:
        """How far the start is from an unstable state that it may be meant for, or else 0."""
        rest = None if self.law.is_convex else self._near(self.law.mobile(self._start))
        distance = rest.state.distance(self._start) if rest else 0.0
        return distance if rest and self._doubt < distance < _FAR and rest.unstable_modes else 0.0

    def carried(self, guess: Array, held: Array | None) -> Rest | None:
        """Another mesh's state on this one."""
        rest = self._near(guess, held)
        found = rest and self._drifted(rest)
        return self._centred(found) if isinstance(found, Rest) else None

    def _centred(self, rest: Rest) -> Rest | None:
        state, is_kept = rest.state, self._kept_axes(rest.state.density)
        if not is_kept.any():
            return rest
        found = self._near(state.density, self.centre.restored(state.density, state.parts, is_kept))
        if found:
            found.unspilt, found.doubt = rest.unspilt, rest.doubt
            found.doubt += float(self.centre.doubts(state.density)[is_kept].sum())
        return found

    def _kept_axes(self, density: Array) -> np.ndarray:
        return self.centre.doubts(density) < _UNPUSHED * self._tolerance

    def _near(
        self, guess: Array, held: Array | None = None, is_moving: bool = False
    ) -> Rest | None:
        """The state beside `guess`, with the run's masses. `held` is as for `nearest_rest`. Both
        are of what is mobile, in any units."""
        law, space = self.law, self.law.space
        amounts = [[space.single.integrate(own)] for own in space.split(law.mobile(self._start))]
        density, held = (
            law.beyond + law.sides * space.join(amounts * space.split(shares_of(space, each)))
            for each in (guess, guess if held is None else held)
        )
        steps = _STEPS_ANYWHERE if self.law.is_convex else _STEPS_NEAR
        rest = nearest_rest(
            self.law, self.gradients, density, held, self._precision, steps, is_moving
        )
        if rest:
            rest.kept_axes = int(self._kept_axes(density).sum())
        return rest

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
            self.way = [*self.way[-_REMEMBERED:], run.state.density]
            change = np.abs(run.state.density - self._seen)
            moved = run.space.integrate(change) / run.state.energy.mass
            # Until the flow slows down, each doubling of t moves the density further than the last.
            if moved < min(10 * NEAR, 1.5 * self._moved):
                self._try(run)
            self._looked_at, self._seen, self._moved = run.t, run.state.density, moved + _EXACT
        if self.rest:
            run.ending = "done"
        elif run.t >= run.job.times[-1]:
            run.ending = "stuck"
        elif self.steps >= _MOST_TIME_STEPS:
            run.ending = "failed"
            run.failure = (
                f"the density was still moving at t = {run.t:.3g}, after {self.steps} steps"
            )

    def _try(self, run: Evolution) -> None:
        density, precision = run.state.density, self._precision
        earlier, rest = self._candidate, self._near(self.law.mobile(density))
        self._candidate = rest
        # What the flow has yet to do counts, unless it has stopped making any difference.
        is_final = (
            rest and earlier and rest.state.distance(earlier.state.density) < _FINAL * precision
        )
        if rest and earlier and is_final and rest.unspilt is not None:
            rest.unspilt = earlier.unspilt  # which is further above the brim
        if not rest or (distance := rest.state.distance(density) - rest.state.blur) > NEAR:
            return
        if distance > precision and not rest.is_linear:
            return
        if distance > precision and rest.remembers and not is_final:
            return
        is_start = not run.t and distance + rest.state.blur <= self._doubt
        if is_start and all(abs(d.speed) <= self._doubt * d.gross_speed for d in rest.drifts):
            self.rest = rest
        elif self._lean(rest, density) <= _EXACT:
            if isinstance(found := self._drifted(rest), Rest):
                self.rest = self._centred(found)
            else:
                run.integrator.state, self._candidate = run.scheme.state(found), None
                self._moved = 1.0

    def _drifted(self, rest: Rest) -> Rest | Array:
        """Where weak forces take the clusters of a state. Once the forces are no longer weak, it is
        only a density, from which the flow must go on."""
        stride, steps, earlier = _STRIDE, np.empty(0), np.empty(0)
        for _ in range(_MOST_STRIDES):
            state, drifts, parts = rest.state, rest.drifts, rest.state.parts
            if not (speeds := np.array([each.speed / each.width for each in drifts])).any():
                return rest
            duration = np.inf
            if len(earlier) == len(speeds):  # Barzilai and Borwein's step
                stride /= 2 if steps @ speeds < 0 else 1
                if (curvature := steps @ (earlier - speeds)) > 0:
                    duration = steps @ steps / curvature
            duration = min(duration, stride / np.abs(speeds).max())
            steps, earlier = duration * speeds, speeds
            if np.abs(steps).max() < _FINAL * self._tolerance:
                rest.doubt += 10 * _FINAL * self._tolerance
                return rest
            tilts = (steps @ np.array([each.offsets for each in drifts])).clip(-5, 5)
            moved = state.density * np.exp(tilts)
            moved *= parts.spread(parts.masses / parts.integrals(moved))
            found = self._near(state.density, moved, is_moving=True)
            has_failed = not found or found.state.distance(moved) > _STRIDE
            if has_failed and np.abs(steps).max() > 4 * _SHORTEST_STRIDE:
                stride, earlier = np.abs(steps).max() / 4, np.empty(0)
                continue
            for each in drifts:
                self.centre.pushes[each.axis] += duration * abs(each.outer_speed)
            if not found or has_failed or len(found.drifts) < len(drifts):
                self._releases += 1
                if self._releases > _MOST_RELEASES:
                    break
                return moved
            rest = found
        rest.doubt += 1  # the mesh is too coarse to let it move
        return rest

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
