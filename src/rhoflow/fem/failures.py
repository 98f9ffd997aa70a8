"""Ways for a solve to end early. Each keeps the results so far."""

from rhoflow.errors import SolverError
from rhoflow.model.solution import Solution


class IncompleteSolve(SolverError):
    solution: Solution


class BlowUp(IncompleteSolve):
    """The density concentrates at a point, near `time`. `solution` has the results until then.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Entropy(1) + rf.Interaction("log(r)"))
    >>> try:
    ...     rf.solve(flow, "exp(-9*x**2)", save=[1], mass=10, h=0.02)
    ... except rf.BlowUp as failure:
    ...     print(failure.time < 1, failure.solution.density(0))
    True <Density: 1D, 101 nodes, mass 10>
    """

    time: float


class ToleranceNotMet(IncompleteSolve):
    """The finest mesh allowed was not enough. `solution.reached` says how close it came.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(-1, 1)]), rf.Entropy(1))
    >>> try:
    ...     rf.solve(flow, "exp(-9*x**2)", save=[0.001], tolerance=1e-12, max_nodes=50)
    ... except rf.ToleranceNotMet as failure:
    ...     print(failure.solution.times.tolist())
    [0.0, 0.001]
    """


class NoSteadyState(SolverError):
    """The flow from the start tends to no steady state, because its density blows up.

    Examples
    --------
    >>> issubclass(rf.NoSteadyState, rf.SolverError)
    True
    """
