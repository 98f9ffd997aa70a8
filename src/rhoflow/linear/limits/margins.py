"""Classification, in which the weights may grow for ever and only their direction settles."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse

from rhoflow.errors import InputError, SolverError
from rhoflow.linear.losses import LogisticLoss
from rhoflow.linear.maps.elementary import Identity
from rhoflow.linear.numerics.arrays import Array, Matrix, finite_array, largest, signed_power
from rhoflow.linear.problem import Problem

_SHORT_SEARCH, _LONG_SEARCH = 500, 15_000  # evaluations


def max_margin(A: Matrix, y: ArrayLike, p: float = 2) -> Array:
    """The weights of ℓ_p norm 1 whose least margin, min yᵢ (A w̃)ᵢ, is greatest.

    With a logistic or exponential loss, the direction of the weights tends to this: p = 2 for
    `Identity`, p for `Power(p)`, and p = 1 for `SignedHadamard` of depth 2.

    Parameters
    ----------
    A, y
        The matrix of inputs, and labels of −1 and 1 that some weights classify correctly.
    p
        A number from 1 to 2. At p = 1 several directions may tie, and the result is one of them.

    Returns
    -------
    array
        The N weights.

    Examples
    --------
    >>> rf.linear.max_margin([[3, 4], [-6, -7]], [1, -1]).round(6)
    array([0.6, 0.8])
    """
    if finite_array("p", p).ndim or not 1 <= p <= 2:
        raise InputError(f"p must be one number from 1 to 2, got {p}")
    problem = Problem(A, y, Identity(), 0, loss=LogisticLoss())
    Z = sparse.diags_array(problem.y / problem.row_norms.max()) @ problem.A
    weights = _without_a_program(Z, p) if p > 1 else None
    if weights is None:
        weights = _from_a_program(Z, p)
    return weights / np.linalg.norm(weights, p)


def _without_a_program(Z: Matrix, p: float) -> Array | None:
    """None unless the margin is wide enough for a short search. A linear program costs far more."""
    even = np.ones(Z.shape[0])
    if not (size := largest(Z.T @ even) / len(even)):
        return None
    with np.errstate(all="ignore"):  # without a margin, the multipliers grow for ever
        weights, error = _least_norm(Z / size, p, even, _SHORT_SEARCH)
    return weights if error < 1e-6 else None


def _from_a_program(Z: Matrix, p: float) -> Array:
    """The solution for p = 1 tells whether there is a margin, and starts the search for other p."""
    both = sparse.hstack([-sparse.csr_array(Z), sparse.csr_array(Z)])
    program = optimize.linprog(np.ones(both.shape[1]), both, -np.ones(Z.shape[0]))
    if not program.success:
        raise InputError("no weights classify every row correctly, so there is no margin")
    weights = np.subtract(*program.x.reshape(2, -1))
    if p > 1:
        scaled = Z * np.linalg.norm(weights, p)
        weights, error = _least_norm(scaled, p, -program.ineqlin.marginals, _LONG_SEARCH)
        if error > 1e-4:
            raise SolverError(
                "the widest margin was not found: it is too narrow, or p is too near 1"
            )
    return weights


def _least_norm(Z: Matrix, p: float, guess: Array, steps: int) -> tuple[Array, float]:
    """The weights of least ℓ_p norm with Z w̃ ≥ 1, and how far they miss the conditions for that.
    They come from the dual: min ‖Zᵀλ‖_q²/2 − Σλ, λ ≥ 0."""
    q = p / (p - 1)

    def primal(multipliers: Array) -> Array:
        pull = Z.T @ multipliers
        size = largest(pull) or 1.0
        norm = size * np.linalg.norm(pull / size, q)
        return norm * signed_power(pull / (norm or 1.0), q - 1)

    def dual(multipliers: Array) -> tuple[Array, Array]:
        margins = Z @ primal(multipliers)
        return multipliers @ (margins / 2 - 1), margins - 1

    options = {"ftol": 0, "gtol": 1e-10, "maxcor": 50, "maxfun": steps}
    bounds = optimize.Bounds(0, np.inf)
    found = optimize.minimize(dual, guess / guess.sum(), jac=True, bounds=bounds, options=options).x
    return primal(found), largest(np.minimum(found / found.sum(), dual(found)[1]))


def is_unbounded(problem: Problem) -> bool:
    """Whether some direction raises a margin and lowers none, so that the loss has no minimum."""
    Z = sparse.diags_array(problem.y / problem.row_norms) @ problem.A
    if _without_a_program(Z, 2) is not None:
        return True
    program = optimize.milp(
        -Z.sum(axis=0), bounds=(-np.inf, np.inf), constraints=optimize.LinearConstraint(Z, 0, 1)
    )
    return not program.success or -program.fun > 0.5
