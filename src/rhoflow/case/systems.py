"""Cases with several species. The folder holds the checkpoints, and a results folder for each."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

from rhoflow.case.inputs import new_manifest
from rhoflow.case.job import read_start
from rhoflow.case.problem import build_domain, build_energy
from rhoflow.case.recording import Recording
from rhoflow.case.saving import save
from rhoflow.case.schema import TABLES, Case, checked
from rhoflow.case.values import UnknownKey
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

    def __init__(self, tables: dict[str, Any], home: Path, trust: bool) -> None:
        shared = dict(tables)
        species, couplings = shared.pop("species"), shared.pop("couplings", {})
        if misplaced := shared.keys() & {*_OWN, "network"}:
            raise InputError(f"[{min(misplaced)}] cannot stand beside [species]")
        self._cases: dict[str, Case] = {}
        for name, own in _tables("species", species).items():
            if not own.keys() <= set(_OWN):
                raise InputError(f"[species.{name}] has only the tables {', '.join(_OWN)}")
            with prefixing_input_errors(f"species.{name}"):
                self._cases[name] = checked(shared | own, home, "time")
        if not self._cases:
            raise InputError("[species] is empty")
        first = next(iter(self._cases.values()))
        self.case = {key: table for key, table in first.items() if key not in _OWN}
        if "w2_tolerance" in self.case.get("sgd", {}):
            raise InputError("sgd.w2_tolerance is not for [species]")
        domain = build_domain(self.case["domain"], trust)
        flows = {
            name: GradientFlow(domain, build_energy(case["energy"]), **case.get("flow", {}))
            for name, case in self._cases.items()
        }
        pairs = {
            (name, other): _coupling(f"couplings.{name}.{other}", table)
            for name, row in _tables("couplings", couplings).items()
            for other, table in _tables(f"couplings.{name}", row).items()
        }
        self.system = System(domain, flows, {pair: build_energy(t) for pair, t in pairs.items()})
        self._starts = {name: read_start(case["initial"]) for name, case in self._cases.items()}
        record = self.case | {"couplings": {" ".join(pair): t for pair, t in pairs.items()}}
        record["species"] = {}
        for name, case in self._cases.items():
            own = new_manifest(case, flows[name], self._starts[name], home)[0]
            checksums = {key: entry["checksum"] for key, entry in own.inputs.items()}
            record["species"][name] = {key: own.case.get(key) for key in _OWN} | checksums
        self.manifest = Manifest("unfinished", UNFINISHED, record, {})

    def compute(self, recording: Recording, journal: DiskJournal) -> SolverError | None:
        case, failure, runs = self.case, None, None
        masses = {name: own["initial"].get("mass") for name, own in self._cases.items()}
        comm: MPI.Intracomm = recording.comm
        keywords: dict[str, Any] = {"mass": masses, "comm": comm, "journal": journal.part("system")}
        system, starts, times = self.system, self._starts, case["time"]["save"]
        pde: Any
        h = case["domain"].get("h")
        try:
            pde = solve(system, starts, times, h=h, **case["solver"], **keywords)
        except IncompleteSolve as error:
            pde, failure = error.solution, error
        replaces = recording.overwrite or recording.is_continued
        store = partial(save, recording.directory, pde, overwrite=replaces)
        with recording.storing("the PDE"):
            store()
        if "sgd" in case and not failure:
            runs = langevin(system, starts, times, **case["sgd"], **keywords)
            with recording.storing("the particles"):
                store(runs, overwrite=True)
        return failure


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
