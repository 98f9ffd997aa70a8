"""Densities on meshes, and clouds of points."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, as_points, finite_array, number
from rhoflow.core.messages import format_point, prefixing_input_errors
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.domains.size import BYTES_PER_NODE, require_mesh_fits
from rhoflow.errors import InputError
from rhoflow.fields.columns import cloud_columns
from rhoflow.fields.field import Field, as_field
from rhoflow.fields.tables import as_table, has_names
from rhoflow.fields.unseen import Unseen, in_grid, in_scatter
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.pieces import LinearPieces, linear_pieces
from rhoflow.mesh.simplices import simplex_volumes
from rhoflow.mesh.spectral import CurvedElements, SpectralMesh

_WALL_ERROR = 1e-3  # of the widest element: how far a curved wall may lie beyond its polynomial
_DEFAULT_MESH_BYTES = 1.6e9  # at most, in a solve on the mesh that a table or an image is given
# By dimension: what linear pieces may leave out, in spreads, and about how many there may be.
_PIECES = {1: (1e-11, 10_000), 2: (1e-5, 20_000), 3: (3e-4, 50_000)}


class Density:
    """A non-negative function on a domain, given by its `values` at the `points` of a `mesh`.

    Call it with (n, d) points for its values there. One that you make is linear between its nodes.
    One from `Solution.density` may be a polynomial of high degree in each element.

    Parameters
    ----------
    domain
        A `Box`, a `Ball` or a `Mesh`.
    density
        A number, a formula, a callable, a table, an image or another `Density`.
    h
        The width of the cells. By default a `Mesh` keeps its own. A box or a ball gets 2,048, 128
        or 24 across in 1D, 2D or 3D, or more if a table or an image has finer detail.

    Examples
    --------
    >>> density = rf.Density(rf.Box([(0, 1), (0, 1)]), "2 + x", h=0.1)
    >>> round(density.mass, 9), density([[0.25, 0.5], [7, 7]]).round(9).tolist()
    (2.5, [2.25, 0.0])
    """

    is_result = False  # whether a solver made it
    inherited_error = 0.0  # in W₂, from the earlier run that it was started from
    errors: dict[str, float] = {}  # noqa: RUF012  what that solver estimated, by column of its diagnostics
    error_per_gap: float | None = None  # its estimated error, over its distance from `coarser`
    _find_coarser: "Callable[[], Density] | None" = None

    def __init__(self, domain: Domain, density: Any, h: float | None = None) -> None:
        domain = as_domain(domain)
        field = as_field(density, domain, "density", is_density=True)
        if h is not None:
            h = number("h", h, above=0)
        elif not domain.has_own_mesh:
            h = _cell_size_for(field, domain)
        require_mesh_fits(domain, h)
        self.mesh = domain.mesh(h)
        self.values = field(self.mesh.points)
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

    @property
    def nodal_masses(self) -> Array:
        """Each node's share of the mass, after any lifting."""
        if not isinstance(self.mesh, SpectralMesh):
            return self.mesh.nodal_volumes * self.values
        masses = self.mesh.element_weights * self.polynomials
        return np.bincount(self.mesh.elements.ravel(), masses.ravel()).astype(float)

    def _evaluate(self, points: Array, reach: float) -> Array:
        if isinstance(self.mesh, SpectralMesh):
            slack = min(self.mesh.wall_error, max(reach, _WALL_ERROR) * self.mesh.cell_size)
            elements, places, outside = self.mesh.find(points, slack)
            values = self.mesh.evaluate(self.polynomials, elements, places)
            (beyond,) = np.nonzero(outside)
            if len(beyond):  # by length, since an element on a wall may be very thin
                feet = self.mesh.place(elements[beyond], places[beyond])
                misses = self.mesh.periods.shortest(points[beyond] - feet)
                values[beyond] *= np.linalg.norm(misses, axis=1) <= slack
            return values.clip(0, self.mesh.ceiling)
        nodes, weights, outside = self.mesh.locate(points)
        values = (self.values[nodes] * weights).sum(axis=1).clip(max=self.mesh.ceiling)
        return np.where(outside <= reach, values, 0)

    def as_evaluator(self, domain: Domain, name: str) -> Callable[[Array], Array]:
        """This density as data for another run, whose mesh may cut a curved wall elsewhere."""
        if domain.dim != self.dim:
            raise InputError(f"{name} is {self.dim}D, but the domain is {domain.dim}D")
        return lambda points: self._evaluate(points, reach=0.25)

    def as_unseen(self, domain: Domain) -> Unseen:
        if isinstance(self.mesh, GridMesh):
            return in_grid(self.mesh.axes, self.values)
        return in_scatter(self.points, self.values)

    def plot(self, ax: Any = None, *, plane: Any = "z", **style: Any) -> Any:
        """Draw on Matplotlib axes, new ones by default, and return them.

        In 3D, `plane` is an axis to slice across, or a pair such as ("z", 0.5).
        """
        from rhoflow.plotting.densities import plot_density

        return plot_density(self, ax, plane, style)

    def pieces(self) -> tuple[Array, Array]:
        """The density as linear pieces: (n, d + 1, d) vertices and (n, d + 1) values.

        For a density of high order, each has the mass and the mean of the part that it stands for.
        """
        return self.linear_pieces()[:2]

    def linear_pieces(self, detail: int = 0) -> LinearPieces:
        """`pieces`, and what they leave out. Each step of `detail` asks for ten times less."""
        mesh = self.mesh
        if not isinstance(mesh, SpectralMesh):
            return LinearPieces(self.points[mesh.simplices], mesh.simplex_values(self.values), 0.0)
        if detail not in self._linear_pieces:
            accuracy, most = _PIECES[self.dim]
            accuracy *= max(self.spread, 1e-9 * mesh.cell_size) / 10**detail
            self._linear_pieces[detail] = linear_pieces(
                mesh, self.polynomials, accuracy, most * 4**detail
            )
        return self._linear_pieces[detail]

    @cached_property
    def _linear_pieces(self) -> dict[int, LinearPieces]:
        return {}

    @property
    def spread(self) -> float:
        """The root-mean-square distance of the mass from its mean."""
        shares, offsets = self.nodal_masses, self.points - self.points[0]
        shares = shares / shares.sum()
        return float(shares @ (self.mesh.periods.offsets(offsets, shares) ** 2).sum(axis=1)) ** 0.5

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        """(count, d) independent draws from `pieces`, bent back where the elements are curved."""
        vertices, values, _, homes = self.linear_pieces()
        masses = (simplex_volumes(vertices)[:, None] * values).ravel()
        # A linear density is a mixture of its vertices' hats, and a hat is Dirichlet(2, 1, ..., 1).
        drawn = generator.choice(len(masses), count, p=masses / masses.sum())
        simplex, vertex = np.divmod(drawn, self.dim + 1)
        shares = generator.standard_gamma(1.0 + np.eye(self.dim + 1)[vertex])
        shares /= shares.sum(axis=1, keepdims=True)
        if not (homes and isinstance(self.mesh, CurvedElements)):
            return np.einsum("nk,nkd->nd", shares, vertices[simplex])
        places = np.einsum("nk,nkd->nd", shares, homes[1][simplex])
        return self.mesh.place(homes[0][simplex], places)


def _cell_size_for(field: Field, domain: Domain) -> float:
    if field.spacing is None or domain.dim not in BYTES_PER_NODE:
        return domain.default_cell_size
    most_nodes = _DEFAULT_MESH_BYTES / BYTES_PER_NODE[domain.dim]
    finest = (domain.extents.prod() / most_nodes) ** (1 / domain.dim)
    return float(min(domain.default_cell_size, max(field.spacing.min(), finest)))


class Cloud:
    """Points with weights, which are scaled to sum to 1. They are its `points` and `weights`.

    Parameters
    ----------
    points
        An (N, d) array, or a flat one in 1D. Or a data frame, whose headings say which columns are
        coordinates, and which holds weights.
    weights
        N numbers, none negative. By default they are the frame's, or else equal.

    Examples
    --------
    >>> rf.Cloud([[0, 0], [1, 2]], weights=[3, 1]).weights
    array([0.75, 0.25])
    """

    def __init__(self, points: Any, weights: Any = None) -> None:
        if has_names(points):
            with prefixing_input_errors("the cloud"):
                columns = cloud_columns(as_table(points))
                if columns.values is not None and weights is not None:
                    raise InputError("it has a column of weights, so give no other weights")
            points, weights = columns.points, columns.values if weights is None else weights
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
