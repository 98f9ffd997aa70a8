"""Telling when runs agree only by chance, because the flow magnifies their errors.

Near an unstable state, each run's own errors decide which way it falls, and two may fall alike. But
they fall at different times. So the runs are compared all along their way, and if they part, the
flow is tried from a slightly different start.
"""

from collections.abc import Callable

import numpy as np

from rhoflow.core.journal import State
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.stepping.integrator import ROUND_OFF

# Distances between two runs, over the standard deviation. They only say when to try other starts.
_APART, _FAR_APART = 0.01, 0.25
_LARGEST_NUDGE = 3e-3
_MAGNIFIED = 30.0  # a nudge's effect over its size, from which a flow counts as unstable
_FAR_FINER = 100.0  # than the tolerance asks: runs that still part then will hardly ever agree


class Way(Observer):
    """The Wasserstein length that the density has travelled by each step. In a gradient flow, the
    square of its speed is the rate at which the energy falls."""

    def __init__(self) -> None:
        self.times, self.lengths = [0.0], [0.0]

    def after_step(self, run: Evolution) -> None:
        level = run.state.energy
        fall = run.before.energy.total + run.state.work - level.total - ROUND_OFF * level.size
        self.times.append(run.t)
        self.lengths.append(
            self.lengths[-1] + (max(fall, 0) * (run.t - run.t_before) / level.mass) ** 0.5
        )

    def memory(self) -> State:
        return {"way": np.array([self.times, self.lengths])}

    def restore(self, memory: State) -> None:
        self.times, self.lengths = memory.get("way", np.zeros((2, 1))).tolist()


class Stability:
    """`onset` is when the last two runs parted, and `effect` what a `nudge` to the start did."""

    def __init__(self, job: Job, tolerance: float) -> None:
        self._is_contracting = job.flow.contracts
        self._tolerance, self._way, self._shortfall = tolerance, Way(), 1.0
        self.gaps: list[float] = []
        self.onset = self.nudge = 0.0
        self.effect: float | None = None

    def see(self, run: Evolution, shortfall: float) -> None:
        """The next run, and the size that it expects its error to have."""
        (way,) = (observer for observer in run.observers if isinstance(observer, Way))
        old, self._way, self._shortfall = self._way, way, shortfall
        if self._is_contracting or min(len(old.times), len(way.times)) < 2:
            return
        times = np.array(way.times)[np.array(way.times) <= old.times[-1]]
        gaps = (
            np.abs(np.interp(times, old.times, old.lengths) - way.lengths[: len(times)])
            / run.spread
        )
        self.gaps.append(float(gaps.max()))
        self.onset = float(times[(gaps > gaps.max() / 2).argmax()])

    def is_in_doubt(self, has_ended: bool, try_nudge: Callable[[float], float]) -> bool:
        """`try_nudge` solves again from a start changed by that share, and gives its effect."""
        *_, before, latest = 0.0, 0.0, *self.gaps
        are_apart = latest > max(_APART, 3 * self._tolerance) or before > _FAR_APART
        if not (are_apart and (has_ended or self._has_stalled)):
            return False
        if self.effect is None:
            # It must outweigh the run's own errors, and may push the way that they do.
            self.nudge = min(max(self._tolerance, 10 * self._shortfall), _LARGEST_NUDGE)
            self.effect = try_nudge(self.nudge)
            if self.effect < _MAGNIFIED * self.nudge:
                self.effect = try_nudge(-self.nudge)
        return self.effect >= _MAGNIFIED * self.nudge

    @property
    def _has_stalled(self) -> bool:
        latest = self.gaps[-3:]
        return len(latest) > 1 and latest[-1] > max(_APART, min(latest[:-1]) / 2)

    @property
    def is_hopeless(self) -> bool:
        return self._has_stalled and _FAR_FINER * self._shortfall < self._tolerance
