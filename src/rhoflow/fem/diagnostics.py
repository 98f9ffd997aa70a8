"""The numbers reported at each saved time."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.energy import Level
from rhoflow.fem.space import Space
from rhoflow.model.energies import Misfit
from rhoflow.model.flow import GradientFlow


def column_names(flow: GradientFlow) -> list[str]:
    means = [f"mean_{axis}" for axis in "xyz"[: flow.domain.dim]]
    risk = ["risk"] if flow.terms(Misfit) else []
    return ["t", "mass", "min_density", "free_energy", *means, "variance", *risk]


class Diagnostics:
    def __init__(self, flow: GradientFlow, space: Space) -> None:
        self._space, self._has_risk = space, bool(flow.terms(Misfit))
        self._center = flow.domain.centroid
        # ∫φ_i (x − x_i): what lumping leaves out of the first moment.
        corners = space.cells.shape[1]
        shares = space.cell_volumes * (2 / 3 / corners if space.grid else 1 / (space.dim + 2))
        offsets = []
        for coordinate in space.cell_points.T:
            at = coordinate[space.cells]
            offsets.append(space.assemble(shares[:, None] * (at.mean(axis=1, keepdims=True) - at)))
        self._offsets = np.column_stack(offsets)

    def row(self, t: float, values: Array, energy: Level) -> Array:
        """Collective: a value for each of `column_names`."""
        space = self._space
        density, points = values[: space.owned], space.points[: space.owned] - self._center
        shares = space.volumes[: space.owned] * density / energy.mass
        lumped_mean = space.sum(shares @ points)
        variance = space.sum(shares @ ((points - lumped_mean) ** 2).sum(axis=1))
        # A pile sits on its node; only the smooth part of the density fills the cells around it.
        smooth = values.copy()
        np.minimum.at(smooth, space.tails, 3 * values[space.heads])
        np.minimum.at(smooth, space.heads, 3 * values[space.tails])
        mean = lumped_mean + space.sum(smooth[: space.owned] @ self._offsets) / energy.mass
        lowest = -space.max(-density.min(initial=np.inf))
        risk = [max(2 * (energy.total - energy.entropy), 0)] if self._has_risk else []
        return np.array(
            [t, energy.mass, lowest, energy.total, *self._center + mean, variance, *risk]
        )
