"""The axes that the $Periodic section of a Gmsh mesh joins."""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.mesh.periods import ON_SEAM

_REMEDY = "To have walls there instead, mesh it without Periodic"


def periodic_axes(nodes: Array, links: list[Any]) -> list[int]:
    """`nodes` are the cells' corners, and `links` are meshio's `gmsh_periodic`.

    Axes along which the mesh is flat are not counted.
    """
    extents, tags = np.ptp(nodes, axis=0), [set[int]() for _ in nodes.T]
    slack = ON_SEAM * extents.max()
    for entity_dim, _, affine, pairs in links:
        if not entity_dim and np.count_nonzero(extents > slack) > 1:
            continue  # the corners follow from the sides
        matrix = np.reshape(affine, (4, 4)) if np.size(affine) == 16 else np.zeros((4, 4))
        shift = np.abs(matrix[: len(extents), 3])
        is_across = (np.abs(shift - extents) < slack) & (shift > slack)
        if not (np.allclose(matrix[:3, :3], np.eye(3)) and (is_across | (shift < slack)).all()):
            raise InputError(
                "it is periodic, but not by a translation from one side of its bounding box to "
                f"the opposite side, which is the only kind that rhoflow supports. {_REMEDY}"
            )
        for axis in np.flatnonzero(is_across).tolist():
            tags[axis].update(pairs.ravel().tolist())
    for axis, (along, marked) in enumerate(zip(nodes.T, tags, strict=True)):
        on_sides = (along < along.min() + slack) | (along > along.max() - slack)
        if 0 < len(marked) < on_sides.sum():
            raise InputError(
                f"it is periodic along {'xyz'[axis]} on only a part of its two sides; mark all of "
                f"them. {_REMEDY}"
            )
    return [axis for axis, k in enumerate(np.flatnonzero(extents > slack)) if tags[k]]
