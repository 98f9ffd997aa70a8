"""The flows along a parameter, on one mesh, and single steady states among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.run.diagnostics import Diagnostics
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import SpectralPlan
from rhoflow.fem.steady.balance import Balance, LocalLaw
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.laws import law_on
from rhoflow.fem.steady.meshing import sizes_of
from rhoflow.fem.steady.newton import Newton, Plane
from rhoflow.fem.steady.parts import Parts
from rhoflow.fem.steady.rest import Rest
from rhoflow.fem.steady.species import prefixes
from rhoflow.fem.steady.spilling import after_spilling, leaks
from rhoflow.fem.steady.symmetries import find_symmetries
from rhoflow.model.flow import GradientFlow

_WEIGHT = 0.1  # of the mean square of δρ/ρ in a squared length, in which the parameter spans 1
_STEEP = 0.5  # a direction that is less along the parameter than this needs the parameter freed
_JUMP = 0.05  # in L¹ over the mass: the most that a state may move when its parts join
_MOST_STEPS = 12  # of Newton's method


@dataclass(frozen=True, eq=False)
class Place:
    """A point, or a direction. `share` runs from 0 to 1 over the parameter's range."""

    share: float
    field: Array

    def moved(self, direction: "Place", length: float) -> "Place":
        return Place(self.share + length * direction.share, self.field + length * direction.field)

    def __sub__(self, other: "Place") -> "Place":
        return self.moved(other, -1)


@dataclass(eq=False)
class Point:
    """A steady state, without its energy, which takes too much memory to keep."""

    place: Place
    density: Array
    parts: Parts
    weights: Array  # ∂ρ/∂μ in the units of a length along a branch
    columns: dict[str, Array]
    sizes: dict[str, Array]
    unstable_modes: int = 0
    kind: str = ""  # "bifurcation" or "fold", if it is one
    doubt: float = 0.0  # in the share of such a point, which is interpolated
    imperfection: float = 0.0  # the force that a bifurcation leaves along its mode, if any
    unspilt: "Point | None" = None  # the point that it was found from, if a well brimmed over

    @property
    def peaks(self) -> Array:
        """The largest density of each species."""
        return np.array(
            [top[0] for name, top in self.columns.items() if name.endswith("max_density")]
        )

    def dual(self, change: Array) -> Array:
        """A constant on a part changes no density, and so has no length."""
        means = self.parts.integrals(self.weights * change) / self.parts.integrals(self.weights)
        return self.weights * (change - self.parts.spread(means))

    def product(self, one: Place, other: Place) -> float:
        """Collective."""
        return one.share * other.share + self.parts.space.integrate(
            self.dual(one.field) * other.field
        )

    def length(self, direction: Place) -> float:
        return max(self.product(direction, direction), 0.0) ** 0.5

    def unit(self, direction: Place) -> Place:
        length = self.length(direction)
        return Place(direction.share / length, direction.field / length)


class Family:
    """Collective. If the domain changes with the parameter, the mesh is stretched with it."""

    def __init__(self, flow_at: Callable[[float], GradientFlow], first: Rest, trace: float) -> None:
        self._flow_at, self.trace, self.space = flow_at, trace, first.state.space
        self._gradients = first.gradients
        self._law = lru_cache(maxsize=4)(self._new_law)

    def law(self, share: float) -> LocalLaw:
        return self._law(min(max(share, 0.0), 1.0))

    def _new_law(self, share: float) -> LocalLaw:
        flow, space = self._flow_at(share), self.space
        domain, first = flow.domain, space.plan.domain
        if domain is not first and repr(domain) != repr(first):
            is_alike = type(domain) is type(first) and np.array_equal(
                domain.periodic, first.periodic
            )
            if not (is_alike and isinstance(space.plan, SpectralPlan)):
                raise InputError(
                    "along a branch the domain may only be stretched, and that needs elements of "
                    "degree 2 or more"
                )
            plan = replace(space.plan, domain=domain, blocks=domain.cubes())
            space = Space(plan, space.comm, self._flow_at(0.0).is_convolved, needs_walls=False)
            if (
                not space.comm.allreduce(np.array_equal(space.labels, self.space.single.labels))
                == space.comm.size
            ):
                raise InputError("along a branch the mesh must keep its cells")
        return law_on(flow, space)

    def _law_near(self, density: Array, field: Array, share: float) -> LocalLaw:
        return self.law(share).fitted(self._gradients, density, field)

    def _gradients_on(self, space: Space) -> Gradients:
        return self._gradients if space is self.space else Gradients(space)

    def correct(self, guess: Place, direction: Place, near: Point) -> tuple[Point, Rest] | None:
        """The steady state beside `guess`, across the unit `direction` of the branch."""
        share, plane = min(max(guess.share, 0.0), 1.0), None
        law_at = partial(self._law_near, near.density, guess.field)
        if abs(direction.share) < _STEEP and 0 < share < 1:
            plane = Plane(law_at, share, near.dual(direction.field), direction.share)
        law, shares = law_at(share), [share]

        def solve(first: Balance) -> Balance | None:
            gradients = self._gradients_on(first.space)
            pins = find_symmetries(first, gradients, first.density).pins
            newton = Newton(first.space, pins, first.density)
            found = newton.solve(first, _MOST_STEPS, plane and replace(plane, start=shares[-1]))
            shares.append(newton.parameter if plane else share)
            return found

        def again(parts: Parts, last: Balance) -> Balance | None:
            return solve(last.law.balance(parts, last.field, last.density))

        if not (found := solve(law.balance(near.parts, guess.field, near.density))):
            return None
        if has_spilt := leaks(found):
            before, found = found.density, after_spilling(again, found, near.density)
            # Birth and death would empty a well that brims over, and no branch leads there.
            is_linked = any(each.flow.grows for each in law.members)
            if not found or (is_linked and found.distance(before) > _JUMP):
                return None
        point = self.point(shares[-1], found)
        point.unspilt = near if has_spilt else None
        return point, Rest(found, self._gradients_on(found.space))

    def at(self, place: Place, near: Point) -> tuple[Point, Rest]:
        """A place that is known to be steady."""
        law = self._law_near(near.density, place.field, place.share)
        state = law.balance(near.parts, place.field, near.density)
        return self.point(place.share, state), Rest(state, self._gradients_on(state.space))

    def point(self, share: float, state: Balance) -> Point:
        flow, space = state.law.flow, state.space
        columns: dict[str, Array] = {}
        sizes: dict[str, Array] = {}
        for prefix, law, density in zip(
            prefixes(flow), state.law.members, space.split(state.density), strict=True
        ):
            diagnostics = Diagnostics(law.flow, law.space)
            # Each species reports the whole system's free energy.
            level = state.level._replace(mass=law.space.integrate(density))
            own = dict(
                zip(diagnostics.names, diagnostics.row(0.0, density, level)[:, None], strict=True)
            )
            del own["t"], own["dissipation"]
            columns |= {prefix + name: values for name, values in own.items()}
            sizes |= {prefix + name: size for name, size in sizes_of(own, flow, state).items()}
        parts = (
            state.law.parts(state.density, state.field, self.trace)
            if state.has_front
            else state.parts
        )
        return Point(
            Place(min(max(share, 0.0), 1.0), state.field), state.density, parts,
            _WEIGHT * state.slopes / (state.mass * state.temperature),
            columns, sizes,
        )  # fmt: skip
