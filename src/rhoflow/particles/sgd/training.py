"""Ensembles of bump networks trained by stochastic gradient descent."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.errors import InputError
from rhoflow.fields.data_sets import DataSet, as_data_set
from rhoflow.model.network import BumpNetwork
from rhoflow.model.terms import Entropy
from rhoflow.particles.ensemble.networks import Lessons, Training, added_potentials
from rhoflow.particles.ensemble.renewal import Renewal
from rhoflow.particles.ensemble.replica import checksum
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.sampling.starts import Source, density_source, direct_source
from rhoflow.particles.sgd.activation import activation_of
from rhoflow.particles.sgd.bumps import Bumps
from rhoflow.particles.sgd.cells import make_cells, most_blocks
from rhoflow.particles.sgd.data import fitting_mass, require_inside
from rhoflow.particles.sgd.descent import (
    at_pace,
    descend,
    descend_in_batches,
    make_batch,
    make_descent,
)
from rhoflow.particles.sgd.drift import Drift
from rhoflow.particles.sgd.noise import make_noise
from rhoflow.particles.sgd.risk import Risk, mean_square_error, population_risk
from rhoflow.particles.sgd.runs import SGDRuns
from rhoflow.particles.sgd.walls import make_walls
from rhoflow.particles.sgd.wrapping import make_images

_SAMPLES_A_RENEWAL = 1024


class BumpTraining(Training):
    def __init__(
        self, network: BumpNetwork, start: Any, schedule: Schedule, lessons: Lessons
    ) -> None:
        activation, (batch, self.label_noise, data, holdout) = activation_of(network), lessons
        self.clock, is_noisy = schedule.clock, schedule.clock.is_noisy
        if is_noisy != bool(network.tau):  # where unprojected neurons may go depends on it
            network = network + (is_noisy - network.tau) * Entropy(1)
        self.network, self.activation, self.neurons = network, activation, schedule.count
        if data is None and network.target is None:
            raise InputError("SGD needs the network to have a target, or data to train on")
        home, self.source = network.neuron_domain, _source(network, start)
        self.data: DataSet | None = None
        if data is None:
            self.scale = network.target_scale
        else:
            given = as_data_set("data", data, network.domain.dim)
            require_inside(given, network.domain)
            self.scale = fitting_mass(given, network.domain, network.delta, self.source)
            self.data = DataSet(given.points, given.labels / self.scale)
            batch = min(batch, len(given.labels))
        self.holdout = None
        if holdout is not None:
            points, labels = as_data_set("holdout", holdout, network.domain.dim)
            self.holdout = DataSet(points, labels / self.scale)
        self.score_count = 1 + bool(self.holdout)
        cells = make_cells(home.bounds, self.neurons, network.delta)
        is_open = not network.projection and not is_noisy
        walls = make_walls(home, most_blocks(cells), is_open=is_open)
        self.descent, self.batch = make_descent(activation, cells, walls), make_batch(cells, batch)
        self.images = make_images(network.domain)
        # Chunks take some tens of milliseconds at most, since a run can only stop between them.
        visited = self.neurons * (3 * network.delta / network.domain.extents).clip(0, 1)[:3].prod()
        faces = len(walls.polytope.offsets)
        steps = (2**21 if is_noisy else 2**24) / (visited + 1) / (1 + faces / 50)
        self.chunk_steps = -(-(2 ** min(max(int(math.log2(steps)), 4), 15)) // batch)
        probes = network.domain.sample(np.random.default_rng(0), 100)
        self.settings = {
            "domain": str(network.domain.bounds.tolist()),
            "delta": network.delta,
            "batch": batch,
            "projection": str(network.projection),
            "label_noise": self.label_noise,
            "holdout": checksum(np.column_stack(self.holdout)) if self.holdout else "none",
            "kernel": checksum(activation.pieces),
            "start": checksum(self.source.probes()),
            "target": checksum(network.target(probes)) if network.target else "none",
            "data": checksum(np.column_stack(self.data)) if self.data else "none",
        }
        self.drift = self.renewal = None
        if potentials := added_potentials(network, home):
            self.drift = Drift(
                potentials, home, is_open, self.clock, network.delta, self.chunk_steps
            )
            self.chunk_steps -= self.chunk_steps % self.drift.stride
            self.settings["potential"] = checksum(self.drift.probed + 1)  # so that signs count
        if network.options:
            # Many times while a neuron crosses a bump, and with few enough samples to hold.
            crossing = (network.delta * network.domain.measure) ** 2 / self.clock.first_step
            longest = min(0.05 * crossing, _SAMPLES_A_RENEWAL / batch, self.chunk_steps)
            self.renewal = Renewal(network.birth_death, home, self.clock, longest)
            self.chunk_steps -= self.chunk_steps % self.renewal.stride
            self.settings["birth_death"] = network.birth_death.source

    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        return self.source.draw(generator, self.neurons, replica)

    def draw_samples(self, generator: np.random.Generator) -> DataSet:
        """One chunk's samples."""
        count = self.chunk_steps * self.batch.size
        if self.data is None:
            assert self.network.target is not None
            points = self.network.domain.sample(generator, count)
            labels = self.network.target(points)
        else:
            size = len(self.data.labels)
            is_whole = self.batch.size == size
            rows = np.arange(count) % size if is_whole else generator.integers(size, size=count)
            points, labels = (array.take(rows, axis=0) for array in self.data)
        if self.label_noise:
            labels = labels + generator.normal(0, self.label_noise / self.scale, len(labels))
        return DataSet(np.ascontiguousarray(points), labels)

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        samples = self.draw_samples(generator)
        noise, descent = make_noise(generator), self.descent
        for start, stop in zip([first, *stops], stops, strict=False):
            for stage in self._stages(
                int(start), int(stop), self.drift.stride if self.drift else None
            ):
                steps = stage.first - first, stage.end - first
                descent = at_pace(descent, stage.step, stage.tau, steps[0])
                arguments = noise, positions, samples, *steps
                if self.batch.size == 1 and self.images is None:
                    descend(descent, *arguments)
                else:
                    descend_in_batches(descent, self.batch, self.images, *arguments)
                if self.drift and not stage.end % self.drift.stride:
                    positions[:] = self.drift(positions, self.drift.stride, stage.end)
                    descent.epoch["end"] = steps[1]
                if self.renewal and not stage.end % self.renewal.stride:
                    used = slice(
                        *(self.batch.size * (steps[1] - k) for k in (self.renewal.stride, 0))
                    )
                    values = self._values(positions, samples.points[used], samples.labels[used])
                    positions[:] = self.renewal(positions, values, stage.end, generator)
                    descent.epoch["end"] = steps[1]
            if self.drift and (owed := int(stop) % self.drift.stride):
                yield self.drift(positions, owed, int(stop))
            else:
                yield positions

    def _values(self, positions: Array, points: Array, labels: Array) -> Array:
        """δF/δρ at the neurons without the entropy, as these samples estimate it."""
        residuals = Bumps(self.activation, positions).combine(points, 1 / len(positions)) - labels
        values = Bumps(self.activation, points).combine(positions, residuals / len(points))
        return values + self.drift.values(positions) if self.drift else values

    @cached_property
    def _risk(self) -> Risk:
        if self.network.target is None and self.data is not None:
            return mean_square_error(self.activation, *self.data)
        return population_risk(self.network, self.activation, self.neurons)

    def score(self, positions: Array, t: float) -> list[float]:
        held_out = [mean_square_error(self.activation, *self.holdout)] if self.holdout else []
        return [risk(positions) for risk in (self._risk, *held_out)]

    @staticmethod
    def risk_function(network: BumpNetwork, neurons: int) -> Risk:
        return population_risk(network, activation_of(network), neurons)

    def result(self, runs: Runs, scores: Array) -> SGDRuns:
        return SGDRuns(
            **vars(runs),
            risk=scores[0],
            holdout_risk=scores[1] if self.holdout else np.empty(0),
            scale=self.scale,
            delta=self.activation.delta,
            bump_height=self.activation.height,
            bump_pieces=self.activation.pieces,
            periods=self.activation.periods,
        )


def _source(network: BumpNetwork, start: Any) -> Source:
    domain, home, center = network.domain, network.neuron_domain, network.domain.centroid
    factors = np.where(domain.periodic, 1, network.shrink_factor)
    if source := direct_source(
        start, domain, home, lambda points: center + factors * (points - center)
    ):
        return source
    # Only a result reaches beyond Ω^δ, which in many dimensions is a speck of Ω + B(0, δ).
    fills_home = network.projection or getattr(start, "is_result", False)
    support = home if fills_home else domain.scaled(network.shrink_factor)
    return density_source(network.start(start).density, support)
