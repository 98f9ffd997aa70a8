"""Results of particle runs: plain arrays, so that storage can rebuild them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, time_index, whole_number
from rhoflow.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """Replicas, which are independent runs, of a particle system.

    Read it with `particles`, `paths` and `plot`, or give it to another run as its start.

    Parameters
    ----------
    times
        0, then the saved times.
    positions
        An array of shape (times, replicas, N, d). A particle keeps its index throughout.
    path_times, path_positions
        The same for the few particles that were followed closely, if `paths` was given.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(0.1))
    >>> rf.langevin(flow, "1", save=[0.1], particles=5, step=0.01).particles(t=0.1).shape
    (5, 1)
    """

    times: Array
    positions: Array
    path_times: Array
    path_positions: Array

    @property
    def replicas(self) -> int:
        return self.positions.shape[1]

    def _replica_index(self, replica: int) -> int:
        if whole_number("replica", replica) >= self.replicas:
            raise InputError(f"replica must be below {self.replicas}, not {replica}")
        return int(replica)

    def particles(self, t: float | None = None, replica: int = 0) -> Array:
        """The (N, d) positions at a saved time, by default the last."""
        return self.positions[time_index(self.times, t), self._replica_index(replica)].copy()

    def paths(self, replica: int = 0) -> Array:
        """The followed particles at `path_times`: (path times, particles, d)."""
        if not len(self.path_times):
            raise InputError("no paths were recorded; run with paths=40, say, to follow 40")
        return self.path_positions[:, self._replica_index(replica)].copy()

    def plot(
        self,
        ax: Any = None,
        show: str = "particles",
        *,
        t: float | None = None,
        replica: int = 0,
        **style: Any,
    ) -> Any:
        """Draw a replica's "particles" at `t`, its "paths", or a curve. Returns the axes."""
        from rhoflow.plotting import points, series
        from rhoflow.plotting.style import axes_or_new

        if show == "particles":
            particles = self.particles(t, replica)
            points.draw_particles(ax := axes_or_new(ax), particles, **style)
        elif show == "paths":
            paths = self.paths(replica)
            points.draw_paths(ax := axes_or_new(ax), self.path_times, paths, **style)
        elif show in (curves := self.curves):
            series.draw_ensemble(ax := axes_or_new(ax), show, self.times, curves[show], **style)
        else:
            options = ", ".join(["particles", "paths", *curves])
            raise InputError(f"show must be one of {options}, not {show!r}")
        return ax

    @property
    def curves(self) -> dict[str, Array]:
        """What was measured at each saved time, by name: arrays of shape (times, replicas)."""
        return {}

    def stored(self) -> dict[str, Any]:
        """The arguments that rebuild it."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def notes(self) -> list[str]:
        """What the user should know, in sentences."""
        return []

    def _summary(self) -> str:
        times, replicas, count, dim = self.positions.shape
        return (
            f"{replicas} replica{'s' * (replicas > 1)} of {count:,} particles in {dim}D, "
            f"{times} times up to t = {self.times[-1]:g}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._summary()}>" + "".join(f"\n{n}" for n in self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class NetworkRuns(Runs, ABC):
    """Trained networks of any kind, with their risks by time and replica."""

    risk: Array
    holdout_risk: Array = field(default_factory=lambda: np.empty(0), kw_only=True)  # may be empty

    @abstractmethod
    def predict(self, points: Any, t: float | None = None, replica: int = 0) -> Array: ...

    @property
    @abstractmethod
    def fit_bounds(self) -> Array | None:
        """A box of inputs on which to draw the prediction, if there can be one."""

    @property
    def curves(self) -> dict[str, Array]:
        held_out = {"holdout_risk": self.holdout_risk} if self.holdout_risk.size else {}
        return {"risk": self.risk} | held_out

    def _summary(self) -> str:
        first, last = self.risk.mean(axis=1)[[0, -1]]
        return f"{super()._summary()}, mean risk {first:.4g} to {last:.4g}"
