"""Ω + B(0, δ): where neurons live when SGD does not project."""

from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.ball import Ball
from rhoflow.domains.domain import Domain
from rhoflow.mesh.blocks import Blocks, ball_blocks
from rhoflow.mesh.meshes import SimplexMesh

_MAX_NEWTON_STEPS = 50


class Dilation(Domain):
    """The points within `radius` of a convex core, meshed as a ball stretched along each ray."""

    def __init__(self, core: Domain, radius: float) -> None:
        self.core, self.radius = core, radius
        self.bounds = core.bounds + np.array([-radius, radius])
        self.centroid = core.centroid  # the centre of its rays and scalings
        self._ball = Ball(np.zeros(core.dim), 1)

    @cached_property
    def measure(self) -> float:  # type: ignore[override]
        return float(self.quadrature({1: 8, 2: 256, 3: 48}.get(self.dim, 8))[1].sum())

    def _stretch(self, points: Array) -> tuple[Array, Array]:
        """The image of points of the unit ball, and the map's Jacobian."""
        rays = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300) * self.extents
        stretches = self._distances_to_wall(rays)[:, None] * self.extents
        return self.centroid + points * stretches, stretches.prod(axis=1)

    def _distances_to_wall(self, rays: Array) -> Array:
        """In lengths of each ray. The distance to the core is convex, so Newton's method from
        outside never overshoots."""
        lengths = np.full(len(rays), np.sqrt(self.dim))
        (moving,) = np.nonzero(rays.any(axis=1))
        for _ in range(_MAX_NEWTON_STEPS):
            ends = self.centroid + lengths[moving, None] * rays[moving]
            offsets = ends - self.core.nearest(ends)
            gaps = np.linalg.norm(offsets, axis=1)
            is_far = gaps - self.radius > 1e-14 * np.abs(self.bounds).max()
            moving, offsets, gaps = moving[is_far], offsets[is_far], gaps[is_far]
            if not len(moving):
                break
            lengths[moving] -= (gaps - self.radius) * gaps / (offsets * rays[moving]).sum(axis=1)
        return lengths

    def _unit_size(self, h: float | None) -> float | None:
        return h and 2 * h / float(np.linalg.norm(self.extents))

    def mesh(self, h: float | None = None, subdivisions: int = 1) -> SimplexMesh:
        unit = self._ball.mesh(self._unit_size(h), subdivisions)
        return SimplexMesh(self._stretch(unit.points)[0], unit.cells)

    def cubes(self) -> Blocks:
        return ball_blocks(self.dim, self.extents.max(), lambda at: self._stretch(at)[0])

    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        return self._ball.count_nodes(self._unit_size(h), subdivisions)

    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        points, weights = self._ball.quadrature(resolution)
        points, jacobians = self._stretch(points)
        return points, weights * jacobians

    def nearest(self, points: Array) -> Array:
        anchors = self.core.nearest(points)
        distances = np.linalg.norm(points - anchors, axis=1, keepdims=True)
        return anchors + (points - anchors) * (self.radius / distances.clip(self.radius))

    def depth(self, points: Array) -> Array:
        outside = np.linalg.norm(points - self.core.nearest(points), axis=1)
        return self.radius + self.core.depth(points).clip(0) - outside

    def shrink_factor(self, margin: float) -> float:
        return 1 - margin / float(self.depth(self.centroid[None])[0])

    def scaled(self, factor: float) -> "Dilation":
        return Dilation(self.core.scaled(factor), factor * self.radius)

    def dilated(self, radius: float) -> "Dilation":
        return Dilation(self.core, self.radius + radius)
