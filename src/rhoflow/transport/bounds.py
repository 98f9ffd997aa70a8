"""What solvers are asked for and return: squared distances between standardised measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rhoflow.core.checks import Array, Indices

ROUND_OFF = 1e-13  # in a squared distance, for measures of spread 1


@dataclass
class Moves:
    """A coupling: `masses[k]` goes from `sources[k]` to `targets[k]`."""

    sources: Array
    targets: Array
    masses: Array
    pairs: tuple[Indices, Indices] | None = None  # between two clouds, the points' indices


@dataclass
class Bracket:
    lower: float
    estimate: float
    upper: float
    moves: Callable[[], Moves]  # worked out only if a plan is wanted

    def reversed(self) -> "Bracket":
        def moves() -> Moves:
            forward = self.moves()
            return Moves(forward.targets, forward.sources, forward.masses)

        return Bracket(self.lower, self.estimate, self.upper, moves)


@dataclass(frozen=True)
class Goal:
    tolerance: float  # on the distance, relative
    floor: float  # a gap between the squared bounds that is always small enough
    known: float  # the part of the squared distance that is due to the means and spreads

    def allowed_gap(self, lower: float) -> float:
        return max(self.tolerance * (2 + self.tolerance) * (self.known + max(lower, 0)), self.floor)

    def is_met(self, lower: float, upper: float) -> bool:
        return upper - max(lower, 0) <= self.allowed_gap(lower)

    def width(self, lower: float, upper: float) -> float:
        """The tolerance that these bounds meet."""
        least = self.known + max(lower, 0)
        return math.sqrt((self.known + upper) / least) - 1 if least else math.inf
