"""The steps in NumPy, for any convex domain and for functions that tapes cannot play."""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.differences import differentiate
from rhoflow.model.two_layer import TwoLayerNetwork
from rhoflow.particles.ensemble.clock import Stage
from rhoflow.particles.layers.samples import Samples


class PlainSteps:
    def __init__(self, network: TwoLayerNetwork, neurons: int, batch: int) -> None:
        self._network, self._masses = network, np.full(neurons, 1 / neurons)
        centre = network.domain.centroid[None]
        self._havens = centre, network.domain.depth(centre).clip(max=network.domain.extents.min())

    def enter(self, positions: Array, generator: np.random.Generator) -> None:
        self._positions, self._generator = positions, generator

    def positions(self) -> Array:
        return self._positions

    def take(self, samples: Samples, stage: Stage) -> None:
        network, unit, w = self._network, self._network.unit, self._positions
        for now in range(stage.first, stage.end):
            inputs = samples.points[samples.rows[now]]
            slopes = network.loss.slope(unit.outputs(w, self._masses, inputs), samples.labels[now])
            with np.errstate(all="ignore"):
                gradients = unit.gradients(w, inputs, samples.shares * slopes) + self._penalty(w)
                w = w - stage.step * gradients
            if not np.isfinite(w).all():
                break
            if stage.tau:
                w += math.sqrt(2 * stage.tau * stage.step) * self._generator.standard_normal(
                    w.shape
                )
            w = network.domain.nearest(w)
        self._positions = w

    def _penalty(self, w: Array) -> Array | float:
        if exact := self._network.penalty_gradient:
            slopes = exact({("w", k): row for k, row in enumerate(w.T)})
            return np.column_stack([np.broadcast_to(slope, len(w)) for slope in slopes])
        return sum(differentiate(field, w, self._havens) for field in self._network.potentials)
