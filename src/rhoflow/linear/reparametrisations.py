"""Maps w̃ = ρ(w) from parameters to weights, and the geometry that each one induces."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.arrays import Array, finite_array, signed_power

_TANH_NODES_PER_UNIT = 1024


class Reparametrisation(ABC):
    """An entrywise map ρ, with h′ = ((ρ⁻¹)′)² and H′ = h.

    Gradient flow on w moves h(w̃) by minus the loss's gradient in w̃.
    """

    factors = 1
    """Parameters per weight. If there are two, they are stacked along a first axis."""

    @property
    def bounds(self) -> tuple[float | Array, float | Array]:
        """The ends of the open interval in which the weights lie."""
        return -np.inf, np.inf

    @abstractmethod
    def __call__(self, parameters: Array) -> Array:
        """The weights ρ(w)."""

    @abstractmethod
    def derivative(self, parameters: Array) -> Array:
        """ρ′(w)."""

    @abstractmethod
    def inverse(self, weights: Array) -> Array:
        """The parameters ρ⁻¹(w̃)."""

    @abstractmethod
    def h(self, weights: Array) -> Array:
        """The mirror map."""

    @abstractmethod
    def h_inverse(self, dual: Array) -> Array:
        """The weights at which h takes these values; NaN for a value that it never takes."""

    @abstractmethod
    def H(self, weights: Array) -> Array:
        """The potential of each entry."""

    def mobility(self, weights: Array) -> Array:
        """1/h′(w̃) = ρ′(w)², the speed of a weight per unit of gradient."""
        return self.derivative(self.inverse(weights)) ** 2

    def potential(self, weights: ArrayLike) -> Array:
        """F(w̃) = Σ H(w̃ᵢ), summed over the last axis."""
        with np.errstate(divide="ignore"):
            return self.H(self._within_bounds("weights", weights)).sum(axis=-1)

    def bregman(self, weights: ArrayLike, reference: ArrayLike) -> Array:
        """D_F(p, q) = F(p) − F(q) − ⟨∇F(q), p − q⟩, summed over the last axis."""
        p, q = self._within_bounds("weights", weights), self._within_bounds("reference", reference)
        if 1 not in (p.shape[-1], q.shape[-1]) and p.shape[-1] != q.shape[-1]:
            raise InputError(f"weights of shape {p.shape} do not match a reference of {q.shape}")
        with np.errstate(divide="ignore", invalid="ignore"):
            terms = np.where(p == q, 0.0, self.H(p) - self.H(q) - self.h(q) * (p - q))
        # Infinite potentials leave NaN, and rounding may leave a tiny negative term.
        return np.where(np.isnan(terms), np.inf, np.maximum(terms, 0)).sum(axis=-1)

    def _within_bounds(self, name: str, values: ArrayLike) -> Array:
        array = np.atleast_1d(finite_array(name, values))
        lower, upper = self.bounds
        if np.ndim(lower) and array.shape[-1] not in (1, np.size(lower)):
            raise InputError(f"{name} must have {np.size(lower)} entries, got shape {array.shape}")
        if np.any((array < lower) | (array > upper)):
            raise InputError(f"{name} must lie in the range of {self}")
        return array


@dataclass(frozen=True)
class Identity(Reparametrisation):
    """w̃ = w. The flow ends at the solution nearest to the start."""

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
    """w̃ = sign(w)|w|^(2/p) for 1 < p ≤ 2. From a small start it favours a small ℓ_p norm."""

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
    """w̃ = sinh w. Its potential is quadratic near zero and linear far away, like Huber's."""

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
    """w̃ = tanh w, which keeps every weight in (−1, 1)."""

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
