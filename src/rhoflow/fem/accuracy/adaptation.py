"""From the indicator's shortfalls on one mesh, to about the cheapest mesh that meets a goal.

The orders here only guide that choice: no estimate of an error rests on them. All is rounded to a
ladder of values, so that round-off between rank counts cannot change a mesh.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.space.plan import SpectralPlan

# From one run to the next, every part of the mesh gets at least so many times more nodes along each
# axis, so that comparing the runs shows the errors that the indicator does not.
LEAST_GROWTH = 1.2
ROUND_OFF = 1e-14  # of the mass, in each interval
_MOST_GROWTH, _MOST_COARSENING = 4.0, 0.5
_PRICES = 2 ** (np.arange(-24, 40) / 8)
FRONT_ORDER = 1.5  # at which refining cuts the error where the density is rough
ORDER_PER_DEGREE = 0.85  # on meshes that only just resolve a smooth density
_GAIN_PER_DEGREE = 1.3  # at the same number of nodes
_AHEAD = 1.5  # cells that a front may cross before the mesh must change


class Forecast:
    """What the shortfall of each interval of the cuts would become, on other elements.

    `pace` is the share of the order of smooth solutions that refining has achieved so far.
    """

    def __init__(self, plan: SpectralPlan, shortfalls: Array, pace: float = 1.0) -> None:
        self._plan, self._pace, self._errors = plan, pace, on_ladder(shortfalls[0] + ROUND_OFF)
        self._leanings = np.round(4 * shortfalls[1] / self._errors + 0.118) / 4
        self._families = plan.cuts[:-1].astype(int)
        self.missing_modes = float(self._errors.sum())

    def finer(self, gain: float, degrees: range, is_stiff: bool) -> SpectralPlan:
        """A mesh for the next run, on which the error is `gain` times smaller."""
        # A lower degree would find the tails of a smooth density rough.
        nearby = range(min(self._plan.degree, degrees[-1] - 1), self._plan.degree + 5)
        options = [self._at_degree(gain, k, is_stiff) for k in degrees if k in nearby]
        _, parts, counts, degree = min(options, key=lambda option: option[0])
        return _recut(self._plan, parts, counts, self._leanings, degree)

    def meeting(self, goal: float, coarsest: Array) -> SpectralPlan:
        """A mesh of the same degree with this shortfall, no coarser than the `coarsest` cuts."""
        plan, errors = self._plan, self._errors
        least = np.diff(np.interp(plan.cuts, coarsest, np.arange(len(coarsest))))
        order = self._order(plan.degree)
        growth = self._growths(order).clip(least.clip(_MOST_COARSENING, 1), _MOST_GROWTH)
        # What a neighbour holds may soon come here, or be inside the same element.
        beside = np.minimum(growth, 1) * 0.8
        beside = np.maximum(beside[:, :-1], beside[:, 1:]) * (np.diff(self._families) == 0)
        np.maximum(growth[:, 1:], beside, out=growth[:, 1:])
        np.maximum(growth[:, :-1], beside, out=growth[:, :-1])
        totals = growth ** -np.where(growth < 1, plan.degree + 1, order) @ errors
        growth = growth[min(int((totals > goal).sum()), len(growth) - 1)]
        wanted = np.bincount(self._families, growth)
        counts = np.ceil(wanted - 0.2).astype(int).clip(np.diff(plan.blocks.firsts(coarsest)))
        if np.array_equal(
            counts, np.bincount(self._families)
        ):  # callbacks tell meshes by their size
            counts[self._families[errors.argmax()]] += 1
        parts = growth * (counts / wanted)[self._families]
        return _recut(plan, parts, counts, self._leanings, plan.degree)

    def _order(self, degree: float) -> float:
        return max(self._pace * ORDER_PER_DEGREE * degree, 2)

    def _growths(self, order: float) -> Array:
        """Those at which a node buys as much accuracy wherever it is put, at many prices."""
        return np.outer(_PRICES, (self._errors / self._errors.max()) ** (1 / (order + 1)))

    def _at_degree(
        self, gain: float, degree: int, is_stiff: bool
    ) -> tuple[float, Array, Indices, int]:
        """The cost, the parts for each interval and for each family, and the degree."""
        plan, errors, families = self._plan, self._errors, self._families
        ratio, rise = degree / plan.degree, degree - plan.degree
        order = self._order((degree + plan.degree) / 2)
        bonus = _GAIN_PER_DEGREE ** (rise * max(2 * self._pace - 1, 0))
        goal = self.missing_modes / gain * bonus
        growth = self._growths(order)
        growth = growth.clip(max(LEAST_GROWTH, ratio * plan.keeps_widths), _MOST_GROWTH)
        growth = growth[min(int((growth**-order @ errors > goal).sum()), len(growth) - 1)]
        wanted = np.bincount(families, growth / ratio)
        counts = np.ceil(wanted - (1e-9 if plan.keeps_widths else 0.2)).astype(int)
        counts = counts.clip(_grown_counts(plan, degree))
        growth = growth * (counts / wanted)[families]
        shortfall = max(growth**-order @ errors / goal, 1) ** (1.5 * plan.domain.dim / order)
        nodes = (degree * counts[plan.blocks.families]).prod(axis=1).sum()
        widths = np.diff(plan.cuts) * plan.blocks.lengths[families] * ratio / growth
        stages = degree**2 / widths.min() if is_stiff else degree + 20  # as the root of stiffness
        return on_ladder(nodes * stages * shortfall), growth / ratio, counts, degree


def grown(plan: SpectralPlan, degree: int) -> SpectralPlan:
    """With the least growth everywhere."""
    counts, families = _grown_counts(plan, degree), plan.cuts[:-1].astype(int)
    parts = (counts / np.bincount(families))[families]
    return _recut(plan, parts, counts, 0 * parts, degree)


def halved(
    plan: SpectralPlan, shortfalls: Array, ways: Array, goal: float, may_merge: bool
) -> SpectralPlan:
    """With single elements halved or merged, until each has about the same share of the goal.

    The `shortfalls` are those of each element. A rough one is refined ahead too, along the first
    part of its way, which is in its own widths.
    """
    forest, errors = plan.forest, on_ladder(shortfalls[0] + 1e-30)
    orders = np.where(shortfalls[2] > 0.3 * errors, FRONT_ORDER, plan.degree + 1)
    low, high = np.log2(goal) - 50, np.log2(goal)

    def changes(share: float) -> Array:
        needed = np.ceil((np.log2(errors) - share) / (orders + plan.domain.dim) - 1e-6)
        return needed.clip(np.maximum(-forest.levels, -3 * may_merge), 2)

    for _ in range(9):
        middle = (low + high) / 2
        is_enough = errors @ 2 ** (-orders * changes(middle)) <= goal
        low, high = (middle, high) if is_enough else (low, middle)
    # Where two halvings are not enough, they at least go to the worst elements alone.
    share = max(low, np.log2(min(errors.max(), goal) / len(errors)) - 4)
    steps, ways = changes(share), np.round(8 * ways * (orders == FRONT_ORDER)[:, None] + 0.118) / 8
    lengths = np.abs(ways).max(axis=1) * 2**steps
    ways = ways * (_AHEAD / lengths.clip(_AHEAD))[:, None]
    leaves = forest.refined(forest.levels + steps.astype(int), ways).leaves
    return replace(plan, leaves=leaves if leaves[:, 1].any() else None)


def on_ladder(values: Any) -> Any:
    return 2 ** (np.round(8 * np.log2(values) + 0.118) / 8)


def _grown_counts(plan: SpectralPlan, degree: int) -> Indices:
    growth = max(LEAST_GROWTH * plan.degree / degree, plan.keeps_widths)
    return np.ceil(np.diff(plan.blocks.firsts(plan.cuts)) * growth - 1e-9).astype(int)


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
    return replace(plan, cuts=np.where(even % 1 == 0, even, cuts), degree=degree, leaves=None)
