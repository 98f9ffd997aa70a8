"""A case made ready to run: its objects built, its files read, and its calls set up."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpi4py import MPI

from rhoflow.case.loading import load
from rhoflow.case.problem import LAWS, Problem, build_problem
from rhoflow.case.resting import case_at
from rhoflow.case.schema import (
    STARTS,
    Case,
    CaseSource,
    checked,
    files,
    home_of,
    python_objects,
    read_tables,
)
from rhoflow.core.journal import Journal, State
from rhoflow.core.logs import READINGS
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.core.parallel import together
from rhoflow.core.sharing import once_per_machine
from rhoflow.errors import InputError
from rhoflow.fem.solve import SINGLE_RUN, solve
from rhoflow.fields.columns import cloud_columns
from rhoflow.fields.field import as_field, is_table_path
from rhoflow.fields.tables import read_table
from rhoflow.model.measures import Cloud
from rhoflow.model.networks import Network
from rhoflow.model.solution import Solution
from rhoflow.particles.ensemble.runs import Runs


class PreparedCase:
    """Collective. Construction refuses whatever bad input can be seen without a mesh."""

    problem: Problem
    start: Any

    def __init__(
        self, source: CaseSource, settings: Iterable[str], comm: MPI.Intracomm, trust: bool = False,
        task: str | None = None, home: Path | None = None,
    ) -> None:  # fmt: skip
        self.comm, self.home, self._trust = comm, home or home_of(source), trust
        with together(comm):
            self.case: Case = checked(read_tables(source, settings), self.home, task)
        # Python objects may not pickle, and reading a DOLFINx one is collective.
        if files(self.case) and not python_objects(self.case):
            self.problem, self.start = once_per_machine(self._prepare, comm)
        else:
            with together(comm):
                self._prepare()

    def _prepare(self) -> tuple[Problem, Any]:
        initial = self.case["initial"]
        sweep = self.case.get("branch")
        first = case_at(self.case, sweep["between"][0]) if sweep else self.case
        self.problem = build_problem(first, self._trust)
        self.start = read_start(initial)
        if is_table_path(self.start):
            domain = self.problem.domain
            self.start = as_field(self.start, domain, "initial density", is_density=True)
        if self.has_pde:
            self.problem.start(self.start, self.mass)
            _ = self.problem.flow  # built here, so that it is shared too
        if "sgd" in self.case:
            check_particles(self._run_particles)
        return self.problem, self.start

    @property
    def mass(self) -> float | None:
        return self.case["initial"].get("mass")

    @property
    def has_pde(self) -> bool:
        """Particles run alone where no PDE describes them."""
        case, problem = self.case, self.problem
        if "sgd" not in case:
            return True
        if "tau" in case["sgd"] or case["initial"].keys() & {"particles", "sphere"}:
            return False
        if "cloud" in case["initial"] and not problem.tau:
            return False
        return problem.has_pde if isinstance(problem, Network) else problem.domain.dim <= 3

    def solve(
        self, journal: Journal, criterion: Callable[[Solution], float] | None = None
    ) -> Solution:
        case, solver = self.case, self.case["solver"]
        if self.comm.bcast(self.comm.rank == 0 and journal.load(SINGLE_RUN) is not None):
            solver = {"degree": 1} | solver  # in format 1, a mesh file alone asked for such a run
        return solve(
            self.problem, self.start, case["time"]["save"], h=case["domain"].get("h"),
            mass=self.mass, comm=self.comm, journal=journal, criterion=criterion, **solver,
        )  # fmt: skip

    def run_particles(self, journal: Journal) -> Runs:
        return self._run_particles(journal, self.comm)

    def _run_particles(self, journal: Journal, comm: MPI.Intracomm) -> Runs:
        keywords: dict[str, Any] = self.case["sgd"] | self.case["time"]
        keywords.pop("w2_tolerance", None)
        if "network" in self.case:
            from rhoflow.particles.training import sgd

            method: Any = sgd
        else:
            from rhoflow.particles.langevin.interacting import langevin

            method, keywords["mass"] = langevin, self.mass
        return method(self.problem, self.start, comm=comm, journal=journal, **keywords)


def read_start(initial: dict[str, Any]) -> Any:
    (key,) = initial.keys() & set(STARTS)
    if key == "density":
        return initial[key]
    with prefixing_input_errors(f"initial.{key}"):
        if key in LAWS:
            return LAWS[key](**initial[key])
        if key == "cloud":
            columns = cloud_columns(read_table(initial[key]))
            READINGS.info("Read %s as the start: %s.", initial[key], columns)
            return Cloud(columns.points, columns.values)
        results = load(initial[key])
        if results.status in ("unfinished", "interrupted"):
            raise InputError(f"the run in {results.directory} is {results.status}; resume it first")
        if key == "particles" and not results.sgd:
            raise InputError(f"the run in {results.directory} holds no particles")
        return results.sgd if key == "particles" else results.density(initial.get("time"))


def check_particles(run: Callable[[Journal, MPI.Intracomm], Any]) -> None:
    """Refuses what `run` would, but takes no step."""
    with suppress(_Accepted), prefixing_input_errors("[sgd]"):
        run(_DryRun(), MPI.COMM_SELF)


class _Accepted(Exception):
    pass


class _DryRun(Journal):
    """An ensemble looks for saved state once it has checked its input, and before any step."""

    def load(self, key: str) -> State | None:
        raise _Accepted
