"""What may lie between the samples of a formula, a table or a Python function.

Each kind gives an `Unseen`. That takes (n, samples, d) points, each row a lattice on a cell, and
returns for each cell the height of any peak or pit that its samples may have missed.
"""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fields.formulas import Formula
from rhoflow.fields.intervals import Enclosure

Unseen = Callable[[Array], Array]

PROBES = {1: 4096, 2: 128, 3: 40}  # points across the domain, at which a Python function is tried
_ANY_HEIGHT = 1e200  # an infinite one marks a formula's pole


def in_formula(formula: Formula, axes: dict[str, int], bounds: Array) -> Unseen:
    def enclose(points: Array, scale: Callable[[Array], float]) -> Any:
        coordinates = [Enclosure(at, at.min(1), at.max(1), scale) for at in _by_axis(points)]
        variables = {name: coordinates[axes[name]] for name in formula.variables - {"r"}}
        with np.errstate(all="ignore"):
            if "r" in formula.variables:
                radii = np.sqrt(reduce(np.add, [at.values**2 for at in coordinates]))
                nearest = np.sqrt(sum(np.clip(0, at.low, at.high) ** 2 for at in coordinates))
                variables["r"] = Enclosure(radii, nearest, radii.max(1), scale)
            return formula.of_symbols(variables).unseen()

    @cache
    def scales() -> list[float]:
        """Between quantiles, since a part may be unbounded."""
        found: list[float] = []

        def measure(values: Array) -> float:
            ranked = np.sort(values[np.isfinite(values)])
            found.append(
                ranked[-1 - len(ranked) // 16] - ranked[len(ranked) // 16] if len(ranked) else 0
            )
            return 0

        shares = np.random.default_rng(0).random((1, 64, len(bounds)))
        enclose(bounds[:, 0] + np.diff(bounds)[:, 0] * shares, measure)
        return found

    def unseen(points: Array) -> Array:
        remaining: Iterator[float] = iter(scales())
        return enclose(points, lambda _: next(remaining))

    return unseen if formula.variables else nothing


def nothing(points: Array) -> Array:
    return np.zeros(len(points))


def in_function(extents: Array) -> Unseen:
    """Anything may lie between samples that are further apart than the probes."""
    if len(extents) not in PROBES:
        return nothing
    step = extents / PROBES[len(extents)]
    return lambda points: np.where((_boxes(points)[2] > step).any(axis=1), _ANY_HEIGHT, 0)


def in_grid(axes: list[Array], values: Array) -> Unseen:
    """A cell has seen every knot if its samples are closer together than the knots around it."""
    height = float(np.ptp(values))
    groups = [_by_octave(np.gradient(axis), axis) if len(axis) > 1 else [] for axis in axes]

    def unseen(points: Array) -> Array:
        lows, highs, gaps = _boxes(points)
        is_coarse = np.zeros(len(points), bool)
        for low, high, gap, octaves in zip(lows.T, highs.T, gaps.T, groups, strict=True):
            for width, knots in octaves:
                is_coarse |= (gap > width) & (knots.searchsorted(high) > knots.searchsorted(low))
        return height * is_coarse

    return unseen


def in_scatter(rows: Array, values: Array) -> Unseen:
    """Likewise for points that fill no grid, each of which reaches as far as its neighbours."""
    height, extents = float(np.ptp(values)), np.ptp(rows, axis=0)

    @cache
    def groups() -> list[tuple[float, Any]]:
        from scipy.spatial import KDTree

        local = rows / extents
        widths = KDTree(local).query(local, [min(rows.shape[1] + 2, len(rows))])[0][:, 0]
        return [(width, KDTree(at)) for width, at in _by_octave(widths.clip(1e-9), local)]

    def unseen(points: Array) -> Array:
        lows, highs, gaps = (each / extents for each in _boxes(points))
        is_coarse, radii = np.zeros(len(points), bool), (highs - lows).max(axis=1) / 2
        for width, tree in groups():
            (open_,) = np.nonzero((gaps.max(axis=1) > width) & ~is_coarse)
            is_coarse[open_] = tree.query((lows + highs)[open_] / 2, p=np.inf)[0] <= radii[open_]
        return height * is_coarse

    return unseen


def _by_octave(widths: Array, items: Array) -> list[tuple[float, Array]]:
    """The items in groups of like width, each with its least width."""
    octaves = np.floor(np.log2(widths / widths.min()))
    return [(widths[octaves == k].min(), items[octaves == k]) for k in np.unique(octaves)]


def _by_axis(points: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(points, 2, 0))


def _boxes(points: Array) -> tuple[Array, Array, Array]:
    """Each cell's lowest and highest coordinates, and the mean gap between its samples."""
    coordinates = _by_axis(points)
    lows, highs = coordinates.min(axis=2).T, coordinates.max(axis=2).T
    return lows, highs, (highs - lows) / max(points.shape[1] ** (1 / points.shape[2]) - 1, 1)
