"""`steady_state`: the same state on finer and finer meshes, until it meets a tolerance."""

from contextlib import suppress
from dataclasses import dataclass, replace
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
from rhoflow.fem.failures import NoSteadyState, ToleranceNotMet
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.evolution import Evolution, Job
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import Plan
from rhoflow.fem.species.refinement import SystemSolution
from rhoflow.fem.species.run import JointRun
from rhoflow.fem.steady.meshing import (
    Meshing,
    column_changes,
    error_from,
    resting_flow,
    sizes_of,
    tails_of,
)
from rhoflow.fem.steady.rates import Modes, slowest_rates
from rhoflow.fem.steady.settling import Rest, Settling
from rhoflow.fem.steady.species import gathered, prefixes, runs_in, shares_of
from rhoflow.fem.stepping.integrator import StepControl
from rhoflow.model.measures import Density
from rhoflow.model.spectrum import AtRest, HasRates, Spectrum
from rhoflow.model.system import WholeFlow

MOST_RATES = 200
_END_OF_TIME = 1e100
_RATES_AT_FRONTS = 1e-2  # their default tolerance where the density has one
_LOOSEST_PRECISION = 1e-2
_RESOLVED = 1e-2  # the share of the mass that a mesh may miss, and still show the peak's height
_COLLAPSES = 3  # meshes in a row on which the density must collapse, at about the same time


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


@dataclass
class Found:
    """A steady state on one mesh. Its run holds it as the only saved density."""

    run: Evolution
    rest: Rest
    modes: Modes
    steps: int  # of the flow, to get near

    @property
    def has_fronts(self) -> bool:
        return self.rest.state.has_front


class Search:
    """Collective."""

    def __init__(
        self, problem: Any, job: Job, meshing: Meshing, count: int, rate_tolerance: float | None
    ) -> None:
        self._problem, self._job, self._meshing = problem, job, meshing
        self._count, self._rate_tolerance = count, rate_tolerance
        self._precision = min(10 * meshing.tightest, _LOOSEST_PRECISION)
        if meshing.is_single:
            self._precision = meshing.tightest / 10
        self._memory_error = 0.0  # the share of the mass that the flow may have misplaced
        self._shift = 0.0  # of the state, when the flow last ran again
        self._prefixes = prefixes(job.flow)
        self._lowest_peaks, self._is_bounded = np.full(len(self._prefixes), np.inf), False
        self._meshes: list[list[dict[str, Any]]] = []  # each with a record for each species
        self._changes: dict[str, Array] = {}  # that the latest refinement made

    def to_tolerance(self) -> Any:
        meshing = self._meshing
        before: Found | None = None
        found = self.settled(meshing.first)
        while True:
            errors: dict[str, float] = self._errors(before, found) if before else {}
            excesses = {name: error / self._allowed(name, found) for name, error in errors.items()}
            result = self._result(found, before, errors)
            is_enough = len(self._meshes) > 1 + found.has_fronts and max(excesses.values()) <= 1
            if meshing.is_single or (is_enough and meshing.may_end_on(found.run.space.plan)):
                return result
            state, space = found.rest.state, found.run.space
            weight = 0.1 * meshing.tightest / self._allowed("rates", found)
            tails = tails_of(
                space, shares_of(space, state.density), weight * found.modes.dissipation
            )
            plan = meshing.finer(space.plan, tails, found.has_fronts)
            if plan.nodes > meshing.limit:
                worst = max(excesses, key=excesses.__getitem__, default="")
                message = meshing.out_of_reach(
                    (worst, errors[worst]) if worst else None, space.node_count
                )
                failure = ToleranceNotMet(message)
                failure.solution = result
                raise failure
            self._precision = max(self._precision / 4, meshing.tightest / 4)
            if found.rest.remembers and not (before and before.rest.remembers):
                self._memory_error = np.inf
            before, found = found, self.settled(plan, found)

    def settled(self, plan: Plan, known: Found | None = None) -> Found:
        """On this mesh, or the first finer one on which the density does not collapse.

        A state that depends on how the flow reached it is sought from the start again on each mesh,
        until that hardly changes it.
        """
        job, meshing = replace(self._job, journal=Journal()), self._meshing
        guesses = [
            _density_of(each).as_evaluator(job.flow.domain, "the steady state")
            for each in (runs_in(known.run) if known else [])
        ]
        inherited = max(
            each.errors.get("density_error", 0) for each in job.start.parts or [job.start]
        )
        kind = JointRun if isinstance(job.flow, WholeFlow) else Evolution
        collapses: list[float] = []
        while True:
            run = kind(job, plan, StepControl(self._precision), "rest")
            space = run.space
            unresolved = tails_of(space, shares_of(space, run.state.density))[0].sum()
            doubt = min(unresolved, meshing.tightest) + 3 * inherited
            settling = Settling(run, self._precision, doubt)
            near = space.join([guess(space.single.sites) for guess in guesses]) if known else None
            is_again = self._memory_error > meshing.tightest / 2
            settling.settle(run, None if is_again else near)
            if settling.rest:
                if settling.collapse.is_unbounded:
                    self._require_bounded(space, settling.rest.state.density)
                if is_again and near is not None and (carried := settling.near(run, near)):
                    shift = settling.rest.state.distance(carried.state.density)
                    self._memory_error, self._shift = float(error_from(shift, self._shift)), shift
                return self._found(run, settling.rest, settling.steps)
            collapses.append(min(settling.collapse.time, run.t))
            if not meshing.is_single:
                plan = meshing.finer(
                    plan, tails_of(space, shares_of(space, run.state.density)), True
                )
            is_settled = len(collapses) >= _COLLAPSES and np.ptp(collapses[-2:]) < collapses[-1] / 4
            is_sure = is_settled and settling.collapse.is_unbounded
            if is_sure or meshing.is_single or plan.nodes > meshing.limit:
                doubted = "" if is_sure else ", or gathers in a spot that the mesh cannot resolve"
                raise NoSteadyState(
                    "there is no steady state for this start: the density blows up soon "
                    f"after t = {collapses[-1]:.2g}{doubted}"
                )

    def _require_bounded(self, space: Space, density: Array) -> None:
        """A mesh blunts a singular attraction, and can hold up a smooth spike a few nodes wide.
        Unlike a true state, that keeps growing on meshes which seem to resolve it."""
        if self._count:  # a spike's rates are slow to find, so a search without them goes first
            if not self._is_bounded:
                with suppress(ToleranceNotMet):
                    Search(self._problem, self._job, self._meshing, 0, None).to_tolerance()
            self._is_bounded = True
            return
        shares = shares_of(space, density)
        if tails_of(space, shares)[0].sum() < _RESOLVED:
            peaks = [space.max(own.max(initial=0)) for own in space.split(shares)]
            self._lowest_peaks = np.minimum(self._lowest_peaks, peaks)
            if (peaks > 2 * self._lowest_peaks).any():
                raise NoSteadyState(
                    "there is no steady state for this start: the density blows up, into a spike "
                    "that narrows with every finer mesh"
                )

    def _found(self, run: Evolution, rest: Rest, steps: int) -> Found:
        state = rest.state
        run.rest_at(state.density)
        modes = slowest_rates(state, rest.gradients, rest.symmetries, self._count)
        return Found(run, rest, modes, steps)

    def _allowed(self, name: str, found: Found) -> float:
        meshing = self._meshing
        if name == "rates":
            return self._rate_tolerance or max(
                meshing.tolerance, _RATES_AT_FRONTS * found.has_fronts
            )
        return meshing.allowed(name)

    def _errors(self, before: Found, found: Found) -> dict[str, float]:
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
            rates, earlier = found.modes.rates, before.modes.rates
            changes["rates"], sizes["rates"] = (
                rates - np.resize(earlier, len(rates)),
                found.modes.sizes,
            )
        errors = {}
        for name, size in sizes.items():
            is_erratic = found.has_fronts or name == "rates"
            earlier = np.resize(self._changes.get(name, 0) * is_erratic, len(size))
            errors[name] = error_from(changes[name] / size, earlier / size)
            if not name.endswith("mass") and np.isfinite(self._memory_error):
                errors[name] = np.maximum(errors[name], self._memory_error)
        self._changes = changes
        self._absolute = {name: error * sizes[name] for name, error in errors.items()}
        return {name: float(error.max()) for name, error in errors.items()}

    def _result(self, found: Found, before: Found | None, errors: dict[str, float]) -> Any:
        modes, space, runs = found.modes, found.run.space, runs_in(found.run)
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


def _density_of(run: Evolution) -> Density:
    return Density.on_mesh(run.space.plan.build(), gathered(run.space, run.state.density)[0])
