"""The pull of added potentials on a bump network's neurons.

It acts on every neuron, while a sample reaches only a few. So it is gathered over several steps.
"""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.differences import differentiate
from rhoflow.domains.domain import Domain
from rhoflow.fields.field import Field
from rhoflow.particles.ensemble.clock import Clock

_MOST_STEPS = 64  # so that the delay vanishes with the step
_FURTHEST = 0.01  # that one pull may move a neuron, over δ
_PROBES = 1000


class Drift:
    """It acts after every `stride` steps, which is at most `longest`."""

    def __init__(
        self,
        potentials: list[Field],
        home: Domain,
        is_open: bool,
        clock: Clock,
        delta: float,
        longest: int,
    ) -> None:
        self._potentials, self._home, self._is_open, self._clock = potentials, home, is_open, clock
        centre = home.centroid[None]
        self._havens = centre, home.depth(centre).clip(max=home.extents.min())
        self.probed = self._gradients(home.sample(np.random.default_rng(0), _PROBES))
        move = clock.first_step * np.linalg.norm(self.probed, axis=1).max()
        steps = min(_FURTHEST * delta / (move + 1e-300), _MOST_STEPS, longest)
        self.stride = 2 ** int(math.log2(max(steps, 1)))

    def values(self, positions: Array) -> Array:
        places = self._home.nearest(positions)
        return np.sum([field(places) for field in self._potentials], axis=0)

    def _gradients(self, positions: Array) -> Array:
        return differentiate(self.values, self._home.nearest(positions), self._havens)

    def __call__(self, positions: Array, steps: int, end: int) -> Array:
        """Where the pull of so many steps before `end` takes the neurons."""
        if not np.isfinite(positions).all():  # the replica reports the overflow
            return positions
        before, now = self._clock.time_of(np.array([end - steps, end]))
        moved = positions - (now - before) * self._gradients(positions)
        return self._home.periods.wrap(moved) if self._is_open else self._home.nearest(moved)
