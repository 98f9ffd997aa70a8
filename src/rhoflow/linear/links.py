"""Links: the injective functions that turn the model's outputs A w̃ into predictions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from rhoflow.errors import InputError
from rhoflow.linear.numerics.arrays import Array, Function
from rhoflow.linear.numerics.autodiff import differentiate
from rhoflow.linear.numerics.tabulation import Grid, Inverse


@dataclass(frozen=True)
class Link:
    """A function that turns the model's outputs A w̃ into its predictions.

    Parameters
    ----------
    function, derivative, inverse
        A strictly monotone NumPy function on the real line. Its derivative and inverse are found if
        not given. If both are given, the function may differ from row to row.

    Examples
    --------
    >>> cubic = rf.linear.Link(lambda v: v + v**3)
    >>> rf.linear.limit([[1]], [10], rf.linear.Identity(), 0, link=cubic).round(6)
    array([2.])
    """

    function: Function
    derivative: Function | None = None
    inverse: Function | None = None

    def slope(self, outputs: Array) -> Array:
        return (self.derivative or differentiate(self.function))(outputs)

    def preimage(self, y: Array) -> Array:
        """The outputs that predict y exactly."""
        with np.errstate(all="ignore"):
            outputs = (self.inverse or self._tabulated_inverse())(y)
            # A bounded link rounds to its bound, where its slope is lost.
            reached = np.isfinite(outputs) & (self.function(outputs + 1 + np.abs(outputs)) != y)
            reached &= self.function(outputs - 1 - np.abs(outputs)) != y
        if not reached.all():
            row = reached.argmin()
            raise InputError(f"y[{row}] = {y[row]:g} is outside the range of the link")
        if not np.allclose(self.function(outputs), y, rtol=1e-8, atol=1e-12):
            raise InputError("the link's inverse does not invert its function")
        return outputs

    def _tabulated_inverse(self) -> Inverse:
        grid = Grid("the link", self.function, self.slope, (-np.inf, np.inf), ())
        return Inverse(self.function, self.slope, grid.points)


LINKS = {
    "identity": Link(np.positive, np.ones_like, np.positive),
    "exp": Link(np.exp, np.exp, np.log),
    "logistic": Link(expit, lambda v: expit(v) * expit(-v), logit),
    "softplus": Link(lambda v: np.logaddexp(0, v), expit, lambda y: y + np.log(-np.expm1(-y))),
    "sinh": Link(np.sinh, np.cosh, np.arcsinh),
    "tanh": Link(np.tanh, lambda v: np.cosh(v) ** -2.0, np.arctanh),
}


def as_link(link: Link | str) -> Link:
    if isinstance(link, Link):
        return link
    if isinstance(link, str) and link in LINKS:
        return LINKS[link]
    raise InputError(f"link must be Link(function) or one of {', '.join(LINKS)}; got {link!r}")
