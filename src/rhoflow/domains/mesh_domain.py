"""Domains given by a mesh."""

import hashlib
import math
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rhoflow.core.checks import Array, whole_number
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.domains.dilation import Dilation
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh.blocks import Blocks, simplex_blocks
from rhoflow.mesh.cell_shapes import CellBlock
from rhoflow.mesh.curved import CurvedMesh, lagrange_nodes
from rhoflow.mesh.meshes import SimplexMesh
from rhoflow.mesh.periods import Periods
from rhoflow.mesh.plates import plate_blocks
from rhoflow.mesh.readers.dolfinx_objects import is_dolfinx
from rhoflow.mesh.seams import check_seams
from rhoflow.mesh.simplices import signed_volumes
from rhoflow.mesh.splitting import Splitting
from rhoflow.mesh.validation import check_cells, flat_coordinates, refuse_cells

if TYPE_CHECKING:
    from rhoflow.mesh.outline import Outline

MAX_REFINE = 30
_MAX_JACOBIAN_DEGREE = 18  # beyond it, equally spaced nodes lose the measure to round-off


class Mesh(Domain):
    """The domain that the cells of a mesh cover, in 1, 2 or 3 dimensions.

    Parts whose cells match where they touch are joined. Parts that touch or overlap in any other
    way are refused, with the place. docs/meshes.md lists the formats and their limits. Opposite
    sides that Gmsh marked periodic are joined, and `periodic` says along which axes.

    Parameters
    ----------
    source : path or DOLFINx mesh
        A Gmsh mesh (.msh) or script (.geo), an .xdmf file, or another file that meshio reads,
        such as .vtu or .vtk. Given a DOLFINx mesh, every rank must make the call.
    refine : int, default 0
        How many times to halve every edge.
    trust : bool, default False
        Whether a .geo script may run unconfined, free to run programs and write files.

    Returns
    -------
    Mesh
        A domain, with `dim`, `bounds`, `measure`, `centroid` and `is_convex`. Its `nodes` holds
        every node of the source, in the order that a table of nodal values follows.

    Examples
    --------
    >>> import meshio
    >>> corners = [[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0]]
    >>> meshio.write("plate.vtu", meshio.Mesh(corners, {"quad": [[0, 1, 2, 3]]}))
    >>> plate = rf.Mesh("plate.vtu", refine=2)
    >>> plate.dim, plate.measure, plate.is_convex
    (2, 2.0, True)
    """

    has_own_mesh = True

    def __init__(self, source: Any, refine: int = 0, *, trust: bool = False) -> None:
        # Imported here, so that boxes and balls start faster.
        from rhoflow.mesh.contacts import Walls
        from rhoflow.mesh.readers.sources import read_mesh

        self.refine = whole_number("refine", refine)
        if self.refine > MAX_REFINE:
            raise InputError(f"refine must be at most {MAX_REFINE}, not {refine}")
        is_path = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_path else f"<{type(source).__name__} object>"
        with prefixing_input_errors(f"mesh {self.name}"):
            points, blocks, periodic = read_mesh(source, trust is True)
            self.nodes = flat_coordinates(points, blocks)
            self._split(blocks)
            is_as_a_run_used_it = self.name.endswith(".npz")  # its results must keep opening
            if not is_as_a_run_used_it:
                walls = Walls(self.nodes, self.splitting.simplices)
                if joined := walls.join(blocks):
                    self._split(joined)
                    walls = walls.remaining(self.splitting.simplices)
                walls.refuse_contacts()
            self._adopt(_curved_mesh(self.nodes, self.splitting))
            if periodic:
                self.periods = Periods.of(self.bounds, np.isin(range(self.dim), periodic))
                check_seams(self._subdivided(1))

    def _split(self, blocks: list[CellBlock]) -> None:
        self.blocks, self.splitting = blocks, Splitting(self.nodes, blocks)
        self._facet_count = check_cells(self.nodes, self.splitting.simplices)

    def _adopt(self, geometry: CurvedMesh) -> None:
        self._geometry = geometry
        self.measure, self.centroid = float(geometry.volumes.sum()), geometry.centroid()
        self.bounds = geometry.bounds()

    def __repr__(self) -> str:
        return f"Mesh({self.name!r}, refine={self.refine})"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the nodes, the cells, their curvature and `refine`."""
        geometry, digest = self._geometry, hashlib.sha256(bytes([self.refine]))
        for array in (geometry.points, geometry.cells, geometry.bent):
            digest.update(array.tobytes())
        digest.update(self.nodes.tobytes() + np.flatnonzero(self.periodic).tobytes())
        return digest.hexdigest()

    @cached_property
    def _cell_size(self) -> float:
        return self._geometry.subdivided(1).cell_size

    def _count_parts(self, h: float | None, subdivisions: int) -> int:
        parts = 2**self.refine
        if h is not None:
            parts *= math.ceil(min(self._cell_size / (parts * h) * (1 - 1e-9), 1e30))
        return parts * subdivisions

    def _subdivided(self, parts: int) -> SimplexMesh:
        mesh = self._geometry.subdivided(parts)
        mesh.periods = self.periods
        return mesh

    def mesh(self, h: float | None = None, subdivisions: int = 1) -> SimplexMesh:
        geometry, parts = self._geometry, self._count_parts(h, subdivisions)
        mesh = self._subdivided(parts)
        if parts > 1 and len(geometry.bent):
            cells = mesh.cells.reshape(len(geometry.cells), -1, self.dim + 1)[geometry.bent]
            straight = geometry.straight_child_signs(parts)
            signs = np.sign(signed_volumes(mesh.points[cells.reshape(-1, self.dim + 1)]))
            with prefixing_input_errors(f"mesh {self.name}"):
                fault = f"cutting each edge in {parts} tangles its strongly curved cells"
                refuse_cells(signs != straight, mesh.points, cells.reshape(len(signs), -1), fault)
        return mesh

    def cubes(self) -> Blocks:
        geometry = self._geometry
        if not self.periods and (prisms := plate_blocks(geometry)):
            return prisms
        blocks = simplex_blocks(geometry.points, geometry.cells, geometry.place)
        if not self.periods:
            return blocks
        return blocks.joined(
            self.periods, self._subdivided(1).originals(np.arange(len(geometry.points)))
        )

    def count_nodes(self, h: float | None = None, subdivisions: int = 1) -> float:
        vertices, cells = len(self._geometry.points), len(self._geometry.cells)
        edges = vertices + self._facet_count - cells - 1  # Euler's formula, in 3D
        faces = [vertices, *[edges, self._facet_count][3 - self.dim :], cells]
        inner = self._count_parts(h, subdivisions) - 1
        return float(sum(count * math.comb(inner, k) for k, count in enumerate(faces)))

    def quadrature(self, resolution: int) -> tuple[Array, Array]:
        shares = self._geometry.volumes / self.measure
        least = 2 if len(shares) * 2**self.dim <= 2_000_000 else 1
        counts = np.ceil(resolution * shares ** (1 / self.dim) - 1e-9).clip(least).astype(int)
        rules = [self._geometry.rule(np.flatnonzero(counts == n), n) for n in np.unique(counts)]
        points, weights = zip(*rules, strict=True)
        return np.concatenate(points), np.concatenate(weights)

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        return self._geometry.sample(generator, count)

    def scaled(self, factor: float) -> "Mesh":
        scaled = Mesh.__new__(Mesh)
        scaled.name, scaled.refine = self.name, self.refine
        scaled.splitting, scaled._facet_count = self.splitting, self._facet_count
        scaled.nodes = self.centroid + factor * (self.nodes - self.centroid)
        scaled._adopt(self._geometry.scaled(self.centroid, factor))
        return scaled

    def dilated(self, radius: float) -> Dilation:
        return Dilation(self, radius)

    @cached_property
    def _outline(self) -> "Outline":
        from rhoflow.mesh.outline import Outline

        return Outline(self._geometry)

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return not self.periods and self._outline.is_convex

    @property
    def halfspaces(self) -> tuple[Array, Array]:
        """Unit normals (k, d) and offsets (k,), with `normals @ x <= offsets` inside."""
        if not self.is_convex:
            raise InputError(f"mesh {self.name}: it is not convex")
        return self._outline.hull.normals, self._outline.hull.offsets

    def contains(self, points: Array) -> np.ndarray:
        return self._outline.contains(self.periods.wrap(points))

    def nearest(self, points: Array) -> Array:
        return self._outline.hull.nearest(self.periods.wrap(points))

    def depth(self, points: Array) -> Array:
        return self._outline.hull.depth(self.periods.wrap(points))

    def shrink_factor(self, margin: float) -> float:
        return 1 - margin / float(self.depth(self.centroid[None])[0])


def _curved_mesh(nodes: Array, splitting: Splitting) -> CurvedMesh:
    is_vertex = np.zeros(len(nodes), bool)
    is_vertex[splitting.simplices] = True
    points, cells = nodes[is_vertex], (is_vertex.cumsum() - 1)[splitting.simplices]
    degree, dim = splitting.face_degree(nodes), nodes.shape[1]
    if degree == 1:
        return CurvedMesh(points, cells)
    if dim * (degree - 1) > _MAX_JACOBIAN_DEGREE:
        raise InputError(f"its cells have order {splitting.order}, which is too high")
    controls = splitting.interpolate(nodes, lagrange_nodes(dim, degree))
    geometry = CurvedMesh(points, cells, degree, controls)
    fault = "it has tangled curved cells (Mesh.HighOrderOptimize = 2 in Gmsh may mend them)"
    refuse_cells(geometry.stretches.min(axis=1) < -1e-9, points, cells[geometry.bent], fault)
    return geometry


def as_domain(source: Any) -> Domain:
    """A domain as it is, and a bare DOLFINx mesh as a `Mesh`."""
    if is_dolfinx(source, "mesh", "Mesh"):
        return Mesh(source)
    if not isinstance(source, Domain):
        raise InputError(f"the domain must be a Box, a Ball or a Mesh, not {source!r}")
    return source
