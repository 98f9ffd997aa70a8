"""What every domain can do. A domain is a set; it makes meshes of itself on request."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.mesh.blocks import Blocks
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.periods import NO_PERIODS

_MAX_QUADRATURE_POINTS = 2_000_000


class Domain(ABC):
    bounds: Array  # (d, 2): the bounding box
    centroid: Array
    measure: float
    is_convex: bool = True
    has_own_mesh: bool = False
    is_box: bool = False
    periods = NO_PERIODS

    @property
    def dim(self) -> int:
        return len(self.bounds)

    @property
    def extents(self) -> Array:
        return self.bounds[:, 1] - self.bounds[:, 0]

    @property
    def periodic(self) -> np.ndarray:
        """For each axis, whether its two ends are joined."""
        return self.periods.lengths(self.dim) > 0

    @property
    def diameter(self) -> float:
        """A bound on the distance between two points, by the nearest image."""
        return float(np.linalg.norm(self.extents - self.periods.lengths(self.dim) / 2))

    @property
    def default_cell_size(self) -> float:
        """For holding a given function on a generated mesh."""
        return float(self.extents.max()) / {1: 2048, 2: 128}.get(self.dim, 24)

    @abstractmethod
    def mesh(self, h: float | None = None, subdivisions: int = 1) -> CellMesh:
        """The mesh of cell size `h` (or the coarsest), with each edge cut in `subdivisions`."""

    @abstractmethod
    def cubes(self) -> Blocks:
        """The domain as curved cubes, from which high-order elements are cut."""

    @abstractmethod
    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        """About how many nodes that mesh has, without building it."""

    @abstractmethod
    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        """Points inside the domain, about `resolution` across it, and their positive weights."""

    @abstractmethod
    def nearest(self, points: Array) -> Array:
        """The closest point of the domain to each point. Convex domains only."""

    @abstractmethod
    def depth(self, points: Array) -> Array:
        """The distance to the walls inside, and a negative number outside. Convex only."""

    @abstractmethod
    def shrink_factor(self, margin: float) -> float:
        """The largest λ with `scaled(λ)` + B(0, margin) inside the domain. Convex only."""

    @abstractmethod
    def scaled(self, factor: float) -> "Domain":
        """The domain scaled about its centroid, along the axes that have walls."""

    @abstractmethod
    def dilated(self, radius: float) -> "Domain":
        """The points within `radius` of the domain. Convex domains only."""

    def contains(self, points: Array) -> np.ndarray:
        return self.depth(points) >= -1e-12 * np.abs(self.bounds).max()

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        """Independent uniform points."""
        points = np.empty((0, self.dim))
        while len(points) < count:
            trial = self.bounds[:, 0] + self.extents * generator.random((count, self.dim))
            points = np.concatenate([points, trial[self.contains(trial)]])
        return points[:count]

    def integrate(self, function: Callable[[Array], Array]) -> Array:
        """The integral along the last axis of `function(points)`, refined until it settles."""
        resolution = {1: 256, 2: 32, 3: 16}.get(self.dim, 4)
        previous, size = np.array(np.inf), 0
        while True:
            points, weights = self.quadrature(resolution)
            resolution *= 2
            if len(points) == size:  # a fine mesh gives the same rule until it must subdivide
                continue
            values, size = function(points), len(points)
            integral = values @ weights
            settled = np.abs(integral - previous) < 1e-9 * (np.abs(values) @ weights)
            if settled.all() or size * 2**self.dim > _MAX_QUADRATURE_POINTS:
                return integral
            previous = integral
