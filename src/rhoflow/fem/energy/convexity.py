"""Refusing a flow that would diffuse backwards."""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.space.graph import Space
from rhoflow.model.pointwise import boundary

_TRIALS = 64


class Convexity:
    """Collective. Only the densities that a run meets need to be convex."""

    def __init__(self, space: Space, curvatures: Callable[[Array], Array]) -> None:
        self._space, self._curvatures = space, curvatures

    def _holds(self, density: Array | float) -> bool:
        with np.errstate(all="ignore"):
            curvatures = self._curvatures(density + np.zeros(self._space.size))
        return not self._space.max(float((curvatures < 0).any()))

    def require_between(self, density: Array) -> None:
        """At every density between the least and the largest, since a jump smooths out."""
        space = self._space
        low, high = -space.max(-density.min(initial=np.inf)), space.max(density.max(initial=0))
        even, near_low = np.linspace(0, 1, _TRIALS), np.geomspace(1e-9, 1e-2, 8)
        for trial in (low + (high - low) * np.r_[even, near_low]).tolist():
            if trial and not self._holds(trial):
                raise self._refusal(trial, "the start has")
        self.require_at(density, 0.0)

    def require_at(self, density: Array, t: float) -> None:
        if not self._holds(density):
            found = self._space.max(density[self._curvatures(density) < 0].max(initial=0))
            raise self._refusal(found, f"at t = {t:.3g} the flow reaches")

    def _refusal(self, density: float, how: str) -> InputError:
        ends = []
        for factor, word in (2**-0.25, "above"), (2**0.25, "below"):
            trials = (density * factor**k for k in range(1, 120))
            if good := next(filter(self._holds, trials), None):
                ends.append(f"{word} {boundary(self._holds, good, density):.4g}")
        span = f"densities {' and '.join(ends)}" if ends else "any density"
        return InputError(
            f"the energy is not convex at {span}, and {how} the density {density:.4g}: the flow "
            "would diffuse backwards there, and is ill-posed"
        )
