"""The error of the convolutions' grid, which the indicator does not see."""

import copy

import numpy as np

from rhoflow.core.journal import State
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.run.evolution import Evolution, Observer

_COARSER = 1.4  # at second order, the difference to such a grid is about the error itself
_BETWEEN_LOOKS = 10.0  # the least ratio of two times at which the grids are compared


class GridError(Observer):
    """`size` is the most that a coarser grid would have changed the convolved potentials by, at a
    saved time and where the mass is, over their own variation."""

    def __init__(self) -> None:
        self.size = self._looked_at = 0.0

    def after_saving(self, run: Evolution) -> None:
        if run.nodes_move or run.t <= _BETWEEN_LOOKS * self._looked_at or run.space.degree == 1:
            return
        self._looked_at = run.t
        for own in run.species():
            if own.job.flow.is_convolved:
                self.size = max(self.size, _difference(own))

    def memory(self) -> State:
        return {"grid": np.array([self.size, self._looked_at])}

    def restore(self, memory: State) -> None:
        self.size, self._looked_at = memory.get("grid", np.zeros(2)).tolist()


def _difference(run: Evolution) -> float:
    space, density, mass = copy.copy(run.space), run.state.density, run.state.energy.mass
    space.spacing = _COARSER * space.spacing
    coarser = DiscreteEnergy(run.job.flow, space)
    coarser.set_time(run.energy.t)
    exact, rough = (each.nonlocal_potential(density) for each in (run.energy, coarser))
    error, size = (
        space.integrate(density * np.abs(values - space.integrate(density * values) / mass))
        for values in (rough - exact, exact)
    )
    return error / (size + space.integrate(density * run.energy.diffusivities(density)) + 1e-300)
