"""What a two-layer network learns from: a data set, or a teacher and a law of its inputs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.domains.box import Box
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.distributions import Distribution, Gaussian, Sphere

_GAUSSIAN_REACH = 6.0  # in standard deviations


class Inputs:
    """A `Gaussian`, a `Sphere`, or the uniform law on a domain."""

    def __init__(self, law: Any) -> None:
        if not isinstance(law, Distribution | Domain) or not law.dim:
            raise InputError(
                "a teacher needs inputs of a known dimension: a domain, or a law such as "
                f"Gaussian(dim=2) or Sphere(dim=2), not {law!r}"
            )
        self.law, self.dim = law, law.dim

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        if isinstance(self.law, Domain):
            return self.law.sample(generator, count)
        return self.law.from_normals(generator.standard_normal((count, self.dim)))

    def rule(self, count: int | None) -> tuple[Array, Array]:
        """About so many points, and weights in proportion to their share of the law."""
        is_curve = self.dim == 1 or (self.dim == 2 and isinstance(self.law, Sphere))
        count = count or (256 if is_curve else 4096)
        law, across = self.law, max(round(count ** (1 / self.dim)), 1)
        if isinstance(law, Domain) and self.dim <= (2 if law.is_box else 3):
            return law.quadrature(across)
        if isinstance(law, Gaussian) and self.dim <= 2:
            normals, weights = Box([(-_GAUSSIAN_REACH, _GAUSSIAN_REACH)] * self.dim).quadrature(
                across
            )
            return law.from_normals(normals), weights * np.exp(-(normals**2).sum(axis=1) / 2)
        if isinstance(law, Sphere) and is_curve:  # a circle, or a pair of points
            count = 2 if self.dim == 1 else count
            angles = (np.arange(count) + 0.25) * (2 * np.pi / count)
            normals = np.column_stack([np.sin(angles), np.cos(angles)])[:, : self.dim]
            return law.from_normals(normals), np.ones(count)
        if isinstance(law, Domain) and not law.is_box:
            return self.draw(np.random.default_rng(0), count), np.ones(count)
        from scipy.special import ndtri
        from scipy.stats import qmc

        uniforms = qmc.Sobol(self.dim, seed=0, bits=52).random_base2((count - 1).bit_length())
        if isinstance(law, Domain):
            return law.bounds[:, 0] + law.extents * uniforms, np.ones(len(uniforms))
        return law.from_normals(ndtri(uniforms)), np.ones(len(uniforms))


class Teacher:
    def __init__(self, function: Callable[[Array], Array], inputs: Inputs) -> None:
        self._function, self._inputs = function, inputs

    def draw(self, generator: np.random.Generator, count: int) -> tuple[Array, Array]:
        points = self._inputs.draw(generator, count)
        return points, self._function(points)


class Examples:
    """Inputs with labels, and weights that sum to 1. For a teacher they are a quadrature rule."""

    def __init__(
        self, points: Array, labels: Array, weights: Array, teacher: Teacher | None = None
    ) -> None:
        self.points, self.labels, self.teacher = points, labels, teacher
        self.weights = weights / weights.sum()

    @cached_property
    def _levels(self) -> Array | None:
        return self.weights.cumsum()[:-1] if np.ptp(self.weights) else None

    def draw_rows(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Indices:
        if self._levels is None:
            return generator.integers(len(self.weights), size=shape)
        return self._levels.searchsorted(generator.random(shape), "right")

    @property
    def bounds(self) -> Array:
        """A box that holds all but the rarest inputs."""
        usual = self.points[self.weights > 1e-3 * self.weights.mean()]
        return np.column_stack([usual.min(axis=0), usual.max(axis=0)])
