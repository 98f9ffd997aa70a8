"""The cells that mesh files hold: their reference shapes and their shape functions."""

import itertools
from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError


@dataclass(frozen=True, eq=False)
class Shape:
    name: str
    corners: Array  # in the order of Gmsh and VTK
    faces: list[list[int]]  # the corners around each face, for shapes that must be split

    @property
    def dim(self) -> int:
        return self.corners.shape[1]


def _shape(name: str, corners: str, faces: str = "") -> Shape:
    return Shape(name, np.array(digit_groups(corners), float), digit_groups(faces))


def digit_groups(text: str) -> list[list[int]]:
    return [list(map(int, group)) for group in text.split()]


SHAPES = {
    shape.name: shape
    for shape in [
        _shape("line", "0 1"),
        _shape("triangle", "00 10 01"),
        _shape("quad", "00 10 11 01", "01 12 23 30"),
        _shape("tetra", "000 100 010 001"),
        _shape("hexahedron", "000 100 110 010 001 101 111 011", "0123 4567 0154 1265 2376 3047"),
        _shape("wedge", "000 100 010 001 101 011", "012 345 0143 1254 2035"),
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
        powers = _powers(self.shape, self.order, len(self.places))
        at_nodes, at_places = (_monomials(self.shape, powers, at) for at in (self.places, places))
        return np.linalg.solve(at_nodes.T, at_places.T).T


def _powers(shape: Shape, order: int, count: int) -> Indices:
    """The exponents that span the cell's maps: the full set, or that of nodes on edges only."""
    powers = np.array(list(itertools.product(range(order + 1), repeat=shape.dim)))
    if shape.name == "pyramid":
        powers = powers[powers[:, :2].max(axis=1) + powers[:, 2] <= order]
        on_edges = powers[:, :2].min(axis=1) <= 1
    elif shape.name == "wedge":
        powers = powers[powers[:, :2].sum(axis=1) <= order]
        on_edges = (powers[:, :2].sum(axis=1) <= 1) | (powers[:, 2] <= 1)
    else:
        powers = powers if shape.faces else powers[powers.sum(axis=1) <= order]
        on_edges = (powers > 1).sum(axis=1) <= 1
    if len(powers) == count:
        return powers
    if shape.faces and on_edges.sum() == count:
        return powers[on_edges]
    raise InputError(
        f"{shape.name} cells with {count} nodes are not supported; "
        "save complete ones (Mesh.SecondOrderIncomplete = 0 in Gmsh)"
    )


def _monomials(shape: Shape, powers: Indices, places: Array) -> Array:
    from scipy.special import eval_legendre

    factors: Array | float = 1.0
    if shape.name == "pyramid":  # Bergot's rational functions
        width = 1 - places[:, 2:]
        places = np.hstack([places[:, :2] / width.clip(1e-12), places[:, 2:]])
        factors = width ** powers[:, :2].max(axis=1)
    return factors * eval_legendre(powers, 2 * places[:, None] - 1).prod(axis=2)
