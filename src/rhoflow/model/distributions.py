"""Gaussians and spheres in any dimension: starts of particles, and inputs of networks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, finite_array, number, whole_number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.unseen import Unseen

_LEAST_SHARE_INSIDE = 1e-3


class Distribution(ABC):
    """A law of mass 1. If it has no `dim` of its own, it takes that of the domain that it meets."""

    dim: int | None

    def _read(self, dim: Any, **vectors: Any) -> list[Array]:
        arrays = [finite_array(name, values) for name, values in vectors.items()]
        sizes = {array.size for array in arrays if array.ndim}
        sizes |= set() if dim is None else {whole_number("dim", dim, at_least=1)}
        if len(sizes) > 1 or 0 in sizes or any(array.ndim > 1 for array in arrays):
            raise InputError(f"{' and '.join(vectors)} must have one entry, or one for each axis")
        self.dim = sizes.pop() if sizes else None
        return arrays

    @abstractmethod
    def from_normals(self, normals: Array) -> Array:
        """Draws from this law, given (n, d) draws from the standard Gaussian."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """The table that gives it in a case file."""

    def __repr__(self) -> str:
        (table,) = self.stored().values()
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in table.items())})"

    def require_dim(self, dim: int, name: str) -> None:
        if self.dim not in (None, dim):
            raise InputError(f"{name} is {self.dim}D, but the domain is {dim}D")

    def sample_in(self, domain: Domain, generator: np.random.Generator, count: int) -> Array:
        """Independent draws from the part that lies in the domain."""
        self.require_dim(domain.dim, "the start")
        kept, found, tried = [], 0, 0
        while found < count:
            if tried >= 2**14 and found < _LEAST_SHARE_INSIDE * tried:
                raise InputError(f"nearly all of the start, {self!r}, lies outside the domain")
            points = self.from_normals(generator.standard_normal((max(count, 256), domain.dim)))
            kept.append(points[domain.contains(points)])
            found, tried = found + len(kept[-1]), tried + len(points)
        return domain.periods.wrap(np.concatenate(kept)[:count])


class Gaussian(Distribution):
    """A Gaussian with independent axes. As a start, it has mass 1.

    It is then cut off at the walls, and wrapped round periodic axes.

    Parameters
    ----------
    mean, std
        The mean and the standard deviation: numbers, or lists with an entry for each axis.
    dim
        The dimension. A start needs none, since it takes the domain's.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-5, 5)] * 100), rf.Entropy(0.1))
    >>> runs = rf.langevin(flow, rf.Gaussian(0, 0.5), [0.1], particles=500, step=0.1)
    >>> print(runs.particles(t=0).std().round(2))
    0.5
    """

    def __init__(self, mean: Any = 0.0, std: Any = 1.0, dim: int | None = None) -> None:
        self.mean, self.std = self._read(dim, mean=mean, std=std)
        number("std", self.std.min(), above=0)

    def stored(self) -> dict[str, Any]:
        table = {"mean": self.mean.tolist(), "std": self.std.tolist()}
        return {"gaussian": table | ({"dim": self.dim} if self.dim else {})}

    def from_normals(self, normals: Array) -> Array:
        return self.mean + self.std * normals

    def sample_in(self, domain: Domain, generator: np.random.Generator, count: int) -> Array:
        if not domain.is_box:
            return super().sample_in(domain, generator, count)
        from scipy.special import ndtr, ndtri

        self.require_dim(domain.dim, "the start")
        ends = (domain.bounds.T - self.mean) / self.std
        signs = np.where(ends.sum(axis=0) > 0, -1, 1)  # only the lower tail keeps its digits
        low, high = np.where(
            domain.periodic, [[1e-300], [1 - 1e-16]], np.sort(ndtr(signs * ends), 0)
        )
        if (high - low).min() < _LEAST_SHARE_INSIDE**4:
            raise InputError(f"nearly all of the start, {self!r}, lies outside the domain")
        normals = signs * ndtri(high - (high - low) * generator.random((count, domain.dim)))
        return domain.nearest(self.from_normals(normals))

    def as_evaluator(self, domain: Domain, name: str) -> Callable[[Array], Array]:
        self.require_dim(domain.dim, name)
        stds, periods = self.std * np.ones(domain.dim), domain.periods.lengths(domain.dim)

        def evaluate(points: Array) -> Array:
            values, offsets = np.ones(len(points)), domain.periods.shortest(points - self.mean)
            for along, std, period in zip(offsets.T, stds, periods, strict=True):
                images = min(math.ceil(9 * std / period), 1000) if period else 0
                shifts = period * np.arange(-images, images + 1)
                values *= sum(np.exp(-(((along + shift) / std) ** 2) / 2) for shift in shifts)
                values /= math.sqrt(2 * math.pi) * std
            return values

        return evaluate

    def as_unseen(self, domain: Domain) -> Unseen:
        density = self.as_evaluator(domain, "the Gaussian")

        def unseen(points: Array) -> Array:
            lows, highs = points.min(axis=1), points.max(axis=1)
            middles = (lows + highs) / 2
            top = density(
                (middles + domain.periods.shortest(self.mean - middles)).clip(lows, highs)
            )
            seen = density(points.reshape(-1, domain.dim)).reshape(points.shape[:2]).max(axis=1)
            return top * (top > 2 * seen)

        return unseen


class Sphere(Distribution):
    """The uniform law on the surface of a ball. As a start, it is cut off at the walls.

    Parameters
    ----------
    center
        A list with an entry for each axis, or one number for them all.
    radius
        The ball's radius.
    dim
        The dimension. A start needs none, since it takes the domain's.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-5, 5)] * 30), rf.Entropy(0.1))
    >>> runs = rf.langevin(flow, rf.Sphere(0, 2), [0.1], particles=10, step=0.1)
    >>> print((runs.particles(t=0)[0] ** 2).sum().round(9))
    4.0
    """

    def __init__(self, center: Any = 0.0, radius: float = 1.0, dim: int | None = None) -> None:
        (self.center,) = self._read(dim, center=center)
        self.radius = number("radius", radius, above=0)

    def stored(self) -> dict[str, Any]:
        table = {"center": self.center.tolist(), "radius": self.radius}
        return {"sphere": table | ({"dim": self.dim} if self.dim else {})}

    def from_normals(self, normals: Array) -> Array:
        return self.center + self.radius * normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def as_evaluator(self, domain: Domain, name: str) -> Callable[[Array], Array]:
        raise InputError(
            f"{name} cannot be a Sphere, which has no density; only particles can start from one. "
            'Give a thin shell, such as "exp(-200*(r - 1)**2)"'
        )
