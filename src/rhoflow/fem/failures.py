"""Ways for a solve to end early. Each keeps the results so far."""

from rhoflow.errors import SolverError
from rhoflow.model.solution import Solution


class IncompleteSolve(SolverError):
    solution: Solution


class BlowUp(IncompleteSolve):
    """The density concentrates at a point, near `time`."""

    time: float


class ToleranceNotMet(IncompleteSolve):
    """The finest mesh allowed was not enough. `solution.reached` says how close it came."""
