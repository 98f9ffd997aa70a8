"""Meshes whose elements do not meet face to face."""

import numpy as np

from rhoflow.mesh.forest import Forest


def refined_near(domain, centre, degree, across=2, levels=2, nearness=1.5):
    """Elements are halved, again and again, where they are within a few radii of `centre`."""
    cubes = domain.cubes()
    forest = Forest.of_roots(cubes, cubes.even_cuts(np.full(len(cubes.lengths), across)))
    for _ in range(levels):
        owners, lows, highs = forest.boxes
        corners, middles = (
            cubes.place(owners, at - cubes.families[owners]) for at in (lows, (lows + highs) / 2)
        )
        radii, distances = (np.linalg.norm(middles - at, axis=1) for at in (corners, centre))
        forest = forest.refined(forest.levels + (distances < nearness * radii), 0 * lows)
    mesh = forest.mesh(degree)
    mesh.periods = domain.periods
    return mesh
