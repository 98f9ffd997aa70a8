"""How far apart the densities of two runs are, on different meshes."""

import itertools
from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled
from rhoflow.core.quadrature import interval_rule
from rhoflow.fem.space.plan import Plan, SpectralPlan
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.periods import Periods

Gap = Callable[[Array, Array], float]  # from nodal values on the coarser mesh and on the finer


def l1_gap(coarse: Plan, fine: Plan) -> Gap:
    """∫|ρ₁ − ρ₂|."""
    if isinstance(coarse, SpectralPlan) and isinstance(fine, SpectralPlan):
        return _spectral_gap(coarse, fine)
    mesh = fine.build()
    nodes, shares, _ = coarse.build().locate(mesh.points)
    return lambda old, new: float(mesh.nodal_volumes @ np.abs((old[nodes] * shares).sum(1) - new))


def sliced_gap(coarse: Plan, fine: Plan) -> Gap:
    """The largest W₁ between the two densities' shadows on an axis or a diagonal, times the mass.

    Each node's mass is spread over a cell's width, or else two meshes would always differ by that.
    Periodic axes are bent into circles first.
    """
    meshes, periods = (coarse.build(), fine.build()), fine.domain.periods
    points = [periods.bent(mesh.points - fine.domain.centroid) for mesh in meshes]
    lines = directions(points[0].shape[1], periods)
    width = max(_spacing(mesh, fine.domain.measure) for mesh in meshes)
    reach = np.linalg.norm(fine.domain.extents) + width
    count = int(2 * reach / width) + 3
    places = [(lines @ each.T + reach) / width for each in points]
    stencils = [
        (at.astype(np.int32) + count * np.arange(len(at))[:, None], (at % 1).astype(np.float32))
        for at in places
    ]

    def gap(*densities: Array) -> float:
        shadows, size = [], count * len(lines)
        for (bins, beyond), mesh, density in zip(stencils, meshes, densities, strict=True):
            masses = np.broadcast_to(mesh.nodal_volumes * density, bins.shape)
            moved = np.bincount(bins.ravel(), (masses * beyond).ravel(), size)
            below = np.bincount(bins.ravel(), masses.ravel(), size).reshape(-1, count).cumsum(1)
            shadows.append(below - moved.reshape(-1, count))
        return float(width * np.abs(shadows[0] - shadows[1]).sum(axis=1).max())

    return gap


def directions(dim: int, periods: Periods) -> Array:
    """Unit vectors along the axes and the diagonals."""
    steps = np.array(list(itertools.product((1, 0, -1), repeat=dim))[: 3**dim // 2])
    steps = steps[np.abs(steps).sum(axis=1) <= (2 if periods else dim)]
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)


def _spacing(mesh: CellMesh, measure: float) -> float:
    return float((measure / mesh.node_count) ** (1 / mesh.dim))


def _spectral_gap(coarse: SpectralPlan, fine: SpectralPlan) -> Gap:
    """By Gauss's rule on the finer elements. Both are cut from the same blocks, so no point has
    to be searched for."""
    count, widths = fine.degree + 1, np.diff(fine.cuts)[:, None]
    places, weights = interval_rule(0, 1, count, order=count)
    targets = (fine.cuts[:-1, None] + widths * places).ravel()
    old, new = _Resampler(coarse, targets), _Resampler(fine, targets)
    nodal = lobatto.tensor(lobatto.lobatto_rule(fine.degree)[1], fine.domain.dim)
    volumes = new(fine.build().element_weights / nodal, np.tile(weights, len(widths)))

    def gap(before: Array, after: Array) -> float:
        difference = old(coarse.build().polynomials(before)) - new(fine.build().polynomials(after))
        return float(volumes @ np.abs(difference))

    return gap


class _Resampler:
    """Values on each block's lattice of `targets`, which are places among the cuts."""

    def __init__(self, plan: SpectralPlan, targets: Array) -> None:
        cuts, blocks = plan.cuts, plan.blocks
        holders = np.searchsorted(cuts, targets, "right") - 1
        self._basis = lobatto.basis(plan.degree, (targets - cuts[holders]) / np.diff(cuts)[holders])
        owners, intervals = blocks.intervals(cuts)
        starts, firsts = np.searchsorted(targets, cuts), blocks.firsts(targets)
        shapes = np.diff(firsts)[blocks.families]
        sizes = shapes.prod(axis=1)
        strides = (sizes[:, None] // shapes.cumprod(axis=1))[owners]
        within = starts[intervals] - firsts[blocks.families[owners]]
        offsets = (sizes.cumsum() - sizes)[owners] + (within * strides).sum(axis=1)
        # Axes that the mesh lacks get one target, whose basis is the last row.
        spans = np.tile([len(targets), len(targets) + 1, 0], (len(owners), 3, 1))
        spans[:, 3 - blocks.dim :] = np.stack(
            [starts[intervals], starts[intervals + 1], strides], 2
        )
        self._layout, self._size = (spans, offsets), sizes.sum()
        self._shape = (-1, *[1] * (3 - blocks.dim), *[plan.degree + 1] * blocks.dim)

    def __call__(self, polynomials: Array, factors: Array | None = None) -> Array:
        basis = self._basis if factors is None else self._basis * factors[:, None]
        out, cubes = np.empty(self._size), np.ascontiguousarray(polynomials).reshape(self._shape)
        _resample(cubes, np.vstack([basis, np.ones(basis.shape[1])]), *self._layout, out)
        return out


@compiled
def _resample(cubes: Array, basis: Array, spans: Indices, offsets: Indices, out: Array) -> None:
    _, depth, height, width = cubes.shape
    plane, row = np.empty((height, width)), np.empty(width)
    for element in range(len(cubes)):
        span = spans[element]
        for i in range(span[0, 0], span[0, 1]):
            for b in range(height):
                for c in range(width):
                    total = 0.0
                    for a in range(depth):
                        total += basis[i, a] * cubes[element, a, b, c]
                    plane[b, c] = total
            for j in range(span[1, 0], span[1, 1]):
                for c in range(width):
                    total = 0.0
                    for b in range(height):
                        total += basis[j, b] * plane[b, c]
                    row[c] = total
                at = (
                    offsets[element] + (i - span[0, 0]) * span[0, 2] + (j - span[1, 0]) * span[1, 2]
                )
                for k in range(span[2, 0], span[2, 1]):
                    total = 0.0
                    for c in range(width):
                        total += basis[k, c] * row[c]
                    out[at + k - span[2, 0]] = total
