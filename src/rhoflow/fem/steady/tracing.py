"""Following branches of steady states on one mesh, by steps of equal length along them.

A branch changes stability where an eigenvalue of the energy's Hessian passes through 0. That is a
fold if the parameter turns back there, and a bifurcation if not. A turn with no such change is the
tip of a pitchfork, reached along one of its prongs.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, repeat

import numpy as np
from numpy.polynomial import Polynomial
from scipy.interpolate import BarycentricInterpolator

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import SolverError
from rhoflow.fem.steady.family import Family, Place, Point
from rhoflow.fem.steady.rest import Rest

_SHORTEST = 2.0**-10  # of the usual step
_STRAIGHT = 0.85  # the cosine of the sharpest turn from one step to the next
_KINK = 2.0**-4  # of the usual step: a turn that is still sharp at this length is real
_MOST_NARROWINGS = 12
_LONGEST_BRANCH = 30.0  # in the length in which the parameter spans 1
_MOST_GROWTH = 50.0  # of the density's peak over that of the first state


class Tracer:
    """Collective. `endings` has the share and the reason for each branch that stops early.

    At the shares of `near_misses`, two branches are known to pass close by without meeting.
    """

    def __init__(
        self, family: Family, first: Rest, points: int, most_branches: int, near_misses: list[float]
    ) -> None:
        self._family, self._step, self._near_misses = family, 1 / points, near_misses
        self.branches: list[list[Point]] = []
        self.endings: list[tuple[float, str]] = []
        self._junctions: list[Point] = []
        self._exits: list[tuple[Point, list[Point], list[Place]]] = []  # with the branch it is on
        start = family.point(0.0, first.state)
        start.unstable_modes = first.unstable_modes
        self._highest = _MOST_GROWTH * start.peaks
        self._add(self._follow([start], Place(1.0, np.zeros_like(start.density))))
        for junction, parent, directions in self._exits:  # which grows meanwhile
            for begun in self._leaving(junction, parent, directions):
                if len(self.branches) == most_branches:
                    self.endings.append((junction.place.share, "is not followed, for max_branches"))
                    break
                self._add(self._follow(begun, begun[1].unit(begun[1].place - junction.place)))

    def _solved(self, guess: Place, direction: Place, near: Point) -> tuple[Point, Rest] | None:
        if found := self._family.correct(guess, direction, near):
            found[0].unstable_modes = found[1].unstable_modes
        return found

    def _advance(
        self, last: Point, direction: Place, step: float, is_first: bool
    ) -> tuple[Point, Rest, float] | None:
        """The next point, and the step that reached it. The first has no tangent to go by."""
        while step >= _SHORTEST * self._step:
            room = 1 - last.place.share if direction.share > 0 else last.place.share
            is_last = abs(direction.share) * step > room - 1e-9 and abs(direction.share) > 1e-9
            guess = last.place.moved(direction, room / abs(direction.share) if is_last else step)
            guess = Place(float(round(guess.share)), guess.field) if is_last else guess
            found = self._solved(guess, direction, last)
            if found and self._has_leapt(last, found[0]):
                found = None
            if found and last.length(found[0].place - guess) <= (2 if is_first else 0.3) * step:
                return *found, step
            step = min(step, room / abs(direction.share) if is_last else step) / 2
            if found and last.length(found[0].place - guess) <= 4 * step:
                # The chord behind may be far from the tangent, which no shorter step would mend.
                direction = last.unit(found[0].place - last.place)
        return None

    def _has_leapt(self, last: Point, point: Point) -> bool:
        low, high = sorted((last.place.share, point.place.share))
        is_passed = any(low < share < high for share in self._near_misses)
        return is_passed and last.unstable_modes != point.unstable_modes

    def _follow(self, points: list[Point], direction: Place) -> list[Point]:
        step, reason = self._step, "is too long to follow further"
        earlier: tuple[Place, float] | None = None  # the direction and the length of the last step
        while len(points) < _LONGEST_BRANCH / self._step:
            last = points[-1]
            if len(points) > 1 and last.place.share in (0, 1):
                return points
            if (last.peaks > self._highest).any():
                reason = "concentrates, and is followed no further"
                break
            for junction in self._junctions:
                way = junction.place - last.place
                if (
                    abs(way.share) < step
                    and last.length(way) < step
                    and last.product(way, direction) > 0
                ):
                    return [*points, junction]
            if not (found := self._advance(last, direction, step, len(points) == 1)):
                reason = "ends: no steady state was found beyond"
                break
            onward = found[0].unit(found[0].place - last.place)
            is_sharp = last.product(last.unit(onward), last.unit(direction)) < _STRAIGHT
            if is_sharp and earlier and earlier[1] > _KINK * self._step:
                # The step before may have jumped to another branch.
                points.pop()
                direction, step, earlier = earlier[0], earlier[1] / 2, None
                continue
            points.append(found[0])
            earlier = (direction, found[2]) if len(points) > 2 else None
            direction, step = onward, min(2 * found[2], self._step)
        self.endings.append((points[-1].place.share, reason))
        return points

    def _leaving(
        self, junction: Point, parent: list[Point], directions: list[Place]
    ) -> Iterator[list[Point]]:
        """The first two points of each new branch. Shifted or turned copies count as one."""
        for direction in directions:
            for sign in (1, -1):
                signed = Place(sign * direction.share, sign * direction.field)
                if not (found := self._advance(junction, signed, self._step / 2, True)):
                    self.endings.append((junction.place.share, "could not be started"))
                    continue
                point, rest, step = found
                others = [
                    each for branch in self.branches if branch is not parent for each in branch
                ]
                if not any(
                    abs(each.place.share - point.place.share) < step
                    and point.length(each.place - point.place) < 0.6 * step
                    for each in others
                ):
                    yield [junction, point]
                if 1 < len(directions) <= len(rest.symmetries.pins) + 1:
                    return

    def _add(self, points: list[Point]) -> None:
        """With its folds and bifurcations put in."""
        branch = points[:1]
        rises = np.diff([point.place.share for point in points])
        turns = {int(k) + 1 for k in np.flatnonzero(rises[:-1] * rises[1:] < 0)}
        changes = {
            k for k, (a, b) in enumerate(pairwise(points))
            if a.unstable_modes != b.unstable_modes and not (a.kind or b.kind)
        }  # fmt: skip
        for k, (before, after) in enumerate(pairwise(points)):
            if k in changes:
                branch += self._crossings(before, after, bool(turns & {k, k + 1}), branch)
            if (
                k + 1 in turns
                and not changes & {k, k + 1}
                and not (before.kind or points[k + 2].kind)
            ):
                after = self._tip(before, after, points[k + 2], branch)
            branch.append(after)
        self.branches.append(branch)

    def _around(
        self, before: Point, after: Point, part: float
    ) -> tuple[Array, list[tuple[Point, Rest]]]:
        """Four states on the way between two, to interpolate at about `part` of it.

        At a bifurcation itself Newton's method is singular, and would magnify the mesh's errors.
        """
        parts = np.sort([0, *np.clip([(part - 0.27) % 1, (part + 0.27) % 1], 0.1, 0.9), 1])
        chord = after.place - before.place
        found = [
            self._family.correct(before.place.moved(chord, each), before.unit(chord), before)
            for each in parts
        ]
        if not all(found):
            raise SolverError("a bifurcation or a fold could not be located: try more points")
        return parts, [each for each in found if each]

    def _located(
        self, parts: Array, points: list[Point], signal: Callable[[Indices], Polynomial]
    ) -> tuple[Point, Rest]:
        """Where a polynomial through some of the points has its root. That through all but the
        farthest tells how well."""

        def place(chosen: Indices) -> tuple[float, Place]:
            curve = signal(chosen)
            # A leading coefficient that is only round-off would spoil the other roots.
            roots = np.array(curve.trim(1e-8 * np.abs(curve.coef).max()).roots(), complex)
            part = float(roots[np.abs(roots - 0.5).argmin()].real.clip(0, 1))
            weights = BarycentricInterpolator(parts[chosen], np.eye(len(chosen)))(part)
            shares, fields = zip(
                *((points[k].place.share, points[k].place.field) for k in chosen), strict=True
            )
            return part, Place(float(weights @ shares), weights @ np.array(fields))

        part, best = place(np.arange(len(parts)))
        point, rest = self._family.at(best, points[0])
        point.doubt = abs(place(np.abs(parts - part).argsort()[:-1])[1].share - best.share)
        return point, rest

    def _crossings(
        self, before: Point, after: Point, has_turn: bool, branch: list[Point]
    ) -> list[Point]:
        passed, high = sorted((before.unstable_modes, after.unstable_modes))
        crossings, is_alone = [], high == passed + 1
        tangent = before.unit(after.place - before.place)
        while passed < high:
            point, rest = self._zero(before, after, passed, high)
            values, rows = rest.hessian.lowest(high)
            count = int((np.abs(values[passed:high] - values[passed]) < self._family.trace).sum())
            nulls = [
                point.unit(Place(0.0, rest.hessian.field_change(row)))
                for row in rows[passed:][:count]
            ]
            along = [point.product(null, point.unit(tangent)) for null in nulls]
            is_fold = has_turn and count == 1 and (is_alone or abs(along[0]) > _STRAIGHT)
            point.kind, point.unstable_modes = "fold" if is_fold else "bifurcation", passed
            if not is_fold:
                state = rest.state
                misfit = Place(0.0, state.field - state.energy.nonlocal_potential(state.density))
                point.imperfection = float(
                    np.hypot.reduce([point.product(n, misfit) for n in nulls])
                )
                across = map(Place.moved, nulls, repeat(point.unit(tangent)), np.negative(along))
                self._note(point, branch, [*map(point.unit, across)])
            crossings.append(point)
            passed += count
        return sorted(crossings, key=lambda each: before.product(each.place, tangent))

    def _zero(self, before: Point, after: Point, index: int, count: int) -> tuple[Point, Rest]:
        """Where one of the lowest `count` eigenvalues vanishes. The two states close in on that
        until the eigenvalue is nearly a parabola between them."""

        def value(rest: Rest) -> float:
            return float(rest.hessian.lowest(count)[0][index])

        first, last = (value(self._family.at(each.place, each)[1]) for each in (before, after))
        for _ in range(_MOST_NARROWINGS):
            parts, found = self._around(before, after, float(np.clip(first / (first - last), 0, 1)))
            points = [each for each, _ in found]
            values = np.array([first, *(value(rest) for _, rest in found[1:3]), last])
            point, rest = self._located(parts, points, partial(_through, parts, values))
            if point.doubt < self._family.trace * before.length(after.place - before.place):
                break
            k = int(np.argmax(values[:-1] * values[1:] <= 0))
            (before, after), (first, last) = points[k : k + 2], values[k : k + 2]
        return point, rest

    def _tip(self, before: Point, middle: Point, after: Point, branch: list[Point]) -> Point:
        chord = after.place - before.place
        part = before.product(middle.place - before.place, chord) / before.product(chord, chord)
        parabola = Polynomial.fit(
            [0, part, 1], [each.place.share for each in (before, middle, after)], 2
        )
        parts, found = self._around(before, after, float(parabola.deriv().roots()[0].clip(0, 1)))
        points, shares = (
            [each for each, _ in found],
            np.array([each.place.share for each, _ in found]),
        )
        point = self._located(
            parts, points, lambda chosen: _through(parts, shares, chosen).deriv()
        )[0]
        along = Place(1.0, np.zeros_like(point.density))
        if not self._advance(point, along, self._step / 2, True):
            return middle  # the mesh's errors made a wiggle in an upright branch
        point.kind, point.unstable_modes = "bifurcation", before.unstable_modes
        self._note(point, branch, [along])
        return point

    def _note(self, junction: Point, branch: list[Point], directions: list[Place]) -> None:
        self._junctions.append(junction)
        self._exits.append((junction, branch, directions))


def _through(places: Array, values: Array, chosen: Indices) -> Polynomial:
    return Polynomial.fit(places[chosen], values[chosen], len(chosen) - 1)
