"""What a steady state keeps of the way there: its parts' masses, and their places if they are free.

No finer mesh mends an error in those, unless the flow runs again.
"""

from collections.abc import Callable

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy.estimates import SAFETY
from rhoflow.fem.space.graph import Space
from rhoflow.fem.steady.rest import Rest
from rhoflow.fem.steady.species import gathered
from rhoflow.model.measures import Cloud, Density
from rhoflow.model.transfer import deposit

_CONTRACTION = 2.0  # the most that is believed of one run on a finer mesh
_LUCK = 100.0  # the factor by which a single shift may be small by chance


class Memory:
    """The relative errors that the way there leaves, from the shifts that each new run has made."""

    def __init__(self) -> None:
        self._shifts: list[dict[str, float]] = []

    def note(self, shifts: dict[str, float]) -> None:
        self._shifts.append(shifts)

    def error(self, name: str) -> float:
        """No less than the density's, since one value may stay as it is by chance."""
        sizes = [max(each.get(name, 0), each["density"]) for each in self._shifts[-2:]]
        if len(sizes) < 2:
            return _LUCK * sizes[0] if sizes else np.inf
        return SAFETY * max(sizes[0] / _CONTRACTION, sizes[1])

    def is_within(self, allowed: Callable[[str], float]) -> bool:
        """Whether they leave half of what is `allowed` to the mesh."""
        names = self._shifts[-1] if self._shifts else ["density"]
        return all(self.error(name) <= allowed(name) / 2 for name in names)


def carried_over(rest: Rest, space: Space) -> tuple[Array, Array | None]:
    """Collective: what is mobile, on another mesh. Across a front its values would change the
    parts' masses and means, so there is a second, rough density that keeps them. That is from
    before any spilling, so that each mesh finds its own brim."""
    state, sites, law = rest.state, space.single.sites, rest.state.law
    old, rows = state.space.plan.build(), gathered(state.space, law.mobile(state.density))
    values = space.join([
        Density.on_mesh(old, own).as_evaluator(space.plan.domain, "the steady state")(sites)
        for own in rows
    ])  # fmt: skip
    if not law.has_fronts:
        return values, None
    new = space.plan.build()
    rows = rows if rest.unspilt is None else gathered(state.space, law.mobile(rest.unspilt))
    clouds = [Cloud(old.points, old.nodal_volumes * own) for own in rows]
    return values, space.join([deposit(cloud, new)[space.single.labels] for cloud in clouds])
