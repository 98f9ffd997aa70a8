"""Where a mesh must be cut so that it misses no peak of the start, and no barrier or well.

Coarser meshes could all miss such a feature, and so agree with each other on a wrong answer.
"""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fields.field import Field
from rhoflow.fields.survey import (
    DEGREE,
    Cells,
    Look,
    Mass,
    Shape,
    at_corners,
    survey,
    values_at,
)
from rhoflow.mesh import lobatto
from rhoflow.mesh.blocks import Blocks

_UNRESOLVED_MASS = 0.05  # the share that one element's highest modes may hold
_LOW_FEATURE, _LOW_TRAP = 0.01, 1e-6  # of a field's range
_LOW_BARRIER = 0.1  # of the temperature
_THIN = 4  # samples, or about half a cell
_SCREENED = 200_000  # samples, beyond which elements are first sifted by their corners


class Spans(NamedTuple):
    """Intervals of the `cuts` that must be halved."""

    middles: Array
    widths: Array


class Features:
    """Of fields on the elements of one mesh."""

    def __init__(self, blocks: Blocks, cuts: Array) -> None:
        self._blocks, self._cuts = blocks, cuts
        self._cells, self._shape = Cells.of_mesh(blocks, cuts), Shape.of_blocks(blocks)

    @property
    def _are_many(self) -> bool:
        return len(self._cells.owners) * (DEGREE + 1) ** self._blocks.dim > _SCREENED

    def of_start(self, density: Field, thin_only: bool, blur: float) -> Spans:
        """Where much of the mass is in detail, on elements wider than `blur`. Other detail is left
        to the start's projection, and to the meshes that follow."""
        cells, mass, found = self._cells, Mass(), []
        if self._are_many:
            values, hidden, volumes = at_corners(density, self._shape, cells)
            mass.settled = volumes @ values.min(axis=1) / 2**self._blocks.dim
            cells = cells.take(
                volumes * (values.max(axis=1) + hidden) > _UNRESOLVED_MASS * mass.settled / 4
            )

        def judge(look: Look) -> None:
            allowed, details = (
                _UNRESOLVED_MASS * mass.with_(look),
                look.volumes[:, None] * look.tails[0],
            )
            look.halve, look.urgency = details > allowed, details.max(axis=1) / allowed
            counts = look.halve & (self._thin_heights(look, look.halve) > 0 if thin_only else True)
            found.append((*self._spans(look.cells, counts), details[counts]))
            look.seek(allowed / (look.volumes + 1e-300))
            mass.settle(look)

        for _ in survey(density, self._shape, cells, judge):
            pass
        middles, widths, details = np.hstack([np.empty((3, 0)), *found])
        is_much = details > _UNRESOLVED_MASS * mass.settled
        middles, widths = middles[is_much], widths[is_much]
        return Spans(middles, widths.clip(blur / self._blocks.lengths[middles.astype(int)]))

    def of_term(self, field: Field, tau: float, may_trap: bool = False) -> Spans:
        """Where a peak or a pit is thinner than an element. One without bound is left out, since
        no mesh would be fine enough. If nothing spreads the mass, the shallowest `may_trap` it."""
        share = _LOW_TRAP if may_trap else _LOW_FEATURE
        cells, found, least = self._cells, [], None

        def least_height(values: Array) -> float:
            low, high = np.sort(values, axis=None)[[values.size // 100, -1 - values.size // 100]]
            height = min(share * (high - low), _LOW_BARRIER * tau or np.inf)
            return max(height, 1e-6 * tau, 1e-9 * max(-low, high), 1e-100)

        if self._are_many:
            values, hidden, _ = at_corners(field, self._shape, cells)
            least = least_height(values)
            cells = cells.take(np.ptp(values, axis=1) + hidden > least)

        def judge(look: Look) -> None:
            nonlocal least
            least = least or least_height(look.values)
            heights = self._thin_heights(look, look.tails[0] > least / 2)
            look.halve, look.urgency = heights > least, heights.max(axis=1) / least
            if look.halve.any():
                around = 6 * look.points - 5 * look.points.mean(axis=1, keepdims=True)
                is_bounded = np.isfinite(field.unseen(around))
                found.append(self._spans(look.cells, look.halve & is_bounded[:, None]))
            look.seek(least)

        for _ in survey(field, self._shape, cells, judge):
            pass
        return Spans(*np.hstack([np.empty((2, 0)), *found]))

    def _spans(self, cells: Cells, chosen: np.ndarray) -> Spans:
        middles = self._blocks.families[cells.owners] + cells.lows + cells.widths / 2
        return Spans(middles[chosen], cells.widths[chosen])

    def _thin_heights(self, look: Look, chosen: np.ndarray) -> Array:
        """Along the chosen (cells, d) axes, whose lines are continued through the next cells."""
        heights, shares = np.zeros(chosen.shape), lobatto.lobatto_rule(DEGREE)[0]
        for axis in np.flatnonzero(chosen.any(axis=0)):
            rows = chosen[:, axis]
            cells, places = look.cells.take(rows), [at[rows] for at in look.places]
            longer = cells.places(np.r_[shares[:-1] - 1, shares, shares[1:] + 1])[:, axis]
            places[axis] = along = longer.clip(1e-11, 1 - 1e-11)
            values = values_at(look.field, self._shape.place(cells.owners, places))
            cubes = values.reshape(-1, *(at.shape[1] for at in places))
            lines = np.moveaxis(cubes, 1 + axis, 0).reshape(along.shape[1], len(along), -1)
            own, along = slice(DEGREE, -DEGREE), along.T[..., None]
            slopes = np.median(np.diff(lines[own], axis=0) / np.diff(along[own], axis=0), axis=0)
            heights[rows, axis] = _thin_part(lines - slopes * (along - along[0]))[own].max(
                axis=(0, 2)
            )
        return heights

    def cuts_for(self, spans: Spans) -> Array:
        """The spans halved, and the intervals around them so that widths change by degrees."""
        cuts = self._cuts
        middles, widths = np.unique(spans, axis=1)
        while len(middles):
            homes = cuts.searchsorted(middles) - 1
            sizes = np.diff(cuts)[homes]
            is_open = sizes > 0.75 * widths
            middles, widths, sizes = middles[is_open], widths[is_open], sizes[is_open]
            near = middles + np.outer([-1, 0, 1], (sizes - widths).clip(0) / 4)
            homes = cuts.searchsorted(np.where(near // 1 == middles // 1, near, middles)) - 1
            homes = np.unique(homes[np.diff(cuts)[homes] > 0.75 * sizes])
            cuts = np.sort(np.r_[cuts, (cuts[homes] + cuts[homes + 1]) / 2])
        return cuts


def _thin_part(values: Array) -> Array:
    """The height of peaks and pits that are narrower than `_THIN` samples along the first axis.

    Twice the width cuts twice as much off a kink, four times as much off a smooth peak, and
    nothing off a jump. It cuts no more off a peak that is gone already.
    """
    signed = np.stack([values, -values], axis=1)
    cut, wider_cut = (signed - _opening(signed, count) for count in (_THIN + 1, 2 * _THIN + 1))
    return (cut * (cut > 0.8 * wider_cut)).max(axis=1)


def _opening(values: Array, width: int) -> Array:
    """The highest that a level bar of `width` samples reaches from below."""
    values = np.concatenate(
        [values[:1].repeat(width - 1, 0), values, values[-1:].repeat(width - 1, 0)]
    )
    for extreme in (np.minimum, np.maximum):
        covered = 1
        while shift := min(covered, width - covered):
            values, covered = extreme(values[shift:], values[:-shift]), covered + shift
    return values
