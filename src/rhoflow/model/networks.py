"""What every network can do, so that nothing else need ask for its class."""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

from rhoflow.core.checks import Array, number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.energies import Energy, Sum
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.solution import Solution
from rhoflow.model.timed import total_noise


class Network(ABC):
    """Neurons of total mass 1, and the gradient flow that their training tends to."""

    domain: Domain
    tau: float
    added: Energy = Sum(())  # terms beyond the risk and the entropy
    delta = 0.0  # the units' radius, if they have one
    quadrature = 0  # about how many fixed inputs stand for a law of inputs, if any do

    @property
    @abstractmethod
    def flow(self) -> GradientFlow: ...

    @property
    @abstractmethod
    def has_pde(self) -> bool: ...

    @abstractmethod
    def start(self, density: Any, mass: float | None = None) -> Start: ...

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """The keys of a case's [network] table that give it, without its added terms."""

    @abstractmethod
    def notes_after(self, solution: Solution) -> list[str]:
        """Collective: what the user should know of a solution of its PDE."""

    @abstractmethod
    def _described(self) -> str: ...

    @property
    def temperature(self) -> float | str:
        """τ with that of any added entropies that change, as a formula in t if there are some."""
        return total_noise(self.tau, self.added.terms)

    def fingerprints(self) -> dict[str, Array]:
        """For each key of `stored` that needs them, numbers that change with its value."""
        return {}

    def with_delta(self, delta: float) -> Self:
        raise InputError("delta is for networks of bumps; this network's units have no radius")

    def with_quadrature(self, count: int) -> Self:
        """The same network, with about so many fixed inputs."""
        return self

    def _require_unit_mass(self, mass: float | None) -> None:
        if mass not in (None, 1):
            raise InputError("mass cannot be set for a network: its neurons' density has mass 1")

    def __repr__(self) -> str:
        return self._described() + "".join(f" + {term!r}" for term in self.added.terms)

    def __add__(self, energy: Energy) -> Self:
        if not isinstance(energy, Energy):
            return NotImplemented
        network = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(network)[name]
        tau = math.fsum([self.tau, *(term.tau for term in energy.terms)])
        network.tau = number("tau", tau, at_least=0)
        network.added = self.added + Sum(tuple(term for term in energy.terms if not term.tau))
        return network

    __radd__ = __add__

    def __sub__(self, energy: Energy) -> Self:
        return self + -energy
