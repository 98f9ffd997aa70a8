"""A gradient flow: a free energy on a domain, and the density it starts from."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field, as_field
from rhoflow.model.distributions import Distribution
from rhoflow.model.energies import Energy, Term
from rhoflow.model.gaps import smooth_error
from rhoflow.model.measures import Cloud, Density
from rhoflow.model.mobility import Mobility
from rhoflow.model.timed import Coefficient, total_noise, turning_times


@dataclass(frozen=True)
class Start:
    """An initial density on the flow's domain, to be scaled to `mass` if that is given."""

    density: Field
    mass: float | None
    result: Density | None = None  # the run that it comes from, which may have piles on its walls
    cloud: Cloud | None = None  # point masses, in place of `density`
    parts: tuple["Start", ...] = ()  # for a system, those of its species

    @property
    def has_cloud(self) -> bool:
        return any(own.cloud for own in self.parts or [self])

    @property
    def errors(self) -> dict[str, float]:
        """What that run said of its own errors, by column of the diagnostics."""
        return self.result.errors if self.result else {}

    @cached_property
    def w2_error(self) -> float:
        return smooth_error(self.result) if self.result else 0.0


class GradientFlow:
    """∂ρ/∂t = ∇·(M(ρ)∇μ) − αρ(μ − μ̄) in `domain`, with no flux through its walls.

    Here μ is δF/δρ, and μ̄ is its mean under ρ.

    Parameters
    ----------
    domain
        A `Box`, a `Ball`, a `Mesh` or a DOLFINx mesh.
    energy
        The free energy F: a term, or a sum of terms.
    mobility
        M, as a formula in `rho` that vanishes at 0. If it vanishes again at a larger density, the
        flow never passes that ceiling.
    birth_death
        α, at least 0: a number, or a formula in t. Mass dies where μ is above its mean, and as
        much is born where it is below.

    Examples
    --------
    >>> rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(0.1) + rf.Potential("x"))
    GradientFlow(Box([[0.0, 1.0]]), Entropy(tau=0.1) + Potential('x'))
    """

    def __init__(
        self, domain: Domain, energy: Energy, *, mobility: str = "rho", birth_death: Any = 0.0
    ) -> None:
        domain = as_domain(domain)
        if not isinstance(energy, Energy):
            raise InputError(f"the energy must be a sum of terms such as Entropy, not {energy!r}")
        self.domain, self.energy = domain, energy
        self.terms = terms = [term.in_domain(domain) for term in energy.terms]
        self._sum_up(0.0)
        self.has_pressure = any(term.is_local for term in terms)
        is_annealed = any(term.noise for term in terms)
        steady = math.fsum(term.tau for term in terms) if is_annealed else self.tau
        self.temperature = total_noise(steady, terms)
        self.diffuses = bool(self.temperature) or self.has_pressure
        self.is_convolved = any(term.is_convolved for term in terms)

        given = None if mobility == "rho" else Mobility(mobility)
        self.mobility = given if given and not given.is_default else None
        self.birth_death = Coefficient("birth_death", birth_death, at_least=0)
        self.grows = bool(birth_death)
        self.options: dict[str, Any] = {"mobility": mobility} if self.mobility else {}
        self.options |= {"birth_death": birth_death} if self.grows else {}
        own = min((term.ceiling for term in terms), default=math.inf)
        self.ceiling = min(own, given.ceiling if given else math.inf)
        if self.grows and self.ceiling < own:
            raise InputError(
                f"birth_death would take the density past the mobility's ceiling of "
                f"{self.ceiling:g}; add an InternalEnergy that has no value above it"
            )
        if self.mobility and not (self.diffuses or domain.is_box or self.ceiling < math.inf):
            raise InputError(
                "a mobility with no ceiling needs entropy, a pressure or a Box: mass would pile up "
                "on the walls, and slide along them at the wrong speed"
            )
        is_steep = any(term.is_singular for term in terms)
        self.is_singular = bool(self.mobility) or is_steep
        self.has_fronts = not (self.temperature or is_steep)
        changing = [term.depends_on_time for term in terms]
        self.depends_on_time = any(changing) or bool(self.birth_death.formula)
        # Diffusion and potentials alone never increase the L¹ distance between two densities.
        self.contracts = not self.grows and all(term.at(0.0).is_pointwise for term in terms)
        self.is_plain = not (self.options or self.depends_on_time or self.ceiling < math.inf)

    def _sum_up(self, t: float) -> None:
        terms = [term.at(t) for term in self.terms]
        self.tau = temperature(terms, t)
        self.potentials = [field for term in terms for field in term.potentials]
        self.kernels = [kernel for term in terms for kernel in term.kernels]
        self.cores = [core for term in terms for core in term.cores]

    def at(self, t: float) -> "GradientFlow":
        """The flow with its `tau`, `potentials`, `kernels` and `cores` for this time, not for 0."""
        flow = copy.copy(self)
        flow._sum_up(t)
        return flow

    def turning_times(self, end: float) -> Array:
        """The times that a step must not pass over."""
        return turning_times([*self.terms, self.birth_death] * self.depends_on_time, end)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"GradientFlow({self.domain!r}, {self.energy!r}{options})"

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
        if self.ceiling < math.inf:
            raise InputError(
                f"a Cloud's points are denser than the ceiling of {self.ceiling:g}; start from a "
                "density"
            )
        cloud.require_inside(self.domain)
        flat = Field("initial density", lambda points: 1.0, is_density=True)
        return Start(flat, number("mass", mass, above=0), cloud=cloud)


def temperature(terms: list[Term], t: float) -> float:
    """The sum of the entropies, of terms as they are at the time t."""
    tau = math.fsum(term.tau for term in terms)
    if abs(tau) < 1e-14 * sum(abs(term.tau) for term in terms):
        return 0.0
    if tau < 0:
        when = f" at t = {t:.6g}" * bool(t)
        raise InputError(f"the entropies must add up to at least 0, not {tau:g}{when}")
    return tau


def _share_outside(density: Density, domain: Domain) -> float:
    """Of the mass that lies over half a cell beyond the domain's convex hull, from a sample."""
    masses = density.mesh.nodal_volumes * density.values
    nodes = np.searchsorted(masses.cumsum(), (np.arange(1000) + 0.5) / 1000 * masses.sum())
    return float(np.mean(domain.depth(density.points[nodes]) < -density.mesh.cell_size / 2))
