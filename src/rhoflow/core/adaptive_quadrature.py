"""Quadrature on boxes that subdivides where the integrand has a jump, a kink or a narrow peak."""

from collections.abc import Callable, Iterator

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import lattice

_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_CELLS_AT_ONCE = 20_000


def adaptive_rule(
    function: Callable[[Array], Array], corners: Array, size: Array, threshold: float, depth: int
) -> Iterator[tuple[Array, float, Array]]:
    """Batches of points, their common weight and the function's values, over boxes of one `size`.

    A box is halved, up to `depth` times, while Gauss's and Simpson's means on it differ by more
    than `threshold`. Simpson's rule has points on the box's faces, so no jump hides near them.
    """
    dim = len(size)
    gauss, simpson = lattice([_GAUSS] * dim), lattice([np.array([0, 0.5, 1])] * dim)
    simpson_weights = np.where(simpson == 0.5, 4 / 6, 1 / 6).prod(axis=1)
    simpson = 0.5 + (simpson - 0.5) * (1 - 1e-9)  # a jump on a face is none
    children = lattice([np.array([0, 0.5])] * dim)
    for boxes in np.array_split(corners, 1 + len(corners) // _CELLS_AT_ONCE):
        points = boxes[:, None] + size * gauss
        values = function(points.reshape(-1, dim)).reshape(len(boxes), len(gauss))
        is_rough = np.zeros(len(boxes), bool)
        if depth:
            others = function((boxes[:, None] + size * simpson).reshape(-1, dim))
            means = others.reshape(len(boxes), len(simpson)) @ simpson_weights
            is_rough = np.abs(means - values.mean(axis=1)) > threshold
        yield points[~is_rough].reshape(-1, dim), size.prod() / 2**dim, values[~is_rough].ravel()
        if is_rough.any():
            halves = (boxes[is_rough][:, None] + size * children).reshape(-1, dim)
            yield from adaptive_rule(function, halves, size / 2, 2 * threshold, depth - 1)
