"""Ensembles of bump networks trained by stochastic gradient descent."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, Indices, number, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.limits import require_memory
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.network import BumpNetwork
from rhoflow.model.terms import Entropy
from rhoflow.particles.ensemble.replica import Dynamics, checksum
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.sampling.starts import Source, density_source, direct_source
from rhoflow.particles.sgd.activation import Activation, activation_of
from rhoflow.particles.sgd.cells import make_cells, most_blocks
from rhoflow.particles.sgd.data import DataSet, as_data_set, fitting_mass, require_inside
from rhoflow.particles.sgd.descent import (
    at_pace,
    descend,
    descend_in_batches,
    make_batch,
    make_descent,
)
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
    step: Any,
    batch: int = 1,
    tau: Any = None,
    replicas: int = 1,
    seed: int = 0,
    label_noise: float = 0.0,
    data: Any = None,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> SGDRuns:
    """Train networks of bumps by stochastic gradient descent.

    The call is collective: every rank of `comm` makes it, and gets the whole result.

    Parameters
    ----------
    network : BumpNetwork
        The domain, the bump's radius, the temperature and, unless `data` is given, the target.
    start : formula, callable, table, image, Density, Gaussian, Sphere, Cloud or Runs
        The law that the neurons are drawn from, or the points at which they begin.
    save : list of float
        Increasing times to save. Time is the sum of the steps. Each stands for the nearest step.
    neurons : int
        How many neurons each network has.
    step : float, formula or callable
        The step size. A formula may use the time t and the step's number k; a function gets t.
    batch : int
        How many samples each step averages over.
    tau : float, formula or callable
        A temperature to use in place of the network's.
    replicas : int
        How many independent networks to train.
    seed : int
        A replica depends only on this and on its own index, not on the number of ranks.
    label_noise : float
        The standard deviation of Gaussian noise added to each label, in the labels' units.
    data : pair (X, y), array of x…, y rows, or path of a table
        Each step draws one of its rows, with replacement. The inputs must lie in the domain, and
        need not be uniform. Without it, each step takes a fresh uniform sample of the target.
    paths : int
        How many neurons to follow between the saved times.
    path_points : int
        How often to record those neurons from one saved time to the next.
    comm : MPI communicator
        The ranks that share the replicas.
    journal : Journal
        Where checkpoints are kept.

    Returns
    -------
    SGDRuns
        `particles(t)` gives the neurons, and `predict(points)` the output in the labels' units.
        `risk` is the mean square error over `scale`², for each time and replica. It averages over
        the domain if the network has a target, and otherwise over the rows of `data`.

    Examples
    --------
    >>> net = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - x**2", delta=0.2)
    >>> runs = rf.sgd(net, "exp(-4*x**2)", save=[1], neurons=100, step=1e-4)
    >>> runs.particles(t=1).shape
    (100, 1)
    >>> bool(runs.risk[-1, 0] < runs.risk[0, 0])
    True
    """
    with together(comm):
        activation = activation_of(network)
        if network.added.terms:
            raise InputError(f"sgd cannot train a network with an added {network.added!r}")
        schedule = Schedule(
            "neurons", neurons, network.domain.dim, save, step, replicas, seed, paths, path_points,
            network.tau if tau is None else tau,
        )  # fmt: skip
        training = Training(network, activation, start, schedule, label_noise, data, batch)
    runs, (risk,) = run_ensemble(training, schedule, comm, journal)
    return SGDRuns(
        **vars(runs),
        risk=risk,
        scale=training.scale,
        delta=activation.delta,
        bump_height=activation.height,
        bump_pieces=activation.pieces,
    )


class Training(Dynamics):
    task, score_count = "SGD", 1

    def __init__(
        self,
        network: BumpNetwork,
        activation: Activation,
        start: Any,
        schedule: Schedule,
        label_noise: float,
        data: Any,
        batch: int = 1,
    ) -> None:
        self.clock, is_noisy = schedule.clock, schedule.clock.is_noisy
        if is_noisy != bool(network.tau):  # where unprojected neurons may go depends on it
            network = network + (is_noisy - network.tau) * Entropy(1)
        batch = whole_number("batch", batch, at_least=1)
        require_memory(512.0 * batch * schedule.dim, f"a batch of {batch:,}", "use a smaller one")
        self.network, self.activation, self.neurons = network, activation, schedule.count
        self.label_noise = number("label_noise", label_noise, at_least=0)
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
        cells = make_cells(home.bounds, self.neurons, network.delta)
        is_open = not network.projection and not is_noisy
        walls = make_walls(home, most_blocks(cells), is_open=is_open)
        self.descent, self.batch = make_descent(activation, cells, walls), make_batch(cells, batch)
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
            "kernel": checksum(activation.pieces),
            "start": checksum(self.source.probes()),
            "target": checksum(network.target(probes)) if network.target else "none",
            "data": checksum(np.column_stack(self.data)) if self.data else "none",
        }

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
            rows = generator.integers(len(self.data.labels), size=count)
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
            for stage in self.clock.stages(int(start), int(stop)):
                steps = stage.first - first, stage.end - first
                descent = at_pace(descent, stage.step, stage.tau, steps[0])
                if self.batch.size == 1:
                    descend(descent, noise, positions, samples, *steps)
                else:
                    descend_in_batches(descent, self.batch, noise, positions, samples, *steps)
            yield positions

    @cached_property
    def _risk(self) -> Risk:
        if self.network.target is None and self.data is not None:
            weights = np.full(len(self.data.labels), 1 / len(self.data.labels))
            return mean_square_error(self.activation, *self.data, weights)
        return population_risk(self.network, self.activation, self.neurons)

    def score(self, positions: Array, t: float) -> list[float]:
        return [self._risk(positions)]


def _source(network: BumpNetwork, start: Any) -> Source:
    domain, home, center = network.domain, network.neuron_domain, network.domain.centroid
    if source := direct_source(
        start, domain, home, lambda points: center + network.shrink_factor * (points - center)
    ):
        return source
    # Only a result reaches beyond Ω^δ, which in many dimensions is a speck of Ω + B(0, δ).
    fills_home = network.projection or getattr(start, "is_result", False)
    support = home if fills_home else domain.scaled(network.shrink_factor)
    return density_source(network.start(start).density, support)
