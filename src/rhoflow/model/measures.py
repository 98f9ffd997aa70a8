"""Densities on meshes, and clouds of points."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, as_points, finite_array, number
from rhoflow.core.messages import format_point
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.domains.size import require_mesh_fits
from rhoflow.errors import InputError
from rhoflow.fields.field import as_field
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.spectral import SpectralMesh

_WALL_ERROR = 1e-3  # of an element's width: how far a curved wall may lie beyond its polynomial


class Density:
    """A non-negative function given by its `values` at the nodes of a `mesh`.

    `Density(domain, "2 + x", h=0.02)` interpolates a formula, a callable or a table.
    """

    is_result = False  # whether a solver made it
    errors: dict[str, float] = {}  # noqa: RUF012  what that solver estimated, by column of its diagnostics
    error_per_gap: float | None = None  # its estimated error, over its distance from `coarser`
    _find_coarser: "Callable[[], Density] | None" = None

    def __init__(self, domain: Domain, density: Any, h: float | None = None) -> None:
        domain = as_domain(domain)
        if h is not None:
            h = number("h", h, above=0)
        elif not domain.has_own_mesh:
            h = domain.default_cell_size
        require_mesh_fits(domain, h)
        self.mesh = domain.mesh(h)
        self.values = as_field(density, domain, "density", is_density=True)(self.mesh.points)
        if not self.values.any():
            raise InputError("density has zero mass: it vanishes at every node of the mesh")

    @classmethod
    def on_mesh(
        cls,
        mesh: CellMesh,
        values: Array,
        errors: dict[str, float] | None = None,
        find_coarser: "Callable[[], Density] | None" = None,
        error_per_gap: float | None = None,
    ) -> "Density":
        """A solver's result."""
        density = cls.__new__(cls)
        density.mesh, density.values, density.is_result = mesh, values, True
        density.errors = errors or {}
        density._find_coarser, density.error_per_gap = find_coarser, error_per_gap
        return density

    @cached_property
    def coarser(self) -> "Density | None":
        """The result on the mesh before, if its error was estimated against one. Not collective."""
        return self._find_coarser() if self._find_coarser else None

    def __repr__(self) -> str:
        return f"<Density: {self.dim}D, {len(self.values):,} nodes, mass {self.mass:.6g}>"

    @property
    def dim(self) -> int:
        return self.mesh.dim

    @property
    def points(self) -> Array:
        return self.mesh.points

    @property
    def mass(self) -> float:
        return float(self.mesh.nodal_volumes @ self.values)

    def __call__(self, points: Any) -> Array:
        """The values at (n, d) points: 0 outside the mesh."""
        return self._evaluate(as_points("points", points, self.dim), reach=1e-9)

    @cached_property
    def polynomials(self) -> Array:
        """On a mesh of high order: the values at each element's nodes, of a polynomial that is
        nowhere negative."""
        assert isinstance(self.mesh, SpectralMesh)
        return self.mesh.polynomials(self.values)

    def _evaluate(self, points: Array, reach: float) -> Array:
        if isinstance(self.mesh, SpectralMesh):
            elements, places, outside = self.mesh.find(points)
            values = self.mesh.evaluate(self.polynomials, elements, places)
            return np.where(
                outside <= max(reach, _WALL_ERROR * (not isinstance(self.mesh, GridMesh))),
                values.clip(0),
                0,
            )
        nodes, weights, outside = self.mesh.locate(points)
        return np.where(outside <= reach, (self.values[nodes] * weights).sum(axis=1), 0)

    def as_evaluator(self, domain: Domain, name: str) -> Callable[[Array], Array]:
        """This density as data for another run, whose mesh may cut a curved wall elsewhere."""
        if domain.dim != self.dim:
            raise InputError(f"{name} is {self.dim}D, but the domain is {domain.dim}D")
        return lambda points: self._evaluate(points, reach=0.25)

    def plot(self, ax: Any = None, *, plane: Any = "z", **style: Any) -> Any:
        """Draw on Matplotlib axes, new ones by default, and return them.

        In 3D, `plane` is an axis to slice across, or a pair such as ("z", 0.5).
        """
        from rhoflow.plotting.densities import plot_density

        return plot_density(self, ax, plane, style)

    def pieces(self) -> tuple[Array, Array]:
        """The density as linear pieces: (n, d + 1, d) vertices and (n, d + 1) values."""
        return self.points[self.mesh.simplices], self.mesh.simplex_values(self.values)

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        """Independent draws, exactly from `pieces`."""
        mesh = self.mesh
        simplices = mesh.simplices
        volumes = np.repeat(mesh.volumes, len(simplices) // len(mesh.cells))
        values = self.values[simplices] if simplices is mesh.cells else self.pieces()[1]
        masses = (volumes[:, None] * values).ravel()
        # A linear density is a mixture of its vertices' hats, and a hat is Dirichlet(2, 1, ..., 1).
        drawn = generator.choice(len(masses), count, p=masses / masses.sum())
        simplex, vertex = np.divmod(drawn, self.dim + 1)
        shares = generator.standard_gamma(1.0 + np.eye(self.dim + 1)[vertex])
        shares /= shares.sum(axis=1, keepdims=True)
        return np.einsum("nk,nkd->nd", shares, self.points[simplices[simplex]])


class Cloud:
    """(N, d) points with weights, which are equal by default and are scaled to sum to 1."""

    def __init__(self, points: Any, weights: Any = None) -> None:
        self.points = as_points("the cloud", points)
        if not self.points.size:
            raise InputError("the cloud is empty")
        count = len(self.points)
        weights = np.ones(count) if weights is None else finite_array("weights", weights)
        if weights.shape != (count,):
            raise InputError(f"weights has shape {weights.shape}, but there are {count} points")
        if weights.min() < 0:
            raise InputError(f"weights has a negative weight, at index {weights.argmin()}")
        if not weights.any():
            raise InputError("weights are all zero")
        self.weights = weights / weights.sum()

    def __repr__(self) -> str:
        return f"<Cloud: {len(self.points):,} points in {self.dim}D>"

    def require_inside(self, *domains: Domain) -> None:
        """For a start: each point must lie in one of these."""
        if self.dim != domains[0].dim:
            raise InputError(f"the start is {self.dim}D, but the domain is {domains[0].dim}D")
        outside = np.ones(len(self.points), bool)
        for domain in domains:
            outside &= ~domain.contains(self.points)
            if domain.is_convex:  # rounding in a file may carry a point on the wall just past it
                outside &= domain.depth(self.points) < -1e-6 * domain.extents.min()
        if outside.any():
            raise InputError(
                f"the start has {outside.sum():,} point(s) outside the domain, the first at "
                f"{format_point(self.points[outside.argmax()])}"
            )

    @property
    def dim(self) -> int:
        return self.points.shape[1]
