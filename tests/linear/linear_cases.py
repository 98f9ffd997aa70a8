"""Problems and reparametrisations that the linear tests share."""

import numpy as np
import pytest

from rhoflow import linear

MIXED = linear.PerCoordinate(
    [linear.Sinh(), linear.Power(1.5), linear.Tanh(), linear.SignedHadamard(2, 0.1)] * 2
)
BUILT_IN = {
    "identity": linear.Identity(),
    "power-1.2": linear.Power(1.2),
    "power-1.8": linear.Power(1.8),
    "sinh": linear.Sinh(),
    "tanh": linear.Tanh(),
    "hadamard-2": linear.Hadamard(2),
    "hadamard-3": linear.Hadamard(3),
    "signed-2": linear.SignedHadamard(2, 0.01),
    "signed-3": linear.SignedHadamard(3, 0.01),
    "mixed": MIXED,
}
ALL = BUILT_IN | {
    "custom": linear.Custom(lambda w: w + w**3),
    "designed": linear.FromRegulariser(np.cosh),
}


def each(maps):
    return pytest.mark.parametrize("rho", maps.values(), ids=maps.keys())


def problem(rows=3, columns=8, seed=0):
    """(A, y, a solution) with the solution inside the range of every reparametrisation."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, columns))
    solution = rng.uniform(0.1, 0.7, columns)
    return A, A @ solution, solution


def assert_close(actual, expected, tolerance):
    """Relative to the largest entry, as the solvers' tolerances are."""
    scale = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
