"""Ensembles of bump networks trained by stochastic gradient descent."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices, number
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.network import BumpNetwork
from rhoflow.particles.ensemble.replica import Dynamics, checksum
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.sampling.sampler import Sampler
from rhoflow.particles.sgd.activation import Activation, activation_of
from rhoflow.particles.sgd.cells import make_cells, most_blocks
from rhoflow.particles.sgd.data import DataSet, as_data_set
from rhoflow.particles.sgd.descent import descend, make_descent
from rhoflow.particles.sgd.noise import make_noise
from rhoflow.particles.sgd.risk import Risk, mean_square_error, population_risk
from rhoflow.particles.sgd.runs import SGDRuns
from rhoflow.particles.sgd.walls import make_walls


def sgd(
    network: BumpNetwork,
    start: Any,
    save: Any,
    *,
    neurons: int,
    step: float,
    replicas: int = 1,
    seed: int = 0,
    label_noise: float = 0.0,
    data: Any = None,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> SGDRuns:
    """Collective: train `replicas` networks whose neurons are drawn from the density `start`.

    Step k is time k `step`, and a time in `save` stands for the nearest step. Each step takes a
    fresh uniform sample of the target or, given `data`, one of its rows with replacement; and adds
    Gaussian noise of deviation `label_noise`, in the user's units, to the label. `data` is a pair
    (X, y), an array of x…, y rows, or a table's path. The first `paths` neurons are also recorded
    `path_points` times between saved times. A replica depends only on `seed` and its index.
    """
    with together(comm):
        activation = activation_of(network)
        schedule = Schedule(
            "neurons", neurons, network.domain.dim, save, step, replicas, seed, paths, path_points
        )
        training = Training(network, activation, start, schedule, label_noise, data)
    runs, risk = run_ensemble(training, schedule, comm, journal)
    return SGDRuns(
        **vars(runs),
        risk=risk,
        scale=training.scale,
        delta=activation.delta,
        bump_height=activation.height,
        bump_pieces=activation.pieces,
    )


class Training(Dynamics):
    task = "SGD"

    def __init__(
        self,
        network: BumpNetwork,
        activation: Activation,
        start: Any,
        schedule: Schedule,
        label_noise: float,
        data: Any,
    ) -> None:
        self.network, self.activation, self.neurons = network, activation, schedule.count
        self.label_noise = number("label_noise", label_noise, at_least=0)
        self.data: DataSet | None = None
        if data is not None:
            self.data, self.scale = _scaled_data(network, data)
        elif network.target is None:
            raise InputError("SGD needs the network to have a target, or data to train on")
        else:
            self.scale = network.target_scale
        home = network.neuron_domain
        # Ω is far cheaper to draw from than Ω + B(0, δ), and only a result can reach beyond it.
        fills_home = network.projection or getattr(start, "is_result", False)
        self.sampler = Sampler(network.start(start).density, home if fills_home else network.domain)
        cells = make_cells(home.bounds, self.neurons, network.delta)
        is_open = not network.projection and not network.tau
        walls = make_walls(home, most_blocks(cells), is_open=is_open)
        self.descent = make_descent(activation, cells, walls, schedule.step, network.tau)
        # Chunks take some tens of milliseconds at most, since a run can only stop between them.
        visited = self.neurons * (3 * network.delta / network.domain.extents).clip(0, 1)[:3].prod()
        faces = len(walls.polytope.offsets)
        steps = (2**21 if network.tau else 2**24) / (visited + 1) / (1 + faces / 50)
        self.chunk_steps = 2 ** min(max(int(math.log2(steps)), 4), 15)
        probes = network.domain.sample(np.random.default_rng(0), 100)
        self.settings = {
            "domain": str(network.domain.bounds.tolist()),
            "delta": network.delta,
            "tau": network.tau,
            "projection": str(network.projection),
            "label_noise": self.label_noise,
            "kernel": checksum(activation.pieces),
            "start": checksum(self.sampler.probes()),
            "target": checksum(network.target(probes)) if network.target else "none",
            "data": checksum(np.column_stack(self.data)) if self.data else "none",
        }

    def draw_start(self, generator: np.random.Generator) -> Array:
        return self.sampler.draw(generator, self.neurons)

    def draw_samples(self, generator: np.random.Generator) -> DataSet:
        """One chunk's samples."""
        if self.data is None:
            assert self.network.target is not None
            points = self.network.domain.sample(generator, self.chunk_steps)
            labels = self.network.target(points)
        else:
            rows = generator.integers(len(self.data.labels), size=self.chunk_steps)
            points, labels = (array.take(rows, axis=0) for array in self.data)
        if self.label_noise:
            labels = labels + generator.normal(0, self.label_noise / self.scale, len(labels))
        return DataSet(np.ascontiguousarray(points), labels)

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        samples = self.draw_samples(generator)
        noise, done = make_noise(generator), 0
        for stop in (stops - first).tolist():
            descend(self.descent, noise, positions, samples, done, stop)
            done = stop
            yield positions

    @cached_property
    def _risk(self) -> Risk:
        if self.network.target is None and self.data is not None:
            weights = np.full(len(self.data.labels), 1 / len(self.data.labels))
            return mean_square_error(self.activation, *self.data, weights)
        return population_risk(self.network, self.activation, self.neurons)

    def score(self, positions: Array) -> float:
        return self._risk(positions)


def _scaled_data(network: BumpNetwork, data: Any) -> tuple[DataSet, float]:
    """The data with labels of mass 1, and the mass that they had."""
    domain = network.domain
    points, labels = as_data_set("data", data, domain.dim)
    # Rounding in a file may carry a point on the wall just past it.
    outside = domain.depth(points) < -1e-3 * domain.extents.min()
    if outside.any():
        raise InputError(
            f"data has {outside.sum():,} point(s) outside the domain, the first at "
            f"{points[outside.argmax()].tolist()}; enlarge the domain or rescale the data"
        )
    if labels.mean() <= 1e-9 * np.abs(labels).mean():
        raise InputError(
            f"the labels of data must have a positive mean, not {labels.mean():.3g}, since the "
            "network has mass 1; add a constant to them"
        )
    scale = float(labels.mean() * domain.measure)
    return DataSet(points, labels / scale), scale
