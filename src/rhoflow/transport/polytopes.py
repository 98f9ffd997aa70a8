"""Clipping convex polygons and polyhedra, and integrating a linear density over them.

A polytope is simple: each vertex lies on d faces and has d edges. Row v of `corners` holds its
coordinates, the density there, and one scratch number. `graph[v, FACE, k]` labels its k-th face,
and `graph[v, LINK, k]` is the vertex at the end of the edge that leaves that face. Clipping only
follows links, so round-off cannot break the structure.

`axes` is (0, 1) or (0, 1, 2): as a tuple it makes the dimension a constant at compile time.
"""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_no_nan_inlined

Axes = tuple[int, ...]
FACE, LINK = 0, 1
NO_FACE = -100  # walls have the labels −1, −2, …; other faces have labels from 0


@kernel_no_nan_inlined
def set_box(corners: Array, graph: Indices, box: Array, axes: Axes) -> int:
    """Start from a (2, d) box of density 1. Like `clip`, returns the number of vertices."""
    dim = len(axes)
    for v in range(1 << dim):
        corners[v, dim] = 1.0
        for k in range(dim):
            side = (v >> k) & 1
            corners[v, k] = box[side, k]
            graph[v, FACE, k], graph[v, LINK, k] = -1 - 2 * k - side, v ^ (1 << k)
    return 1 << dim


@kernel_no_nan_inlined
def set_simplex(corners: Array, graph: Indices, pieces: Array, piece: int, axes: Axes) -> int:
    dim = len(axes)
    for v in range(dim + 1):
        for k in range(dim + 1):
            corners[v, k] = pieces[k, v, piece]
        for k in range(dim):
            other = k + (k >= v)
            graph[v, FACE, k], graph[v, LINK, k] = -1 - other, other
    return dim + 1


@kernel_no_nan_inlined
def _turn(graph: Indices, v: int, face: int, behind: int, axes: Axes) -> tuple[int, int]:
    """One step around `face` from v, leaving the face `behind`: the next vertex and next behind."""
    following, beside = v, behind
    for k in range(len(axes)):
        if graph[v, FACE, k] == behind:
            following = graph[v, LINK, k]
        elif graph[v, FACE, k] != face:
            beside = graph[v, FACE, k]
    return following, beside


@kernel_no_nan_inlined
def clip(corners: Array, graph: Indices, count: int, label: int, axes: Axes) -> int:
    """Cut off the vertices whose scratch number, an affine function, is positive."""
    dim, end = len(axes), count
    for v in range(count):
        here = corners[v, dim + 1]
        if here > 0:
            continue
        for k in range(dim):
            w = graph[v, LINK, k]
            if corners[w, dim + 1] > 0:
                share = here / (here - corners[w, dim + 1])
                for m in range(dim + 1):
                    corners[end, m] = corners[v, m] + share * (corners[w, m] - corners[v, m])
                for m in range(dim):
                    graph[end, FACE, m] = graph[v, FACE, m]
                corners[end, dim + 1] = 0.0
                graph[end, FACE, k], graph[end, LINK, k], graph[v, LINK, k] = label, v, end
                end += 1
    for new in range(count, end):
        for k in range(dim):
            if graph[new, FACE, k] == label:
                continue
            if dim == 2 and end == count + 2:
                graph[new, LINK, k] = 2 * count + 1 - new
                continue
            face = NO_FACE  # a polygon is its own only face
            for m in range(dim):
                if m != k and graph[new, FACE, m] != label:
                    face = graph[new, FACE, m]
            v, behind = _turn(graph, new, face, label, axes)
            while v < count:
                v, behind = _turn(graph, v, face, behind, axes)
            graph[new, LINK, k] = v
    for v in range(count - 1, -1, -1):  # fill each hole with the last vertex
        if corners[v, dim + 1] > 0:
            end -= 1
            if end == v:
                continue
            for m in range(dim + 2):
                corners[v, m] = corners[end, m]
            for k in range(dim):
                w = graph[end, LINK, k]
                graph[v, FACE, k], graph[v, LINK, k] = graph[end, FACE, k], w
                for m in range(dim):
                    if graph[w, LINK, m] == end:
                        graph[w, LINK, m] = v
    return end


@kernel_no_nan_inlined
def _add_cone(
    corners: Array, facet: tuple[int, int, int], label: int, totals: Array, faces: Array, axes: Axes
) -> None:
    """Integrate over the simplex on vertex 0 and the first d vertices of `facet`."""
    dim = len(axes)
    a, b, c = facet
    ux, uy = corners[b, 0] - corners[a, 0], corners[b, 1] - corners[a, 1]
    nx, ny, nz, height = uy, -ux, 0.0, 0.0
    if dim == 3:
        uz, vz = corners[b, 2] - corners[a, 2], corners[c, 2] - corners[a, 2]
        vx, vy = corners[c, 0] - corners[a, 0], corners[c, 1] - corners[a, 1]
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        height = nz * (corners[a, 2] - corners[0, 2])
    density = 0.0
    for m in range(dim):
        density += corners[facet[m], dim]
    factorial = dim * (dim - 1)
    if label >= 0:
        faces[label] += np.sqrt(nx * nx + ny * ny + nz * nz) * density * (1 / factorial)
    if a == 0:
        return
    height += nx * (corners[a, 0] - corners[0, 0]) + ny * (corners[a, 1] - corners[0, 1])
    scale = abs(height) * (1 / (factorial * (dim + 1)))
    density += corners[0, dim]
    second = 0.0
    for k in range(dim):
        plain = corners[0, k]
        weighted = corners[0, dim] * plain
        second += (density + 2 * corners[0, dim]) * plain**2
        for m in range(dim):
            x, value = corners[facet[m], k], corners[facet[m], dim]
            plain += x
            weighted += value * x
            second += (density + 2 * value) * x * x
        second += plain * (density * plain + 2 * weighted)
        totals[2 + k] += scale * (density * plain + weighted) * (1 / (dim + 2))
    totals[0] += scale * density
    totals[1] += scale * second * (1 / ((dim + 2) * (dim + 3)))


@kernel_no_nan_inlined
def integrate(
    corners: Array, graph: Indices, count: int, totals: Array, faces: Array, axes: Axes
) -> None:
    """Add ∫ρ, ∫|x|²ρ and ∫xρ to `totals`, and each labelled face's ∫ρ to `faces`."""
    dim = len(axes)
    for v in range(count):
        for k in range(dim):
            if dim == 2:
                w = graph[v, LINK, k]
                if w > v:
                    _add_cone(corners, (v, w, w), graph[v, FACE, 1 - k], totals, faces, axes)
                continue
            face, onward = graph[v, FACE, k], graph[v, FACE, (k + 1) % 3]
            if min(graph[v, LINK, (k + 1) % 3], graph[v, LINK, (k + 2) % 3]) < v:
                continue
            w, behind = _turn(graph, v, face, onward, axes)
            while w > v:
                w, behind = _turn(graph, w, face, behind, axes)
            if w < v:  # each face is fanned out from its lowest vertex
                continue
            previous, behind = _turn(graph, v, face, onward, axes)
            w, behind = _turn(graph, previous, face, behind, axes)
            while w != v:
                _add_cone(corners, (v, previous, w), face, totals, faces, axes)
                previous = w
                w, behind = _turn(graph, w, face, behind, axes)
