"""An internal energy that is given as a formula in the density."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.pointwise import DensityFormula, first_failure, inside, is_steep
from rhoflow.model.terms import Given


@dataclass(frozen=True, repr=False)
class InternalEnergy(Given):
    """∫H(ρ), for any H that is convex at the densities that the flow meets.

    Parameters
    ----------
    formula
        H, as a formula in `rho`, and perhaps `t`. If it has no value above some density, the flow
        stays below that. As a coupling in a `System`, it is a formula in two species' names.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.InternalEnergy("rho**2 + rho**4"))
    >>> round(rf.free_energy(flow, 2), 6)
    20.0
    """

    formula: str
    _function: DensityFormula = field(init=False, compare=False)
    is_local, is_convex, _t = True, False, 0.0

    def __repr__(self) -> str:
        return self._described(self.formula)

    def stored(self) -> dict[str, Any]:
        return self._stored("internal", self.formula)

    def in_domain(self, domain: Domain) -> Term:
        function = DensityFormula(self.formula, "internal energy", may_change=True)

        def is_defined(density: Array) -> np.ndarray:
            return np.isfinite(function(density)) & np.isfinite(function(density, by=(0,)))

        if not (ceiling := first_failure(is_defined)):
            raise InputError(f"internal energy = {self.formula!r} has no value at small densities")
        if ceiling < math.inf and abs(function(inside(np.array(ceiling), ceiling))) > 1e250:
            ceiling = math.inf  # it only overflows
        steep = is_steep(lambda each: function(np.array([each]), by=(0,)), min(ceiling / 2, 1))
        is_linear = function.is_constant((0,))
        return self._with(
            _function=function,
            ceiling=ceiling,
            is_local=not is_linear,
            is_singular=steep or function.depends_on_time or ceiling < math.inf,
            depends_on_time=function.depends_on_time,
        )

    def between(self, name: str, other: str) -> tuple[DensityFormula, float]:
        """As a formula in two species' densities, and its factor."""
        return DensityFormula(self.formula, "internal energy", (name, other), True), self._scale

    def at(self, t: float) -> Term:
        return self._with(_t=t) if self.depends_on_time else self

    def signals(self, times: Array) -> Array:
        densities = min(self.ceiling, 2) * np.array([[0.1], [0.4], [0.9]])
        return self._function(densities, by=(0, 0), t=times) + 0 * densities * times

    def _evaluate(self, density: Array, *by: int) -> Array:
        return self._scale * self._function(inside(density, self.ceiling), by=by, t=self._t)

    def value(self, density: Array, nodes: Nodes) -> float:
        return nodes.integrate(self._evaluate(density))

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return self._evaluate(density, 0)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self._evaluate(density, 0, 0) * change

    def affine_derivative(self) -> tuple[Any, float] | None:
        if self.is_singular or not self._function.is_constant((0, 0)):
            return None
        return float(self._evaluate(np.zeros(1), 0)[0]), float(self._evaluate(np.ones(1), 0, 0)[0])

    def act_on(self, particles: Particles) -> None:
        raise InputError(
            "langevin cannot take an InternalEnergy, which needs the density at each particle; "
            "use Entropy or a narrow repulsive Interaction"
        )
