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


class Box(Domain):
    """A product of intervals, in any dimension: a segment, a rectangle, a cuboid, and so on.

    Parameters
    ----------
    bounds : sequence of (low, high)
        One pair for each axis, with low < high.

    Returns
    -------
    Box
        A domain, with `dim`, `bounds`, `measure` and `centroid`.

    Examples
    --------
    >>> box = rf.Box([(-1, 1), (0, 3)])
    >>> box.dim, box.measure
    (2, 6.0)
    """

    is_box = True

    def __init__(self, bounds: Any) -> None:
        self.bounds = np.atleast_2d(finite_array("box", bounds))
        if self.bounds.ndim != 2 or self.bounds.shape[1] != 2 or (self.extents <= 0).any():
            raise InputError(f"box must list [low, high] for each axis, with low < high: {bounds}")
        self.centroid = self.bounds.mean(axis=1)
        self.measure = float(self.extents.prod())

    def __repr__(self) -> str:
        return f"Box({self.bounds.tolist()})"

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
            ]
        )

    def cubes(self) -> Blocks:
        return BoxBlock(self.bounds)

    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        return float((self._count_cells(h, subdivisions) + 1).prod())

    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        return product_rule([interval_rule(low, high, resolution) for low, high in self.bounds])

    def nearest(self, points: Array) -> Array:
        return points.clip(*self.bounds.T)

    def depth(self, points: Array) -> Array:
        return (self.extents / 2 - np.abs(points - self.centroid)).min(axis=1)

    def shrink_factor(self, margin: float) -> float:
        return 1 - 2 * margin / self.extents.min()

    def scaled(self, factor: float) -> "Box":
        return Box(self.centroid[:, None] + factor * (self.bounds - self.centroid[:, None]))

    def padded(self, margin: float) -> "Box":
        return Box(self.bounds + np.array([-margin, margin]))

    def dilated(self, radius: float) -> Domain:
        return self.padded(radius) if self.dim == 1 else Dilation(self, radius)

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        return self.bounds[:, 0] + self.extents * generator.random((count, self.dim))
