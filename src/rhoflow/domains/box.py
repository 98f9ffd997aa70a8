"""Boxes, in any dimension."""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array, finite_array
from rhoflow.core.quadrature import interval_rule, product_rule
from rhoflow.domains.dilation import Dilation
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.blocks import Blocks, BoxBlock
from rhoflow.mesh.meshes import GridMesh
from rhoflow.mesh.periods import Periods


class Box(Domain):
    """A product of intervals, in any dimension: a segment, a rectangle, a cuboid, and so on.

    Parameters
    ----------
    bounds : sequence of (low, high)
        One pair for each axis, with low < high.
    periodic : bool, or one for each axis
        Whether an axis has its two ends joined, in place of a wall at each.

    Returns
    -------
    Box
        A domain, with `dim`, `bounds`, `periodic`, `measure` and `centroid`.

    Examples
    --------
    >>> box = rf.Box([(-1, 1), (0, 3)])
    >>> box.dim, box.measure
    (2, 6.0)
    >>> rf.Box([(0, 1), (0, 2)], periodic=[True, False]).periodic.tolist()
    [True, False]
    """

    is_box = True

    def __init__(self, bounds: Any, periodic: Any = False) -> None:
        self.bounds = np.atleast_2d(finite_array("box", bounds))
        if self.bounds.ndim != 2 or self.bounds.shape[1] != 2 or (self.extents <= 0).any():
            raise InputError(f"box must list [low, high] for each axis, with low < high: {bounds}")
        self.centroid = self.bounds.mean(axis=1)
        self.measure = float(self.extents.prod())
        flags = list(periodic) if np.iterable(periodic) else [periodic] * self.dim
        if len(flags) != self.dim or not all(isinstance(flag, bool | np.bool_) for flag in flags):
            raise InputError(
                f"periodic must be true or false, or a list of those with one for each of the "
                f"box's axes ({self.dim}), not {periodic!r}"
            )
        self.periods = Periods.of(self.bounds, np.array(flags))

    def __repr__(self) -> str:
        joined = f", periodic={self.periodic.tolist()}" if self.periods else ""
        return f"Box({self.bounds.tolist()}{joined})"

    def _count_cells(self, h: float | None, subdivisions: int) -> Array:
        if h is None:
            return subdivisions * np.round(4 * self.extents / self.extents.max()).clip(2)
        return subdivisions * np.ceil(self.extents / h * (1 - 1e-9))

    def mesh(self, h: float | None = None, subdivisions: int = 1) -> GridMesh:
        counts = self._count_cells(h, subdivisions).astype(int)
        return GridMesh(
            [
                np.linspace(low, high, n + 1)
                for (low, high), n in zip(self.bounds, counts, strict=True)
            ],
            self.periods,
        )

    def cubes(self) -> Blocks:
        return BoxBlock(self.bounds, self.periods)

    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        return float((self._count_cells(h, subdivisions) + 1).prod())

    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        return product_rule([interval_rule(low, high, resolution) for low, high in self.bounds])

    def nearest(self, points: Array) -> Array:
        return self.periods.wrap(points).clip(*self.bounds.T)

    def depth(self, points: Array) -> Array:
        depths = self.extents / 2 - np.abs(points - self.centroid)
        return (depths[:, ~self.periodic] if self.periods else depths).min(axis=1, initial=np.inf)

    def shrink_factor(self, margin: float) -> float:
        return 1 - 2 * margin / self.extents[~self.periodic].min(initial=np.inf)

    def scaled(self, factor: float) -> "Box":
        middle = self.centroid[:, None]
        return self._with_walls(middle + factor * (self.bounds - middle))

    def padded(self, margin: float) -> "Box":
        return self._with_walls(self.bounds + np.array([-margin, margin]))

    def _with_walls(self, bounds: Array) -> "Box":
        return Box(np.where(self.periodic[:, None], self.bounds, bounds), self.periodic)

    def dilated(self, radius: float) -> Domain:
        if (~self.periodic).sum() <= 1:
            return self.padded(radius)
        if self.periods:
            raise InputError(
                "projection = false with tau > 0 is not supported on a box that has a periodic "
                "axis beside two or more walled ones"
            )
        return Dilation(self, radius)

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        return self.bounds[:, 0] + self.extents * generator.random((count, self.dim))
