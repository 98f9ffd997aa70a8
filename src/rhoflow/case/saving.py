"""Storing results that were computed in Python."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.case import resting
from rhoflow.case.distances import store_with_distances
from rhoflow.case.inputs import new_manifest
from rhoflow.case.loading import load
from rhoflow.case.problem import Problem
from rhoflow.case.recording import Recording
from rhoflow.case.reporting import write_report_as
from rhoflow.case.schema import Case
from rhoflow.core.parallel import together
from rhoflow.domains.ball import Ball
from rhoflow.domains.box import Box
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.result import DistributedSolution
from rhoflow.fem.species.refinement import SystemSolution
from rhoflow.model.couplings import Shared
from rhoflow.model.diagram import Diagram
from rhoflow.model.distributions import Distribution
from rhoflow.model.measures import Cloud
from rhoflow.model.networks import Network
from rhoflow.model.spectrum import AtRest
from rhoflow.model.system import System
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.files import Writer
from rhoflow.storage.layout import SPECIES, UNFINISHED, Manifest


def save(
    directory: str | os.PathLike[str],
    pde: Any,
    runs: Any = None,
    *,
    overwrite: bool = False,
) -> Any:
    """Write results that were computed in Python to a results folder, with a report.

    Collective: under MPI, every rank must call it. The folder cannot be resumed; for checkpoints,
    use `run`.

    Parameters
    ----------
    directory : path
        The results folder.
    pde : Solution or Diagram
        What `solve`, `steady_state` or `branch` returned. Each species of a `System` goes to a
        folder of its own name within `directory`, and `result["a"]` gives it.
    runs : Runs, optional
        What `sgd` or `langevin` returned for the same times. W₂ from each replica to `pde` is
        measured and stored too.
    overwrite : bool, optional
        Replace results that are in the folder. Otherwise such a folder is refused.

    Returns
    -------
    Results
        What `load(directory)` gives.

    Examples
    --------
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1))
    >>> results = rf.save("heat", rf.solve(flow, "2*x", save=[0.5], h=0.1))
    >>> (results.directory / "diagnostics.csv").exists()
    True
    """
    if isinstance(pde, SystemSolution):
        folder = Path(directory).expanduser()
        whole = Manifest("unfinished", UNFINISHED, {"species": {name: {} for name in pde}}, {})
        recording = Recording(folder, whole, {}, pde.space.comm, [], overwrite=overwrite)
        recording.perform(lambda _: save_species(folder, pde, runs, overwrite))
        return load(folder)
    if not (isinstance(pde, DistributedSolution) or (isinstance(pde, Diagram) and pde.comm)):
        raise InputError(f"pde must be what solve returns, or steady_state or branch, not {pde!r}")
    case, comm = as_case(pde.problem), pde.comm
    if isinstance(pde, Diagram):
        ends = pde.table["parameter"]
        times = None
        case["branch"] = {"parameter": pde.name, "between": [float(ends.min()), float(ends.max())]}
    elif isinstance(pde, AtRest):
        times, case["steady"] = None, {"rates": len(pde.rates)}
    else:
        times, case["time"] = pde.times, {"save": pde.times[1:].tolist()}
    if runs is not None and not (isinstance(runs, Runs) and np.array_equal(runs.times, times)):  # type: ignore[arg-type]
        raise InputError("runs must be particle runs with the same saved times as pde")
    with together(comm):
        manifest, copies = new_manifest(case, pde.problem, None, Path())

    folder = Path(directory).expanduser()
    report = partial(write_report_as, folder, pde.problem)
    missing = ["the particles"] if runs else []
    recording = Recording(folder, manifest, copies, comm, missing, report, overwrite=overwrite)

    def store(journal: DiskJournal) -> SolverError | None:
        resting.store(pde, journal, comm) if times is None else journal.densities.write(pde)
        if not runs:
            return None
        with recording.storing("the particles"):
            return store_with_distances(runs, None, journal, comm)

    recording.perform(store)
    return load(folder)


def save_species(folder: Path, pde: SystemSolution, runs: Any, overwrite: bool) -> None:
    """Collective. Until they are listed, folders of these names may be an earlier run's."""
    for name, own in pde.problem.each("runs", runs).items():
        save(folder / name, pde[name], own, overwrite=overwrite)
    with together(pde.space.comm):
        if pde.space.comm.rank == 0:
            Writer().write_json(folder / SPECIES, list(pde))


def as_case(problem: Problem | System) -> Case:
    """The tables of a case that would build this problem."""
    case: Case = {"domain": _domain_table(problem.domain)}
    if isinstance(problem, System):  # only its diagrams come here, and are never built again
        return case | {
            "species": {
                name: {"energy": repr(flow.energy)} | flow.options
                for name, flow in problem.alone.items()
            },
            "couplings": {" ".join(pair): repr(each) for pair, each in problem.couplings.items()},
        }
    if isinstance(problem, Network):
        case["network"] = {key: _value(source) for key, source in problem.stored().items()}
    elif problem.options:
        case["flow"] = problem.options
    for term in (problem.added if isinstance(problem, Network) else problem.energy).terms:
        for key, value in term.stored().items():
            case.setdefault("energy", {}).setdefault(key, []).append(value)
        if isinstance(term, Shared):  # for the report: one species cannot be rebuilt alone
            case.setdefault("couplings", {}).setdefault(term.other, []).append(repr(term.source))
    return case


def _domain_table(domain: Domain) -> dict[str, Any]:
    match domain:
        case Box(bounds=bounds):
            periodic = {"periodic": domain.periodic.tolist()} if domain.periods else {}
            return {"box": bounds.tolist()} | periodic
        case Ball(centroid=center, radius=radius):
            return {"ball": {"center": center.tolist(), "radius": radius}}
        case Mesh(name=name, refine=refine):
            return {"mesh": name, "refine": refine}
    raise InputError(f"only a Box, a Ball or a Mesh can be stored, not {domain!r}")


def _value(source: Any) -> Any:
    match source:
        case Domain():
            return _domain_table(source)
        case Distribution():
            return source.stored()
        case Cloud(points=points, weights=weights):
            return {"points": points.tolist(), "weights": weights.tolist()}
    return plain_source(source)


def plain_source(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source
