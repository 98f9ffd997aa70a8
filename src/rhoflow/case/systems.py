"""Cases with several species. The folder holds the checkpoints, and a results folder for each."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

from rhoflow.case import resting
from rhoflow.case.inputs import new_manifest
from rhoflow.case.job import check_particles, read_start
from rhoflow.case.problem import build_domain, build_energy
from rhoflow.case.recording import Recording
from rhoflow.case.saving import save_species
from rhoflow.case.schema import TABLES, Case, checked
from rhoflow.case.values import UnknownKey
from rhoflow.core.journal import Journal
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.failures import IncompleteSolve
from rhoflow.fem.solve import solve
from rhoflow.model.flow import GradientFlow
from rhoflow.model.system import System
from rhoflow.particles.langevin.interacting import langevin
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.layout import UNFINISHED, Manifest

_OWN = ("energy", "flow", "initial")


class SystemCase:
    """Each species is checked as the case that it would be alone."""

    has_pde = True

    def __init__(
        self,
        tables: dict[str, Any],
        home: Path,
        comm: MPI.Intracomm,
        trust: bool,
        task: str | None = None,
    ) -> None:
        shared, self.comm = dict(tables), comm
        species, couplings = shared.pop("species"), shared.pop("couplings", {})
        if misplaced := shared.keys() & {*_OWN, "network"}:
            raise InputError(f"[{min(misplaced)}] cannot stand beside [species]")
        self._cases: dict[str, Case] = {}
        for name, own in _tables("species", species).items():
            if not own.keys() <= set(_OWN):
                raise InputError(f"[species.{name}] has only the tables {', '.join(_OWN)}")
            with prefixing_input_errors(f"species.{name}"):
                self._cases[name] = checked(shared | own, home, task)
        if not self._cases:
            raise InputError("[species] is empty")
        first = next(iter(self._cases.values()))
        self.case = {key: table for key, table in first.items() if key not in _OWN}
        if "w2_tolerance" in self.case.get("sgd", {}):
            raise InputError("sgd.w2_tolerance is not for [species]")
        self._domain = build_domain(self.case["domain"], trust)
        rows = {
            name: {
                other: _coupling(f"couplings.{name}.{other}", table)
                for other, table in _tables(f"couplings.{name}", row).items()
            }
            for name, row in _tables("couplings", couplings).items()
        }
        self._whole = self.case | {"species": self._cases, "couplings": rows}
        sweep, pairs = self.case.get("branch"), _pairs(rows)
        self.problem = self._system_at(sweep["between"][0] if sweep else None)
        self.start = {name: read_start(case["initial"]) for name, case in self._cases.items()}
        self.mass = {name: case["initial"].get("mass") for name, case in self._cases.items()}
        if "sgd" in self.case:
            check_particles(self._run_particles)
        record = self.case | {"couplings": {" ".join(pair): t for pair, t in pairs.items()}}
        record["species"] = {}
        for name, case in self._cases.items():
            own = new_manifest(case, self.problem.alone[name], self.start[name], home)[0]
            checksums = {key: entry["checksum"] for key, entry in own.inputs.items()}
            record["species"][name] = {key: own.case.get(key) for key in _OWN} | checksums
        self.manifest = Manifest("unfinished", UNFINISHED, record, {})

    def _system_at(self, parameter: float | None) -> System:
        whole = self._whole if parameter is None else resting.case_at(self._whole, parameter)
        flows = {
            name: GradientFlow(self._domain, build_energy(case["energy"]), **case.get("flow", {}))
            for name, case in whole["species"].items()
        }
        pairs = _pairs(whole["couplings"])
        return System(self._domain, flows, {pair: build_energy(t) for pair, t in pairs.items()})

    def compute(self, recording: Recording, journal: DiskJournal) -> SolverError | None:
        case, own = self.case, journal.part("system")
        pde, failure = (
            self._solve(own)
            if "time" in case
            else resting.compute(
                case, self.problem, self.start, self.mass, self.comm, self._system_at
            )
        )
        replaces = recording.overwrite or recording.is_continued
        store = partial(save_species, recording.directory, pde, overwrite=replaces)
        with recording.storing("the PDE"):
            resting.store(pde, journal, self.comm) if "branch" in case else store(None)
        if "sgd" in case and not failure:
            runs = self._run_particles(own, self.comm)
            with recording.storing("the particles"):
                store(runs, overwrite=True)
        return failure

    def _solve(self, journal: Journal) -> tuple[Any, SolverError | None]:
        case = self.case
        try:
            return solve(
                self.problem, self.start, case["time"]["save"], h=case["domain"].get("h"),
                mass=self.mass, comm=self.comm, journal=journal, **case["solver"],
            ), None  # fmt: skip
        except IncompleteSolve as error:
            return error.solution, error

    def _run_particles(self, journal: Journal, comm: MPI.Intracomm) -> Any:
        keywords: dict[str, Any] = self.case["sgd"] | self.case["time"] | {"mass": self.mass}
        return langevin(self.problem, self.start, comm=comm, journal=journal, **keywords)


def _pairs(couplings: dict[str, Any]) -> dict[tuple[str, str], Any]:
    return {(name, other): row[other] for name, row in couplings.items() for other in row}


def _tables(name: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(t, Mapping) for t in given.values()):
        raise InputError(f"[{name}] must hold a table for each species, as in [{name}.a]")
    return given


def _coupling(name: str, given: Any) -> dict[str, Any]:
    try:
        return TABLES["energy"](name, given)
    except UnknownKey as error:
        key = error.args[1]
        raise InputError(
            f"unknown key {name}.{key}; use interaction, poisson or internal"
        ) from None
