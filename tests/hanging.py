"""Meshes whose elements do not meet face to face."""

import itertools

import numpy as np

from rhoflow.mesh.lobatto import lobatto_rule
from rhoflow.mesh.spectral import CurvedElements


def refined_near(domain, centre, degree, across=2, levels=2, nearness=1.5):
    """Elements are halved, again and again, where they are within a few radii of `centre`."""
    cubes, dim = domain.cubes(), domain.dim
    coarse = cubes.mesh(cubes.even_cuts(np.full(len(cubes.lengths), across)), degree)
    roots = np.arange(len(coarse.elements))
    lows, widths = np.zeros((len(roots), dim)), np.ones(len(roots))
    halves = np.indices((2,) * dim).reshape(dim, -1).T
    for _ in range(levels):
        middles = coarse.place(roots, lows + widths[:, None] / 2)
        radii = np.linalg.norm(middles - coarse.place(roots, lows), axis=1)
        counts = np.where(np.linalg.norm(middles - centre, axis=1) < nearness * radii, 2**dim, 1)
        children = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        roots, widths = roots.repeat(counts), (widths / counts ** (1 / dim)).repeat(counts)
        lows = lows.repeat(counts, axis=0) + widths[:, None] * halves[children]
    local = np.array([*itertools.product(lobatto_rule(degree)[0], repeat=dim)])
    places = (lows[:, None] + widths[:, None, None] * local).reshape(-1, dim)
    points = coarse.place(roots.repeat(len(local)), places)
    keys = np.rint(points * 1e9 + 0.123)
    _, firsts, nodes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return CurvedElements(points[firsts], nodes.reshape(len(roots), -1), degree, domain.periods)
