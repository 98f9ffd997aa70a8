"""Balls, in any dimension."""

import math
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, finite_array, number
from rhoflow.core.quadrature import interval_rule
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.blocks import Blocks, BoxBlock, ball_blocks
from rhoflow.mesh.meshes import CellMesh, GridMesh, SimplexMesh
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.mesh.subdivision import shortest_diagonal_order, subdivide


def sphere_area(dim: int) -> float:
    """The measure of the unit sphere in `dim` dimensions."""
    return 2 * math.pi ** (dim / 2) / math.gamma(dim / 2)


class Ball(Domain):
    """The points within a distance of a centre, in any dimension. In 2D it is a disc.

    Parameters
    ----------
    center : sequence of float
        The centre's coordinates. Their number sets the dimension.
    radius : float
        Above 0.

    Returns
    -------
    Ball
        A domain, with `dim`, `bounds`, `measure`, `centroid` and `radius`.

    Examples
    --------
    >>> disc = rf.Ball([0, 0], 2)
    >>> disc.dim, round(disc.measure, 3)
    (2, 12.566)
    """

    def __init__(self, center: Any, radius: float) -> None:
        self.centroid = np.atleast_1d(finite_array("ball center", center))
        if self.centroid.ndim != 1 or not self.centroid.size:
            raise InputError(f"ball center must be a list of coordinates, not {center}")
        self.radius = number("ball radius", radius, above=0)
        self.bounds = self.centroid[:, None] + [-self.radius, self.radius]
        self.is_box = self.dim == 1
        self.measure = sphere_area(self.dim) / self.dim * self.radius**self.dim

    def __repr__(self) -> str:
        return f"Ball({self.centroid.tolist()}, {self.radius})"

    def _count_shells(self, h: float | None, subdivisions: int) -> int:
        return subdivisions * (2 if h is None else math.ceil(self.radius / h * (1 - 1e-9)))

    def mesh(self, h: float | None = None, subdivisions: int = 1) -> CellMesh:
        if self.dim == 1:
            cells = self._count_shells(h / 2, subdivisions) if h else 4 * subdivisions
            low, high = self.bounds[0]
            return GridMesh([np.linspace(low, high, cells + 1)])
        unit = _unit_ball_mesh(self.dim, self._count_shells(h, subdivisions))
        points = self.centroid + self.radius * unit.points
        return SimplexMesh(points, unit.cells, unit.volumes * self.radius**self.dim)

    def cubes(self) -> Blocks:
        if self.dim == 1:
            return BoxBlock(self.bounds)
        return ball_blocks(self.dim, 2 * self.radius, lambda at: self.centroid + self.radius * at)

    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        shells = self._count_shells(h, subdivisions)
        return (2, 3, 10 / 3)[self.dim - 1] * (shells + 0.5) ** self.dim

    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        from scipy.special import roots_gegenbauer

        directions: Array = np.array([[-1.0], [1.0]])
        shares: Array = np.ones(2)
        for sphere in range(1, self.dim):  # each sphere is a stack of smaller ones
            if sphere == 1:
                heights = np.cos(np.pi * (np.arange(resolution) + 0.5) / resolution)
                weights = np.ones(resolution)
            else:
                heights, weights = roots_gegenbauer(resolution, (sphere - 1) / 2)
            rings = np.kron(np.sqrt(1 - heights**2)[:, None], directions)
            directions = np.column_stack([rings, heights.repeat(len(directions))])
            shares = np.outer(weights, shares).ravel()
        radii, weights = interval_rule(0, self.radius, max(resolution // 2, 4))
        weights = np.outer(weights * radii ** (self.dim - 1), shares).ravel()
        points = self.centroid + np.kron(radii[:, None], directions)
        return points, weights * (self.measure / weights.sum())

    def nearest(self, points: Array) -> Array:
        offsets = points - self.centroid
        distances = np.linalg.norm(offsets, axis=1, keepdims=True)
        return self.centroid + offsets * (self.radius / distances.clip(self.radius))

    def depth(self, points: Array) -> Array:
        return self.radius - np.linalg.norm(points - self.centroid, axis=1)

    def shrink_factor(self, margin: float) -> float:
        return 1 - margin / self.radius

    def scaled(self, factor: float) -> "Ball":
        return Ball(self.centroid, factor * self.radius)

    def dilated(self, radius: float) -> "Ball":
        return Ball(self.centroid, self.radius + radius)

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        directions = generator.standard_normal((count, self.dim))
        radii = self.radius * generator.random(count) ** (1 / self.dim)
        return self.centroid + directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _unit_ball_mesh(dim: int, shells: int) -> SimplexMesh:
    """A subdivided hexagon or icosahedron, with each shell of nodes moved onto its sphere."""
    from scipy.spatial import ConvexHull

    if dim == 2:
        angles = np.arange(6) * np.pi / 3
        rim = np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        golden = (1 + math.sqrt(5)) / 2
        rectangle = [[0, a, b * golden] for a in (-1, 1) for b in (-1, 1)]
        rim = np.concatenate([np.roll(rectangle, k, axis=1) for k in range(3)])
        rim /= math.hypot(1, golden)
    corners = np.vstack([np.zeros(dim), rim])
    coarse = np.pad(ConvexHull(rim).simplices + 1, ((0, 0), (1, 0)))
    coarse = np.take_along_axis(coarse, shortest_diagonal_order(corners, coarse), axis=1)
    cells, parents, weights = subdivide(coarse, shells)
    points = np.einsum("nk,nkd->nd", weights, corners[coarse[parents]])
    radii = 1 - weights[:, 0]
    points *= (radii / np.linalg.norm(points, axis=1).clip(1e-300))[:, None]

    mesh = SimplexMesh(points, cells)
    on_sphere = (radii == 1)[cells]
    (outer,) = np.nonzero(on_sphere.sum(axis=1) == dim)
    facets = points[cells[outer][on_sphere[outer]].reshape(-1, dim)]
    cones = simplex_volumes(np.pad(facets, ((0, 0), (1, 0), (0, 0))))
    cosines = (facets * np.roll(facets, 1, axis=1)).sum(axis=2)
    if dim == 2:
        angles = np.arctan2(2 * cones, cosines[:, 0])
    else:  # Van Oosterom and Strackee's solid angle
        angles = 2 * np.arctan2(6 * cones, 1 + cosines.sum(axis=1))
    mesh.volumes[outer] += angles / dim - cones  # the caps between the facets and the sphere
    return mesh
