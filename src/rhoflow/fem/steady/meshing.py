"""Which meshes a steady state is found on, and what two of them say about its errors."""

from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import Array, number, whole_number
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError
from rhoflow.fem.accuracy.adaptation import Forecast
from rhoflow.fem.accuracy.estimates import NOT_GOVERNED, SAFETY, Scales
from rhoflow.fem.accuracy.indicator import Indicator
from rhoflow.fem.accuracy.refinement import node_limit
from rhoflow.fem.accuracy.resolution import finer_plans
from rhoflow.fem.energy.poles import has_poles
from rhoflow.fem.solve import (
    DEFAULT_TOLERANCE,
    HIGHEST_CHOSEN,
    checked_degree,
    first_mesh,
    flow_of,
    solves_once,
)
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan, Plan, SpectralPlan
from rhoflow.fem.steady.balance import Balance, cap_of
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.kernels import RadialKernel
from rhoflow.model.system import System, WholeFlow

_GAINS = 6.0, 200.0  # the least and the most that one refinement aims to divide the error by
_PACE_AT_FRONTS = 0.3  # the share of a smooth solution's order that elements reach there
_UNCANCELLED = 0.5  # the share of an error in the density that a moment is taken to keep


def resting_flow(problem: Any) -> GradientFlow:
    if isinstance(problem, System):
        for name, flow in problem.species.items():
            with prefixing_input_errors(f"species {name}"):
                resting_flow(flow)
        return problem.flow
    flow = flow_of(problem)
    if flow.depends_on_time:
        raise InputError("a flow that depends on t has no steady state; use solve")
    if flow.has_fronts and cap_of(flow) < np.inf:
        raise InputError(
            "steady states need entropy where only the mobility sets a ceiling. Add a little, or "
            "use solve"
        )
    if not (flow.temperature or flow.has_pressure):
        raise InputError(
            "steady states need entropy or pressure: without either, mass may come to rest on "
            "points or sheets, which have no density. Add a little entropy, or use solve"
        )
    return flow


class Meshing:
    """Collective. It checks the arguments that say how accurate a result must be."""

    def __init__(
        self, flow: GradientFlow, start: Start, comm: MPI.Intracomm, tolerance: float | None,
        density_tolerance: float | None, h: float | None, degree: int | None, max_nodes: int | None,
    ) -> None:  # fmt: skip
        given = {"tolerance": tolerance, "density_tolerance": density_tolerance, "h": h}
        tolerance, density_tolerance, h = (
            None if value is None else number(name, value, above=0) for name, value in given.items()
        )
        degree = checked_degree(degree)
        if max_nodes is not None:
            max_nodes = whole_number("max_nodes", max_nodes, at_least=1)
        self.is_single = solves_once(h, degree, tolerance or density_tolerance)
        self.tolerance = tolerance or DEFAULT_TOLERANCE
        self.density_tolerance = density_tolerance or self.tolerance
        self.tightest = min(self.tolerance, self.density_tolerance)
        self.first, self._least = first_mesh(flow, start, h, degree, self.is_single, comm)
        self.limit = node_limit(self.first, max_nodes, comm)
        self._degrees = range(degree or min(self.first.degree, 4), (degree or HIGHEST_CHOSEN) + 1)

    def allowed(self, name: str) -> float:
        return self.density_tolerance if name.rpartition(".")[2] == "density" else self.tolerance

    def uncancelled(self, errors: dict[str, Any]) -> dict[str, Any]:
        """The relative errors, with floors. One value may be the same on two meshes by chance, as
        when a front falls alike between their nodes. The L¹ gap, or all the rates, cannot."""
        raised = dict(errors)
        for name, error in errors.items():
            if name == "rates":
                raised[name] = np.maximum(error, _UNCANCELLED * error.max())
            elif name != "parameter" and not name.endswith("mass"):
                gap = errors[f"{name.rpartition('.')[0]}.density".lstrip(".")]
                share = _UNCANCELLED * self.tightest / self.density_tolerance
                raised[name] = np.maximum(error, share * gap)
        return raised

    def may_end_on(self, plan: Plan) -> bool:
        return plan.degree > 1 or plan.subdivisions >= self._least

    def finer(self, plan: Plan, tails: Array, has_fronts: bool) -> Plan:
        if isinstance(plan, MeshPlan):
            return next(each for each in finer_plans(plan) if each is not plan)
        assert isinstance(plan, SpectralPlan)
        forecast = Forecast(plan, tails, _PACE_AT_FRONTS if has_fronts else 1.0)
        gain = np.clip(2 * forecast.missing_modes / self.tightest, *_GAINS)
        return forecast.finer(float(_GAINS[0] if has_fronts else gain), self._degrees, False)

    def out_of_reach(self, worst: tuple[str, float] | None, nodes: int) -> str:
        reached = f"{worst[1]:.1e} in {worst[0]}" if worst else "no estimate"
        return (
            f"the tolerance is out of reach within {self.limit:,.0f} nodes: reached {reached} on "
            f"{nodes:,}. Loosen it, or raise max_nodes"
        )


def tails_of(space: Space, *shares: Array) -> Array:
    """Collective: what a mesh fails to resolve of nodal values, in the form `Forecast` takes."""
    if not isinstance(space.plan, SpectralPlan):
        return np.zeros((3, 1))
    rows = [own for each in shares for own in space.split(each)]
    indicator = Indicator(space.single)
    return indicator.by_interval(np.sum([*map(indicator.shortfalls, rows)], axis=0))


def leverages(space: Space, density: Array) -> Array:
    """Collective: each node's squared distance from the mean, over the variance."""
    mass = space.integrate(density)
    centre, _ = space.centre(space.volumes * density / mass)
    squares = (space.periods.chords(space.points - centre) ** 2).sum(axis=1)
    return squares * mass / space.integrate(density * squares)


def sizes_of(columns: dict[str, Array], flow: GradientFlow, state: Balance) -> dict[str, Array]:
    """What the tolerance is relative to, for each diagnostic that has an error."""
    names = [name for name in columns if name not in NOT_GOVERNED]
    scales = Scales(
        sum(term.risk_size for term in flow.terms), state.level.size, flow.domain.periods
    )
    sizes = dict(zip(names, scales.of({name: columns[name] for name in names}), strict=True))
    # A solve has its start's energy to go by. A single state's may be 0 by chance.
    sizes["free_energy"] = np.maximum(sizes["free_energy"], 0.1 * state.mass * state.temperature)
    return sizes


def error_from(
    change: Array | float, earlier_change: Array | float = 0.0, gain: float | None = None
) -> Array:
    """From what the last refinement changed, if each divides the error by about `gain`.

    Errors are erratic where elements change their order, as at a front or in a steep tail. There
    the change before counts too.
    """
    gain = gain or _GAINS[0]
    change = np.maximum(np.abs(change), np.abs(earlier_change) / gain)
    return SAFETY * change / min(gain - 1, 1) + 1e-12


def has_singularity(flow: GradientFlow) -> bool:
    """In a kernel or a potential. Errors are then of low order, whatever the elements' degree."""
    flows = flow.species.values() if isinstance(flow, WholeFlow) else [flow]
    return any(has_poles(field, flow.domain) for each in flows for field in each.potentials) or any(
        isinstance(kernel, RadialKernel) and kernel.can_blow_up
        for each in flows
        for kernel in [*each.kernels, *each.cores]
        if each.is_convolved
    )


def slow_gain(old: Space, new: Space) -> float:
    """The factor by which a refinement divides an error of second order."""
    return float(np.clip((new.node_count / old.node_count) ** (2 / new.dim), 1.3, _GAINS[0]))


def column_changes(
    new: dict[str, Array], old: dict[str, Array], flow: GradientFlow
) -> dict[str, Array]:
    """A mean along a periodic axis changes by the shorter way round."""
    changes = {name: new[name] - old[name] for name in new}
    for axis in np.flatnonzero(flow.domain.periodic):
        period = flow.domain.extents[axis]
        for name in new:
            if name.endswith(f"mean_{'xyz'[axis]}"):
                changes[name] = (changes[name] + period / 2) % period - period / 2
    return changes
