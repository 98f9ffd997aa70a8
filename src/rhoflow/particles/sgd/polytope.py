"""The nearest point of an intersection of half-spaces, by Goldfarb and Idnani's dual method."""

import math
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_helper, kernel_inlined

_MAX_PIVOTS = 1000


class Polytope(NamedTuple):
    """normals @ x <= offsets, with room to work in."""

    normals: Array
    offsets: Array
    tolerance: float
    point: Array
    active: Indices  # the faces that the point is held on
    forces: Array  # their multipliers
    basis: Array  # row k: active normal k, less its parts along the rows before it
    shares: Array  # row k: those parts


def make_polytope(normals: Array, offsets: Array, size: float) -> Polytope:
    dim = normals.shape[1]
    return Polytope(
        np.array(normals, float, order="C"),
        np.array(offsets, float),
        tolerance=1e-14 * float(size),
        point=np.empty(dim),
        active=np.empty(dim + 1, np.int64),
        forces=np.empty(dim + 1),
        basis=np.empty((dim + 1, dim)),
        shares=np.empty((dim + 1, dim + 1)),
    )


@kernel_inlined
def _excess(polytope: Polytope, face: int) -> float:
    excess = -polytope.offsets[face]
    for axis in range(len(polytope.point)):
        excess += polytope.normals[face, axis] * polytope.point[axis]
    return excess


@kernel_inlined
def _split_last_normal(polytope: Polytope, last: int) -> float:
    """Write it as basis[last] + Σ shares[last, k] normal k; return |basis[last]|²."""
    basis, shares, dim = polytope.basis, polytope.shares, len(polytope.point)
    for k in range(last + 1):
        for axis in range(dim):
            basis[k, axis] = polytope.normals[polytope.active[k], axis]
        for j in range(k + 1):
            product = 0.0
            for axis in range(dim):
                product += basis[k, axis] * basis[j, axis]
            shares[k, j] = product if j == k else product / shares[j, j]
            for axis in range(dim if j < k else 0):
                basis[k, axis] -= shares[k, j] * basis[j, axis]
    for k in range(last - 1, 0, -1):
        for j in range(k):
            shares[last, j] -= shares[last, k] * shares[k, j]
    return shares[last, last]


@kernel_helper
def project_point(polytope: Polytope, faces: Indices) -> None:
    """Move `polytope.point` to the nearest point that lies within the listed faces."""
    active, forces, dim = polytope.active, polytope.forces, len(polytope.point)
    held, is_pushing = 0, False
    for _ in range(_MAX_PIVOTS):
        if not is_pushing:
            worst = polytope.tolerance
            for face in faces:
                excess = _excess(polytope, face)
                if excess > worst:
                    worst, active[held] = excess, face
            if worst == polytope.tolerance:
                return
            forces[held] = 0.0
        # Push towards the new face, along the held ones, until it is met or one of those lets go.
        square = _split_last_normal(polytope, held)
        is_free = held < dim and square > 1e-24
        push, released = _excess(polytope, active[held]) / square if is_free else math.inf, -1
        for k in range(held):
            if polytope.shares[held, k] > 0 and forces[k] < push * polytope.shares[held, k]:
                push, released = forces[k] / polytope.shares[held, k], k
        if not push < math.inf:
            return
        for axis in range(dim):
            polytope.point[axis] -= push * polytope.basis[held, axis]
        for k in range(held):
            forces[k] -= push * polytope.shares[held, k]
        forces[held] += push
        is_pushing = released >= 0
        for k in range(released if is_pushing else held, held):
            active[k], forces[k] = active[k + 1], forces[k + 1]
        held += -1 if is_pushing else 1
