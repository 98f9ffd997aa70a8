"""The initial density on a mesh."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.parallel import together
from rhoflow.errors import InputError
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.space.exchange import Exchange
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.rules import ElementRule, SpectralRule, element_rule
from rhoflow.fields.field import Field
from rhoflow.mesh.meshes import windows
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.measures import Cloud, Density
from rhoflow.model.transfer import deposit, transfer

_POINTS_AT_ONCE = 65_000
_POINTS_ACROSS_JUMP = {1: 2048, 2: 40, 3: 8}  # per axis, between two nodes that a jump parts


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

    Nodal values would misplace a jump by half a cell, so a density with one is averaged instead.
    """

    def __init__(self, start: Start, space: Space) -> None:
        self._density, self._space = start.density, space
        self._is_cut, self._is_averaged = np.zeros(len(space.elements), bool), False
        given = start.result or start.cloud
        values, integral = self._transferred(given) if given else self._sampled()
        nodal = space.integrate(values)
        if not nodal > 0:
            raise InputError("initial density has zero mass: it vanishes all over the mesh")
        self._scale = (start.mass or integral or nodal) / nodal
        self.values = self._scale * values
        self._stretch = start.mass / (integral or nodal) if start.mass else 1.0

    def peak(self) -> float:
        """The largest value of the density as it was given, less what its integral is unsure by."""
        with together(self._space.comm):
            largest = self._density(self._space.sites).max(initial=0)
        return self._space.max(largest) * self._stretch * (1 - 1e-3 * (self._stretch != 1))

    def _transferred(self, given: Density | Cloud) -> tuple[Array, float]:
        space, values, mass = self._space, np.empty(0), 0.0
        with together(space.comm):
            if space.comm.rank == 0 and isinstance(given, Cloud):
                values, mass = deposit(given, space.plan.build()), 1.0
            elif space.comm.rank == 0 and isinstance(given, Density):
                values, mass = transfer(given, space.plan.build(), self._density), given.mass
        dealt = Exchange(space.comm, len(values), space.labels)
        return dealt.pull(np.ascontiguousarray(values)), space.sum(mass)

    def _sampled(self) -> tuple[Array, float]:
        space, loads = self._space, np.empty(self._space.elements.shape)
        with together(space.comm):
            values = self._density(space.sites)
            self._find_cuts(values)
            for part, rule, points, weights in self._rules():
                loads[part] = rule.loads(weights * self._density(points).reshape(weights.shape))
        masses = space.assemble(loads)
        has_jump, has_mass = space.sum(np.array([self._is_cut.sum(), values.sum()]))
        self._is_averaged = bool(has_jump or not has_mass)
        if self._is_averaged:
            if space.degree > 1 and has_mass:  # nodal values are more accurate where they will do
                whole = space.elements[~self._is_cut]
                weights = cast(SpectralRule, element_rule(space)).nodal_weights(space.points[whole])
                loads[~self._is_cut] = weights * values[whole]
            values = space.extend(space.assemble(loads) / space.volumes[: space.owned])
        return values, space.sum(masses.sum())

    def _find_cuts(self, values: Array) -> None:
        space = self._space
        corners: Indices = np.arange(space.elements.shape[1])[None]
        if space.degree > 1:
            corners = windows(corners.reshape((space.degree + 1,) * space.dim), 1)
        chunks = 1 + 2 * len(space.elements) * len(corners) // _POINTS_AT_ONCE
        for part in np.array_split(np.arange(len(space.elements)), chunks):
            cells = space.elements[part][:, corners].reshape(-1, corners.shape[1])
            is_cut = _find_jumps(self._density, space.points, values, cells)
            self._is_cut[part] = is_cut.reshape(len(part), len(corners)).any(axis=1)

    def _rules(self) -> Iterator[tuple[Indices, ElementRule, Array, Array]]:
        """Elements a few at a time, with their rule, its points, and (elements, points) weights."""
        space = self._space
        for is_chosen, count in (
            (~self._is_cut, 0),
            (self._is_cut, _POINTS_ACROSS_JUMP[space.dim]),
        ):
            if len(chosen := np.flatnonzero(is_chosen)):
                rule = element_rule(space, count)
                chunks = min(1 + len(chosen) * len(rule.weights) // _POINTS_AT_ONCE, len(chosen))
                for part in np.array_split(chosen, chunks):
                    nodes = space.points[space.elements[part]]
                    yield part, rule, *rule.place(nodes, space.element_volumes[part])

    def level(self, flow: GradientFlow, nodal: Level) -> Level:
        """The free energy of the density as it was given. Averaging over a jump changes the
        entropy and the pressure at first order in h."""
        space = self._space
        terms = [term.at(0.0) for term in flow.terms]
        local = {k: term for k, term in enumerate(terms) if term.is_local or term.tau}
        if not (self._is_averaged and local):
            return nodal
        sums = np.zeros(len(local))
        with together(space.comm):
            for part, _, points, weights in self._rules():
                is_own = space.elements[part, :1] < space.owned  # so that one rank counts each
                nodes = _Quadrature(points, (is_own * weights).ravel())
                density = self._scale * self._density(points)
                sums += [term.value(density, nodes) for term in local.values()]  # type: ignore[arg-type]
        exact = dict(zip(local, space.sum(sums).tolist(), strict=True))
        return nodal._replace(parts=[exact.get(k, part) for k, part in enumerate(nodal.parts)])


def _find_jumps(density: Field, points: Array, values: Array, corners: Indices) -> np.ndarray:
    """Whether a rise between each cell's lowest and highest corners survives bisection."""
    cells, at_corners = np.arange(len(corners)), values[corners]
    lowest, highest = (corners[cells, at] for at in (at_corners.argmin(1), at_corners.argmax(1)))
    low, high, bottom, top = points[lowest], points[highest], values[lowest], values[highest]
    for _ in range(24 if len(cells) else 0):
        middle = (low + high) / 2
        value, rise = density(middle), top - bottom
        is_below = value - bottom > top - value
        (kept,) = np.nonzero(
            (np.maximum(value - bottom, top - value) > 0.75 * rise)
            & (rise > 1e-6 * top)
            & (top > 1e-200)
        )
        cells, middle, value, is_below = cells[kept], middle[kept], value[kept], is_below[kept]
        low, high = np.where(is_below[:, None], [low[kept], middle], [middle, high[kept]])
        bottom, top = np.where(is_below, [bottom[kept], value], [value, top[kept]])
        if not len(cells):
            break
    is_cut = np.zeros(len(corners), bool)
    is_cut[cells] = True
    return is_cut
