"""One run of all the species on one mesh. Each keeps its own run, which this one moves on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import State
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.run.evolution import Evolution, Job, Observer
from rhoflow.fem.species.scheme import JointScheme
from rhoflow.fem.stepping.integrator import Integrator, StepControl
from rhoflow.model.system import WholeFlow

_TOTALS = ["t", "mass", "min_density", "free_energy"]


def species_jobs(job: Job) -> dict[str, Job]:
    assert isinstance(job.flow, WholeFlow)
    pairs = zip(job.flow.species.items(), job.start.parts, strict=True)
    return {name: replace(job, flow=flow, start=start) for (name, flow), start in pairs}


def _own(plan: Any, job: Job) -> Any:
    return replace(plan, ceiling=job.flow.ceiling)


class JointRun(Evolution):
    """Its rows hold a few totals, and then each species' row, with names such as "a.mass"."""

    def _prepare(self, plan: Any) -> None:
        assert isinstance(self.job.flow, WholeFlow)
        self._company = company = self.job.flow.company
        control = StepControl(1, "explicit")  # they take no steps of their own
        first = self._earlier[0] if self._earlier else plan  # each saves its start again
        with company.absent():
            self.parts = {
                name: Evolution(job, _own(first, job), control, f"{self.key}-{k}")
                for k, (name, job) in enumerate(species_jobs(self.job).items())
            }
        for run in self.parts.values() if self._earlier else ():
            owns = {id(each): _own(each, run.job) for each in self._earlier}
            run._earlier = [owns[id(each)] for each in self._earlier]
            run._prepare(_own(plan, run.job))
        self._join()

    def _carry(self, state: Any, plan: Any) -> Array:
        self._leave()
        pairs = zip(self.parts.values(), state.species, strict=True)
        densities = [run._carry(own, _own(plan, run.job)) for run, own in pairs]
        self._join()
        return self.space.join(densities)

    def _join(self) -> None:
        company = self._company
        joint: Any = JointScheme({name: run.scheme for name, run in self.parts.items()}, company)
        self.scheme, self.energy, self.space = joint, joint, joint.space
        own = [f"{name}.{column}" for name, run in self.parts.items() for column in run.names]
        self.names = _TOTALS + own

    def _begin(
        self, control: StepControl, density: Array | None, t: float, step: float | None
    ) -> None:
        joint, parts = self.scheme, list(self.parts.values())
        if density is not None:
            self.integrator = Integrator(joint, control, density, t, step)
            rows = np.split(np.array(self.rows)[:, len(_TOTALS) :], len(parts), axis=1)
            for run, own in zip(parts, rows, strict=True):
                run.rows = list(own)
            self.follow()
            return
        # What putting each start on the mesh did to its own energy.
        lost = sum(run.columns()["free_energy"][0] - run.state.energy.total for run in parts)
        density = self.space.join([run.state.density for run in parts])
        if self.energy.convexity:
            self.energy.convexity.require_at(density, 0.0)
        self.integrator = Integrator(joint, control, density, t, step)
        self.follow()
        self._add_row(self.state.energy.total + lost)

    def species(self) -> list[Evolution]:
        self.follow()
        cast(JointScheme, self.scheme).share(self.state.density)
        return list(self.parts.values())

    def follow(self) -> None:
        """Brings the species' runs up to this one's time."""
        for run, state in zip(self.parts.values(), self.state.species, strict=True):
            if state is not run.state:
                run.before, run.t_before = run.state, run.t
                run.integrator.t, run.integrator.state = self.t, state

    def run(self, observers: Sequence[Observer]) -> None:
        try:
            super().run(observers)
        finally:
            self._company.densities = {}
            for run in self.parts.values():
                run.ending = self.ending

    def rest_at(self, density: Array) -> None:
        for run in self.parts.values():
            run.rows = []
        super().rest_at(density)

    def _save(self, level: Level, *_: Any) -> None:
        self.follow()
        for run in self.parts.values():
            run.save()
        self._add_row(level.total)

    def _add_row(self, energy: float) -> None:
        """Every species reports the whole system's free energy and dissipation."""
        shared = {"free_energy": energy, "dissipation": self.scheme.dissipation(self.state)}
        for run in self.parts.values():
            for name, value in shared.items():
                run.rows[-1][run.names.index(name)] = value
        rows = np.array([run.rows[-1] for run in self.parts.values()])
        self.rows.append(np.r_[self.t, rows[:, 1].sum(), rows[:, 2].min(), energy, rows.ravel()])

    def discard_densities(self) -> None:
        for run in self.parts.values():
            run.discard_densities()

    def discard(self, key: str) -> None:
        for k, run in enumerate(self.parts.values()):
            run.discard(f"{key}-{k}")

    def load(self, key: str) -> Array:
        parts = [run.load(f"{key}-{k}") for k, run in enumerate(self.parts.values())]
        return self.space.join(parts)

    def store(self, key: str) -> None:
        self.follow()
        for k, run in enumerate(self.parts.values()):
            run.store(f"{key}-{k}")


class Each(Observer):
    """An observer for each species, as one."""

    def __init__(self, observers: list[Any]) -> None:
        self._observers = observers

    def _pairs(self, run: Any) -> Any:
        return zip(self._observers, run.parts.values(), strict=True)

    def after_step(self, run: Any) -> None:
        run.follow()
        for observer, own in self._pairs(run):
            observer.after_step(own)
            run.ending = run.ending or own.ending

    def after_saving(self, run: Any) -> None:
        for observer, own in self._pairs(run):
            observer.after_saving(own)

    def after_remeshing(self, run: Any) -> None:
        for observer, own in self._pairs(run):
            observer.after_remeshing(own)

    def memory(self) -> State:
        memories = enumerate(observer.memory() for observer in self._observers)
        return {f"{k}.{name}": value for k, memory in memories for name, value in memory.items()}

    def restore(self, memory: State) -> None:
        for k, observer in enumerate(self._observers):
            observer.restore(of_species(str(k), memory))

    def _all(self, name: str) -> list[Any]:
        return [getattr(observer, name) for observer in self._observers]

    @property
    def lags(self) -> list[Any]:
        return self._all("lags")

    @property
    def time(self) -> float:
        return min(self._all("time"))

    @property
    def is_unbounded(self) -> bool:
        return any(self._all("is_unbounded"))


def of_species(name: str, entries: dict[str, Any]) -> dict[str, Any]:
    own = (key for key in entries if key.startswith(f"{name}."))
    return {key.partition(".")[2]: entries[key] for key in own}
