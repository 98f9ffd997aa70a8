"""`branch`: a whole diagram on finer and finer meshes, until it meets a tolerance."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, finite_array, whole_number
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.core.parallel import WORLD
from rhoflow.errors import InputError
from rhoflow.fem.accuracy.comparison import l1_gap
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fem.steady.family import Family, Place, Point
from rhoflow.fem.steady.meshing import Meshing, column_changes, error_from, resting_flow, tails_of
from rhoflow.fem.steady.seeking import Seeker
from rhoflow.fem.steady.species import gathered, prefixes, shares_of
from rhoflow.fem.steady.state import resting_job
from rhoflow.fem.steady.tracing import Tracer
from rhoflow.model.diagram import Diagram
from rhoflow.model.flow import GradientFlow
from rhoflow.model.measures import Density

_SCOUTING_POINTS = 25  # on the first mesh, which only shows where a finer one is needed
_MOST_POINTS = 10_000
_PERFECT = 1e-9  # an imperfection that is only round-off


def branch(
    flow_at: Callable[[float], Any],
    start: Any = 1,
    *,
    between: tuple[float, float],
    mass: Any = None,
    points: int = 40,
    max_branches: int = 9,
    name: str | None = None,
    tolerance: float | None = None,
    density_tolerance: float | None = None,
    h: float | None = None,
    degree: int | None = None,
    max_nodes: int | None = None,
    comm: MPI.Intracomm = WORLD,
) -> Diagram:
    """Follow steady states as a parameter changes, through folds and onto branches that leave.

    The first state is the one that `steady_state` finds at the first value of `between`. Under
    MPI, every rank of `comm` must call it.

    Parameters
    ----------
    flow_at
        A function from the parameter to a `GradientFlow`, a network or a `System`.
    start
        Anything that `solve` takes as a start. By default it is uniform.
    between
        The parameter's first and last values. Branches end where they leave this range.
    mass
        The mass to scale the start to. By default it keeps its own.
    points
        How many steps would cross the range if the state did not change. It sets their length.
    max_branches
        The most branches to follow. With 1, bifurcations are found but not left.
    name
        What to call the parameter. By default it is the name of `flow_at`'s argument.
    tolerance
        The relative error allowed in each diagnostic and density, and in the parameter against its
        range. The default is 1e-3.
    density_tolerance
        The L¹ error over the mass allowed in the densities alone, if that is to be different.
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
    Diagram
        With `bifurcations`, `folds`, a `table` of the states, `density(row)` and `plot()`.

    Raises
    ------
    NoSteadyState
        If the density blows up at the first value.
    ToleranceNotMet
        It has the best diagram as its `solution`.

    Examples
    --------
    >>> circle = rf.Box([(0, 6.283185307179586)], periodic=True)
    >>> def kuramoto(tau):
    ...     return rf.GradientFlow(circle, rf.Entropy(tau) + rf.Interaction("-cos(r)"))
    >>> diagram = rf.branch(kuramoto, between=(0.7, 0.4), mass=1, points=8)
    >>> [round(tau, 4) for tau in diagram.bifurcations]
    [0.5]
    """
    if not callable(flow_at):
        raise InputError(f"flow_at must be a function from a number to a flow, not {flow_at!r}")
    ends = finite_array("between", between)
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise InputError(f"between must be two different numbers, not {between!r}")
    if (points := whole_number("points", points, at_least=4)) > _MOST_POINTS:
        raise InputError(f"points must be at most {_MOST_POINTS:,}, not {points}")
    max_branches = whole_number("max_branches", max_branches, at_least=1)
    sweep = Sweep(
        flow_at,
        float(ends[0]),
        float(ends[1]),
        _argument_of(flow_at) if name is None else str(name),
    )
    job = resting_job(flow_at(sweep.first), start, mass, comm)
    sweep.flow(1.0)  # so that a bad last value is refused at once
    meshing = Meshing(job.flow, job.start, comm, tolerance, density_tolerance, h, degree, max_nodes)
    seeker, flows = Seeker(job, meshing), lru_cache(maxsize=256)(sweep.flow)

    plan, coarser, found, near_misses = meshing.first, None, None, list[float]()
    while True:
        first = (found := seeker.settled(plan, found)).rest
        family = Family(flows, first, meshing.tightest)
        count = points if coarser or meshing.is_single else min(points, _SCOUTING_POINTS)
        traced = Traced(family, Tracer(family, first, count, max_branches, near_misses))
        if coarser and (more := traced.near_misses(coarser)):
            near_misses += more
            traced = Traced(family, Tracer(family, first, count, max_branches, near_misses))
        has_fronts = first.state.law.has_fronts
        errors: list[dict[str, float]] = traced.errors(coarser, has_fronts) if coarser else []
        for row in errors:
            row |= meshing.uncancelled(row)
            row |= {k: row[k] + seeker.inherited(found, k) for k in row if k != "parameter"}
        worst = max(
            ((name, error) for row in errors for name, error in row.items()),
            key=lambda item: item[1] / meshing.allowed(item[0]), default=None,
        )  # fmt: skip
        diagram = traced.diagram(sweep, errors)
        plan = family.space.plan
        is_enough = worst and worst[1] <= meshing.allowed(worst[0]) and meshing.may_end_on(plan)
        if meshing.is_single or is_enough:
            return diagram
        tails = [tails_of(family.space, shares_of(family.space, p.density)) for p in traced.points]
        largest = np.argmax(np.array(tails)[:, :1], axis=0)[None]
        needs = np.take_along_axis(np.array(tails), largest, 0)[0] + seeker.way_of(found)
        plan = meshing.finer(plan, needs, has_fronts)
        if plan.nodes > meshing.limit:
            failure = ToleranceNotMet(meshing.out_of_reach(worst, family.space.node_count))
            failure.solution = diagram  # type: ignore[assignment]
            raise failure
        coarser = traced


@dataclass(frozen=True)
class Sweep:
    flow_at: Callable[[float], Any]
    first: float
    last: float
    name: str

    def value(self, share: Any) -> Any:
        return (1 - share) * self.first + share * self.last

    def flow(self, share: float) -> GradientFlow:
        value = float(self.value(share))
        with prefixing_input_errors(f"at {self.name} = {value:g}"):
            return resting_flow(self.flow_at(value))


def _argument_of(function: Callable[[float], Any]) -> str:
    with suppress(ValueError, StopIteration):
        return next(iter(inspect.signature(function).parameters))
    return "parameter"


def _beside(errors: dict[int, dict[str, float]], row: int) -> dict[str, float]:
    """No less than half of those in the rows on either side."""
    near = [errors[k] for k in (row - 1, row + 1) if k in errors]
    return {
        name: max([own, *(each[name] / 2 for each in near)]) for name, own in errors[row].items()
    }


class Traced:
    """Collective: the branches of one mesh, as rows."""

    def __init__(self, family: Family, tracer: Tracer) -> None:
        self.family, self._tracer = family, tracer
        self._prefixes = prefixes(family.law(0.0).flow)
        self._densities = [f"{prefix}density" for prefix in self._prefixes]
        self.points = [point for each in tracer.branches for point in each]

    def near_misses(self, coarser: "Traced") -> list[float]:
        """The shares of bifurcations at which a step has only leapt to another branch. The force
        that is left there is no error of the mesh, if the coarser one has it too."""
        return [
            point.place.share
            for point in self.points
            if point.imperfection > _PERFECT
            and any(
                abs(other.imperfection - point.imperfection) < point.imperfection / 10
                for other in coarser.points
            )
        ]

    def errors(self, coarser: "Traced", has_fronts: bool) -> list[dict[str, float]]:
        """The relative errors of each row, from finding its state again on the coarser mesh.

        That is singular at a bifurcation, which takes its neighbours' errors, and the distance to
        the coarser mesh's own.
        """
        old, new = coarser.family.space, self.family.space
        mesh, gap, sites = new.plan.build(), l1_gap(old.plan, new.plan), old.single.sites

        def moved(values: Array) -> Array:
            return old.join([mesh.interpolate(own, sites) for own in gathered(new, values)])

        def again(point: Point, chord: Place) -> dict[str, float]:
            nearest = mesh.locate(sites)
            corners = nearest[0][np.arange(len(sites)), nearest[1].argmax(axis=1)]
            source = point.unspilt or point  # so that each mesh finds its own brim
            numbers = old.join(
                gathered(new, source.parts.numbers.astype(float))[:, corners]
            ).astype(int)
            near = replace(
                point, density=moved(source.density).clip(0), weights=moved(point.weights).clip(0),
                parts=replace(source.parts, space=old, numbers=numbers),
            )  # fmt: skip
            direction = point.unit(chord)
            found = coarser.family.correct(
                Place(point.place.share, moved(point.place.field)),
                Place(direction.share, moved(direction.field)), near,
            )  # fmt: skip
            if not found:
                return dict.fromkeys([*point.sizes, *self._densities, "parameter"], np.inf)
            other, flow = found[0], found[1].state.law.flow
            changes = column_changes(point.columns, other.columns, flow)
            relative = {name: (changes[name] / size)[0] for name, size in point.sizes.items()}
            volume = flow.domain.measure / new.plan.domain.measure
            pairs = gathered(old, other.density), gathered(new, point.density)
            for prefix, *pair in zip(self._prefixes, *pairs, strict=True):
                relative[f"{prefix}density"] = (
                    volume * gap(*pair) / point.columns[f"{prefix}mass"][0]
                )
            relative["parameter"] = point.place.share - other.place.share
            return {name: float(error_from(change)) for name, change in relative.items()}

        rows = []
        for points in self._tracer.branches:
            found = {
                k: again(
                    point, points[min(k + 1, len(points) - 1)].place - points[max(k - 1, 0)].place
                )
                for k, point in enumerate(points)
                if point.kind != "bifurcation" and len(points) > 1
            }
            if has_fronts:  # which may fall alike on both meshes for one state, but not for all
                found = {k: _beside(found, k) for k in found}
            spilt: dict[str, float] = {}  # the errors that the masses left in the wells hand on
            for k, point in enumerate(points):
                beside = [
                    found[j]
                    for j in sorted(found, key=lambda j: abs(j - k))[: 1 if k in found else 2]
                ]
                row = {name: max(each[name] for each in beside) for name in (beside or [{}])[0]}
                if point.unspilt:
                    spilt = row.copy()
                else:
                    row = {name: error + spilt.get(name, 0) for name, error in row.items()}
                if point.kind:
                    shares = [
                        each.place.share for each in coarser.points if each.kind == point.kind
                    ]
                    shift = min(np.abs(np.subtract(shares, point.place.share)), default=np.inf)
                    row["parameter"] = float(error_from(shift))
                rows.append(row)
        return rows

    def diagram(self, sweep: Sweep, errors: list[dict[str, float]]) -> Diagram:
        points, family, branches = self.points, self.family, self._tracer.branches
        unstable = np.array([point.unstable_modes for point in points])

        def error(name: str) -> Array:
            return np.array([row.get(name, np.nan) for row in errors or [{}] * len(points)])

        table = {
            "branch": np.arange(len(branches)).repeat([len(each) for each in branches]),
            "parameter": sweep.value(np.array([point.place.share for point in points])),
            "kind": np.array([point.kind for point in points], "U11"),
            "stable": unstable == 0,
            "unstable_modes": unstable,
        }
        table |= {
            name: np.concatenate([p.columns[name] for p in points]) for name in points[0].columns
        }
        table["parameter_error"] = (error("parameter") + [point.doubt for point in points]) * abs(
            sweep.last - sweep.first
        )
        for name in points[0].sizes:
            table[f"{name}_error"] = error(name) * np.concatenate([p.sizes[name] for p in points])
        table |= {f"{name}_error": error(name) for name in self._densities}
        notes = [
            f"A branch at {sweep.name} = {sweep.value(share):.6g} {reason}."
            for share, reason in self._tracer.endings
        ]

        def density(row: int) -> Any:
            space, found = points[row].parts.space, {}
            each = (
                self._prefixes,
                family.law(points[row].place.share).members,
                gathered(space, points[row].density),
            )
            for prefix, law, values in zip(*each, strict=True):
                known = table[f"{prefix}density_error"][row]
                mesh = replace(space.plan, ceiling=law.flow.ceiling).build()
                errors = {"density_error": known} if known >= 0 else {}
                found[prefix[:-1]] = Density.on_mesh(mesh, values, errors)
            return found.get("", found)

        reached = max((each for row in errors for each in row.values()), default=None)
        return Diagram(
            sweep.flow_at(sweep.first), table, sweep.name, family.space.node_count, reached,
            list(dict.fromkeys(notes)), density, family.space.comm,
        )  # fmt: skip
