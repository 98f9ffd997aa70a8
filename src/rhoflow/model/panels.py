"""A Gauss rule on a box, with smaller panels where a function jumps or bends."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.quadrature import interval_rule, lattice, product_rule
from rhoflow.mesh.lobatto import lobatto_rule

_ORDER = 8
_NEGLIGIBLE = 1e-6  # a panel's error, over the integral of the function's size
_NUDGE = 1e-9  # of a panel: keeps the points off the round numbers at which poles lie


def panel_rule(
    bounds: Array, across: int, function: Callable[[Array], Array] | None = None
) -> tuple[Array, Array]:
    """At least `across` points along each axis, and at most as many again for the function."""
    dim, order = len(bounds), min(across, _ORDER)
    gauss = product_rule([interval_rule(0, 1, order)] * dim)
    panels = -(-across // order)
    lows = bounds[:, 0] + np.ptp(bounds, axis=1) / panels * lattice(
        [np.arange(panels, dtype=float)] * dim
    )
    sides = np.tile(np.ptp(bounds, axis=1) / panels, (len(lows), 1))

    def on_panels(rule: tuple[Array, Array], lows: Array, sides: Array) -> tuple[Array, Array]:
        points = lows[:, None] + sides[:, None] * rule[0]
        return points.reshape(-1, dim), np.outer(sides.prod(axis=1), rule[1])

    if function is not None:
        # Lobatto's rule has points at a panel's ends and middle, where Gauss's would miss a jump.
        places, shares = lobatto_rule(_ORDER)
        lobatto = product_rule([(_NUDGE + (1 - 3 * _NUDGE) * places, shares)] * dim)

        def integrals(rule: tuple[Array, Array], lows: Array, sides: Array) -> Array:
            """With first moments, which show a jump that cuts a panel into equal halves."""
            points, weights = on_panels(rule, lows, sides)
            factors = np.column_stack([np.ones(len(rule[0])), 2 * rule[0] - 1])
            return (function(points).reshape(weights.shape) * weights) @ factors

        def errors_of(lows: Array, sides: Array) -> Array:
            gaps = integrals(gauss, lows, sides) - integrals(lobatto, lows, sides)
            return np.abs(gaps).sum(axis=1)

        allowed = _NEGLIGIBLE * np.abs(integrals(gauss, lows, sides)).sum()
        errors, corners = errors_of(lows, sides), lattice([np.arange(2.0)] * dim)
        for _ in range(len(lows) // (len(corners) - 1)):
            if errors[worst := errors.argmax()] <= allowed:
                break
            halves = np.tile(sides[worst] / 2, (len(corners), 1))
            parts = lows[worst] + halves * corners, halves
            lows, sides, errors = (
                np.concatenate([np.delete(old, worst, axis=0), new])
                for old, new in zip((lows, sides, errors), (*parts, errors_of(*parts)), strict=True)
            )
    points, weights = on_panels(gauss, lows, sides)
    return points, weights.ravel()
