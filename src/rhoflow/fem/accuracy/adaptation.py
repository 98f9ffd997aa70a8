"""Where high-order elements fall short, and a finer mesh that mends it."""

from dataclasses import replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.journal import State
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import SpectralPlan
from rhoflow.mesh import lobatto

# Every part of the mesh gets at least so many times more nodes along each axis, so that comparing
# two runs shows the errors that the indicator does not.
LEAST_GROWTH = 1.2
_MOST_GROWTH = 4.0
_PRICES = 2 ** (np.arange(40) / 8)
_STEPS_BETWEEN_LOOKS = 12
# These only guide the choice of a mesh. The estimate of its error does not rest on them.
_LOWEST_ORDER = 2  # at which refining cuts the error at a front
_ORDER_PER_DEGREE = 0.85  # on meshes that only just resolve a smooth density
_GAIN_PER_DEGREE = 1.3  # at the same number of nodes


class Indicator(Observer):
    """`tails` holds, for each interval of the cuts, the share of the mass that is in the density's
    two highest Legendre modes along it; in the two below; and in the two highest again, but
    negative where they add up at the interval's start and not at its end.

    It is the largest over the saved times, of that moment's share and its mean until then.
    """

    def __init__(self, space: Space, plan: SpectralPlan) -> None:
        self._space, degree = space, plan.degree
        (counted,) = np.nonzero(space.elements[:, 0] < space.owned)  # each on one rank
        self._elements, self._volumes = space.elements[counted], space.element_volumes[counted]
        self._intervals = plan.blocks.intervals(plan.cuts)[1][space.element_numbers[counted]]
        modes = degree - np.arange(4 if degree > 3 else 2)
        # A Legendre polynomial's mean size is about that of the root of its mean square.
        self._to_modes = lobatto.to_modes(degree)[modes] / np.sqrt(2 * modes + 1)[:, None]
        is_high = np.arange(len(modes)) < len(modes) // 2
        self._groups = np.array([is_high, ~is_high, is_high], float)
        self._across = lobatto.tensor(lobatto.lobatto_rule(degree)[1], space.dim - 1)
        self.tails, self._sum = np.zeros((2, 3, len(plan.cuts) - 1))
        self._looked_at, self._steps = 0.0, 0

    def after_step(self, run: Evolution) -> None:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_LOOKS == 0:
            self._look(run)

    def after_saving(self, run: Evolution) -> None:
        if run.t:
            now = self._look(run)
            tails = (now + self._sum / run.t) / 2
            self.tails = np.where(tails[0] > self.tails[0], tails, self.tails)

    def _look(self, run: Evolution) -> Array:
        """Diffusion forgets most of what the first instants get wrong, so the mean is over t."""
        now = self.tails_of(run.state.density) / run.state.energy.mass
        self._sum += (run.t - self._looked_at) * now
        self._looked_at = run.t
        return now

    def tails_of(self, values: Array) -> Array:
        """Collective: the mass that is in those modes, for any nodal values."""
        size, now = self._to_modes.shape[1], np.zeros_like(self._sum)
        cubes = values[self._elements].reshape(-1, *[size] * self._space.dim)
        for axis, intervals in enumerate(self._intervals.T):
            lines = np.moveaxis(cubes, 1 + axis, -1).reshape(-1, size)
            modes = self._to_modes @ lines.T
            sizes = self._groups @ np.abs(modes)
            sizes[2] = np.copysign(sizes[2], modes[0] * modes[1])
            means = sizes.reshape(3, len(cubes), len(self._across)) @ self._across
            for row, part in zip(now, means, strict=True):
                row += np.bincount(intervals, self._volumes * part, len(row))
        return self._space.sum(now)

    def memory(self) -> State:
        return {
            "tails": np.array([self.tails, self._sum]),
            "looks": np.array([self._looked_at, self._steps]),
        }

    def restore(self, memory: State) -> None:
        self.tails, self._sum = memory["tails"].copy()
        self._looked_at, self._steps = float(memory["looks"][0]), int(memory["looks"][1])


class Forecast:
    """What the error of each interval would become, on other elements.

    `pace` is the share of the order of smooth solutions that refining has achieved so far. All is
    rounded to a ladder of values, so that round-off between rank counts cannot change a mesh.
    """

    def __init__(self, plan: SpectralPlan, tails: Array, pace: float = 1.0) -> None:
        high, low = on_ladder(tails[:2] + 1e-14)
        self._plan, self._pace, self._decays = (
            plan,
            pace,
            np.minimum(high / low, 1) ** (0.5 if plan.degree > 3 else 1),
        )
        self._errors = high * self._decays
        self.missing_modes = float(self._errors.sum())
        # Modes that decay slowly and add up at one end are those of a layer there.
        self._leanings = (
            np.round(4 * tails[2] / high * (2 * self._decays).clip(0, 1) ** 2 + 0.118) / 4
        )

    def finer(self, gain: float, degrees: range, is_stiff: bool) -> tuple[SpectralPlan, float]:
        """About the cheapest mesh on which the error is `gain` times smaller, and the gain that a
        smooth solution would have on it."""
        # A lower degree would find the tails of a smooth density rough.
        nearby = range(min(self._plan.degree, degrees[-1] - 1), self._plan.degree + 5)
        options = [self._at_degree(gain, k, is_stiff) for k in degrees if k in nearby]
        _, parts, counts, degree, ideal = min(options, key=lambda option: option[0])
        return _recut(self._plan, parts, counts, self._leanings, degree), ideal

    def _at_degree(
        self, gain: float, degree: int, is_stiff: bool
    ) -> tuple[float, Array, Indices, int, float]:
        """The cost, the parts for each interval and for each family, and the ideal gain."""
        plan, pace, errors = self._plan, self._pace, self._errors
        ratio, rise = degree / plan.degree, degree - plan.degree
        smooth_order = _ORDER_PER_DEGREE * (degree + plan.degree) / 2
        order = max(pace * smooth_order, _LOWEST_ORDER)
        bonus = _GAIN_PER_DEGREE ** (rise * max(2 * pace - 1, 0))
        goal = self.missing_modes / gain * bonus
        # The growth at which a node buys as much accuracy wherever it is put, at many prices.
        growth = np.outer(_PRICES, (errors / errors.max()) ** (1 / (order + 1)))
        growth = growth.clip(max(LEAST_GROWTH, ratio * plan.keeps_widths), _MOST_GROWTH)
        growth = growth[min(int((growth**-order @ errors > goal).sum()), len(growth) - 1)]
        families = plan.cuts[:-1].astype(int)
        wanted = np.bincount(families, growth / ratio)
        least = np.ceil(np.bincount(families) * LEAST_GROWTH / ratio - 1e-9)
        counts = np.maximum(np.ceil(wanted - (1e-9 if plan.keeps_widths else 0.2)), least).astype(
            int
        )
        growth = growth * (counts / wanted)[families]
        shortfall = max(growth**-order @ errors / goal, 1) ** (1.5 * plan.domain.dim / order)
        nodes = (degree * counts[plan.blocks.families]).prod(axis=1).sum()
        widths = np.diff(plan.cuts) * plan.blocks.lengths[families] * ratio / growth
        stages = degree**2 / widths.min() if is_stiff else degree + 20  # as the root of stiffness
        ideal = _GAIN_PER_DEGREE**rise * self.missing_modes / (growth**-smooth_order @ errors)
        return on_ladder(nodes * stages * shortfall), growth / ratio, counts, degree, float(ideal)


def on_ladder(values: Any) -> Any:
    return 2 ** (np.round(8 * np.log2(values) + 0.118) / 8)


def _recut(
    plan: SpectralPlan, parts: Array, counts: Indices, leanings: Array, degree: int
) -> SpectralPlan:
    """Each interval in so many parts, which add up to the `counts` of the families. Half of
    an interval's parts go to either side of a point that is off its middle by its leaning."""
    blocks, levels = plan.blocks, np.r_[0, parts.cumsum()]
    middles = plan.cuts[:-1] + np.diff(plan.cuts) * (0.5 + 0.25 * leanings * (parts - 1).clip(0, 1))
    ends = levels[blocks.firsts(plan.cuts)]
    even = blocks.even_cuts(counts)
    known = np.sort(np.r_[levels, levels[:-1] + parts / 2]), np.sort(np.r_[plan.cuts, middles])
    cuts = np.interp(np.interp(even, np.arange(len(ends)), ends), *known)
    return replace(plan, cuts=np.where(even % 1 == 0, even, cuts), degree=degree)
