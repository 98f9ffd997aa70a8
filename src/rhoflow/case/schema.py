"""The keys of a case, and checking a case against them."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rhoflow.case.solver_options import solver_options
from rhoflow.case.syntax import apply_setting, read_case_file
from rhoflow.case.values import (
    REQUIRED,
    Table,
    UnknownKey,
    by_form,
    choice,
    coefficient,
    data_set,
    flag,
    flags,
    function,
    is_python_object,
    number,
    numbers,
    one_or_more,
    schedule,
    text,
    times,
    whole,
)
from rhoflow.errors import InputError
from rhoflow.fields.field import is_table_path
from rhoflow.model.kernels import DEFAULT_BUMP
from rhoflow.model.solution import METHODS

Case = dict[str, dict[str, Any]]
CaseSource = str | os.PathLike[str] | Mapping[str, Any]

_POSITIVE, _NON_NEGATIVE = number(above=0), number(at_least=0)
_RATE = coefficient(at_least=0)
_POROUS_MEDIUM = Table(exponent=(_POSITIVE, 2), coefficient=(_RATE, 1))
_POISSON = Table(strength=(coefficient(), 1), screening=(_NON_NEGATIVE, 0))
_BALL = Table(center=(numbers, REQUIRED), radius=(_POSITIVE, REQUIRED))
_LAWS = {
    "gaussian": Table(mean=(numbers, 0), std=(numbers, 1), dim=whole(1)),
    "sphere": Table(center=(numbers, 0), radius=(_POSITIVE, 1), dim=whole(1)),
}
STARTS = ("density", "result", "particles", "cloud", *_LAWS)

# A [network] that has a unit has these keys, and not those of bumps.
TWO_LAYER = Table(
    unit=(function, REQUIRED),
    data=data_set,
    weights=by_form(str, text, numbers),
    teacher=by_form(Mapping, Table(points=(numbers, REQUIRED), weights=numbers), function),
    inputs=Table(box=numbers, ball=_BALL, **_LAWS),
    quadrature=whole(1),
    loss=(function, "squared"),
    tau=(_NON_NEGATIVE, 0),
    penalty=function,
    birth_death=_RATE,
)
TABLES = {
    "domain": Table(
        box=numbers,
        periodic=flags,
        ball=_BALL,
        mesh=text,
        h=_POSITIVE,
        refine=whole(0),
    ),
    "network": Table(
        target=function,
        delta=(_NON_NEGATIVE, REQUIRED),
        tau=(_NON_NEGATIVE, 0),
        kernel=(function, DEFAULT_BUMP),
        projection=(flag, True),
        birth_death=_RATE,
    ),
    "energy": Table(
        entropy=one_or_more(_RATE),
        porous_medium=one_or_more(_POROUS_MEDIUM),
        potential=one_or_more(function),
        interaction=one_or_more(function),
        internal=one_or_more(text),
        poisson=one_or_more(_POISSON),
    ),
    "flow": Table(mobility=text, birth_death=_RATE),
    "initial": Table(
        density=function,
        result=text,
        particles=text,
        cloud=text,
        time=_NON_NEGATIVE,
        mass=_POSITIVE,
        **_LAWS,
    ),
    "time": Table(save=(times, REQUIRED)),
    "solver": Table(
        tolerance=_POSITIVE,
        density_tolerance=_POSITIVE,
        degree=whole(1),
        max_nodes=whole(1),
        method=(choice(*METHODS), "auto"),
        step_tolerance=_POSITIVE,
        petsc_options=solver_options,
    ),
    "sgd": Table(
        neurons=whole(1),
        particles=whole(1),
        step=(schedule(above=0), REQUIRED),
        batch=whole(1),
        tau=schedule(at_least=0),
        replicas=(whole(1), 1),
        seed=(whole(0), 0),
        label_noise=_NON_NEGATIVE,
        data=text,
        holdout=data_set,
        paths=(whole(0), 0),
        path_points=(whole(1), 100),
        w2_tolerance=number(at_least=1e-9),
    ),
    "steady": Table(rates=(whole(0), 6), rate_tolerance=_POSITIVE),
    "branch": Table(
        parameter=(text, REQUIRED),
        between=(numbers, REQUIRED),
        points=whole(4),
        max_branches=whole(1),
    ),
    "checkpoint": Table(interval=(_POSITIVE, 300)),
}
_TERMS = re.compile(r"(species\.\w+\.)?energy\.|couplings\.\w+\.\w+\.")
TASKS = ("time", "steady", "branch")  # the tables that say what to compute
_OPTIONAL = (*TASKS, "network", "energy", "flow", "sgd")


def _network(name: str, given: Any) -> dict[str, Any]:
    is_two_layer = isinstance(given, Mapping) and given.keys() & {"unit", "teacher", "loss"}
    return (TWO_LAYER if is_two_layer else TABLES["network"])(name, given)


_READERS: dict[str, Any] = TABLES | {"network": _network}
_CASE = Table(**{name: (t, None if name in _OPTIONAL else {}) for name, t in _READERS.items()})

_ALWAYS_FILES = (
    *("domain.mesh", "network.data", "sgd.data", "sgd.holdout"),
    *("initial.result", "initial.particles", "initial.cloud"),
)
_MAYBE_FILES = (
    *("network.target", "network.teacher", "network.penalty"),
    *("energy.potential", "initial.density"),
)


def home_of(source: CaseSource) -> Path:
    """The folder that a case's paths are relative to."""
    return Path() if isinstance(source, Mapping) else Path(source).expanduser().parent


def resolve(source: CaseSource, settings: Iterable[str] = (), task: str | None = None) -> Case:
    return checked(read_tables(source, settings), home_of(source), task)


def read_tables(source: CaseSource, settings: Iterable[str]) -> dict[str, Any]:
    if isinstance(source, Mapping):
        tables = _copied(source)
    else:
        tables = read_case_file(Path(source).expanduser())
    for setting in settings:
        apply_setting(tables, setting)
    return tables


def checked(tables: dict[str, Any], home: Path, task: str | None = None) -> Case:
    """The case with its defaults filled in, its numbers worked out, and full paths.

    It keeps only the tables for one task: by default, the first that it has a table for.
    """
    if task not in (None, *TASKS):
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {task!r}")
    task = task or next((name for name in TASKS if tables.get(name) is not None), "time")
    if "species" in tables:
        raise InputError("a study does not take a case with [species]")
    try:
        case = _CASE("", tables | {task: {} if tables.get(task) is None else tables[task]})
    except UnknownKey as error:
        raise _unknown_key(*error.args) from None
    unused = {*TASKS, "sgd" if task != "time" else task} - {task}
    case = {name: table for name, table in case.items() if name not in unused}
    _check_combinations(case)
    full = {key: os.path.abspath(home / os.path.expanduser(at)) for key, at in files(case).items()}
    return with_values(case, full)


def _unknown_key(prefix: str, key: str, valid: list[str]) -> InputError:
    word, choices = key[:100].lower(), {name: prefix + name for name in valid}
    for table, rules in TABLES.items():  # the right key in the wrong table
        if word in rules.keys:
            choices.setdefault(word, f"{table}.{word}")
    close = difflib.get_close_matches(word, choices, 1)
    advice = f"did you mean {choices[close[0]]}?" if close else f"use {', '.join(valid)}"
    return InputError(f"unknown key {prefix}{repr(key[:60])[1:-1]}; {advice}")


def _require_one(prefix: str, table: dict[str, Any], *keys: str) -> None:
    names = [prefix + key for key in keys]
    if len(given := [prefix + key for key in keys if key in table]) > 1:
        raise InputError(f"{' and '.join(given)} cannot both be given")
    if not given:
        raise InputError(f"the case needs {', '.join(names[:-1])} or {names[-1]}")


def _is_range(ends: Any) -> bool:
    is_pair = isinstance(ends, list) and len(ends) == 2
    return is_pair and not any(isinstance(end, list) for end in ends) and ends[0] != ends[1]


def _check_combinations(case: Case) -> None:
    domain, initial, sgd = case["domain"], case["initial"], case.get("sgd", {})
    _require_one("domain.", domain, "box", "ball", "mesh")
    if "network" not in case:  # which may have terms added to it
        _require_one("", case, "network", "energy")
    _require_one("initial.", initial, *STARTS)
    if sgd:
        _require_one("sgd.", sgd, "neurons", "particles")
    is_network, network = "network" in case, case.get("network", {})
    if "inputs" in network:
        _require_one("network.inputs.", network["inputs"], "box", "ball", *_LAWS)
    solver = case["solver"]
    faults = {
        "branch.between must be two different numbers": (
            "branch" in case and not _is_range(case["branch"]["between"])
        ),
        "solver.method, step_tolerance and petsc_options are for [time] alone": (
            "time" not in case
            and bool(
                solver["method"] != "auto" or solver.keys() & {"step_tolerance", "petsc_options"}
            )
        ),
        "domain.periodic is for a box": "periodic" in domain and "box" not in domain,
        "domain.refine is for a mesh file; use domain.h": (
            "refine" in domain and "mesh" not in domain
        ),
        f"[energy] needs at least one of {', '.join(TABLES['energy'].keys)}": (
            case.get("energy") == {}
        ),
        "[flow] is not for a [network], which takes network.birth_death": (
            is_network and "flow" in case
        ),
        "network.target is missing": (
            "delta" in network and "target" not in network and "data" not in sgd
        ),
        "sgd.holdout is for a [network]": not is_network and "holdout" in sgd,
        "initial.particles needs [sgd]": "particles" in initial and not sgd,
        "initial.time goes with initial.result": "time" in initial and "result" not in initial,
        "initial.mass is for [energy]: a network's density has mass 1": (
            is_network and initial.get("mass", 1) != 1
        ),
        "sgd.data and sgd.label_noise are for a [network]": (
            not is_network and ("data" in sgd or "label_noise" in sgd)
        ),
    }
    if fault := next((message for message, is_found in faults.items() if is_found), None):
        raise InputError(fault)
    if "mesh" in domain:
        domain.setdefault("refine", 0)
    if sgd:
        count = sgd.pop("neurons", None) or sgd.pop("particles")
        named = {"neurons": count, "label_noise": 0.0} if is_network else {"particles": count}
        case["sgd"] = named | sgd


def flattened(tables: Mapping[str, Any] | list[Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key. Only the energy's terms are lists of separate things."""
    found: dict[str, Any] = {}
    for key, value in enumerate(tables) if isinstance(tables, list) else tables.items():
        if isinstance(value, dict) or (isinstance(value, list) and _TERMS.fullmatch(prefix)):
            found |= flattened(value, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}"] = value
    return found


def files(case: Case) -> dict[str, str]:
    """The paths that a case reads, by dotted key."""
    return {
        key: value
        for key, value in flattened(case).items()
        if (key in _ALWAYS_FILES and isinstance(value, str))
        or (key.startswith(_MAYBE_FILES) and is_table_path(value))
    }


def python_objects(case: Case) -> dict[str, Any]:
    """The functions, arrays and densities that stand for formulas, by dotted key."""
    return {key: value for key, value in flattened(case).items() if is_python_object(value)}


def _copied(value: Any) -> Any:
    """Tables and lists are copied, and the user's objects in them are not."""
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    return [*map(_copied, value)] if isinstance(value, list) else value


def with_values(case: Case, replacements: Mapping[str, Any]) -> Case:
    case = _copied(case)
    for dotted, value in replacements.items():
        *parents, last = dotted.split(".")
        holder: Any = case
        for name in parents:
            holder = holder[int(name) if isinstance(holder, list) else name]
        holder[int(last) if isinstance(holder, list) else last] = value
    return case
