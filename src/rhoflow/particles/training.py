"""Ensembles of networks trained by stochastic gradient descent."""

from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from rhoflow.core.checks import number, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.limits import require_memory
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.network import BumpNetwork
from rhoflow.model.networks import Network
from rhoflow.model.two_layer import TwoLayerNetwork
from rhoflow.particles.ensemble.networks import Lessons, Training
from rhoflow.particles.ensemble.running import run_ensemble
from rhoflow.particles.ensemble.runs import NetworkRuns
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.layers.training import LayerTraining
from rhoflow.particles.sgd.training import BumpTraining

_TRAININGS: dict[type, Any] = {BumpNetwork: BumpTraining, TwoLayerNetwork: LayerTraining}


def sgd(
    network: Network,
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
    holdout: Any = None,
    paths: int = 0,
    path_points: int = 100,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> NetworkRuns:
    """Train networks by stochastic gradient descent.

    The call is collective: every rank of `comm` makes it, and gets the whole result.

    Parameters
    ----------
    network : BumpNetwork or TwoLayerNetwork
        The network, with what it learns from, and its temperature.
    start : formula, callable, table, image, Density, Gaussian, Sphere, Cloud or Runs
        The law that the neurons are drawn from, or the points at which they begin.
    save : list of float
        Increasing times to save. Time is the sum of the steps. Each stands for the nearest step.
    neurons : int
        How many neurons each network has.
    step : float, formula or callable
        The step size. A formula may use the time t and the step's number k; a function gets t.
    batch : int
        How many samples each step averages over. They are drawn with replacement, unless the
        batch is as large as the data set: then each step takes every row once.
    tau : float, formula or callable
        A temperature to use in place of the network's.
    replicas : int
        How many independent networks to train.
    seed : int
        A replica depends only on this and on its own index, not on the number of ranks.
    label_noise : float
        The standard deviation of Gaussian noise added to each label, in the labels' units.
    data : pair (X, y), array of x…, y rows, or path of a table
        For a network of bumps, a data set to train on in place of fresh samples of its target. The
        inputs must lie in the domain, and need not be uniform.
    holdout : as `data`
        A data set that is not trained on, for `holdout_risk`.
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
    Runs
        `particles(t)` gives the neurons, and `predict(points)` the output in the labels' units.
        `risk` and `holdout_risk` have a value for each time and replica. For bumps, the result is
        an `SGDRuns`. For a `TwoLayerNetwork`, the risk is that of its method `risk`.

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
        kind = _training_for(network)
        schedule = Schedule(
            "neurons", neurons, network.domain.dim, save, step, replicas, seed, paths, path_points,
            network.temperature if tau is None else tau,
        )  # fmt: skip
        batch = whole_number("batch", batch, at_least=1)
        require_memory(64.0 * batch * schedule.dim, f"a batch of {batch:,}", "use a smaller one")
        lessons = Lessons(batch, number("label_noise", label_noise, at_least=0), data, holdout)
        training = kind(network, start, schedule, lessons)
    return training.result(*run_ensemble(training, schedule, comm, journal))


def risk_function(network: Network, neurons: int) -> Callable[[Any], float]:
    """What `sgd` would report as the risk of so many neurons, given their positions."""
    return _training_for(network).risk_function(network, neurons)


def _training_for(network: Any) -> type[Training]:
    for kind, training in _TRAININGS.items():
        if isinstance(network, kind):
            return training
    raise InputError(f"the network must be a BumpNetwork or a TwoLayerNetwork, not {network!r}")
