"""What a results folder keeps of a case's files and Python functions."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from rhoflow.case.problem import Problem
from rhoflow.case.schema import Case, files, python_objects, with_values
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.fields.field import as_field
from rhoflow.mesh.readers.archive import pack_mesh
from rhoflow.model.kernels import Bump, PairKernel, interaction_kernel
from rhoflow.model.measures import Cloud
from rhoflow.model.networks import Network
from rhoflow.storage.layout import UNFINISHED, Manifest


def new_manifest(
    case: Case, problem: Problem, start: Any, home: Path, has_files: bool = True
) -> tuple[Manifest, dict[str, bytes]]:
    """With a checksum of each input, and copies of the files that define the problem.

    `home` is the case's folder. Only the rank that writes the folder needs the files.
    """
    domain, objects, records, copies = problem.domain, python_objects(case), {}, {}
    for key, source in ((files(case) if has_files else {}) | objects).items():
        suffix = None
        if key == "domain.mesh" and isinstance(domain, Mesh):
            periodic = [axis for axis, _, _ in domain.periods.spans]
            suffix, content = ".npz", pack_mesh(domain.nodes, domain.blocks, periodic)
        elif key == "initial.result":
            content = start.values.tobytes()
        elif key == "initial.particles":
            content = start.positions[-1].tobytes()
        elif key in objects and key in ("network.data", "sgd.holdout"):
            np.save(file := io.BytesIO(), source)
            suffix, content = ".npy", file.getvalue()
        elif key in objects:  # single precision, since other machines round differently
            content = _samples(key, source, problem).astype(np.float32).tobytes()
        else:
            suffix, content = Path(source).suffix, Path(source).expanduser().read_bytes()
        records[key] = {"checksum": hashlib.sha256(content).hexdigest()}
        if key not in objects:
            records[key]["name"] = _relative_name(source, home)
        if suffix and key.startswith(("domain.", "network.", "energy.")):
            records[key]["copy"], copies[key + suffix] = key + suffix, content
    names = {
        key: f"<Python {getattr(source, '__name__', type(source).__name__).strip('<>')}>"
        for key, source in objects.items()
    }
    return Manifest("unfinished", UNFINISHED, with_values(case, names), records), copies


def _relative_name(path: str, home: Path) -> str:
    """A route through the root of the file system would spell out the whole path."""
    full = os.path.abspath(path)
    is_far = os.path.commonpath([full, home.absolute()]) == os.sep
    return os.path.basename(full) if is_far else os.path.relpath(full, home)


def _samples(key: str, source: Any, problem: Problem) -> np.ndarray:
    domain, known = problem.domain, problem.fingerprints() if isinstance(problem, Network) else {}
    if (name := key.removeprefix("network.")) in known:
        return known[name]
    if isinstance(source, Cloud):
        return np.column_stack([source.points, source.weights])
    points, radii = domain.sample(np.random.default_rng(0), 1000), np.linspace(1e-3, 1, 1000)
    if key.startswith("sgd."):  # a schedule, which each replica's checkpoint vouches for
        return np.empty(0)
    if key.startswith("energy.term"):
        return np.frombuffer(repr(source).encode(), np.uint8)
    if key == "network.kernel":
        return Bump(source, domain.dim, 1).profile(radii)
    if not key.startswith("energy.interaction"):
        return as_field(source, domain, key)(points)
    kernel = interaction_kernel(source, domain)
    if isinstance(kernel, PairKernel):
        return kernel.matrix(points[:30], points[30:60])
    return kernel(kernel.reach * radii)
