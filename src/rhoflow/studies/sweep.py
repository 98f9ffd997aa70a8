"""`study`, and the measurements that it makes."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.case.inputs import new_manifest
from rhoflow.case.saving import as_case, plain_source
from rhoflow.core.checks import Array, number, saved_times, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.core.sharing import once_per_machine
from rhoflow.errors import InputError
from rhoflow.fields.field import as_field, is_table_path
from rhoflow.model.networks import Network
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.studies.keeping import measure_into
from rhoflow.studies.records import Comparison, LimitComparison, ensemble_label
from rhoflow.studies.reference import History, Reference, Setup, tighten
from rhoflow.studies.result import Study
from rhoflow.transport.distance import w2

MAX_ENSEMBLES = 10_000
_MAX_NODES = {1: 20_000, 2: 70_000, 3: 150_000}
_W2_TOLERANCE = {1: None, 2: 1e-3, 3: 1e-2}  # far below the scatter between replicas


def study(
    network: Network,
    start: Any,
    *,
    save: Any,
    neurons: Any = None,
    step: Any = None,
    delta: Any = None,
    paired: bool = False,
    replicas: int = 8,
    seed: int = 0,
    batch: int = 1,
    label_noise: float = 0.0,
    tolerance: float = 1e-3,
    pde_error: float = 0.05,
    max_nodes: int | None = None,
    comm: MPI.Intracomm = WORLD,
    progress: Callable[[str], None] = lambda task: None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_interval: float = 300,
) -> Study:
    """Measure how SGD approaches its PDE, and how that PDE approaches its limit δ = 0.

    Both are measured by W₂ and by the gap in the risk. Collective: under MPI, every rank must call
    it.

    Parameters
    ----------
    network : BumpNetwork or TwoLayerNetwork
        The network, whose domain has 1, 2 or 3 dimensions.
    start : formula, function, table or Density
        The density from which the neurons are drawn.
    save : list of float
        The times at which to measure.
    neurons, step : number or list, optional
        Counts of neurons, and SGD's step sizes. Without them, no SGD is run.
    delta : number or list, optional
        Radii of the bumps; by default, the network's. Each one given is also compared with δ = 0.
    paired : bool, optional
        Run the k-th step with the k-th count of neurons only, in place of every combination.
    replicas, seed, batch, label_noise : optional
        As for `sgd`. At least 2 replicas are needed.
    tolerance : float, optional
        The first tolerance that is tried for the PDE's risk.
    pde_error : float, optional
        The PDEs are refined until their own errors are below this share of what is measured.
    max_nodes : int, optional
        Where that refinement stops. The result's `notes` say if it stopped too soon.
    comm : MPI communicator, optional
        The ranks that take part; by default, all.
    progress : callable, optional
        Called with the description of each task as it begins.
    out : path, optional
        A folder for checkpoints, and in the end for the tables and plots. With it, SIGTERM, SIGINT
        and SIGUSR1 write a checkpoint and raise `Interrupted`.
    resume : bool, optional
        Continue the study in `out`, on any number of ranks. If there is none, start it.
    overwrite : bool, optional
        Replace the study in `out`.
    checkpoint_interval : float, optional
        The seconds between checkpoints within a task. Each finished task is stored at once.

    Returns
    -------
    Study
        With the tables `sgd`, `replicas`, `limit` and `rates`, and the methods `rate`, `plot` and
        `save`.

    Examples
    --------
    >>> net = rf.BumpNetwork(rf.Box([(-1, 1)]), "2 - x**2", delta=0.2, tau=0.01)
    >>> study = rf.study(net, "1", save=[0.1], neurons=[10, 160], step=1e-3, replicas=4)
    >>> print(study.rate("w2", "neurons").value < 0)
    True
    """
    with together(comm):
        if out is None and (resume or overwrite):
            raise InputError("resume and overwrite need a folder: give out")
        interval = _positive("checkpoint_interval", checkpoint_interval)
        if not isinstance(network, Network) or network.domain.dim not in _MAX_NODES:
            raise InputError("a study needs a network in 1, 2 or 3 dimensions")
        if neurons is None and step is None and delta is None:
            raise InputError("a study needs neurons and step, or delta, to sweep")
        sizes = _sizes(neurons, step, paired)
        deltas = [network.delta] if delta is None else _values("delta", delta, _positive)
        if len(deltas) * max(len(sizes), 1) > MAX_ENSEMBLES:
            raise InputError(f"a study can sweep at most {MAX_ENSEMBLES:,} combinations")
        networks = [network]
        if delta is not None:
            networks = [network.with_delta(value) for value in sorted(deltas, reverse=True)]
        options: dict[str, Any] = {
            "replicas": whole_number("replicas", replicas, at_least=2 if sizes else 1),
            "seed": whole_number("seed", seed),
            "label_noise": number("label_noise", label_noise, at_least=0),
        } | ({} if batch == 1 else {"batch": _count("batch", batch)})
        max_nodes = _MAX_NODES[network.domain.dim] if max_nodes is None else max_nodes
        for count, size in sizes:  # it refuses an ensemble that is too long or too large
            Schedule("neurons", count, network.domain.dim, save, size, replicas, seed, 0, 1)
        setup = Setup(
            start, saved_times(save), _positive("tolerance", tolerance),
            _positive("pde_error", pde_error), _count("max_nodes", max_nodes), comm, progress,
            Journal(),
        )  # fmt: skip

    source = plain_source(start)
    if is_table_path(start):  # read it once for all the solves
        read = partial(as_field, start, network.domain, "initial density", is_density=True)
        setup = replace(setup, start=once_per_machine(read, comm))

    def measure(journal: Journal) -> Study:
        shared, comparisons, limits, limit = replace(setup, journal=journal), [], [], None
        for each in networks:
            ensembles = {size: _train(each, size, options, shared) for size in sizes}
            reference = Reference(each, shared)
            if sizes:
                comparisons += _compare_ensembles(ensembles, reference, options["seed"], shared)
            if delta is not None:
                limit = limit or Reference(network.with_delta(0), shared)
                limits.append(_compare_with_limit(reference, limit, shared))
        return Study(setup.times, comparisons, limits, bool(paired), setup.pde_error, comm)

    if out is None:
        return measure(Journal())
    sweep = {
        "save": setup.times[1:].tolist(),
        "sizes": [list(size) for size in sizes],
        "delta": None if delta is None else sorted(deltas),
        "tolerance": setup.tolerance,
        "pde_error": setup.pde_error,
    }
    case = as_case(network) | {
        "initial": {"density": source},
        "time": {"save": []},  # a run's times may be extended, and a study's may not
        "study": options | sweep,
    }
    with together(comm):
        manifest, _ = new_manifest(case, network, start, Path(), comm.rank == 0)
    return measure_into(
        Path(out).expanduser(), measure, manifest, resume=resume, overwrite=overwrite,
        interval=interval, comm=comm,
    )  # fmt: skip


def _positive(name: str, value: Any) -> float:
    return number(name, value, above=0)


def _count(name: str, value: Any) -> int:
    return whole_number(name, value, at_least=1)


def _values(name: str, given: Any, check: Callable[[str, Any], Any]) -> list[Any]:
    is_list = np.iterable(given) and not isinstance(given, str)
    values = [check(name, value) for value in (given if is_list else [given])]
    if not values or len(set(values)) < len(values):
        raise InputError(f"{name} must list at least one value, and none twice")
    return values


def _sizes(neurons: Any, step: Any, paired: bool) -> list[tuple[int, float]]:
    """Pairs of N and the step, the closest to the PDE first."""
    if neurons is None and step is None:
        return []
    if neurons is None or step is None:
        raise InputError("a study of SGD needs both neurons and step")
    counts, steps = _values("neurons", neurons, _count), _values("step", step, _positive)
    if paired and len(counts) != len(steps):
        raise InputError(f"paired needs a step for each of the {len(counts)} counts of neurons")
    pairs = zip(counts, steps, strict=True) if paired else itertools.product(counts, steps)
    return sorted(itertools.islice(pairs, MAX_ENSEMBLES + 1), key=lambda pair: (-pair[0], pair[1]))


def _train(network: Network, size: tuple[int, float], options: dict[str, Any], setup: Setup) -> Any:
    from rhoflow.particles.training import sgd  # a sweep of δ alone needs no particles

    neurons, step = size
    setup.progress(f"SGD for {ensemble_label(network.delta, neurons, step)}")
    journal = setup.journal_for("sgd", delta=network.delta, neurons=neurons, step=step)
    return sgd(
        network, setup.start, save=setup.times, neurons=neurons, step=step, comm=setup.comm,
        journal=journal, **options,
    )  # fmt: skip


def _distances(densities: History, clouds: Array, setup: Setup, errors: bool = False) -> Array:
    """From (times, replicas, N, d) clouds to each time's density, and their errors if asked."""
    tolerance = _W2_TOLERANCE[densities[0].dim]

    def row(at: tuple[int, ...]) -> list[float]:
        distance = w2(densities[at[0]], clouds[at], tolerance)
        return [distance, distance.error] if errors else [distance]

    data = [clouds, *(density.values for density in densities), np.array([errors])]
    rows = setup.share_out(row, list(np.ndindex(clouds.shape[:2])), data, width=1 + errors)
    return rows.T.reshape(-1, *clouds.shape[:2])


def _independent_samples(
    reference: Reference, shape: tuple[int, ...], seed: int, setup: Setup
) -> tuple[Array, Array]:
    """W₂ and the risk of N independent draws from the density, by time and replica."""
    _, replicas, neurons, _ = shape
    clouds = np.array([
        [density.sample(np.random.default_rng([seed, neurons, k, replica]), neurons)
         for replica in range(replicas)]
        for k, density in enumerate(reference.densities)
    ])  # fmt: skip
    return _distances(reference.densities, clouds, setup)[0], _risks(reference, clouds, setup)


def _risks(reference: Reference, clouds: Array, setup: Setup) -> Array:
    """Of (times, replicas, N, d) clouds, on the same fixed inputs as the PDE's risk."""
    from rhoflow.particles.training import risk_function

    risk = risk_function(reference.network.with_quadrature(reference.quadrature), clouds.shape[2])
    data = [clouds, np.array([reference.quadrature])] if reference.quadrature else [clouds]
    risks = setup.share_out(risk, list(clouds.reshape(-1, *clouds.shape[2:])), data)
    return risks.reshape(clouds.shape[:2])


def _compare_ensembles(
    ensembles: dict[tuple[int, float], Any], reference: Reference, seed: int, setup: Setup
) -> list[Comparison]:
    delta = reference.network.delta
    closest = next(iter(ensembles.values())).positions[:, :2]
    gaps = [np.abs(runs.risk - reference.risk[:, None]).mean(axis=1) for runs in ensembles.values()]
    tighten([reference], np.min(gaps, axis=0), setup)

    def excess(densities: History) -> float:
        values, errors = _distances(densities, closest, setup, errors=True)
        return float((errors / values).max()) / setup.pde_error

    reference.refine(excess)
    error = _distances(reference.densities, closest, setup, errors=True)[1].max(axis=1)
    floors, comparisons = {}, []
    for (neurons, step), runs in sorted(ensembles.items(), key=lambda e: (e[0][0], -e[0][1])):
        setup.progress(f"W2 for {ensemble_label(delta, neurons, step)}")
        if neurons not in floors:
            floors[neurons] = _independent_samples(reference, runs.positions.shape, seed, setup)
        distances = _distances(reference.densities, runs.positions, setup)[0]
        has_own_rule = reference.quadrature == reference.network.quadrature
        risks = runs.risk if has_own_rule else _risks(reference, runs.positions, setup)
        comparisons.append(
            Comparison(
                delta, neurons, step, distances, risks, *floors[neurons], reference.risk,
                error, reference.risk_error,
            )
        )  # fmt: skip
    return comparisons


def _compare_with_limit(reference: Reference, limit: Reference, setup: Setup) -> LimitComparison:
    def brackets(first: History, second: History) -> Array:
        """By time: the distance, its bounds, and the error that each side gives it."""

        def bracket(k: int) -> list[float]:
            distance = w2(first[k], second[k])
            return [distance, distance.lower, distance.upper, *distance.errors]

        data = [density.values for density in first + second]
        return setup.share_out(bracket, range(len(first)), data, width=5).T

    def excess(first: History, second: History, side: int) -> float:
        rows = brackets(first, second)[:, 1:]  # at t = 0 the distance may be nothing but error
        return float((rows[3 + side] / rows[0]).max()) / (setup.pde_error / 2)

    setup.progress(f"W2 from delta = {reference.network.delta:g} to the limit")
    tighten([reference, limit], np.abs(reference.risk - limit.risk), setup)
    reference.refine(lambda densities: excess(densities, limit.densities, 0))
    limit.refine(lambda densities: excess(reference.densities, densities, 1))
    distance, lower, upper, *errors = brackets(reference.densities, limit.densities)
    error = np.sum(errors, axis=0)
    return LimitComparison(
        reference.network.delta, distance, np.maximum(distance - lower, upper - distance) + error,
        reference.risk, limit.risk, reference.risk_error + limit.risk_error,
    )  # fmt: skip
