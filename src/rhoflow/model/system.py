"""Several species that flow together, each with its own density and its own mass."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.errors import InputError
from rhoflow.model.couplings import Company, coupling_terms
from rhoflow.model.energies import Energy, Sum, Term
from rhoflow.model.flow import GradientFlow, Start


class WholeFlow(GradientFlow):
    """What the species' flows together ask of their common mesh and time steps."""

    def __init__(self, species: dict[str, GradientFlow], company: Company) -> None:
        flows = list(species.values())
        super().__init__(flows[0].domain, Sum(()))
        self.species, self.company = species, company
        self.terms = [term for flow in flows for term in flow.terms]
        self.tau, self.diffuses = min(f.tau for f in flows), all(f.diffuses for f in flows)
        self.has_fronts = any(flow.has_fronts for flow in flows)
        self.has_pressure = any(flow.has_pressure for flow in flows)
        self.grows, self.contracts = any(flow.grows for flow in flows), False
        self.is_convolved = any(flow.is_convolved for flow in flows)
        for flow in self, *flows:  # so that all have the same nodes on each rank
            flow.is_plain, flow.diffuses = False, self.diffuses
            flow.is_convolved = self.is_convolved

    def at(self, t: float) -> GradientFlow:
        return self

    def turning_times(self, end: float) -> Array:
        return np.unique(np.concatenate([f.turning_times(end) for f in self.species.values()]))


class System:
    """The gradient flow of F = Σ F_a(ρ_a) + the couplings between pairs of species.

    Parameters
    ----------
    domain
        Where all the species live.
    species
        Each species' name, with its own energy. For a mobility or birth and death, give a
        `GradientFlow` on the same domain in place of the energy.
    couplings
        Pairs of names, each with a term or a sum of terms. `Interaction(U)` is ∬U ρ_a ρ_b, with no
        ½, and `Poisson(s)` is s ∫ρ_a φ_b. `InternalEnergy` is ∫H, for a formula in the two names.

    Examples
    --------
    >>> heat, pull = rf.Entropy(0.1), rf.Interaction("r**2/2")
    >>> pair = rf.System(rf.Box([(-3, 3)]), {"a": heat, "b": heat}, couplings={("a", "b"): pull})
    >>> starts = {"a": "exp(-8*(x - 1)**2)", "b": "exp(-8*(x + 1)**2)"}
    >>> print(rf.solve(pair, starts, [0.5], mass=1)["a"].diagnostics["mean_x"].round(2))
    [1.   0.37]
    """

    def __init__(
        self,
        domain: Domain,
        species: Mapping[str, Any],
        couplings: Mapping[tuple[str, str], Energy] | None = None,
    ) -> None:
        self.domain = as_domain(domain)
        if not isinstance(species, Mapping) or not species:
            raise InputError(f"species must be a dict of names and energies, not {species!r}")
        if not isinstance(couplings or {}, Mapping):
            raise InputError(f"couplings must be a dict of pairs and terms, not {couplings!r}")
        self.names, self.couplings = list(species), dict(couplings or {})
        for name in self.names:
            if not (isinstance(name, str) and name.isidentifier()):
                raise InputError(f"a species' name must be a word, such as a or prey, not {name!r}")
        self.alone = {name: self._alone(name, given) for name, given in species.items()}
        self.company = Company()
        shared: dict[str, list[Term]] = {name: [] for name in self.names}
        for pair, energy in self.couplings.items():
            self._require_pair(pair, energy)
            for name, other in pair, pair[::-1]:
                with prefixing_input_errors(f"the coupling of {pair[0]} and {pair[1]}"):
                    shared[name] += coupling_terms(energy, name, other, self.domain, self.company)
        self.species = {
            name: GradientFlow(self.domain, own.energy + Sum(tuple(shared[name])), **own.options)
            for name, own in self.alone.items()
        }
        self.flow = WholeFlow(self.species, self.company)

    def _alone(self, name: str, given: Any) -> GradientFlow:
        with prefixing_input_errors(f"species {name}"):
            if not isinstance(given, GradientFlow):
                return GradientFlow(self.domain, Sum(()) if given is None else given)
            if repr(given.domain) != repr(self.domain):
                raise InputError(f"its flow is on {given.domain!r}, not on the system's domain")
            return given

    def _require_pair(self, pair: Any, energy: Any) -> None:
        is_pair = isinstance(pair, tuple) and len(pair) == len(set(pair) & set(self.names)) == 2
        if not is_pair:
            raise InputError(f"a coupling needs two of the species {self.names}, not {pair!r}")
        if pair[::-1] in self.couplings:
            raise InputError(f"{pair} is coupled in both orders; one coupling acts on both species")
        if not isinstance(energy, Energy):
            raise InputError(f"the coupling of {pair} must be a term, not {energy!r}")

    def __repr__(self) -> str:
        own = {name: flow if flow.options else flow.energy for name, flow in self.alone.items()}
        return f"System({self.domain!r}, {own!r}, couplings={self.couplings!r})"

    def each(self, what: str, given: Any) -> dict[str, Any]:
        """A value for each species, from a dict of them or from one for all."""
        if not isinstance(given, Mapping):
            return dict.fromkeys(self.names, given)
        if given.keys() != set(self.names):
            raise InputError(f"{what} must have the keys {self.names}, not {list(given)}")
        return {name: given[name] for name in self.names}

    def start(self, densities: Any, mass: Any = None) -> Start:
        starts, masses = [], self.each("mass", mass)
        for name, density in self.each("start", densities).items():
            with prefixing_input_errors(f"species {name}"):
                starts.append(self.species[name].start(density, masses[name]))
        return Start(starts[0].density, None, parts=tuple(starts))
