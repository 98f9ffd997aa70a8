"""A regular lattice over a domain, or over a slice of one, and a mesh's values on it."""

from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import lattice
from rhoflow.errors import InputError
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.simplices import barycentric_gradients
from rhoflow.mesh.spectral import SpectralMesh

Plane = tuple[str, float] | None  # such as ("z", 0.5), and needed only in 3D

_PIXELS = {1: 1200, 2: 400, 3: 240}  # along the longest side
_CHUNK = 500_000  # pairs of a cell and a pixel


def pixel_axes(bounds: Array, plane: Plane) -> list[Array]:
    """Pixels from wall to wall."""
    extents = bounds[:, 1] - bounds[:, 0]
    counts = (_PIXELS[len(bounds)] * extents / extents.max()).clip(80).astype(int)
    axes = [
        np.linspace(low, high, count) for (low, high), count in zip(bounds, counts, strict=True)
    ]
    if plane and len(bounds) == 3:
        across, position = "xyz".index(plane[0]), plane[1]
        low, high = bounds[across]
        if not low <= position <= high:
            raise InputError(f"the plane must lie between {plane[0]} = {low:g} and {high:g}")
        axes[across] = np.array([position])
    return axes


class Pixels:
    """The pixels that lie in a mesh, with their weights: found once, and used for every time."""

    def __init__(self, mesh: CellMesh, axes: list[Array]) -> None:
        self.mesh, self.axes, self.shape = mesh, axes, tuple(map(len, axes))
        self._points = lattice(axes)

    def sample(self, values: Array) -> Array:
        """NaN outside the mesh."""
        mesh, image = self.mesh, np.full(len(self._points), np.nan)
        if isinstance(mesh, SpectralMesh):
            inside, elements, places = self._places
            image[inside] = mesh.evaluate(mesh.polynomials(values), elements, places).clip(0)
        else:
            inside, nodes, weights = self._stencil
            image[inside] = (values[nodes] * weights).sum(axis=1)
        return image.reshape(self.shape)

    @cached_property
    def _places(self) -> tuple[Indices, Indices, Array]:
        assert isinstance(self.mesh, SpectralMesh)
        elements, places, outside = self.mesh.find(self._points, reach=0.0)
        (inside,) = np.nonzero(outside < 1e-9)
        return inside, elements[inside], places[inside]

    @cached_property
    def _stencil(self) -> tuple[Indices, Indices, Array]:
        if isinstance(self.mesh, GridMesh):
            nodes, weights, outside = self.mesh.locate(self._points)
            (inside,) = np.nonzero(outside < 1e-9)
            return inside, nodes[inside], weights[inside]
        # Going from cells to pixels needs no search tree, which is slow to build on a large mesh.
        cells, firsts, counts = self._boxes()
        splits = np.flatnonzero(np.diff(counts.prod(axis=1).cumsum() // _CHUNK)) + 1
        parts = map(self._cover, *(np.split(array, splits) for array in (cells, firsts, counts)))
        inside, nodes, weights = map(np.concatenate, zip(*parts, strict=True))
        return inside, nodes, weights

    def _boxes(self) -> tuple[Indices, Indices, Indices]:
        """The cells whose bounding boxes hold pixels, with each box's first pixel and shape."""
        cells, points = self.mesh.simplices, self.mesh.points
        firsts = lasts = np.empty((len(cells), 0), int)
        order = np.argsort(self.shape)  # a slice's own axis leaves the fewest cells
        for k in order:
            slack = 1e-9 * np.ptp(points[:, k])
            first = np.searchsorted(self.axes[k], points[:, k] - slack)[cells].min(axis=1)
            last = np.searchsorted(self.axes[k], points[:, k] + slack)[cells].max(axis=1)
            kept = last > first
            cells = cells[kept]
            firsts = np.column_stack([firsts[kept], first[kept]])
            lasts = np.column_stack([lasts[kept], last[kept]])
        return cells, firsts[:, order.argsort()], (lasts - firsts)[:, order.argsort()]

    def _cover(
        self, cells: Indices, firsts: Indices, counts: Indices
    ) -> tuple[Indices, Indices, Array]:
        sizes = counts.prod(axis=1)
        owners = np.repeat(np.arange(len(cells)), sizes)
        rest = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
        pixels = np.zeros(len(owners), int)
        for k, length in enumerate(self.shape):
            rest, offsets = np.divmod(rest, counts[owners, k])
            pixels = pixels * length + firsts[owners, k] + offsets
        vertices = self.mesh.points[cells]
        offsets = self._points[pixels] - vertices[owners, 0]
        weights = np.einsum("nd,nkd->nk", offsets, barycentric_gradients(vertices)[owners])
        weights[:, 0] += 1
        inside = weights.min(axis=1) > -1e-8
        return pixels[inside], cells[owners[inside]], weights[inside].clip(0)
