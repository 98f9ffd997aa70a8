"""Langevin particles of several species. They take turns in one array: a, b, a, b and so on."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import System
from rhoflow.particles.ensemble.replica import Dynamics
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.particles.ensemble.schedule import Schedule
from rhoflow.particles.langevin.dynamics import Langevin
from rhoflow.particles.langevin.runs import LangevinRuns


class _Member(Langevin):
    """It feels the other species where they were when its step began."""

    partners: tuple[tuple[Langevin, str], ...] = ()
    everyone: dict[str, Array]

    def gradient(
        self, positions: Array, t: float, step: float, generator: np.random.Generator
    ) -> Array:
        gradient = super().gradient(positions, t, step, generator)
        for pull, name in self.partners:
            sources = pull._sources(self.everyone[name], generator)
            gradient += pull._gradient(positions, t, step, sources, pull.mass / len(sources))
        return gradient

    def _values(self, positions: Array, t: float, sources: Array) -> Array:
        pulls = (pull._values(positions, t, self.everyone[name]) for pull, name in self.partners)
        return sum(pulls, super()._values(positions, t, sources))


class SpeciesLangevin(Dynamics):
    task = "Langevin"

    def __init__(
        self, system: System, start: Any, mass: Any, batch: Any, tau: Any, schedule: Schedule
    ) -> None:
        """`schedule` is that of one species, with a constant temperature."""
        starts, masses = system.each("start", start), system.each("mass", mass)
        self._members: dict[str, _Member] = {}
        for name, given in system.each("tau", tau).items():
            flow, own = system.alone[name], copy.copy(schedule)
            with prefixing_input_errors(f"species {name}"):
                noise = flow.temperature if given is None else given
                own.clock = schedule.clock.at_temperature(noise, schedule.times[-1])
                self._members[name] = _Member(flow, starts[name], masses[name], batch, own)
        for pair, energy in system.couplings.items():
            if any(term.is_local for term in energy.terms):
                raise InputError(
                    f"langevin cannot take the InternalEnergy that couples {' and '.join(pair)}, "
                    "which needs their densities at each particle"
                )
            flow = GradientFlow(system.domain, energy)
            for name, other in pair, pair[::-1]:
                pull = Langevin(flow, starts[other], masses[other], batch, schedule)
                pull.use_walls_of(self._members[name])
                self._members[name].partners += ((pull, other),)
        members = self._members.values()
        self._clock, self.score_count = schedule.clock, 2 * len(members)
        everything = [*members, *(pull for member in members for pull, _ in member.partners)]
        self.chunk_steps = -(-min(each.chunk_steps for each in everything) // len(everything))
        self.settings = {
            f"{key} of {k}": value
            for k, each in enumerate(everything)
            for key, value in (each.settings | {"tau": each.clock.setting("tau")}).items()
        }

    def _split(self, positions: Array) -> dict[str, Array]:
        count = len(self._members)
        return {name: positions[k::count].copy() for k, name in enumerate(self._members)}

    def draw_start(self, generator: np.random.Generator, replica: int) -> Array:
        return _joined([member.draw_start(generator, replica) for member in self._members.values()])

    def advance(
        self, positions: Array, first: int, stops: Indices, generator: np.random.Generator
    ) -> Iterator[Array]:
        members = self._members
        now = {n: members[n].reflection.enter(own) for n, own in self._split(positions).items()}
        for start, stop in zip([first, *stops], stops, strict=False):
            for k in range(start, stop):
                stage, before = next(self._clock.stages(k, k + 1)), dict(now)
                for name, member in members.items():
                    member.everyone, tau = before, next(member.clock.stages(k, k + 1)).tau
                    moved = member._step(before[name].copy(), stage.t, stage.step, tau, generator)
                    now[name] = member.renewed(moved, k + 1, generator)
            yield _joined(list(now.values()))

    def score(self, positions: Array, t: float) -> list[float]:
        parts = self._split(positions).items()
        return [score for name, own in parts for score in self._members[name].score(own, t)]

    def result(self, runs: Runs, scores: Array) -> dict[str, LangevinRuns]:
        count = len(self._members)
        return {
            name: LangevinRuns(
                runs.times, runs.positions[:, :, k::count], runs.path_times,
                runs.path_positions[:, :, k::count], *scores[2 * k : 2 * k + 2],
            )
            for k, name in enumerate(self._members)
        }  # fmt: skip


def _joined(parts: list[Array]) -> Array:
    return np.stack(parts, axis=1).reshape(-1, parts[0].shape[1])
