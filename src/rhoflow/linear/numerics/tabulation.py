"""Antiderivatives and inverses of users' functions, to near rounding error over many scales."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.numerics.arrays import Array, Function, finite_array, real_array
from rhoflow.linear.numerics.roots import bracketed_newton

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_DISTANCES = 2.0 ** (np.arange(-2000, 801) / 8)  # up to 1e30


class Grid:
    """Points of an open interval, graded towards its ends, zero and the `singular` points.

    They cover the part where `function` is finite and its derivative `slope` is usable.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        slope: Function,
        domain: ArrayLike,
        singular: ArrayLike,
        finest: float = 1e-30,
    ) -> None:
        ends = real_array("domain", domain)
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise InputError(f"domain must be (lower, upper) with lower < upper, got {domain!r}")
        marked = np.union1d(finite_array("singular", singular), 0.0)
        self.singular = marked[(ends[0] < marked) & (marked < ends[1])]
        self.name = name
        self.points = self._usable(_graded(ends, self.singular, finest), function, slope)
        self.origin = 0.0 if 0 in self.singular else _middle(ends)

    def _usable(self, points: Array, function: Function, slope: Function) -> Array:
        with np.errstate(all="ignore"):
            try:
                values, slopes = function(points), slope(points)
            except TypeError as error:
                raise InputError(f"{self.name} must accept a NumPy array: {error}") from error
        if np.shape(values) != points.shape or np.shape(slopes) != points.shape:
            raise InputError(f"{self.name} and its derivative must return one value per entry")
        regular = ~np.isin(points, self.singular)
        usable = (np.abs(values) < 1e100) & (np.abs(slopes) > 1e-100) & (np.abs(slopes) < 1e100)
        found = np.flatnonzero(usable & regular)
        if len(found) < 8 or np.ptp(np.sign(slopes[found])) > 0:
            raise InputError(
                f"{self.name} must be strictly monotone: pass a `domain` on which it is"
            )
        kept = slice(found[0], found[-1] + 1)
        holes = points[kept][(regular & ~usable)[kept]]
        if len(holes):
            raise self.unmarked_singularity(holes[0])
        self.direction = float(np.sign(slopes[found[0]]))
        return points[kept]

    def refuse_jumps(self, function: Function, slope: Function, remedy: str) -> None:
        """A function that outruns its derivative would give a wrong potential."""
        integral = Antiderivative(slope, self)
        points = integral.points[~np.isin(integral.points, self.singular)]
        values, expected = function(points), integral(points)
        rises = np.diff(values)
        typical = np.interp(self.origin + 1, points, np.abs(values))
        noise = 1e-9 * (np.abs(values) + np.abs(points * slope(points)) + typical)[1:]
        jumps = np.abs(rises - np.diff(expected)) > 1e-3 * np.abs(rises) + noise
        if jumps.any():
            raise InputError(
                f"{self.name} jumps near {points[jumps.argmax()]:.3g}, or its derivative is "
                f"wrong: {remedy}"
            )

    def unmarked_singularity(self, point: float) -> InputError:
        return InputError(
            f"the derivative of {self.name} vanishes or is not finite near {point:.6g}: "
            "list that point in `singular`, or pass a `domain` without it"
        )


def _graded(ends: Array, singular: Array, finest: float) -> Array:
    centres = np.union1d(singular, ends[np.isfinite(ends)])
    borders = [ends[0], *(centres[1:] + centres[:-1]) / 2, ends[1]]
    pieces = [singular]
    for centre, left, right in zip(centres, borders, borders[1:], strict=False):
        nearest = max(finest, (1e-10 if centre in singular else 1e-14) * abs(centre))
        distances = _DISTANCES[nearest < _DISTANCES]
        near = np.concatenate([centre - distances, centre + distances])
        pieces.append(near[(left < near) & (near < right)])
    return np.unique(np.concatenate(pieces))


def _middle(ends: Array) -> float:
    lower, upper = ends
    return lower + 1 if np.isinf(upper) else upper - 1 if np.isinf(lower) else (lower + upper) / 2


class Antiderivative:
    """The integral of a function from the grid's origin; NaN beyond the grid."""

    def __init__(self, integrand: Function, grid: Grid) -> None:
        self._integrand = integrand
        self.points = points = self._refined(grid)
        self._areas = self._gauss(points[:-1], points[1:])
        self._touches_singularity = self._touching(points, grid)
        for index in np.flatnonzero(np.isin(points, grid.singular)):
            self._areas[index - 1] = -self._tail(points[index], points[index - 1], grid)
            self._areas[index] = self._tail(points[index], points[index + 1], grid)
        # Summing outwards keeps small values near the origin accurate.
        origin = np.abs(points - grid.origin).argmin()
        leftwards = -np.cumsum(self._areas[:origin][::-1])[::-1]
        self._values = np.concatenate([leftwards, [0.0], np.cumsum(self._areas[origin:])])

    def __call__(self, x: Array) -> Array:
        points = self.points
        panel = np.searchsorted(points[1:-1], x)
        left, right = points[panel], points[panel + 1]
        nearer = panel + (x - left > right - x)
        with np.errstate(all="ignore"):
            rest = np.where(
                self._touches_singularity[panel],
                self._areas[panel] * (x - points[nearer]) / (right - left),
                self._gauss(points[nearer], x),
            )
        return np.where((points[0] <= x) & (x <= points[-1]), self._values[nearer] + rest, np.nan)

    def _gauss(self, left: Array, right: Array) -> Array:
        half = (right - left) / 2
        nodes = (left + half)[..., None] + half[..., None] * _NODES
        return half * (self._integrand(nodes) @ _WEIGHTS)

    @staticmethod
    def _touching(points: Array, grid: Grid) -> np.ndarray:
        singular = np.isin(points, grid.singular)
        return singular[:-1] | singular[1:]

    def _tail(self, point: float, neighbour: float, grid: Grid) -> float:
        """The integral from a singular point to its neighbour, as a geometric series."""
        edges = point + (neighbour - point) * 2.0 ** np.arange(0, 2.1, 1 / 8)
        inner, outer = self._gauss(edges[:-1], edges[1:]).reshape(2, 8).sum(axis=1)
        if inner == 0:
            return 0.0
        if abs(outer / inner) < 1.001:
            raise InputError(
                f"no flow can cross {point:g}, where the derivative of {grid.name} is too "
                "singular: pass a `domain` on one side of that point"
            )
        return inner / (outer / inner - 1)

    def _refined(self, grid: Grid) -> Array:
        """Halve panels until the rule converges, or until only the integrand's noise is left."""
        smooth = ~self._touching(grid.points, grid)
        left, right = grid.points[:-1][smooth], grid.points[1:][smooth]
        allowed = 1e-13 * np.abs(self._gauss(left, right))
        added = [grid.points]
        for _ in range(40):
            middle = (left + right) / 2
            halves = self._gauss(left, middle) + self._gauss(middle, right)
            error = np.abs(halves - self._gauss(left, right))
            rough = error > allowed
            if not rough.any() or rough.sum() > 2000:
                break
            added.append(middle[rough])
            left, right = np.r_[left[rough], middle[rough]], np.r_[middle[rough], right[rough]]
            allowed = np.tile(allowed[rough], 2)
        self._refuse_peaks(added[-1] if rough.any() else middle[:0], grid)
        return np.unique(np.concatenate(added))

    def _refuse_peaks(self, unresolved: Array, grid: Grid) -> None:
        """Noise on a slope is harmless, but an unresolved peak is a singularity."""
        around = np.searchsorted(grid.points, unresolved) + np.array([[-2], [1]])
        flanks = np.abs(self._integrand(grid.points.take(around, mode="clip"))).max(axis=0)
        heights = np.abs(self._integrand(unresolved)) / flanks
        if (heights > 1.5).any():
            raise grid.unmarked_singularity(unresolved[np.nanargmax(heights)])


class Inverse:
    """The inverse of a monotone function; NaN beyond its values at `points`."""

    def __init__(self, function: Function, derivative: Function, points: Array) -> None:
        self._function, self._derivative = function, derivative
        values = function(points)
        order = slice(None, None, 1 if values[0] < values[-1] else -1)
        self._points, self._values = points[order], np.fmax.accumulate(values[order])
        self.bounds = float(self._values[0]), float(self._values[-1])

    def __call__(self, target: Array) -> Array:
        panel = np.searchsorted(self._values[1:-1], target)
        guess = np.interp(target, self._values, self._points, left=np.nan, right=np.nan)
        ends = self._points[panel], self._points[panel + 1]
        reachable = np.clip(target, *self.bounds)
        first = np.where(np.isnan(guess), ends[0], guess)
        root = bracketed_newton(self._function, self._derivative, reachable, ends, first)
        return np.where(np.isnan(guess), np.nan, root)
