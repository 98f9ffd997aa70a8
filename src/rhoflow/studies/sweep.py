"""`study`, and the measurements that it makes."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, number, saved_times, whole_number
from rhoflow.core.parallel import WORLD, together
from rhoflow.errors import InputError
from rhoflow.model.network import BumpNetwork
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.studies.records import Comparison, LimitComparison
from rhoflow.studies.reference import History, Reference, Setup, resolve_w2
from rhoflow.studies.result import Study
from rhoflow.transport.distance import w2

MAX_ENSEMBLES = 10_000
_MAX_NODES = {1: 20_000, 2: 70_000, 3: 150_000}
_W2_TOLERANCE = {1: None, 2: 1e-3, 3: 1e-2}  # far below the scatter between replicas


def study(
    network: BumpNetwork,
    start: Any,
    *,
    save: Any,
    neurons: Any = None,
    step: Any = None,
    delta: Any = None,
    paired: bool = False,
    replicas: int = 8,
    seed: int = 0,
    label_noise: float = 0.0,
    tolerance: float = 1e-3,
    pde_error: float = 0.05,
    max_nodes: int | None = None,
    comm: MPI.Intracomm = WORLD,
    progress: Callable[[str], None] = lambda task: None,
) -> Study:
    """Collective: W₂ and the risk gap from SGD to the δ-PDE, and from that to its limit δ = 0.

    `neurons`, `step` and `delta` are each a number or a list. SGD runs for every combination, or
    with the k-th step for the k-th count if `paired`. Given `delta`, each δ-PDE is also compared
    with the limit. The PDEs are refined, up to `max_nodes`, until their errors are below
    `pde_error` times what is measured; the result's `notes` say where that failed.
    """
    with together(comm):
        if not isinstance(network, BumpNetwork) or network.domain.dim not in _MAX_NODES:
            raise InputError("a study needs a bump network in 1, 2 or 3 dimensions")
        if neurons is None and step is None and delta is None:
            raise InputError("a study needs neurons and step, or delta, to sweep")
        sizes = _sizes(neurons, step, paired)
        deltas = [network.delta] if delta is None else _values("delta", delta, _positive)
        if deltas == [0]:
            raise InputError("SGD needs delta > 0: give the network or the study a delta")
        if len(deltas) * max(len(sizes), 1) > MAX_ENSEMBLES:
            raise InputError(f"a study can sweep at most {MAX_ENSEMBLES:,} combinations")
        networks = [network.with_delta(value) for value in sorted(deltas, reverse=True)]
        options: dict[str, Any] = {
            "replicas": whole_number("replicas", replicas, at_least=2 if sizes else 1),
            "seed": whole_number("seed", seed),
            "label_noise": number("label_noise", label_noise, at_least=0),
        }
        max_nodes = _MAX_NODES[network.domain.dim] if max_nodes is None else max_nodes
        for count, size in sizes:  # it refuses an ensemble that is too long or too large
            Schedule("neurons", count, network.domain.dim, save, size, replicas, seed, 0, 1)
        setup = Setup(
            start, saved_times(save), _positive("tolerance", tolerance),
            _positive("pde_error", pde_error), _count("max_nodes", max_nodes), comm, progress,
        )  # fmt: skip

    comparisons, limits, limit = [], [], None
    for each in networks:
        ensembles = {size: _train(each, size, options, setup) for size in sizes}
        reference = Reference(each, setup)
        if sizes:
            comparisons += _compare_ensembles(ensembles, reference, options["seed"], setup)
        if delta is not None:
            limit = limit or Reference(network.with_delta(0), setup)
            limits.append(_compare_with_limit(reference, limit, setup))
    return Study(setup.times, comparisons, limits, bool(paired), setup.pde_error, comm)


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


def _train(
    network: BumpNetwork, size: tuple[int, float], options: dict[str, Any], setup: Setup
) -> Any:
    from rhoflow.particles.sgd.training import sgd  # a sweep of δ alone needs no particles

    neurons, step = size
    setup.progress(f"SGD for delta = {network.delta:g}, {neurons:,} neurons, step {step:g}")
    return sgd(
        network, setup.start, save=setup.times, neurons=neurons, step=step, comm=setup.comm,
        **options,
    )  # fmt: skip


def _distances(densities: History, clouds: Array, setup: Setup) -> Array:
    """From (times, replicas, N, d) clouds to each time's density."""
    tolerance = _W2_TOLERANCE[densities[0].dim]
    pairs = list(np.ndindex(clouds.shape[:2]))
    values = setup.share_out(lambda at: float(w2(densities[at[0]], clouds[at], tolerance)), pairs)
    return values.reshape(clouds.shape[:2])


def _independent_samples(
    reference: Reference, shape: tuple[int, ...], seed: int, setup: Setup
) -> tuple[Array, Array]:
    """W₂ and the risk of N independent draws from the density, by time and replica."""
    from rhoflow.particles.sgd.activation import activation_of
    from rhoflow.particles.sgd.risk import population_risk

    network, (_, replicas, neurons, _) = reference.network, shape
    clouds = np.array([
        [density.sample(np.random.default_rng([seed, neurons, k, replica]), neurons)
         for replica in range(replicas)]
        for k, density in enumerate(reference.fine)
    ])  # fmt: skip
    risk = population_risk(network, activation_of(network), neurons)
    risks = setup.share_out(risk, list(clouds.reshape(-1, *shape[2:])))
    return _distances(reference.fine, clouds, setup), risks.reshape(shape[:2])


def _compare_ensembles(
    ensembles: dict[tuple[int, float], Any], reference: Reference, seed: int, setup: Setup
) -> list[Comparison]:
    delta = reference.network.delta
    closest = next(iter(ensembles.values())).positions[:, :2]
    error = resolve_w2([reference], lambda history: _distances(history, closest, setup), setup)
    gaps = [np.abs(runs.risk - reference.risk[:, None]).mean(axis=1) for runs in ensembles.values()]
    reference.resolve_risk(np.min(gaps, axis=0))
    floors, comparisons = {}, []
    for (neurons, step), runs in sorted(ensembles.items(), key=lambda e: (e[0][0], -e[0][1])):
        setup.progress(f"W2 for delta = {delta:g}, {neurons:,} neurons, step {step:g}")
        if neurons not in floors:
            floors[neurons] = _independent_samples(reference, runs.positions.shape, seed, setup)
        distances = _distances(reference.fine, runs.positions, setup)
        comparisons.append(
            Comparison(
                delta, neurons, step, distances, runs.risk, *floors[neurons], reference.risk,
                error, reference.risk_error,
            )
        )  # fmt: skip
    return comparisons


def _compare_with_limit(reference: Reference, limit: Reference, setup: Setup) -> LimitComparison:
    def brackets(first: History, second: History) -> Array:
        def bracket(k: int) -> list[float]:
            distance = w2(first[k], second[k])
            return [float(distance), distance.lower, distance.upper]

        return setup.share_out(bracket, range(len(first)))

    setup.progress(f"W2 from delta = {reference.network.delta:g} to the limit")
    error = resolve_w2([reference, limit], lambda *pair: brackets(*pair)[:, :1], setup)
    for each in reference, limit:
        each.resolve_risk(np.abs(reference.risk - limit.risk) / 2)
    distance, lower, upper = brackets(reference.fine, limit.fine).T
    return LimitComparison(
        reference.network.delta, distance, np.maximum(distance - lower, upper - distance) + error,
        reference.risk, limit.risk, reference.risk_error + limit.risk_error,
    )  # fmt: skip
