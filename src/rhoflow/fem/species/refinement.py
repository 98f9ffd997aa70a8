"""Refining the species' common mesh until each of them meets the tolerance."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.accuracy import estimates
from rhoflow.fem.accuracy.balance import Balance
from rhoflow.fem.accuracy.estimates import Estimate
from rhoflow.fem.accuracy.ladders import Rung
from rhoflow.fem.accuracy.refinement import Refinement
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.run.blow_up import CollapseWatch
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.species.run import Each, JointRun, of_species, species_jobs
from rhoflow.fem.stepping.integrator import StepControl


class SystemSolution(Mapping[str, DistributedSolution]):
    """Each species' `Solution`, by name. Their free energy and dissipation are the system's."""

    def __init__(self, problem: Any, run: JointRun, parts: dict[str, DistributedSolution]) -> None:
        self.problem, self.run, self.space, self._parts = problem, run, run.space, parts
        self.was_stopped = run.ending == "stopped"
        first = next(iter(parts.values()))
        self.times: Array = first.times
        self.notes = first.notes
        known = [part.reached for part in parts.values() if part.reached is not None]
        self.reached = max(known, default=None)
        for part in parts.values():
            part.notes = self.notes

    def __getitem__(self, name: str) -> DistributedSolution:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return repr(self._parts)


class SystemRefinement(Refinement):
    """Each species' errors are estimated as if it were alone, and the largest are governed."""

    def __init__(self, problem: Any, job: Job, control: StepControl, notes: list[str]) -> None:
        super().__init__(problem, job, control, notes)
        jobs = species_jobs(job)
        self._each = {name: Refinement(own.flow, own, control, []) for name, own in jobs.items()}
        for each in self._each.values():  # they share the free energy, which is then infinite
            each.starts_at_points = self.starts_at_points
        self._found: dict[str, Estimate] = {}

    def _watched(
        self, rung: Rung, control: StepControl, watch: Callable[[Evolution], Observer]
    ) -> tuple[Evolution, Observer, Any, Any]:
        run = JointRun(self._job, rung.plan, control, rung.key)
        parts = run.parts.values()
        balances = Each([Balance(part, rung.step_tolerance) for part in parts])
        return run, watch(run), Each([*map(CollapseWatch, parts)]), balances

    def _lags(self, balance: Each) -> Any:
        return dict(zip(self._each, super()._lags(balance), strict=True))

    def _gaps(self, ladder: Any, coarser: Any, run: Any) -> Any:
        return {
            name: each._gaps(ladder, coarser and coarser.parts[name], run.parts[name])
            for name, each in self._each.items()
        }

    def _estimate(self, estimate: Callable[[list[dict[str, Any]]], Estimate]) -> Estimate:
        for name, each in self._each.items():
            each._meshes = _records(name, self._meshes)
            self._found[name] = each._estimate(estimate)
        found = list(self._found.values())

        def largest(tables: list[dict[str, Any]]) -> dict[str, Array]:
            return {key: np.max([table[key] for table in tables], axis=0) for key in tables[0]}

        relative, changes = (
            largest([f.relative for f in found]),
            largest([f.changes for f in found]),
        )
        held = set().union(*(f.held for f in found))
        return Estimate({"t": found[0].diagnostics["t"]}, {}, relative, None, changes, held)

    def _solution(
        self, run: Any, meshes: list[dict[str, Any]], found: Estimate, coarser: Any
    ) -> Any:
        parts = {}
        for name, each in self._each.items():
            records, each._notes = _records(name, meshes), self._notes
            own = self._found.get(name) or estimates.unknown(records[-1])
            parts[name] = each._solution(
                run.parts[name], records, own, coarser and coarser.parts[name]
            )
        return SystemSolution(self._problem, run, parts)


def _records(name: str, meshes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        mesh
        | {"diagnostics": of_species(name, mesh["diagnostics"])}
        | {key: mesh[key][name] for key in mesh.keys() & {"density_gaps", "lags"}}
        for mesh in meshes
    ]
