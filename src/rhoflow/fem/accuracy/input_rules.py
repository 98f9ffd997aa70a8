"""The error of the fixed inputs that stand for a teacher's law of inputs.

It belongs to the flow and hardly depends on the mesh. So it is measured on the first mesh, by
solving there with fewer inputs, and the rule is settled before the mesh is refined.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy.estimates import NOT_GOVERNED, SAFETY, Estimate, Scales
from rhoflow.fem.accuracy.ladders import Ladder
from rhoflow.fem.accuracy.refinement import Goal, Refinement
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.evolution import Evolution

MOST_INPUTS = 2**16  # unless the network has more of its own
_SHARE = 0.5  # of the tolerance, that the rule may use up
_KEY = "input-rule"


class RuleRefinement(Refinement):
    """For a network with a `quadrature`."""

    def to_tolerance(self, ladder: Ladder, goal: Goal) -> DistributedSolution:
        job, own = self._job, self._problem.quadrature
        settled = job.recall(_KEY)  # the checkpoints hold runs with that rule
        count = int(settled["count"]) if settled else own
        runs = [self._trial(ladder, -(-count // part)) for part in (4, 2, 1)]
        while True:
            self._rule_errors = self._compare(ladder, runs)
            excess = self._rule_errors.excess(
                goal.tolerance, goal.density_tolerance, job.flow.diffuses
            )
            assert excess is not None
            if excess <= _SHARE or settled or 2 * count > MOST_INPUTS:
                break
            count *= 2
            runs = [*runs[1:], self._trial(ladder, count)]
        job.remember(_KEY, {"count": count})
        self._job = replace(job, flow=runs[-1].job.flow)
        if count > own:
            self._notes = [
                *self._notes,
                f"For the tolerance, the PDE took quadrature = {count:,}. The risk of neurons is "
                f"taken with the network's own, {own:,}, and is less accurate.",
            ]
        self._is_governed = excess < 1
        self._count = count
        solution = super().to_tolerance(ladder, goal)
        if not self._is_governed:
            name, t, error = self._rule_errors.worst(
                goal.tolerance, goal.density_tolerance, job.flow.diffuses
            )
            failure = ToleranceNotMet(
                f"tolerance {goal.tolerance:g} is out of reach with quadrature = {count:,}: the "
                f"fixed inputs leave an error of {error:.1e} in {name} at t = {t:g}. Loosen it, or "
                "raise quadrature"
            )
            solution.reached = (solution.reached or 0) + error
            failure.solution = solution
            raise failure
        return solution

    def _trial(self, ladder: Ladder, count: int) -> Evolution:
        """The run on the first mesh, with about so many inputs."""
        flow = self._problem.with_quadrature(count).flow
        journal = self._job.journal.part(f"inputs-{count}")
        job = replace(self._job, flow=flow, journal=journal, callback=None)
        trial = Refinement(self._problem, job, self._control, [])
        return trial._run(ladder.first, ladder.watch)[0]

    def _compare(self, ladder: Ladder, runs: list[Evolution]) -> Estimate:
        """The last rule's errors. One difference may vanish by chance, so two are taken."""
        last, flow, times = runs[-1], self._job.flow, self._job.times
        count = min(len(run.rows) for run in runs)
        tables = [
            {name: row[:count] for name, row in run.columns().items() if name not in NOT_GOVERNED}
            for run in runs
        ]
        columns = tables[-1]
        risk = sum(term.risk_size for term in flow.terms)
        scales = Scales(risk, last.state.energy.size, flow.domain.periods).of(columns)
        changes = np.abs(np.diff([list(table.values()) for table in tables], axis=0))
        for axis, low, high in flow.domain.periods.spans:
            means = changes[:, list(columns).index(f"mean_{'xyz'[axis]}")]
            means[:] = np.minimum(means, high - low - means)
        gaps = np.array([[ladder.gaps(*pair, count)[:count]] for pair in pairwise(runs)])
        earlier, latest = np.concatenate([changes, gaps], axis=1)
        errors = SAFETY * np.maximum(earlier / 2, latest)  # as if of the first order
        relative = errors / np.vstack([scales, np.ones(count)])

        def by_name(rows: Array) -> dict[str, Array]:
            padded = np.pad(rows, [(0, 0), (0, len(times) - count)], "edge")
            return dict(zip([*columns, "density"], padded, strict=True))

        return Estimate(by_name(errors) | {"t": times}, {}, by_name(relative))

    def _estimate(self, estimate: Callable[[list[dict[str, Any]]], Estimate]) -> Estimate:
        found, rule = super()._estimate(estimate), self._rule_errors
        self._meshes[-1]["quadrature"], count = self._count, len(found.diagnostics["t"])
        for name, row in found.relative.items():
            column = f"{name}_error"
            found.diagnostics[column] = found.diagnostics[column] + rule.diagnostics[name][:count]
            if self._is_governed:
                found.relative[name] = row + rule.relative[name][:count]
        return found
