"""The guarantees of Chou, Maly and Stöger (arXiv:2308.04921), as numbers to compare flows with."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.flows.trajectory import Trajectory
from rhoflow.linear.limits.projection import Projection
from rhoflow.linear.links import Link
from rhoflow.linear.maps.elementary import Power, Sinh, Tanh
from rhoflow.linear.numerics.arrays import Array, Matrix, finite_matrix, number_above
from rhoflow.linear.numerics.row_space import independent_equations, singular_system
from rhoflow.linear.problem import Problem


def g_sinh(z: ArrayLike) -> Array:
    """⟨z, arctan z⟩ − ½Σ log(1 + z²), which the sinh flow from zero minimises (equation 12)."""
    return Sinh().potential(z)


def g_tanh(z: ArrayLike) -> Array:
    """⟨z, artanh z⟩, which the tanh flow from zero minimises (equation 14)."""
    return 2 * Tanh().potential(z)


def lp_minimiser(A: Matrix, y: ArrayLike, p: float, *, link: Link | str = "identity") -> Array:
    """The solution of link(A z) = y with the least ℓ_p norm: the limit as the start shrinks."""
    problem = Problem(A, y, Power(p), 1.0, link)
    B, c = independent_equations(problem.A, problem.target)
    minimiser = Projection(B, c, Power(p), np.zeros_like(problem.start)).solve()
    if np.linalg.norm(problem.A @ minimiser - problem.target) > 1e-8 * np.linalg.norm(
        problem.target
    ):
        raise InputError("no weights fit y exactly, which the ℓ_p theory needs")
    return minimiser


def lp_largest_start(A: Matrix, y: ArrayLike, p: float, *, link: Link | str = "identity") -> float:
    """The largest α for which `lp_bound` holds: μ / (2^(1/(p−1)) N^(1/p)); μ is the least norm."""
    return _largest_start(lp_minimiser(A, y, p, link=link), p)


def lp_bound(
    A: Matrix, y: ArrayLike, p: float, start: float, *, link: Link | str = "identity"
) -> float:
    """(1 + 4 N^(1−1/p) (α/μ)^(p−1)) μ, above the ℓ_p norm of the limit from w̃ = α (equation 10)."""
    alpha = number_above("start", start, 0)
    minimiser = lp_minimiser(A, y, p, link=link)
    most = _largest_start(minimiser, p)
    if alpha > most:
        raise InputError(f"the ℓ_p bound needs a start of at most {most:.6g}, got {alpha:g}")
    least = float(np.linalg.norm(minimiser, p))
    return (1 + 4 * len(minimiser) ** (1 - 1 / p) * (alpha / least) ** (p - 1)) * least


def _largest_start(minimiser: Array, p: float) -> float:
    return float(np.linalg.norm(minimiser, p)) * 0.5 ** (1 / (p - 1)) / len(minimiser) ** (1 / p)


def sublinear_rate_bound(trajectory: Trajectory, solution: ArrayLike) -> Array:
    """D_F(solution, start)/t at each time, above the loss (Theorem 2.7 i, for the identity link).

    Any solution of A z = y will do, and the flow's limit gives the tightest bound.
    """
    distance = trajectory.reparametrisation.bregman(solution, trajectory.weights[0])
    return np.concatenate([[np.inf], distance / trajectory.times[1:]])


def linear_rate_bound(
    trajectory: Trajectory, A: Matrix, *, mobility: float, pl_constant: float = 2.0
) -> Array:
    """L(0) exp(−2 r μ σ² t) at each time, above the loss (Theorem 2.7 ii, for the identity link).

    r is `mobility`, a lower bound on 1/h′ along the whole flow: 1 for Identity and Sinh. μ is the
    loss's Polyak–Łojasiewicz constant: 2 for the squared loss. σ is A's least non-zero singular
    value. A z = y must have a solution.
    """
    rate = 2 * number_above("mobility", mobility, 0) * number_above("pl_constant", pl_constant, 0)
    values = singular_system(finite_matrix(A))[0]
    least = values[-1] if len(values) else 0.0
    return trajectory.loss[0] * np.exp(-rate * least**2 * trajectory.times)
