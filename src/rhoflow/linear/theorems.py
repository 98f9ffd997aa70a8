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
    """⟨z, arctan z⟩ − ½Σ log(1 + z²), which the sinh flow from zero minimises (equation 12).

    Parameters
    ----------
    z
        Weights, along the last axis.

    Returns
    -------
    array
        One value for each vector of weights.

    Examples
    --------
    >>> print(rf.linear.g_sinh([1, 0]).round(4))
    0.4388
    """
    return Sinh().potential(z)


def g_tanh(z: ArrayLike) -> Array:
    """⟨z, artanh z⟩, which the tanh flow from zero minimises (equation 14).

    Parameters
    ----------
    z
        Weights, along the last axis.

    Returns
    -------
    array
        One value for each vector of weights.

    Examples
    --------
    >>> print(rf.linear.g_tanh([0.5, 0]).round(4))
    0.2747
    """
    return 2 * Tanh().potential(z)


def lp_minimiser(A: Matrix, y: ArrayLike, p: float, *, link: Link | str = "identity") -> Array:
    """The solution of link(A z) = y with the least ℓ_p norm: the limit as the start shrinks.

    Parameters
    ----------
    A, y, link
        As for `flow`. Some weights must fit y exactly.
    p
        A number with 1 < p ≤ 2.

    Returns
    -------
    array
        The N weights.

    Examples
    --------
    >>> rf.linear.lp_minimiser([[1, 2]], [9], p=1.5).round(6)
    array([1., 4.])
    """
    problem = Problem(A, y, Power(p), 1.0, link)
    B, c = independent_equations(problem.A, problem.target)
    minimiser = Projection(B, c, Power(p), np.zeros_like(problem.start)).solve()
    if np.linalg.norm(problem.A @ minimiser - problem.target) > 1e-8 * np.linalg.norm(
        problem.target
    ):
        raise InputError("no weights fit y exactly, which the ℓ_p theory needs")
    return minimiser


def lp_largest_start(A: Matrix, y: ArrayLike, p: float, *, link: Link | str = "identity") -> float:
    """The largest start α for which `lp_bound` holds.

    Parameters
    ----------
    A, y, p, link
        As for `lp_minimiser`.

    Returns
    -------
    float
        μ / (2^(1/(p−1)) N^(1/p)), where μ is the least ℓ_p norm of a solution.

    Examples
    --------
    >>> round(rf.linear.lp_largest_start([[1]], [8], p=1.5), 6)
    2.0
    """
    return _largest_start(lp_minimiser(A, y, p, link=link), p)


def lp_bound(
    A: Matrix, y: ArrayLike, p: float, start: float, *, link: Link | str = "identity"
) -> float:
    """A bound on the ℓ_p norm of the limit of the `Power(p)` flow (equation 10).

    Parameters
    ----------
    A, y, p, link
        As for `lp_minimiser`.
    start
        α, the value of every weight at t = 0. It may be at most `lp_largest_start`.

    Returns
    -------
    float
        (1 + 4 N^(1−1/p) (α/μ)^(p−1)) μ, where μ is the least ℓ_p norm of a solution.

    Examples
    --------
    >>> round(rf.linear.lp_bound([[1]], [1], p=1.5, start=1e-4), 6)
    1.04
    """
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
    """A bound on the loss that falls like 1/t (Theorem 2.7 i).

    Parameters
    ----------
    trajectory
        A result of `flow` with the identity link.
    solution
        Any z with A z = y. The flow's limit gives the tightest bound.

    Returns
    -------
    array
        D_F(solution, start)/t at each of the trajectory's times.

    Examples
    --------
    >>> path = rf.linear.flow([[1]], [2], rf.linear.Identity(), 0, save=[1, 4])
    >>> rf.linear.sublinear_rate_bound(path, [2])
    array([inf, 2. , 0.5])
    """
    distance = trajectory.reparametrisation.bregman(solution, trajectory.weights[0])
    return np.concatenate([[np.inf], distance / trajectory.times[1:]])


def linear_rate_bound(
    trajectory: Trajectory, A: Matrix, *, mobility: float, pl_constant: float = 2.0
) -> Array:
    """A bound on the loss that falls exponentially (Theorem 2.7 ii).

    Parameters
    ----------
    trajectory, A
        A result of `flow` with the identity link, and its matrix. A z = y must have a solution.
    mobility
        r, a lower bound on 1/h′ along the whole flow: 1 for `Identity` and `Sinh`.
    pl_constant
        μ, the loss's Polyak–Łojasiewicz constant: 2 for the squared loss.

    Returns
    -------
    array
        L(0) exp(−2 r μ σ² t) at each time, where σ is A's least non-zero singular value.

    Examples
    --------
    >>> path = rf.linear.flow([[1]], [2], rf.linear.Sinh(), 0, save=[1])
    >>> rf.linear.linear_rate_bound(path, [[1]], mobility=1).round(3)
    array([4.   , 0.073])
    """
    rate = 2 * number_above("mobility", mobility, 0) * number_above("pl_constant", pl_constant, 0)
    values = singular_system(finite_matrix(A))[0]
    least = values[-1] if len(values) else 0.0
    return trajectory.loss[0] * np.exp(-rate * least**2 * trajectory.times)
