"""Losses L(z, y): convex in the predictions z, and zero exactly at z = y."""

import numpy as np

from rhoflow.linear.numerics.arrays import Array, Function, number_above, signed_power
from rhoflow.linear.numerics.autodiff import differentiate


class Loss:
    """A user's loss. `function(z, y)` returns one term per row, and the terms are added up.

    The gradient in z is found automatically unless it is given. A loss that couples the rows
    returns one number instead, and needs `gradient(z, y)`.
    """

    def __init__(self, function: Function, gradient: Function | None = None) -> None:
        self.function = function
        self.gradient = gradient or differentiate(function)

    def __call__(self, predictions: Array, y: Array) -> float:
        return float(np.sum(self.function(predictions, y)))


class PowerLoss(Loss):
    """Σ|z − y|^q for q > 1. Below q = 2 it can reach zero in finite time."""

    def __init__(self, q: float) -> None:
        self.q = q = number_above("q", q, 1)
        super().__init__(
            lambda z, y: np.abs(z - y) ** q,
            lambda z, y: 2 * (z - y) if q == 2 else q * signed_power(z - y, q - 1),
        )

    def __repr__(self) -> str:
        return f"PowerLoss({self.q:g})"


class SquaredLoss(PowerLoss):
    """‖z − y‖², without a factor ½. This is the default."""

    def __init__(self) -> None:
        super().__init__(2)
