"""Trained networks, as plain arrays, so that storage can rebuild them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, as_points
from rhoflow.particles.ensemble.runs import NetworkRuns
from rhoflow.particles.sgd.activation import Activation


@dataclass(frozen=True, eq=False, repr=False)
class SGDRuns(NetworkRuns):
    """Independently trained networks, as `sgd` returns them. The particles are their neurons.

    Beside the methods of `Runs`, it has `predict`.

    Parameters
    ----------
    times, positions, path_times, path_positions
        As for `Runs`.
    risk, holdout_risk
        The mean square error, of shape (times, replicas), in units of `scale` squared. The second
        is on the held-out data, and is empty without them.
    scale
        What the target or the labels were divided by, since a network has mass 1.
    delta, bump_height, bump_pieces
        The bump's radius, its height, and the pieces of its profile.
    periods
        The length of each periodic axis, and 0 for each other.

    Examples
    --------
    >>> net = rf.BumpNetwork(rf.Box([(-1, 1)]), target="1 - x**2", delta=0.2)
    >>> runs = rf.sgd(net, "1", save=[0.1], neurons=20, step=1e-3, replicas=3)
    >>> runs.risk.shape, runs.predict([0, 0.5], replica=2).shape
    ((2, 3), (2,))
    """

    scale: float
    delta: float
    bump_height: float
    bump_pieces: Array
    periods: Array = field(default_factory=lambda: np.empty(0))

    @property
    def activation(self) -> Activation:
        pieces = np.array(self.bump_pieces, float, order="C")
        return Activation(float(self.delta), float(self.bump_height), pieces, self.periods)

    def predict(self, points: Any, t: float | None = None, replica: int = 0) -> Array:
        """The network's output at (n, d) points, in the units of the target or the labels."""
        from rhoflow.particles.sgd.bumps import Bumps

        centres = self.particles(t, replica)
        points = as_points("points", points, centres.shape[1])
        return Bumps(self.activation, centres).combine(points, self.scale / len(centres))

    @property
    def fit_bounds(self) -> Array:
        centres = self.positions[:, 0].reshape(-1, self.positions.shape[-1])
        return np.column_stack([centres.min(axis=0) - self.delta, centres.max(axis=0) + self.delta])
