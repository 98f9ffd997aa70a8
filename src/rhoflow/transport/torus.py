"""Which axes of a pair of measures are periodic, and the pair as the solvers then need it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.model.measures import Cloud, Density
from rhoflow.transport.measures import Atoms, Pieces, squared_norms

_LEAST_UNIT = 0.01  # of a period, since the solvers' round-off grows with the size of the torus


@dataclass(frozen=True)
class Torus:
    """Shifting or scaling one side would change the plan here, so both share one frame."""

    periods: Periods
    origin: Array
    unit: float

    def hold(self, measure: Atoms | Pieces, anchor: Array, extent: float) -> Atoms | Pieces:
        """A measure that is given from `anchor` in units of `extent`, in this frame."""
        measure = measure.moved((self.origin - anchor) / extent, self.unit / extent)
        lengths = self.periods.lengths(measure.dim) / self.unit
        if isinstance(measure, Pieces):
            return replace(measure, periods=Periods.from_lengths(lengths, measure.box[0]))
        periods = Periods.from_lengths(lengths, -lengths / 2)
        points = periods.wrap(measure.points)
        points -= lengths * (points > (0.5 - 1e-14) * lengths)  # so that equal places are close
        return Atoms(points, measure.masses, periods)


def torus_of(sides: list[Density | Cloud], domain: Any) -> Torus | None:
    """None if no axis is periodic."""
    if sides[0].dim != sides[1].dim or not (periods := _periods(sides, domain)):
        return None
    unit = _LEAST_UNIT * float(periods.lengths(sides[0].dim).max())
    for side in sides:
        shares = side.weights if isinstance(side, Cloud) else side.mesh.nodal_volumes * side.values
        offsets = periods.offsets(side.points, shares / shares.sum())
        unit = max(unit, math.sqrt(shares @ squared_norms(offsets) / shares.sum()))
    return Torus(periods, periods.wrap(side.points[:1] - offsets[:1])[0], unit)


def _periods(sides: list[Density | Cloud], domain: Any) -> Periods:
    """Those of the domain, or else those on which the densities agree."""
    dim, meshes = sides[0].dim, [side.mesh for side in sides if isinstance(side, Density)]
    if domain is None:
        lengths = [mesh.periods.lengths(dim) for mesh in meshes]
        if lengths and not np.allclose(lengths[0], lengths[-1], 1e-12, 0):
            raise InputError(
                "the two densities have different periodic axes; give the domain to measure in"
            )
        return meshes[0].periods if meshes else NO_PERIODS
    if not isinstance(domain, Domain):
        raise InputError(f"domain must be a Box, a Ball or a Mesh, not {domain!r}")
    if domain.dim != dim:
        raise InputError(f"the measures are {dim}D, but the domain is {domain.dim}D")
    for axis, low, high in domain.periods.spans:
        if any(np.ptp(mesh.points[:, axis]) > (high - low) * (1 + 1e-12) for mesh in meshes):
            raise InputError(f"a density is wider than the domain's period, {high - low:g}")
    return domain.periods
