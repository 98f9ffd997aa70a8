"""What a two-layer network learns from: a data set, or a teacher and a law of its inputs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.distributions import Distribution, Gaussian, Sphere
from rhoflow.model.panels import panel_rule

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

    @property
    def usual_count(self) -> int:
        is_curve = self.dim == 1 or (self.dim == 2 and isinstance(self.law, Sphere))
        return 256 if is_curve else 4096

    def _chart(self) -> tuple[Array, Callable[[Array], tuple[Array, Array]]] | None:
        """A box of one or two axes, and its map to inputs and to the law's density at them."""
        law = self.law
        if self.dim > 2:
            return None
        if isinstance(law, Gaussian):
            bounds = np.tile([-_GAUSSIAN_REACH, _GAUSSIAN_REACH], (self.dim, 1))
            return bounds, lambda z: (law.from_normals(z), np.exp(-(z**2).sum(axis=1) / 2))
        if isinstance(law, Sphere) and self.dim == 2:
            return np.array([[0, 2 * np.pi]]), lambda angles: (
                law.from_normals(np.hstack([np.cos(angles), np.sin(angles)])),
                np.ones(len(angles)),
            )
        if isinstance(law, Domain) and law.is_box:
            return law.bounds, lambda points: (points, np.ones(len(points)))
        return None

    def rule(
        self, count: int, teacher: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """About so many points, and weights in proportion to their share of the law."""
        law = self.law
        if chart := self._chart():
            bounds, to_inputs = chart

            def weighted(places: Array) -> Array:
                points, density = to_inputs(places)
                return teacher(points) * density if teacher else density

            across = max(round(count ** (1 / len(bounds))), 1)
            places, weights = panel_rule(bounds, across, teacher and weighted)
            points, density = to_inputs(places)
            return points, weights * density
        if isinstance(law, Domain) and not law.is_box and self.dim <= 3:
            return law.quadrature(max(round(count ** (1 / self.dim)), 1))
        if isinstance(law, Sphere) and self.dim == 1:
            return law.from_normals(np.array([[1.0], [-1.0]])), np.ones(2)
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

    def examples(self, count: int) -> "Examples":
        """A quadrature rule of about so many inputs, with their labels."""
        points, weights = self._inputs.rule(count, self._function)
        return Examples(points, self._function(points), weights, self)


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
