"""The initial density on a mesh."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import together
from rhoflow.errors import InputError
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.rules import Elements, Pieces
from rhoflow.fields.field import Field
from rhoflow.fields.survey import negligible, values_at
from rhoflow.mesh import lobatto
from rhoflow.model.energies import Term
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.measures import Cloud, Density
from rhoflow.model.transfer import deposit, transfer

_MOST_KEPT = 2_000_000  # quadrature points; more are computed anew for the energy
_STEEP = 4  # times the largest rise between the nodes of a linear element, which no kink reaches
_NEWTON_STEPS = 10
_SAME_DOMAIN = 1e-4  # how far a mesh's measure and centroid may be from its domain's, relatively


@dataclass
class _Quadrature:
    """Points in some of this rank's elements, which local terms can take for nodes."""

    points: Array
    weights: Array

    def integrate(self, values: Array) -> float:
        return float(self.weights @ values)

    def sample(self, field: Field) -> Array:
        return field(self.points)


class InitialDensity:
    """Collective. `values` are nodal, which keeps a Gibbs state exact, scaled to the true mass.

    Nodal values would miss a peak and misplace a jump. So an element that is too coarse for the
    density gets values with the same low moments, and linear elements then all take averages.
    `projection` has all the moments that the mesh can hold, but may be negative.
    """

    def __init__(self, start: Start, space: Space, tolerance: float = 1e-4) -> None:
        self._density, self._space, self._elements = start.density, space, Elements(space)
        self._is_nodal, self._is_doubtful = True, np.zeros(len(space.elements), bool)
        self._guess, self._kept, self._tolerance = 0.0, list[Pieces](), tolerance
        self._doubts = np.zeros(len(space.elements))  # the squared errors of their masses
        given = start.result or start.cloud
        values, projection, integral = self._transferred(given) if given else self._sampled()
        nodal = space.integrate(values)
        if not nodal > 0:
            raise InputError("initial density has zero mass: it vanishes all over the mesh")
        mass = start.mass or integral or nodal
        self._scale, self.values = mass / (integral or nodal), mass / nodal * values
        doubt = space.sum(self._doubts[space.own_elements].sum())
        self.mass_error = 0.0 if start.mass else 2 * float(doubt) ** 0.5
        self.projection = self.values if projection is None else self._scale * projection

    def peak(self) -> float:
        """The largest value of the density as it was given, less what its integral is unsure by."""
        with together(self._space.comm):
            largest = self._density(self._space.sites).max(initial=0)
        return self._space.max(largest) * self._scale * (1 - 1e-3 * (self._scale != 1))

    def _transferred(self, given: Density | Cloud) -> tuple[Array, None, float]:
        space, values, mass = self._space, np.empty(0), 0.0
        with together(space.comm):
            if space.comm.rank == 0 and isinstance(given, Cloud):
                values, mass = deposit(given, space.plan.build()), 1.0
            elif space.comm.rank == 0 and isinstance(given, Density):
                values, mass = transfer(given, space.plan.build(), self._density), given.mass
        dealt = Exchange(space.comm, len(values), space.labels)
        return dealt.pull(np.ascontiguousarray(values)), None, space.sum(mass)

    def _sampled(self) -> tuple[Array, Array | None, float]:
        space, elements = self._space, self._elements
        values, loads = self._by_gauss()
        is_rough = np.zeros(len(loads), bool)
        with together(space.comm):
            (doubtful,) = np.nonzero(self._is_doubtful)
            loads[doubtful], is_rough[doubtful] = 0, self._jumps_at_nodes(values, doubtful)
            steepest = np.inf if is_rough.any() else 0.0
            for pieces in self._in_parts():
                np.add.at(loads, pieces.elements, elements.loads(pieces))
                np.logical_or.at(is_rough, pieces.elements, pieces.is_rough)
                np.add.at(self._doubts, pieces.elements, np.square(pieces.errors))
                if space.degree == 1:
                    steepest = max(steepest, _steepest(pieces))
        projection = space.extend(space.assemble(loads) / space.volumes[: space.owned])
        mass, has_rough = space.integrate(projection), space.max(float(is_rough.any()))
        if space.degree == 1:
            rise = space.max(np.ptp(values[space.elements[doubtful]], axis=1).max(initial=0))
            self._is_nodal = not (has_rough and space.max(steepest) > _STEEP * rise)
            return values if self._is_nodal else projection, None, mass
        self._is_nodal = False
        if not has_rough:
            return values[: space.size], projection, mass
        weights = elements.nodal_weights(np.arange(len(loads)))
        loads[~is_rough] = (weights * values[space.elements])[~is_rough]
        if (dips := loads.min(axis=1) < 0).any():
            sums = np.zeros((len(loads), 2, loads.shape[1]))
            for pieces in self._in_parts():
                if (rows := dips[pieces.elements]).any():
                    np.add.at(sums, pieces.elements[rows], elements.under_hats(pieces, rows))
            masses = weights[dips] * sums[dips, 0] / (sums[dips, 1] + 1e-300)
            loads[dips] = _with_moments(masses, loads[dips], space.degree, space.dim)
        return space.from_masses(loads), projection, mass

    def _by_gauss(self) -> tuple[Array, Array]:
        """The values at all nodes, and the elements' loads. It marks those that may be wrong."""
        space, elements = self._space, self._elements
        loads, errors = np.empty(space.elements.shape), np.empty(len(space.elements))
        with together(space.comm):
            values = self._density(space.all_points if space.hanging else space.sites)
            for pieces in elements.whole(self._density, np.arange(len(loads))):
                part, weights = pieces.elements, pieces.weights
                loads[part] = elements.loads(pieces)
                gaps = np.abs(pieces.values - elements.interpolate(values[space.elements[part]]))
                misfits = (weights * gaps).sum(axis=1)
                hidden = self._density.unseen(elements.nodes(part)) * weights.sum(axis=1)
                # The rule has twice the order of the nodes' interpolant.
                errors[part] = (
                    misfits * (misfits / (loads[part].sum(1) + misfits + 1e-300)) + hidden
                )
        self._guess = space.sum(space.assemble(loads).sum())
        dim = 1 if elements.has_exact_parts(self._density) else space.dim
        self._is_doubtful = errors > negligible(self._tolerance, dim) * self._guess
        self._doubts = np.where(self._is_doubtful, 0, errors) ** 2
        return values, loads

    def _jumps_at_nodes(self, values: Array, chosen: Indices) -> np.ndarray:
        """A jump on an element's face leaves the density smooth inside, but not at its nodes."""
        space = self._space
        if not len(chosen):
            return np.zeros(0, bool)
        nodes, nodal = self._elements.nodes(chosen), values[space.elements[chosen]]
        inside = values_at(self._density, nodes + 1e-9 * (nodes.mean(1, keepdims=True) - nodes))
        return (
            np.abs(inside - nodal).max(axis=1)
            > 1e-5 * np.maximum(inside, nodal).max(axis=1) + 1e-200
        )

    def _in_parts(self) -> Iterator[Pieces]:
        if self._kept:
            yield from self._kept
            return
        kept: list[Pieces] = []
        size = 0
        for pieces in self._elements.in_parts(
            self._density, np.flatnonzero(self._is_doubtful), self._guess, self._tolerance
        ):
            size += pieces.values.size
            kept = [*kept, pieces] if size <= _MOST_KEPT else []
            yield pieces
        self._kept = kept

    def level(self, flow: GradientFlow, nodal: Level) -> Level:
        """The free energy of the density as it was given, in the terms that are sums over points.
        A mesh that later times find fine enough may be far too coarse for them at t = 0."""
        space = self._space
        terms = {k: term.at(0.0) for k, term in enumerate(flow.terms) if term.at(0.0).is_pointwise}
        if self._is_nodal or not terms:
            return nodal
        sums, is_own = np.zeros(len(terms)), np.zeros((len(space.elements), 1))
        is_own[space.own_elements] = 1
        with together(space.comm):
            whole = self._elements.whole(self._density, np.flatnonzero(~self._is_doubtful))
            for pieces in itertools.chain(whole, self._in_parts()):
                weights = (is_own[pieces.elements] * pieces.weights).ravel()
                nodes = _Quadrature(pieces.points.reshape(-1, space.dim), weights)
                density = self._scale * pieces.values.ravel()
                sums += [_value(term, density, nodes) for term in terms.values()]
        exact = dict(zip(terms, space.sum(sums).tolist(), strict=True))
        return nodal._replace(parts=[exact.get(k, part) for k, part in enumerate(nodal.parts)])


def on_own_nodes(flow: GradientFlow, start: Start) -> dict[int, float]:
    """The terms that are sums over points, by their numbers, if the start is a result whose mesh
    fills the domain. That mesh may be far finer in places than any other."""
    if not ((given := start.result) and start.mass):
        return {}
    domain, volumes = flow.domain, given.mesh.nodal_volumes / flow.domain.measure
    offsets = volumes @ (given.points - domain.centroid) / domain.extents
    if np.abs(np.r_[offsets, volumes.sum() - 1]).max() > _SAME_DOMAIN:
        return {}
    nodes = _Quadrature(given.points, given.mesh.nodal_volumes)
    values, terms = start.mass / given.mass * given.values, (term.at(0.0) for term in flow.terms)
    return {k: _value(term, values, nodes) for k, term in enumerate(terms) if term.is_pointwise}


def _value(term: Term, density: Array, nodes: Any) -> float:
    return (term.on(nodes) if term.potentials else term).value(density, nodes)


def _steepest(pieces: Pieces) -> float:
    """The largest slope between neighbouring points, in the units of the element's cube."""
    assert pieces.places is not None
    cubes = pieces.values.reshape(-1, *(at.shape[1] for at in pieces.places))
    slopes = (
        np.abs(np.diff(np.moveaxis(cubes, 1 + axis, -1))).reshape(len(at), -1, at.shape[1] - 1)
        / np.diff(at).clip(1e-9)[:, None]
        for axis, at in enumerate(pieces.places)
    )
    return max(float(each.max()) for each in slopes)


def _with_moments(masses: Array, loads: Array, degree: int, dim: int) -> Array:
    """Each element's nodal `masses`, times the exponential of a polynomial that gives them the
    moments of its `loads`. So none is negative, and a vacuum stays empty.

    Nodes cannot hold a peak that is narrower than their spacing, so the mean has the last word.
    """
    totals = loads.sum(axis=1, keepdims=True).clip(1e-300)
    masses = masses / (masses.sum(axis=1, keepdims=True) + 1e-300)
    for order in (2, 1):
        modes = legendre.legvander(2 * lobatto.lobatto_rule(degree)[0] - 1, order)
        modes = reduce(np.kron, [modes] * dim)
        for _ in range(_NEWTON_STEPS):
            slopes = (modes.T * masses[:, None]) @ modes + 1e-9 * np.eye(modes.shape[1])
            misses = (loads / totals - masses) @ modes
            steps = np.linalg.solve(slopes, misses[..., None])[..., 0] @ modes.T * (masses > 0)
            masses = masses * np.exp(steps / np.abs(steps).max(axis=1, keepdims=True).clip(1))
    return totals * masses / (masses.sum(axis=1, keepdims=True) + 1e-300)
