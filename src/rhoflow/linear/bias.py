"""The implicit bias: where a flow ends, found without integrating it."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.arrays import Array, Matrix, dense, largest
from rhoflow.linear.best_fit import best_fit
from rhoflow.linear.links import LINKS, Link
from rhoflow.linear.losses import Loss, PowerLoss
from rhoflow.linear.problem import Problem
from rhoflow.linear.projection import KKT_TOLERANCE, Projection
from rhoflow.linear.reparametrisations import Reparametrisation
from rhoflow.linear.row_space import independent_equations


def limit(
    A: Matrix,
    y: ArrayLike,
    reparametrisation: Reparametrisation,
    start: ArrayLike,
    *,
    link: Link | str = "identity",
    loss: Loss | None = None,
) -> Array:
    """The weights w̃ at which the flow from `start` ends, to a relative KKT residual of 1e-10.

    They minimise the Bregman divergence D_F(w̃, start) among the solutions of link(A w̃) = y.
    A may be dense or sparse, of any shape and rank. If there is no solution, the minimisers of
    the loss take their place; only then does `loss` matter, and the link must be the identity.
    """
    problem = Problem(A, y, reparametrisation, start, link, loss)
    B, c = independent_equations(problem.A, problem.target)
    if 0 < len(c) < len(problem.y):
        c = _fit_with_own_loss(problem, B, c)
    return Projection(B, c, reparametrisation, problem.start).solve()


def _fit_with_own_loss(problem: Problem, B: Matrix, least_squares: Array) -> Array:
    """The value of B w̃ at which the problem's loss is least."""
    is_linear = problem.link is LINKS["identity"]
    if is_linear and isinstance(problem.loss, PowerLoss) and problem.loss.q == 2:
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
    return metric @ best_fit(problem, dense(problem.A @ B.T), coefficients)
