"""Storing results that were computed in Python."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.case.distances import store_with_distances
from rhoflow.case.inputs import new_manifest
from rhoflow.case.loading import load
from rhoflow.case.problem import Problem
from rhoflow.case.recording import Recording
from rhoflow.case.schema import Case
from rhoflow.core.parallel import together
from rhoflow.domains.ball import Ball
from rhoflow.domains.box import Box
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.result import DistributedSolution
from rhoflow.model.energies import Entropy, Interaction, PorousMedium, Potential
from rhoflow.model.network import BumpNetwork
from rhoflow.particles.ensemble.runs import Runs
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.results import Results


def save(
    directory: str | os.PathLike[str],
    pde: DistributedSolution,
    runs: Runs | None = None,
    *,
    overwrite: bool = False,
) -> Results:
    """Collective: write a results folder, with W₂ from each replica of `runs` to `pde`.

    It cannot be resumed. For checkpoints, use `run`.
    """
    if not isinstance(pde, DistributedSolution):
        raise InputError(f"pde must be what solve returns, not {pde!r}")
    if runs is not None and not (isinstance(runs, Runs) and np.array_equal(runs.times, pde.times)):
        raise InputError("runs must be particle runs with the same saved times as pde")
    comm, case = pde.space.comm, _described(pde.problem)
    case["time"] = {"save": pde.times[1:].tolist()}
    with together(comm):
        manifest, copies = new_manifest(case, pde.problem.domain, None)

    def store(journal: DiskJournal) -> SolverError | None:
        journal.publish(pde)
        return store_with_distances(runs, None, journal, comm) if runs else None

    folder = Path(directory).expanduser()
    Recording(folder, pde.problem, manifest, copies, comm, overwrite=overwrite).perform(store)
    return load(folder)


def _described(problem: Problem) -> Case:
    """The tables of a case that would build this problem."""
    domain: dict[str, Any]
    match problem.domain:
        case Box(bounds=bounds):
            domain = {"box": bounds.tolist()}
        case Ball(centroid=center, radius=radius):
            domain = {"ball": {"center": center.tolist(), "radius": radius}}
        case Mesh(name=name, refine=refine):
            domain = {"mesh": name, "refine": refine}
        case other:
            raise InputError(f"only a Box, a Ball or a Mesh can be stored, not {other!r}")
    if isinstance(problem, BumpNetwork):
        numbers = {name: getattr(problem, name) for name in ("delta", "tau", "projection")}
        sources = {name: _plain(source) for name, source in problem.sources.items()}
        return {"domain": domain, "network": sources | numbers}
    energy = {
        "entropy": [term.tau for term in problem.terms(Entropy)],
        "porous_medium": [asdict(term) for term in problem.terms(PorousMedium)],
        "potential": [_plain(term.potential) for term in problem.terms(Potential)],
        "interaction": [term.kernel for term in problem.terms(Interaction)],
    }
    return {"domain": domain, "energy": {key: terms for key, terms in energy.items() if terms}}


def _plain(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source
