"""A checked problem: data, reparametrisation, start, link and loss."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.links import LINKS, Link, as_link
from rhoflow.linear.losses import Loss, MarginLoss, PowerLoss, SquaredLoss
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import (
    Array,
    Matrix,
    finite_array,
    finite_matrix,
    largest,
    row_norms,
)


class Problem:
    """Minimise L(link(A w̃), y) over w̃ = ρ(w), from w̃ = start."""

    def __init__(
        self,
        A: Matrix,
        y: ArrayLike,
        reparametrisation: Reparametrisation,
        start: ArrayLike,
        link: Link | str = "identity",
        loss: Loss | None = None,
    ) -> None:
        self.A = finite_matrix(A)
        rows, columns = self.A.shape
        self.row_norms = row_norms(self.A)
        self.is_tall = rows > columns
        self.y = np.atleast_1d(finite_array("y", y))
        if self.y.shape != (rows,):
            raise InputError(f"y must have shape ({rows},) to match A, got shape {self.y.shape}")
        if not isinstance(reparametrisation, Reparametrisation):
            raise InputError(
                "expected a reparametrisation such as Sinh() or Custom(function), "
                f"got {reparametrisation!r}"
            )
        self.reparametrisation = reparametrisation
        self.start = _checked_start(start, reparametrisation, columns)
        self.link = as_link(link)
        self.loss = SquaredLoss() if loss is None else loss
        self.target = (
            self._margin_target() if isinstance(loss, MarginLoss) else self.link.preimage(self.y)
        )
        self.is_separable = self._check_loss()

    def loss_at(self, outputs: Array) -> float:
        return self.loss(self.link.function(outputs), self.y)

    def force(self, outputs: Array, y: Array | None = None) -> Array:
        """The loss's gradient with respect to the outputs A w̃."""
        y = self.y if y is None else y
        return self.link.slope(outputs) * self.loss.gradient(self.link.function(outputs), y)

    def output_scale(self, weight_scale: float) -> Array:
        """A size for each row's output, against which its residual is judged."""
        return np.abs(self.target) + self.row_norms * (weight_scale or 1.0)

    def force_exponents(self) -> Array:
        """The κ with force ∝ |residual|^κ near each row's target; NaN where there is none."""
        if isinstance(self.loss, MarginLoss):
            return np.ones_like(self.y)
        offset = 1e-6 * self.output_scale(largest(self.target / self.row_norms))
        with np.errstate(all="ignore"):
            forces = np.array([self.force(self.target + k * offset) for k in (1, -1, 4, -4)])
            return np.fmin.reduce(np.log(forces[2:] / forces[:2]) / np.log(4))

    def _margin_target(self) -> Array:
        """No outputs are best, so those with a margin of 1 stand in, to set the scales."""
        if (wrong := np.abs(self.y) != 1).any():
            found = f"y[{wrong.argmax()}] = {self.y[wrong][0]:g}"
            raise InputError(f"{self.loss} needs labels of −1 and 1, but {found}")
        if self.link is not LINKS["identity"]:
            raise InputError(f"{self.loss} takes the outputs A w̃ themselves: leave out the link")
        return self.y

    def _check_loss(self) -> bool:
        """Refuse a loss that is not least at z = y, and tell whether it has one term per row."""
        if not isinstance(self.loss, Loss):
            raise InputError(f"loss must be PowerLoss(q) or Loss(function), got {self.loss!r}")
        if isinstance(self.loss, PowerLoss | MarginLoss):
            return True
        for share in np.geomspace(1e-3, 10, 9):  # the loss may ignore small residuals
            shift = share * (np.abs(self.target) + (largest(self.target) or 1.0))
            above, below = (self.link.function(self.target + sign * shift) for sign in (1, -1))
            if any(np.any(self.loss.function(z, self.y)) for z in (above, below)):
                break
        terms, gradient = self.loss.function(above, self.y), self.loss.gradient(above, self.y)
        if np.shape(terms) not in ((), self.y.shape) or np.shape(gradient) != self.y.shape:
            raise InputError("the loss and its gradient must return one entry per row of A")
        rises = np.array([self.loss.gradient(z, self.y) @ (z - self.y) for z in (above, below)])
        nearby = self.loss(above, self.y) + self.loss(below, self.y)
        is_zero = abs(self.loss(self.y, self.y)) <= 1e-6 * nearby
        if not (rises.min() >= 0 and rises.any() and is_zero):
            raise InputError("the loss must be zero at z = y, and grow away from there")
        if np.ndim(terms) and (self.force_exponents() < 1e-3).any():
            raise InputError("the loss must be differentiable at z = y, unlike |z − y|")
        return np.ndim(terms) == 1


def _checked_start(start: ArrayLike, reparametrisation: Reparametrisation, columns: int) -> Array:
    given = finite_array("start", start)
    if given.shape not in ((), (columns,)):
        raise InputError(f"start must be a number or have shape ({columns},), got {given.shape}")
    lower, upper = reparametrisation.bounds
    if np.shape(lower) not in ((), (columns,)):
        raise InputError(f"{np.size(lower)} reparametrisations were given for {columns} columns")
    weights, lower, upper = np.broadcast_arrays(np.full(columns, given), lower, upper)
    with np.errstate(all="ignore"):
        mobility = reparametrisation.mobility(weights)
        recovered = reparametrisation.h_inverse(reparametrisation.h(weights))
    outside = (weights <= lower) | (weights >= upper)
    on_saddle = ~(mobility > 0) & ~outside | (mobility == 0) & (weights == 0)
    if on_saddle.any():
        index = on_saddle.argmax()
        raise InputError(
            f"start[{index}] = {weights[index]:g} is a saddle point of {reparametrisation}: its "
            "derivative vanishes there, so that weight need never move. Start a little away from it"
        )
    if outside.any():
        index = outside.argmax()
        raise InputError(
            f"start[{index}] = {weights[index]:g} is outside the range "
            f"({lower[index]:g}, {upper[index]:g}) of {reparametrisation}"
        )
    if not largest(recovered - weights) <= 1e-6 * (1 + largest(weights)):
        raise InputError(f"start is too large for {reparametrisation} in double precision")
    return weights
