"""A gradient flow: a free energy on a domain, and the density it starts from."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import number
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field, as_field
from rhoflow.model.distributions import Distribution
from rhoflow.model.energies import Energy
from rhoflow.model.gaps import smooth_error
from rhoflow.model.measures import Cloud, Density


@dataclass(frozen=True)
class Start:
    """An initial density on the flow's domain, to be scaled to `mass` if that is given."""

    density: Field
    mass: float | None
    result: Density | None = None  # the run that it comes from, which may have piles on its walls
    cloud: Cloud | None = None  # point masses, in place of `density`

    @property
    def errors(self) -> dict[str, float]:
        """What that run said of its own errors, by column of the diagnostics."""
        return self.result.errors if self.result else {}

    @cached_property
    def w2_error(self) -> float:
        return smooth_error(self.result) if self.result else 0.0


class GradientFlow:
    """∂ρ/∂t = ∇·(ρ∇ δF/δρ) in `domain`, with no flux through its walls.

    Parameters
    ----------
    domain
        A `Box`, a `Ball`, a `Mesh` or a DOLFINx mesh.
    energy
        The free energy F: a term, or a sum of terms.

    Examples
    --------
    >>> rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(0.1) + rf.Potential("x"))
    GradientFlow(Box([[0.0, 1.0]]), Entropy(tau=0.1) + Potential('x'))
    """

    def __init__(self, domain: Domain, energy: Energy) -> None:
        domain = as_domain(domain)
        if not isinstance(energy, Energy):
            raise InputError(f"the energy must be a sum of terms such as Entropy, not {energy!r}")
        self.domain, self.energy = domain, energy
        self.terms = terms = [term.in_domain(domain) for term in energy.terms]
        self.tau = math.fsum(term.tau for term in terms)
        if abs(self.tau) < 1e-14 * sum(abs(term.tau) for term in terms):
            self.tau = 0.0
        if self.tau < 0:
            raise InputError(f"the entropies must add up to at least 0, not {self.tau:g}")
        self.potentials = [field for term in terms for field in term.potentials]
        self.kernels = [kernel for term in terms for kernel in term.kernels]
        self.has_pressure = any(term.is_local for term in terms)
        self.diffuses = bool(self.tau) or self.has_pressure
        self.is_convolved = any(term.is_convolved for term in terms)
        self.is_plain = True  # the mobility is ρ, with no birth–death, and nothing depends on t

    def __repr__(self) -> str:
        return f"GradientFlow({self.domain!r}, {self.energy!r})"

    @property
    def flow(self) -> "GradientFlow":
        """Itself, so that solvers treat flows and networks alike."""
        return self

    def start(self, density: Any, mass: float | None = None) -> Start:
        if isinstance(density, Cloud):
            return self._start_at_points(density, 1.0 if mass is None else mass)
        field = as_field(density, self.domain, "initial density", is_density=True)
        if mass is not None:
            is_result = isinstance(density, Density) and density.is_result
            fits = is_result and _share_outside(density, self.domain) <= 0.01
            return Start(field, number("mass", mass, above=0), density if fits else None)
        if not isinstance(density, Density):
            return Start(field, 1.0 if isinstance(density, Distribution) else None)
        if (share := _share_outside(density, self.domain)) > 0.01:
            raise InputError(
                f"about {share:.0%} of the initial density's mass lies outside the domain; give "
                "the mass that the rest should have"
            )
        return Start(field, density.mass, density if density.is_result else None)

    def _start_at_points(self, cloud: Cloud, mass: float) -> Start:
        if not self.tau:
            raise InputError(
                "a Cloud can start only a PDE that has entropy, which turns its points into a "
                "density; add some, or use particles"
            )
        cloud.require_inside(self.domain)
        flat = Field("initial density", lambda points: 1.0, is_density=True)
        return Start(flat, number("mass", mass, above=0), cloud=cloud)


def _share_outside(density: Density, domain: Domain) -> float:
    """Of the mass that lies over half a cell beyond the domain's convex hull, from a sample."""
    masses = density.mesh.nodal_volumes * density.values
    nodes = np.searchsorted(masses.cumsum(), (np.arange(1000) + 0.5) / 1000 * masses.sum())
    return float(np.mean(domain.depth(density.points[nodes]) < -density.mesh.cell_size / 2))
