"""From a resolved case to the objects of the Python interface."""

from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from rhoflow.case.schema import Case, with_values
from rhoflow.domains.ball import Ball
from rhoflow.domains.box import Box
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import Mesh
from rhoflow.errors import InputError
from rhoflow.model.distributions import Gaussian, Sphere
from rhoflow.model.energies import Energy, Sum
from rhoflow.model.flow import GradientFlow
from rhoflow.model.internal import InternalEnergy
from rhoflow.model.measures import Cloud
from rhoflow.model.network import BumpNetwork
from rhoflow.model.networks import Network
from rhoflow.model.poisson import Poisson
from rhoflow.model.terms import Entropy, Interaction, PorousMedium, Potential
from rhoflow.model.two_layer import TwoLayerNetwork
from rhoflow.storage.layout import INPUTS, Manifest

Problem = Network | GradientFlow
LAWS: dict[str, Any] = {"gaussian": Gaussian, "sphere": Sphere}

_TERMS: dict[str, Any] = {
    "entropy": Entropy().times,  # unchecked, since a stored term may have been subtracted
    "porous_medium": lambda table: PorousMedium(table["exponent"]).times(table["coefficient"]),
    "potential": Potential,
    "interaction": Interaction,
    "internal": InternalEnergy,
    "poisson": lambda table: Poisson(**table),
}


def build_domain(table: dict[str, Any], trust: bool) -> Domain:
    if "mesh" in table:
        return Mesh(table["mesh"], table["refine"], trust=trust)
    return (
        Ball(**table["ball"])
        if "ball" in table
        else Box(table["box"], table.get("periodic", False))
    )


def _network(domain: Domain, table: dict[str, Any]) -> Network:
    if "unit" not in table:
        return BumpNetwork(domain, **table)
    table = dict(table)
    if isinstance(table.get("teacher"), dict):
        table["teacher"] = Cloud(**table["teacher"])
    for kind, law in table.get("inputs", {}).items():
        table["inputs"] = LAWS[kind](**law) if kind in LAWS else build_domain({kind: law}, False)
    if table.get("penalty") == "0":
        del table["penalty"]
    return TwoLayerNetwork(domain, **table)


def build_energy(table: dict[str, Any]) -> Energy:
    terms = [
        _TERMS[key](each)
        for key, value in table.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    return reduce(add, terms) if terms else Sum(())


def build_problem(case: Case, trust: bool = False, domain: Domain | None = None) -> Problem:
    domain = domain or build_domain(case["domain"], trust)
    energy = build_energy(case.get("energy", {}))
    if "network" in case:
        return _network(domain, case["network"]) + energy
    return GradientFlow(domain, energy, **case.get("flow", {}))


def stored_problem(directory: Path, manifest: Manifest) -> Problem:
    """The problem of a stored run, from the folder's own copies of its files."""
    copies = {
        key: str(directory / INPUTS / entry["copy"])
        for key, entry in manifest.inputs.items()
        if "copy" in entry
    }
    for key in manifest.inputs.keys() - copies.keys():
        if key.startswith(("network.", "energy.")):
            raise InputError(
                f"the problem in {directory} cannot be rebuilt: its {key} was a Python object, "
                "which is not stored. Build the problem again and assign it to `pde.problem`"
            )
    return build_problem(with_values(manifest.case, copies))
