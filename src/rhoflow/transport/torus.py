"""Which axes of a pair of measures are periodic, and the pair as the solvers then need it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.periods import NO_PERIODS, Periods
from rhoflow.model.measures import Cloud, Density
from rhoflow.transport.measures import Atoms, Pieces, squared_norms


def shared_periods(sides: list[Density | Cloud], domain: Any) -> Periods:
    """Those of the domain, or else those on which the densities agree."""
    meshes = [side.mesh for side in sides if isinstance(side, Density)]
    if domain is None:
        periods = next((mesh.periods for mesh in meshes if mesh.periods), NO_PERIODS)
        lengths = [mesh.periods.lengths(mesh.dim) for mesh in meshes]
        if (
            periods
            and sides[0].dim == sides[1].dim
            and not np.allclose(*lengths[:1], lengths[-1], 1e-12, 0)
        ):
            raise InputError(
                "the two densities have different periodic axes; give the domain to measure in"
            )
        return periods
    if not isinstance(domain, Domain):
        raise InputError(f"domain must be a Box, a Ball or a Mesh, not {domain!r}")
    if domain.dim != sides[0].dim:
        raise InputError(f"the measures are {sides[0].dim}D, but the domain is {domain.dim}D")
    for mesh in meshes:
        for axis, low, high in domain.periods.spans if mesh.dim == domain.dim else ():
            if np.ptp(mesh.points[:, axis]) > (high - low) * (1 + 1e-12):
                raise InputError(f"a density is wider than the domain's period, {high - low:g}")
    return domain.periods


def wrapped_spread(measure: Atoms | Pieces, periods: Periods) -> float:
    """The root-mean-square distance from the mean, roughly, wherever the seams are."""
    atoms = measure if isinstance(measure, Atoms) else measure.scatter(1000)
    return math.sqrt(atoms.masses @ squared_norms(periods.offsets(atoms.points, atoms.masses)))


def joined(measure: Atoms | Pieces, lengths: Array) -> Atoms | Pieces:
    """With seams so far apart: at the ends of a density, or to either side of the origin."""
    if isinstance(measure, Pieces):
        return replace(measure, periods=Periods.from_lengths(lengths, measure.box[0]))
    periods = Periods.from_lengths(lengths, -lengths / 2)
    return Atoms(periods.wrap_once(measure.points), measure.masses, periods)
