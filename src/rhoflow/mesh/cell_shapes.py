"""The cells that mesh files hold: their reference shapes and their shape functions."""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices


@dataclass(frozen=True, eq=False)
class Shape:
    name: str  # meshio's
    basix_name: str
    corners: Array  # in the order of Gmsh and VTK
    faces: list[list[int]]  # the corners around each face, for shapes that must be split

    @property
    def dim(self) -> int:
        return self.corners.shape[1]


def _shape(names: str, corners: str, faces: str = "") -> Shape:
    name, _, basix_name = names.partition(" ")
    return Shape(
        name, basix_name or name, np.array(digit_groups(corners), float), digit_groups(faces)
    )


def digit_groups(text: str) -> list[list[int]]:
    return [list(map(int, group)) for group in text.split()]


SHAPES = {
    shape.name: shape
    for shape in [
        _shape("line interval", "0 1"),
        _shape("triangle", "00 10 01"),
        _shape("quad quadrilateral", "00 10 11 01", "01 12 23 30"),
        _shape("tetra tetrahedron", "000 100 010 001"),
        _shape("hexahedron", "000 100 110 010 001 101 111 011", "0123 4567 0154 1265 2376 3047"),
        _shape("wedge prism", "000 100 010 001 101 011", "012 345 0143 1254 2035"),
        _shape("pyramid", "000 100 110 010 001", "0123 014 124 234 304"),
    ]
}


@dataclass(frozen=True, eq=False)
class CellBlock:
    """Cells of one kind. Each row of `nodes` starts with the corners, in the shape's order."""

    shape: Shape
    nodes: Indices  # (cells, k)
    places: Array  # (k, d): where each of a cell's nodes lies in the reference shape

    @property
    def corners(self) -> Indices:
        return self.nodes[:, : len(self.shape.corners)]

    @property
    def order(self) -> int:
        """The polynomial degree along an edge."""
        return int((np.abs(self.places[:, 1:]) < 1e-9).all(axis=1).sum()) - 1

    def shape_functions(self, places: Array) -> Array:
        """The weight of each of a cell's nodes at each place in the reference shape."""
        at_nodes, at_places = (self._span(at) for at in (self.places, places))
        return np.linalg.solve(at_nodes.T, at_places.T).T

    def _span(self, places: Array) -> Array:
        """The values of functions that span the cell's maps."""
        import basix

        element = lagrange_element(self.shape.basix_name, self.order)
        places = np.ascontiguousarray(places)
        if element.dim == len(self.places):
            return element.tabulate(0, places)[0, :, :, 0]
        # A second-order cell with nodes on its edges only is a product of intervals and triangles,
        # and is quadratic on just one of them at a time.
        interval, triangle = np.array([0, 0, 1]), np.array([0, 0, 0, 1, 1, 1])  # 1: quadratic
        factors = (
            [triangle, interval] if self.shape.name == "wedge" else [interval] * self.shape.dim
        )
        is_kept = reduce(np.add.outer, factors).ravel() <= 1
        legendre = basix.PolynomialType.legendre
        return basix.tabulate_polynomials(legendre, element.cell_type, 2, places)[is_kept].T


@cache
def lagrange_element(cell: str, degree: int, variant: int | None = None) -> Any:
    """Basix's element on the cell of that name, with equally spaced nodes by default."""
    import basix  # boxes and balls do without it

    spacing = basix.LagrangeVariant(variant or basix.LagrangeVariant.equispaced)
    return basix.create_element(basix.ElementFamily.P, basix.CellType[cell], degree, spacing)
