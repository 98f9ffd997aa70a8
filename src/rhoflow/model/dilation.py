"""Ω + B(0, δ): where neurons live when SGD does not project."""

from functools import cached_property

import numpy as np

from rhoflow.model.ball import Ball
from rhoflow.model.checks import Array
from rhoflow.model.domain import Domain
from rhoflow.model.meshes import SimplexMesh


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
        low, high = np.zeros(len(points)), np.full(len(points), np.sqrt(self.dim))
        for _ in range(50):
            middle = (low + high) / 2
            inside = self.depth(self.centroid + middle[:, None] * rays) > 0
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        stretches = low[:, None] * self.extents
        return self.centroid + points * stretches, stretches.prod(axis=1)

    def _unit_size(self, h: float | None) -> float | None:
        return h and 2 * h / float(np.linalg.norm(self.extents))

    def mesh(self, h: float | None = None, subdivisions: int = 1) -> SimplexMesh:
        unit = self._ball.mesh(self._unit_size(h), subdivisions)
        return SimplexMesh(self._stretch(unit.points)[0], unit.cells)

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
