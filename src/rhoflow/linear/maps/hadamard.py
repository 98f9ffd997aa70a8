"""The reparametrisations of diagonal linear networks, which favour sparse weights."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from rhoflow.errors import InputError
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, finite_array, number_above
from rhoflow.linear.numerics.roots import bracketed_newton


@dataclass(frozen=True)
class Hadamard(Reparametrisation):
    """w̃ = w^L for w > 0. The weights stay positive, and a small start favours a small ℓ_1 norm.

    Parameters
    ----------
    depth
        L, which is at least 2.

    Examples
    --------
    >>> rf.linear.limit([[1, 2]], [4], rf.linear.Hadamard(), start=1e-12).round(3)
    array([0., 2.])
    """

    depth: float = 2

    def __post_init__(self) -> None:
        if finite_array("depth", self.depth).ndim or self.depth < 2:
            raise InputError(
                f"depth must be one number of at least 2, got {self.depth}; "
                "for a depth L between 1 and 2 use Power(2 / L)"
            )

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    def __call__(self, parameters: Array) -> Array:
        return np.power(parameters, float(self.depth))

    def derivative(self, parameters: Array) -> Array:
        return self.depth * np.power(parameters, self.depth - 1.0)

    def inverse(self, weights: Array) -> Array:
        return np.power(weights, 1 / self.depth)

    def h(self, weights: Array) -> Array:
        L = self.depth
        return np.log(weights) / 4 if L == 2 else np.power(weights, 2 / L - 1) / (L * (2 - L))

    def h_inverse(self, dual: Array) -> Array:
        L = self.depth
        if L == 2:
            return np.exp(np.multiply(dual, 4))
        base = np.multiply(dual, L * (2 - L))
        return np.where(base > 0, base, np.nan) ** (L / (2 - L))

    def H(self, weights: Array) -> Array:
        L = self.depth
        if L == 2:
            return (xlogy(weights, weights) - weights) / 4
        return np.power(weights, 2 / L) / (2 * (2 - L))


@dataclass(frozen=True)
class SignedHadamard(Reparametrisation):
    """w̃ = u^L − v^L, for weights of either sign. The parameters are the pair (u, v).

    Parameters
    ----------
    depth
        L, which is at least 2.
    scale
        The value of u^L = v^L at w̃ = 0. With `start=0` it is the size of the initialisation: the
        smaller it is, the nearer the limit is to the least ℓ_1 norm.

    Examples
    --------
    >>> rf.linear.limit([[1, -2]], [4], rf.linear.SignedHadamard(2, 1e-12), start=0).round(3)
    array([ 0., -2.])
    """

    depth: float = 2
    scale: float = 1e-6
    factors = 2

    def __post_init__(self) -> None:
        Hadamard(self.depth)
        number_above("scale (u = v = 0 is a saddle point)", self.scale, 0)

    @property
    def _half(self) -> Hadamard:
        return Hadamard(self.depth)

    @property
    def _exponent(self) -> float:
        return self.depth / (self.depth - 2)

    @property
    def _dual_radius(self) -> float:
        return -float(self._half.h(np.array(self.scale)))

    def __call__(self, parameters: Array) -> Array:
        return self._half(parameters[0]) - self._half(parameters[1])

    def derivative(self, parameters: Array) -> Array:
        u, v = self._half.derivative(parameters)
        return np.stack([u, -v])

    def inverse(self, weights: Array) -> Array:
        return self._half.inverse(self._parts(weights))

    def mobility(self, weights: Array) -> Array:
        return self._half.mobility(self._parts(weights)).sum(axis=0)

    def h(self, weights: Array) -> Array:
        angle = self._angle(weights)
        return angle / 4 if self.depth == 2 else self._dual_radius * np.tanh(angle)

    def h_inverse(self, dual: Array) -> Array:
        if self.depth == 2:
            return 2 * self.scale * np.sinh(np.multiply(dual, 4))
        ratio = np.divide(dual, self._dual_radius)
        angle, m = np.arctanh(np.where(np.abs(ratio) < 1, ratio, np.nan)), self._exponent
        return 2 * self.scale * np.cosh(angle) ** m * np.sinh(m * angle)

    def H(self, weights: Array) -> Array:
        return self._half.bregman(np.moveaxis(self._parts(weights), 0, -1), self.scale)

    def _angle(self, weights: Array) -> Array:
        """σ with w̃ = 2·scale·sinh σ at depth 2, and 2·scale·cosh^m σ·sinh mσ beyond it."""
        ratio = np.abs(weights) / (2 * self.scale)
        if self.depth == 2:
            return np.copysign(np.arcsinh(ratio), weights)
        m = self._exponent

        def damped(angle: Array) -> Array:
            return np.arcsinh(ratio * np.cosh(angle) ** -m)

        most = np.arcsinh(ratio) / m
        angle = bracketed_newton(
            lambda angle: m * angle - damped(angle),
            lambda angle: m + m * np.tanh(angle) * np.tanh(damped(angle)),
            np.zeros_like(most),
            (most / 4, 2 * most),
            most,
        )
        return np.copysign(angle, weights)

    def _parts(self, weights: Array) -> Array:
        """(u^L, v^L), stacked."""
        angle = self._angle(weights)
        growth = np.exp([angle, -angle])
        if self.depth == 2:
            return self.scale * growth
        return self.scale * (np.cosh(angle) * growth) ** self._exponent
