"""What an ensemble is asked for, checked: its size, its steps, and where it is recorded."""

import warnings
from typing import Any

import numpy as np

from rhoflow.core.checks import saved_times, whole_number
from rhoflow.core.limits import require_memory
from rhoflow.errors import InputError
from rhoflow.particles.ensemble.clock import Clock

MAX_REPLICAS = 100_000
_WORKING_COPIES = 16  # of one replica's positions


class Schedule:
    """A saved time t stands for the step nearest to it. `noun` names the count's keyword."""

    def __init__(
        self,
        noun: str,
        count: Any,
        dim: int,
        save: Any,
        step: Any,
        replicas: Any,
        seed: Any,
        paths: Any,
        path_points: Any,
        tau: Any = 0.0,
    ) -> None:
        self.noun, self.count, self.dim = noun, whole_number(noun, count, at_least=1), dim
        self.replicas = whole_number("replicas", replicas, at_least=1)
        self.seed = whole_number("seed", seed)
        self.paths = self.count if paths is True else whole_number("paths", paths or 0)
        self.path_points = whole_number("path_points", path_points, at_least=1)
        self.times = saved_times(save)
        self.clock = Clock(step, tau, self.times[-1])
        self._refuse_excess()
        self.saved_steps = self.clock.nearest_steps(self.times)
        if len(repeats := np.flatnonzero(np.diff(self.saved_steps) == 0)):
            earlier, later = self.times[repeats[0] :][:2]
            warnings.warn(
                f"the saved times {earlier:g} and {later:g} round to the same step, so the "
                f"{noun} do not move between them; use a smaller step",
                stacklevel=3,
            )
        self.path_steps = np.empty(0, np.int64)
        if self.paths:  # by saved interval, so that extending a run leaves its earlier part alone
            parts = np.linspace(self.saved_steps[:-1], self.saved_steps[1:], self.path_points + 1)
            self.path_steps = np.unique(parts.round().astype(np.int64))
        self.stops = np.union1d(self.saved_steps, self.path_steps)

    def _refuse_excess(self) -> None:
        if self.replicas > MAX_REPLICAS:
            raise InputError(f"replicas must be at most {MAX_REPLICAS:,}, not {self.replicas:,}")
        if self.paths > self.count:
            raise InputError(f"paths = {self.paths} is more than the {self.count} {self.noun}")
        recorded = len(self.times) * (self.count + float(self.paths) * self.path_points)
        require_memory(
            8 * self.dim * (recorded * self.replicas + _WORKING_COPIES * float(self.count)),
            f"keeping {self.replicas:,} replica(s) of {self.count:.6g} {self.noun} at "
            f"{len(self.times):,} times",
            f"use fewer {self.noun}, replicas, paths or saved times",
        )

    def settings(self) -> dict[str, float | str]:
        """What must stay the same when a run is resumed."""
        return {
            self.noun: self.count,
            "step": self.clock.setting("step"),
            "tau": self.clock.setting("tau"),
            "seed": str(self.seed),  # it may not fit 64 bits
            "paths": self.paths,
            "path_points": self.path_points if self.paths else 0,
        }
