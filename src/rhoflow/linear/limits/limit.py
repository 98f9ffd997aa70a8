"""The implicit bias: where a flow ends."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.flows.integrator import Integrator
from rhoflow.linear.limits.best_fit import best_fit
from rhoflow.linear.limits.margins import is_unbounded
from rhoflow.linear.limits.projection import KKT_TOLERANCE, Projection
from rhoflow.linear.links import LINKS, Link
from rhoflow.linear.losses import Loss, MarginLoss, PowerLoss
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, Matrix, dense, largest
from rhoflow.linear.numerics.row_space import independent_equations
from rhoflow.linear.problem import Problem

_FLOW_TOLERANCE = 1e-7
_AGREEMENT = 3 * _FLOW_TOLERANCE
_LATE_TIMES = np.array([1e100, 1e200])


def limit(
    A: Matrix,
    y: ArrayLike,
    reparametrisation: Reparametrisation,
    start: ArrayLike,
    *,
    link: Link | str = "identity",
    loss: Loss | None = None,
) -> Array:
    """The weights w̃ at which `flow` ends.

    With the built-in links and power losses they minimise the Bregman divergence D_F(w̃, start)
    among the best fits of y, and are found directly, to a relative KKT residual of 1e-10. With a
    user's own loss or link, the flow is followed as well. If it ends elsewhere, that end is the
    result, to the accuracy of `flow`. If it has no end, an `InputError` says so.

    Parameters
    ----------
    A, y, reparametrisation, start, link, loss
        As for `flow`. A may have any shape and rank. If no weights fit y exactly, the link must be
        the identity.

    Returns
    -------
    array
        The N weights.

    Examples
    --------
    >>> rf.linear.limit([[1, 2]], [5], rf.linear.Power(1.5), start=1e-12).round(3)
    array([0.556, 2.222])
    """
    problem = Problem(A, y, reparametrisation, start, link, loss)
    if isinstance(loss, MarginLoss):
        if is_unbounded(problem):
            raise InputError(
                f"{loss} has no minimum, since some margins can grow for ever while none falls: "
                "use flow to follow the weights, or max_margin for their direction"
            )
        return _end_of_flow(problem, None)
    B, c = independent_equations(problem.A, problem.target)
    if 0 < len(c) < len(problem.y):
        c = _best_outputs(problem, B, c)
    projection = Projection(B, c, reparametrisation, problem.start)
    if isinstance(problem.loss, PowerLoss) and problem.link in LINKS.values():
        return projection.solve()
    return _end_of_flow(problem, projection.solve())


def _best_outputs(problem: Problem, B: Matrix, least_squares: Array) -> Array:
    """The value of B w̃ at which a power loss is least. Other losses get the squared one's."""
    is_linear = problem.link is LINKS["identity"]
    q = problem.loss.q if isinstance(problem.loss, PowerLoss) else 2
    if is_linear and q == 2:
        return least_squares
    metric = dense(B @ B.T)
    coefficients = np.linalg.solve(metric, least_squares)
    misfit = largest(problem.A @ (B.T @ coefficients) - problem.target)
    if misfit <= KKT_TOLERANCE * largest(problem.target):
        return least_squares
    if not is_linear:
        raise InputError(
            "no weights fit y exactly, and with a link the loss need not be convex, "
            "so the limit is not defined: use flow to see where it goes"
        )
    return metric @ best_fit(dense(problem.A @ B.T), problem.y, q, coefficients)


def _end_of_flow(problem: Problem, projection: Array | None) -> Array:
    """Follow the flow until it reaches the projection, which is more precise, or rests elsewhere.

    A user's loss or link may have flat parts or other minima, and no sample of its values can
    rule them out. Where such a flow ends depends on its path.
    """

    def agree(weights: Array, other: Array | None, margin: float = 1.0) -> bool:
        if other is None:
            return False
        size = max(largest(other), 1e-3 * largest(problem.start))
        return largest(weights - other) <= margin * _AGREEMENT * size

    integrator = Integrator(problem, _FLOW_TOLERANCE, lambda w: agree(w, projection, 0.5))
    late, end = integrator.run(_LATE_TIMES)
    if projection is not None and agree(end, projection):
        return projection
    if not agree(late, end):
        raise InputError(
            f"with this loss and link the weights still move at t = {_LATE_TIMES[0]:g}, "
            "so the flow has no limit that can be found: use flow to see where it goes"
        )
    return end
