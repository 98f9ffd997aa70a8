"""What the training of every kind of network has in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rhoflow.core.checks import Array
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

    def _stages(self, first: int, end: int) -> Iterator[Stage]:
        """The clock's, cut at each renewal."""
        stride = self.renewal.stride if self.renewal else end
        for cut in range(first - first % stride, end, stride):
            yield from self.clock.stages(max(cut, first), min(cut + stride, end))
