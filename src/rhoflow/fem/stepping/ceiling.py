"""Keeping the density below a ceiling, as `positivity` keeps it above 0."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.space.graph import Space
from rhoflow.fem.stepping.positivity import Mover

_ROUNDS = 20
_ROUND_OFF = 2e-15


class CeilingMover(Mover):
    """The room below the ceiling moves against the mass, and must not be overdrawn either."""

    def __init__(self, space: Space, ceiling: float) -> None:
        super().__init__(space)
        self._ceiling = ceiling

    def move(self, density: Array, transfers: Array) -> Array:
        """Each limit only lowers transfers. If they do not settle, the result is NaN."""
        for _ in range(_ROUNDS):
            moved = super().move(density, transfers)
            if not self._space.max(moved.max(initial=0)) > self._ceiling * (1 + _ROUND_OFF):
                return np.minimum(moved, self._ceiling)
            against = -transfers
            super().move(self._ceiling - density, against)
            transfers[:] = -against
        return np.full(len(density), np.nan)
