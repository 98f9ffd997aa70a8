"""Reparametrisations from a user's function, or from the regulariser that they should induce."""

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.errors import InputError
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, Function
from rhoflow.linear.numerics.autodiff import differentiate
from rhoflow.linear.numerics.tabulation import Antiderivative, Grid, Inverse


def _floats(values: ArrayLike) -> Array:
    return np.asarray(values, dtype=float)


def _label(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


class Custom(Reparametrisation):
    """w̃ = function(w), for a function of the user's.

    h and H come from quadrature, and vanish at w = 0 if that is in the domain.

    Parameters
    ----------
    function, derivative
        A strictly monotone, entrywise NumPy function. Its derivative is found if not given.
    domain
        The open interval of w on which the function is used.
    singular
        The points other than 0 where the derivative vanishes.

    Examples
    --------
    >>> rf.linear.Custom(lambda w: w + w**3).inverse([2, 10]).round(6)
    array([1., 2.])
    """

    def __init__(
        self,
        function: Function,
        derivative: Function | None = None,
        *,
        domain: ArrayLike = (-np.inf, np.inf),
        singular: ArrayLike = (),
    ) -> None:
        slope = derivative or differentiate(function)
        self._function, self._slope = function, slope
        grid = Grid("the reparametrisation", function, slope, domain, singular)
        with np.errstate(all="ignore"):
            grid.refuse_jumps(function, slope, "it must be continuously differentiable")
            # As functions of w: h is ∫dw/ρ′, and the convex conjugate of H is ∫ρ dh.
            self._dual = Antiderivative(lambda w: 1 / slope(w), grid)
            self._conjugate = Antiderivative(lambda w: function(w) / slope(w), grid)
            self._from_weights = Inverse(function, slope, self._dual.points)
            self._from_dual = Inverse(self._dual, lambda w: 1 / slope(w), self._dual.points)

    def __repr__(self) -> str:
        return f"Custom({_label(self._function)})"

    @property
    def bounds(self) -> tuple[float, float]:
        return self._from_weights.bounds

    def __call__(self, parameters: Array) -> Array:
        return self._function(_floats(parameters))

    def derivative(self, parameters: Array) -> Array:
        return self._slope(_floats(parameters))

    def inverse(self, weights: Array) -> Array:
        return self._from_weights(_floats(weights))

    def h(self, weights: Array) -> Array:
        return self._dual(self.inverse(weights))

    def h_inverse(self, dual: Array) -> Array:
        return self._function(self._from_dual(_floats(dual)))

    def H(self, weights: Array) -> Array:
        parameters = self.inverse(weights)
        return weights * self._dual(parameters) - self._conjugate(parameters)


class FromRegulariser(Reparametrisation):
    """The reparametrisation whose potential is Σ regulariser(w̃ᵢ): ρ⁻¹ = ∫√(regulariser″).

    A flow that starts at the regulariser's minimum ends at the solution on which it is least.

    Parameters
    ----------
    regulariser, derivative, second_derivative
        A strictly convex, entrywise NumPy function. Its derivatives are found if not given.
    domain
        The open interval of w̃ on which the regulariser is used.
    singular
        The points other than 0 where the second derivative is zero or infinite.

    Examples
    --------
    >>> rho = rf.linear.FromRegulariser(lambda z: z**2 + z**4)
    >>> rf.linear.limit([[1, 6]], [13], rho, start=0).round(3)
    array([1., 2.])
    """

    def __init__(
        self,
        regulariser: Function,
        derivative: Function | None = None,
        second_derivative: Function | None = None,
        *,
        domain: ArrayLike = (-np.inf, np.inf),
        singular: ArrayLike = (),
    ) -> None:
        slope = derivative or differentiate(regulariser)
        curvature = second_derivative or differentiate(slope)
        self._regulariser, self._slope, self._curvature = regulariser, slope, curvature
        # Near zero the weights can be as small as the square of the parameters.
        name = "the slope of a strictly convex regulariser"
        grid = Grid(name, slope, curvature, domain, singular, finest=1e-70)
        if grid.direction < 0:
            raise InputError("the regulariser must be strictly convex, but it is concave")
        with np.errstate(all="ignore"):
            grid.refuse_jumps(slope, curvature, "round off any kink, as |z|^1.1 does for |z|")
            self._parameters = Antiderivative(self._stretch, grid)
            self._from_parameters = Inverse(
                self._parameters, self._stretch, self._parameters.points
            )
            self._from_dual = Inverse(slope, curvature, self._parameters.points)

    def __repr__(self) -> str:
        return f"FromRegulariser({_label(self._regulariser)})"

    def _stretch(self, weights: Array) -> Array:
        return np.sqrt(self._curvature(weights))

    @property
    def bounds(self) -> tuple[float, float]:
        return self._parameters.points[0], self._parameters.points[-1]

    def __call__(self, parameters: Array) -> Array:
        return self._from_parameters(_floats(parameters))

    def derivative(self, parameters: Array) -> Array:
        return np.sqrt(self.mobility(self(parameters)))

    def inverse(self, weights: Array) -> Array:
        return self._parameters(_floats(weights))

    def mobility(self, weights: Array) -> Array:
        with np.errstate(all="ignore"):
            # An infinite curvature, as |z|^p has at 0, may evaluate to NaN.
            return np.nan_to_num(1 / self._curvature(_floats(weights)), nan=0.0, posinf=np.inf)

    def h(self, weights: Array) -> Array:
        return self._slope(_floats(weights))

    def h_inverse(self, dual: Array) -> Array:
        return self._from_dual(_floats(dual))

    def H(self, weights: Array) -> Array:
        return self._regulariser(_floats(weights))
