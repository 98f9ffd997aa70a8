"""Distances between two densities that need no transport plan, and stay sharp as they near 0."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial import legendre

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule, simplex_rule
from rhoflow.errors import InputError
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import GridMesh
from rhoflow.mesh.spectral import SpectralMesh
from rhoflow.model.measures import Density

_POTENTIAL_DEGREE = {1: 8, 2: 5, 3: 3}  # by dimension
_LEAST_POINTS = {1: 50_000, 2: 100_000, 3: 100_000}
_POINTS_AT_ONCE = 50_000


def l1(a: Density, b: Density) -> float:
    """The L¹ distance ∫|a − b| between two densities, which may have different meshes and domains.

    Neither is scaled, and each is 0 outside its own domain.

    Parameters
    ----------
    a, b
        Each is a `Density`.

    Returns
    -------
    float
        The integral, by Gauss's rule. Where a − b changes sign or jumps inside the elements, it has
        about three correct digits.

    Examples
    --------
    >>> line = rf.Box([(0, 1)])
    >>> round(rf.l1(rf.Density(line, "2*x"), rf.Density(line, 1)), 6)
    0.5
    """
    for name, side in ("a", a), ("b", b):
        if not isinstance(side, Density):
            raise InputError(f"{name} must be a Density, not {type(side).__name__}; use rf.Density")
    if a.dim != b.dim:
        raise InputError(f"the two densities have unequal dimensions, {a.dim} and {b.dim}")
    # Each one's excess is summed on its own mesh, which resolves its peaks and covers its domain.
    return math.fsum(
        weights @ (values - other(points)).clip(0)
        for side, other in ((a, b), (b, a))
        for points, weights, values in _quadrature(side)
    )


def _quadrature(density: Density) -> Iterator[tuple[Array, Array, Array]]:
    """Points, their weights, and the density there, for a few elements at a time."""
    mesh, dim, degree = density.mesh, density.dim, density.mesh.degree
    count = max(degree + 1, math.ceil((_LEAST_POINTS[dim] / len(mesh.elements)) ** (1 / dim)))
    if isinstance(mesh, SpectralMesh):
        values, volumes = density.polynomials, mesh.element_weights
        volumes = volumes / lobatto.tensor(lobatto.lobatto_rule(degree)[1], dim)
    else:
        values = density.values[mesh.elements]
        volumes = np.broadcast_to(mesh.volumes[:, None], values.shape)
    if is_cubes := isinstance(mesh, SpectralMesh | GridMesh):
        places, weights = interval_rule(0, 1, count)
        basis, weights = lobatto.basis(degree, places), lobatto.tensor(weights, dim)
    else:
        basis, weights = simplex_rule(dim, min(count, 32))

    def at_points(nodal: Array) -> Array:
        return lobatto.along([basis] * dim, nodal) if is_cubes else nodal @ basis.T

    size = 1 + _POINTS_AT_ONCE // len(weights)
    for part in (slice(start, start + size) for start in range(0, len(values), size)):
        axes = np.moveaxis(mesh.points[mesh.elements[part]], 2, 0)
        points = np.column_stack([at_points(axis).ravel() for axis in axes])
        yield points, (at_points(volumes[part]) * weights).ravel(), at_points(values[part]).ravel()


def smooth_error(density: Density) -> float:
    """A result's estimated error in W₂, as far as `smooth_gap` sees it, with that of its start."""
    coarser, factor = density.coarser, density.error_per_gap
    own = factor * smooth_gap(coarser, density) if coarser and factor else 0.0
    return own + density.inherited_error


def smooth_gap(a: Density, b: Density) -> float:
    """The part of W₂ between two nearby densities that smooth displacements account for.

    To first order, W₂ is the largest ∫φ (a − b) over potentials with ∫|∇φ|² (a + b)/2 = 1.
    Here φ is a polynomial of low degree, or a wave along a periodic axis,
    so no mesh has to be searched.
    """
    masses = [side.nodal_masses / side.mass for side in (a, b)]
    periods = b.mesh.periods
    centre = periods.mean_from(masses[1] @ b.points, masses[1] @ periods.phases(b.points))
    unit = 2 * max(a.spread, b.spread) or min(a.mesh.cell_size, b.mesh.cell_size)
    degree, axes = _POTENTIAL_DEGREE[a.dim], np.arange(a.dim)
    orders = itertools.product(range(degree + 1), repeat=a.dim)
    powers = np.array([order for order in orders if 0 < sum(order) <= degree])
    to_slopes = legendre.legder(np.eye(degree + 1))
    differences, stiffness = np.zeros(len(powers)), np.zeros((len(powers), len(powers)))
    for sign, side, shares in zip((1, -1), (a, b), masses, strict=True):
        for start in range(0, len(shares), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            table = legendre.legvander((side.points[part] - centre).T / unit, degree)
            rates = table[..., :-1] @ to_slopes
            for k, low, high in periods.spans:  # 1, sin, cos − 1, and so on at twice the rate
                pairs, is_sine = np.divmod(np.arange(degree + 1), 2)
                waves = 2 * np.pi / (high - low) * (pairs + is_sine)
                angles = np.outer(side.points[part, k] - centre[k], waves) - is_sine * np.pi / 2
                table[k] = np.cos(angles) - (1 - is_sine) * (waves > 0)
                rates[k] = -unit * waves * np.sin(angles)
            values, slopes = ([each[k][:, powers[:, k]] for k in axes] for each in (table, rates))
            differences += sign * shares[part] @ math.prod(values)
            for k in range(a.dim):
                gradient = math.prod(values[:k] + values[k + 1 :], start=slopes[k])
                stiffness += gradient.T @ (shares[part, None] * gradient) / 2
    scales = 1 / np.sqrt(stiffness.diagonal() + 1e-300)
    differences *= scales
    inverse = np.linalg.pinv(stiffness * np.outer(scales, scales), 1e-8, hermitian=True)
    return unit * math.sqrt(max(float(differences @ inverse @ differences), 0))
