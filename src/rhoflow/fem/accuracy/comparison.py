"""How far apart the densities of two runs are, on different meshes."""

import itertools
from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule
from rhoflow.fem.space.plan import Plan, SpectralPlan
from rhoflow.fields.survey import along_each
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh
from rhoflow.mesh.periods import Periods

_POINTS_AT_ONCE = 50_000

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
    """By Gauss's rule on the boxes that their elements share. Both are cut from the same blocks,
    so no point has to be searched for."""
    pairs, dim = coarse.forest.overlaps(fine.forest.boxes), fine.domain.dim
    count = 3 * max(coarse.degree, fine.degree) // 4 + 1
    places, weights = interval_rule(0, 1, count, order=count)
    old, new = (
        lobatto.basis(plan.degree, at[..., :1] + np.diff(at) * places).swapaxes(0, 1)
        for plan, at in ((coarse, pairs.in_leaves), (fine, pairs.in_boxes))
    )
    shares, weights = np.diff(pairs.in_boxes).prod(axis=1), lobatto.tensor(weights, dim)
    parts = np.array_split(np.arange(len(shares)), 1 + len(shares) * count**dim // _POINTS_AT_ONCE)
    meshes = coarse.build(), fine.build()
    stretches = meshes[1].element_weights / lobatto.tensor(
        lobatto.lobatto_rule(fine.degree)[1], dim
    )

    def gap(*densities: Array) -> float:
        before, after = (
            mesh.polynomials(each) for mesh, each in zip(meshes, densities, strict=True)
        )
        total = 0.0
        for part in parts:
            boxes = pairs.boxes[part]
            gaps = along_each(list(new[:, part]), after[boxes])
            gaps -= along_each(list(old[:, part]), before[pairs.leaves[part]])
            is_even = fine.domain.is_box
            sizes = (
                stretches[boxes, :1]
                if is_even
                else along_each(list(new[:, part]), stretches[boxes])
            )
            total += float((shares[part] * sizes * np.abs(gaps)).sum(axis=0) @ weights)
        return total

    return gap
