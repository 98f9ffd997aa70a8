"""Telling when a density has collapsed under its own attraction."""

import numpy as np

from rhoflow.fem.energy import DiscreteEnergy
from rhoflow.model.checks import Array
from rhoflow.model.flow import GradientFlow
from rhoflow.model.kernels import RadialKernel


def collapsing_kernels(flow: GradientFlow) -> list[RadialKernel]:
    """The kernels that fall to −∞ at r = 0. With any other, a point mass has finite energy."""
    return [k for k in flow.kernels if isinstance(k, RadialKernel) and k.can_blow_up]


def has_collapsed(kernels: list[RadialKernel], energy: DiscreteEnergy, density: Array) -> bool:
    """Collective: whether the peak is one cell wide, and its own pull there beats diffusion."""
    space, collapsed = energy.space, False
    if space.owned:
        peak = int(density[: space.owned].argmax())
        width = space.volumes[peak] ** (1 / space.dim)
        pull = sum(np.diff(kernel(width * np.array([1, 2])))[0] for kernel in kernels)
        diffusivity = energy.diffusivities(density[peak : peak + 1])[0]
        if pull * space.volumes[peak] * density[peak] > diffusivity:
            neighbours = np.r_[space.heads[space.tails == peak], space.tails[space.heads == peak]]
            collapsed = density[peak] > 3 * density[neighbours].mean()
    highest = density[: space.owned].max(initial=0)
    return bool(space.sum(int(collapsed) * int(highest == space.max(highest))))
