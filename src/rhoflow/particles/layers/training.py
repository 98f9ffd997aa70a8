"""Ensembles of two-layer networks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError, SolverError
from rhoflow.fields.data_sets import as_data_set
from rhoflow.model.two_layer import TwoLayerNetwork
from rhoflow.particles.ensemble.networks import Lessons, Training, added_potentials
from rhoflow.particles.ensemble.renewal import Renewal
from rhoflow.particles.ensemble.replica import checksum
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.layers.compiled import CompiledSteps, can_compile
from rhoflow.particles.layers.plain import PlainSteps
from rhoflow.particles.layers.runs import TwoLayerRuns
from rhoflow.particles.layers.samples import Samples, draw_samples
from rhoflow.particles.sampling.starts import density_source, direct_source

_CHUNK_WORK = 2**31  # products of a parameter and a sample: some tens of milliseconds
_STEPS_A_RENEWAL = 64  # at most
_CHUNK_NUMBERS = 2**19  # in its samples


class LayerTraining(Training):
    def __init__(
        self, network: TwoLayerNetwork, start: Any, schedule: Schedule, lessons: Lessons
    ) -> None:
        domain, examples, unit = network.domain, network.examples, network.unit
        if lessons.data is not None:
            raise InputError("a TwoLayerNetwork has its own data; give sgd none")
        if not domain.is_convex:
            raise InputError("SGD needs a convex domain, since it projects the neurons onto it")
        added_potentials(network, domain)  # refuses other terms
        if lessons.label_noise and network.loss.source == "logistic":
            raise InputError("label_noise would make labels other than the logistic loss's ±1")
        self.network, self.clock, self.neurons = network, schedule.clock, schedule.count
        self.label_noise, self.batch = lessons.label_noise, lessons.batch
        if not examples.teacher:
            self.batch = min(self.batch, len(examples.labels))
        self.holdout = None
        if lessons.holdout is not None:
            self.holdout = as_data_set("holdout", lessons.holdout, unit.input_size)
            network.loss.require_labels("holdout", self.holdout.labels)
        self.score_count = 1 + bool(self.holdout)
        source = direct_source(start, domain)
        self.source = source or density_source(network.start(start).density, domain)
        kind = CompiledSteps if can_compile(network) else PlainSteps
        self.steps = kind(network, self.neurons, self.batch)
        work = (self.batch + 10) * (self.neurons + 100) * (domain.dim + 20)
        work *= 1 if kind is CompiledSteps else 30
        steps = min(_CHUNK_WORK / work, _CHUNK_NUMBERS / (self.batch * (unit.input_size + 2)))
        self.chunk_steps = 2 ** max(int(math.log2(steps)), 0)
        probes = self.source.probes()
        self.settings = {
            "domain": str(domain.bounds.tolist()),
            "batch": self.batch,
            "label_noise": self.label_noise,
            "start": checksum(probes),
            "holdout": checksum(np.column_stack(self.holdout)) if self.holdout else "none",
            **{name: checksum(values) for name, values in network.fingerprints().items()},
        }
        if network.options:
            longest = min(_STEPS_A_RENEWAL, self.chunk_steps)
            self.renewal = Renewal(network.birth_death, domain, self.clock, longest)
            self.settings["birth_death"] = network.birth_death.source

    @staticmethod
    def risk_function(network: TwoLayerNetwork, neurons: int) -> Callable[[Array], float]:
        return network.risk

    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        return self.source.draw(generator, self.neurons, replica)

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        shape = self.chunk_steps, self.batch
        samples = draw_samples(self.network.examples, generator, shape, self.label_noise)
        self.steps.enter(positions, generator)
        for start, stop in zip([first, *stops], stops, strict=False):
            for stage in self._stages(int(start), int(stop)):
                end = stage.end - first
                self.steps.take(samples, stage._replace(first=stage.first - first, end=end))
                if self.renewal and not stage.end % self.renewal.stride:
                    positions = self._positions(stage.end)
                    values = self._values(positions, samples, slice(end - self.renewal.stride, end))
                    self.steps.enter(
                        self.renewal(positions, values, stage.end, generator), generator
                    )
            yield self._positions(stop)

    def _positions(self, step: int) -> Array:
        if not np.isfinite(positions := self.steps.positions()).all():
            raise SolverError(
                f"by t = {self.clock.time_of(step):g}, the gradient of the unit, the loss or the "
                "penalty was not finite at some neuron; use a smaller step, or a domain on which "
                "they are smooth"
            )
        return positions

    def _values(self, positions: Array, samples: Samples, steps: slice) -> Array:
        """δF/δρ at the neurons without the entropy, as these steps' samples estimate it."""
        network, labels = self.network, samples.labels[steps]
        rows, places = np.unique(samples.rows[steps], return_inverse=True)
        points, places = samples.points[rows], places.reshape(labels.shape)
        slopes = network.loss.slope(network.predict(points, positions)[places], labels)
        factors = np.bincount(places.ravel(), (slopes * samples.shares).ravel()) / len(labels)
        values = network.unit.sums(positions, points, factors)
        return values + sum(field(positions) for field in network.potentials)

    def score(self, positions: Array, t: float) -> list[float]:
        risks = [self.network.risk(positions)]
        return risks + ([self.network.risk(positions, self.holdout)] if self.holdout else [])

    def result(self, runs: Runs, scores: Array) -> TwoLayerRuns:
        network = self.network
        on_walls = network.domain.depth(runs.positions.reshape(-1, network.domain.dim))
        return TwoLayerRuns(
            **vars(runs),
            risk=scores[0],
            holdout_risk=scores[1] if self.holdout else np.empty(0),
            on_walls=(on_walls <= 1e-9 * network.domain.extents.min())
            .reshape(runs.positions.shape[:3])
            .mean(axis=2),
            unit=network.unit.source,
            input_bounds=network.examples.bounds,
        )
