"""Telling when a density has collapsed under its own attraction."""

import numpy as np

from rhoflow.fem.flux.scheme import State
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import RadialKernel


class CollapseWatch(Observer):
    """Collective. `time` is when the collapse that ends the run took place."""

    def __init__(self, run: Evolution) -> None:
        self.is_unbounded = self._changes = False
        self.time, flow = np.inf, run.job.flow
        if run.nodes_move:  # they are not used where the energy can fall without bound
            return
        self._changes = flow.depends_on_time and bool(flow.kernels or flow.cores)
        self.after_remeshing(run)

    def after_remeshing(self, run: Evolution) -> None:
        self._energy, self._space = run.energy, run.space
        self._weigh(run.job.flow.at(run.t), run.state.energy.mass)

    def _weigh(self, flow: GradientFlow, mass: float) -> None:
        kernels = [*flow.kernels, *flow.cores] if flow.ceiling == np.inf else []
        self._kernels = [kernel for kernel in kernels if isinstance(kernel, RadialKernel)]
        self.is_unbounded = self._has_no_minimum(mass)

    def _pull(self, near: float, far: float) -> float:
        return sum(float(np.diff(kernel(np.array([near, far])))[0]) for kernel in self._kernels)

    def _has_no_minimum(self, mass: float) -> bool:
        """Whether squeezing all the mass to a point lowers the free energy without bound."""
        if not any(kernel.can_blow_up for kernel in self._kernels):
            return False
        dim, width = self._space.dim, 1e-12 * self._kernels[0].reach
        diffusivity = self._energy.diffusivity_at(mass / width**dim)
        return mass / 2 * self._pull(width, np.e * width) > dim * diffusivity * (1 + 1e-9)

    def after_step(self, run: Evolution) -> None:
        if self._changes:
            self._weigh(run.job.flow.at(run.t), run.state.energy.mass)
        if self.is_unbounded and self._has_collapsed(run.state):
            self.time, run.ending = run.t, "blow-up"

    def _has_collapsed(self, state: State) -> bool:
        space, density = self._space, state.density[: self._space.owned]
        peak = np.zeros(space.dim + 2)
        if space.owned:
            node = density.argmax()
            peak = np.r_[density[node], space.volumes[node], space.points[node]]
        peak = np.array(max(space.comm.allgather(tuple(peak))) if space.is_parallel else peak)
        # On a graded mesh, kernels pull no tighter than their even grid, however close nodes are.
        height, volume = peak[0], max(peak[1], space.spacing.prod() * (space.degree > 1))
        width = volume ** (1 / space.dim)
        if self._pull(width, 2 * width) * height * volume <= self._energy.diffusivity_at(height):
            return False
        offsets = space.periods.shortest(space.points[: space.owned] - peak[2:])
        distances = np.linalg.norm(offsets, axis=1) / width
        masses = space.volumes[: space.owned] * density
        near = space.sum((distances < 1.8) @ masses)
        return bool(height * volume > near * (0.6, 0.35, 0.2)[space.dim - 1])
