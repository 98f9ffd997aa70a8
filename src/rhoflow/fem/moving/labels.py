"""How the start's mass is shared among the nodes."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule
from rhoflow.errors import InputError
from rhoflow.fem.moving.energy import Laws
from rhoflow.fem.moving.tables import look_up, refined_knots
from rhoflow.fields.survey import hidden_places
from rhoflow.model.flow import Start

_LEAST_GROWTH = 1.7  # of the nodes in any part of the mass, so that a comparison shows all errors
_GRADING = 0.5  # by how much of its mass a cell may exceed its neighbour
_PLACES, _WEIGHTS = interval_rule(0, 1, 3)


class Source:
    """The start, to be cut into cells at `levels`, which are shares of its mass from the left."""

    def __init__(self, start: Start, low: float, high: float) -> None:
        self._density, knots = lambda x: start.density(x[:, None]), np.linspace(low, high, 8193)
        if not start.result:
            knots = np.union1d(knots, hidden_places(start.density, knots[::8]))
        else:
            knots = np.union1d(knots, start.result.points[:, 0].clip(low, high))
        self._knots = knots = refined_knots(self._density, knots, 1e-6)[0]
        points, loads = self._rule(knots)
        if not (total := loads.sum()) > 0:
            raise InputError("initial density has zero mass: it vanishes all over the mesh")
        self.mass, self._masses = start.mass or float(total), loads.sum(axis=1)
        self._moments = (loads * (points - knots[:-1, None])).sum(axis=1)
        self._levels = np.r_[0, self._masses.cumsum()] / total
        self.variance = float(np.cov(points.ravel(), aweights=loads.ravel(), ddof=0))

    def _rule(self, edges: Array) -> tuple[Array, Array]:
        points = edges[:-1, None] + np.outer(np.diff(edges), _PLACES)
        weights = np.outer(np.diff(edges), _WEIGHTS)
        return points, weights * self._density(points.ravel()).reshape(points.shape)

    def nodes(self, levels: Array) -> tuple[Array, Array]:
        """Each cell's centre of mass, and its mass.

        Between two of the start's knots, the density is the straight line with the right mass
        and centre.
        """
        knots, shares = self._knots, np.diff(self._levels)
        widths = np.diff(knots)
        tilts = (12 * self._moments / (self._masses * widths + 1e-300) - 6).clip(-1.999, 1.999)
        cuts = np.union1d(levels, self._levels.clip(max=1))
        rows = (np.searchsorted(self._levels, cuts[:-1], "right") - 1).clip(max=len(shares) - 1)
        tilt = tilts[rows]
        near, far = (
            2 * part / (1 - tilt / 2 + np.sqrt((1 - tilt / 2) ** 2 + 2 * tilt * part))
            for ends in (cuts[:-1], cuts[1:])
            for part in [((ends - self._levels[rows]) / (shares[rows] + 1e-300)).clip(0, 1)]
        )
        middle = (near + far) / 2
        centres = middle + tilt * (far - near) ** 2 / 12 / (1 + tilt * (middle - 0.5))
        cells, masses = np.searchsorted(levels, cuts[:-1], "right") - 1, np.diff(levels)
        moments = np.bincount(cells, np.diff(cuts) * (knots[rows] + widths[rows] * centres))
        return moments / masses, self.mass * masses

    def first_levels(self, count: int, laws: Laws) -> Array:
        levels = np.linspace(0, 1, count + 1)
        for _ in range(4):
            levels = recut(levels, needs(*self.nodes(levels), self.variance, laws), count)
        return levels


def needs(x: Array, masses: Array, variance: float, laws: Laws) -> Array:
    """The cube root of each cell's error, which is its due share of the nodes at second order.

    A cell errs in the moments by its width squared, and by its width itself at the edge of a
    pile. It errs in the density by its unevenness.
    """
    shares, gaps = masses / masses.sum(), np.diff(x)
    gaps = np.r_[gaps[0], gaps, gaps[-1]] / np.sqrt(variance + shares @ (x - shares @ x) ** 2)
    errors = gaps[:-1] ** 2 + gaps[1:] ** 2 + np.abs(np.diff(gaps))
    if len(laws.powers):
        slopes = np.diff(np.log((shares[:-1] + shares[1:]) / gaps[1:-1]))
        errors += np.pad(np.minimum(slopes**2, 1), 1, constant_values=1)
        if len(laws.potential):  # a kink holds one node, and with it the rest, by that node's mass
            forces = look_up(laws.potential, x)[1]
            usual = shares @ np.abs(forces) + 1e-100
            errors[1:-1] += np.minimum(np.abs(np.diff(forces, 2)) / usual, 4)
    return np.cbrt(shares * errors)


def recut(levels: Array, wants: Array, count: int) -> Array:
    """Levels for an even number of cells near `count`, which follow `wants` and vary smoothly."""
    shares, count = np.diff(levels), count + count % 2
    least = _LEAST_GROWTH if count > len(shares) else 0
    wants = wants + 0.1 * wants.sum() * shares + 1e-300
    parts = wants * count / wants.sum()
    for _ in range(8):
        parts = np.maximum(parts * count / parts.sum(), least)
    # The cells' sizes are a function of the level with a bounded slope. The last term keeps
    # them above round-off.
    sizes, middles = shares / parts + max(count**-3.0, 1e-12), (levels[:-1] + levels[1:]) / 2
    rises = _GRADING * middles
    sizes = np.minimum(
        np.minimum.accumulate(sizes - rises) + rises,
        np.minimum.accumulate((sizes + rises)[::-1])[::-1] - rises,
    )
    fine = np.interp(np.arange(8 * len(shares) + 1) / 8, np.arange(len(levels)), levels)
    densities = 1 / np.interp((fine[:-1] + fine[1:]) / 2, middles, sizes)
    counts = np.r_[0, (np.diff(fine) * densities).cumsum()]
    count = max(count, 2 * round(counts[-1] / 2)) if least else count
    return np.interp(np.linspace(0, counts[-1], count + 1), counts, fine)
