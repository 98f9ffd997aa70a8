"""Gradients of functions that may be defined only inside a domain."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array

_NUDGE = 1e-5


def differentiate(
    function: Callable[[Array], Array], positions: Array, havens: tuple[Array, Array]
) -> Array:
    """Central differences, taken a hair towards the havens so as never to leave the domain."""
    (centres, radii), (count, dim) = havens, positions.shape
    widths = _NUDGE / 2 * radii
    stencil = np.empty((2, dim, dim, count))
    stencil[:] = np.ascontiguousarray(positions.T) * (1 - _NUDGE) + _NUDGE * centres.T
    for axis in range(dim):
        stencil[0, axis, axis] += widths
        stencil[1, axis, axis] -= widths
    points = stencil.transpose(2, 0, 1, 3).reshape(dim, -1).T
    after, before = function(points).reshape(2, dim, count)
    return ((after - before) / (2 * widths)).T
