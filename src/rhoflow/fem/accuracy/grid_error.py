"""The error of the convolutions' grid, which the indicator does not see."""

import copy

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import State
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.model.kernels import RadialKernel

_COARSER = 1.4  # at second order, the difference to such a grid is about the error itself
_BETWEEN_LOOKS = 10.0  # the least ratio of two times at which the grids are compared


class GridError(Observer):
    """`size` is the most that a coarser grid would have changed the convolved potentials by, at a
    saved time and where the mass is, over their own variation.

    `at_start` is what the free energy at t = 0 may lack, if a singular kernel meets a peak that is
    narrower than the grid. Each refinement then recovers only a little of it, so runs agree.
    """

    def __init__(self) -> None:
        self.size = self._looked_at = self.at_start = 0.0

    def after_remeshing(self, run: Evolution) -> None:
        if not (run.t or run.nodes_move):
            self.at_start = sum(map(_lacking, run.species()))

    def after_saving(self, run: Evolution) -> None:
        self.after_remeshing(run)
        if run.nodes_move or run.t <= _BETWEEN_LOOKS * self._looked_at or run.space.degree == 1:
            return
        self._looked_at = run.t
        for own in run.species():
            if own.job.flow.is_convolved:
                self.size = max(self.size, _difference(own))

    def memory(self) -> State:
        return {"grid": np.array([self.size, self._looked_at, self.at_start])}

    def restore(self, memory: State) -> None:
        self.size, self._looked_at, self.at_start = memory.get("grid", np.zeros(3)).tolist()


def _potentials(run: Evolution) -> list[Array]:
    """On the run's own grid, and on a coarser one."""
    space = copy.copy(run.space)
    space.spacing = _COARSER * space.spacing
    coarser = DiscreteEnergy(run.job.flow, space)
    coarser.set_time(run.energy.t)
    return [each.nonlocal_potential(run.state.density) for each in (run.energy, coarser)]


def _lacking(run: Evolution) -> float:
    """As if the grid gained as much at each refinement, until it was as fine as the mesh."""
    space = run.space
    kernels = (each for each in run.job.flow.kernels if isinstance(each, RadialKernel))
    if space.degree == 1 or not any(kernel.is_unbounded for kernel in kernels):
        return 0.0
    exact, rough = _potentials(run)
    gain = abs(space.integrate(run.state.density * (exact - rough))) / 2
    return float(gain * np.log(space.spacing.max() / space.shortest_edge()) / np.log(_COARSER))


def _difference(run: Evolution) -> float:
    space, density, mass = run.space, run.state.density, run.state.energy.mass
    exact, rough = _potentials(run)
    error, size = (
        space.integrate(density * np.abs(values - space.integrate(density * values) / mass))
        for values in (rough - exact, exact)
    )
    return error / (size + space.integrate(density * run.energy.diffusivities(density)) + 1e-300)
