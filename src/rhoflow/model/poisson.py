"""Attraction or repulsion through the domain's own Green function."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoflow.core.checks import number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.kernels import RadialKernel
from rhoflow.model.terms import Weighted
from rhoflow.model.timed import Coefficient

_FREE_SPACE = {1: "-r/2", 2: "-log(r)/(2*pi)", 3: "1/(4*pi*r)"}


@dataclass(frozen=True)
class Poisson(Weighted):
    """(s/2) ∫ρφ, where −Δφ + kφ = ρ and φ has no flux through the walls.

    For k = 0 the right-hand side is ρ less its mean, and φ has mean 0.

    Parameters
    ----------
    strength
        s. Above 0 the density repels itself, as charges do. Below 0 it attracts itself, which is
        the Keller–Segel model, and may blow up. It may be a formula in t.
    screening
        k, at least 0. The force fades beyond a distance of 1/√k.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Poisson(strength=3, screening=2))
    >>> round(rf.free_energy(flow, 1), 6)
    0.75
    """

    strength: Any = 1.0
    screening: float = 0.0
    _weight = "strength"

    def _coefficient(self) -> Coefficient:
        number("poisson screening", self.screening, at_least=0)
        return Coefficient("poisson strength", self.strength)

    def in_domain(self, domain: Domain) -> Term:
        if domain.dim not in _FREE_SPACE:
            raise InputError(f"Poisson needs a domain of up to 3 dimensions, not {domain.dim}")
        if not self.screening and domain.has_own_mesh and _count_parts(domain) > 1:
            raise InputError(
                "Poisson without screening has no solution on a mesh of separate parts; give a "
                "screening above 0, or solve each part alone"
            )
        # In a corner, mass also feels its mirror images.
        core = RadialKernel(_FREE_SPACE[domain.dim], domain, math.ldexp(self.strength, domain.dim))
        return self._with(cores=(core,))

    def on(self, nodes: Nodes) -> Term:
        return nodes.poisson(self.strength, self.screening)

    def act_on(self, particles: Particles) -> None:
        raise InputError(
            "langevin cannot take a Poisson term, which needs a mesh; use an Interaction such as "
            "log(r), or nonlinear_dynamics"
        )

    def stored(self) -> dict[str, Any]:
        return {"poisson": {"strength": self.strength, "screening": self.screening}}


def _count_parts(domain: Domain) -> int:
    from scipy.sparse import coo_array, csgraph

    cells = domain.mesh().cells
    ends = cells[:, :1].repeat(cells.shape[1]), cells.ravel()
    links = coo_array((np.ones(cells.size), ends), shape=(cells.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[0]
