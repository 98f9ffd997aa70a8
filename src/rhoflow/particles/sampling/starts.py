"""Where particles begin: at draws from a density, or at given points."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.fields.field import Field
from rhoflow.model.distributions import Distribution
from rhoflow.model.measures import Cloud
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.sampling.factors import factored_sampler
from rhoflow.particles.sampling.sampler import Sampler

_MOST_AXES_FOR_REJECTION = 12  # beyond them, fitting a proposal is slow, and soon hopeless

Move = Callable[[Array], Array]


class Source(Protocol):
    def draw(self, generator: np.random.Generator, count: int, replica: int = 0) -> Array: ...

    def probes(self) -> Array:
        """Points that tell this start from another, always the same."""

    def mass(self) -> float: ...


def density_source(density: Field, domain: Domain) -> Source:
    is_wide = domain.dim > _MOST_AXES_FOR_REJECTION
    return (factored_sampler(density, domain) if is_wide else None) or Sampler(density, domain)


def direct_source(
    start: Any,
    domain: Domain,
    home: Domain | None = None,
    move: Move = lambda points: points,
) -> Source | None:
    """For a start that needs no density, and otherwise None.

    If the particles live in a `home` other than `domain`, a law's draws are taken there by `move`.
    """
    if isinstance(start, Distribution):
        return _Law(start, domain, move)
    if isinstance(start, Runs):
        return _Points([*map(Cloud, start.positions[-1])], domain, home or domain)
    return _Points([start], domain, home or domain) if isinstance(start, Cloud) else None


class _Law:
    def __init__(self, law: Distribution, domain: Domain, move: Move) -> None:
        self._law, self._domain, self._move = law, domain, move

    def draw(self, generator: np.random.Generator, count: int, replica: int = 0) -> Array:
        return self._move(self._law.sample_in(self._domain, generator, count))

    def probes(self) -> Array:
        return self.draw(np.random.default_rng(0), 8)

    def mass(self) -> float:
        return 1.0


class _Points:
    """The replicas take the clouds in turn."""

    def __init__(self, clouds: list[Cloud], domain: Domain, home: Domain) -> None:
        self._clouds, self._home = clouds, home
        for cloud in clouds:
            cloud.require_inside(domain, home)

    def draw(self, generator: np.random.Generator, count: int, replica: int = 0) -> Array:
        """Evenly spaced quantiles of the weights: equal ones give every point once, in order."""
        cloud = self._clouds[replica % len(self._clouds)]
        points = cloud.points
        if count != len(points) or np.ptp(cloud.weights):
            order = generator.permutation(len(points))  # or a pattern in the list could alias
            levels = (np.arange(count) + generator.random()) / count
            chosen = cloud.weights[order].cumsum().searchsorted(levels, "right")
            points = points[np.sort(order[chosen.clip(max=len(points) - 1)])]
        points = self._home.periods.wrap(points)
        points, outside = np.array(points, order="C"), ~self._home.contains(points)
        if outside.any():
            points[outside] = self._home.nearest(points[outside])
        return points

    def probes(self) -> Array:
        return np.concatenate([cloud.points for cloud in self._clouds])

    def mass(self) -> float:
        return 1.0
