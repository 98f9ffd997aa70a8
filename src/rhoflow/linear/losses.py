"""Losses L(z, y) of the predictions z and the labels y."""

import numpy as np
from scipy.special import expit

from rhoflow.linear.numerics.arrays import Array, Function, number_above, signed_power
from rhoflow.linear.numerics.autodiff import differentiate


class Loss:
    """A user's loss L(z, y) of the predictions z. It must be zero at z = y.

    Parameters
    ----------
    function
        `function(z, y)` returns one term for each row, and the terms are added up. A loss that
        couples the rows returns one number instead.
    gradient
        `gradient(z, y)`, in z. It is found if not given, unless the loss couples the rows.

    Examples
    --------
    >>> quartic = rf.linear.Loss(lambda z, y: (z - y) ** 4)
    >>> rf.linear.flow([[1]], [2], rf.linear.Identity(), 0, [1], loss=quartic).weights[-1].round(3)
    array([1.652])
    """

    def __init__(self, function: Function, gradient: Function | None = None) -> None:
        self.function = function
        self.gradient = gradient or differentiate(function)

    def __call__(self, predictions: Array, y: Array) -> float:
        return float(np.sum(self.function(predictions, y)))


class PowerLoss(Loss):
    """Σ|z − y|^q.

    Parameters
    ----------
    q
        A number above 1. Below 2, the loss can reach zero in finite time.

    Examples
    --------
    >>> loss = rf.linear.PowerLoss(1.5)
    >>> round(rf.linear.flow([[1]], [9], rf.linear.Identity(), 0, [5], loss=loss).stopped_at, 4)
    4.0
    """

    def __init__(self, q: float) -> None:
        self.q = q = number_above("q", q, 1)
        super().__init__(
            lambda z, y: np.abs(z - y) ** q,
            lambda z, y: 2 * (z - y) if q == 2 else q * signed_power(z - y, q - 1),
        )

    def __repr__(self) -> str:
        return f"PowerLoss({self.q:g})"


class SquaredLoss(PowerLoss):
    """‖z − y‖², without a factor ½. This is the default.

    Examples
    --------
    >>> rf.linear.SquaredLoss()(3.0, 1.0)
    4.0
    """

    def __init__(self) -> None:
        super().__init__(2)


class MarginLoss(Loss):
    """A loss that falls as each margin y z grows, for labels y of −1 and 1. It is never zero."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class LogisticLoss(MarginLoss):
    """Σ log(1 + e^(−y z)), for labels y of −1 and 1.

    Examples
    --------
    >>> round(rf.linear.LogisticLoss()(0, 1), 4)
    0.6931
    """

    def __init__(self) -> None:
        super().__init__(lambda z, y: np.logaddexp(0, -y * z), lambda z, y: -y * expit(-y * z))


class ExponentialLoss(MarginLoss):
    """Σ e^(−y z), for labels y of −1 and 1.

    Examples
    --------
    >>> round(rf.linear.ExponentialLoss()(1, -1), 4)
    2.7183
    """

    def __init__(self) -> None:
        super().__init__(lambda z, y: np.exp(-y * z), lambda z, y: -y * np.exp(-y * z))
