"""A proposal for rejection sampling that is constant on cells, found by a survey of the density."""

from dataclasses import replace

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.fields.field import Field
from rhoflow.fields.survey import Cells, Look, Mass, Shape, in_boxes, survey

_MOST_AXES = 3
_NEGLIGIBLE = 1e-6  # the share of the mass that one cell may hide
_WASTE = 1e-3  # the share of the proposals that one cell may lose
_CONCENTRATED = 50  # times the mean: uniform proposals serve for a lower peak
_UNIFORM_SHARE = 0.05


class CellProposal:
    def __init__(self, lows: Array, sides: Array, heights: Array) -> None:
        volumes = sides.prod(axis=1)
        padded = heights + _UNIFORM_SHARE * (heights @ volumes) / volumes.sum()
        self.peak = float(padded @ volumes)  # of the density over the proposal's
        self._lows, self._sides, self._volumes = lows, sides, self.peak / padded
        self._levels = np.r_[0, (padded * volumes).cumsum() / self.peak]

    def transform(self, uniforms: Array) -> tuple[Array, Array]:
        """Points, and one over the proposal's density at them."""
        cells, places = self._levels[1:-1].searchsorted(uniforms[:, 0], "right"), uniforms.copy()
        places[:, 0] = (places[:, 0] - self._levels[cells]) / np.diff(self._levels)[cells]
        return self._lows[cells] + self._sides[cells] * places, self._volumes[cells]


def cell_proposal(density: Field, domain: Domain) -> CellProposal | None:
    """None unless the density has a high peak, in few dimensions."""
    if domain.dim > _MOST_AXES:
        return None
    low, extents, mass = domain.bounds[:, 0], domain.extents, Mass()

    def within_domain(points: Array) -> Array:
        inside, values = domain.contains(points), np.zeros(len(points))
        if inside.any():
            values[inside] = density(points[inside])
        return values

    def judge(look: Look) -> None:
        total, tops = mass.with_(look), look.values.max(axis=1)
        is_high = tops > _CONCENTRATED * total / domain.measure
        is_wasteful = tops * look.volumes - look.masses > _WASTE * total
        look.halve[is_high & is_wasteful] = True
        look.urgency = tops * look.volumes / (_WASTE * total)
        look.seek(_NEGLIGIBLE * total / look.volumes)
        mass.settle(look)

    shape = Shape(lambda _, places: in_boxes(low[None], extents[None], places), True)
    whole, found = Cells.whole(np.zeros(1, int), domain.dim), []
    for look in survey(replace(density, evaluate=within_domain), shape, whole, judge):
        is_done = ~look.halve.any(axis=1)
        found.append((*look.cells.take(is_done)[1:], look.values[is_done].max(axis=1)))
    lows, widths, heights = map(np.concatenate, zip(*found, strict=True))
    if heights.max() <= _CONCENTRATED * mass.settled / domain.measure:
        return None
    return CellProposal(low + extents * lows, extents * widths, heights)
