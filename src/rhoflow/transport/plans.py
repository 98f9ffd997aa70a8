"""Transport plans, and the geodesics that they trace."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rhoflow.core.checks import Array, Indices, number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.periods import Periods
from rhoflow.model.measures import Cloud, Density
from rhoflow.transport.distance import Distance, measure

if TYPE_CHECKING:
    from scipy.sparse import coo_array

_CHUNK = 200_000


@dataclass(frozen=True, repr=False, eq=False)
class TransportPlan:
    """Moves that carry one measure onto another: `masses[k]` from `sources[k]` to `targets[k]`.

    A density is cut into small parts, and each part is listed at its barycentre.
    """

    distance: Distance
    sources: Array
    targets: Array
    masses: Array
    _pairs: tuple[Indices, Indices] | None
    _shape: tuple[int, ...]
    _periods: Periods

    def __repr__(self) -> str:
        return f"<TransportPlan: {len(self.masses):,} moves, W2 {self.distance:.6g}>"

    @property
    def matrix(self) -> "coo_array":
        """Between two clouds, the sparse matrix of the mass sent from point i to point j."""
        from scipy.sparse import coo_array

        if self._pairs is None:
            raise InputError("only a plan between two clouds has a matrix; use sources and targets")
        return coo_array((self.masses, self._pairs), shape=self._shape)

    def interpolate(self, s: float) -> Cloud:
        """The measure a fraction `s` of the way along the geodesic."""
        if number("s", s, at_least=0) > 1:
            raise InputError(f"s must be between 0 and 1, not {s}")
        steps = self.targets - self.sources
        targets = self.targets + (self._periods.shortest(steps) - steps)
        return Cloud(self._periods.wrap((1 - s) * self.sources + s * targets), self.masses)

    def density(self, s: float, domain: Domain, h: float | None = None) -> Density:
        """The same measure as a density of mass 1, on the domain's mesh of cell size `h`."""
        cloud = self.interpolate(s)
        if domain.dim != cloud.dim:
            raise InputError(f"the plan is {cloud.dim}D, but the domain is {domain.dim}D")
        density = Density(domain, "1", h)
        mesh, lost = density.mesh, 0.0
        masses = np.zeros(mesh.node_count)
        for start in range(0, len(self.masses), _CHUNK):
            part = slice(start, start + _CHUNK)
            nodes, shares, outside = mesh.locate(cloud.points[part])
            shares *= cloud.weights[part, None]
            masses += np.bincount(nodes.ravel(), shares.ravel(), mesh.node_count)
            lost += cloud.weights[part][outside > 0.5].sum()
        if lost > 1e-6:
            raise InputError(
                f"at s = {s:g}, {100 * lost:.2g}% of the mass is outside the domain; "
                "use a convex domain that holds both measures"
            )
        density.values = mesh.joined(masses / mesh.nodal_volumes)
        return density


def transport_plan(
    a: Any, b: Any, tolerance: float | None = None, *, domain: Any = None
) -> TransportPlan:
    """The cheapest way to move the mass of `a` onto `b`, which gives the geodesic between them.

    Parameters
    ----------
    a, b, tolerance, domain
        As for `w2`.

    Returns
    -------
    TransportPlan
        Its moves carry `masses[k]` from `sources[k]` to `targets[k]`. It also has the `distance`,
        and `interpolate(s)` and `density(s, domain)` for the measure a fraction s of the way.

    Examples
    --------
    >>> rf.transport_plan([0, 1], [5, 2]).interpolate(0.5).points.ravel()
    array([1., 3.])
    """
    distance, bracket, (first, second) = measure(a, b, tolerance, domain, for_plan=True)
    moves = bracket.moves()
    pairs, weights = None, [side.weights for side in (first, second) if side.weights is not None]
    if moves.pairs:
        i, j = (np.flatnonzero(kept)[at] for kept, at in zip(weights, moves.pairs, strict=True))
        pairs = i, j
    periods = first.periods
    ends = periods.wrap(first.restore(moves.sources)), periods.wrap(second.restore(moves.targets))
    return TransportPlan(distance, *ends, moves.masses, pairs, tuple(map(len, weights)), periods)
