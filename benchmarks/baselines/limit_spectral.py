"""The limit PDE on one Gauss–Lobatto spectral element. For boxes and smooth solutions only."""

import numpy as np
from scipy.special import eval_legendre, roots_jacobi

from baselines.problem import NU, Outcome, bell, target
from baselines.stepping import march_chebyshev


def _lobatto(degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, their weights, and the matrix that differentiates."""
    nodes = np.concatenate([[-1], roots_jacobi(degree - 1, 1, 1)[0], [1]])
    legendre = eval_legendre(degree, nodes)
    gaps = np.subtract.outer(nodes, nodes) + np.eye(degree + 1)
    derivative = np.divide.outer(legendre, legendre) / gaps
    derivative -= np.diag(derivative.sum(axis=1))
    return nodes, 2 / (degree * (degree + 1) * legendre**2), derivative


def solve(tau: float, degree: int, steps: int) -> Outcome:
    x, weights, derivative = _lobatto(degree)
    divergence = -derivative.T * weights / weights[:, None]  # weak, so no flux through the walls
    y_derivative, y_divergence = derivative.T.copy(), divergence.T.copy()
    areas = np.outer(weights, weights)
    goal, start = (f / np.sum(areas * f) for f in (target(x[:, None], x), bell(x[:, None], x)))
    goal_x, goal_y = derivative @ goal, goal @ y_derivative
    stiffness = 2.2 * np.abs(np.linalg.eigvals(divergence @ derivative)).max()

    def rate(density: np.ndarray) -> np.ndarray:
        mobility = NU * np.maximum(density, 0)
        diffusivity = mobility + tau
        x_flux = diffusivity * (derivative @ density) - mobility * goal_x
        y_flux = diffusivity * (density @ y_derivative) - mobility * goal_y
        return divergence @ x_flux + y_flux @ y_divergence

    def risk(density: np.ndarray) -> float:
        return NU * np.sum(areas * (density - goal) ** 2)

    return march_chebyshev(rate, lambda rho: stiffness * (NU * rho.max() + tau), start, steps, risk)
