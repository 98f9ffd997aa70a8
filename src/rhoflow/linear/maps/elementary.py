"""The identity, powers, sinh and tanh, whose potentials have closed forms."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from rhoflow.errors import InputError
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, finite_array, signed_power

_TANH_NODES_PER_UNIT = 1024


@dataclass(frozen=True)
class Identity(Reparametrisation):
    """w̃ = w. The flow ends at the solution nearest to the start.

    Examples
    --------
    >>> rf.linear.limit([[1, 2]], [5], rf.linear.Identity(), start=0).round(6)
    array([1., 2.])
    """

    def __call__(self, parameters: Array) -> Array:
        return np.array(parameters, dtype=float)

    def derivative(self, parameters: Array) -> Array:
        return np.ones_like(parameters, dtype=float)

    def inverse(self, weights: Array) -> Array:
        return self(weights)

    def h(self, weights: Array) -> Array:
        return self(weights)

    def h_inverse(self, dual: Array) -> Array:
        return self(dual)

    def H(self, weights: Array) -> Array:
        return np.square(weights) / 2


@dataclass(frozen=True)
class Power(Reparametrisation):
    """w̃ = sign(w)|w|^(2/p). From a small start, which may not be 0, it favours a small ℓ_p norm.

    Parameters
    ----------
    p
        A number with 1 < p ≤ 2.

    Examples
    --------
    >>> rf.linear.Power(4 / 3)([-4, 9])
    array([-8., 27.])
    """

    p: float

    def __post_init__(self) -> None:
        if finite_array("p", self.p).ndim or not 1 < self.p <= 2:
            raise InputError(
                f"p must be one number with 1 < p ≤ 2, got {self.p}; "
                "for a bias towards ℓ_1 use Hadamard or SignedHadamard"
            )

    @property
    def _gain(self) -> float:
        return self.p**2 / (4 * (self.p - 1))

    def __call__(self, parameters: Array) -> Array:
        return signed_power(parameters, 2 / self.p)

    def derivative(self, parameters: Array) -> Array:
        return 2 / self.p * np.abs(parameters) ** (2 / self.p - 1)

    def inverse(self, weights: Array) -> Array:
        return signed_power(weights, self.p / 2)

    def h(self, weights: Array) -> Array:
        return self._gain * signed_power(weights, self.p - 1)

    def h_inverse(self, dual: Array) -> Array:
        return signed_power(np.divide(dual, self._gain), 1 / (self.p - 1))

    def H(self, weights: Array) -> Array:
        return self._gain / self.p * np.abs(weights) ** self.p


@dataclass(frozen=True)
class Sinh(Reparametrisation):
    """w̃ = sinh w. Its potential is quadratic near zero and linear far away, like Huber's.

    Examples
    --------
    >>> rf.linear.limit([[1, 2]], [50], rf.linear.Sinh(), start=0).round(1)
    array([ 1. , 24.5])
    """

    def __call__(self, parameters: Array) -> Array:
        return np.sinh(parameters)

    def derivative(self, parameters: Array) -> Array:
        return np.cosh(parameters)

    def inverse(self, weights: Array) -> Array:
        return np.arcsinh(weights)

    def mobility(self, weights: Array) -> Array:
        return 1 + np.square(weights)

    def h(self, weights: Array) -> Array:
        return np.arctan(weights)

    def h_inverse(self, dual: Array) -> Array:
        return np.where(np.abs(dual) < np.pi / 2, np.tan(dual), np.nan)

    def H(self, weights: Array) -> Array:
        return weights * np.arctan(weights) - np.log1p(np.square(weights)) / 2


@dataclass(frozen=True)
class Tanh(Reparametrisation):
    """w̃ = tanh w, which keeps every weight in (−1, 1).

    Examples
    --------
    >>> rf.linear.limit([[1, 2]], [2.9], rf.linear.Tanh(), start=0).round(2)
    array([0.95, 0.98])
    """

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    def __call__(self, parameters: Array) -> Array:
        return np.tanh(parameters)

    def derivative(self, parameters: Array) -> Array:
        return np.cosh(parameters) ** -2.0

    def inverse(self, weights: Array) -> Array:
        return np.arctanh(weights)

    def mobility(self, weights: Array) -> Array:
        return (1 - np.square(weights)) ** 2

    def h(self, weights: Array) -> Array:
        parameters = np.arctanh(weights)
        return parameters / 2 + np.sinh(2 * parameters) / 4

    def h_inverse(self, dual: Array) -> Array:
        position = np.arcsinh(np.multiply(dual, 4.0)) * _TANH_NODES_PER_UNIT
        node = np.rint(position)
        offset = position - node
        table = _tanh_table()
        c0, c1, c2, c3 = table.take(node.astype(int) + table.shape[1] // 2, axis=1, mode="clip")
        return ((c3 * offset + c2) * offset + c1) * offset + c0

    def H(self, weights: Array) -> Array:
        return weights * np.arctanh(weights) / 2


@cache
def _tanh_table() -> Array:
    """Cubics that give w̃ from arsinh(4h) to rounding error, faster than solving for it."""

    def weights(position: Array) -> Array:
        target = np.sinh(position / _TANH_NODES_PER_UNIT)
        s = np.arcsinh(target - np.arcsinh(target / 2))
        for _ in range(4):  # Newton's method on s + sinh s = 4h, where s = 2w
            s -= (s + np.sinh(s) - target) / (1 + np.cosh(s))
        return np.tanh(s / 2)

    nodes = np.arange(-38.0 * _TANH_NODES_PER_UNIT, 38 * _TANH_NODES_PER_UNIT + 1)  # until w̃ is ±1
    centre, offsets = weights(nodes), np.array([-0.45, 0.25, 0.5])
    rises = weights(nodes + offsets[:, None]) - centre
    return np.vstack([centre, np.linalg.inv(offsets[:, None] ** [1, 2, 3]) @ rises])
