"""Trained two-layer networks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, as_points
from rhoflow.errors import InputError
from rhoflow.model.units import Unit
from rhoflow.particles.ensemble.runs import NetworkRuns


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TwoLayerRuns(NetworkRuns):
    """`on_walls` is the share of the neurons that a wall holds back, by time and replica."""

    on_walls: Array
    unit: Any  # as it was given; a function is not stored
    input_bounds: Array
    scale = 1.0

    @cached_property
    def _unit(self) -> Unit:
        if self.unit == "":
            raise InputError(
                "the unit was a Python function, which is not stored; build the network again, "
                "and call its predict with these runs' particles"
            )
        shape = self.positions.shape[-1] + len(self.input_bounds) + 3, len(self.input_bounds)
        generator = np.random.default_rng(0)
        inputs = generator.uniform(self.input_bounds[:, 0], self.input_bounds[:, 1], shape)
        return Unit(self.unit, generator.choice(self.particles(), shape[0]), inputs)

    def predict(self, points: Any, t: float | None = None, replica: int = 0) -> Array:
        """The network's output at (n, d) inputs."""
        neurons = self.particles(t, replica)
        points = as_points("points", points, len(self.input_bounds))
        return self._unit.outputs(neurons, np.full(len(neurons), 1 / len(neurons)), points)

    @property
    def fit_bounds(self) -> Array | None:
        return None if self.unit == "" else self.input_bounds

    @property
    def notes(self) -> list[str]:
        shares = self.on_walls.mean(axis=1)
        if not shares.any():
            return []
        return [
            f"By t = {self.times[(shares > 0).argmax()]:g} neurons were on the domain's wall: up "
            f"to {100 * shares.max():.2g}% of them. If it stands for the whole space, enlarge it."
        ]

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"unit": "" if callable(self.unit) else self.unit}
