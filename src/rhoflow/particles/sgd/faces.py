"""Walls with many flat faces. A block of neurons looks only at the faces near it.

A survey lists the faces that a block can meet in its epoch, and each move narrows that list again.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_helper, kernel_inlined
from rhoflow.core.lanes import WIDTH, Lanes, any_below, least, load, spread
from rhoflow.particles.sgd.polytope import Polytope, project_point

_MOST_SURVEYED = 2**23  # entries over all blocks
_UNIT_LANES = np.eye(WIDTH)


class FaceLists(NamedTuple):
    every: Indices
    surveyed: Indices  # a row for each block
    counts: Indices  # of each row; one too long for its row stands for every face
    near: Indices
    trust: Array  # one number: the lists hold every face that a projection this short can meet


def make_face_lists(faces: int, blocks: int) -> FaceLists:
    surveyed = np.empty((blocks, min(faces, _MOST_SURVEYED // blocks)), np.int64)
    every = np.arange(faces)
    return FaceLists(every, surveyed, np.full(blocks, faces + 1), every.copy(), np.zeros(1))


@kernel_inlined
def _gaps(polytope: Polytope, face: int, rows: Array, block: int) -> Lanes:
    gaps, dim = spread(polytope.offsets[face]), len(polytope.point)
    for axis in range(dim):
        gaps -= polytope.normals[face, axis] * load(rows, block * dim + axis)
    return gaps


@kernel_inlined
def _select(
    polytope: Polytope, rows: Array, block: int, reach: float, faces: Indices, chosen: Indices
) -> int:
    count = 0
    for face in faces:
        if any_below(_gaps(polytope, face, rows, block), reach):
            if count < len(chosen):
                chosen[count] = face
            count += 1
    return count


@kernel_inlined
def survey(polytope: Polytope, lists: FaceLists, rows: Array, block: int, reach: float) -> bool:
    """Whether the block is near a face. Its neurons must stay within `reach` until `forget`."""
    reach += lists.trust[0]
    lists.counts[block] = _select(polytope, rows, block, reach, lists.every, lists.surveyed[block])
    return lists.counts[block] > 0


@kernel_inlined
def forget(lists: FaceLists, block: int) -> None:
    lists.counts[block] = len(lists.every) + 1


@kernel_helper
def narrow(polytope: Polytope, lists: FaceLists, rows: Array, block: int, reach: float) -> int:
    """Put in `near` the faces that matter while the block moves by `reach`; return how many."""
    count = lists.counts[block]
    faces = lists.surveyed[block][:count] if count <= lists.surveyed.shape[1] else lists.every
    return _select(polytope, rows, block, reach + lists.trust[0], faces, lists.near)


@kernel_inlined
def _project_lane(polytope: Polytope, faces: Indices, rows: Array, block: int, lane: int) -> float:
    """Leave the nearest point in `polytope.point`, and return its distance."""
    point, first, square = polytope.point, block * len(polytope.point), 0.0
    for axis in range(len(point)):
        point[axis] = rows[first + axis, lane]
    project_point(polytope, faces)
    for axis in range(len(point)):
        square += (rows[first + axis, lane] - point[axis]) ** 2
    return math.sqrt(square)


@kernel_helper
def confine_within(
    polytope: Polytope, lists: FaceLists, near: int, radius: float, rows: Array, block: int
) -> float:
    """Bring the block within `radius` of the polytope, given what `narrow` returned.

    The result is a lower bound on the block's distance from the wall.
    """
    faces, gaps = lists.near[:near], spread(np.inf)
    for face in faces:
        gaps = least(_gaps(polytope, face, rows, block), gaps)
    room, first = radius, block * len(polytope.point)
    for lane in range(WIDTH if any_below(gaps, -polytope.tolerance) else 0):
        if any_below(gaps * load(_UNIT_LANES, lane), -polytope.tolerance):
            distance = _project_lane(polytope, faces, rows, block, lane)
            if distance > lists.trust[0]:
                distance = _project_lane(polytope, lists.every, rows, block, lane)
            room = min(room, radius - distance)
            for axis in range(len(polytope.point) if distance > radius else 0):
                beyond = rows[first + axis, lane] - polytope.point[axis]
                rows[first + axis, lane] = polytope.point[axis] + beyond * (radius / distance)
    return room
