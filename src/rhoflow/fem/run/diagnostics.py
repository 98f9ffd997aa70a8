"""The numbers reported at each saved time."""

from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.rules import Elements
from rhoflow.mesh import lobatto
from rhoflow.model.flow import GradientFlow


def column_names(flow: GradientFlow) -> list[str]:
    means = [f"mean_{axis}" for axis in "xyz"[: flow.domain.dim]]
    orders = [f"order_{'xyz'[axis]}" for axis, _, _ in flow.domain.periods.spans]
    risks = ["risk" for term in flow.terms if term.risk_size]
    first, last = ["t", "mass", "min_density", "free_energy"], ["max_density", "dissipation"]
    return [*first, *means, "variance", *orders, *risks, *last]


class Diagnostics:
    def __init__(self, flow: GradientFlow, space: Space) -> None:
        self._space, self._center = space, flow.domain.centroid
        self._risks = {k: term.risk_factor for k, term in enumerate(flow.terms) if term.risk_size}
        self._lifts = space.degree > 1 and flow.diffuses  # a pile is where its nodes are
        self.names = column_names(flow)

    def row(
        self,
        t: float,
        values: Array,
        energy: Level,
        dissipation: float = 0.0,
        projection: Array | None = None,
    ) -> Array:
        """Collective: a value for each of `names`. The moments are any `projection`'s."""
        space = self._space
        density, points = values[: space.owned], space.points[: space.owned] - self._center
        moments = density if projection is None else projection[: space.owned]
        shares = space.volumes[: space.owned] * moments / energy.mass
        if self._lifts and projection is None:
            shares = shares + self._lifted(values) / energy.mass
        mean = space.sum(shares @ points)
        offsets, phases = points - mean, np.empty(0)
        if space.periods:
            centre, phases = space.centre(shares)
            offsets = space.periods.chords(space.points[: space.owned] - centre)
        variance = space.sum(shares @ (offsets**2).sum(axis=1))
        if space.degree == 1:
            # A pile sits on its node; only the smooth part of the density fills the cells around.
            smooth = values.copy()
            np.minimum.at(smooth, space.tails, 3 * values[space.heads])
            np.minimum.at(smooth, space.heads, 3 * values[space.tails])
            mean = mean + space.sum(smooth[: space.owned] @ self._offsets) / energy.mass
        lowest = -space.max(-density.min(initial=np.inf))
        risks = [max(factor * energy.parts[k], 0) for k, factor in self._risks.items()]
        mean = space.periods.mean_from(self._center + mean, phases)
        first, last = [t, energy.mass, lowest], [space.max(density.max(initial=0)), dissipation]
        return np.array([*first, energy.total, *mean, variance, *np.abs(phases), *risks, *last])

    def _lifted(self, values: Array) -> Array:
        """The mass that each node gains when the polynomials are kept from dipping below 0. The
        moments are then those of the density that users get."""
        space, polynomials = self._space, self._space.on_elements(values)
        (dipping,) = np.nonzero(lobatto.lower_bounds(space.degree, space.dim, polynomials) < 0)
        gains = np.zeros_like(polynomials)
        if len(dipping):
            weights, own = Elements(space).nodal_weights(dipping), polynomials[dipping]
            gains[dipping] = weights * (
                lobatto.without_dips(space.degree, space.dim, own, weights) - own
            )
        return space.assemble(gains)

    @cached_property
    def _offsets(self) -> Array:
        """∫φ_i (x − x_i): what the nodal quadrature of linear elements leaves out of the mean."""
        space, corners = self._space, self._space.elements.shape[1]
        shares = space.element_volumes * (2 / 3 / corners if space.grid else 1 / (space.dim + 2))
        offsets = []
        for coordinate in space.points.T:
            at = coordinate[space.elements]
            offsets.append(space.assemble(shares[:, None] * (at.mean(axis=1, keepdims=True) - at)))
        return np.column_stack(offsets)
