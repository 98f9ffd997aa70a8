"""Wasserstein gradient flows by finite elements, beside the particle systems they describe.

Public names load on first use, so that `rhoflow.linear` and `rhoflow --help` need no solver stack.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "SolverError": "errors",
    "Interrupted": "core.journal",
    "once_per_machine": "core.sharing",
    "Solution": "model.solution",
    "Ball": "domains.ball",
    "Box": "domains.box",
    "BumpNetwork": "model.network",
    "TwoLayerNetwork": "model.two_layer",
    "Cloud": "model.measures",
    "Density": "model.measures",
    "Entropy": "model.terms",
    "Term": "model.energies",
    "Gaussian": "model.distributions",
    "Sphere": "model.distributions",
    "GradientFlow": "model.flow",
    "Interaction": "model.terms",
    "InternalEnergy": "model.internal",
    "Poisson": "model.poisson",
    "System": "model.system",
    "Mesh": "domains.mesh_domain",
    "PorousMedium": "model.terms",
    "Potential": "model.terms",
    "BlowUp": "fem.failures",
    "ToleranceNotMet": "fem.failures",
    "free_energy": "fem.solve",
    "solve": "fem.solve",
    "branch": "fem.steady.branches",
    "NoSteadyState": "fem.failures",
    "steady_state": "fem.steady.state",
    "transport_plan": "transport.plans",
    "study": "studies.sweep",
    "l1": "model.gaps",
    "w2": "transport.distance",
    "Runs": "particles.ensemble.runs",
    "SGDRuns": "particles.sgd.runs",
    "sgd": "particles.training",
    "langevin": "particles.langevin.interacting",
    "nonlinear_dynamics": "particles.langevin.nonlinear",
    "ridge": "particles.sgd.ridge",
    "Results": "storage.results",
    "load": "case.loading",
    "run": "case.runner",
    "save": "case.saving",
}
__all__ = sorted([*_HOMES, "linear"])


def __getattr__(name: str) -> Any:
    if name == "linear":
        return import_module("rhoflow.linear")
    if name not in _HOMES:
        raise AttributeError(f"module 'rhoflow' has no attribute {name!r}")
    from rhoflow.errors import explaining_missing_packages

    with explaining_missing_packages():
        return getattr(import_module(f"rhoflow.{_HOMES[name]}"), name)


def _is_installed(name: str) -> bool:
    try:
        __getattr__(name)
    except ModuleNotFoundError:
        return False
    return True


def __dir__() -> list[str]:
    """`help` fetches every name that is listed, so a light install lists only what it can load."""
    is_complete = all(map(find_spec, ("dolfinx", "h5py", "mpi4py", "numba", "petsc4py")))
    return __all__ if is_complete else [*filter(_is_installed, __all__)]
