"""A gradient flow: a free energy on a domain, and the density it starts from."""

from dataclasses import dataclass
from typing import Any, TypeVar

from rhoflow.errors import InputError
from rhoflow.model.checks import number
from rhoflow.model.domain import Domain
from rhoflow.model.energies import Energy, Entropy, Interaction, Potential
from rhoflow.model.fields import Field, as_field
from rhoflow.model.kernels import interaction_kernel
from rhoflow.model.mesh_domain import as_domain

Term = TypeVar("Term", bound=Energy)


@dataclass(frozen=True)
class Start:
    """An initial density on the flow's domain, to be scaled to `mass` if that is given."""

    density: Field
    mass: float | None


class GradientFlow:
    """∂ρ/∂t = ∇·(ρ∇ δF/δρ) in `domain`, with no flux through its walls."""

    def __init__(self, domain: Domain, energy: Energy) -> None:
        domain = as_domain(domain)
        if not isinstance(energy, Energy):
            raise InputError(f"the energy must be a sum of terms such as Entropy, not {energy!r}")
        self.domain, self.energy = domain, energy
        self.tau = float(sum(term.tau for term in self.terms(Entropy)))
        self.potentials = [
            as_field(term.potential, domain, "potential") for term in self.terms(Potential)
        ]
        self.kernels = [interaction_kernel(term.kernel, domain) for term in self.terms(Interaction)]

    def __repr__(self) -> str:
        return f"GradientFlow({self.domain!r}, {self.energy!r})"

    @property
    def flow(self) -> "GradientFlow":
        """Itself, so that solvers treat flows and networks alike."""
        return self

    def terms(self, kind: type[Term]) -> list[Term]:
        return [term for term in self.energy.terms if isinstance(term, kind)]

    def start(self, density: Any, mass: float | None = None) -> Start:
        field = as_field(density, self.domain, "initial density", is_density=True)
        if mass is None:  # another run's result keeps its mass on any mesh
            return Start(field, getattr(density, "mass", None))
        return Start(field, number("mass", mass, above=0))
