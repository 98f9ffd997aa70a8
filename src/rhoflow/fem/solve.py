"""The solver's entry points."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from mpi4py import MPI

from rhoflow.core.checks import number, saved_times, whole_number
from rhoflow.core.journal import Journal
from rhoflow.core.parallel import WORLD, together
from rhoflow.domains.size import require_mesh_fits
from rhoflow.errors import InputError
from rhoflow.fem.accuracy.input_rules import RuleRefinement
from rhoflow.fem.accuracy.ladders import Ladder, LinearLadder, Rung, SpectralLadder
from rhoflow.fem.accuracy.refinement import Goal, Refinement, machine_share
from rhoflow.fem.accuracy.resolution import first_cuts, first_linear_plan
from rhoflow.fem.characteristics.ladder import CharacteristicLadder, mesh_allowance, point_plan
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.failures import IncompleteSolve, ToleranceNotMet
from rhoflow.fem.moving.ladder import MovingLadder, moving_plan
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.evolution import Job
from rhoflow.fem.run.initial import InitialDensity, on_own_nodes
from rhoflow.fem.run.observers import Step
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan, Plan, SpectralPlan
from rhoflow.fem.species.refinement import SystemRefinement
from rhoflow.fem.stepping.integrator import StepControl
from rhoflow.fem.stepping.petsc_options import checked_options
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.networks import Network
from rhoflow.model.solution import MAX_DEGREE, METHODS
from rhoflow.model.system import System

DEFAULT_TOLERANCE = 1e-3
SINGLE_RUN = "pde"  # the key of its checkpoints
_SINGLE_RUN_STEPS = 1e-6  # the step tolerance on one mesh of high order
_FIRST_DEGREE, _FIRST_DEGREE_AT_FRONTS = 6, 4
_FIRST_DEGREE_ON_GIVEN_CELLS = 2  # which are seldom too few
HIGHEST_CHOSEN = 8


def solve(
    problem: Network | GradientFlow | System,
    start: Any,
    save: Any,
    *,
    tolerance: float | None = None,
    density_tolerance: float | None = None,
    h: float | None = None,
    degree: int | None = None,
    mass: Any = None,
    max_nodes: int | None = None,
    criterion: Callable[[DistributedSolution], float] | None = None,
    callback: Callable[[Step], Any] | None = None,
    method: str = "auto",
    step_tolerance: float | None = None,
    petsc_options: dict[str, Any] | None = None,
    comm: MPI.Intracomm = WORLD,
    journal: Journal | None = None,
) -> DistributedSolution:
    """Follow a gradient flow from a start, to a tolerance.

    The degree and the mesh are chosen and refined until the diagnostics and the density are within
    the tolerance. Given `h` or `degree` but no tolerance, it solves once, and estimates no error.
    Under MPI, every rank of `comm` must call it.

    Parameters
    ----------
    problem
        A `GradientFlow`, a `BumpNetwork` or a `TwoLayerNetwork`.
    start
        The density at t = 0: a number, a formula, a callable, a table, an image, a `Density` or a
        `Gaussian`. With entropy, it may be a `Cloud`.
    save
        The increasing times at which to keep the density and its diagnostics.
    tolerance
        The relative error allowed in each diagnostic and in the density. The default is 1e-3.
    density_tolerance
        The L¹ error over the mass allowed in the density alone, if that is to be different.
    h
        The width of the elements. With a tolerance, the final mesh is at least this fine.
    degree
        The degree of the elements. Given `h` alone, it is 1.
    mass
        The mass to scale the start to. By default it keeps its own.
    max_nodes
        The largest mesh to try.
    criterion
        A function that is given each solution that meets the tolerance. While it returns more than
        1, and `max_nodes` allows, the solver tries to divide its errors by that number.
    callback
        A function that sees every accepted step, and ends the run there by returning True.
    method
        "explicit" or "implicit" time steps, or "auto" for whichever is cheaper at the moment.
    step_tolerance
        The error allowed in a time step, relative to what it transports, on the first mesh.
    petsc_options
        Options for the linear solver of implicit steps, such as `{"pc_type": "gamg"}`.
    comm
        The ranks that share the work.
    journal
        Where checkpoints go. `run` supplies one.

    Returns
    -------
    Solution
        For a `System`, a mapping with one for each species. Its `start` and `mass` may be dicts.

    Raises
    ------
    BlowUp, ToleranceNotMet
        Each has the results so far as its `solution`.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1) + rf.Potential("x"))
    >>> pde = rf.solve(flow, 1, save=[0.1, 5], tolerance=1e-5)
    >>> print(round(pde.diagnostics["mean_x"][-1], 5), pde.diagnostics["density_error"][-1] < 1e-5)
    0.41802 True
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    for name, function in ("callback", callback), ("criterion", criterion):
        if function is not None and not callable(function):
            raise InputError(f"{name} must be a function, not {function!r}")
    given = {"tolerance": tolerance, "density_tolerance": density_tolerance, "h": h}
    tolerance, density_tolerance, h, step_tolerance = (
        None if value is None else number(name, value, above=0)
        for name, value in (given | {"step_tolerance": step_tolerance}).items()
    )
    degree = checked_degree(degree)
    if not isinstance(comm, MPI.Intracomm):
        raise InputError(f"comm must be an MPI communicator, such as MPI.COMM_SELF, not {comm!r}")
    if max_nodes is not None:
        max_nodes = whole_number("max_nodes", max_nodes, at_least=1)
    refinement: type[Refinement] = SystemRefinement if isinstance(problem, System) else Refinement
    if isinstance(problem, Network) and problem.quadrature:
        refinement = RuleRefinement
    flow = problem.flow if isinstance(problem, System) else flow_of(problem)
    job = Job(
        flow, problem.start(start, mass), saved_times(save), journal or Journal(), comm, callback
    )
    is_single = solves_once(h, degree, tolerance or density_tolerance)
    options = checked_options(petsc_options, comm, flow.domain.dim)
    control = StepControl(0, method, options, is_compared=not is_single)

    def annotated(solution: Any) -> DistributedSolution:
        if isinstance(problem, Network):
            solution.notes[:0] = problem.notes_after(solution)
        return solution

    notes = []
    if is_single:
        if criterion:
            raise InputError("criterion needs a tolerance: h or degree alone gives one mesh")
        plan = first_mesh(flow, job.start, h, degree, is_single, comm)[0]
        if plan.subdivisions > 1:
            notes.append(
                f"The mesh was too coarse for delta: each edge was cut in {plan.subdivisions}."
            )
        notes.append("The space error was not estimated: give a tolerance to have it checked.")
        across = max(plan.nodes ** (1 / flow.domain.dim) - 1, 1)
        steps = np.clip(1 / across**2, 1e-8 if across > 2000 else 1e-6, 1e-4)
        steps = step_tolerance or (float(steps) if plan.degree == 1 else _SINGLE_RUN_STEPS)
        return annotated(
            refinement(problem, job, control, notes).once(Rung(plan, steps, SINGLE_RUN))
        )

    tolerance = tolerance or DEFAULT_TOLERANCE
    goal = Goal(tolerance, density_tolerance or tolerance, max_nodes, _checked(criterion, comm))
    tightest = min(goal.tolerance, goal.density_tolerance)
    may_move = nodes_may_move(h, degree, petsc_options, method)
    moving = moving_plan(job, tightest) if may_move else None
    points = point_plan(job, tightest) if may_move else None
    allowance = points and mesh_allowance(job, goal.tolerance)
    if not (moving or points) or allowance:
        first_time = job.times[1:].min(initial=np.inf)
        plan, least = first_mesh(flow, job.start, h, degree, is_single, comm, first_time)
    job = replace(job, tolerance=tightest)

    def refined(job: Job) -> DistributedSolution:
        ladder: Ladder
        if allowance and isinstance(plan, MeshPlan):
            ladder = LinearLadder(job, plan, least, goal.tolerance, step_tolerance)
            ladder.most_nodes = None if criterion else int(max(allowance, 4 * plan.nodes))
            with suppress(ToleranceNotMet):
                return climbed(job, ladder)
        if moving:
            ladder = MovingLadder(job, moving, goal.tolerance, step_tolerance)
        elif points:
            ladder = CharacteristicLadder(job, points, goal.tolerance, step_tolerance)
        elif isinstance(plan, MeshPlan):
            ladder = LinearLadder(job, plan, least, goal.tolerance, step_tolerance)
        else:
            degrees = range(degree or min(plan.degree, 4), (degree or HIGHEST_CHOSEN) + 1)
            ladder = SpectralLadder(job, plan, least, degrees, tightest, step_tolerance)
        return climbed(job, ladder)

    def climbed(job: Job, ladder: Ladder) -> DistributedSolution:
        try:
            return annotated(refinement(problem, job, control, notes).to_tolerance(ladder, goal))
        except IncompleteSolve as failure:
            annotated(failure.solution)
            raise

    solution = refined(job)
    if solution.was_stopped:  # the callback chose an earlier end
        solution = refined(replace(job, times=solution.times, callback=None, journal=Journal()))
    return solution


def _checked(
    criterion: Callable[[DistributedSolution], float] | None, comm: MPI.Intracomm
) -> Callable[[DistributedSolution], float] | None:
    def excess(solution: DistributedSolution) -> float:
        assert criterion
        value = criterion(solution)
        with together(comm):
            if isinstance(value, bool) or not isinstance(value, Real) or np.isnan(float(value)):
                raise InputError(
                    f"criterion must return one number, above 1 to refine further, not {value!r}"
                )
        return float(value)

    return excess if criterion else None


def checked_degree(degree: int | None) -> int | None:
    if degree is not None and (degree := whole_number("degree", degree, at_least=1)) > MAX_DEGREE:
        raise InputError(f"degree must be at most {MAX_DEGREE}, not {degree}")
    return degree


def solves_once(h: float | None, degree: int | None, tolerance: float | None) -> bool:
    return tolerance is None and (h is not None or degree is not None)


def nodes_may_move(h: float | None, degree: int | None, petsc_options: Any, method: Any) -> bool:
    """Each of these settings is for a fixed mesh."""
    return not (h or degree or petsc_options or method == "explicit")


def first_mesh(
    flow: GradientFlow,
    start: Start,
    h: float | None,
    degree: int | None,
    is_single: bool,
    comm: MPI.Intracomm,
    first_time: float = 0.0,
) -> tuple[Plan, Any]:
    """Collective: the first mesh to solve on. With it come the fewest subdivisions that the last
    may have, or at high order the coarsest cuts that any may have.

    Without entropy or pressure the density need not be smooth, and elements are linear.
    """
    domain, share, least = flow.domain, machine_share(comm), 1
    chosen: Any = None
    if is_single and h is None and not domain.has_own_mesh:
        raise InputError("degree needs h, or a tolerance, to set the size of the elements")
    if not degree and not is_single and flow.diffuses:
        degree = _FIRST_DEGREE_AT_FRONTS if flow.has_fronts else _FIRST_DEGREE
        degree = _FIRST_DEGREE_ON_GIVEN_CELLS if h or domain.has_own_mesh else degree
    probed = None if is_single else start
    with together(comm):
        require_mesh_fits(domain, h, share=share)
        if h and not is_single and not domain.has_own_mesh and (degree or 1) == 1:
            h, least = 4 * h, 4  # coarser meshes than that asked for are the cheap way to its error
        if comm.rank == 0 and degree and degree > 1:  # probing a mesh file takes memory of its size
            chosen = first_cuts(flow, probed, h, degree, share, first_time)
        elif comm.rank == 0:
            chosen = first_linear_plan(flow, probed, h).subdivisions
            require_mesh_fits(domain, h, chosen, share)
    if degree and degree > 1:
        cuts, lasting = comm.bcast(chosen)
        return SpectralPlan(domain, domain.cubes(), cuts, degree, flow.ceiling, bool(h)), lasting
    return MeshPlan(domain, h, comm.bcast(chosen), ceiling=flow.ceiling), least


def free_energy(
    problem: Network | GradientFlow,
    density: Any,
    *,
    h: float | None = None,
    comm: MPI.Intracomm = WORLD,
) -> float:
    """The free energy F of a density, on one mesh, with no estimate of its error.

    Parameters
    ----------
    problem
        A `GradientFlow` or a network.
    density
        Anything that `solve` takes as a start. It is used as it is, on the flow's own domain.
    h
        The width of the cells. By default the mesh is the density's own, or one that resolves it.
    comm
        The ranks that share the work. Each must call it.

    Returns
    -------
    float

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.PorousMedium(2) + rf.Potential("x"))
    >>> round(rf.free_energy(flow, 1), 6)
    1.5
    """
    flow = flow_of(problem)
    domain = flow.domain
    own, degree = getattr(density, "mesh", None), 1
    if h is not None:
        h = number("h", h, above=0)
    elif own and own.degree > 1:  # its elements may be graded, so these are finer on the whole
        h, degree = (
            min(
                own.cell_size,
                domain.extents.max() * own.degree / own.node_count ** (1 / domain.dim),
            )
            / 1.5,
            own.degree,
        )
    elif not domain.has_own_mesh:
        h = own.cell_size if own else domain.default_cell_size
    start = flow.start(density, 1 if isinstance(problem, Network) else None)
    exact = on_own_nodes(flow, start) if degree > 1 else {}
    if exact and len(exact) == len(flow.terms):
        return sum(exact.values())
    space = Space(first_mesh(flow, start, h, degree, degree == 1, comm)[0], comm, needs_walls=False)
    initial, energy = InitialDensity(start, space), DiscreteEnergy(flow, space)
    parts = initial.level(flow, energy.potential_and_level(initial.values)[1]).parts
    return sum(exact.get(k, part) for k, part in enumerate(parts))


def flow_of(problem: Any) -> GradientFlow:
    if not isinstance(problem, Network | GradientFlow):
        raise InputError(f"the problem must be a network or a GradientFlow, not {problem!r}")
    return problem.flow
