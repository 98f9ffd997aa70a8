"""Potentials as points feel them: their gradients, and the features that limit a step."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import lattice
from rhoflow.domains.domain import Domain
from rhoflow.fem.moving.tables import Unsuitable
from rhoflow.fields.expressions import Program, with_gradient
from rhoflow.fields.field import Field

_NUDGE = 1e-7  # of the domain, in a difference quotient
_CHORDS, _SAMPLES = 64, 1024
_LOWEST_BARRIER = 1e-3  # of the range of the values


class _Table:
    """Data that are multilinear between their knots, on a box."""

    def __init__(self, field: Field, domain: Domain) -> None:
        sides = zip(field.knots or [], domain.bounds, strict=True)
        self._axes = [np.union1d(np.clip(knots, *ends), ends) for knots, ends in sides]
        values = field(lattice(self._axes)).reshape([len(axis) for axis in self._axes])
        self._cells = np.lib.stride_tricks.sliding_window_view(values, (2,) * domain.dim)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        cells = [axis[1:-1].searchsorted(at) for axis, at in zip(self._axes, points.T, strict=True)]
        parts = [np.moveaxis(self._cells[tuple(cells)], 0, -1)]  # the values, and then the slopes
        for axis, cell, at in zip(self._axes, cells, points.T, strict=True):
            offsets, widths = at - axis[cell], np.diff(axis)[cell]
            rates = [(high - low) / widths for low, high in parts]
            parts = [part[0] + offsets * rate for part, rate in zip(parts, rates, strict=True)]
            parts.append(rates[0])
        return parts[0], np.column_stack(parts[1:])


class Potentials:
    """The sum of some fields, as a `Landscape`. Formulas and grids have exact gradients."""

    def __init__(self, fields: list[Field], domain: Domain) -> None:
        self._domain, self._formulas = domain, [field for field in fields if field.of_symbols]
        self._tables = [_Table(field, domain) for field in fields if field.knots and domain.is_box]
        is_known = [field.of_symbols or (field.knots and domain.is_box) for field in fields]
        self._others = [field for field, known in zip(fields, is_known, strict=True) if not known]
        self._haven = domain.centroid + domain.extents * np.sqrt([5e-3, 3e-3, 2e-3][: domain.dim])
        if parts := [field.of_symbols for field in fields if field.of_symbols]:
            results = with_gradient(lambda x: sum(part(x) for part in parts), domain.dim)
            self._program = Program(results)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        values, slopes = np.zeros(len(points)), np.zeros(points.shape)
        if self._formulas:
            inside = self._inside(points, 1e-14)  # a slope may be infinite on a wall, or at 0
            variables = {("w", k): np.ascontiguousarray(at) for k, at in enumerate(inside.T)}
            values[:], *rows = self._program(variables)
            for axis, row in enumerate(rows):
                slopes[:, axis] = row
            if not np.isfinite(values.sum() + slopes.sum()):
                values[:] = sum(field(points) for field in self._formulas)  # or says what is wrong
                np.nan_to_num(slopes, copy=False, posinf=0, neginf=0)
        for table in self._tables:
            own = table(self._domain.periods.wrap(points))
            values, slopes = values + own[0], slopes + own[1]
        if self._others:
            own = self._by_differences(self._inside(points, 50 * _NUDGE))
            values, slopes = values + own[0], slopes + own[1]
        return values, slopes

    def _inside(self, points: Array, share: float) -> Array:
        domain = self._domain
        shares = share * ~domain.periodic
        return domain.periods.wrap(points) * (1 - shares) + shares * self._haven

    def _by_differences(self, points: Array) -> tuple[Array, Array]:
        """Differences across a kink belong to neither side. There the plane is taken a little way
        off, on the side where it passes higher."""
        values, slopes, is_bent = self._planes(points)
        if is_bent.any():
            aside = 12 * _NUDGE * self._domain.extents * np.sqrt([0.7, 0.2, 0.1][: points.shape[1]])
            (ahead, first, _), (behind, second, _) = (
                self._planes(points[is_bent] + sign * aside) for sign in (1, -1)
            )
            is_first = ahead - first @ aside > behind + second @ aside
            slopes[is_bent] = np.where(is_first[:, None], first, second)
        return values, slopes

    def _planes(self, points: Array) -> tuple[Array, Array, np.ndarray]:
        dim, nudges = points.shape[1], _NUDGE * self._domain.extents
        stencil = points + np.vstack([np.zeros(dim), np.diag(nudges), -np.diag(nudges)])[:, None]
        found = sum(field(stencil.reshape(-1, dim)) for field in self._others)
        values, ahead, behind = np.split(np.reshape(found, (2 * dim + 1, -1)), [1, dim + 1])
        rises, bends = ahead - behind, np.abs(ahead + behind - 2 * values).sum(axis=0)
        is_bent = bends > 1e-4 * np.abs(rises).sum(axis=0) + 1e-12 * np.ptp(values)
        return values[0], (rises / (2 * nudges[:, None])).T, is_bent


def survey_along_chords(
    function: Callable[[Array], Array], domain: Domain
) -> tuple[float, float, float]:
    """The usual size of its values; the width of the thinnest barrier that a step could leap; and
    that of the thinnest which is long enough for many lines to cross it.

    It raises `Unsuitable` at a jump, where a point has no force to follow.
    """
    starts, ends = domain.sample(np.random.default_rng(0), 2 * _CHORDS).reshape(2, _CHORDS, -1)
    chords = ends - starts + domain.periods.lengths(domain.dim) * (np.arange(_CHORDS) % 2)[:, None]
    if domain.is_convex:  # nearly from wall to wall
        beyond = starts - chords, starts + 2 * chords
        near, far = (np.where(domain.periodic, at, domain.nearest(at)) for at in beyond)
        starts, chords = 0.02 * starts + 0.98 * near, 0.02 * chords + 0.98 * (far - near)

    def along(shares: Array) -> Array:
        points = (starts[:, None] + shares[..., None] * chords[:, None]).reshape(-1, domain.dim)
        is_inside = slice(None) if domain.is_convex else domain.contains(points)
        values = np.full(len(points), np.nan)
        values[is_inside] = function(points[is_inside])
        return values.reshape(_CHORDS, -1)

    values = along((np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    spread = float(np.diff(np.nanquantile(values, [0.001, 0.999]))[0])
    require_no_jump(along, values, spread)
    rises = np.diff(values, append=np.nan).ravel()
    (turns,) = np.nonzero(np.diff(np.sign(rises), prepend=np.nan) != 0)
    heights, steepest = np.add.reduceat(rises, turns), np.maximum.reduceat(abs(rises), turns)
    # A stretch that rises or falls all the way is no barrier if a chord's end cuts it short.
    is_whole = np.isfinite(np.roll(heights, 1) + np.roll(heights, -1))
    is_barrier = is_whole & (np.abs(heights) > _LOWEST_BARRIER * spread)
    steps = np.linalg.norm(chords, axis=1)[turns // _SAMPLES] / _SAMPLES
    widths = (steps * np.abs(heights))[is_barrier] / steepest[is_barrier]
    thinnest = np.full(_CHORDS, np.inf)
    np.minimum.at(thinnest, turns[is_barrier] // _SAMPLES, widths)
    least, common = np.sort(thinnest)[[0, _CHORDS // 8]].tolist()
    return float(np.nanmedian(np.abs(values))), least, common


def require_no_jump(along: Callable[[Array], Array], values: Array, spread: float) -> None:
    """By closing in on the sharpest bend in each row of `values`, which are those `along` a line,
    at the middles of equal parts."""
    width, rows = 1 / values.shape[1], np.arange(len(values))
    places = np.broadcast_to((np.arange(values.shape[1]) + 0.5) * width, values.shape)
    while width > 1e-11:
        sharpest = np.nan_to_num(np.abs(np.diff(values, 2))).argmax(axis=1) + 1
        places, width = places[rows, sharpest, None] + width * np.linspace(-1, 1, 33), width / 16
        values = along(places)
    sizes = 1e-4 * spread + 1e-12 * np.abs(values[:, 1:])
    if (np.abs(np.diff(values)) > sizes).any():
        raise Unsuitable
