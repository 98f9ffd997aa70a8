"""The initial density on a mesh."""

from functools import cache

import numpy as np

from rhoflow.errors import InputError
from rhoflow.fem.space import Space
from rhoflow.model.checks import Array
from rhoflow.model.fields import Field
from rhoflow.model.flow import Start
from rhoflow.model.quadrature import interval_rule, product_rule, simplex_rule
from rhoflow.parallel import together

_POINTS_AT_ONCE = 500_000
_POINTS_ACROSS_JUMP = {1: 2048, 2: 40, 3: 8}  # per axis, in a cell that a jump crosses


def initial_density(start: Start, space: Space) -> Array:
    """Collective. Nodal values, which keep a Gibbs state exact, scaled to the density's integral.

    Nodal values would misplace a jump by half a cell, so a density with one is averaged instead.
    """
    loads, has_jump = np.empty(space.cells.shape), False
    with together(space.comm):
        values = start.density(space.points)
        at_corners = start.density(space.cell_points)
        for chunk in space.cell_chunks(_POINTS_AT_ONCE // 8):
            vertices = space.cell_points[space.cells[chunk]]
            loads[chunk] = _cell_loads(start.density, vertices, 2)
            is_cut = _find_jumps(start.density, vertices, at_corners[space.cells[chunk]])
            if is_cut.any():
                has_jump = True
                fine = _POINTS_ACROSS_JUMP[space.dim]
                loads[chunk][is_cut] = _cell_loads(start.density, vertices[is_cut], fine)
    masses, volumes = (
        space.assemble(loads * space.cell_volumes[:, None]),
        space.volumes[: space.owned],
    )
    if space.sum(has_jump) or not space.sum(values.any()):
        values = space.extend(masses / volumes)
    integral, interpolated = space.sum(np.array([masses.sum(), volumes @ values[: space.owned]]))
    if not interpolated > 0:
        raise InputError("initial density has zero mass: it vanishes all over the mesh")
    return values * ((start.mass or integral or interpolated) / interpolated)


@cache
def _cell_rule(dim: int, corners: int, count: int) -> tuple[Array, Array]:
    """The basis functions at a cell's quadrature points, and weights that sum to 1."""
    if corners < 2**dim:
        return simplex_rule(dim, count)
    points, weights = product_rule([interval_rule(0, 1, count, order=2)] * dim)
    is_far = (np.arange(corners)[:, None] >> np.arange(dim)) & 1
    return np.where(is_far, points[:, None], 1 - points[:, None]).prod(axis=2), weights


def _cell_loads(density: Field, vertices: Array, count: int) -> Array:
    """The mean over each cell of the density times each corner's basis function."""
    _, corners, dim = vertices.shape
    basis, weights = _cell_rule(dim, corners, count)
    loads = []
    for part in np.array_split(vertices, 1 + len(vertices) * len(weights) // _POINTS_AT_ONCE):
        points = (part.transpose(2, 0, 1) @ basis.T).reshape(dim, -1).T
        loads.append(density(points).reshape(-1, len(weights)) @ (weights[:, None] * basis))
    return np.concatenate(loads)


def _find_jumps(density: Field, vertices: Array, values: Array) -> np.ndarray:
    """Whether a rise between each cell's lowest and highest corners survives bisection."""
    cells = np.arange(len(values))
    lowest, highest = values.argmin(axis=1), values.argmax(axis=1)
    low, high = vertices[cells, lowest], vertices[cells, highest]
    bottom, top = values[cells, lowest], values[cells, highest]
    for _ in range(24):
        middle = (low + high) / 2
        value, rise = density(middle), top - bottom
        is_below = value - bottom > top - value
        low, high = np.where(is_below[:, None], [low, middle], [middle, high])
        bottom, top = np.where(is_below, [bottom, value], [value, top])
        kept = (top - bottom > 0.75 * rise) & (rise > 1e-6 * top) & (top > 1e-200)
        cells, low, high, bottom, top = (each[kept] for each in (cells, low, high, bottom, top))
        if not len(cells):
            break
    return np.isin(np.arange(len(values)), cells)
