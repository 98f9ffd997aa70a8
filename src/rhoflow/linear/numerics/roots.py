"""Roots of monotone functions: entry by entry, and along a search direction."""

import numpy as np

from rhoflow.linear.numerics.arrays import EPSILON, Array, Function


def bracketed_newton(
    function: Function, derivative: Function, target: Array, ends: tuple[Array, Array], guess: Array
) -> Array:
    """Solve f(x) = target entrywise, where f(ends[0]) ≤ target ≤ f(ends[1])."""
    (below, above), x = ends, guess
    with np.errstate(all="ignore"):
        for _ in range(100):
            excess = function(x) - target
            below, above = np.where(excess < 0, x, below), np.where(excess > 0, x, above)
            newton = x - excess / derivative(x)
            inside = np.sign(newton - below) * np.sign(newton - above) <= 0
            solved = np.abs(excess) <= 2 * EPSILON * np.abs(target)
            following = np.where(solved, x, np.where(inside, newton, (below + above) / 2))
            # Convergence is quadratic, so the error left is far below the last change.
            settled = not (
                np.abs(following - x) > np.where(inside, 1e-12, EPSILON) * np.abs(x)
            ).any()
            x = following
            if settled:
                break
    return x


def step_for_rise(
    h_inverse: Function, dual: Array, weights: Array, ray: Array, rise: Array, first: float = 1.0
) -> float:
    """The step along `ray`, from dual = h(weights), over which ⟨ray, w̃⟩ grows by about `rise`."""
    return line_search(lambda s: ray @ (h_inverse(dual + s * ray) - weights) - rise, -rise, first)


def line_search(slope: Function, initial: float | Array, first: float = 1.0) -> float:
    """A step near the minimum of a convex function, given its slope, which is `initial` at 0.

    A slope of NaN marks a step beyond the function's domain. The result is 0 if no step
    descends, and infinite if the descent never ends.
    """
    if not initial < 0:
        return 0.0
    low, low_slope, high, high_slope = 0.0, float(initial), np.inf, np.nan
    step, factor = first, 2.0
    for attempt in range(200):
        value = slope(step)
        if abs(value) <= -0.1 * initial:
            return step
        if value < 0:
            low, low_slope = step, value
        else:
            high, high_slope = step, value
        if high == np.inf and step > 1e100 * first:
            return np.inf
        if high == np.inf or (low == 0 and not high_slope < -10 * initial):
            step = step * factor if high == np.inf else step / factor
            factor = min(factor**2, 1e20)
        elif high > 4 * low > 0:
            step = np.sqrt(low) * np.sqrt(high)
        elif high_slope < -10 * initial and attempt % 3 != 2:
            step = low + (high - low) * low_slope / (low_slope - high_slope)
        else:
            step = (low + high) / 2
        if not low < step < high:
            break
    return low
