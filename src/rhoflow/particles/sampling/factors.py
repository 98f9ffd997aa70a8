"""Draws in many dimensions from a density that is a product, is radial, or is Gaussian.

Each kind reduces to laws on a line. The form is guessed from the density's values on lines, and
kept only if it gives its values at other points, near its mass and far from it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field

_CELLS = 4096
_HOPELESS_AXES = 30  # for rejection sampling of a density that random points miss
_LOWEST_LOG = -700.0  # below it, values lose their digits or underflow
_NEGLIGIBLE = 40.0  # in the logarithm, below its peak

_Logs = Callable[[Array], Array]


class _Line(NamedTuple):
    edges: Array
    levels: Array  # the distribution function at them
    log_mass: float

    @classmethod
    def of(cls, logs: _Logs, low: float, high: float, known: float) -> "_Line":
        """The law with these logarithms, which has some mass at `known`."""
        for _ in range(8):  # zoom in on the mass
            edges = np.linspace(low, high, _CELLS + 1)
            values = logs((edges[1:] + edges[:-1]) / 2)
            places = np.flatnonzero(values > values.max() - _NEGLIGIBLE)
            first, last = places[[0, -1]] if len(places) else [edges.searchsorted(known) - 1] * 2
            low, high = edges[max(first - 1, 0)], edges[min(last + 2, _CELLS)]
            if last - first > _CELLS / 2:
                break
        sums = np.r_[0, np.exp(values - values.max()).cumsum()]
        return cls(edges, sums / sums[-1], values.max() + np.log(sums[-1] * (edges[1] - edges[0])))

    def draw(self, generator: np.random.Generator, count: int) -> Array:
        return np.interp(generator.random(count), self.levels, self.edges)


class _Form(NamedTuple):
    draw: Callable[[np.random.Generator, int], Array]  # they may fall outside the domain
    logs: _Logs
    log_mass: float


class FactoredSampler:
    def __init__(self, form: _Form, domain: Domain, share_inside: float) -> None:
        self._form, self._domain, self._share_inside = form, domain, share_inside

    def draw(self, generator: np.random.Generator, count: int, replica: int = 0) -> Array:
        kept = np.empty((0, self._domain.dim))
        while len(kept) < count:
            points = self._form.draw(generator, count)
            kept = np.concatenate([kept, points[self._domain.contains(points)]])
        return kept[:count]

    def probes(self) -> Array:
        return self.draw(np.random.default_rng(0), 8)

    def mass(self) -> float:
        return float(np.exp(self._form.log_mass) * self._share_inside)


def factored_sampler(density: Field, domain: Domain) -> FactoredSampler | None:
    """None if the density has none of the forms."""

    def logs(points: Array) -> Array:
        inside, values = domain.contains(points), np.zeros(len(points))
        if inside.any():
            values[inside] = density(points[inside])
        return np.log(values)

    generator = np.random.default_rng(0)
    centres = np.array([domain.nearest(np.zeros((1, domain.dim)))[0], domain.centroid])
    # Uniform points all lie far from the middle, so they are drawn in towards it by degrees.
    uniform = domain.sample(generator, 4096)
    inwards = centres[np.arange(len(uniform)) % 2]
    probes = inwards + generator.random((len(uniform), 1)) ** 2 * (uniform - inwards)
    with np.errstate(all="ignore"):
        if not np.isfinite((seen := logs(probes)).max()):
            return None
        anchor = probes[seen.argmax()]
        forms = [_product(logs, domain, anchor)] if domain.is_box else []
        forms += [_radial(logs, domain, centre, anchor) for centre in centres]
        forms += [_gaussian(logs, domain, anchor)]
        for form in filter(None, forms):
            draws = form.draw(generator, 4096)
            inside = domain.contains(draws)
            points = np.concatenate([probes, draws[inside]])
            found, wanted = (np.maximum(f(points), _LOWEST_LOG) for f in (form.logs, logs))
            if inside.mean() > 0.01 and np.abs(found - wanted).max() < 1e-6:
                return FactoredSampler(form, domain, inside.mean())
        if domain.dim > _HOPELESS_AXES and not np.isfinite(logs(uniform).max()):
            raise InputError(
                f"{density.name} is too concentrated to draw from in {domain.dim} dimensions, "
                "unless it is a product along the axes, radial or Gaussian; start from a Cloud"
            )
    return None


def _product(logs: _Logs, domain: Domain, anchor: Array) -> _Form | None:
    anchor, dim = anchor.copy(), domain.dim

    def along(axis: int, coordinates: Array) -> Array:
        points = np.tile(anchor, (len(coordinates), 1))
        points[:, axis] = coordinates
        return logs(points)

    for axis, (low, high) in enumerate(domain.bounds):  # climb, away from underflow
        trials = np.r_[anchor[axis], np.linspace(low, high, 65)[1:-1]]
        anchor[axis] = trials[along(axis, trials).argmax()]
    excess = (dim - 1) * logs(anchor[None])[0]
    lines = [
        _Line.of(lambda at, axis=axis: along(axis, at), *domain.bounds[axis], anchor[axis])  # type: ignore[misc, call-arg]
        for axis in range(dim)
    ]
    return _Form(
        lambda generator, count: np.column_stack([line.draw(generator, count) for line in lines]),
        lambda points: np.sum([along(axis, points[:, axis]) for axis in range(dim)], 0) - excess,
        sum(line.log_mass for line in lines) - excess,
    )


def _radial(logs: _Logs, domain: Domain, centre: Array, anchor: Array) -> _Form | None:
    corner = np.where(centre < domain.centroid, domain.bounds[:, 1], domain.bounds[:, 0])
    ray = domain.nearest(corner[None])[0] - centre
    reach, dim = float(np.linalg.norm(ray)), domain.dim

    def profile(radii: Array) -> Array:
        return logs(centre + radii[:, None] * (ray / reach))

    known = float(np.linalg.norm(anchor - centre))
    line = _Line.of(lambda radii: profile(radii) + (dim - 1) * np.log(radii), 0, reach, known)
    if not np.isfinite(line.log_mass):
        return None
    if -np.inf < profile(np.interp([1 - 1e-4], line.levels, line.edges))[0] < _LOWEST_LOG:
        return None  # underflow may have cut the law short

    def draw(generator: np.random.Generator, count: int) -> Array:
        normals = generator.standard_normal((count, dim))
        scales = line.draw(generator, count) / np.linalg.norm(normals, axis=1)
        return centre + scales[:, None] * normals

    return _Form(
        draw,
        lambda points: profile(np.linalg.norm(points - centre, axis=1)),
        line.log_mass + np.log(2) + dim / 2 * np.log(np.pi) - math.lgamma(dim / 2),
    )


def _gaussian(logs: _Logs, domain: Domain, anchor: Array) -> _Form | None:
    """Differences give a quadratic logarithm's derivatives exactly."""
    width = domain.extents.min() / 500
    steps, middle = width * np.eye(domain.dim), logs(anchor[None])[0]
    ahead, behind = logs(anchor + steps), logs(anchor - steps)
    both = np.array([logs(anchor + step + steps) for step in steps])
    precision = (ahead + ahead[:, None] - both - middle) / width**2
    if not np.isfinite(precision + behind).all() or np.linalg.eigvalsh(precision)[0] <= 0:
        return None
    offset = np.linalg.solve(precision, (ahead - behind) / (2 * width))
    root, peak = np.linalg.cholesky(precision), middle + offset @ precision @ offset / 2
    mean, spread = anchor + offset, np.linalg.inv(root)
    return _Form(
        lambda generator, count: mean + generator.standard_normal((count, domain.dim)) @ spread,
        lambda points: peak - (((points - mean) @ root) ** 2).sum(axis=1) / 2,
        peak + np.log(np.sqrt(2 * np.pi) / np.diag(root)).sum(),
    )
