"""What the training of every kind of network has in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field
from rhoflow.model.networks import Network
from rhoflow.particles.ensemble.clock import Clock, Stage
from rhoflow.particles.ensemble.renewal import Renewal
from rhoflow.particles.ensemble.replica import Dynamics
from rhoflow.particles.ensemble.runs import NetworkRuns, Runs
from rhoflow.particles.ensemble.schedule import Schedule


class Lessons(NamedTuple):
    """The keywords of `sgd` that say what it learns from."""

    batch: int = 1
    label_noise: float = 0.0
    data: Any = None
    holdout: Any = None


def added_potentials(network: Network, domain: Domain) -> list[Field]:
    """Those among the network's added terms. SGD follows no others, but for entropy."""
    terms = [term.in_domain(domain) for term in network.added.terms]
    for given, term in zip(network.added.terms, terms, strict=True):
        if not (term.potentials or term.noise) or term.kernels:
            raise InputError(f"sgd cannot train a network with an added {given!r}")
    return [field for term in terms for field in term.potentials]


class Training(Dynamics):
    """Its scores are the risk and, if there are held-out data, the risk on those."""

    task = "SGD"
    clock: Clock
    renewal: Renewal | None = None

    @abstractmethod
    def __init__(self, network: Any, start: Any, schedule: Schedule, lessons: Lessons) -> None: ...

    @staticmethod
    @abstractmethod
    def risk_function(network: Any, neurons: int) -> Callable[[Array], float]: ...

    @abstractmethod
    def result(self, runs: Runs, scores: Array) -> NetworkRuns: ...

    def _stages(self, first: int, end: int, every: int | None = None) -> Iterator[Stage]:
        """The clock's, cut at each renewal and at each multiple of `every`, a power of 2."""
        stride = min(filter(None, [self.renewal and self.renewal.stride, every]), default=end)
        for cut in range(first - first % stride, end, stride):
            yield from self.clock.stages(max(cut, first), min(cut + stride, end))
