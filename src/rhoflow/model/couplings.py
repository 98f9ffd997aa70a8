"""A coupling between two species, as a term of each one's own energy.

Each of the two takes half of its value, and the whole of its derivative by that species' density.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.energies import Energy, Nodes, Term
from rhoflow.model.internal import InternalEnergy
from rhoflow.model.kernels import RadialKernel
from rhoflow.model.pointwise import inside


class Company:
    """Where a solver leaves the species' densities, and any small changes, for these terms."""

    def __init__(self) -> None:
        self.densities: dict[str, Array] = {}
        self.changes: dict[str, Array] = {}
        self.is_absent = False

    @contextmanager
    def absent(self) -> Iterator[None]:
        """While each species is set up, the others count as empty."""
        self.is_absent = True
        try:
            yield
        finally:
            self.is_absent = False


class Shared(Term):
    is_checked = is_convex = True  # convexity is checked for all the species together

    def __init__(self, other: str, company: Company, source: Term) -> None:
        self.other, self._company, self.source = other, company, source

    def __repr__(self) -> str:
        return f"<{self.source!r} with {self.other}>"

    def _others(self, density: Array) -> Array:
        if self._company.is_absent:
            return 0 * density
        others = self._company.densities.get(self.other)
        if others is None:
            raise InputError(f"this species is coupled to {self.other}; use its whole System")
        return others


class CrossInteraction(Shared):
    def __init__(self, other: str, company: Company, source: Term, term: Term) -> None:
        super().__init__(other, company, source)
        self.term, self._mass = term, 0.0
        self.depends_on_time, self.is_convolved = term.depends_on_time, term.is_convolved
        radial = [kernel for kernel in term.kernels if isinstance(kernel, RadialKernel)]
        self.cores = tuple(core for core in (*radial, *term.cores) if core.can_blow_up)

    def on(self, nodes: Nodes) -> Term:
        return CrossInteraction(self.other, self._company, self.source, self.term.on(nodes))

    def at(self, t: float) -> Term:
        if not self.depends_on_time:
            return self
        return CrossInteraction(self.other, self._company, self.source, self.term.at(t))

    def signals(self, times: Array) -> Array:
        return self.term.signals(times)

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        self._mass = self._mass or nodes.integrate(self._others(density))
        return self.term.derivative(self._others(density), nodes)

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return nodes.integrate(density * derivative) / 2

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        """For the other species' change, on which alone this depends."""
        others = self._company.changes.get(self.other)
        return 0 * change if others is None else self.term.hessian(density, others, nodes)

    def stiffness(self, mass: float) -> float | None:
        """The two halves of a coupling bound its rate only together."""
        return self.term.stiffness(self._mass)


class CrossPressure(Shared):
    """∫H(ρ, ρ′), where ρ′ is the other species' density."""

    is_local, _t = True, 0.0

    def __init__(self, name: str, other: str, company: Company, source: InternalEnergy) -> None:
        super().__init__(other, company, source)
        self._function, self._scale = source.between(name, other)
        self.depends_on_time = self._function.depends_on_time

    def at(self, t: float) -> Self:
        now = copy.copy(self)
        now._t = t
        return now

    def signals(self, times: Array) -> Array:
        trials = np.array([[0.1], [0.3]])
        return self._function(trials, trials, by=(0, 1), t=times) + 0 * trials * times

    def slopes(self, density: Array, *by: int) -> Array:
        pair = (inside(each, np.inf) for each in (density, self._others(density)))
        return self._scale * self._function(*pair, by=by, t=self._t)

    def value(self, density: Array, nodes: Nodes) -> float:
        return nodes.integrate(self.slopes(density)) / 2

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return self.slopes(density, 0)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self.slopes(density, 0, 0) * change


def coupling_terms(
    energy: Energy, name: str, other: str, domain: Domain, company: Company
) -> list[Term]:
    """What the species `name` has of its coupling to `other`."""
    terms: list[Term] = []
    for source in energy.terms:
        if isinstance(source, InternalEnergy):
            terms.append(CrossPressure(name, other, company, source))
            continue
        term = source.in_domain(domain)
        if not (term.at(0.0).kernels or term.at(0.0).cores):
            raise InputError(
                f"it must be an Interaction, a Poisson or an InternalEnergy, not {source!r}"
            )
        terms.append(CrossInteraction(other, company, source, term))
    return terms
