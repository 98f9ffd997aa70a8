"""`steady_state`: the same state on finer and finer meshes, until it meets a tolerance."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, number, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD
from rhoflow.errors import InputError
from rhoflow.fem.accuracy.comparison import l1_gap
from rhoflow.fem.accuracy.estimates import SAFETY
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.evolution import Job
from rhoflow.fem.species.refinement import SystemSolution
from rhoflow.fem.species.run import JointRun
from rhoflow.fem.steady.cell_means import front_error
from rhoflow.fem.steady.meshing import (
    Meshing,
    column_changes,
    error_from,
    has_singularity,
    leverages,
    resting_flow,
    sizes_of,
    slow_gain,
    tails_of,
)
from rhoflow.fem.steady.rates import Modes, slowest_rates
from rhoflow.fem.steady.seeking import Found, Seeker
from rhoflow.fem.steady.species import gathered, prefixes, runs_in, shares_of
from rhoflow.fem.steady.spilling import brim_errors
from rhoflow.model.spectrum import AtRest, HasRates, Spectrum

MOST_RATES = 200
_END_OF_TIME = 1e100
_RATES_AT_FRONTS = 1e-2  # their default tolerance where the density has one


class SteadyState(AtRest, DistributedSolution):
    """What `steady_state` returns. Every method is collective."""


class SteadySystem(HasRates, SystemSolution):
    """Each species' `SteadyState`, by name. The rates are the whole system's, and a mode has a
    row for each species."""


def steady_state(
    problem: Any,
    start: Any = 1,
    *,
    mass: Any = None,
    rates: int = 6,
    tolerance: float | None = None,
    density_tolerance: float | None = None,
    rate_tolerance: float | None = None,
    h: float | None = None,
    degree: int | None = None,
    max_nodes: int | None = None,
    comm: MPI.Intracomm = WORLD,
) -> Any:
    """Find the steady state that a flow tends to from a start, and how fast it gets there.

    A start that is already steady is kept, even if it is unstable. The mesh is refined as in
    `solve`. Under MPI, every rank of `comm` must call it.

    Parameters
    ----------
    problem
        A `GradientFlow`, a network or a `System`, with entropy or pressure.
    start
        Anything that `solve` takes as a start. By default it is uniform.
    mass
        The mass to scale the start to. By default it keeps its own.
    rates
        How many of the slowest rates to find. It may be 0.
    tolerance
        The relative error allowed in each diagnostic, the density and the rates; by default 1e-3.
    density_tolerance
        The L¹ error over the mass allowed in the density alone, if that is to be different.
    rate_tolerance
        Likewise for the rates. Where the density has a front, the default is at least 1e-2.
    h
        The width of the elements. Without a tolerance, only this mesh is used.
    degree
        The degree of the elements. Given `h` alone, it is 1.
    max_nodes
        The largest mesh to try.
    comm
        The ranks that share the work.

    Returns
    -------
    SteadyState
        A `Solution` with one row of `diagnostics`. It also has the ascending `rates`, their
        `rate_errors`, `is_symmetry`, `mode(index)` and `is_stable`. For a `System`, a mapping
        with one for each species, which has the rates too. Its `start` and `mass` may be dicts.

    Raises
    ------
    NoSteadyState
        If the density blows up.
    ToleranceNotMet
        It has the best result as its `solution`.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-8, 8)]), rf.Entropy(1) + rf.Potential("x**2/2"))
    >>> rest = rf.steady_state(flow, mass=1, rates=3)
    >>> print(rest.diagnostics["variance"].round(3), rest.rates.round(2), rest.is_stable)
    [1.] [1. 2. 3.] True
    """
    if (count := whole_number("rates", rates, at_least=0)) > MOST_RATES:
        raise InputError(f"rates must be at most {MOST_RATES}, not {count}")
    if rate_tolerance is not None:
        rate_tolerance = number("rate_tolerance", rate_tolerance, above=0)
        tolerance = tolerance or 1e-3
    job = resting_job(problem, start, mass, comm)
    meshing = Meshing(job.flow, job.start, comm, tolerance, density_tolerance, h, degree, max_nodes)
    return Search(problem, job, meshing, count, rate_tolerance).to_tolerance()


def resting_job(problem: Any, start: Any, mass: Any, comm: MPI.Intracomm) -> Job:
    flow = resting_flow(problem)
    return Job(flow, problem.start(start, mass), np.array([0, _END_OF_TIME]), Journal(), comm)


class Search:
    """Collective."""

    def __init__(
        self, problem: Any, job: Job, meshing: Meshing, count: int, rate_tolerance: float | None
    ) -> None:
        self._problem, self._job, self._meshing = problem, job, meshing
        self._count, self._rate_tolerance = count, rate_tolerance
        self._seeker, self._prefixes = Seeker(job, meshing), prefixes(job.flow)
        self._is_bounded = not count
        self._meshes: list[list[dict[str, Any]]] = []  # each with a record for each species
        self._changes: dict[str, Array] = {}  # that the latest refinement made

    def to_tolerance(self) -> Any:
        meshing = self._meshing
        before: Found | None = None
        found = self._seeker.settled(meshing.first)
        modes = earlier = self._modes_of(found)
        while True:
            errors = self._errors(before, found, earlier, modes) if before else {}
            excesses = {name: error / self._allowed(name, found) for name, error in errors.items()}
            result = self._result(found, before, modes, errors)
            is_enough = len(self._meshes) > 1 + found.has_fronts and max(excesses.values()) <= 1
            if meshing.is_single or (is_enough and meshing.may_end_on(found.run.space.plan)):
                return result
            state, space = found.rest.state, found.run.space
            weight = 0.1 * meshing.tightest / self._allowed("rates", found)
            shares = shares_of(space, state.density)
            if found.rest.is_split:  # a light part that is far away weighs on the variance
                shares = shares_of(space, shares * (1 + leverages(space, shares)))
            brims = [] if found.rest.unspilt is None else [brim_errors(state)]
            tails = tails_of(space, shares, weight * modes.dissipation, *brims)
            plan = meshing.finer(space.plan, tails + self._seeker.way_of(found), found.has_fronts)
            if plan.nodes > meshing.limit:
                worst = max(excesses, key=excesses.__getitem__, default="")
                message = meshing.out_of_reach(
                    (worst, errors[worst]) if worst else None, space.node_count
                )
                failure = ToleranceNotMet(message)
                failure.solution = result
                raise failure
            before, found = found, self._seeker.settled(plan, found)
            earlier, modes = modes, self._modes_of(found)

    def _modes_of(self, found: Found) -> Modes:
        if found.is_unbounded and not self._is_bounded:
            # A spike's rates are slow to find, so a search without them goes first.
            with suppress(ToleranceNotMet):
                Search(self._problem, self._job, self._meshing, 0, None).to_tolerance()
            self._is_bounded = True
        rest = found.rest
        return slowest_rates(rest.state, rest.gradients, rest.symmetries, self._count)

    def _allowed(self, name: str, found: Found) -> float:
        meshing = self._meshing
        if name == "rates":
            return self._rate_tolerance or max(
                meshing.tolerance, _RATES_AT_FRONTS * found.has_fronts
            )
        return meshing.allowed(name)

    def _errors(
        self, before: Found, found: Found, earlier: Modes, modes: Modes
    ) -> dict[str, float]:
        """The relative ones. It leaves the absolute ones in `_absolute`."""
        comm, flow = self._job.comm, self._job.flow
        sizes: dict[str, Array] = {}
        changes: dict[str, Array] = {}
        for prefix, *runs in zip(
            self._prefixes, runs_in(before.run), runs_in(found.run), strict=True
        ):
            old, new = (run.columns() for run in runs)
            pair: list[Any] = [comm.gather(run.block(0)) for run in runs]
            plans = (run.space.plan for run in runs)
            gap = comm.bcast(pair[0] and l1_gap(*plans)(*map(np.concatenate, pair)))
            own = sizes_of(new, flow, found.rest.state) | {"density": np.ones(1)}
            moved = column_changes(new, old, flow) | {"density": gap / new["mass"]}
            sizes |= {prefix + name: size for name, size in own.items()}
            changes |= {prefix + name: moved[name] for name in own}
        if self._count:
            changes["rates"] = modes.rates - np.resize(earlier.rates, len(modes.rates))
            changes["rates"] *= ~(
                modes.is_symmetry & np.resize(earlier.is_symmetry, len(modes.rates))
            )
            sizes["rates"] = modes.sizes
        errors, slow = {}, slow_gain(before.run.space, found.run.space)
        is_erratic = found.has_fronts or has_singularity(flow) or found.rest.kept_axes > 0
        for name, size in sizes.items():
            last = np.resize(
                self._changes.get(name, 0) * (is_erratic or name == "rates"), len(size)
            )
            is_slow = has_singularity(flow) or (found.has_fronts and name == "rates")
            errors[name] = error_from(changes[name] / size, last / size, slow if is_slow else None)
        errors = self._meshing.uncancelled(errors)
        errors = {name: each + self._seeker.inherited(found, name) for name, each in errors.items()}
        if self._count:
            least = front_error(found.rest.state, self._allowed("rates", found))
            errors["rates"] = np.maximum(errors["rates"], least)
        self._changes = changes
        self._absolute = {name: error * sizes[name] for name, error in errors.items()}
        return {name: float(error.max()) for name, error in errors.items()}

    def _result(
        self, found: Found, before: Found | None, modes: Modes, errors: dict[str, float]
    ) -> Any:
        space, runs = found.run.space, runs_in(found.run)
        absolute = self._absolute if errors else {}
        self._meshes.append([{
            "nodes": space.node_count, "cell_size": space.cell_size, "degree": space.degree,
            "steps": found.steps, "error_per_gap": SAFETY if errors else None,
            "diagnostics": {name: values.tolist() for name, values in run.columns().items()},
            "rates": modes.rates.tolist(),
        } for run in runs])  # fmt: skip
        rate_errors = absolute.get("rates", modes.rates * np.nan)
        spectrum = Spectrum(
            np.where(modes.is_symmetry, 0, modes.rates),
            np.where(modes.is_symmetry, np.abs(modes.rates), rate_errors),
            modes.is_symmetry,
            found.rest.unstable_modes,
            lambda index: gathered(space, modes.modes[index]),
        )
        reached = max((error for name, error in errors.items() if name != "rates"), default=None)
        notes = ["The error was not estimated: give a tolerance to have it checked."]
        is_system, states = isinstance(found.run, JointRun), []
        for k, (prefix, run) in enumerate(zip(self._prefixes, runs, strict=True)):
            columns = run.columns()
            for name in [*sizes_of(columns, self._job.flow, found.rest.state), "density"]:
                columns[f"{name}_error"] = absolute.get(prefix + name, np.full(1, np.nan))
            state = SteadyState(
                run.job.flow if is_system else self._problem, columns,
                [records[k] for records in self._meshes], {}, reached,
                notes * self._meshing.is_single, run, runs_in(before.run)[k] if before else None,
            )  # fmt: skip
            state.spectrum = replace(spectrum, mode=partial(_own_mode, spectrum, k))
            states.append(state)
        if not isinstance(found.run, JointRun):
            return states[0]
        whole = SteadySystem(
            self._problem, found.run, dict(zip(found.run.parts, states, strict=True))
        )
        whole.spectrum = spectrum
        return whole


def _own_mode(spectrum: Spectrum, species: int, index: int) -> Array:
    return spectrum.mode(index)[species]
