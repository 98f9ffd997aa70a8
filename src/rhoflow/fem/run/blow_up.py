"""Telling when a density has collapsed under its own attraction."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.flux.scheme import State
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import RadialKernel


class CollapseWatch(Observer):
    """Collective. `time` is when the collapse that ends the run took place."""

    def __init__(self, run: Evolution) -> None:
        self._attracts = self.is_unbounded = self._changes = False
        self._cells_owed, self.time, flow = 0.0, np.inf, run.job.flow
        if run.nodes_move:  # they can follow a point mass
            return
        self._energy, self._space = run.energy, run.space
        self._changes = flow.depends_on_time and bool(flow.kernels or flow.cores)
        self._weigh(flow, run.state.energy.mass)

    def _weigh(self, flow: GradientFlow, mass: float) -> None:
        kernels = [*flow.kernels, *flow.cores] if flow.ceiling == np.inf else []
        self._kernels = [kernel for kernel in kernels if isinstance(kernel, RadialKernel)]
        self.is_unbounded = self._has_no_minimum(mass)
        is_general = len(self._kernels) < len(kernels)
        self._attracts = is_general or self._pull(0, self._space.cell_size) > 0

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
        is_at_risk = self._attracts or self.is_unbounded
        if is_at_risk and self._has_collapsed(run.state, run.t, run.t - run.t_before):
            run.ending = "blow-up"

    def _has_collapsed(self, state: State, t: float, step: float) -> bool:
        space, density = self._space, state.density[: self._space.owned]
        peak = np.zeros(space.dim + 2)
        if space.owned:
            node = density.argmax()
            peak = np.r_[density[node], space.volumes[node], space.points[node]]
        peak = np.array(max(space.comm.allgather(tuple(peak))) if space.is_parallel else peak)
        # On a graded mesh, kernels pull no tighter than their even grid, however close nodes are.
        height, volume = peak[0], max(peak[1], space.spacing.prod() * (space.degree > 1))
        width = volume ** (1 / space.dim)
        pull = self._pull(width, 2 * width) * height * volume if self._kernels else np.inf
        if pull <= self._energy.diffusivity_at(height):
            self.time = np.inf
            return False
        offsets = space.periods.shortest(space.points[: space.owned] - peak[2:])
        distances = np.linalg.norm(offsets, axis=1) / width
        masses = space.volumes[: space.owned] * density
        near, around = space.sum((distances < np.array([[1.8], [4.5]])) @ masses)
        if self.is_unbounded and height * volume > near * (0.6, 0.35, 0.2)[space.dim - 1]:
            self.time = t
            return True
        if near < 0.99 * around:
            self._cells_owed, self.time = 0.0, np.inf
            return False
        self.time = min(self.time, t)
        self._cells_owed += step * self._speed(state, distances) / width**2
        return self._cells_owed > 3

    def _speed(self, state: State, distances: Array) -> float:
        """How steeply, per cell, the rest of the energy pulls a point mass away.

        Its own attraction pins it to its node on every mesh alike, so refining would not show that
        it should have moved.
        """
        space, owned = self._space, self._space.owned
        own = self._energy.nonlocal_change(
            state.density, space.extend(state.density[:owned] * (distances < 1.8))
        )
        rest = (state.potential - own)[:owned]
        inner, outer = (
            -space.max((-rest[distances < far]).max(initial=-np.inf)) for far in (2.5, 4.5)
        )
        return max(inner - outer - 1e-9 * space.max(np.ptp(own) if len(own) else 0), 0) / 2
