"""The centre of mass, which a flow keeps along any axis on which nothing outside pushes it."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.steady.balance import VACUUM, LocalLaw
from rhoflow.fem.steady.drift import is_closed, outer_slopes
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.parts import Parts
from rhoflow.fem.steady.species import runs_in


class Centre(Observer):
    """Collective. A mesh lets the centre drift, so a steady state is put back where the start was.

    `pushes` bounds how far the walls and the potentials have moved it along each axis.
    """

    def __init__(self, run: Evolution, law: LocalLaw, gradients: Gradients) -> None:
        space, self._law, self._gradients = law.space, law, gradients
        starts = [each.columns() for each in runs_in(run)]
        means = [[start[f"mean_{axis}"][0] for axis in "xyz"[: space.dim]] for start in starts]
        self._start = np.average(means, axis=0, weights=[start["mass"][0] for start in starts])
        is_plain = not any(each.flow.options for each in law.members) and is_closed(law)
        self._is_free = ~space.plan.domain.periodic & is_plain & (not law.is_convex)
        self.restart()
        self._slopes = np.abs(outer_slopes(law, gradients, run.state.density))[: space.owned]

    def restart(self) -> None:
        self.pushes = np.where(self._is_free, 0, np.inf)

    def after_step(self, run: Evolution) -> None:
        if not self._is_free.any():
            return
        density, duration = run.state.density, run.t - run.t_before
        space, own = self._law.space, slice(self._law.space.owned)
        pressures = density * self._law.stiffness(np.maximum(density, VACUUM))  # or more
        forces = (space.volumes * density)[own] @ self._slopes
        forces += pressures[own] @ np.abs(self._gradients.normals)
        self.pushes = self.pushes + duration * space.sum(forces) / space.integrate(density)

    def _moments(self, density: Array) -> tuple[Array, Array, Array]:
        """The mean, the nodes' offsets from it, and the covariance."""
        space = self._law.space
        shares = (space.volumes * density)[: space.owned] / space.integrate(density)
        offsets = space.points - (mean := space.sum(shares @ space.points[: space.owned]))
        return (
            mean,
            offsets,
            space.sum((shares * offsets[: space.owned].T) @ offsets[: space.owned]),
        )

    def doubts(self, density: Array) -> Array:
        """`pushes`, against the density's width."""
        return self.pushes / np.sqrt(self._moments(density)[2].diagonal() + VACUUM)

    def restored(self, density: Array, parts: Parts, axes: np.ndarray) -> Array:
        """Each part is tilted, so that its mean moves back by what the whole has drifted."""
        drift, tilted = axes * (self._moments(density)[0] - self._start), density.copy()
        for own in density * np.equal.outer(np.arange(parts.count), parts.numbers):
            _, offsets, spread = self._moments(own)
            tilted -= own * (offsets @ np.linalg.lstsq(spread, drift)[0]).clip(-1, 1)
        return tilted * parts.spread(parts.masses / parts.integrals(tilted), 1)
