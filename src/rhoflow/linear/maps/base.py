"""Maps w̃ = ρ(w) from parameters to weights, and the geometry that each one induces."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.numerics.arrays import Array, finite_array


class Reparametrisation(ABC):
    """The base class of entrywise maps ρ from parameters w to weights w̃.

    A map has a mirror map h and a potential H, with h′ = ((ρ⁻¹)′)² and H′ = h. Gradient flow on w
    moves h(w̃) by minus the loss's gradient in w̃. `Custom` derives all of this from ρ alone.

    Examples
    --------
    >>> float(rf.linear.Identity().bregman([3, 4], [0, 0]))
    12.5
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
