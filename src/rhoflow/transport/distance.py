"""`w2`, and the choice of a solver."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.core.limits import require_memory
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError, explaining_missing_packages
from rhoflow.fields.columns import Columns, cloud_columns, matched
from rhoflow.fields.tables import as_table, has_names
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.model.gaps import smooth_error
from rhoflow.model.measures import Cloud, Density
from rhoflow.transport.bounds import ROUND_OFF, Bracket, Goal
from rhoflow.transport.circle import solve_on_circle
from rhoflow.transport.line import solve_on_line
from rhoflow.transport.measures import Atoms, Pieces
from rhoflow.transport.torus import Torus, torus_of

_EXACT = 1e-11
_DENSITY_CLOUD = {2: 1e-5, 3: 1e-3}
_SMALLEST_TOLERANCE = 1e-9
_BYTES_PER_POINT = 2000
_MOST_LEFT_OUT = 5e-3  # of the distance, by the pieces of a density of high order


class Distance(float):
    """A number, with bounds `lower` and `upper` on the distance between the measures as given,
    and the `error` that comes from their being results of a PDE."""

    lower: float
    upper: float
    _find_errors: Callable[[], Iterable[float]]

    def __new__(
        cls, value: float, lower: float, upper: float, errors: tuple[float, ...] = (0.0, 0.0)
    ) -> "Distance":
        distance = super().__new__(cls, value)
        distance.lower, distance.upper, distance._find_errors = lower, upper, lambda: errors
        return distance

    @cached_property
    def errors(self) -> tuple[float, ...]:
        """Each side's part of `error`. Found on first use, since each takes another transport."""
        errors = tuple(self._find_errors())
        del self._find_errors  # and with it the measures
        return errors

    @property
    def error(self) -> float:
        return sum(self.errors)

    def __reduce__(self) -> tuple[Any, ...]:
        return Distance, (float(self), self.lower, self.upper, self.errors)

    def __repr__(self) -> str:
        return f"<W2 {self:.10g}, between {self.lower:.10g} and {self.upper:.10g}>"

    def __str__(self) -> str:
        return str(float(self))


def w2(a: Any, b: Any, tolerance: float | None = None, *, domain: Any = None) -> Distance:
    """The Wasserstein-2 distance between two measures, each scaled to mass 1.

    Parameters
    ----------
    a, b
        Each is a `Density`, a `Cloud`, an (N, d) array of equally weighted points, or a data
        frame, whose headings say which columns are coordinates and weights.
    tolerance
        The largest relative gap between the bounds. The default is 1e-5 (2D) or 1e-3 (3D) between a
        density and a cloud, and 0.01 or 0.05 between densities. In 1D and between clouds the result
        is always exact to round-off.
    domain
        Along its periodic axes, mass moves to the nearest image. By default these are the periodic
        axes of the densities, so only two clouds need it.

    Returns
    -------
    float
        The distance, not its square. The true value lies between its `lower` and `upper`. Its
        `error` estimates how far a PDE's own error may move it: that is 0 if neither side comes
        from a PDE, and NaN if one comes from a solve without a tolerance.

    Examples
    --------
    >>> distance = rf.w2(rf.Density(rf.Box([(0, 1)]), "1"), [0.5])
    >>> round(distance, 6), distance.lower < 12**-0.5 < distance.upper
    (0.288675, True)
    """
    return measure(a, b, tolerance, domain)[0]


def measure(
    a: Any, b: Any, tolerance: float | None, domain: Any, for_plan: bool = False
) -> tuple[Distance, Bracket, list["Standardised"]]:
    if tolerance is not None:
        tolerance = number("tolerance", tolerance, at_least=_SMALLEST_TOLERANCE)
    given, detail = _as_measures(a, b), 0
    torus = torus_of(given, domain)
    while True:
        sides = [Standardised.of(side, detail, torus) for side in given]
        found, bracket = _solve(sides[0], sides[1], tolerance, for_plan)
        unseen = sum(side.unseen for side in sides)
        allowed = min(tolerance or 1, _MOST_LEFT_OUT) * found.lower
        if detail or not allowed or unseen <= allowed:
            break
        detail = 1 if unseen < 4 * allowed else 2
    lower, upper = found.lower, found.upper
    if len(sides[0].mean) == 1:  # where pieces are so cheap that the bounds stay narrow
        lower, upper = max(lower - unseen, 0), upper + unseen
    distance = Distance(found, lower, upper)
    if any(isinstance(side, Density) and side.is_result for side in given):
        distance._find_errors = lambda: (
            _pde_error(side, other, found, tolerance, detail, torus)
            for side, other in (given, given[::-1])
        )
    return distance, bracket, sides


def _pde_error(
    side: Density | Cloud,
    other: Density | Cloud,
    distance: float,
    tolerance: float | None,
    detail: int,
    torus: Torus | None,
) -> float:
    """The change from the side's coarser mesh, scaled as its own error estimates were.

    That change can vanish by chance. So the gap between the two densities themselves counts too.
    """
    if not (isinstance(side, Density) and side.is_result):
        return 0.0
    if not (side.error_per_gap and side.coarser):
        return math.nan
    pair = Standardised.of(side.coarser, detail, torus), Standardised.of(other, detail, torus)
    change = abs(_solve(*pair, tolerance, False)[0] - distance)
    error = max(side.error_per_gap * change + side.inherited_error, smooth_error(side))
    return error + side.linear_pieces(detail).left_out


def _as_measures(a: Any, b: Any) -> list[Density | Cloud]:
    """A side that has headings is read by them, as a file would be."""
    sides = [a, b]
    named: list[Columns] = []
    for k, side in enumerate(sides):
        if has_names(side):
            with prefixing_input_errors(f"cloud {'ab'[k]}"):
                found = cloud_columns(as_table(side))
                named.append(matched(named[0], found) if named else found)
                sides[k] = Cloud(named[-1].points, named[-1].values)
    return [side if isinstance(side, Density | Cloud) else Cloud(side) for side in sides]


@dataclass
class Standardised:
    """A measure of mean 0 and spread 1, and how to undo that.

    Shifting or scaling either side leaves the optimal plan as it is. So the solvers see neither
    units nor offsets, and the part of the distance that is due to them is exact.
    """

    measure: Atoms | Pieces
    anchor: Array  # one of its points: kept apart from the mean, to lose no digits to an offset
    mean: Array  # from the anchor
    spread: float
    weights: Array | None  # of a cloud, with 0 for the points left out
    left_out: float  # their distance from the anchor: the root of the sum of weighted squares
    unseen: float  # the distance from a density of high order to its pieces
    periods: Periods = NO_PERIODS

    @classmethod
    def of(
        cls, given: Density | Cloud, detail: int = 0, torus: Torus | None = None
    ) -> "Standardised":
        measure: Atoms | Pieces
        if isinstance(given, Density):
            anchor, extent = given.points[0], float(np.abs(given.points - given.points[0]).max())
            vertices, values, unseen, _ = given.linear_pieces(detail)
            measure, weights, left_out = _pieces(vertices, values, anchor, extent), None, 0.0
        else:
            cloud, unseen = given, 0.0
            anchor = cloud.points[cloud.weights.argmax()]
            offsets, weights = cloud.points - anchor, cloud.weights.copy()
            light = weights < 1e-16 / len(weights)  # together, less than the others' round-off
            left_out = math.hypot(*(offsets[light] * np.sqrt(weights[light, None])).flat)
            weights[light], extent = 0, float(np.abs(offsets[~light]).max())
            measure = Atoms(offsets[~light] / (extent or 1), weights[~light])
        if torus:
            measure, frame = (
                torus.hold(measure, anchor, extent or 1),
                (torus.origin, 0 * anchor, torus.unit),
            )
            return cls(measure, *frame, weights, left_out, unseen, torus.periods)
        mean = measure.mean
        measure = measure.moved(mean, 1)
        spread = math.sqrt(measure.second_moment)
        measure = measure.moved(0 * mean, spread or 1)
        return cls(measure, anchor, mean * extent, spread * extent, weights, left_out, unseen)

    def restore(self, points: Array) -> Array:
        return self.anchor + (self.mean + self.spread * points)


def _pieces(vertices: Array, values: Array, anchor: Array, extent: float) -> Pieces:
    if not np.isfinite(values).all() or values.min() < 0 or not values.any():
        raise InputError("a density must be finite and non-negative, with some mass")
    table = np.empty((*values.shape, values.shape[1]), order="F")
    table[:, :, :-1], table[:, :, -1] = vertices, values / values.max()
    table[:, :, :-1] -= anchor
    table[:, :, :-1] /= extent
    volumes = simplex_volumes(table[:, :, :-1])
    masses = volumes * table[:, :, -1].mean(axis=1)
    table[:, :, -1] /= masses.sum()
    pieces = Pieces(table, volumes)
    seen = masses > 1e-24 * masses.sum()  # all the rest together is below round-off
    return pieces if seen.all() else pieces.take(np.flatnonzero(seen))


def _solve(
    a: Standardised, b: Standardised, tolerance: float | None, for_plan: bool
) -> tuple[Distance, Bracket]:
    if len(a.mean) != len(b.mean):
        raise InputError(
            f"the two measures have unequal dimensions, {len(a.mean)} and {len(b.mean)}; "
            "points go in an array of shape (N, d)"
        )
    known = math.hypot(*(a.anchor - b.anchor) + (a.mean - b.mean), a.spread - b.spread)
    unit = math.sqrt(a.spread) * math.sqrt(b.spread)
    ratio = known / unit if known < 1e100 * unit else 1e100
    # A large known part makes the distance easy to narrow, but says nothing of the plan.
    bracket = _bracket(a.measure, b.measure, tolerance, 0 if for_plan else ratio**2, for_plan)
    lower, value, upper = (
        math.hypot(known, unit * math.sqrt(max(square, 0)))
        for square in (bracket.lower, bracket.estimate, bracket.upper)
    )
    upper = math.hypot(upper, 2 * a.left_out, 2 * b.left_out)
    margin = 1e-14 * (upper + a.spread + b.spread)
    distance = Distance(min(max(value, lower), upper), max(lower - margin, 0.0), upper + margin)
    return distance, bracket


@explaining_missing_packages()
def _bracket(
    a: Atoms | Pieces, b: Atoms | Pieces, tolerance: float | None, known: float, for_plan: bool
) -> Bracket:
    # The solvers are imported here so that one dimension needs neither numba nor POT.
    if a.dim == 1:
        return (solve_on_circle if a.periods else solve_on_line)(a, b)
    count = sum(len(side.masses) for side in (a, b) if isinstance(side, Atoms))
    images = 2 ** len(a.periods.spans)
    task = f"W2 with {count:,} points" + f" and {images:,} images of each" * (images > 1)
    require_memory(count * images * _BYTES_PER_POINT, task, "use fewer points")
    if isinstance(b, Pieces):
        if isinstance(a, Atoms):
            return _bracket(b, a, tolerance, known, for_plan).reversed()
        from rhoflow.transport.densities import solve_densities

        return solve_densities(a, b, tolerance, known, for_plan)
    if isinstance(a, Atoms):
        from rhoflow.transport.clouds import solve_clouds

        return solve_clouds(a, b, Goal(_EXACT, ROUND_OFF / 10, known))
    from rhoflow.transport.semidiscrete import solve_density_cloud

    goal = Goal(tolerance or _DENSITY_CLOUD[a.dim], 10 * ROUND_OFF, known)
    return solve_density_cloud(a, b, goal)
