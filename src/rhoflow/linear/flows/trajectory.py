"""What a flow returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 200


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The result of `flow` or `gradient_descent`: a row for t = 0, then one for each saved time.

    Parameters
    ----------
    reparametrisation
        The map ρ that the run used.
    times, weights, loss
        The T times, the (T, N) weights w̃ = ρ(w), and the T values of the loss.
    stopped_at
        When the loss vanished, if it did so in finite time. Later rows repeat the end point.
    iterates
        The `parameters` of gradient descent, which its weights do not determine.

    Examples
    --------
    >>> rf.linear.flow([[1]], [2], rf.linear.Identity(), 0, save=[5]).loss.round(6)
    array([4., 0.])
    """

    reparametrisation: Reparametrisation
    times: Array
    weights: Array
    loss: Array
    stopped_at: float | None = None
    iterates: Array | None = None

    @property
    def parameters(self) -> Array:
        """w, shaped like `weights`. For a signed Hadamard map, `u, v = path.parameters`."""
        if self.iterates is None:
            return self.reparametrisation.inverse(self.weights)
        return self.iterates

    @property
    def bregman(self) -> Array:
        """D_F(w̃(t), start): the distance travelled. The limit is the solution where it is least."""
        return self.reparametrisation.bregman(self.weights, self.weights[0])

    def bregman_to(self, solution: ArrayLike) -> Array:
        """D_F(solution, w̃(t)): the distance left. It decreases for any exact solution."""
        return self.reparametrisation.bregman(solution, self.weights)

    def __repr__(self) -> str:
        stop = "" if self.stopped_at is None else f", stopped at t = {self.stopped_at:.6g}"
        return (
            f"Trajectory({self.reparametrisation}, {self.weights.shape[1]} weights at "
            f"{len(self.times)} times from 0 to {self.times[-1]:g}, "
            f"loss {self.loss[0]:.3g} → {self.loss[-1]:.3g}{stop})"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the weights against time: the 6 that grow largest in colour, 200 at most."""
        from rhoflow.plotting.style import PALETTE, axes_or_new

        ax = axes_or_new(ax)
        order = np.argsort(-np.abs(self.weights).max(axis=0))[:_MOST_LINES]
        for column in order[len(PALETTE) :]:
            ax.plot(self.times, self.weights[:, column], color="0.7", linewidth=0.6)
        for column, colour in zip(order, PALETTE, strict=False):
            label = rf"$\tilde w_{{{column}}}$"
            ax.plot(self.times, self.weights[:, column], color=colour, label=label)
        if len(self.times) > 2 and self._is_spaced_geometrically():
            ax.set_xscale("symlog", linthresh=self.times[1], linscale=0.3)
        ax.set(xlabel="time $t$", ylabel=r"weights $\tilde w$", title=str(self.reparametrisation))
        ax.margins(x=0)
        ax.legend(loc="upper left", fontsize="small", ncols=2)
        return ax

    def _is_spaced_geometrically(self) -> bool:
        return bool(np.median(self.times[1:]) < self.times[-1] / 10)
